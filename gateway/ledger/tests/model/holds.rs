//! The model of approvals, denials and cancellations.

use super::{Basis, Call, Model};
use crate::ledger::tests::command::Reply;
use crate::ledger::tests::setup::{AGENTS, Budgets, DIRECTORS, HOLD_SECONDS};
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

    fn may_be_decided_by(&self, person: &str, budgets: &Budgets) -> bool {
        budgets.is_in_team_of(self.request.agent, person)
            || (self.needs_director && DIRECTORS.contains(&person))
    }

    /// How many more people must vote, by one node's groups.
    fn votes_to_go(&self, voters: &[&str], budgets: &Budgets) -> usize {
        let is_lead = |person: &&&str| budgets.is_in_team_of(self.request.agent, person);
        let leads = usize::from(self.people).saturating_sub(voters.iter().filter(is_lead).count());
        let has_director = voters.iter().any(|person| DIRECTORS.contains(person));
        let directors = usize::from(self.needs_director && !has_director);
        if self.request.agent == AGENTS[0] {
            leads.max(directors)
        } else {
            leads + directors
        }
    }

    /// Drops the votes that one node's groups do not allow, and returns whether there were any.
    pub(super) fn count_votes(&mut self, budgets: &Budgets) -> bool {
        let mut valid = self.voters.clone();
        valid.retain(|person| self.may_be_decided_by(person, budgets));
        self.approvals_needed = (valid.len() + self.votes_to_go(&valid, budgets)) as u8;
        std::mem::replace(&mut self.voters, valid).len() > self.voters.len()
    }

    fn gains_by_vote_of(&self, person: &'static str, budgets: &Budgets) -> bool {
        let mut voters = self.voters.clone();
        voters.retain(|person| self.may_be_decided_by(person, budgets));
        let before = self.votes_to_go(&voters, budgets);
        voters.push(person);
        before == 0 || self.votes_to_go(&voters, budgets) < before
    }
}

impl Model {
    pub(super) fn approve(
        &mut self,
        number: usize,
        person: &'static str,
        budgets: &Budgets,
    ) -> Reply {
        let state = self.apply_deadlines(number);
        let call = self.call_mut(number);
        if state != Held || person == call.request.agent || call.voters.contains(&person) {
            return Reply::No;
        }
        if !call.may_be_decided_by(person, budgets) {
            self.note("quorum: an outsider's vote is refused");
            return Reply::No;
        }
        if !call.gains_by_vote_of(person, budgets) {
            self.note("quorum: a vote that would not count is refused");
            return Reply::No;
        }
        call.voters.push(person);
        call.count_votes(budgets);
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
