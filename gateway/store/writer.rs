//! Group commit: one thread runs whatever is queued and syncs the disk once for all of it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use crate::audit::Event;
use crate::ledger::{StoreError, Stored, Tx};

/// How long a read's audit record waits for company before it is committed alone.
const LINGER: Duration = Duration::from_millis(20);
const RETRY_AFTER: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub enum Control {
    Begin,
    Commit,
    Rollback,
    Mark,
    KeepSinceMark,
    UndoSinceMark,
}

/// A connection that can hold transactions, with savepoints so that one job can fail alone.
pub trait Database: Connection {
    fn control(&mut self, step: Control) -> Stored<()>;
}

pub(super) trait Job: Send {
    /// Returns whether to keep or to undo what it wrote.
    fn run(&mut self, tx: &mut dyn Tx) -> Stored<Control>;
    fn finish(self: Box<Self>, committed: Stored<()>);
}

type Deferred = (Event, Option<OwnedSemaphorePermit>);

#[derive(Default)]
struct Waiting {
    jobs: Vec<Box<dyn Job>>,
    events: Vec<Deferred>,
    /// Why the last audit records could not be written.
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
        if !waiting.closing {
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

    /// Blocks until there is something to commit. The flag says that it is the last batch.
    fn next_batch(&self) -> (Vec<Box<dyn Job>>, Vec<Deferred>, bool) {
        let mut waiting = self.waiting.lock();
        self.wake.wait_while(&mut waiting, |it| it.jobs.is_empty() && it.events.is_empty() && !it.closing);
        let until = Instant::now() + if waiting.failure.is_some() { RETRY_AFTER } else { LINGER };
        self.wake.wait_while_until(&mut waiting, |it| it.jobs.is_empty() && !it.closing, until);
        // If callers are waiting for this core, they go first and join the batch. Otherwise it costs nothing.
        MutexGuard::unlocked(&mut waiting, std::thread::yield_now);
        (std::mem::take(&mut waiting.jobs), std::mem::take(&mut waiting.events), waiting.closing)
    }

    /// Records that could not be written go back to the front of the queue, and stop new reads.
    fn note(&self, committed: &Stored<()>, mut events: Vec<Deferred>) {
        let mut waiting = self.waiting.lock();
        match committed {
            Ok(()) => waiting.failure = None,
            Err(error) => {
                if waiting.failure.replace(error.clone()).is_none() {
                    tracing::error!("{error}; calls are refused until it works again");
                }
                events.append(&mut waiting.events);
                waiting.events = events;
            }
        }
    }
}

pub(super) fn start(mut database: impl Database + Send + 'static) -> Stored<Arc<Queue>> {
    let queue = Arc::new(Queue::default());
    let shared = queue.clone();
    let serve = move || {
        loop {
            let (mut jobs, events, is_last) = shared.next_batch();
            let committed = commit(&mut database, &mut jobs, &events);
            if committed.is_err() {
                // Nothing more can be done about a rollback that fails; the next `Begin` reports it.
                let _ = database.control(Control::Rollback);
            }
            shared.note(&committed, events);
            jobs.into_iter().for_each(|job| job.finish(committed.clone()));
            if is_last {
                break;
            }
        }
        drop(database);
        shared.closed.cancel();
    };
    std::thread::Builder::new().name("store".to_owned()).spawn(serve).map_err(|error| StoreError(error.to_string()))?;
    Ok(queue)
}

fn commit(database: &mut impl Database, jobs: &mut [Box<dyn Job>], events: &[Deferred]) -> Stored<()> {
    database.control(Control::Begin)?;
    events.iter().try_for_each(|(event, _)| database.audit(event))?;
    for job in jobs {
        database.control(Control::Mark)?;
        match catch_unwind(AssertUnwindSafe(|| job.run(database))) {
            Ok(Ok(ending)) => database.control(ending)?,
            failed => {
                if let Ok(Err(error)) = failed {
                    tracing::error!("{error}");
                }
                database.control(Control::UndoSinceMark)?;
            }
        }
    }
    database.control(Control::Commit)
}
