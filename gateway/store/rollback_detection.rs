//! Rollback detection at start: a note of what the node last saw of its ledger, kept outside the
//! ledger.
//!
//! A store that lacks the noted audit record has gone back. If the whole data folder was put back,
//! the note went back with it, so the note also says which file it was written to. Each note is a
//! new file, and no copy has that file's time of creation. A restart, a remount, `chown` and `mv`
//! within one file system all keep it.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Store;
use crate::base::files::replace_json_with;
use crate::ledger::audit::Head;
use crate::ledger::{freeze_if_short_of, lost_history};

const SEEN_FILE: &str = "seen.json";
/// The kind of document which says that a note was written beside this SQLite store.
const HAS_NOTE: &str = "has_seen_file";

#[derive(Debug, thiserror::Error)]
pub enum RollbackError {
    #[error(
        "{0} is not the folder that was last served, but a copy of it, and may lack payments. If it was put back \
         from a backup, run `lango store mark-restored`. If it was moved while the gateway was stopped, and the \
         original will never be served again, run `lango store mark-moved`"
    )]
    Copied(String),
    #[error("{0} belongs to another ledger; correct `store` or `data`")]
    OtherLedger(String),
}

/// Unlike a signed checkpoint it proves nothing to others, so it can move on after a loss.
#[derive(Serialize, Deserialize)]
struct Seen {
    /// A ledger is known by the hash of its first record.
    ledger: Option<String>,
    head: Head,
    at: Timestamp,
    #[serde(default)]
    file: Option<FileId>,
}

/// It leaves out the device's number, which a remount can change.
#[derive(Serialize, Deserialize)]
struct FileId {
    created_ms: Option<i64>,
    inode: u64,
}

impl FileId {
    fn of(metadata: &Metadata) -> Self {
        let created = metadata
            .created()
            .ok()
            .and_then(|time| Timestamp::try_from(time).ok());
        Self {
            created_ms: created
                .map(|time| time.as_millisecond())
                .filter(|ms| *ms != 0),
            inode: metadata.ino(),
        }
    }

    /// Inodes are reused, and some file systems number them anew at each mount, so the time decides
    /// where there is one.
    fn is_same_as(&self, other: &Self) -> bool {
        match (self.created_ms, other.created_ms) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => self.inode == other.inode,
        }
    }
}

/// The note, and the file that it is in now. Both come from one handle, since another node may
/// share the folder.
fn read(data_dir: &Path) -> anyhow::Result<Option<(Seen, FileId)>> {
    let path = data_dir.join(SEEN_FILE);
    let read = || -> io::Result<_> {
        let file = File::open(&path)?;
        Ok((
            serde_json::from_reader(io::BufReader::new(&file))?,
            FileId::of(&file.metadata()?),
        ))
    };
    match read() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read
            .map(Some)
            .with_context(|| format!("{}; delete it, and start again", path.display())),
    }
}

fn write(data_dir: &Path, seen: Seen) -> io::Result<()> {
    replace_json_with(&data_dir.join(SEEN_FILE), |file| Seen {
        file: Some(FileId::of(file)),
        ..seen
    })
}

/// Refuses a data folder that is a copy.
pub fn check_folder(data_dir: &Path) -> anyhow::Result<()> {
    match read(data_dir)? {
        Some((
            Seen {
                file: Some(written_to),
                ..
            },
            found_in,
        )) if !written_to.is_same_as(&found_in) => {
            Err(RollbackError::Copied(data_dir.display().to_string()).into())
        }
        _ => Ok(()),
    }
}

/// Takes a copy for the folder that is served from now on. The note still shows whether the store
/// is behind it.
pub async fn adopt(store: &Store, data_dir: &Path, now: Timestamp) -> anyhow::Result<()> {
    match read(data_dir)? {
        Some((seen, _)) => Ok(write(data_dir, seen)?),
        None if store.is_shared() => Ok(()),
        None => remember(store, data_dir.to_owned(), now).await,
    }
}

/// Before anything is written: refuses a copy and another deployment's store, and freezes a store
/// that went back.
pub async fn check(store: &Store, data_dir: &Path, now: Timestamp) -> anyhow::Result<()> {
    check_folder(data_dir)?;
    let folder = data_dir.display().to_string();
    if let Some((
        Seen {
            ledger, head, at, ..
        },
        _,
    )) = read(data_dir)?
    {
        let found = store.transact(|tx| tx.audit_hash(1)).await?;
        if store.is_shared() && found.is_some() && found != ledger {
            return Err(RollbackError::OtherLedger(folder).into());
        }
        store
            .transact(move |tx| freeze_if_short_of(tx, &head, at, now))
            .await?;
    } else if !store.is_shared() {
        // The database came here without its note. Lango's own backups do, but they are frozen.
        let is_stray = store
            .transact(|tx| Ok(tx.document(HAS_NOTE, "")?.is_some() && lost_history(tx)?.is_none()));
        if is_stray.await? {
            return Err(RollbackError::Copied(folder).into());
        }
        remember(store, data_dir.to_owned(), now).await?;
    }
    if !store.is_shared() {
        store
            .transact(|tx| tx.put_document(HAS_NOTE, "", None, "true"))
            .await?;
    }
    Ok(())
}

pub async fn remember(store: &Store, data_dir: PathBuf, at: Timestamp) -> anyhow::Result<()> {
    let seen = store.transact(move |tx| {
        Ok(Seen {
            ledger: tx.audit_hash(1)?,
            head: tx.audit_head()?,
            at,
            file: None,
        })
    });
    let seen = seen.await?;
    let replace = move || {
        if read(&data_dir)?.is_none_or(|(before, _)| before.head != seen.head) {
            write(&data_dir, seen)?;
        }
        Ok(())
    };
    tokio::task::spawn_blocking(replace).await?
}
