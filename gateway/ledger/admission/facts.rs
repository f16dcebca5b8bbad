//! What the ledger knows that bears on a call: its key, its twins and its mandate.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use super::duplicates::{Duplicates, MAX_LIKE_CALLS, Twin, most_serious};
use super::totals::Totals;
use crate::ledger::batches::BatchFacts;
use crate::ledger::payees::names::NameFacts;
use crate::ledger::{Call, CommandResult, Coverage, Intent, Ledger, Refusal, Stored, Substate, Tx};
use crate::model::audit;
use crate::model::caller::Identity;
use crate::model::mandate::Terms;
use crate::model::payment::Payment;
use crate::model::reason::Code;
use crate::model::state::State;

/// Policies see this as `input.history`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct History {
    /// A call that this one likely duplicates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub twin: Option<Twin>,
    /// Another agent has asked for what looks like the same payment. Nothing more of that call is
    /// told.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub twin_by_another_agent: bool,
    /// An earlier item of the same list is the same payment.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub twin_in_list: bool,
    /// How many calls like this one were taken in during the past hour.
    pub repeats: usize,
    #[serde(flatten)]
    pub totals: Option<Totals>,
    #[serde(flatten)]
    pub name: NameFacts,
}

impl History {
    /// That of a call, and those of its `items` if it is a list.
    fn of(
        items: &[Payment],
        duplicates: Vec<Duplicates>,
        totals: Vec<Totals>,
    ) -> (Self, Vec<Self>) {
        let (mut totals, mut listed) = (totals.into_iter(), BTreeSet::new());
        let mut each = duplicates
            .into_iter()
            .enumerate()
            .map(|(index, found)| Self {
                twin: found.own,
                twin_by_another_agent: found.anothers.is_some(),
                twin_in_list: (items.get(index)).is_some_and(|item| {
                    !listed.insert((&item.payee, item.without_fees().amount_minor))
                }),
                repeats: found.repeats,
                totals: totals.next(),
                name: NameFacts::default(),
            });
        if items.is_empty() {
            return (each.next().unwrap_or_default(), Vec::new());
        }
        let each: Vec<Self> = each.collect();
        let first = each.first().and_then(|first| first.totals.as_ref());
        let whole = Self {
            totals: first.map(Totals::without_payee),
            ..Self::default()
        };
        (whole, each)
    }

    /// The same, for a payment or a list in a ledger that is empty.
    pub fn of_first_call(items: &[Payment]) -> (Self, Vec<Self>) {
        let mut totals = vec![Totals::of_empty_ledger(); items.len().max(1)];
        Totals::add_earlier_items(&mut totals, items);
        let duplicates = totals.iter().map(|_| Duplicates::default()).collect();
        Self::of(items, duplicates, totals)
    }
}

/// Everything that a plan may depend on and that another call may change.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// For a list: that of its total, which has no payee and no twin.
    pub history: History,
    /// The history of each item of a list, which includes the items before it.
    pub items: Vec<History>,
    /// The twin that approvers are warned of, whichever agent's it is.
    pub twin: Option<Twin>,
    /// For a row: the batch that it is in.
    pub batch: Option<BatchFacts>,
    pub coverage: Coverage,
    /// The call is an approved hold, and so goes on its votes.
    pub is_recheck: bool,
    /// The call has waited for a deferral.
    pub was_deferred: bool,
    /// It was deferred with no hold, and its upstream's endpoint or settings have changed since.
    pub was_cleared_for_another_endpoint: bool,
    /// The store was recently rolled back, so finding no call under this key does not show that
    /// there was none.
    pub key_may_be_lost: bool,
}

impl Facts {
    /// The mandate that may stand in for a person.
    pub fn mandate(&self) -> Option<&Terms> {
        self.coverage.terms().filter(|_| !self.is_recheck)
    }
}

pub enum Lookup {
    Open {
        facts: Box<Facts>,
        /// The hold that this call would send.
        approved: Option<Box<Call>>,
        /// A call that did nothing, whose key this one would take over.
        supersedes: Option<Uuid>,
    },
    /// An earlier call is the answer.
    Replay(Box<Call>),
    /// The key or the signature belongs to a call that asked for something else.
    Conflict(Refusal),
}

impl Ledger {
    pub fn call_by_key(
        &self,
        tx: &mut dyn Tx,
        agent: &Identity,
        key: &str,
        now: Timestamp,
    ) -> Stored<Option<Call>> {
        tx.call_by_key(agent, key)?
            .map(|call| self.apply_deadlines(tx, call, now))
            .transpose()
    }

    pub fn look_up(&self, tx: &mut dyn Tx, intent: &Intent, now: Timestamp) -> Stored<Lookup> {
        let earlier = match self.earlier_call(tx, intent, now)? {
            Ok(earlier) => earlier,
            Err(reason) => return Ok(Lookup::Conflict(reason.into())),
        };
        let (approved, supersedes) = match earlier {
            None => (None, None),
            Some(call)
                if call.is_approved_hold_for(intent) && call.deferred_until(now).is_some() =>
            {
                return Ok(Lookup::Replay(Box::new(call)));
            }
            Some(call) if call.is_approved_hold_for(intent) => (Some(Box::new(call)), None),
            // This is the recheck of a hold that another task has sent or closed. No agent repeated
            // it, so nothing is audited.
            Some(call) if call.id() == intent.id => return Ok(Lookup::Replay(Box::new(call))),
            Some(call) if call.yields_key_to(intent) => (None, Some(call.id())),
            Some(call)
                if call.intent.asks_the_same_as(intent) || call.is_repeated_unpaid_by(intent) =>
            {
                self.audit_or_count(tx, &call.event(audit::Kind::Replayed, now), now)?;
                return Ok(Lookup::Replay(Box::new(call)));
            }
            Some(call) => return Ok(Lookup::Conflict(Refusal::conflict_with(&call))),
        };
        if approved
            .as_ref()
            .is_some_and(|hold| hold.is_described_otherwise_by(intent))
        {
            let reason = Code::CallChanged
                .because("The tool or its settings changed after this call was held. Cancel it, and ask anew.");
            return Ok(Lookup::Conflict(reason.into()));
        }
        let hold = approved.as_deref();
        // The hold keeps its payment while a challenge is fetched, and so its twins and mandate.
        let unpaid_hold = hold.filter(|hold| hold.is_repeated_unpaid_by(intent));
        let paid = unpaid_hold.map_or(intent, |hold| &hold.intent);
        let duplicates = self.duplicates(tx, paid, hold, now)?;
        let twins = duplicates.iter().flat_map(|found| &found.most_serious);
        let twin = most_serious(twins).map(|call| Twin::of(call));
        let totals = self.totals(tx, intent, hold, now)?;
        let (history, items) = History::of(&intent.items, duplicates, totals);
        let batch = match hold.and(intent.row_of.as_ref()) {
            Some(row_of) => tx.call(row_of.batch)?,
            None => None,
        };
        let mut facts = Facts {
            batch: batch.as_ref().and_then(Call::batch).map(BatchFacts::from),
            history,
            items,
            twin,
            coverage: match hold {
                // People approve every batch. Its rows draw on a mandate when they are sent.
                None if intent.batch.is_some() || intent.row_of.is_some() => Coverage::None,
                // Nobody approved this deferred call, so it needs its mandate still.
                Some(deferred) if deferred.hold.is_none() => Coverage::of(tx, paid, hold, now)?,
                Some(hold) if hold.mandate.is_some() || unpaid_hold.is_some() => Coverage::None,
                _ => Coverage::of(tx, intent, None, now)?,
            },
            is_recheck: hold.is_some_and(|call| call.hold.is_some()),
            was_deferred: hold.is_some_and(|call| call.deferral.is_some()),
            was_cleared_for_another_endpoint: hold
                .is_some_and(|call| call.hold.is_none() && call.intent.endpoint != intent.endpoint),
            key_may_be_lost: self.was_recently_rolled_back(tx, now)?,
        };
        facts.add_names(tx, intent, now)?;
        Ok(Lookup::Open {
            facts: Box::new(facts),
            approved,
            supersedes,
        })
    }

    /// The approved call that this new request would send, by bringing its signature or fetching the
    /// challenge to sign.
    pub fn hold_sent_by(
        &self,
        tx: &mut dyn Tx,
        intent: &Intent,
        now: Timestamp,
    ) -> Stored<Option<Call>> {
        let earlier = self.earlier_call(tx, intent, now)?.ok().flatten();
        Ok(earlier.filter(|call| call.id() != intent.id && call.is_approved_hold_for(intent)))
    }

    /// The call that has this one's signature, or else its key.
    fn earlier_call(
        &self,
        tx: &mut dyn Tx,
        intent: &Intent,
        now: Timestamp,
    ) -> CommandResult<Option<Call>> {
        let signed_before = match &intent.x402 {
            Some(terms) => tx.calls_by_reference(&terms.nonce)?.pop(),
            None => None,
        };
        let Some(call) = signed_before else {
            return self.repeated_by(tx, intent, now).map(Ok);
        };
        if call.intent.agent() != intent.agent() || !call.intent.asks_the_same_as(intent) {
            let message = "This payment was already attached to another call.";
            return Ok(Err(Code::PaymentReused.because(message)));
        }
        Ok(Ok(Some(self.apply_deadlines(tx, call, now)?)))
    }

    /// The call under this one's key. A paid read has no key that outlasts its signature, so it
    /// repeats whichever waiting call asks the same.
    fn repeated_by(
        &self,
        tx: &mut dyn Tx,
        intent: &Intent,
        now: Timestamp,
    ) -> Stored<Option<Call>> {
        if intent.x402.as_ref().is_some_and(|terms| terms.is_keyless) {
            let mut like = tx.calls_with_fingerprint(&intent.fingerprint(), now, MAX_LIKE_CALLS)?;
            like.retain(|call| {
                call.state.is_waiting()
                    && call.due_at() > Some(now)
                    && call.intent.asks_the_same_as(intent)
            });
            if let Some(waiting) = like.pop() {
                return Ok(Some(waiting));
            }
        }
        intent.key.as_ref().map_or(Ok(None), |key| {
            self.call_by_key(tx, intent.agent(), key, now)
        })
    }
}

impl Call {
    /// Whether this is an approved hold, and `intent` is its recheck, brings its signature, or
    /// fetches the challenge to sign.
    fn is_approved_hold_for(&self, intent: &Intent) -> bool {
        let brings_signature = intent.x402.is_some() && self.intent.asks_the_same_as(intent);
        self.state == State::Queued
            && (self.id() == intent.id || brings_signature || self.is_repeated_unpaid_by(intent))
    }

    /// Whether the configuration now makes something else of the request for this approved hold.
    fn is_described_otherwise_by(&self, intent: &Intent) -> bool {
        let held = &self.intent;
        let has_become_real = held.is_simulated && !intent.is_simulated;
        let is_other_money = match self.is_repeated_unpaid_by(intent) {
            // Only the price is reserved.
            true => intent.amount().is_some() || (has_become_real && intent.is_unmetered),
            false => has_become_real,
        };
        is_other_money
            || (&held.definition, &held.case, &held.json_arguments)
                != (&intent.definition, &intent.case, &intent.json_arguments)
    }

    /// Whether `intent` is this paid write without its payment. A wallet starts every attempt so,
    /// and signs only what it is then challenged for. A challenge can expire before people have
    /// decided, so an approved write is sent unpaid to fetch a new one, and `Ledger::record` queues
    /// it again.
    fn is_repeated_unpaid_by(&self, intent: &Intent) -> bool {
        self.intent.is_paid_write()
            && intent.x402.is_none()
            && self.intent.calls_the_same_as(intent)
    }

    /// Two failures leave their key to the attempt that follows from them: a rail that could not
    /// be reached, and an x402 challenge.
    fn yields_key_to(&self, intent: &Intent) -> bool {
        let was_challenged = self.is(Substate::PaymentRequired) && intent.x402.is_some();
        (was_challenged && self.intent.calls_the_same_as(intent))
            || (self.may_fail_over() && intent.is_neutral && self.intent.asks_the_same_as(intent))
    }

    /// An approval is for one rail, so a call that people saw never changes it.
    pub fn may_fail_over(&self) -> bool {
        self.intent.is_neutral && self.state == State::Failed && !self.sent && self.hold.is_none()
    }
}
