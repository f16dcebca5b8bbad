//! For the simulation: a store that fails on demand, behind the real writer's commits.

use tokio::sync::oneshot;

use super::Transaction;
use super::batch::{Committer, Control, Database, Deferred, Job, finish};
use super::connection::{Connection, Param, Row};
use super::sqlite::Sqlite;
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
}

/// What one node's writer holds in memory.
#[derive(Default)]
pub struct Writer {
    committer: Committer,
    events: Vec<Deferred>,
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
        }
    }

    /// Reads and writes without faults.
    pub fn directly(&mut self) -> &mut dyn Tx {
        &mut self.database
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

    /// Runs the transactions in order, as one batch with one commit.
    pub fn commit<T: Send + 'static>(
        &mut self,
        store: &mut Faulty,
        fault: Fault,
        transactions: impl Iterator<Item = impl FnOnce(&mut dyn Tx) -> Stored<T> + Send + 'static>,
    ) -> Vec<CommitResult<T>> {
        store.fault = fault;
        store.statements = 0;
        store.has_committed = false;
        let mut waiting: Vec<Box<dyn Job>> = Vec::new();
        let mut answers = Vec::new();
        for work in transactions {
            let (reply, answer) = oneshot::channel();
            answers.push(answer);
            waiting.push(Box::new(Transaction {
                work: Some(work),
                ending: Control::ReleaseSavepoint,
                value: None,
                reply,
            }));
        }
        let mut waiting = waiting.into_iter();
        let (mut jobs, outcomes) = self.committer.commit(store, &mut waiting, &mut self.events);
        jobs.extend(waiting);
        finish(jobs, &outcomes);
        let results = answers
            .iter_mut()
            .map(|answer| match answer.try_recv().unwrap() {
                Ok(value) => CommitResult::Acknowledged(value),
                Err(error) if error != injected() => panic!("{error}"),
                Err(_) if fault == Fault::Acknowledgement => CommitResult::Unacknowledged,
                Err(_) => CommitResult::Undone,
            });
        results.collect()
    }
}

impl Database for Faulty {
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
