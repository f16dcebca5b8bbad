//! The handle through which everything reaches the database.

mod connection;
mod location;
mod sqlite;
mod statements;
mod writer;

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

pub use location::Location;
pub use sqlite::Sqlite;
pub use writer::Database;
use writer::{Control, Job, Queue};

use crate::audit::Event;
use crate::ledger::{StoreError, Stored, Tx};

/// How many reads may be forwarded or answered before their audit records are committed.
const MAX_UNCOMMITTED_READS: usize = 2048;

#[derive(Clone)]
pub struct Store {
    queue: Arc<Queue>,
    read_slots: Arc<Semaphore>,
}

/// Room for one audit record that will commit just behind its reply.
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
    pub fn start(database: impl Database + Send + 'static) -> Stored<Self> {
        Ok(Self { queue: writer::start(database)?, read_slots: Arc::new(Semaphore::new(MAX_UNCOMMITTED_READS)) })
    }

    /// Runs `work` atomically, and returns once what it wrote and what it read are on disk.
    /// The work goes ahead even if this future is dropped.
    pub async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn Tx) -> Stored<T> + Send + 'static,
    ) -> Stored<T> {
        self.run(Control::KeepSinceMark, work).await
    }

    /// Runs `work` to see what it gives, and undoes whatever it wrote.
    pub async fn rehearse<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn Tx) -> Stored<T> + Send + 'static,
    ) -> Stored<T> {
        self.run(Control::UndoSinceMark, work).await
    }

    async fn run<T: Send + 'static>(
        &self,
        ending: Control,
        work: impl FnOnce(&mut dyn Tx) -> Stored<T> + Send + 'static,
    ) -> Stored<T> {
        let (reply, answer) = oneshot::channel();
        self.queue.submit(Box::new(Transaction { work: Some(work), ending, value: None, reply }));
        answer.await.unwrap_or_else(|_| Err(StoreError("it is closed".to_owned())))
    }

    /// Waits for room in the audit queue. Fails while the store cannot be written, so that
    /// nothing is forwarded that could not be recorded.
    pub async fn audit_slot(&self) -> Stored<AuditSlot> {
        self.queue.check_health()?;
        let permit = self.read_slots.clone().acquire_owned().await.map_err(|error| StoreError(error.to_string()))?;
        Ok(AuditSlot { queue: self.queue.clone(), permit })
    }

    /// Queues an audit record that nobody waits for. It is tried until it is written.
    pub fn audit_later(&self, event: Event) {
        self.queue.defer(event, None);
    }

    /// Commits what is queued and lets go of the database.
    pub async fn close(&self) {
        self.queue.close().await;
    }
}

struct Transaction<T, F> {
    work: Option<F>,
    ending: Control,
    value: Option<Stored<T>>,
    reply: oneshot::Sender<Stored<T>>,
}

impl<T: Send, F: FnOnce(&mut dyn Tx) -> Stored<T> + Send> Job for Transaction<T, F> {
    fn run(&mut self, tx: &mut dyn Tx) -> Stored<Control> {
        self.value = self.work.take().map(|work| work(tx));
        self.value.as_ref().and_then(|value| value.as_ref().err()).map_or(Ok(self.ending), |error| Err(error.clone()))
    }

    fn finish(self: Box<Self>, committed: Stored<()>) {
        let value = self.value.unwrap_or_else(|| Err(StoreError("the transaction did not finish".to_owned())));
        // The caller may have gone; what was committed stands.
        let _ = self.reply.send(committed.and(value));
    }
}
