//! What a node last saw of its ledger, kept outside it, to tell at the next start whether it is the same and as far on.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::audit::Head;
use crate::files::replace_json;
use crate::ledger::freeze_if_short_of;
use crate::source::Source;
use crate::store::Store;

const SEEN_FILE: &str = "seen.json";

/// Unlike a signed checkpoint it proves nothing to others, so it can move on after a loss.
#[derive(Serialize, Deserialize)]
struct Seen {
    /// A ledger is known by the hash of its first record.
    ledger: Option<String>,
    head: Head,
    at: Timestamp,
}

fn read(data_dir: &Path) -> anyhow::Result<Option<Seen>> {
    let path = data_dir.join(SEEN_FILE);
    Ok(path.exists().then(|| Source::read(&path)?.json()).transpose()?)
}

/// Before anything is written: refuses another deployment's store, and freezes one that went back.
pub async fn check(store: &Store, data_dir: &Path, now: Timestamp) -> anyhow::Result<()> {
    let Some(Seen { ledger, head, at }) = read(data_dir)? else { return Ok(()) };
    let found = store.transact(|tx| tx.audit_hash(1)).await?;
    let is_anothers = store.is_shared() && found.is_some() && found != ledger;
    ensure!(!is_anothers, "{} belongs to another ledger; correct `store` or `data`", data_dir.display());
    Ok(store.transact(move |tx| freeze_if_short_of(tx, &head, at, now)).await?)
}

pub async fn remember(store: &Store, data_dir: PathBuf, at: Timestamp) -> anyhow::Result<()> {
    let seen = store.transact(move |tx| Ok(Seen { ledger: tx.audit_hash(1)?, head: tx.audit_head()?, at })).await?;
    let replace = move || {
        if read(&data_dir)?.is_none_or(|before| before.head != seen.head) {
            replace_json(&data_dir.join(SEEN_FILE), &seen)?;
        }
        Ok(())
    };
    tokio::task::spawn_blocking(replace).await?
}
