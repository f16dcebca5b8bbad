//! Opens the embedded SQLite store: one process per file, migrated, fully synced.

use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, ToSql};
use rusqlite::{Connection, OpenFlags, params_from_iter};

use super::connection::{self, Param, Row};
use super::statements::{AUDIT_COLUMNS, audit_record};
use super::writer::{Control, Database};
use crate::audit::Record;
use crate::keys::make_private_dir;
use crate::ledger::{StoreError, Stored};

const STORE_FILE: &str = "lango.db";
/// `PRAGMA user_version` counts how many of these have run. Released ones never change.
const MIGRATIONS: [&str; 1] = [include_str!("migrations/001_ledger.sql")];

pub struct Sqlite {
    connection: Connection,
    /// The operating system releases this lock however the process ends.
    _sole_user: Option<File>,
}

impl Sqlite {
    pub fn open(data_dir: &Path) -> Stored<Self> {
        let path = data_dir.join(STORE_FILE);
        let failed = |error: std::io::Error| StoreError(format!("{}: {error}", path.display()));
        let private_file = |path: &Path| OpenOptions::new().append(true).create(true).mode(0o600).open(path);
        make_private_dir(data_dir).map_err(failed)?;
        let lock = private_file(&data_dir.join("lango.lock")).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError(format!("another Lango is already using {}", path.display())),
            TryLockError::Error(error) => failed(error),
        })?;
        // SQLite gives its journal the permissions of the main file.
        private_file(&path).map_err(failed)?;
        Self::prepare(Connection::open(&path)?, Some(lock))
    }

    #[cfg(test)]
    pub fn in_memory() -> Stored<Self> {
        Self::prepare(Connection::open_in_memory()?, None)
    }

    fn prepare(mut connection: Connection, lock: Option<File>) -> Stored<Self> {
        let version = version_of(&connection)?;
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
             PRAGMA temp_store = MEMORY; PRAGMA secure_delete = FAST; PRAGMA busy_timeout = 1000;",
        )?;
        // Otherwise SQLite plans a statement anew for each set of values bound to it.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        connection.set_prepared_statement_cache_capacity(96);
        for (done, migration) in MIGRATIONS.iter().enumerate().skip(version) {
            let transaction = connection.transaction()?;
            transaction.execute_batch(migration)?;
            transaction.pragma_update(None, "user_version", done as i64 + 1)?;
            transaction.commit()?;
        }
        Ok(Self { connection, _sole_user: lock })
    }
}

fn version_of(connection: &Connection) -> Stored<usize> {
    let version: i64 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    usize::try_from(version).ok().filter(|version| *version <= MIGRATIONS.len()).ok_or_else(|| {
        StoreError(format!("its format ({version}) is from a newer Lango; it was left untouched, so upgrade Lango"))
    })
}

impl Database for Sqlite {
    fn control(&mut self, step: Control) -> Stored<()> {
        let statements: &[&str] = match step {
            Control::Begin => &["BEGIN IMMEDIATE"],
            Control::Commit => &["COMMIT"],
            Control::Rollback if self.connection.is_autocommit() => &[],
            Control::Rollback => &["ROLLBACK"],
            Control::Mark => &["SAVEPOINT job"],
            Control::KeepSinceMark => &["RELEASE job"],
            Control::UndoSinceMark => &["ROLLBACK TO job", "RELEASE job"],
        };
        statements.iter().try_for_each(|statement| connection::Connection::run(self, statement, &[]))
    }
}

pub(super) fn read_pins(data_dir: &Path, upstream: &str) -> Stored<Option<String>> {
    let connection = Connection::open_with_flags(data_dir.join(STORE_FILE), OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    crate::ledger::Tx::pins(&mut Sqlite { connection, _sole_user: None }, upstream)
}

pub(super) fn read_audit<E: From<StoreError>>(
    data_dir: &Path,
    mut visit: impl FnMut(Record) -> Result<(), E>,
) -> Result<(), E> {
    let path = data_dir.join(STORE_FILE);
    let connection = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)
        .map_err(|_| StoreError(format!("{} cannot be opened; has this gateway ever run?", path.display())))?;
    version_of(&connection)?;
    let query = format!("SELECT {AUDIT_COLUMNS} FROM audit ORDER BY seq");
    let mut statement = connection.prepare(&query).map_err(StoreError::from)?;
    let mut rows = statement.query([]).map_err(StoreError::from)?;
    while let Some(row) = rows.next().map_err(StoreError::from)? {
        visit(audit_record(row)?)?;
    }
    Ok(())
}

impl connection::Connection for Sqlite {
    fn run(&mut self, sql: &str, params: &[Param<'_>]) -> Stored<()> {
        self.connection.prepare_cached(sql)?.execute(params_from_iter(params))?;
        Ok(())
    }

    fn query(&mut self, sql: &str, params: &[Param<'_>], each: &mut dyn FnMut(&dyn Row) -> Stored<()>) -> Stored<()> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let mut rows = statement.query(params_from_iter(params))?;
        while let Some(row) = rows.next()? {
            each(row)?;
        }
        Ok(())
    }
}

impl ToSql for Param<'_> {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Null => place.assign_null(),
            Self::Integer(number) => place.assign_int(*number),
            Self::Text(text) => place.assign_transient_text(text),
            Self::Id(id) => place.assign_transient_blob(id.as_bytes()),
        }
    }
}

impl Row for rusqlite::Row<'_> {
    fn integer(&self, column: usize) -> Stored<i64> {
        Ok(self.get(column)?)
    }

    fn optional_text(&self, column: usize) -> Stored<Option<&str>> {
        self.get_ref(column)?.as_str_or_null().map_err(|error| StoreError(error.to_string()))
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self(error.to_string())
    }
}
