//! Group commit: one thread runs whatever is queued and syncs the disk once for all of it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::SHUTDOWN_TIMEOUT;
use super::batch::{Committer, Database, Deferred, Job, finish};
use crate::ledger::{StoreError, Stored};
use crate::model::audit::Event;

/// How long a read's audit record waits for other work to share its commit.
const LINGER: Duration = Duration::from_millis(20);
const RETRY_AFTER: Duration = Duration::from_millis(250);

#[derive(Default)]
struct Waiting {
    jobs: Vec<Box<dyn Job>>,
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
}

impl Queue {
    pub fn submit(&self, job: Box<dyn Job>) {
        let mut waiting = self.waiting.lock();
        if let Some(failure) = waiting.failure.clone() {
            job.finish(Err(failure));
        } else if !waiting.closing {
            waiting.jobs.push(job);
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

    pub async fn close(&self) {
        self.waiting.lock().closing = true;
        self.wake.notify_one();
        self.closed.cancelled().await;
    }

    /// Blocks until there is something to commit, or it is time to try a failed store again.
    /// The flag says that it is the last batch.
    fn next_batch(&self, max_jobs: usize) -> (Vec<Box<dyn Job>>, Vec<Deferred>, bool) {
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
        let count = waiting.jobs.len().min(max_jobs);
        let jobs = waiting.jobs.drain(..count).collect();
        (
            jobs,
            std::mem::take(&mut waiting.events),
            waiting.closing && waiting.jobs.is_empty(),
        )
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
            .into_iter()
            .for_each(|job| job.finish(committed.clone()));
    }
}

pub(super) fn start<D: Database + Send + 'static>(mut database: D) -> Stored<Arc<Queue>> {
    let queue = Arc::new(Queue::default());
    let shared = queue.clone();
    let serve = move || {
        let (mut committer, mut gives_up_at) = (Committer::default(), None);
        loop {
            let (mut jobs, mut events, is_last) = shared.next_batch(D::MAX_BATCH);
            let outcomes = committer.commit(&mut database, &mut jobs, &mut events);
            let unwritten = events.len();
            shared.note(
                &outcomes.as_ref().map(drop).map_err(StoreError::clone),
                events,
            );
            finish(jobs, &outcomes);
            if is_last && unwritten == 0 {
                break;
            }
            if is_last
                && *gives_up_at.get_or_insert(Instant::now() + SHUTDOWN_TIMEOUT) <= Instant::now()
            {
                break tracing::error!(
                    "stopping with {unwritten} audit records that could not be written"
                );
            }
        }
        drop(database);
        shared.closed.cancel();
    };
    std::thread::Builder::new()
        .name("store".to_owned())
        .spawn(serve)
        .map_err(|error| StoreError::Database(error.to_string()))?;
    Ok(queue)
}
