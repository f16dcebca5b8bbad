//! Where a store is, how to open it, and what can be had from it beside a running gateway.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::{fmt, thread};

use jiff::Timestamp;

use super::connection::{Connection, Control, Database, Row, params};
use super::encryption::KeySource;
use super::keys::SigningKey;
use super::migrations::format_1;
use super::postgres::{Postgres, Server};
use super::rows::{self, columns};
use super::sqlite::Sqlite;
use super::statements::SELECT_PINS;
use super::working_set::in_open_transaction;
use super::{Store, off_runtime};
use crate::ledger::audit::Record;
use crate::ledger::{StoreError, Stored};

const RECORDS_AHEAD: usize = 256;

/// Every method blocks its thread, and may be called from any.
#[derive(Clone)]
pub enum Location {
    /// The data folder.
    Sqlite(PathBuf),
    Postgres {
        server: Arc<Server>,
        data_dir: PathBuf,
    },
}

impl Location {
    pub fn open(&self) -> Stored<Store> {
        match self {
            Self::Sqlite(data_dir) => {
                Store::start(Sqlite::open(data_dir)?, Sqlite::read_only(data_dir)?)
            }
            Self::Postgres { server, data_dir } => {
                Sqlite::check_none_is_left_in(data_dir)?;
                off_runtime(|| Store::start(Postgres::open(server)?, Postgres::read_only(server)))
            }
        }
    }

    /// Readies a store that was put back to be opened. Returns where a journal of the replaced
    /// store now is.
    pub fn set_aside_foreign_journal(&self, now: Timestamp) -> Stored<Option<PathBuf>> {
        match self {
            Self::Sqlite(data_dir) => Sqlite::set_aside_foreign_journal(data_dir, now),
            Self::Postgres { .. } => Ok(None),
        }
    }

    /// A key that every node has alike, made on first use.
    pub fn shared_key(&self, source: &KeySource, name: &str) -> anyhow::Result<SigningKey> {
        match self {
            Self::Sqlite(data_dir) => Ok(SigningKey::open(data_dir, name)?),
            Self::Postgres { server, data_dir } => off_runtime(|| {
                Sqlite::check_none_is_left_in(data_dir)?;
                let mut database = Postgres::open(server)?;
                database.control(Control::Begin)?;
                let key = in_open_transaction(&mut database, |tx| {
                    let store_key = source.open(tx)?;
                    anyhow::Ok(SigningKey::open_stored(tx, &store_key, name)?)
                })?;
                database.control(Control::Commit)?;
                Ok(key)
            }),
        }
    }

    /// An upstream's pinned tool definitions as JSON.
    pub fn read_pins(&self, upstream: &str) -> Stored<Option<String>> {
        let mut found = match self {
            Self::Sqlite(data_dir) => Sqlite::snapshot(data_dir)?
                .0
                .texts(SELECT_PINS, params![upstream])?,
            Self::Postgres { server, .. } => off_runtime(|| {
                Postgres::snapshot(server)?
                    .0
                    .texts(SELECT_PINS, params![upstream])
            })?,
        };
        Ok(found.pop())
    }

    /// Hands every audit record to `visit`, oldest first, from one snapshot.
    pub fn read_audit<E: From<StoreError>>(
        &self,
        visit: impl FnMut(Record) -> Result<(), E>,
    ) -> Result<(), E> {
        let (sender, records) = mpsc::sync_channel(RECORDS_AHEAD);
        let send = move |record| sender.send(record).map_err(|_| StoreError::Closed);
        thread::scope(|scope| {
            let reading = scope.spawn(move || match self {
                Self::Sqlite(data_dir) => each_record(Sqlite::snapshot(data_dir)?, send),
                Self::Postgres { server, .. } => each_record(Postgres::snapshot(server)?, send),
            });
            records.into_iter().try_for_each(visit)?;
            Ok(reading
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
        })
    }
}

/// A store that no gateway has upgraded yet is read as it is.
fn each_record(
    (mut snapshot, format): (impl Connection, usize),
    send: impl Fn(Record) -> Stored<()>,
) -> Stored<()> {
    let (columns, read): (_, fn(&dyn Row) -> _) = match format {
        1 => (format_1::AUDIT_COLUMNS, format_1::audit_record),
        _ => (columns!(audit), rows::audit_record),
    };
    let sql = format!("SELECT {columns} FROM audit ORDER BY seq");
    snapshot.query(&sql, &[], &mut |row| send(read(row)?))
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(data_dir) => write!(f, "SQLite in {}", data_dir.display()),
            Self::Postgres { server, .. } => server.fmt(f),
        }
    }
}
