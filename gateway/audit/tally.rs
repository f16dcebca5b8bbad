//! Counts refusals that anyone can cause at will, so that a flood makes one record, not millions.

use std::collections::BTreeMap;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;

use super::{Event, Kind};
use crate::auth::Identity;

#[derive(Default)]
pub struct Tally {
    unrecorded: Mutex<BTreeMap<(&'static str, Option<Identity>), u64>>,
    totals: Mutex<BTreeMap<&'static str, u64>>,
}

impl Tally {
    pub fn count(&self, cause: &'static str, agent: Option<&Identity>) {
        *self.unrecorded.lock().entry((cause, agent.cloned())).or_default() += 1;
        *self.totals.lock().entry(cause).or_default() += 1;
    }

    /// By cause, since the gateway started.
    pub fn totals(&self) -> BTreeMap<&'static str, u64> {
        self.totals.lock().clone()
    }

    /// Takes the counts since the last time, as events.
    pub fn drain(&self, now: Timestamp) -> Vec<Event> {
        let event = |((cause, agent), count)| {
            Event::new(Kind::TurnedAway, now).with(json!({ "cause": cause, "agent": agent, "count": count }))
        };
        std::mem::take(&mut *self.unrecorded.lock()).into_iter().map(event).collect()
    }
}
