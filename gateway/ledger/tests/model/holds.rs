//! The model of approvals, denials and cancellations.

use super::{Basis, Call, Model};
use crate::ledger::tests::command::Reply;
use crate::ledger::tests::setup::HOLD_SECONDS;
use crate::model::state::State::{Cancelled, Denied, Held, Queued};

impl Call {
    pub fn is_waiting(&self) -> bool {
        matches!(self.state, Held | Queued)
    }

    pub(super) fn has_expired(&self, now: i64) -> bool {
        now >= self.created_at + HOLD_SECONDS
    }

    pub(super) fn has_enough_votes(&self) -> bool {
        self.voters.len() >= usize::from(self.approvals_needed)
    }
}

impl Model {
    pub(super) fn approve(&mut self, number: usize, person: &'static str) -> Reply {
        let state = self.apply_deadlines(number);
        let call = self.call_mut(number);
        if state != Held || person == call.request.agent || call.voters.contains(&person) {
            return Reply::No;
        }
        call.voters.push(person);
        let state = if call.has_enough_votes() {
            Queued
        } else {
            Held
        };
        self.set(number, state, Basis::Upstream);
        Reply::Yes
    }

    pub(super) fn deny(&mut self, number: usize) -> Reply {
        if !matches!(self.apply_deadlines(number), Held | Queued) {
            return Reply::No;
        }
        self.set(number, Denied, Basis::Upstream);
        Reply::Yes
    }

    pub(super) fn cancel(&mut self, number: usize, agent: &str) -> Reply {
        match self.apply_deadlines(number) {
            _ if agent != self.calls[&number].request.agent => return Reply::No,
            Cancelled => {}
            Held | Queued => self.set(number, Cancelled, Basis::Upstream),
            _ => return Reply::No,
        }
        Reply::Yes
    }
}
