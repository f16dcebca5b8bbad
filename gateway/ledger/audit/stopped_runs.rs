//! Notes, in a refusal's own transaction, that a budget has stopped a run and that its evidence is
//! due.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::ledger::{Stored, Tx};
use crate::model::audit::Subject;
use crate::model::budget::Window;
use crate::model::caller::Identity;
use crate::model::run::RunId;

/// The kinds of document that say which runs have had their stop noted, and which are yet to be
/// written.
const NOTED: &str = "run-evidence";
pub const DUE: &str = "run-evidence-due";
const MAX_RUNS_PER_AGENT_AND_DAY: i64 = 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Stop {
    pub agent: Identity,
    pub run: Option<RunId>,
    pub day: jiff::civil::Date,
    pub day_starts_at: Timestamp,
    /// The sequence number of the refusal's audit record.
    pub seq: i64,
    pub due_at: Timestamp,
}

impl Stop {
    /// Identifies a run across all agents. An agent's calls without a run id make up one run a day.
    pub fn name(&self) -> String {
        self.run.as_ref().map_or_else(
            || format!("{} @{}", self.agent, self.day),
            |run| run.of(&self.agent),
        )
    }

    pub fn keep_due(&self, tx: &mut dyn Tx) -> Stored<()> {
        tx.put_document(DUE, &self.name(), None, &serde_json::to_string(self)?)
    }
}

/// Call this in the transaction that recorded a `BUDGET_EXHAUSTED` refusal.
pub fn note_stop(tx: &mut dyn Tx, call: &Subject, zone: &TimeZone, now: Timestamp) -> Stored<()> {
    let Some(agent) = call.agent.clone() else {
        return Ok(());
    };
    let (quota, day, day_starts_at) = (
        format!("run evidence {agent}"),
        zone.to_datetime(now).date(),
        Window::Day.around(now, zone).0,
    );
    let stop = Stop {
        agent,
        run: call.run.as_ref().map(RunId::pseudonym),
        day,
        day_starts_at,
        seq: tx.audit_head()?.seq,
        due_at: now,
    };
    if tx.document(NOTED, &stop.name())?.is_some()
        || tx.counter(&quota, day_starts_at.as_second())? >= MAX_RUNS_PER_AGENT_AND_DAY
    {
        return Ok(());
    }
    tx.writes()
        .add_to_counter(&quota, day_starts_at.as_second(), 1)?;
    tx.put_document(NOTED, &stop.name(), None, "{}")?;
    stop.keep_due(tx)
}
