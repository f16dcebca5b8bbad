//! Moves a deployment to PostgreSQL, and backs up either store.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use serde::Serialize;

use super::connection::{Connection, Control, Database};
use super::encryption::{KeySource, STORE_KEY_FILE};
use super::keys::{AUDIT_KEY_FILE, CHECKPOINT_FILE, SHARED_KEYS, SigningKey};
use super::migrations::PRESENT_FORMAT;
use super::postgres::Postgres;
use super::sqlite::Sqlite;
use super::working_set::in_open_transaction;
use super::{Location, off_runtime, tables};
use crate::base::files::make_private_dir;
use crate::ledger::audit::Head;
use crate::ledger::{Stored, Tx, freeze_copy};
use crate::model::freeze::Target;

const OLDER_FORMAT: &str =
    "this store has not been upgraded yet; back it up with the Lango that wrote it";

#[derive(Serialize)]
pub struct Transferred {
    pub rows: u64,
    pub audit: Head,
    /// Whether the copy makes no side effect until a person unfreezes it.
    pub frozen: bool,
}

impl Location {
    /// Moves the SQLite store of the data folder here, whole or not at all.
    pub fn copy_in(&self, keys: &KeySource, now: Timestamp) -> anyhow::Result<Transferred> {
        let Self::Postgres { server, data_dir } = self else {
            bail!("set `store` to the postgres:// URL to copy to");
        };
        off_runtime(|| {
            let mut source = Sqlite::open_to_move(data_dir)?;
            source.control(Control::Begin)?;
            let store_key = in_open_transaction(&mut source, |tx| keys.open(tx))?;
            source.control(Control::Commit)?;
            let mut target = Postgres::for_loading(server)?;
            ensure!(
                tables::is_empty(&mut target)?,
                "{server} is not empty; copy into a new database"
            );
            let rows = tables::copy(&mut source, &mut target)?;
            target.resume_numbering()?;
            let transferred = in_open_transaction(&mut target, |tx| {
                for name in SHARED_KEYS {
                    SigningKey::open(data_dir, name)?.store_in(tx, &store_key, name)?;
                }
                // Its first copy may have made payments since.
                if source.moved_to()?.is_some() {
                    freeze_copy(tx, now)?;
                }
                anyhow::Ok(describe(tx, rows)?)
            })?;
            // Before the commit, so that at no moment could both be served.
            source.mark_as_moved(&server.to_string())?;
            target
                .control(Control::Commit)
                .context("the copy may not have been kept; run this command again")?;
            Ok(transferred)
        })
    }

    /// Writes a snapshot of the store, with its keys, as a new data folder.
    pub fn back_up(
        &self,
        keys: &KeySource,
        folder: &Path,
        now: Timestamp,
    ) -> anyhow::Result<Transferred> {
        let (Self::Sqlite(data_dir) | Self::Postgres { data_dir, .. }) = self;
        let has_key = data_dir.join(AUDIT_KEY_FILE).exists();
        ensure!(
            has_key,
            "{} has no audit key; back up where a node has run",
            data_dir.display()
        );
        let is_free =
            !folder.exists() || fs::read_dir(folder).is_ok_and(|mut files| files.next().is_none());
        ensure!(
            is_free,
            "{} already exists; name a new folder",
            folder.display()
        );
        let folder = std::path::absolute(folder)?;
        let parent = folder.parent().unwrap_or(&folder);
        fs::create_dir_all(parent)?;
        // A backup appears whole, or not at all.
        let scratch = tempfile::Builder::new()
            .prefix(".lango-backup-")
            .tempdir_in(parent)?;
        let draft = scratch.path().join("data");
        make_private_dir(&draft)?;

        // Before the snapshot, or a running gateway could sign past its end.
        let shared: &[&str] = if matches!(self, Self::Sqlite(_)) {
            &SHARED_KEYS
        } else {
            &[]
        };
        let own = [AUDIT_KEY_FILE, CHECKPOINT_FILE, STORE_KEY_FILE];
        for name in own
            .iter()
            .chain(shared)
            .filter(|name| data_dir.join(name).exists())
        {
            fs::copy(data_dir.join(name), draft.join(name))?;
            let copy = File::open(draft.join(name))?;
            // The original may be open to a pod's group, which means nothing where this is restored.
            copy.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
            copy.sync_all()?;
        }
        let keys = &KeySource {
            data_dir: draft.clone(),
            ..keys.clone()
        };
        let transferred = off_runtime(|| match self {
            Self::Sqlite(data_dir) => {
                let (mut snapshot, format) = Sqlite::snapshot(data_dir)?;
                if let Some(place) = snapshot.moved_to()? {
                    bail!("this ledger was moved to {place}; set `store` to back that up");
                }
                ensure!(format == PRESENT_FORMAT, OLDER_FORMAT);
                write_backup(snapshot, keys, now)
            }
            Self::Postgres { server, .. } => {
                let (snapshot, format) = Postgres::snapshot(server)?;
                ensure!(format == PRESENT_FORMAT, OLDER_FORMAT);
                write_backup(snapshot, keys, now)
            }
        })?;
        File::open(&draft)?.sync_all()?;
        fs::rename(&draft, &folder).with_context(|| folder.display().to_string())?;
        File::open(parent)?.sync_all()?;
        Ok(transferred)
    }
}

/// `keys` names the backup's own folder.
fn write_backup(
    mut snapshot: impl Connection,
    keys: &KeySource,
    now: Timestamp,
) -> anyhow::Result<Transferred> {
    let folder = &keys.data_dir;
    let mut backup = Sqlite::open(folder)?;
    backup.control(Control::Begin)?;
    let rows = tables::copy(&mut snapshot, &mut backup)?;
    let transferred = in_open_transaction(&mut backup, |tx| {
        let store_key = keys.open(tx)?;
        for name in SHARED_KEYS {
            SigningKey::move_to_file(tx, &store_key, folder, name)?;
        }
        freeze_copy(tx, now)?;
        anyhow::Ok(describe(tx, rows)?)
    })?;
    backup.control(Control::Commit)?;
    Ok(transferred)
}

fn describe(tx: &mut dyn Tx, rows: u64) -> Stored<Transferred> {
    let frozen = tx
        .freezes()?
        .iter()
        .any(|freeze| freeze.target == Target::All);
    Ok(Transferred {
        rows,
        audit: tx.audit_head()?,
        frozen,
    })
}
