//! Schedules the search for calls that have been pending for too long.

use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::base::clock::after;
use crate::ledger::{OverdueSearch, Stored};
use crate::store::LedgerHandle;

/// A search reads every pending call, so it runs only this many times in each `notify_pending_after`.
const SEARCHES_PER_PERIOD: u32 = 6;

pub struct Schedule {
    pending_for: Duration,
    due_at: Mutex<Timestamp>,
}

impl Schedule {
    pub fn new(pending_for: Duration) -> Self {
        Self {
            pending_for,
            due_at: Mutex::default(),
        }
    }

    pub async fn tick(&self, ledger: &LedgerHandle) -> Stored<()> {
        let now = ledger.clock_check.now();
        if now < *self.due_at.lock() {
            return Ok(());
        }
        let through = now.checked_sub(self.pending_for).unwrap_or(Timestamp::MIN);
        let starting = ledger.read(move |_, tx, now| OverdueSearch::start(tx, through, now));
        let (mut search, mut has_more) = (starting.await?, true);
        while has_more {
            let step = ledger.read(move |_, tx, _| Ok((search.step(tx)?, search)));
            (has_more, search) = step.await?;
        }
        if !search.is_empty() {
            ledger
                .transact(move |ledger, tx, now| ledger.notify_of_overdue(tx, search, now))
                .await?;
        }
        *self.due_at.lock() = after(now, self.pending_for / SEARCHES_PER_PERIOD);
        Ok(())
    }
}
