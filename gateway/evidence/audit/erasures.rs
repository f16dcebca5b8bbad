//! Checks that each personal part that is missing from a log went by an erasure that the log records.

use std::collections::HashMap;

use jiff::Timestamp;
use uuid::Uuid;

use crate::ledger::audit::{Body, Record};
use crate::model::audit::Kind;

/// Bounds the memory. Past it, the record that is named is a bad one, but may not be the first.
const MAX_KEPT: usize = 65_536;

/// An erasure's record comes long after those that it covers, so only the end of the log can tell.
#[derive(Default)]
pub(super) struct Erasures {
    /// How many records have no personal part.
    pub count: u64,
    /// The time and place of each of those that is later than all before it.
    latest: Vec<(Timestamp, i64)>,
    /// What is older than this may be erased.
    cut_off: Option<Timestamp>,
    /// The first of those records of each call that has not ended since. No erasure touches an open call.
    of_open_calls: HashMap<Uuid, i64>,
}

impl Erasures {
    pub fn note(&mut self, record: &Record) {
        // Parsing every record would cost more than this look at its text.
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
                && event.is_of_a_kept_call()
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
