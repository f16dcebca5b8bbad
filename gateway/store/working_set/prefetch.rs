//! Loads keys into the cache: one when it is read, or many ahead of their reading.
//!
//! To learn which keys some work needs, its reads are run once without the database. A key that the
//! cache lacks is noted and reads as empty, writes are refused, and the result is thrown away. So no
//! list of keys has to be kept in step with the ledger's rules. Some keys depend on rows, such as
//! the mandate of a call, and are found by running the reads again.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{Item, Key, WorkingSet};
use crate::ledger::{Reads, StoreError, Stored};

/// A key that is still missing after these is loaded when it is read.
const MAX_ROUNDS: usize = 3;

impl WorkingSet<'_> {
    /// Hands `read` the rows that a key finds, which may include some from before `since`.
    pub(in crate::store) fn look_up<T>(
        &mut self,
        key: Key,
        since: i64,
        read: impl Fn(&[Item]) -> T,
    ) -> Stored<T> {
        if let Some(value) = self.memory.cache.read(&key, since, &read) {
            return Ok(value);
        }
        if let Some(wanted) = &mut self.wanted {
            wanted.push((key, since));
            return Ok(read(&[]));
        }
        let wanted = [(key, since)];
        let items = self.load(&wanted)?.pop().ok_or(StoreError::Unfinished)??;
        let value = read(&items);
        let [(key, _)] = wanted;
        self.memory.cache.insert_loaded(key, since, items);
        Ok(value)
    }

    pub(in crate::store) fn load_ahead(&mut self, reads: &[&Reads<'_>]) -> Stored<()> {
        // Without round trips to save, loading ahead would only run the reads twice.
        if !self.database.is_shared() || self.wanted.is_some() {
            return Ok(());
        }
        let mut unsatisfied = reads.to_vec();
        for _ in 0..MAX_ROUNDS {
            let mut earliest = HashMap::<Key, i64>::new();
            unsatisfied.retain(|read| {
                let missing = self.keys_missing_for(read);
                let has_missed = !missing.is_empty();
                for (key, since) in missing {
                    let known = earliest.entry(key).or_insert(since);
                    *known = since.min(*known);
                }
                has_missed
            });
            if earliest.is_empty() {
                break;
            }
            let wanted = Vec::from_iter(earliest);
            let loaded = self.load(&wanted)?;
            for ((key, since), items) in wanted.into_iter().zip(loaded) {
                // A row that cannot be read fails the job that reads it, and no other.
                if let Ok(items) = items {
                    self.memory.cache.insert_loaded(key, since, items);
                }
            }
        }
        Ok(())
    }

    fn keys_missing_for(&mut self, read: &Reads<'_>) -> Vec<(Key, i64)> {
        self.wanted = Some(Vec::new());
        // If it panics, so will the work itself, which fails alone.
        let _ = catch_unwind(AssertUnwindSafe(|| read(self)));
        self.wanted.take().unwrap_or_default()
    }

    /// Gives each key's rows, or the reason why one of them cannot be read.
    fn load(&mut self, wanted: &[(Key, i64)]) -> Stored<Vec<Stored<Vec<Item>>>> {
        if wanted
            .iter()
            .any(|(key, _)| self.memory.cache.is_unflushed(key))
        {
            self.flush()?;
        }
        let queries = Vec::from_iter(wanted.iter().map(|(key, since)| key.query(*since)));
        let mut found = vec![Ok(Vec::new()); wanted.len()];
        let mut calls = Vec::new();
        self.on_database(|database| {
            database.query_all(&queries, &mut |index, row| {
                let (key, _) = &wanted[index];
                let item = key.read(row, |call| calls.push((call, key.finds_whole_calls())));
                match (item, &mut found[index]) {
                    (Ok(item), Ok(items)) => items.push(item),
                    (Err(error), items) => *items = Err(error),
                    (Ok(_), Err(_)) => {}
                }
            })
        })?;
        for (call, is_whole) in calls {
            self.memory.cache.insert_loaded_call(call, is_whole);
        }
        Ok(found)
    }
}
