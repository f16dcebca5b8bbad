//! Commits one batch: the audit records that waited, then each job, over one working set.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::OwnedSemaphorePermit;

use super::connection::{Control, Database};
use super::job::Job;
use super::working_set::{Memory, WorkingSet};
use crate::ledger::audit::Head;
use crate::ledger::{CommitToken, Reads, StoreError, Stored, Tx, freeze_if_rolled_back};
use crate::model::audit::Event;

/// A write that the database refuses fails its whole batch, and its job may be retried for good.
/// So for this many batches after a failure each job is flushed by itself, and fails alone.
const ISOLATED_BATCHES: u32 = 1000;

pub(super) type Deferred = (Event, Option<OwnedSemaphorePermit>);

/// The jobs of one transaction.
#[derive(Default)]
pub(super) struct Batch {
    /// Those that have not run.
    pub waiting: VecDeque<Job>,
    ran: Vec<(Job, Stored<()>)>,
}

impl Batch {
    /// Loads what the waiting jobs will read, and what `more` reads.
    pub fn prefetch(&self, set: &mut WorkingSet<'_>, more: Option<&Reads<'_>>) -> Stored<()> {
        let of_jobs = self.waiting.iter().filter_map(Job::reads);
        set.prefetch(&Vec::from_iter(more.into_iter().chain(of_jobs)))
    }

    /// Starts no further job once `time_limit` has passed.
    pub fn run(
        &mut self,
        set: &mut WorkingSet<'_>,
        is_isolated: bool,
        time_limit: Duration,
    ) -> Stored<()> {
        let started = Instant::now();
        while let Some(mut job) = self.waiting.pop_front() {
            let outcome = set.run_job(is_isolated, |tx| {
                catch_unwind(AssertUnwindSafe(|| job.run(tx)))
                    .unwrap_or(Err(StoreError::Unfinished))
            });
            if let Ok(Err(error)) = &outcome {
                tracing::error!("{error}");
            }
            let ends_batch = job.ends_batch;
            self.ran.push((job, outcome.clone().flatten()));
            outcome.map(drop)?;
            if ends_batch || started.elapsed() >= time_limit {
                break;
            }
        }
        Ok(())
    }

    /// Answers the jobs that ran.
    pub fn finish(&mut self, committed: &Stored<()>) {
        for (job, outcome) in self.ran.drain(..) {
            job.finish(committed.clone().and(outcome));
        }
    }
}

#[derive(Default)]
pub(super) struct Committer {
    memory: Memory,
    /// How many of the first events were in a commit that failed, and may have been written all the
    /// same.
    in_doubt: Option<(usize, CommitToken)>,
    /// The end of the audit log after this node's last commit, whichever node wrote it.
    seen: Head,
    has_failed: bool,
    isolated_batches_left: u32,
}

impl Committer {
    pub fn new(access_version: Arc<AtomicU64>) -> Self {
        let mut committer = Self::default();
        committer.memory.access_version = access_version;
        committer
    }

    /// Takes its jobs once the transaction has begun, so it takes none if that fails. It leaves in
    /// `events` those that must be tried again.
    pub fn commit(
        &mut self,
        database: &mut dyn Database,
        take_jobs: impl FnOnce() -> VecDeque<Job>,
        time_limit: Duration,
        events: &mut Vec<Deferred>,
    ) -> (Batch, Stored<()>) {
        let mut batch = Batch::default();
        let attempt = || {
            database.control(Control::Begin)?;
            if !database.is_unchanged()? || self.has_failed {
                self.memory.forget_all();
            }
            let mut set = WorkingSet::new(database, &mut self.memory);
            batch.waiting = take_jobs();
            batch.prefetch(&mut set, Some(&|tx| tx.audit_head().map(drop)))?;
            // A restore or a failover can replace the data between any two batches. See
            // `ledger::rollback`.
            if set.audit_head()? != self.seen {
                freeze_if_rolled_back(&mut set, &self.seen, Timestamp::now())?;
            }
            if self.has_failed {
                // Force a write: an empty commit succeeds on a full disk, and would look like
                // recovery.
                set.put_document("recovery", "", None, &format!("\"{}\"", Timestamp::now()))?;
            }
            write_events(&mut set, events, &mut self.in_doubt)?;
            batch.run(&mut set, self.isolated_batches_left > 0, time_limit)?;
            let head = set.audit_head()?;
            set.commit().map(|()| head)
        };
        let committed = attempt().map(|head| self.seen = head);
        self.has_failed = committed.is_err();
        if committed.is_ok() {
            self.in_doubt = None;
            self.isolated_batches_left = self.isolated_batches_left.saturating_sub(1);
            events.clear();
        } else {
            self.isolated_batches_left = ISOLATED_BATCHES;
            // Nothing more can be done about a rollback that fails; the next `Begin` reports it.
            let _ = database.control(Control::Rollback);
        }
        (batch, committed)
    }

    /// Lets the simulation reach both ways of flushing within a short history.
    #[cfg(test)]
    pub fn end_isolation(&mut self) {
        self.isolated_batches_left = 0;
    }
}

fn write_events(
    tx: &mut dyn Tx,
    events: &mut Vec<Deferred>,
    in_doubt: &mut Option<(usize, CommitToken)>,
) -> Stored<()> {
    if let Some((count, token)) = in_doubt
        && token.was_committed(tx)?
    {
        events.drain(..*count);
    }
    *in_doubt = None;
    if events.is_empty() {
        return Ok(());
    }
    events.iter().try_for_each(|(event, _)| tx.audit(event))?;
    let (_, token) = in_doubt.insert((events.len(), CommitToken::default()));
    token.capture(tx)
}
