//! Drives a long read, one short transaction at a time, beside the writer.

use std::sync::Arc;

use jiff::Timestamp;

use super::LedgerHandle;
use crate::ledger::search::{PaymentScan, Scan, Selection};
use crate::ledger::{StoreError, Stored, Tx};

/// Other reads wait for one step at most.
const ROWS_PER_STEP: u32 = 256;

/// It reads no single snapshot. Each row is visited once, as it stands when its page is read.
pub struct Walk<S> {
    ledger: Arc<LedgerHandle>,
    /// `None` after a step has failed.
    scan: Option<S>,
}

impl LedgerHandle {
    pub async fn walk<S: Scan>(
        self: &Arc<Self>,
        start: impl FnOnce(&mut dyn Tx, Timestamp) -> Stored<S> + Send + 'static,
    ) -> Stored<Walk<S>> {
        Ok(Walk {
            scan: Some(self.read(|_, tx, now| start(tx, now)).await?),
            ledger: self.clone(),
        })
    }

    /// The calls and rows that `selection` selects, oldest first, without their upstreams' answers.
    pub async fn walk_payments(
        self: &Arc<Self>,
        selection: Selection,
    ) -> Stored<Walk<PaymentScan>> {
        self.walk(move |tx, now| PaymentScan::new(tx, selection, now))
            .await
    }
}

impl<S: Scan> Walk<S> {
    /// Runs `work` on the scan, in a transaction.
    pub async fn with_scan<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut S, &mut dyn Tx) -> Stored<T> + Send + 'static,
    ) -> Stored<T> {
        let mut scan = self.scan.take().ok_or(StoreError::Unfinished)?;
        let read = move |tx: &mut dyn Tx| Ok((work(&mut scan, tx)?, scan));
        let (value, scan) = self.ledger.store.read(read).await?;
        self.scan = Some(scan);
        Ok(value)
    }

    /// `None` at the end. A page before that may be empty.
    async fn step(&mut self, rows: u32) -> Stored<Option<Vec<S::Item>>> {
        if self.scan.as_ref().is_some_and(S::is_done) {
            return Ok(None);
        }
        let rules = self.ledger.rules.clone();
        let page = self.with_scan(move |scan, tx| scan.step(&rules, tx, rows));
        page.await.map(Some)
    }

    /// Reads until it has `wanted` items or a few more, or has looked at `max_rows`, or ends. Gives
    /// the scan too, which knows where it stopped.
    pub async fn take(mut self, wanted: u32, max_rows: u32) -> Stored<(Vec<S::Item>, S)> {
        // Without a filter the first step is all that is needed.
        let (mut items, mut rows, mut read) = (Vec::new(), wanted.min(ROWS_PER_STEP), 0_u32);
        while items.len() < wanted as usize
            && read < max_rows
            && let Some(page) = self.step(rows).await?
        {
            items.extend(page);
            (read, rows) = (read.saturating_add(rows), ROWS_PER_STEP);
        }
        Ok((items, self.scan.ok_or(StoreError::Unfinished)?))
    }

    /// The next page, which may be empty. `None` at the end.
    pub async fn next_page(&mut self) -> Stored<Option<Vec<S::Item>>> {
        self.step(ROWS_PER_STEP).await
    }
}
