//! Runs read-only jobs on a connection and a thread of their own, so that no payment waits for a
//! page or a search. Jobs that wait together share a snapshot, taken after the last of them came.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::batch::Batch;
use super::connection::{Control, Database};
use super::job::Job;
use super::working_set::{Memory, WorkingSet};
use crate::ledger::{StoreError, Stored};

const MAX_BATCH: usize = 256;
/// The jobs that have run are answered after this long, and the rest take a new snapshot.
const MAX_BATCH_TIME: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub(super) struct Reader {
    /// `None` asks the thread to end. So does dropping the last sender.
    jobs: mpsc::UnboundedSender<Option<Job>>,
    closed: CancellationToken,
}

impl Reader {
    pub fn start(database: impl Database + Send + 'static) -> Stored<Self> {
        let (jobs, received) = mpsc::unbounded_channel();
        let closed = CancellationToken::new();
        let on_exit = closed.clone().drop_guard();
        let serve = move || {
            let _on_exit = on_exit;
            serve(database, received);
        };
        std::thread::Builder::new()
            .name("store-reader".to_owned())
            .spawn(serve)
            .map_err(|error| StoreError::Database(error.to_string()))?;
        Ok(Self { jobs, closed })
    }

    /// A job that comes after the end is dropped, which its caller hears as `Closed`.
    pub fn submit(&self, job: Job) {
        let _ = self.jobs.send(Some(job));
    }

    pub async fn close(&self) {
        let _ = self.jobs.send(None);
        self.closed.cancelled().await;
    }
}

fn serve(mut database: impl Database, mut received: mpsc::UnboundedReceiver<Option<Job>>) {
    let (mut memory, mut taken) = (Memory::default(), Vec::new());
    while received.blocking_recv_many(&mut taken, MAX_BATCH) > 0 {
        if taken.iter().any(Option::is_none) {
            received.close();
        }
        let mut batch = Batch::default();
        batch.waiting.extend(taken.drain(..).flatten());
        while !batch.waiting.is_empty() {
            let ended = read(&mut database, &mut memory, &mut batch);
            memory.forget_all();
            batch.finish(&ended);
            if let Err(error) = &ended {
                tracing::warn!("a read-only transaction failed: {error}");
                let _ = database.control(Control::Rollback);
                batch
                    .waiting
                    .drain(..)
                    .for_each(|job| job.finish(ended.clone()));
            }
        }
    }
}

fn read(database: &mut dyn Database, memory: &mut Memory, batch: &mut Batch) -> Stored<()> {
    database.control(Control::Begin)?;
    let mut set = WorkingSet::new(database, memory);
    batch.prefetch(&mut set, None)?;
    batch.run(&mut set, false, MAX_BATCH_TIME)?;
    set.commit()
}
