//! The model of admission: keys and nonces, then the policy, freezes and budgets.

use super::{Basis, Call, Model};
use crate::ledger::tests::command::{Reply, Request, Response, Tool};
use crate::ledger::tests::policy::{self, Input, Verdict};
use crate::ledger::tests::setup::Budgets;
use crate::model::reason::Code;
use crate::model::state::State::{Blocked, Cancelled, Denied, Dispatched, Expired, Held, Queued};

impl Call {
    pub fn has_arguments_of(&self, request: &Request) -> bool {
        let own = &self.request;
        (own.agent, own.tool, own.payee, own.amount)
            == (request.agent, request.tool, request.payee, request.amount)
    }

    fn is_repeated_by(&self, request: &Request) -> bool {
        self.has_arguments_of(request) && self.request.nonce.is_some() == request.nonce.is_some()
    }
}

impl Model {
    pub(super) fn ask(&mut self, number: usize, request: &Request, budgets: &Budgets) -> Response {
        if let Tool::EscrowStep { opening, .. } = request.tool
            && self
                .calls
                .get(&opening)
                .is_none_or(|call| call.escrow.is_none())
        {
            return Reply::No.into();
        }
        let response = self.admit(number, request, budgets);
        if matches!(response.reply, Reply::Refused(_) | Reply::Replay(..)) {
            self.records += 1;
        }
        response
    }

    pub(super) fn resume(
        &mut self,
        number: usize,
        request: &Request,
        budgets: &Budgets,
    ) -> Response {
        if request.nonce.is_some() {
            if self.calls[&number].state == Queued {
                self.note("x402: an approved hold awaits a signature");
            }
            return Reply::No.into();
        }
        let response = self.admit(number, request, budgets);
        match response.reply {
            // The call was challenged, and a paid one has taken its key.
            Reply::Replay(other, _) if other != number => self.records += 1,
            Reply::Refused(Code::Frozen) => self.note("freeze: an approved hold waits"),
            Reply::Refused(_) if self.calls[&number].state == Queued => {
                self.set(number, Blocked, Basis::Upstream)
            }
            _ => {}
        }
        response
    }

    fn admit(&mut self, number: usize, request: &Request, budgets: &Budgets) -> Response {
        let Some(earlier) = self.earlier_call(request) else {
            return self.decide(number, request, budgets);
        };
        let call = &self.calls[&earlier];
        let is_repeat = call.is_repeated_by(request);
        if !is_repeat
            && request
                .nonce
                .is_some_and(|nonce| call.nonces.contains(&nonce))
        {
            self.note("x402: nonce reused");
            return Reply::Refused(Code::PaymentReused).into();
        }
        let answers_challenge = call.basis == Basis::Challenge
            && request.nonce.is_some()
            && call.has_arguments_of(request);
        let lacks_payment = call.request.nonce.is_some()
            && request.nonce.is_none()
            && call.has_arguments_of(request);
        let state = self.apply_deadlines(earlier);
        if answers_challenge {
            let response = self.decide(number, request, budgets);
            if self.calls.contains_key(&number) {
                self.note("x402: a payment takes its challenge's key");
                self.call_mut(earlier).has_key = false;
            }
            response
        } else if !is_repeat && !lacks_payment {
            self.note("key: conflict");
            Reply::Refused(Code::IdempotencyConflict).into()
        } else if state == Queued && (earlier == number || request.nonce.is_some() || lacks_payment)
        {
            self.decide(earlier, request, budgets)
        } else {
            self.note("key: replayed");
            Reply::Replay(earlier, state).into()
        }
    }

    /// The call with the request's nonce, or the paid read that waits for it, or the one with its
    /// key.
    fn earlier_call(&mut self, request: &Request) -> Option<usize> {
        let by_nonce = self
            .numbers(|call| {
                request
                    .nonce
                    .is_some_and(|nonce| call.nonces.contains(&nonce))
            })
            .pop();
        if by_nonce.is_none() && request.tool == Tool::PaidRead {
            let waiting = self.numbers(|call| {
                call.is_waiting() && !call.has_expired(self.now) && call.is_repeated_by(request)
            });
            if let [hold] = waiting[..] {
                self.note("x402: a paid read finds its hold without a key");
                return Some(hold);
            }
        }
        let has_key = |call: &Call| {
            call.has_key && (call.request.agent, call.request.key) == (request.agent, request.key)
        };
        by_nonce.or_else(|| self.numbers(has_key).pop())
    }

    /// Decides on a new call, or on the approved hold that has this number.
    fn decide(&mut self, number: usize, request: &Request, budgets: &Budgets) -> Response {
        // A paid hold keeps its money and its twins while it fetches a challenge.
        let held = self.calls.get(&number).filter(|_| request.nonce.is_none());
        let counted = held.map_or(*request, |held| held.request);
        let mut input = self.policy_input(number, &counted, budgets);
        input.totals.take_if(|_| !request.is_payment());
        let verdict = policy::decide(request, &input);
        let reply = if verdict == Verdict::Block {
            self.note(if input.is_recheck {
                "policy: a total blocks an approved hold"
            } else {
                "policy: a total blocks a new call"
            });
            Reply::Refused(policy::BLOCKED)
        } else if self.is_frozen {
            Reply::Refused(Code::Frozen)
        } else if !self.fits_budgets(number, &counted, budgets) {
            self.note("budget: exhausted");
            Reply::Refused(Code::BudgetExhausted)
        } else {
            let people = if let Verdict::People(count) = verdict {
                count
            } else {
                0
            };
            if people == 2 && request.people < 2 {
                self.note("policy: a total asks for two people");
            }
            self.reserve(number, request, &input, people, budgets)
        };
        Response {
            reply,
            input: Some(input),
        }
    }

    fn reserve(
        &mut self,
        number: usize,
        request: &Request,
        input: &Input,
        people: u8,
        budgets: &Budgets,
    ) -> Reply {
        let fits_mandate = self.fits_mandate(request);
        let now = self.now;
        let mut call = self.calls.remove(&number).unwrap_or(Call {
            number,
            request: *request,
            state: Held,
            approvals_needed: people,
            voters: Vec::new(),
            people,
            needs_director: false,
            escrow: None,
            schedule: None,
            paid: None,
            basis: Basis::Upstream,
            has_key: true,
            nonces: Vec::new(),
            warned_of: None,
            created_at: now,
            updated_at: now,
            counted_at: now,
            awaited_until: None,
            is_sent: false,
            is_unsigned: false,
            is_within_mandate: false,
            has_status_tool: false,
        });
        call.needs_director |= request.needs_director();
        if people > call.people {
            self.note("policy: the recheck asks for another person");
            call.people = people;
        }
        if let Some((twin, state)) = input.shown_twin
            && !matches!(
                state,
                Held | Queued | Denied | Expired | Cancelled | Blocked
            )
            && call.warned_of != Some(twin)
        {
            if input.is_recheck {
                self.note("twin: newly sent, clears the votes");
            }
            call.warned_of = Some(twin);
            call.voters.clear();
        }
        if call.count_votes(budgets) {
            self.note("quorum: a voter has left the group before the sending");
        }
        if call.needs_director && call.has_enough_votes() {
            self.note("quorum: sent with a director's vote");
        }
        let is_sent = call.has_enough_votes();
        call.is_sent = is_sent;
        call.is_unsigned = request.nonce.is_none();
        call.counted_at = now;
        call.is_within_mandate |= fits_mandate;
        call.nonces.extend(request.nonce);
        self.calls.insert(number, call);
        let state = if is_sent { Dispatched } else { Held };
        if input.is_recheck {
            self.set(number, state, Basis::Upstream);
        } else {
            self.call_mut(number).state = state;
            self.records += 1;
        }
        if !is_sent {
            return Reply::Held(number);
        }
        if input.is_recheck && request.nonce.is_some() {
            self.note("x402: a new signature sends an approved hold");
        }
        Reply::Send(number)
    }
}
