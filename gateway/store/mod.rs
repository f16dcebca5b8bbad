//! The handle through which everything reaches the database.

mod batch;
pub mod clock_check;
mod compression;
mod connection;
pub mod disk;
mod dispatch;
pub mod encryption;
#[cfg(test)]
pub mod faulty;
mod handle;
mod indexes;
mod job;
mod journal;
pub mod keys;
mod ledger_writes;
mod location;
mod migrations;
mod postgres;
mod reader;
pub mod retention;
pub mod rollback_detection;
mod rows;
pub mod spool;
mod sqlite;
mod statements;
mod tables;
pub mod tally;
mod transfer;
mod walk;
mod working_set;
mod writer;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use connection::Database;
pub use dispatch::{CommittedAdmission, SendPermit};
pub use handle::LedgerHandle;
pub use job::Lane;
use job::{Job, OwnedReads};
pub use location::Location;
pub use postgres::Server;
use reader::Reader;
pub use walk::Walk;
use writer::Queue;

use crate::ledger::{StoreError, Stored, Tx};
use crate::model::audit::Event;

/// How many reads may be forwarded or answered before their audit records are committed.
const MAX_UNCOMMITTED_READS: usize = 2048;
/// How long a stop waits for a store that is down, when something is left to write.
pub const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);
const RECHECK_HEALTH: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Store {
    queue: Arc<Queue>,
    reader: Reader,
    read_slots: Arc<Semaphore>,
    is_shared: bool,
    _closer: Arc<CloseOnDrop>,
}

/// Ends the writer's thread with the last handle, for a store that was never closed.
struct CloseOnDrop(Arc<Queue>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.start_closing();
    }
}

/// Capacity in the audit queue for one record, which commits shortly after its reply.
pub struct AuditSlot {
    queue: Arc<Queue>,
    permit: OwnedSemaphorePermit,
}

impl AuditSlot {
    pub fn fill(self, event: Event) {
        self.queue.defer(event, Some(self.permit));
    }
}

impl Store {
    fn start<D: Database + Send + 'static>(database: D, read_only: D) -> Stored<Self> {
        let (is_shared, reader) = (database.is_shared(), Reader::start(read_only)?);
        let read_slots = Arc::new(Semaphore::new(MAX_UNCOMMITTED_READS));
        let queue = writer::start(database)?;
        Ok(Self {
            _closer: Arc::new(CloseOnDrop(queue.clone())),
            queue,
            read_slots,
            reader,
            is_shared,
        })
    }

    /// Whether other nodes may be using it too.
    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    /// A number that grows whenever a grant, a person or a client is about to change. What was read
    /// at one version is still true while the version is the same. `None` for a shared store, since
    /// this node does not see the changes that others make.
    pub fn access_version(&self) -> Option<u64> {
        (!self.is_shared).then(|| self.queue.access_version.load(Ordering::SeqCst))
    }

    /// Whether its last commit failed.
    pub fn is_down(&self) -> bool {
        self.queue.check_health().is_err()
    }

    /// Runs `work` atomically, and returns once what it wrote and what it read are on disk.
    ///
    /// The work goes ahead even if this future is dropped. After an error it may still have been
    /// committed, so repeating it needs a [`CommitToken`](crate::ledger::CommitToken), or work that
    /// is idempotent.
    pub async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn Tx) -> Stored<T> + Send + 'static,
    ) -> Stored<T> {
        self.transact_in(Lane::Others, None, work).await
    }

    async fn transact_in<T: Send + 'static>(
        &self,
        lane: Lane,
        reads: Option<OwnedReads>,
        work: impl FnOnce(&mut dyn Tx) -> Stored<T> + Send + 'static,
    ) -> Stored<T> {
        let (mut job, answer) = Job::new(lane, work);
        job.reads = reads;
        self.queue.submit(job);
        answer.await
    }

    /// Runs `work` as [`Self::transact`] does, and hands its result to `then` on the writer's
    /// thread. No other transaction runs between the two, so `then` can change in memory what
    /// `work` changed on disk. It must be quick, and must not wait for the store.
    pub async fn transact_then<T: Send + 'static, U: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn Tx) -> Stored<T> + Send + 'static,
        then: impl FnOnce(Stored<T>) -> Stored<U> + Send + 'static,
    ) -> Stored<U> {
        let (mut job, answer) = Job::with_continuation(Lane::Others, work, then);
        job.ends_batch = true;
        self.queue.submit(job);
        answer.await
    }

    /// Runs `work` for its result, and rolls back whatever it wrote.
    pub async fn dry_run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn Tx) -> Stored<T> + Send + 'static,
    ) -> Stored<T> {
        let (mut job, answer) = Job::new(Lane::Agents, work);
        job.keeps_writes = false;
        self.queue.submit(job);
        answer.await
    }

    /// Runs `work` on a snapshot of what is committed, beside the writer. It fails if it writes.
    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn Tx) -> Stored<T> + Send + 'static,
    ) -> Stored<T> {
        self.read_after(None, work).await
    }

    async fn read_after<T: Send + 'static>(
        &self,
        reads: Option<OwnedReads>,
        work: impl FnOnce(&mut dyn Tx) -> Stored<T> + Send + 'static,
    ) -> Stored<T> {
        // Nobody is kept waiting for a store that is known to be down.
        self.queue.check_health()?;
        let (mut job, answer) = Job::new(Lane::Others, work);
        job.reads = reads;
        self.reader.submit(job);
        answer.await
    }

    /// Waits for capacity in the audit queue. Fails while the store cannot be written, so that
    /// nothing is forwarded that could not be recorded.
    pub async fn audit_slot(&self) -> Stored<AuditSlot> {
        let mut waiting = pin!(self.read_slots.clone().acquire_owned());
        loop {
            self.queue.check_health()?;
            // The queue does not drain while the store is down, so a long wait must check its
            // health again.
            if let Ok(permit) = tokio::time::timeout(RECHECK_HEALTH, &mut waiting).await {
                let permit = permit.map_err(|error| StoreError::Database(error.to_string()))?;
                return Ok(AuditSlot {
                    queue: self.queue.clone(),
                    permit,
                });
            }
        }
    }

    /// Queues an audit record that nobody waits for. It is tried until it is written.
    pub fn audit_later(&self, event: Event) {
        self.queue.defer(event, None);
    }

    /// Commits what is queued and lets go of the database.
    pub async fn close(&self) {
        // SQLite folds its journal into the file when the last connection closes, if that can write.
        self.reader.close().await;
        self.queue.close().await;
    }
}

/// Runs blocking work on a thread of its own, where a PostgreSQL session may run its runtime.
fn off_runtime<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
