//! `lango store`.

use std::path::PathBuf;

use clap::Subcommand;
use jiff::Timestamp;

use super::Options;
use super::output::{say, show};
use crate::ledger::freeze_copy;
use crate::store::Location;

#[derive(Subcommand)]
pub enum StoreCommand {
    /// Move the SQLite store of the data folder to the empty PostgreSQL database that `store` names
    Copy,
    /// Rewrite the SQLite file without its unused space, where erased data can linger; stop the gateway first
    Compact,
    /// Freeze a store that was put back by other tools, before it is served
    MarkRestored,
    /// Write the store and its keys to a new folder, while the gateway runs or not
    Backup {
        #[arg(value_name = "FOLDER")]
        folder: PathBuf,
    },
}

impl StoreCommand {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        let (store, now) = (options.config()?.store()?, Timestamp::now());
        let (transferred, place) = match self {
            Self::Compact => return store.compact().map(|()| say(format!("Compacted {store}.")))?,
            Self::MarkRestored => return mark_restored(&store, now).await,
            Self::Copy => (store.copy_in(now)?, format!("{store}. The SQLite file can no longer be served")),
            Self::Backup { folder } => (store.back_up(&folder, now)?, folder.display().to_string()),
        };
        show(options, &transferred, |it| {
            let frozen =
                "\nThe copy is frozen. Before `lango unfreeze`, account for any payments made since it was current.";
            let frozen = if it.frozen { frozen } else { "" };
            format!("Copied and checked {} rows, with {} audit records, to {place}.{frozen}", it.rows, it.audit.seq)
        })
    }
}

async fn mark_restored(location: &Location, now: Timestamp) -> anyhow::Result<()> {
    let store = location.open()?;
    let marked = store.transact(move |tx| freeze_copy(tx, now)).await;
    store.close().await;
    marked?;
    say(format!("{location} is frozen. Before `lango unfreeze`, account for any payments made since it was current."))
}
