//! The store that several nodes share. One advisory lock serialises their transactions.

mod cell;
mod server;
mod session;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

pub use server::Server;
use session::Session;

use super::batch::{Control, Database};
use super::connection::{Connection, Param, Row, params};
use super::known_format;
use crate::ledger::{StoreError, Stored};

/// `store_format` counts how many of these have run. They mirror SQLite's, one for one.
const MIGRATIONS: [&str; 2] = [
    include_str!("../migrations/001_ledger.postgres.sql"),
    include_str!("../migrations/002_limits.postgres.sql"),
];

/// Only under READ COMMITTED does a transaction see what was committed while it waited for the
/// lock. The lock's number spells "lango".
const LOCK_LEDGER: &str =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(465491093359)";

/// Commits are durable whatever the server's default. A plan made while a table was small must not
/// scan it later.
const SETTINGS: &str = "SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') <> 'remote_apply'; SET jit = off;";

/// Timeouts: how long this node waits for the server, and the settings that bound the server's
/// waits.
struct Limits {
    for_server: Duration,
    settings: &'static str,
}

/// If a node hangs while holding the ledger lock, PostgreSQL ends its session before the other
/// nodes time out waiting for the lock.
const SERVING: Limits = Limits {
    for_server: Duration::from_secs(6),
    settings: "SET idle_in_transaction_session_timeout = '4s'; SET tcp_user_timeout = '4s';
        SET lock_timeout = '5s'; SET statement_timeout = '5s'; SET enable_seqscan = off",
};

/// For work on the whole store, which takes as long as the store is large and its reader is slow.
const IN_BULK: Limits = Limits {
    for_server: Duration::from_secs(60),
    settings: "SET idle_in_transaction_session_timeout = 0; SET lock_timeout = '5s'; SET statement_timeout = 0",
};

pub struct Postgres {
    server: Arc<Server>,
    /// `None` from a failure until the next transaction begins.
    session: Option<Session>,
    /// Why the open transaction cannot commit. PostgreSQL would undo it and report no error.
    failure: Option<StoreError>,
    /// Names the savepoint, so that undoing one job can never reach back into another.
    jobs: u64,
}

impl Postgres {
    /// Makes the tables if there are none. Any number of nodes may do so at once.
    pub fn open(server: &Arc<Server>) -> Stored<Self> {
        let mut database = Self::locked(server, &SERVING)?;
        database.control(Control::Commit)?;
        Ok(database)
    }

    /// Opens a transaction that may take long.
    pub(super) fn for_loading(server: &Arc<Server>) -> Stored<Self> {
        Self::locked(server, &IN_BULK)
    }

    /// A read-only snapshot, which blocks no node.
    pub(super) fn snapshot(server: &Server) -> Stored<impl Connection + use<>> {
        let mut session = connect(server, &IN_BULK)?;
        session.script("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
        match format_of(&mut session)? {
            0 => Err(StoreError::Unusable(format!(
                "{server} is empty; has this gateway ever run?"
            ))),
            _ => Ok(session),
        }
    }

    pub(super) fn is_of_present_format(snapshot: &mut impl Connection) -> Stored<bool> {
        Ok(snapshot.integer("SELECT version FROM store_format", &[])? == MIGRATIONS.len() as i64)
    }

    /// Makes the numbering of new rows go on from the rows that were loaded.
    pub(super) fn resume_numbering(&mut self) -> Stored<()> {
        ["entries", "callbacks"].iter().try_for_each(|table| {
            self.run(
                &format!(
                    "SELECT setval(pg_get_serial_sequence('{table}', 'seq'), max(seq)) FROM {table}"
                ),
                &[],
            )
        })
    }

    /// Opens a transaction on tables that are up to date.
    fn locked(server: &Arc<Server>, limits: &Limits) -> Stored<Self> {
        let mut session = connect(server, limits)?;
        check_server(&mut session, server)?;
        session.script(LOCK_LEDGER);
        for (done, migration) in MIGRATIONS.iter().enumerate().skip(format_of(&mut session)?) {
            session.script(*migration);
            session.run(
                "UPDATE store_format SET version = ?1",
                params![done as i64 + 1],
            )?;
        }
        Ok(Self {
            server: server.clone(),
            session: Some(session),
            failure: None,
            jobs: 0,
        })
    }

    fn begin(&mut self) -> Stored<()> {
        self.failure = None;
        if let Some(mut session) = self.session.take() {
            match lock_ledger(&mut session, &self.server) {
                // The connection closed while idle. Reconnect instead of failing the batch.
                Err(_) if session.is_closed() => {}
                outcome => return outcome.map(|()| self.session = Some(session)),
            }
        }
        let mut session = connect(&self.server, &SERVING)?;
        lock_ledger(&mut session, &self.server).map(|()| self.session = Some(session))
    }

    fn on_session(&mut self, work: impl FnOnce(&mut Session) -> Stored<()>) -> Stored<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let session = self.session.as_mut().ok_or(StoreError::Unfinished)?;
        work(session).inspect_err(|error| self.failure = Some(error.clone()))
    }
}

fn connect(server: &Server, limits: &Limits) -> Stored<Session> {
    let mut session = Session::connect(server, limits.for_server)?;
    session.script(format!("{SETTINGS} {}", limits.settings));
    Ok(session)
}

/// The server, and the store's format, can both change under a running node.
fn lock_ledger(session: &mut Session, server: &Server) -> Stored<()> {
    session.script(LOCK_LEDGER);
    let sql = format!("SELECT {UNUSABLE_BECAUSE}, version FROM store_format");
    let read = |row: &dyn Row| refuse_if_unusable(row, server).and_then(|()| row.integer(1));
    match session.rows(&sql, &[], read)?[..] {
        [version] if version == MIGRATIONS.len() as i64 => Ok(()),
        [version] if version > MIGRATIONS.len() as i64 => Err(StoreError::NewerFormat(version)),
        _ => Err(StoreError::Unusable(format!(
            "{server} was replaced while this node ran; restart it"
        ))),
    }
}

/// Why a server cannot keep a ledger, or NULL.
const UNUSABLE_BECAUSE: &str = "CASE
    WHEN pg_is_in_recovery() THEN 'is a read-only standby; name the primary in `store`'
    WHEN current_setting('transaction_read_only') = 'on' THEN 'is read-only'
    WHEN current_setting('fsync') = 'off' THEN 'runs with fsync = off, so a power cut could make it forget a payment'
    WHEN current_setting('server_encoding') NOT IN ('UTF8', 'SQL_ASCII') THEN 'must have the encoding UTF8'
    END";

fn check_server(session: &mut Session, server: &Server) -> Stored<()> {
    session.query(&format!("SELECT {UNUSABLE_BECAUSE}"), &[], &mut |row| {
        refuse_if_unusable(row, server)
    })
}

fn refuse_if_unusable(row: &dyn Row, server: &Server) -> Stored<()> {
    row.optional_text(0)?.map_or(Ok(()), |why| {
        Err(StoreError::Unusable(format!("{server} {why}")))
    })
}

/// Zero for a database without Lango's tables.
fn format_of(session: &mut Session) -> Stored<usize> {
    let sql = "SELECT count(*) FROM pg_tables WHERE tablename = 'store_format' AND schemaname = ANY(current_schemas(false))";
    if session.integer(sql, &[])? == 0 {
        return Ok(0);
    }
    known_format(
        session.integer("SELECT version FROM store_format", &[])?,
        MIGRATIONS.len(),
    )
}

impl Database for Postgres {
    const IS_SHARED: bool = true;
    /// Other nodes wait while a batch runs.
    const MAX_BATCH: usize = 32;

    fn control(&mut self, step: Control) -> Stored<()> {
        self.jobs += u64::from(matches!(step, Control::Savepoint));
        let job = self.jobs;
        let sql = match step {
            Control::Begin => return self.begin(),
            Control::Rollback => {
                // Closing the connection rolls the transaction back, without waiting for a server
                // that may hang.
                self.session = None;
                return Ok(());
            }
            Control::Commit => "COMMIT".to_owned(),
            Control::Savepoint => format!("SAVEPOINT job{job}"),
            Control::ReleaseSavepoint => format!("RELEASE job{job}"),
            Control::RollbackToSavepoint => {
                self.failure = None;
                format!("ROLLBACK TO job{job}; RELEASE job{job}")
            }
        };
        self.on_session(|session| {
            session.script(sql);
            // A job's writes are known to have worked before another's begin, so that it fails
            // alone.
            let can_wait = matches!(step, Control::Savepoint | Control::ReleaseSavepoint)
                && !session.has_unanswered_writes();
            if can_wait { Ok(()) } else { session.flush() }
        })
    }
}

impl Connection for Postgres {
    fn run(&mut self, sql: &str, params: &[Param<'_>]) -> Stored<()> {
        self.on_session(|session| session.run(sql, params))
    }

    fn query(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
        each: &mut dyn FnMut(&dyn Row) -> Stored<()>,
    ) -> Stored<()> {
        self.on_session(|session| session.query(sql, params, each))
    }

    fn server_time(&mut self) -> Stored<Option<Timestamp>> {
        let now_ms = self.integer(
            "SELECT CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)",
            &[],
        )?;
        Ok(Timestamp::from_millisecond(now_ms).ok())
    }
}
