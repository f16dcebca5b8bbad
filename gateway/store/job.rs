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
    /// Whether the jobs behind it must wait for the next batch.
    pub ends_batch: bool,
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
        Self::with_continuation(lane, work, std::convert::identity)
    }

    /// `continuation` makes the answer, on the thread that ends the batch.
    pub fn with_continuation<T: Send + 'static, U: Send + 'static>(
        lane: Lane,
        work: impl FnOnce(&mut dyn Tx) -> Stored<T> + Send + 'static,
        continuation: impl FnOnce(Stored<T>) -> Stored<U> + Send + 'static,
    ) -> (Self, impl Future<Output = Stored<U>>) {
        let (reply, answer) = oneshot::channel();
        let job = Self {
            lane,
            keeps_writes: true,
            ends_batch: false,
            reads: None,
            work: Box::new(Typed {
                work: Some(work),
                value: None,
                // The caller may have gone; what was committed stands.
                reply: move |result: Stored<T>| drop(reply.send(continuation(result))),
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

struct Typed<T, F, R> {
    work: Option<F>,
    value: Option<T>,
    reply: R,
}

impl<T: Send, F, R> Work for Typed<T, F, R>
where
    F: FnOnce(&mut dyn Tx) -> Stored<T> + Send,
    R: FnOnce(Stored<T>) + Send,
{
    fn run(&mut self, tx: &mut dyn Tx) -> Stored<()> {
        self.value = self.work.take().map(|work| work(tx)).transpose()?;
        Ok(())
    }

    fn finish(self: Box<Self>, committed: Stored<()>) {
        let value = self.value.ok_or(StoreError::Unfinished);
        (self.reply)(committed.and(value));
    }
}
