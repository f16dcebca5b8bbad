//! For the simulation: a store that fails on demand, behind the real writer's commits.

use std::time::Duration;

use futures_util::FutureExt;
use uuid::Uuid;

use super::batch::{Committer, Deferred};
use super::connection::{Connection, Control, Database, Param, Row};
use super::job::{Job, Lane};
use super::sqlite::Sqlite;
use super::working_set::in_open_transaction;
use crate::ledger::{StoreError, Stored, Tx};
use crate::model::audit::Event;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    /// The statement with this index fails, and the connection stays open.
    Statement(u32),
    /// The connection is lost at this statement, or else just before the commit.
    Connection(u32),
    /// The commit takes effect, and is reported as failed.
    Acknowledgement,
}

pub struct Faulty {
    database: Sqlite,
    fault: Fault,
    statements: u32,
    has_committed: bool,
    batches: u32,
    /// The writer of the open transaction, and that of the one before.
    writer: Uuid,
    previous_writer: Uuid,
}

/// What one node's writer holds in memory.
pub struct Writer {
    id: Uuid,
    committer: Committer,
    events: Vec<Deferred>,
}

impl Default for Writer {
    fn default() -> Self {
        Self {
            id: Uuid::new_v4(),
            committer: Committer::default(),
            events: Vec::new(),
        }
    }
}

/// What really became of a transaction, whatever its caller was told.
pub enum CommitResult<T> {
    Acknowledged(T),
    Unacknowledged,
    Undone,
}

impl Faulty {
    pub fn new() -> Self {
        Self {
            database: Sqlite::in_memory().unwrap(),
            fault: Fault::None,
            statements: 0,
            has_committed: false,
            batches: 0,
            writer: Uuid::nil(),
            previous_writer: Uuid::nil(),
        }
    }

    /// Reads without faults. No node sees a write that comes after its first batch.
    pub fn directly<T>(&mut self, work: impl FnOnce(&mut dyn Tx) -> T) -> T {
        in_open_transaction(&mut self.database, |tx| Stored::Ok(work(tx))).unwrap()
    }

    /// Whether the last batch was committed, even if its jobs were undone.
    pub fn has_committed(&self) -> bool {
        self.has_committed
    }

    fn pass(&mut self) -> Stored<()> {
        self.statements += 1;
        match self.fault {
            Fault::Statement(index) if index + 1 == self.statements => Err(injected()),
            Fault::Connection(index) if index < self.statements => Err(injected()),
            _ => Ok(()),
        }
    }
}

fn injected() -> StoreError {
    StoreError::Database("injected".to_owned())
}

impl Writer {
    pub fn audit_later(&mut self, event: Event) {
        self.events.push((event, None));
    }

    /// Runs the transactions in order, as one batch with one commit. Each also serves as its own
    /// reads for the prefetch.
    pub fn commit<T: Send + 'static>(
        &mut self,
        store: &mut Faulty,
        fault: Fault,
        transactions: impl Iterator<Item = impl Fn(&mut dyn Tx) -> Stored<T> + Clone + Send + 'static>,
    ) -> Vec<CommitResult<T>> {
        store.fault = fault;
        store.statements = 0;
        store.has_committed = false;
        store.batches += 1;
        store.previous_writer = std::mem::replace(&mut store.writer, self.id);
        if !store.batches.is_multiple_of(3) {
            self.committer.end_isolation();
        }
        let (jobs, answers): (_, Vec<_>) = transactions
            .map(|work| {
                let (mut job, answer) = Job::new(Lane::Others, work.clone());
                job.reads = Some(Box::new(move |tx| work(tx).map(drop)));
                (job, answer)
            })
            .unzip();
        let (mut batch, committed) =
            self.committer
                .commit(store, || jobs, Duration::MAX, &mut self.events);
        batch.finish(&committed);
        batch
            .waiting
            .into_iter()
            .for_each(|job| job.finish(committed.clone()));
        let results = answers
            .into_iter()
            .map(|answer| match answer.now_or_never().unwrap() {
                Ok(value) => CommitResult::Acknowledged(value),
                Err(error) if error != injected() => panic!("{error}"),
                Err(_) if fault == Fault::Acknowledgement => CommitResult::Unacknowledged,
                Err(_) => CommitResult::Undone,
            });
        results.collect()
    }
}

impl Database for Faulty {
    /// Every other batch is prefetched, as on a server.
    fn is_shared(&self) -> bool {
        self.batches.is_multiple_of(2)
    }

    fn is_unchanged(&mut self) -> Stored<bool> {
        Ok(self.writer == self.previous_writer)
    }

    fn control(&mut self, step: Control) -> Stored<()> {
        match (step, self.fault) {
            (Control::Commit, Fault::Connection(_)) => Err(injected()),
            (Control::Commit, fault) => {
                self.database.control(step)?;
                self.has_committed = true;
                if fault == Fault::Acknowledgement {
                    Err(injected())
                } else {
                    Ok(())
                }
            }
            _ => self.database.control(step),
        }
    }
}

impl Connection for Faulty {
    fn run(&mut self, sql: &str, params: &[Param<'_>]) -> Stored<()> {
        self.pass().and_then(|()| self.database.run(sql, params))
    }

    fn query(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
        each: &mut dyn FnMut(&dyn Row) -> Stored<()>,
    ) -> Stored<()> {
        self.pass()
            .and_then(|()| self.database.query(sql, params, each))
    }
}
