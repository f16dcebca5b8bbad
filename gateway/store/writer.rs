//! Group commit: one thread runs whatever is queued and syncs the disk once for all of it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use crate::audit::{Event, Head, Record};
use crate::ledger::{Receipt, StoreError, Stored, Tx};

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
    /// Whether other nodes may be using it too.
    const IS_SHARED: bool = false;
    /// How many jobs share one commit.
    const MAX_BATCH: usize = usize::MAX;

    fn control(&mut self, step: Control) -> Stored<()>;
}

pub(super) trait Job: Send {
    /// Returns whether to keep or to undo what it wrote.
    fn run(&mut self, tx: &mut dyn Tx) -> Stored<Control>;
    fn finish(self: Box<Self>, committed: Stored<()>);
}

pub(super) type Deferred = (Event, Option<OwnedSemaphorePermit>);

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
        let is_idle = |it: &mut Waiting| it.jobs.is_empty() && !it.closing;
        self.wake.wait_while(&mut waiting, |it| is_idle(it) && it.events.is_empty() && it.failure.is_none());
        let until = Instant::now() + if waiting.failure.is_some() { RETRY_AFTER } else { LINGER };
        self.wake.wait_while_until(&mut waiting, is_idle, until);
        // If callers are waiting for this core, they go first and join the batch. Otherwise it costs nothing.
        MutexGuard::unlocked(&mut waiting, std::thread::yield_now);
        let count = waiting.jobs.len().min(max_jobs);
        let jobs = waiting.jobs.drain(..count).collect();
        (jobs, std::mem::take(&mut waiting.events), waiting.closing && waiting.jobs.is_empty())
    }

    /// Records that could not be written go back to the front of the queue, and new work is refused.
    fn note(&self, committed: &Stored<()>, mut unwritten: Vec<Deferred>) {
        let mut waiting = self.waiting.lock();
        match (committed, std::mem::replace(&mut waiting.failure, committed.clone().err())) {
            (Ok(()), None) => return,
            (Ok(()), Some(_)) => return tracing::info!("the store answers again"),
            (Err(error), None) => tracing::error!("{error}; calls are refused until it works again"),
            (Err(_), Some(_)) => {}
        }
        unwritten.append(&mut waiting.events);
        waiting.events = unwritten;
        let refused = std::mem::take(&mut waiting.jobs);
        drop(waiting);
        refused.into_iter().for_each(|job| job.finish(committed.clone()));
    }
}

pub(super) fn start<D: Database + Send + 'static>(mut database: D) -> Stored<Arc<Queue>> {
    let queue = Arc::new(Queue::default());
    let shared = queue.clone();
    let serve = move || {
        let mut committer = Committer::default();
        loop {
            let (mut jobs, mut events, is_last) = shared.next_batch(D::MAX_BATCH);
            let outcomes = committer.commit(&mut database, &mut jobs, &mut events);
            shared.note(&outcomes.as_ref().map(drop).map_err(StoreError::clone), events);
            finish(jobs, &outcomes);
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

/// Whether a batch committed, and if so, how each of its jobs went.
type Outcomes = Stored<Vec<Stored<()>>>;

pub(super) fn finish(jobs: Vec<Box<dyn Job>>, outcomes: &Outcomes) {
    for (place, job) in jobs.into_iter().enumerate() {
        job.finish(outcomes.as_ref().map_err(StoreError::clone).and_then(|each| each[place].clone()));
    }
}

#[derive(Default)]
pub(super) struct Committer {
    /// How many of the first events were in a commit that failed, and may have been written all the same.
    in_doubt: Option<(usize, Receipt)>,
}

impl Committer {
    /// Leaves in `events` those that must be tried again.
    pub fn commit(
        &mut self,
        database: &mut impl Database,
        jobs: &mut [Box<dyn Job>],
        events: &mut Vec<Deferred>,
    ) -> Outcomes {
        let mut attempt = || {
            database.control(Control::Begin)?;
            self.write_events(database, events)?;
            let outcomes = jobs.iter_mut().map(|job| run_alone(database, job.as_mut())).collect::<Stored<_>>()?;
            database.control(Control::Commit).map(|()| outcomes)
        };
        let outcomes = attempt();
        if outcomes.is_ok() {
            self.in_doubt = None;
            events.clear();
        } else {
            // Nothing more can be done about a rollback that fails; the next `Begin` reports it.
            let _ = database.control(Control::Rollback);
        }
        outcomes
    }

    fn write_events(&mut self, tx: &mut dyn Tx, events: &mut Vec<Deferred>) -> Stored<()> {
        if let Some((count, receipt)) = &self.in_doubt
            && receipt.is_honoured(tx)?
        {
            events.drain(..*count);
        }
        self.in_doubt = None;
        if events.is_empty() {
            return Ok(());
        }
        // The head is read once, and not once for each record.
        let mut head = tx.audit_head()?;
        for (event, _) in events.iter() {
            let record = Record::seal(event, &head)?;
            tx.insert_audit(&record, event.run().as_deref(), event.kept_call())?;
            head = Head { seq: record.seq, hash: record.hash };
        }
        self.in_doubt.insert((events.len(), Receipt::default())).1.take(tx)
    }
}

/// The inner error is the job's own, and the outer one ends the batch.
fn run_alone(database: &mut impl Database, job: &mut dyn Job) -> Stored<Stored<()>> {
    database.control(Control::Mark)?;
    let ran = catch_unwind(AssertUnwindSafe(|| job.run(database)));
    let ran = ran.unwrap_or_else(|_| Err(StoreError("the transaction did not finish".to_owned())));
    let outcome = ran.and_then(|ending| database.control(ending));
    if let Err(error) = &outcome {
        database.control(Control::UndoSinceMark).map_err(|_| error.clone())?;
        tracing::error!("{error}");
    }
    Ok(outcome)
}
