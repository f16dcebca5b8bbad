//! What the promises say must happen. The model shares no logic with the ledger and never reads the
//! store: it has a list of calls, and searches or sums it afresh for every question.

mod admission;
mod escrow;
mod facts;
mod holds;
mod settlement;
mod status_checks;

use std::collections::BTreeMap;

use super::command::{Command, Reply, Request, Response, Tool};
use super::setup::{Budgets, LEASE_SECONDS, number};
use crate::model::state::State::{
    self, Dispatched, Expired, Held, Pending, Queued, Succeeded, Unknown,
};

use escrow::Escrow;
pub use status_checks::Schedule;

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

/// On whose authority a call is in its state.
#[derive(Clone, Copy, PartialEq)]
enum Basis {
    /// The gateway's, or the upstream's answer.
    Upstream,
    /// The upstream's x402 challenge.
    Challenge,
    Person,
    PersonAndProvider,
    Provider,
    /// An unsigned callback says that it was not paid.
    ReportedUnpaid,
    /// The provider has contradicted the call or itself.
    Contradicted,
}

#[derive(Clone, PartialEq)]
pub struct Call {
    pub number: usize,
    pub request: Request,
    pub state: State,
    /// Zero if it was never held.
    pub approvals_needed: u8,
    pub voters: Vec<&'static str>,
    /// The most that the policy has asked for of its team's approvers.
    people: u8,
    needs_director: bool,
    pub escrow: Option<Escrow>,
    pub schedule: Option<Schedule>,
    /// What a person said that its payee took.
    paid: Option<i64>,
    basis: Basis,
    has_key: bool,
    /// Every nonce that it was admitted with.
    nonces: Vec<usize>,
    /// The sent twin that its approvers were warned of.
    warned_of: Option<usize>,
    created_at: i64,
    updated_at: i64,
    counted_at: i64,
    awaited_until: Option<i64>,
    is_sent: bool,
    /// It is a paid write that was last sent without a signature, to fetch a challenge.
    is_unsigned: bool,
    is_within_mandate: bool,
    has_status_tool: bool,
}

#[derive(Clone, Default)]
pub struct Model {
    pub calls: BTreeMap<usize, Call>,
    /// How many audit records there must be, beside those of reads.
    pub records: usize,
    /// The changes of state and the hard cases met since the world last collected them.
    pub reached: Vec<String>,
    is_frozen: bool,
    /// The clock of the node that runs the current command, in seconds.
    now: i64,
}

fn counts_as_spent(state: State) -> bool {
    matches!(
        state,
        Held | Queued | Dispatched | Pending | Succeeded | Unknown
    )
}

impl Call {
    pub fn spent(&self) -> i64 {
        if !self.request.is_payment() || !counts_as_spent(self.state) {
            return 0;
        }
        let escrow = self.escrow.clone().unwrap_or_default();
        let freed_by_hand = self
            .paid
            .map_or(0, |paid| self.request.amount - paid.max(escrow.captured));
        // The same money returns once, whether a person or the upstream says so first.
        self.request.amount - escrow.returned.max(freed_by_hand)
    }

    /// In the simulation, a paid read is an `upto` payment.
    pub fn is_divisible(&self) -> bool {
        self.escrow.is_some() || self.request.tool == Tool::PaidRead
    }

    /// The request as its upstream last received it.
    pub fn as_sent(&self) -> Request {
        Request {
            nonce: self.request.nonce.filter(|_| !self.is_unsigned),
            ..self.request
        }
    }

    pub fn needs_signature(&self) -> bool {
        (self.state == Queued && self.request.nonce.is_some())
            || (self.basis == Basis::Challenge && self.has_key)
    }
}

impl Model {
    pub fn apply(&mut self, command: &Command, budgets: &Budgets, now: i64) -> Response {
        self.now = now;
        let mut reply = Reply::Yes;
        match *command {
            Command::Ask(call, request) => return self.ask(call, &request, budgets),
            // The command that would have made the call failed, earlier in the batch.
            Command::Resume(call, _)
            | Command::Approve(call, _)
            | Command::Deny(call)
            | Command::Cancel(call, _)
            | Command::Settle(call, ..)
            | Command::SettleInPart(call, ..)
                if !self.calls.contains_key(&call) =>
            {
                reply = Reply::No
            }
            Command::Resume(call, request) => return self.resume(call, &request, budgets),
            Command::Approve(call, person) => reply = self.approve(call, person, budgets),
            Command::Settle(call, _, person) | Command::SettleInPart(call, _, person)
                if !budgets.is_in_team_of(self.calls[&call].request.agent, person) =>
            {
                self.apply_deadlines(call);
                reply = Reply::No
            }
            Command::Deny(call) => reply = self.deny(call),
            Command::Cancel(call, agent) => reply = self.cancel(call, agent),
            Command::Record(ref flight, _) if flight.is_recorded => {}
            Command::Record(ref flight, answer) => self.record(flight.call, answer),
            Command::Settle(call, state, person) => reply = self.settle(call, state, person),
            Command::SettleInPart(call, paid, person) => {
                reply = self.settle_in_part(call, paid, person)
            }
            Command::ClaimPoll => {}
            Command::Polled(call, amount, figures) => self.polled(call, amount, figures),
            Command::Callback(call, report) => self.callback(call, report),
            Command::ClaimChecks => reply = self.claim_checks(),
            Command::Checked(ref claim, _, report, figures) => {
                self.checked(number(claim.stored.id()), claim.schedule, report, figures);
            }
            Command::Unfreeze if !self.is_frozen => reply = Reply::No,
            Command::Freeze | Command::Unfreeze => {
                self.is_frozen = matches!(command, Command::Freeze);
                self.records += 1;
            }
            Command::Sweep => {
                for call in self.numbers(|_| true) {
                    self.apply_deadlines(call);
                }
            }
            // When the only node starts, nobody is waiting for an answer.
            Command::Start { is_alone } => {
                for call in self.numbers(|call| is_alone && call.state == Dispatched) {
                    self.set(call, Unknown, Basis::Upstream);
                }
            }
        }
        reply.into()
    }

    pub fn numbers(&self, is_wanted: impl Fn(&Call) -> bool) -> Vec<usize> {
        let wanted = self.calls.values().filter(|call| is_wanted(call));
        wanted.map(|call| call.number).collect()
    }

    pub fn note(&mut self, situation: &str) {
        self.reached.push(situation.to_owned());
    }

    fn call_mut(&mut self, number: usize) -> &mut Call {
        self.calls.get_mut(&number).unwrap()
    }

    /// Changes a call's state, which ends its status checks and takes one audit record.
    fn set(&mut self, number: usize, state: State, basis: Basis) {
        let call = self.calls.get_mut(&number).unwrap();
        self.reached.push(format!("{} → {state}", call.state));
        call.state = state;
        call.basis = basis;
        call.updated_at = self.now;
        call.schedule = None;
        call.paid = None;
        self.records += 1;
    }

    /// Ends a hold or a lease whose time has passed, and returns the call's state.
    fn apply_deadlines(&mut self, number: usize) -> State {
        let call = &self.calls[&number];
        if call.is_waiting() && call.has_expired(self.now) {
            self.set(number, Expired, Basis::Upstream);
        } else if call.state == Dispatched && self.now >= call.counted_at + LEASE_SECONDS {
            self.set(number, Unknown, Basis::Upstream);
        }
        self.calls[&number].state
    }
}
