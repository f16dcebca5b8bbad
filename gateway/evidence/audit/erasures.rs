//! Checks that every missing personal part is explained by an `erased` record.
//!
//! A personal part may be missing only if its record is older than the latest erasure cut-off and
//! its call has ended. The `erased` record comes after the records that it covers, so this can be
//! decided only at the end of the log. To save memory, only the stripped records that set a new
//! latest time are remembered: the first record at or past any cut-off is always one of them.

use std::collections::HashMap;

use jiff::Timestamp;
use uuid::Uuid;

use crate::ledger::audit::{Body, Record};
use crate::model::audit::Kind;

/// Bounds memory. Beyond it, the reported record is still a bad one, but may not be the first.
const MAX_KEPT: usize = 65_536;

#[derive(Default)]
pub(super) struct Erasures {
    /// How many records have no personal part.
    pub count: u64,
    /// The time and sequence number of each stripped record that is later than all earlier ones.
    latest: Vec<(Timestamp, i64)>,
    /// The latest `before` of any `erased` record.
    cut_off: Option<Timestamp>,
    /// The first stripped record of each call that is still open. Erasure never touches open calls.
    of_open_calls: HashMap<Uuid, i64>,
}

impl Erasures {
    pub fn observe(&mut self, record: &Record) {
        // A substring test avoids parsing every record.
        if record.body.get().contains(r#""erased""#) {
            let erasure = Body::of(record)
                .ok()
                .filter(|body| body.event == Kind::Erased);
            self.cut_off = self
                .cut_off
                .max(erasure.and_then(|body| body.detail["before"].as_str()?.parse().ok()));
        }
        if record.personal.is_some() && self.of_open_calls.is_empty() {
            return;
        }
        let body = Body::of(record).ok();
        if let Some(Body {
            event,
            call: Some(call),
            state: Some(state),
            ..
        }) = &body
        {
            if !state.is_open() {
                self.of_open_calls.remove(&call.id);
            } else if record.personal.is_none()
                && event.is_of_a_stored_call()
                && self.of_open_calls.len() < MAX_KEPT
            {
                self.of_open_calls.entry(call.id).or_insert(record.seq);
            }
        }
        if record.personal.is_none() {
            self.count += 1;
            let at = body.map_or(Timestamp::MAX, |body| body.at);
            if self.latest.last().is_none_or(|(latest, _)| *latest < at) {
                self.latest.truncate(MAX_KEPT - 1);
                self.latest.push((at, record.seq));
            }
        }
    }

    pub fn first_not_covered(&self) -> Option<i64> {
        let too_new = self
            .latest
            .iter()
            .find(|(at, _)| self.cut_off <= Some(*at))
            .map(|(_, seq)| seq);
        too_new
            .into_iter()
            .chain(self.of_open_calls.values())
            .min()
            .copied()
    }
}
