//! The model of how a sent call ends: by its upstream's answer, a person or a provider's report.

use super::{Basis, Model, Schedule};
use crate::ledger::tests::command::{Answer, Reply, Report, Tool};
use crate::ledger::tests::setup::LISTEN_SECONDS;
use crate::model::state::State::{
    self, Dispatched, Failed, Pending, Queued, Reversed, Succeeded, Unknown,
};

impl Model {
    pub(super) fn record(&mut self, number: usize, answer: Answer) {
        let now = self.now;
        let call = self.call_mut(number);
        let said = match answer {
            Answer::NotSent => Failed,
            Answer::TimedOut => Unknown,
            Answer::Said(state, _) => state,
        };
        let is_challenge = matches!(answer, Answer::Said(Failed, _))
            && call.request.tool == Tool::PaidWrite
            && call.is_unsigned;
        if is_challenge && call.state == Dispatched && call.request.is_payment() {
            call.is_sent = false;
            self.note("x402: an approved hold fetches a challenge");
            return self.set(number, Queued, Basis::Upstream);
        }
        let state = match (said, call.state, call.basis) {
            (_, Dispatched, _) if answer == Answer::NotSent && call.approvals_needed > 0 => Queued,
            (_, Dispatched | Unknown, Basis::Upstream) => said,
            // Money that was given back turns out to have left.
            (Succeeded, Failed, Basis::Person | Basis::PersonAndProvider | Basis::Provider)
            | (Pending, Failed, Basis::Person) => said,
            _ => {
                if said == call.state && call.basis == Basis::Person {
                    call.basis = Basis::PersonAndProvider;
                }
                if said != Unknown {
                    call.awaited_until = None;
                }
                self.records += 1;
                // The answer comes too late to change the state, but may still describe an escrow.
                // Even a timeout enters in the escrow a capture that a person has settled.
                let is_step = matches!(self.calls[&number].request.tool, Tool::EscrowStep { .. });
                match answer {
                    Answer::Said(Succeeded | Pending | Unknown, figures) => {
                        self.update_escrow(number, figures)
                    }
                    Answer::TimedOut if is_step => self.update_escrow(number, None),
                    _ => {}
                }
                return;
            }
        };
        call.is_sent = answer != Answer::NotSent;
        call.awaited_until = (answer == Answer::TimedOut).then_some(now + LISTEN_SECONDS);
        self.set(number, state, Basis::Upstream);
        let Answer::Said(_, figures) = answer else {
            return;
        };
        let call = self.call_mut(number);
        call.has_status_tool = call.request.has_status_tool();
        if call.has_status_tool && matches!(state, Pending | Unknown) {
            call.schedule = Some(Schedule::first(now));
        }
        if is_challenge && !call.request.is_payment() {
            call.basis = Basis::Challenge;
        }
        self.update_escrow(number, figures);
    }

    pub(super) fn settle(&mut self, number: usize, state: State, person: &str) -> Reply {
        let now = self.now;
        let before = self.apply_deadlines(number);
        let call = self.call_mut(number);
        let is_allowed = match (before, state) {
            (_, Reversed) if matches!(call.request.tool, Tool::EscrowStep { .. }) => false,
            (Pending | Unknown, _) | (Succeeded, Reversed) => true,
            (Failed | Reversed, Succeeded) | (Succeeded, Failed) => call.basis == Basis::Person,
            _ => false,
        };
        if !is_allowed || person == call.request.agent {
            return Reply::No;
        }
        call.awaited_until.take_if(|until| now >= *until);
        self.set(number, state, Basis::Person);
        Reply::Yes
    }

    pub(super) fn settle_in_part(&mut self, number: usize, paid: i64, person: &str) -> Reply {
        let now = self.now;
        let state = self.apply_deadlines(number);
        let call = self.call_mut(number);
        let escrow = call.escrow.clone().unwrap_or_default();
        let is_allowed = call.is_divisible()
            && matches!(state, Pending | Unknown | Succeeded)
            && call.paid != Some(paid)
            && escrow.captured <= paid
            && paid + escrow.returned <= call.request.amount;
        if !is_allowed || person == call.request.agent {
            return Reply::No;
        }
        call.awaited_until.take_if(|until| now >= *until);
        self.set(number, Succeeded, Basis::Person);
        self.call_mut(number).paid = Some(paid);
        self.note("in part: settled by a person");
        Reply::Yes
    }

    pub(super) fn callback(&mut self, number: usize, report: Report) {
        self.records += 1;
        let Some(call) = self.calls.get(&number) else {
            return;
        };
        if !call.is_sent || call.state == Dispatched {
            return;
        }
        let is_success_of_other_amount =
            report.state == Succeeded && report.has_other_amount && call.request.is_payment();
        if call.has_status_tool && !is_success_of_other_amount {
            self.prompt_check(number, report.state);
        } else {
            self.report(number, report);
        }
    }

    pub(super) fn report(&mut self, number: usize, report: Report) {
        let call = self.call_mut(number);
        let has_other_amount = report.has_other_amount && call.request.is_payment();
        let (state, basis) = match (call.state, report.state, call.basis) {
            (.., Basis::Contradicted) => return,
            (settled, reported, Basis::Person | Basis::PersonAndProvider)
                if settled == reported =>
            {
                if call.basis == Basis::Person && report.is_signed && !has_other_amount {
                    call.basis = Basis::PersonAndProvider;
                    call.awaited_until = None;
                    self.records += 1;
                }
                return;
            }
            (Reversed, ..) | (Failed, Failed | Reversed, _) => return,
            _ if has_other_amount => (Unknown, Basis::Contradicted),
            (Succeeded, Succeeded, _) => return,
            (_, Failed | Reversed, _) if !report.is_signed => (Unknown, Basis::ReportedUnpaid),
            (Succeeded, Failed, _) => (Unknown, Basis::Contradicted),
            (_, reported, _) => (reported, Basis::Provider),
        };
        call.awaited_until = None;
        if has_other_amount {
            self.note("report: another amount");
        }
        self.set(number, state, basis);
    }
}
