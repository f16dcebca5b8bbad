//! State accumulated from earlier records, against which later records are checked.
//!
//! It takes a few dozen bytes for each side effect and refusal, and nothing for a read.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;
use uuid::Uuid;

use super::assessment::Citation;
use super::authority::Authorities;
use crate::ledger::audit::Body;
use crate::model::audit::{Kind, Subject};
use crate::model::freeze::Target;
use crate::model::reason::Code;
use crate::model::state::State;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Coverage {
    #[default]
    WholeLog,
    /// Only some of one run's records, so a record that is absent proves nothing.
    Excerpt,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CallOutcome {
    Waiting,
    Sent,
    /// A hold that was denied, cancelled, expired or blocked.
    Closed,
    Refused,
    OverBudget,
}

#[derive(Default)]
pub(super) struct History {
    pub coverage: Coverage,
    pub outcomes: BTreeMap<Uuid, CallOutcome>,
    pub authorities: Authorities,
    pub freezes: Vec<Target>,
    pub runs_cut_off: HashSet<String>,
    /// Sent calls with no known outcome, each with the record at which that began.
    pub unknown: BTreeMap<Uuid, Citation>,
}

impl History {
    /// Tracks gateway-wide state: mandates, freezes and cut-offs.
    pub fn follow_gateway(&mut self, body: &Body) {
        let target = || Target::deserialize(&body.detail["target"]).ok();
        match body.event {
            Kind::Frozen => self.freezes.extend(target()),
            Kind::Unfrozen => self
                .freezes
                .retain(|frozen| Some(frozen) != target().as_ref()),
            Kind::RunCutOff => self
                .runs_cut_off
                .extend(body.call.as_ref().and_then(Subject::run_name)),
            _ => self.authorities.follow(body),
        }
    }

    pub fn follow_call(&mut self, seq: i64, body: &Body) {
        let Some(Subject { id, .. }) = body.call else {
            return;
        };
        match body.event {
            Kind::Held | Kind::Released | Kind::Deferred => {
                _ = self.outcomes.entry(id).or_insert(CallOutcome::Waiting)
            }
            Kind::Dispatched => _ = self.outcomes.insert(id, CallOutcome::Sent),
            // The request was never sent, and is queued again. A late outcome does not requeue it.
            Kind::Outcome if body.state == Some(State::Queued) && body.detail["late"].is_null() => {
                self.outcomes.insert(id, CallOutcome::Waiting);
            }
            Kind::Closed => _ = self.outcomes.insert(id, CallOutcome::Closed),
            Kind::Refused => {
                let outcome = if body.has(Code::BudgetExhausted.as_str()) {
                    CallOutcome::OverBudget
                } else {
                    CallOutcome::Refused
                };
                self.outcomes.entry(id).or_insert(outcome);
            }
            _ => {}
        }
        if matches!(body.state, Some(State::Dispatched | State::Unknown)) {
            let shows = "Its outcome has been unknown for more than 24 hours.";
            self.unknown
                .entry(id)
                .or_insert_with(|| Citation::of(seq, body, shows));
        } else {
            self.unknown.remove(&id);
        }
    }
}
