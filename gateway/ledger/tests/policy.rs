//! The simulation's policy. The ledger runs it on the real facts, and the model on its own.

use serde::Deserialize;

use super::command::Request;
use crate::model::reason::Code;
use crate::model::state::State;

/// Stands for the code of a rule that blocks.
pub const BLOCKED: Code = Code::PolicyError;
const PAYEE_DAILY_LIMIT: i64 = 1_000;
const REVIEW_ABOVE: i64 = 450;
const WAIVE_UP_TO: i64 = 250;
const MAX_PAYMENTS_A_MINUTE: i64 = 14;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Totals {
    pub agent_today_minor: i64,
    pub payee_today_minor: i64,
    pub payee_is_new: bool,
    pub payee_is_new_today: bool,
    pub payee_unreviewed_minor: i64,
    pub payee_was_denied: bool,
    pub payments_last_minute: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    pub own_twin: Option<(usize, State)>,
    pub has_twin_by_another_agent: bool,
    /// The twin that approvers are warned of, whichever agent's it is.
    pub shown_twin: Option<(usize, State)>,
    pub repeats: usize,
    /// Only a payment has them.
    pub totals: Option<Totals>,
    pub has_mandate: bool,
    pub is_recheck: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Block,
    People(u8),
    Mandate,
    Waive,
}

pub fn decide(request: &Request, input: &Input) -> Verdict {
    let mut people = request.people;
    if input.own_twin.is_some() || input.has_twin_by_another_agent {
        people = people.max(1);
    }
    if let Some(totals) = &input.totals {
        if totals.payee_today_minor + request.amount > PAYEE_DAILY_LIMIT
            || totals.payments_last_minute >= MAX_PAYMENTS_A_MINUTE
        {
            return Verdict::Block;
        }
        if totals.payee_unreviewed_minor + request.amount > REVIEW_ABOVE {
            people = 2;
        } else if totals.payee_was_denied {
            people = people.max(1);
        }
    }
    if people > 0 {
        Verdict::People(people)
    } else if input.has_mandate {
        Verdict::Mandate
    } else if request.amount <= WAIVE_UP_TO {
        Verdict::Waive
    } else {
        Verdict::People(1)
    }
}
