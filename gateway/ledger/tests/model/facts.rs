//! The model of what an admission reads: balances, the mandate, totals and twins.
//!
//! `number` is the call that is being decided. If it is an approved hold, it is left out of every
//! sum.

use super::{Call, DAY, HOUR, Model, counts_as_spent};
use crate::ledger::tests::command::{Request, Tool};
use crate::ledger::tests::policy::{Input, Totals};
use crate::ledger::tests::setup::{AGENTS, Budgets, Limit, MANDATE_TOTAL};
use crate::model::budget::{Per, Window};
use crate::model::state::State::{
    self, Denied, Dispatched, Failed, Held, Pending, Queued, Reversed, Succeeded, Unknown,
};

fn account(payee: &str) -> &str {
    payee.split('/').next().unwrap()
}

/// A twin that was sent comes before one that was not, and then the latest.
fn most_serious<'a>(twins: impl Iterator<Item = &'a &'a Call>) -> Option<(usize, State)> {
    let twin = twins.max_by_key(|call| (call.is_sent, call.counted_at, call.number))?;
    Some((twin.number, twin.state))
}

impl Call {
    fn pays_the_same_as(&self, request: &Request) -> bool {
        self.request.is_payment()
            && request.is_payment()
            && (self.request.payee, self.request.amount) == (request.payee, request.amount)
    }

    /// Plain payments are alike by their money, whatever the tool. Other calls need the same tool.
    fn is_like(&self, request: &Request) -> bool {
        let is_plain =
            |request: &Request| matches!(request.tool, Tool::Transfer | Tool::OpenEscrow);
        if is_plain(&self.request) && is_plain(request) {
            self.request.agent == request.agent && self.pays_the_same_as(request)
        } else {
            self.has_arguments_of(request) && self.request.is_payment() == request.is_payment()
        }
    }

    fn moves_money(&self) -> bool {
        self.request.tool != Tool::PaidWrite || self.request.nonce.is_some()
    }

    fn is_twin_at(&self, second: i64) -> bool {
        let age = second - self.updated_at;
        match (self.state, self.moves_money()) {
            (Unknown, _) | (Held | Queued | Dispatched, true) => true,
            (Failed | Reversed, _) if self.awaited_until.is_some() => age < DAY,
            (Pending, true) => age < 7 * DAY,
            (Succeeded, true) => age < 600,
            (Denied, true) => age < DAY,
            // By a clock that is behind, the call has not been made yet.
            _ => second < self.created_at,
        }
    }
}

impl Model {
    fn others(&self, number: usize) -> impl Iterator<Item = &Call> {
        self.calls
            .values()
            .filter(move |call| call.number != number)
    }

    pub fn balance(
        &self,
        number: usize,
        agent: &str,
        limit: &Limit,
        budgets: &Budgets,
        now: i64,
    ) -> i64 {
        let window = |second: i64| match limit.window {
            Window::Hour => second / HOUR,
            Window::Day => (second + budgets.utc_offset_seconds) / DAY,
            _ => 0,
        };
        self.others(number)
            .filter(|call| limit.per == Per::All || call.request.agent == agent)
            .filter(|call| window(call.counted_at) == window(now))
            .map(Call::spent)
            .sum()
    }

    pub(super) fn fits_budgets(&self, number: usize, request: &Request, budgets: &Budgets) -> bool {
        let fits = |limit: &Limit| {
            self.balance(number, request.agent, limit, budgets, self.now) + request.amount
                <= limit.amount
        };
        !request.is_payment() || budgets.limits.iter().all(fits)
    }

    pub fn drawn_on_mandate(&self) -> i64 {
        self.calls
            .values()
            .filter(|call| call.is_within_mandate)
            .map(Call::spent)
            .sum()
    }

    /// The mandate names no tool, so it covers payments only, and not what a paid write does.
    pub(super) fn fits_mandate(&self, request: &Request) -> bool {
        request.agent == AGENTS[0]
            && request.is_payment()
            && request.tool != Tool::PaidWrite
            && self.drawn_on_mandate() + request.amount <= MANDATE_TOTAL
    }

    pub fn totals(&self, number: usize, request: &Request, budgets: &Budgets, now: i64) -> Totals {
        let midnight = now - (now + budgets.utc_offset_seconds) % DAY;
        let mut totals = Totals {
            agent_today_minor: 0,
            payee_today_minor: 0,
            payee_is_new: true,
            payee_is_new_today: true,
            payee_unreviewed_minor: 0,
            payee_was_denied: false,
            payments_last_minute: 0,
        };
        for call in self.others(number).filter(|call| call.request.is_payment()) {
            // A clock that is ahead can have counted a call in tomorrow. It counts today too.
            let is_todays = call.counted_at >= midnight;
            let spent_today = if is_todays { call.spent() } else { 0 };
            let is_own = call.request.agent == request.agent;
            if is_own {
                totals.agent_today_minor += spent_today;
                if now - call.created_at < 60 && !self.calls.contains_key(&number) {
                    totals.payments_last_minute += 1;
                }
            }
            if account(call.request.payee) == account(request.payee) {
                totals.payee_today_minor += spent_today;
                if call.approvals_needed < 2 {
                    totals.payee_unreviewed_minor += spent_today;
                }
                totals.payee_was_denied |=
                    is_own && call.state == Denied && now - call.updated_at < DAY;
            }
            if call.request.payee == request.payee && matches!(call.state, Pending | Succeeded) {
                totals.payee_is_new = false;
                totals.payee_is_new_today &= is_todays && call.approvals_needed == 0;
            }
        }
        totals
    }

    pub(super) fn policy_input(
        &mut self,
        number: usize,
        request: &Request,
        budgets: &Budgets,
    ) -> Input {
        let now = self.now;
        let hold = self.calls.get(&number);
        // A hold repeats a later call only if that call has been sent.
        let candidates = || {
            self.others(number)
                .filter(|call| call.number < number || call.is_sent)
        };
        // Approvers must learn of a twin that was paid while the hold waited, however long ago.
        let held_at = hold
            .filter(|hold| hold.moves_money())
            .map_or(now, |hold| hold.created_at);
        let is_twin = |call: &Call| {
            call.is_twin_at(if call.is_sent && counts_as_spent(call.state) {
                held_at
            } else {
                now
            })
        };
        let like: Vec<&Call> = candidates().filter(|call| call.is_like(request)).collect();
        let own: Vec<&Call> = like.iter().copied().filter(|call| is_twin(call)).collect();
        let has_reference = request.payee.contains('/');
        let is_recent = |call: &Call| {
            now - call.created_at < 30 * DAY
                || matches!(call.state, Held | Queued | Dispatched | Pending | Unknown)
        };
        let anothers: Vec<&Call> = candidates()
            .filter(|call| call.request.agent != request.agent && call.pays_the_same_as(request))
            .filter(|call| call.request.key == request.key || (has_reference && is_recent(call)))
            .filter(|call| counts_as_spent(call.state) || is_twin(call))
            .collect();
        let input = Input {
            own_twin: most_serious(own.iter()),
            has_twin_by_another_agent: !anothers.is_empty(),
            shown_twin: most_serious(own.iter().chain(&anothers)),
            repeats: like
                .iter()
                .filter(|call| now - call.created_at < HOUR)
                .count(),
            totals: request
                .is_payment()
                .then(|| self.totals(number, request, budgets, now)),
            has_mandate: hold.is_none() && self.fits_mandate(request),
            is_recheck: hold.is_some(),
        };
        if anothers.iter().any(|call| call.request.key != request.key) {
            self.note("twin: another agent's, by account reference");
        } else if input.has_twin_by_another_agent && !has_reference {
            self.note("twin: another agent's, by key");
        }
        if input.own_twin.is_some() {
            self.note("twin: the agent's own");
        }
        input
    }
}
