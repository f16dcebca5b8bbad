//! `lango store`.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Subcommand;
use jiff::Timestamp;
use serde_json::json;

use super::Options;
use super::output::{say, show};
use crate::base::clock::Clock;
use crate::ledger::freeze_copy;
use crate::model::audit::{Event, Kind};
use crate::store::clock_check::accept_clock;
use crate::store::{Location, Store, rollback_detection};

#[derive(Subcommand)]
pub enum StoreCommand {
    /// Move the SQLite store of the data folder to the empty PostgreSQL database that `store` names
    Copy,
    /// Rewrite the SQLite file without its unused space, where erased data can linger; stop the gateway first
    Compact,
    /// Freeze a store that was put back by other tools, before it is served
    MarkRestored,
    /// Let a data folder be served that was copied here while the gateway was stopped, and lacks nothing
    MarkMoved,
    /// Take this machine's time to be right, after a clock that ran ahead left later times in the store
    AcceptClock,
    /// Go on without a store key that is lost for good, giving up the secrets that it encrypted
    ResetKey,
    /// Write the store and its keys to a new folder, while the gateway runs or not
    Backup {
        #[arg(value_name = "FOLDER")]
        folder: PathBuf,
    },
}

impl StoreCommand {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        let config = options.config()?;
        let now = Clock::default().now();
        let store = config.store()?;
        let data_dir = config.data_dir();
        let (transferred, destination) = match self {
            Self::Compact => {
                return store
                    .compact()
                    .map(|()| say(format!("Compacted {store}.")))?;
            }
            Self::MarkRestored => return mark_restored(&store, &data_dir, now).await,
            Self::MarkMoved => return mark_moved(&store, &data_dir, now).await,
            Self::AcceptClock => {
                with_store(&store, async |store| {
                    Ok(store.transact(move |tx| accept_clock(tx, now)).await?)
                })
                .await?;
                return say(format!(
                    "{store} now takes the time to be {now}. What was spent under later times counts in later windows \
                     of your budgets, and not in today's."
                ));
            }
            Self::ResetKey => {
                let keys = config.key_source()?;
                with_store(&store, async |store| Ok(keys.reset_for(store, now).await?)).await?;
                return say(
                    "The store now has this node's key; give it to the other nodes. Holds with secret arguments will \
                     be blocked, people with an authenticator must be reset, and on PostgreSQL every token has ended.",
                );
            }
            Self::Copy => {
                rollback_detection::check_folder(&data_dir)
                    .context("mark the data folder first, without `store` set")?;
                (
                    store.copy_in(&config.key_source()?, now)?,
                    format!("{store}. The SQLite file can no longer be served"),
                )
            }
            Self::Backup { folder } => (
                store.back_up(&config.key_source()?, &folder, now)?,
                folder.display().to_string(),
            ),
        };
        show(options, &transferred, |transferred| {
            let frozen = "\nThe copy is frozen. Before `lango unfreeze`, account for any payments made since it was current.";
            let frozen = if transferred.frozen { frozen } else { "" };
            format!(
                "Copied and checked {} rows, with {} audit records, to {destination}.{frozen}",
                transferred.rows, transferred.audit.seq
            )
        })
    }
}

async fn with_store(
    location: &Location,
    work: impl AsyncFnOnce(&Store) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let store = location.open()?;
    let done = work(&store).await;
    store.close().await;
    done
}

async fn mark_restored(location: &Location, data_dir: &Path, now: Timestamp) -> anyhow::Result<()> {
    if let Some(journal) = location.set_aside_foreign_journal(now)? {
        say(format!(
            "The journal of the replaced store is now {}. It holds personal data.",
            journal.display()
        ))?;
    }
    let marking = with_store(location, async |store| {
        store.transact(move |tx| freeze_copy(tx, now)).await?;
        // Freeze first, because adopting the folder is what allows it to be served.
        rollback_detection::adopt(store, data_dir, now).await
    });
    marking.await?;
    say(format!(
        "{location} is frozen. Before `lango unfreeze`, account for any payments made since it was current."
    ))
}

async fn mark_moved(location: &Location, data_dir: &Path, now: Timestamp) -> anyhow::Result<()> {
    let marking = with_store(location, async |store| {
        rollback_detection::adopt(store, data_dir, now).await?;
        // Check before appending the audit record, which could otherwise hide a lost record by
        // reusing its sequence number.
        rollback_detection::check(store, data_dir, now).await?;
        let event = Event::new(Kind::StoreChanged, now).with(json!({ "change": "moved" }));
        Ok(store.transact(move |tx| tx.audit(&event)).await?)
    });
    marking.await?;
    say(format!(
        "{} can be served here. Never serve the folder that it was copied from.",
        data_dir.display()
    ))
}
