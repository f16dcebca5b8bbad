//! Opens the embedded SQLite store: one process per file, migrated, fully synced.

use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, ToSql, ValueRef};
use rusqlite::{Connection, OpenFlags, params_from_iter};

use super::connection::{
    self, Connection as _, Control, Database, Param, Row, SetStatement, params,
};
use super::journal;
use super::migrations::{self, known_format};
use crate::base::files::make_private_dir;
use crate::ledger::{StoreError, Stored};

pub(super) const STORE_FILE: &str = "lango.db";

pub struct Sqlite {
    connection: Connection,
    /// The operating system releases this lock however the process ends.
    _sole_user: Option<File>,
    /// How many rows had been changed when the open transaction began.
    changes_at_begin: u64,
    is_read_only: bool,
    /// As last read. It changes when another connection commits.
    data_version: Option<i64>,
}

impl Sqlite {
    fn new(connection: Connection, lock: Option<File>, is_read_only: bool) -> Stored<Self> {
        // Otherwise SQLite plans a statement anew for each set of values bound to it.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        connection.set_prepared_statement_cache_capacity(96);
        Ok(Self {
            connection,
            _sole_user: lock,
            changes_at_begin: 0,
            is_read_only,
            data_version: None,
        })
    }

    pub fn open(data_dir: &Path) -> Stored<Self> {
        let mut store = Self::open_alone(data_dir)?;
        let Some(place) = store.moved_to()? else {
            return Ok(store);
        };
        let path = data_dir.join(STORE_FILE);
        Err(StoreError::Unusable(format!(
            "{} was moved to {place}, and serving it could pay twice; set `store`",
            path.display()
        )))
    }

    pub(super) fn open_to_move(data_dir: &Path) -> Stored<Self> {
        let path = data_dir.join(STORE_FILE);
        if !path.exists() {
            return Err(never_ran(&path));
        }
        Self::open_alone(data_dir)
    }

    /// It can be opened beside a running gateway.
    pub(super) fn read_only(data_dir: &Path) -> Stored<Self> {
        let path = data_dir.join(STORE_FILE);
        let connection = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)
            .map_err(|_| never_ran(&path))?;
        Self::new(connection, None, true)
    }

    /// Also gives the store's format.
    pub(super) fn snapshot(data_dir: &Path) -> Stored<(Self, usize)> {
        let mut snapshot = Self::read_only(data_dir)?;
        snapshot.control(Control::Begin)?;
        let format = format_of(&snapshot.connection)?;
        Ok((snapshot, format))
    }

    /// Starting afresh elsewhere would forget this ledger's keys and spending.
    pub(super) fn check_none_is_left_in(data_dir: &Path) -> Stored<()> {
        let path = data_dir.join(STORE_FILE);
        if !path.exists() || Self::snapshot(data_dir)?.0.moved_to()?.is_some() {
            return Ok(());
        }
        let advice = "bring it along with `lango store copy`, or remove it to start afresh";
        Err(StoreError::Unusable(format!(
            "`store` names PostgreSQL, but {} holds a ledger; {advice}",
            path.display()
        )))
    }

    /// The mark is inside the file, so that it goes wherever the file does.
    pub(super) fn mark_as_moved(&mut self, place: &str) -> Stored<()> {
        self.run(
            "CREATE TABLE IF NOT EXISTS moved (place TEXT NOT NULL) STRICT",
            &[],
        )?;
        self.run("INSERT INTO moved VALUES (?1)", params![place])
    }

    pub(super) fn moved_to(&mut self) -> Stored<Option<String>> {
        if self.integer(
            "SELECT count(*) FROM sqlite_schema WHERE name = 'moved'",
            &[],
        )? == 0
        {
            return Ok(None);
        }
        Ok(self
            .texts("SELECT place FROM moved ORDER BY rowid", &[])?
            .pop())
    }

    fn open_alone(data_dir: &Path) -> Stored<Self> {
        let (path, log, lock) = (
            data_dir.join(STORE_FILE),
            journal::log_path(data_dir),
            lock(data_dir)?,
        );
        if journal::is_foreign(data_dir).map_err(|error| file_error(&log, error))? {
            return Err(StoreError::Unusable(format!(
                "{} was replaced after a crash, and {} is the journal of the file that was there before. \
                 Put that file back, or run `lango store mark-restored`",
                path.display(),
                log.display()
            )));
        }
        Self::prepare(Connection::open(&path)?, Some(lock))
    }

    /// Moves away a journal that belongs to the file which a restore replaced, and says where to.
    pub(super) fn set_aside_foreign_journal(
        data_dir: &Path,
        now: Timestamp,
    ) -> Stored<Option<PathBuf>> {
        let _lock = lock(data_dir)?;
        let kept = journal::is_foreign(data_dir).and_then(|is_foreign| {
            is_foreign
                .then(|| journal::set_aside(data_dir, now))
                .transpose()
        });
        kept.map_err(|error| file_error(&journal::log_path(data_dir), error))
    }

    pub fn in_memory() -> Stored<Self> {
        Self::prepare(Connection::open_in_memory()?, None)
    }

    fn prepare(connection: Connection, lock: Option<File>) -> Stored<Self> {
        let format = format_of(&connection)?;
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
             PRAGMA temp_store = MEMORY; PRAGMA secure_delete = ON; PRAGMA busy_timeout = 1000;
             PRAGMA wal_autocheckpoint = 4000;",
        )?;
        let mut store = Self::new(connection, lock, false)?;
        for migration in &migrations::ALL[format..] {
            store.control(Control::Begin)?;
            store.connection.execute_batch(migration.sqlite)?;
            (migration.convert_rows)(&mut store)?;
            store
                .connection
                .pragma_update(None, "user_version", migration.format)?;
            store.control(Control::Commit)?;
        }
        journal::restart_stamps(&store.connection)?;
        Ok(store)
    }
}

/// Makes the store's file if there is none, and takes the lock that keeps other processes from
/// serving it.
fn lock(data_dir: &Path) -> Stored<File> {
    let path = data_dir.join(STORE_FILE);
    let failed = |error| file_error(&path, error);
    let private_file = |path: &Path| {
        OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(path)
    };
    make_private_dir(data_dir).map_err(failed)?;
    let lock = private_file(&data_dir.join("lango.lock")).map_err(failed)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => {
            StoreError::Unusable(format!("another Lango is already using {}", path.display()))
        }
        TryLockError::Error(error) => failed(error),
    })?;
    // SQLite gives its journal the permissions of the main file.
    private_file(&path).map_err(failed)?;
    Ok(lock)
}

fn file_error(path: &Path, error: std::io::Error) -> StoreError {
    StoreError::File {
        path: path.to_owned(),
        cause: error.to_string(),
    }
}

fn never_ran(path: &Path) -> StoreError {
    StoreError::Unusable(format!(
        "{} cannot be opened; has this gateway ever run?",
        path.display()
    ))
}

fn format_of(connection: &Connection) -> Stored<usize> {
    known_format(connection.pragma_query_value(None, "user_version", |row| row.get(0))?)
}

impl Database for Sqlite {
    fn is_shared(&self) -> bool {
        false
    }

    fn is_unchanged(&mut self) -> Stored<bool> {
        let version = self.integer("PRAGMA data_version", &[])?;
        Ok(self.data_version.replace(version) == Some(version))
    }

    fn control(&mut self, step: Control) -> Stored<()> {
        match step {
            Control::Begin => self.changes_at_begin = self.connection.total_changes(),
            Control::Commit if self.connection.total_changes() != self.changes_at_begin => {
                journal::advance_stamp(&self.connection)?;
            }
            _ => {}
        }
        let statements: &[&str] = match step {
            Control::Begin if self.is_read_only => &["BEGIN"],
            Control::Begin => &["BEGIN IMMEDIATE"],
            Control::Commit => &["COMMIT"],
            Control::Rollback if self.connection.is_autocommit() => &[],
            Control::Rollback => &["ROLLBACK"],
            Control::Savepoint => &["SAVEPOINT job"],
            Control::ReleaseSavepoint => &["RELEASE job"],
            Control::RollbackToSavepoint => &["ROLLBACK TO job", "RELEASE job"],
        };
        statements
            .iter()
            .try_for_each(|statement| self.run(statement, &[]))
    }
}

impl connection::Connection for Sqlite {
    fn run(&mut self, sql: &str, params: &[Param<'_>]) -> Stored<()> {
        self.connection
            .prepare_cached(sql)?
            .execute(params_from_iter(params))?;
        Ok(())
    }

    fn run_for_each(&mut self, statement: &'static SetStatement, rows: &[Param<'_>]) -> Stored<()> {
        let mut prepared = self.connection.prepare_cached(statement.sql)?;
        for row in rows.chunks(statement.types.len()) {
            prepared.execute(params_from_iter(row))?;
        }
        Ok(())
    }

    fn query(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
        each: &mut dyn FnMut(&dyn Row) -> Stored<()>,
    ) -> Stored<()> {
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
            Self::Bytes(bytes) => place.assign_transient_blob(bytes),
        }
    }
}

impl Row for rusqlite::Row<'_> {
    fn value(&self, column: usize) -> Stored<Param<'_>> {
        Ok(match self.get_ref(column)? {
            ValueRef::Null => Param::Null,
            ValueRef::Integer(number) => Param::Integer(number),
            ValueRef::Text(bytes) => str::from_utf8(bytes).map_or(Param::Bytes(bytes), Param::Text),
            ValueRef::Blob(bytes) => Param::Bytes(bytes),
            ValueRef::Real(_) => return Err(connection::corrupt("is a fraction")),
        })
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error.to_string())
    }
}
