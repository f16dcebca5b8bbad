//! Bounds what refusals and repeats, which cost a caller nothing, can add to the store in a day.
//!
//! Past its allowance a caller's events are counted. The counts are kept in the transaction that
//! would have recorded them, so no crash loses one.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Body, Record};
use crate::base::clock::after;
use crate::ledger::documents::Document;
use crate::ledger::{Ledger, Stored, Tx};
use crate::model::audit::{Event, Kind};
use crate::model::budget::Window;
use crate::model::caller::Identity;

/// For each caller and kind of event, so that polling a hold does not cost an agent the record of
/// its refusals.
const DAILY_BYTES: i64 = 16 << 20;
/// Its hashes, its indexes, and any row that goes with it.
const RECORD_OVERHEAD_BYTES: usize = 512;
const COUNT_FOR: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Unrecorded {
    agent: Identity,
    cause: String,
    count: u64,
    since: Timestamp,
}

impl Document for Unrecorded {
    const KIND: &str = "unrecorded";

    fn id(&self) -> String {
        format!("{} {}", self.cause, self.agent)
    }
}

impl Ledger {
    /// Records the event, or counts it if its caller's allowance is spent. Returns whether it was
    /// recorded.
    pub fn audit_or_count(&self, tx: &mut dyn Tx, event: &Event, now: Timestamp) -> Stored<bool> {
        let was_recorded = self.audit_if_allowed(tx, event, now)?;
        if let Some(agent) = event.caller().filter(|_| !was_recorded) {
            for cause in event.causes() {
                let first = Unrecorded {
                    agent: agent.clone(),
                    cause: cause.to_owned(),
                    count: 0,
                    since: now,
                };
                let so_far = tx.get(&first.id(), now)?.unwrap_or(first);
                tx.put(&Unrecorded {
                    count: so_far.count + 1,
                    ..so_far
                })?;
            }
        }
        Ok(was_recorded)
    }

    pub(in crate::ledger) fn audit_if_allowed(
        &self,
        tx: &mut dyn Tx,
        event: &Event,
        now: Timestamp,
    ) -> Stored<bool> {
        let Some(caller) = event.caller() else {
            return tx.audit(event).map(|()| true);
        };
        let counter = format!(
            "allowance {} {caller}",
            serde_json::to_string(&event.kind())?
        );
        let today = Window::Day.around(now, &self.zone).0.as_second();
        if tx.counter(&counter, today)? >= DAILY_BYTES {
            return Ok(false);
        }
        let record = Record::seal(event, &tx.audit_head()?)?;
        let personal = record
            .personal
            .as_ref()
            .map_or(0, |personal| personal.get().len());
        tx.writes().add_to_counter(
            &counter,
            today,
            (record.body.get().len() + personal + RECORD_OVERHEAD_BYTES) as i64,
        )?;
        let timeline = timeline_for(tx, event)?;
        tx.insert_audit(record, event, timeline).map(|()| true)
    }

    /// Makes a record of each count that is a minute old.
    pub fn audit_counts(&self, tx: &mut dyn Tx, now: Timestamp) -> Stored<()> {
        for counted in tx
            .all::<Unrecorded>(now)?
            .iter()
            .filter(|counted| after(counted.since, COUNT_FOR) <= now)
        {
            tx.audit(&Event::turned_away(
                &counted.cause,
                Some(&counted.agent),
                counted.count,
                now,
            ))?;
            tx.delete(counted)?;
        }
        Ok(())
    }
}

/// Of repeats in a row only the first joins its call's timeline, or polling would push the rest off
/// it.
fn timeline_for(tx: &mut dyn Tx, event: &Event) -> Stored<Option<Uuid>> {
    // A refusal is its own timeline, by which its id finds it.
    if event.kind() == Kind::Refused {
        return Ok(event.subject().map(|subject| subject.id));
    }
    let Some(call) = event
        .stored_call()
        .filter(|_| event.kind() == Kind::Replayed)
    else {
        return Ok(event.stored_call());
    };
    let last = tx
        .audit_of_call(call, 1)?
        .pop()
        .and_then(|record| Body::of(&record).ok());
    Ok(last
        .is_none_or(|last| last.event != Kind::Replayed)
        .then_some(call))
}
