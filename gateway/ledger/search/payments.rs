//! The scan behind exports, totals and statements: the stored calls, oldest first, with each batch
//! replaced by the rows that it has not released. So every payment is there once, as budgets count it.

use std::collections::VecDeque;

use jiff::Timestamp;
use uuid::Uuid;

use super::{Attempt, CallScan, Scan, ScanOptions, SearchText, Selection};
use crate::ledger::batches::Row;
use crate::ledger::{Call, Ledger, Stored, Tx};
use crate::model::caller::Identity;

pub struct PaymentScan {
    calls: CallScan,
    /// Read, and not yet given out.
    queue: VecDeque<Call>,
    /// The last row that was given of the batch at the head of `queue`.
    last_row: u32,
    /// The latest batch, and how far it had been released when it was read. Its rows' ids follow its
    /// own, so a row that is released while the scan runs would otherwise come a second time.
    latest_batch: Option<(Uuid, u32)>,
}

impl PaymentScan {
    pub fn new(tx: &mut dyn Tx, selection: Selection, now: Timestamp) -> Stored<Self> {
        let options = ScanOptions {
            is_oldest_first: true,
            ..ScanOptions::default()
        };
        Ok(Self {
            calls: CallScan::new(tx, selection, options, now)?,
            queue: VecDeque::new(),
            last_row: 0,
            latest_batch: None,
        })
    }

    /// About how many calls are left to find.
    pub fn estimate(&self, tx: &mut dyn Tx) -> Stored<i64> {
        self.calls.estimate(tx)
    }

    fn was_given_with_its_batch(&self, call: &Call) -> bool {
        (call.intent.row_of.as_ref().zip(self.latest_batch))
            .is_some_and(|(row, (batch, released))| row.batch == batch && released < row.number)
    }
}

impl Scan for PaymentScan {
    type Item = Call;

    fn step(&mut self, ledger: &Ledger, tx: &mut dyn Tx, rows: u32) -> Stored<Vec<Call>> {
        if self.queue.is_empty() {
            let attempts = self.calls.step(ledger, tx, rows)?.into_iter();
            self.queue.extend(attempts.filter_map(Attempt::into_call));
        }
        let mut page = Vec::new();
        while let Some(call) = self.queue.pop_front() {
            let Some(batch) = call.batch() else {
                page.extend((!self.was_given_with_its_batch(&call)).then_some(call));
                continue;
            };
            self.latest_batch = Some((call.id(), batch.released));
            let mut waiting = call.unreleased_rows(tx, self.last_row, rows as usize)?;
            self.last_row = waiting.last().map_or(0, |last| last.number);
            if let Some(text) =
                (self.calls.selection.text.as_ref()).filter(|text| !text.names(&call))
            {
                waiting.retain(|row| text.names_row(row));
            }
            page.extend(waiting.iter().map(|row| row.as_call(&call)));
            if self.last_row > 0 {
                self.queue.push_front(call);
                break;
            }
        }
        Ok(page)
    }

    fn is_done(&self) -> bool {
        self.queue.is_empty() && self.calls.is_done()
    }
}

impl SearchText {
    /// Whether the text is about the whole of a batch that it found.
    fn names(&self, batch: &Call) -> bool {
        let (text, intent) = (self.text.as_str(), &batch.intent);
        let run = intent.run.as_ref().map(|run| run.as_str());
        let mut labels = [intent.key.as_deref(), run].into_iter().flatten();
        text.parse() == Ok(batch.id())
            || Identity::new(text).names(intent.agent())
            || labels.any(|label| label.eq_ignore_ascii_case(text))
    }

    fn names_row(&self, row: &Row) -> bool {
        let mut label = row.reference.iter();
        (self.payees.iter()).any(|payee| payee == row.payment.payee.account_only())
            || label.any(|label| label.to_lowercase() == self.text.to_lowercase())
    }
}
