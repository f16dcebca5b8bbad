//! One caller's transaction, on its way to the thread that runs it and back.

use tokio::sync::oneshot;

use crate::ledger::{Reads, StoreError, Stored, Tx};

pub(super) type OwnedReads = Box<dyn Fn(&mut dyn Tx) -> Stored<()> + Send>;

#[derive(Clone, Copy)]
pub enum Lane {
    /// New work that agents ask for: admissions, previews and the records of refusals.
    Agents,
    /// People's requests, outcomes, callbacks and housekeeping.
    Others,
}

pub(super) struct Job {
    pub lane: Lane,
    /// False for a dry run.
    pub keeps_writes: bool,
    /// What to load ahead of the work, together with other jobs' reads.
    pub reads: Option<OwnedReads>,
    work: Box<dyn Work>,
}

impl Job {
    /// Also gives the job's answer, which comes once its batch has ended.
    pub fn new<T: Send + 'static>(
        lane: Lane,
        work: impl FnOnce(&mut dyn Tx) -> Stored<T> + Send + 'static,
    ) -> (Self, impl Future<Output = Stored<T>>) {
        let (reply, answer) = oneshot::channel();
        let job = Self {
            lane,
            keeps_writes: true,
            reads: None,
            work: Box::new(Typed {
                work: Some(work),
                value: None,
                reply,
            }),
        };
        (job, async {
            answer.await.unwrap_or(Err(StoreError::Closed))
        })
    }

    pub fn reads(&self) -> Option<&Reads<'_>> {
        self.reads.as_deref().map(|reads| reads as &Reads<'_>)
    }

    /// Returns whether to keep what it wrote.
    pub fn run(&mut self, tx: &mut dyn Tx) -> Stored<bool> {
        self.work.run(tx).map(|()| self.keeps_writes)
    }

    pub fn finish(self, committed: Stored<()>) {
        self.work.finish(committed);
    }
}

trait Work: Send {
    fn run(&mut self, tx: &mut dyn Tx) -> Stored<()>;
    fn finish(self: Box<Self>, committed: Stored<()>);
}

struct Typed<T, F> {
    work: Option<F>,
    value: Option<T>,
    reply: oneshot::Sender<Stored<T>>,
}

impl<T: Send, F: FnOnce(&mut dyn Tx) -> Stored<T> + Send> Work for Typed<T, F> {
    fn run(&mut self, tx: &mut dyn Tx) -> Stored<()> {
        self.value = self.work.take().map(|work| work(tx)).transpose()?;
        Ok(())
    }

    fn finish(self: Box<Self>, committed: Stored<()>) {
        let value = self.value.ok_or(StoreError::Unfinished);
        // The caller may have gone; what was committed stands.
        let _ = self.reply.send(committed.and(value));
    }
}
