//! The store that several nodes share. One advisory lock serialises their transactions.

mod arrays;
mod cell;
mod options;
mod server;
mod session;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

pub use server::Server;
use session::Session;

use super::connection::{Connection, Control, Database, Param, Query, Row, SetStatement, params};
use super::migrations::{self, PRESENT_FORMAT, known_format};
use crate::ledger::{StoreError, Stored};

/// Only under READ COMMITTED does a transaction see what was committed while it waited for the
/// lock.
const BEGIN_WRITING: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
const BEGIN_READING: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
/// The number spells "lango".
const LOCK_LEDGER: &str = "SELECT pg_advisory_xact_lock(465491093359)";
const POOLED: &str = "a connection pooler gave this connection another server session, as PgBouncer does in \
    transaction mode. Connect directly, or in session mode";

/// Commits are durable whatever the server's default. A plan made while a table was small must not
/// scan it later.
const SETTINGS: &str = "SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') <> 'remote_apply'; SET jit = off;
    SET plan_cache_mode = force_generic_plan;";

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
        SET lock_timeout = '5s'; SET statement_timeout = '5s'; SET enable_seqscan = off;
        SET enable_hashjoin = off; SET enable_mergejoin = off",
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
    is_read_only: bool,
}

impl Postgres {
    /// Makes the tables if there are none. Any number of nodes may do so at once.
    pub fn open(server: &Arc<Server>) -> Stored<Self> {
        let mut database = Self::for_loading(server)?;
        database.control(Control::Commit)?;
        // The next transaction connects again, with the time limits for serving.
        database.session = None;
        Ok(database)
    }

    /// Its transactions are snapshots, which block no node. It connects when it is first used.
    pub(super) fn read_only(server: &Arc<Server>) -> Self {
        Self {
            server: server.clone(),
            session: None,
            failure: None,
            jobs: 0,
            is_read_only: true,
        }
    }

    /// Opens a transaction that may take long, on tables that are up to date.
    pub(super) fn for_loading(server: &Arc<Server>) -> Stored<Self> {
        let mut session = connect(server, &IN_BULK)?;
        session.flush()?;
        // Behind a pooler that shares sessions, a second client takes the one that is now idle.
        let mut second = Session::connect(server, IN_BULK.for_server)?;
        second.script("BEGIN; SELECT 1");
        second.flush()?;
        begin(&mut session, BEGIN_WRITING);
        session.flush()?;
        drop(second);
        session.query(
            &format!("SELECT {}", unusable_because(server)),
            &[],
            &mut |row| refuse_if_unusable(row, server),
        )?;
        session.script(LOCK_LEDGER);
        let format = format_of(&mut session)?;
        let mut database = Self {
            session: Some(session),
            is_read_only: false,
            ..Self::read_only(server)
        };
        for migration in &migrations::ALL[format..] {
            database.on_session(|session| {
                session.script(migration.postgres);
                Ok(())
            })?;
            (migration.convert_rows)(&mut database)?;
            database.run(
                "UPDATE store_format SET version = ?1",
                params![migration.format],
            )?;
        }
        Ok(database)
    }

    /// A snapshot that may be read for long, and the store's format.
    pub(super) fn snapshot(server: &Server) -> Stored<(impl Connection + use<>, usize)> {
        let mut session = connect(server, &IN_BULK)?;
        begin(&mut session, BEGIN_READING);
        match format_of(&mut session)? {
            0 => Err(StoreError::Unusable(format!(
                "{server} is empty; has this gateway ever run?"
            ))),
            format => Ok((session, format)),
        }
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

    fn begin(&mut self) -> Stored<()> {
        self.failure = None;
        let start = |session: &mut Session| {
            if self.is_read_only {
                begin(session, BEGIN_READING);
                session.flush()
            } else {
                lock_ledger(session, &self.server)
            }
        };
        if let Some(mut session) = self.session.take() {
            match start(&mut session) {
                // The connection closed while idle. Reconnect instead of failing the batch.
                Err(_) if session.is_closed() => {}
                outcome => return outcome.map(|()| self.session = Some(session)),
            }
        }
        let mut session = connect(&self.server, &SERVING)?;
        start(&mut session).map(|()| self.session = Some(session))
    }

    fn on_session(&mut self, work: impl FnOnce(&mut Session) -> Stored<()>) -> Stored<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let session = self.session.as_mut().ok_or(StoreError::Unfinished)?;
        work(session).inspect_err(|error| self.failure = Some(error.clone()))
    }
}

fn connect(server: &Server, limits: &Limits) -> Stored<Session> {
    let mut session = Session::connect(server, limits.for_server)?;
    let (settings, id) = (limits.settings, session.id);
    session.script(format!("{SETTINGS} {settings}; SET lango.session = '{id}'"));
    Ok(session)
}

/// Durability and the time limits are settings of the server's session, and prepared statements
/// live there too. So a transaction that finds itself in another session fails at once.
fn begin(session: &mut Session, begin: &str) {
    let id = session.id;
    session.script(format!(
        "{begin}; DO $$ BEGIN IF current_setting('lango.session', true) IS DISTINCT FROM '{id}' \
         THEN RAISE '{POOLED}'; END IF; END $$"
    ));
}

/// The server, and the store's format, can both change under a running node.
fn lock_ledger(session: &mut Session, server: &Server) -> Stored<()> {
    begin(session, BEGIN_WRITING);
    session.script(LOCK_LEDGER);
    let sql = format!(
        "SELECT {}, version FROM store_format",
        unusable_because(server)
    );
    let read = |row: &dyn Row| refuse_if_unusable(row, server).and_then(|()| row.integer(1));
    match session.rows(&sql, &[], read)?[..] {
        [version] if known_format(version)? == PRESENT_FORMAT => Ok(()),
        _ => Err(StoreError::Unusable(format!(
            "{server} was replaced while this node ran; restart it"
        ))),
    }
}

/// SQL for why a server cannot keep a ledger, or NULL.
fn unusable_because(server: &Server) -> String {
    let needs_fsync = !server.is_durable_without_fsync;
    format!(
        "CASE
        WHEN pg_is_in_recovery() THEN 'is a read-only standby; name the primary in `store`'
        WHEN current_setting('transaction_read_only') = 'on' THEN 'is read-only'
        WHEN {needs_fsync} AND current_setting('fsync') = 'off' THEN 'runs with fsync = off, so a power cut could make it \
            forget a payment. If the service keeps commits durable by other means, as Neon does, add \
            `durable_without_fsync=true` to the options of `store`'
        WHEN current_setting('server_encoding') NOT IN ('UTF8', 'SQL_ASCII') THEN 'must have the encoding UTF8'
        END"
    )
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
    known_format(session.integer("SELECT version FROM store_format", &[])?)
}

impl Database for Postgres {
    fn is_shared(&self) -> bool {
        true
    }

    fn server_time(&mut self) -> Stored<Option<Timestamp>> {
        let now_ms = self.integer(
            "SELECT CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)",
            &[],
        )?;
        Ok(Timestamp::from_millisecond(now_ms).ok())
    }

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
            // Whether a write worked is learnt on the right side of a savepoint, so that a job is
            // undone for its own failures only.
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

    fn run_for_each(&mut self, statement: &'static SetStatement, rows: &[Param<'_>]) -> Stored<()> {
        self.on_session(|session| session.run_for_each(statement, rows))
    }

    fn query_all(
        &mut self,
        queries: &[Query<'_>],
        each: &mut dyn FnMut(usize, &dyn Row),
    ) -> Stored<()> {
        self.on_session(|session| session.query_all(queries, each))
    }
}
