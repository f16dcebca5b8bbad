//! Group commit: one thread runs the queued transactions, and syncs the disk once for each batch.
//!
//! A batch is bounded in count and in time. Admissions run the operator's policy, which may be
//! slow, and on PostgreSQL every other node waits while a batch holds the lock.
//!
//! Work waits in two lanes, which the writer takes from in turn. So however many calls agents have
//! queued, a freeze or an outcome waits behind few of them, and neither lane can starve the other.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::SHUTDOWN_TIMEOUT;
use super::batch::{Committer, Deferred};
use super::connection::Database;
use super::job::Job;
use crate::ledger::{StoreError, Stored};
use crate::model::audit::Event;

/// How long a read's audit record waits for other work to share its commit.
const LINGER: Duration = Duration::from_millis(20);
const RETRY_AFTER: Duration = Duration::from_millis(250);
const MAX_BATCH: usize = 256;
/// A batch starts no further job once it has run for this long.
const MAX_BATCH_TIME: Duration = Duration::from_millis(25);

#[derive(Default)]
struct Jobs {
    lanes: [VecDeque<Job>; 2],
    next_lane: usize,
}

impl Jobs {
    fn len(&self) -> usize {
        self.lanes.iter().map(VecDeque::len).sum()
    }

    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn pop(&mut self) -> Option<Job> {
        let (first, second) = (self.next_lane, 1 - self.next_lane);
        let lane = if self.lanes[first].is_empty() {
            second
        } else {
            first
        };
        self.next_lane = 1 - lane;
        self.lanes[lane].pop_front()
    }
}

#[derive(Default)]
struct Waiting {
    jobs: Jobs,
    events: Vec<Deferred>,
    /// Why the last batch failed. Until one commits, nobody is kept waiting for the store.
    failure: Option<StoreError>,
    closing: bool,
}

#[derive(Default)]
pub(super) struct Queue {
    waiting: Mutex<Waiting>,
    wake: Condvar,
    closed: CancellationToken,
    pub access_version: Arc<AtomicU64>,
}

impl Queue {
    pub fn submit(&self, job: Job) {
        let mut waiting = self.waiting.lock();
        if let Some(failure) = waiting.failure.clone() {
            job.finish(Err(failure));
        } else if !waiting.closing {
            waiting.jobs.lanes[job.lane as usize].push_back(job);
            self.wake.notify_one();
        }
    }

    pub fn defer(&self, event: Event, permit: Option<OwnedSemaphorePermit>) {
        let mut waiting = self.waiting.lock();
        waiting.events.push((event, permit));
        if waiting.events.len() == 1 {
            self.wake.notify_one();
        }
    }

    pub fn check_health(&self) -> Stored<()> {
        self.waiting.lock().failure.clone().map_or(Ok(()), Err)
    }

    pub fn start_closing(&self) {
        self.waiting.lock().closing = true;
        self.wake.notify_one();
    }

    pub async fn close(&self) {
        self.start_closing();
        self.closed.cancelled().await;
    }

    /// Blocks until there is something to commit, or it is time to try a failed store again.
    /// Returns the audit records that are waiting.
    fn wait_for_work(&self) -> Vec<Deferred> {
        let mut waiting = self.waiting.lock();
        let is_idle = |state: &mut Waiting| state.jobs.is_empty() && !state.closing;
        self.wake.wait_while(&mut waiting, |state| {
            is_idle(state) && state.events.is_empty() && state.failure.is_none()
        });
        let until = Instant::now()
            + if waiting.failure.is_some() {
                RETRY_AFTER
            } else {
                LINGER
            };
        self.wake.wait_while_until(
            &mut waiting,
            |state| is_idle(state) || state.failure.is_some(),
            until,
        );
        // Yield once, so that callers who are runnable on this core can join the batch.
        MutexGuard::unlocked(&mut waiting, std::thread::yield_now);
        std::mem::take(&mut waiting.events)
    }

    fn take_batch(&self) -> VecDeque<Job> {
        let mut waiting = self.waiting.lock();
        std::iter::from_fn(|| waiting.jobs.pop())
            .take(MAX_BATCH)
            .collect()
    }

    /// For the jobs that a batch had no time for.
    fn put_back(&self, jobs: VecDeque<Job>) {
        let mut waiting = self.waiting.lock();
        for job in jobs.into_iter().rev() {
            waiting.jobs.lanes[job.lane as usize].push_front(job);
        }
    }

    /// Whether the store is closing and has no job left, and if so how many audit records are left.
    fn left_at_close(&self) -> Option<usize> {
        let waiting = self.waiting.lock();
        (waiting.closing && waiting.jobs.is_empty()).then(|| waiting.events.len())
    }

    /// Records that could not be written go back to the front of the queue, and new work is
    /// refused.
    fn note(&self, committed: &Stored<()>, mut unwritten: Vec<Deferred>) {
        let mut waiting = self.waiting.lock();
        match (
            committed,
            std::mem::replace(&mut waiting.failure, committed.clone().err()),
        ) {
            (Ok(()), None) => return,
            (Ok(()), Some(_)) => return tracing::info!("the store answers again"),
            (Err(error), None) => {
                tracing::error!("{error}; calls are refused until it works again")
            }
            (Err(_), Some(_)) => {}
        }
        unwritten.append(&mut waiting.events);
        waiting.events = unwritten;
        let refused = std::mem::take(&mut waiting.jobs);
        drop(waiting);
        refused
            .lanes
            .into_iter()
            .flatten()
            .for_each(|job| job.finish(committed.clone()));
    }
}

/// Closes the queue however the writer's thread ends, so that even after a panic nobody waits for
/// it.
struct CloseOnExit(Arc<Queue>);

impl Drop for CloseOnExit {
    fn drop(&mut self) {
        let mut waiting = self.0.waiting.lock();
        waiting.failure = Some(StoreError::Closed);
        // A job may hold the store's last handle, whose drop takes this lock.
        let unrun = std::mem::take(&mut waiting.jobs);
        drop((waiting, unrun));
        self.0.closed.cancel();
    }
}

pub(super) fn start(database: impl Database + Send + 'static) -> Stored<Arc<Queue>> {
    let queue = Arc::new(Queue::default());
    let shared = queue.clone();
    let serve = move || {
        let _close = CloseOnExit(shared.clone());
        // Declared after the guard, so that the database is released before `close` returns.
        let mut database = database;
        let mut committer = Committer::new(shared.access_version.clone());
        let mut gives_up_at = None;
        loop {
            let mut events = shared.wait_for_work();
            let (mut batch, committed) = committer.commit(
                &mut database,
                || shared.take_batch(),
                MAX_BATCH_TIME,
                &mut events,
            );
            shared.put_back(std::mem::take(&mut batch.waiting));
            shared.note(&committed, events);
            batch.finish(&committed);
            let Some(unwritten) = shared.left_at_close() else {
                continue;
            };
            if unwritten == 0 {
                break;
            }
            if *gives_up_at.get_or_insert(Instant::now() + SHUTDOWN_TIMEOUT) <= Instant::now() {
                tracing::error!(
                    "stopping with {unwritten} audit records that could not be written"
                );
                break;
            }
        }
    };
    std::thread::Builder::new()
        .name("store".to_owned())
        .spawn(serve)
        .map_err(|error| StoreError::Database(error.to_string()))?;
    Ok(queue)
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc};

    use futures_util::FutureExt;
    use futures_util::future::join_all;
    use parking_lot::Mutex;

    use super::MAX_BATCH_TIME;
    use crate::store::job::Lane;
    use crate::store::{Location, Store};

    /// A store whose writer is busy until the sender is dropped.
    fn busy_store(folder: &tempfile::TempDir) -> (Store, mpsc::Sender<()>) {
        let store = Location::Sqlite(folder.path().to_owned()).open().unwrap();
        let ((release, released), (start, started)) = (mpsc::channel(), mpsc::channel());
        let blocking = store.transact(move |_| Ok((start.send(()), released.recv())));
        assert!(blocking.now_or_never().is_none());
        started.recv().unwrap();
        (store, release)
    }

    #[tokio::test]
    async fn other_work_does_not_wait_behind_a_backlog_of_agents_calls() {
        let folder = tempfile::tempdir().unwrap();
        let (store, release) = busy_store(&folder);
        let order = Arc::new(Mutex::new(Vec::new()));
        for index in 0..1000 {
            let (lane, order) = (
                if index < 999 {
                    Lane::Agents
                } else {
                    Lane::Others
                },
                order.clone(),
            );
            let job = store.transact_in(lane, None, move |_| {
                order.lock().push(index);
                Ok(())
            });
            assert!(job.now_or_never().is_none());
        }
        drop(release);
        store.close().await;
        let order = order.lock();
        assert!(
            order.len() == 1000 && order[..2].contains(&999),
            "{order:?}"
        );
    }

    #[tokio::test]
    async fn no_job_runs_between_a_transaction_and_its_continuation() {
        let folder = tempfile::tempdir().unwrap();
        let (store, release) = busy_store(&folder);
        let (switch, switched) = mpsc::channel();
        let first = store.transact_then(|_| Ok(()), move |_| Ok(switch.send(()).is_ok()));
        let next = store.transact(move |_| Ok(switched.try_recv().is_ok()));
        let mut both = Box::pin(join_all([first.boxed(), next.boxed()]));
        assert!(both.as_mut().now_or_never().is_none());
        drop(release);
        assert_eq!(both.await, [Ok(true), Ok(true)]);
    }

    #[tokio::test]
    async fn a_slow_job_is_committed_without_those_behind_it() {
        let folder = tempfile::tempdir().unwrap();
        let (store, release) = busy_store(&folder);
        let (acknowledge, acknowledged) = mpsc::channel();
        let slow = store.transact(|_| {
            std::thread::sleep(MAX_BATCH_TIME);
            Ok(())
        });
        let slow = slow.map(move |result| result.map(|()| acknowledge.send(()).is_ok()));
        // In one batch with the slow job, this would wait for an acknowledgement that waits for it.
        let next =
            store.transact(move |_| Ok(acknowledged.recv_timeout(MAX_BATCH_TIME * 1000).is_ok()));
        let mut both = Box::pin(join_all([slow.boxed(), next.boxed()]));
        assert!(both.as_mut().now_or_never().is_none());
        drop(release);
        assert_eq!(both.await, [Ok(true), Ok(true)]);
    }
}
