//! What the promises say must happen. It shares no logic with the ledger and never reads the store:
//! it has a list of calls, and sums it afresh for every question.

use super::Answer;
use super::cast::{AGENTS, Budgets, HOLD_SECONDS, LEASE_SECONDS, Limit, MANDATE_TOTAL};
use crate::model::budget::{Per, Window};
use crate::model::state::State;
use crate::model::state::State::{
    Blocked, Dispatched, Expired, Failed, Held, Pending, Queued, Reversed, Succeeded, Unknown,
};

/// What whoever asked should hear.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reply {
    Send(usize),
    Yes,
    No,
    Replay(usize, State),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum DecidedBy {
    #[default]
    Upstream,
    Person,
    Provider,
    /// An unsigned callback says that it was not paid.
    Doubted,
    /// The provider has contradicted itself.
    Contradicted,
}

pub struct Known {
    pub agent: &'static str,
    pub key: u8,
    pub amount: i64,
    pub state: State,
    /// Zero under the mandate.
    pub people: u8,
    voters: Vec<&'static str>,
    counted_at: i64,
    expires_at: i64,
    is_sent: bool,
    is_within_mandate: bool,
    decided_by: DecidedBy,
}

#[derive(Default)]
pub struct Model {
    pub calls: Vec<Known>,
    pub is_frozen: bool,
    /// How many audit records there must be, beside those of reads.
    pub records: usize,
    pub moves: Vec<String>,
}

impl Known {
    fn holds_money(&self) -> bool {
        matches!(
            self.state,
            Held | Queued | Dispatched | Pending | Succeeded | Unknown
        )
    }
}

impl Model {
    pub fn spent(&self, agent: &str, limit: &Limit, utc_offset_seconds: i64, now: i64) -> i64 {
        let window = |at: i64| match limit.window {
            Window::Hour => at / 3600,
            Window::Day => (at + utc_offset_seconds) / 86_400,
            _ => 0,
        };
        let counts = |it: &&Known| {
            (limit.per == Per::All || it.agent == agent) && window(it.counted_at) == window(now)
        };
        self.calls
            .iter()
            .filter(|it| it.holds_money())
            .filter(counts)
            .map(|it| it.amount)
            .sum()
    }

    pub fn drawn_on_mandate(&self) -> i64 {
        self.calls
            .iter()
            .filter(|it| it.is_within_mandate && it.holds_money())
            .map(|it| it.amount)
            .sum()
    }

    fn fits_mandate(&self, agent: &str, amount: i64) -> bool {
        agent == AGENTS[0] && self.drawn_on_mandate() + amount <= MANDATE_TOTAL
    }

    fn may_spend(&self, agent: &str, amount: i64, budgets: &Budgets, now: i64) -> bool {
        let fits = |limit: &Limit| {
            self.spent(agent, limit, budgets.utc_offset_seconds, now) + amount <= limit.amount
        };
        budgets.limits.iter().all(fits)
    }

    fn set(&mut self, call: usize, state: State, decided_by: DecidedBy) {
        let known = &mut self.calls[call];
        self.moves.push(format!("{} → {state}", known.state));
        (known.state, known.decided_by) = (state, decided_by);
        self.records += 1;
    }

    fn confirm(&mut self, call: usize) {
        self.calls[call].decided_by = DecidedBy::Provider;
        self.records += 1;
    }

    /// Whoever looks at a call sees what time has made of it.
    fn look_at(&mut self, call: usize, now: i64) -> State {
        let known = &self.calls[call];
        match known.state {
            Held | Queued if now >= known.expires_at => {
                self.set(call, Expired, DecidedBy::Upstream)
            }
            Dispatched if now >= known.counted_at + LEASE_SECONDS => {
                self.set(call, Unknown, DecidedBy::Upstream)
            }
            _ => {}
        }
        self.calls[call].state
    }

    pub fn sweep(&mut self, now: i64) {
        (0..self.calls.len()).for_each(|call| _ = self.look_at(call, now));
    }

    /// The only node has started, so nobody is waiting for an answer.
    pub fn start_alone(&mut self) {
        for call in 0..self.calls.len() {
            if self.calls[call].state == Dispatched {
                self.set(call, Unknown, DecidedBy::Upstream);
            }
        }
    }

    pub fn ask(
        &mut self,
        agent: &'static str,
        key: u8,
        amount: i64,
        people: u8,
        budgets: &Budgets,
        now: i64,
    ) -> Reply {
        self.records += 1;
        if let Some(first) = self
            .calls
            .iter()
            .position(|it| (it.agent, it.key) == (agent, key))
        {
            let state = self.look_at(first, now);
            return if self.calls[first].amount == amount {
                Reply::Replay(first, state)
            } else {
                Reply::No
            };
        }
        if self.is_frozen || !self.may_spend(agent, amount, budgets, now) {
            return Reply::No;
        }
        let is_within_mandate = self.fits_mandate(agent, amount);
        let is_sent = people == 0 && is_within_mandate;
        let (state, people) = if is_sent {
            (Dispatched, 0)
        } else {
            (Held, people.max(1))
        };
        let (voters, expires_at, decided_by) =
            (Vec::new(), now + HOLD_SECONDS, DecidedBy::Upstream);
        self.calls.push(Known {
            agent,
            key,
            amount,
            state,
            people,
            voters,
            counted_at: now,
            expires_at,
            is_sent,
            is_within_mandate,
            decided_by,
        });
        if is_sent {
            Reply::Send(self.calls.len() - 1)
        } else {
            Reply::Yes
        }
    }

    pub fn approve(&mut self, call: usize, person: &'static str, now: i64) -> Reply {
        let (state, known) = (self.look_at(call, now), &mut self.calls[call]);
        if state != Held || person == known.agent || known.voters.contains(&person) {
            return Reply::No;
        }
        known.voters.push(person);
        let state = if known.voters.len() == usize::from(known.people) {
            Queued
        } else {
            Held
        };
        self.set(call, state, DecidedBy::Upstream);
        Reply::Yes
    }

    /// A denial, or with `by`, a cancellation.
    pub fn close(&mut self, call: usize, by: Option<&str>, now: i64) -> Reply {
        match (self.look_at(call, now), by) {
            (_, Some(agent)) if agent != self.calls[call].agent => return Reply::No,
            (State::Cancelled, Some(_)) => {}
            (Held | Queued, Some(_)) => self.set(call, State::Cancelled, DecidedBy::Upstream),
            (Held | Queued, None) => self.set(call, State::Denied, DecidedBy::Upstream),
            _ => return Reply::No,
        }
        Reply::Yes
    }

    pub fn resume(&mut self, call: usize, budgets: &Budgets, now: i64) -> Reply {
        let state = self.look_at(call, now);
        if state != Queued {
            return Reply::Replay(call, state);
        }
        if self.is_frozen {
            return Reply::No;
        }
        // Its own reservation makes way for it.
        let amount = std::mem::take(&mut self.calls[call].amount);
        let may_go = self.may_spend(self.calls[call].agent, amount, budgets, now);
        let fits_mandate = self.fits_mandate(self.calls[call].agent, amount);
        let known = &mut self.calls[call];
        known.is_within_mandate |= may_go && fits_mandate;
        (known.amount, known.counted_at, known.is_sent) = (amount, now, may_go);
        self.set(
            call,
            if may_go { Dispatched } else { Blocked },
            DecidedBy::Upstream,
        );
        if may_go { Reply::Send(call) } else { Reply::No }
    }

    pub fn record(&mut self, call: usize, answer: Answer) {
        let known = &mut self.calls[call];
        let is_open = matches!(
            (known.state, known.decided_by),
            (Dispatched | Unknown, DecidedBy::Upstream)
        );
        let state = match (answer, known.state, known.decided_by) {
            (Answer::NotSent, Dispatched, _) if known.people > 0 => Queued,
            (Answer::NotSent, ..) if is_open => Failed,
            (Answer::TimedOut, ..) if is_open => Unknown,
            (Answer::Said(state), ..) if is_open => state,
            // Money that was given back turns out to have left.
            (Answer::Said(Succeeded), Failed, DecidedBy::Person | DecidedBy::Provider) => Succeeded,
            (Answer::Said(Pending), Failed, DecidedBy::Person) => Pending,
            // The upstream confirms what a person found.
            (Answer::Said(state), settled, DecidedBy::Person) if state == settled => {
                return self.confirm(call);
            }
            (Answer::NotSent, Failed, DecidedBy::Person) => return self.confirm(call),
            _ => return self.records += 1,
        };
        known.is_sent = answer != Answer::NotSent;
        self.set(call, state, DecidedBy::Upstream);
    }

    pub fn settle(&mut self, call: usize, state: State, person: &str, now: i64) -> Reply {
        let is_open = match (self.look_at(call, now), state) {
            (Pending | Unknown, _) | (Succeeded, Reversed) => true,
            (Failed | Reversed, Succeeded) | (Succeeded, Failed) => {
                self.calls[call].decided_by == DecidedBy::Person
            }
            _ => false,
        };
        if !is_open || person == self.calls[call].agent {
            return Reply::No;
        }
        self.set(call, state, DecidedBy::Person);
        Reply::Yes
    }

    pub fn report(&mut self, call: usize, reported: State, is_signed: bool) {
        let known = &self.calls[call];
        match (known.state, reported) {
            _ if !known.is_sent || known.decided_by == DecidedBy::Contradicted => {}
            (settled, _)
                if settled == reported && known.decided_by == DecidedBy::Person && is_signed =>
            {
                self.confirm(call)
            }
            (Pending | Unknown | Failed, Succeeded) => {
                self.set(call, Succeeded, DecidedBy::Provider)
            }
            (_, Succeeded) => {}
            (Pending | Unknown | Succeeded, _) if !is_signed => {
                self.set(call, Unknown, DecidedBy::Doubted)
            }
            (Succeeded, Failed) => self.set(call, Unknown, DecidedBy::Contradicted),
            (Pending | Unknown | Succeeded, _) => self.set(call, reported, DecidedBy::Provider),
            _ => {}
        }
    }
}
