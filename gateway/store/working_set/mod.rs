//! The working set: the part of the ledger that a batch reads and writes, kept in memory.
//!
//! A batch goes through three phases, so that it costs the database a few statements however many
//! jobs it has.
//!
//! 1. **Prefetch.** What the jobs will read by [`Key`] is loaded together (`prefetch.rs`).
//! 2. **Apply.** The jobs run in order. They read from the [`Cache`], and their writes change the
//!    cache and join a list of [`Write`]s.
//! 3. **Flush.** The list is written with one statement for each table (`flush.rs`).
//!
//! No answer depends on what was prefetched. A key that the cache lacks is read from the database,
//! and is never taken to be empty. If a waiting write bears on that key, the list is flushed first.
//! So it is before any query that has no key, and before any of the rarer writes, which go straight
//! to the database.
//!
//! A job that fails must leave nothing behind. Its waiting writes are dropped from the list. If any
//! of its writes must reach the database before it ends, a savepoint is opened first.

mod cache;
mod flush;
mod keys;
mod prefetch;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub(super) use cache::Cache;
pub(super) use flush::Write;
pub(super) use keys::{Item, Key, MAX_CALLS_BY_FINGERPRINT, SINCE_EVER};

use super::compression::Dictionaries;
use super::connection::{Connection, Control, Database, Param, Row};
use crate::ledger::{StoreError, Stored, Tx};

/// Bounds the memory of a job that rewrites a whole table.
const MAX_WAITING_WRITES: usize = 4096;

/// What a working set keeps from one transaction to the next.
#[derive(Default)]
pub(super) struct Memory {
    pub cache: Cache,
    pub dictionaries: Dictionaries,
    /// See [`Store::access_version`](super::Store::access_version).
    pub access_version: Arc<AtomicU64>,
}

impl Memory {
    pub fn forget_all(&mut self) {
        self.cache.clear();
        self.dictionaries.forget_stored();
    }
}

/// An open transaction.
pub(super) struct WorkingSet<'a> {
    database: &'a mut dyn Database,
    pub memory: &'a mut Memory,
    writes: Vec<Write>,
    job: Option<RunningJob>,
    /// Why the transaction cannot commit.
    failure: Option<StoreError>,
    /// While keys are collected for a prefetch: those that the cache lacks, each with its `since`.
    wanted: Option<Vec<(Key, i64)>>,
}

struct RunningJob {
    /// The index of its first waiting write.
    first_write: usize,
    has_savepoint: bool,
    /// A statement failed under its savepoint. It is undone even if it ignores that.
    failure: Option<StoreError>,
}

/// Runs `work` in the transaction that is open on `database`, and flushes what it wrote.
pub(super) fn in_open_transaction<T, E: From<StoreError>>(
    database: &mut dyn Database,
    work: impl FnOnce(&mut WorkingSet<'_>) -> Result<T, E>,
) -> Result<T, E> {
    let mut memory = Memory::default();
    let mut set = WorkingSet::new(database, &mut memory);
    let value = work(&mut set)?;
    set.flush()?;
    Ok(value)
}

impl<'a> WorkingSet<'a> {
    pub fn new(database: &'a mut dyn Database, memory: &'a mut Memory) -> Self {
        Self {
            database,
            memory,
            writes: Vec::new(),
            job: None,
            failure: None,
            wanted: None,
        }
    }

    /// Runs one job, which says whether to keep what it wrote. A job that `is_isolated` is flushed
    /// by itself, so that even a write which the database refuses fails no other job.
    ///
    /// The inner error is the job's own, and the outer one ends the transaction.
    pub fn run_job(
        &mut self,
        is_isolated: bool,
        work: impl FnOnce(&mut dyn Tx) -> Stored<bool>,
    ) -> Stored<Stored<()>> {
        self.job = Some(RunningJob {
            first_write: self.writes.len(),
            has_savepoint: false,
            failure: None,
        });
        if is_isolated {
            self.open_savepoint()?;
        }
        let kept = work(self).and_then(|is_kept| {
            if is_kept && self.has_savepoint() {
                self.flush()?;
                self.on_database(|database| database.control(Control::ReleaseSavepoint))?;
            }
            Ok(is_kept)
        });
        let job = self.job.take();
        self.failure.clone().map_or(Ok(()), Err)?;
        if let Some(job) = job.filter(|_| kept != Ok(true)) {
            self.undo(&job)?;
        }
        Ok(kept.map(drop))
    }

    fn undo(&mut self, job: &RunningJob) -> Stored<()> {
        if !job.has_savepoint && self.writes.len() == job.first_write {
            return Ok(());
        }
        self.writes.truncate(job.first_write);
        if job.has_savepoint {
            self.on_database(|database| database.control(Control::RollbackToSavepoint))?;
        }
        // The cache has the job's changes in it, so it is loaded afresh.
        self.memory.forget_all();
        self.flush()
    }

    fn has_savepoint(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job.has_savepoint)
    }

    /// The writes of earlier jobs go first, so that undoing this job keeps them.
    fn open_savepoint(&mut self) -> Stored<()> {
        let Some(job) = self.job.as_mut().filter(|job| !job.has_savepoint) else {
            return Ok(());
        };
        let own = self.writes.split_off(std::mem::take(&mut job.first_write));
        let earlier = std::mem::replace(&mut self.writes, own);
        self.send(&earlier)?;
        self.on_database(|database| database.control(Control::Savepoint))?;
        self.job.iter_mut().for_each(|job| job.has_savepoint = true);
        Ok(())
    }

    /// Writes all that is waiting.
    pub fn flush(&mut self) -> Stored<()> {
        if (self.job.as_ref()).is_some_and(|job| job.first_write < self.writes.len()) {
            self.open_savepoint()?;
        }
        let writes = std::mem::take(&mut self.writes);
        self.job.iter_mut().for_each(|job| job.first_write = 0);
        self.send(&writes)?;
        self.memory.cache.mark_flushed();
        Ok(())
    }

    fn send(&mut self, writes: &[Write]) -> Stored<()> {
        self.check()?;
        let sent = flush::send(self.database, &mut self.memory.dictionaries, writes);
        sent.inspect_err(|error| self.fail(error))
    }

    pub fn commit(mut self) -> Stored<()> {
        self.flush()?;
        self.memory.cache.end_batch();
        self.database.control(Control::Commit)
    }

    /// Every use of the database goes through here or through `send`, so no failure goes unseen.
    pub fn on_database<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Database) -> Stored<T>,
    ) -> Stored<T> {
        self.check()?;
        work(self.database).inspect_err(|error| self.fail(error))
    }

    fn check(&self) -> Stored<()> {
        // Collecting keys must not touch the database. An error ends that read early.
        if self.wanted.is_some() {
            return Err(StoreError::Unfinished);
        }
        let of_job = self.job.as_ref().and_then(|job| job.failure.as_ref());
        self.failure
            .as_ref()
            .or(of_job)
            .cloned()
            .map_or(Ok(()), Err)
    }

    fn fail(&mut self, error: &StoreError) {
        match self.job.as_mut().filter(|job| job.has_savepoint) {
            Some(job) => job.failure = Some(error.clone()),
            None => self.failure = Some(error.clone()),
        }
    }

    /// Applies a write to the cache, and queues it for the next flush.
    pub fn write(&mut self, mut write: Write) -> Stored<()> {
        self.check()?;
        self.memory.cache.apply(&mut write);
        self.writes.push(write);
        if self.writes.len() >= MAX_WAITING_WRITES {
            self.flush_and_release_calls()?;
        }
        Ok(())
    }

    /// Frees the memory of the calls that have been read or written so far.
    pub fn flush_and_release_calls(&mut self) -> Stored<()> {
        self.flush()?;
        self.memory.cache.forget_calls();
        Ok(())
    }

    /// Runs a write at once. It must change what no key but `changed` finds.
    pub fn write_through(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
        changed: Option<Key>,
    ) -> Stored<()> {
        self.check()?;
        self.open_savepoint()?;
        self.flush()?;
        if let Some(key) = changed {
            self.memory.cache.forget(&key);
        }
        self.on_database(|database| database.run(sql, params))
    }

    /// The same, for a write that changes calls or what finds them, and nothing else.
    pub fn write_through_to_calls(&mut self, sql: &str, params: &[Param<'_>]) -> Stored<()> {
        self.write_through(sql, params, None)?;
        self.memory.cache.forget_calls();
        Ok(())
    }

    /// Call before a document that decides who has access is written or deleted.
    pub fn note_access_change(&mut self) -> Stored<()> {
        self.check()?;
        self.memory.access_version.fetch_add(1, Ordering::SeqCst);
        Ok(())
    }
}

/// For statements that have no key.
impl Connection for WorkingSet<'_> {
    /// It could change anything, so the cache is emptied.
    fn run(&mut self, sql: &str, params: &[Param<'_>]) -> Stored<()> {
        self.write_through(sql, params, None)?;
        self.memory.cache.clear();
        Ok(())
    }

    fn query(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
        each: &mut dyn FnMut(&dyn Row) -> Stored<()>,
    ) -> Stored<()> {
        self.check()?;
        self.flush()?;
        self.on_database(|database| database.query(sql, params, each))
    }
}
