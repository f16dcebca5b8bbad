//! Commits one batch: the audit records that waited, then each job under a savepoint of its own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use jiff::Timestamp;
use tokio::sync::OwnedSemaphorePermit;

use super::connection::{Connection, Param, Row};
use crate::ledger::audit::Head;
use crate::ledger::{CommitToken, StoreError, Stored, Tx, freeze_if_rolled_back};
use crate::model::audit::Event;

#[derive(Clone, Copy)]
pub enum Control {
    Begin,
    Commit,
    Rollback,
    Savepoint,
    ReleaseSavepoint,
    RollbackToSavepoint,
}

/// A connection that can hold transactions, with savepoints so that one job can fail alone.
pub trait Database: Connection {
    /// Whether other nodes may be using it too.
    const IS_SHARED: bool = false;
    /// The most jobs that share one commit.
    const MAX_BATCH: usize = 256;

    fn control(&mut self, step: Control) -> Stored<()>;
}

pub(super) trait Job: Send {
    /// Returns whether to keep or to undo what it wrote.
    fn run(&mut self, tx: &mut dyn Tx) -> Stored<Control>;
    fn finish(self: Box<Self>, committed: Stored<()>);
}

pub(super) type Deferred = (Event, Option<OwnedSemaphorePermit>);

/// Whether a batch committed, and if so, how each of its jobs went.
type Outcomes = Stored<Vec<Stored<()>>>;

pub(super) fn finish(jobs: Vec<Box<dyn Job>>, outcomes: &Outcomes) {
    for (index, job) in jobs.into_iter().enumerate() {
        job.finish(
            outcomes
                .as_ref()
                .map_err(StoreError::clone)
                .and_then(|each| each[index].clone()),
        );
    }
}

#[derive(Default)]
pub(super) struct Committer {
    /// How many of the first events were in a commit that failed, and may have been written all the
    /// same.
    in_doubt: Option<(usize, CommitToken)>,
    /// The end of the audit log after this node's last commit, whichever node wrote it.
    seen: Head,
    has_failed: bool,
    /// See [`Store::access_version`](super::Store::access_version).
    access_version: Arc<AtomicU64>,
}

impl Committer {
    pub fn new(access_version: Arc<AtomicU64>) -> Self {
        Self {
            access_version,
            ..Self::default()
        }
    }

    /// Takes jobs from `waiting` one at a time, and returns those that it took. If the transaction
    /// cannot begin, it takes none. It leaves in `events` those that must be tried again.
    pub fn commit(
        &mut self,
        database: &mut impl Database,
        waiting: impl Iterator<Item = Box<dyn Job>>,
        events: &mut Vec<Deferred>,
    ) -> (Vec<Box<dyn Job>>, Outcomes) {
        let mut batch = Batch {
            database,
            head: None,
            access_version: self.access_version.clone(),
        };
        let mut jobs = Vec::new();
        let attempt = || {
            batch.database.control(Control::Begin)?;
            // A restore or a failover can replace the data between any two batches. See
            // `ledger::rollback`.
            batch.head = Some(batch.audit_head()?);
            if batch.head.as_ref() != Some(&self.seen) {
                freeze_if_rolled_back(&mut batch, &self.seen, Timestamp::now())?;
            }
            if self.has_failed {
                // Force a write: an empty commit succeeds on a full disk, and would look like
                // recovery.
                batch.put_document("recovery", "", None, &format!("\"{}\"", Timestamp::now()))?;
            }
            self.write_events(&mut batch, events)?;
            let mut outcomes = Vec::new();
            for mut job in waiting {
                let outcome = batch.run_alone(job.as_mut());
                jobs.push(job);
                outcomes.push(outcome?);
            }
            batch.database.control(Control::Commit).map(|()| outcomes)
        };
        let outcomes = attempt();
        self.has_failed = outcomes.is_err();
        if outcomes.is_ok() {
            (self.in_doubt, self.seen) = (None, batch.head.unwrap_or_default());
            events.clear();
        } else {
            // Nothing more can be done about a rollback that fails; the next `Begin` reports it.
            let _ = batch.database.control(Control::Rollback);
        }
        (jobs, outcomes)
    }

    fn write_events(&mut self, tx: &mut dyn Tx, events: &mut Vec<Deferred>) -> Stored<()> {
        if let Some((count, token)) = &self.in_doubt
            && token.was_committed(tx)?
        {
            events.drain(..*count);
        }
        self.in_doubt = None;
        if events.is_empty() {
            return Ok(());
        }
        events.iter().try_for_each(|(event, _)| tx.audit(event))?;
        self.in_doubt
            .insert((events.len(), CommitToken::default()))
            .1
            .capture(tx)
    }
}

/// An open transaction. Nobody else writes meanwhile, so it asks for the end of the audit log only
/// once.
struct Batch<'a, D> {
    database: &'a mut D,
    head: Option<Head>,
    access_version: Arc<AtomicU64>,
}

impl<D: Database> Batch<'_, D> {
    /// The inner error is the job's own, and the outer one ends the batch.
    fn run_alone(&mut self, job: &mut dyn Job) -> Stored<Stored<()>> {
        self.database.control(Control::Savepoint)?;
        let head_before = self.head.clone();
        let ran = catch_unwind(AssertUnwindSafe(|| job.run(self)));
        let ran = ran.unwrap_or(Err(StoreError::Unfinished));
        let ended = ran.and_then(|ending| self.database.control(ending).map(|()| ending));
        if !matches!(ended, Ok(Control::ReleaseSavepoint)) {
            self.head = head_before;
        }
        if let Err(error) = &ended {
            self.database
                .control(Control::RollbackToSavepoint)
                .map_err(|_| error.clone())?;
            tracing::error!("{error}");
        }
        Ok(ended.map(drop))
    }
}

impl<D: Database> Connection for Batch<'_, D> {
    fn run(&mut self, sql: &str, params: &[Param<'_>]) -> Stored<()> {
        self.database.run(sql, params)
    }

    fn query(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
        each: &mut dyn FnMut(&dyn Row) -> Stored<()>,
    ) -> Stored<()> {
        self.database.query(sql, params, each)
    }

    fn known_head(&mut self) -> Option<&mut Option<Head>> {
        Some(&mut self.head)
    }

    fn note_access_change(&mut self) {
        self.access_version.fetch_add(1, Ordering::SeqCst);
    }

    fn server_time(&mut self) -> Stored<Option<Timestamp>> {
        self.database.server_time()
    }
}
