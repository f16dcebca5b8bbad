//! Counts refusals that anyone can cause at will, so that a flood makes one record a minute, not
//! millions. It also counts what could not be recorded, such as refusals while the store is down.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::base::clock::after;
use crate::model::audit::Event;
use crate::model::caller::Identity;
use crate::model::reason::Reason;

const BETWEEN_RECORDS: Duration = Duration::from_secs(60);

type CauseAndCaller = (Cow<'static, str>, Option<Identity>);

#[derive(Default)]
pub struct Tally {
    counts: Mutex<BTreeMap<CauseAndCaller, Count>>,
    totals: Mutex<BTreeMap<&'static str, u64>>,
}

#[derive(Default)]
struct Count {
    unrecorded: u64,
    due_at: Timestamp,
}

impl Tally {
    pub fn count(&self, cause: &'static str, agent: Option<&Identity>) {
        self.count_unrecorded(cause, agent);
        *self.totals.lock().entry(cause).or_default() += 1;
    }

    /// For the log only. The metrics have already counted what crossed the call stack.
    pub fn count_unrecorded(&self, cause: impl Into<Cow<'static, str>>, agent: Option<&Identity>) {
        self.counts
            .lock()
            .entry((cause.into(), agent.cloned()))
            .or_default()
            .unrecorded += 1;
    }

    /// Counts a refusal that the store could not record, under each of its codes.
    pub fn count_refusal(&self, reasons: &[Reason], agent: Option<&Identity>) {
        let codes: BTreeSet<String> = reasons
            .iter()
            .map(|reason| reason.code.to_string())
            .collect();
        codes
            .into_iter()
            .for_each(|code| self.count_unrecorded(code, agent));
    }

    /// By cause, since the gateway started.
    pub fn totals(&self) -> BTreeMap<&'static str, u64> {
        self.totals.lock().clone()
    }

    /// Takes, as events, the counts that are due by `due_by`: a new one at once, and then a minute
    /// after its last record.
    pub fn drain(&self, due_by: Timestamp, now: Timestamp) -> Vec<Event> {
        let mut events = Vec::new();
        self.counts.lock().retain(|(cause, agent), count| {
            if due_by < count.due_at {
                return true;
            }
            let next = Count {
                unrecorded: 0,
                due_at: after(now, BETWEEN_RECORDS),
            };
            let Count { unrecorded, .. } = std::mem::replace(count, next);
            events.extend(
                (unrecorded > 0)
                    .then(|| Event::turned_away(cause, agent.as_ref(), unrecorded, now)),
            );
            unrecorded > 0
        });
        events
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::Tally;

    #[test]
    fn a_first_count_is_recorded_at_once_and_a_lasting_flood_once_a_minute() {
        let (tally, mut records) = (Tally::default(), Vec::new());
        for second in (0..=300).step_by(5) {
            if second <= 100 || second == 290 {
                tally.count("FLOOD", None);
            }
            let now = Timestamp::from_second(second).unwrap();
            records.extend(
                tally
                    .drain(now, now)
                    .iter()
                    .map(|event| (second, event.detail()["count"].as_u64().unwrap())),
            );
        }
        assert_eq!(records, [(0, 1), (60, 12), (120, 8), (290, 1)]);
    }
}
