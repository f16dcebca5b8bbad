//! The ledger's record of one side-effect call.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rmcp::model::CallToolResult;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use crate::audit::{self, Event};
use crate::auth::{Caller, Identity};
use crate::budget::{Entry, Kind, Spender};
use crate::clock::after;
use crate::digest::digest;
use crate::effect::Effect;
use crate::money::Cost;
use crate::payment::{Direction, Payment};
use crate::reason::Reason;
use crate::run::RunId;
use crate::state::State;

const TWIN_AFTER_ACCEPTANCE: Duration = Duration::from_secs(10 * 60);
const TWIN_AFTER_DENIAL: Duration = Duration::from_secs(24 * 3600);
pub(super) const REPEAT_WINDOW: Duration = Duration::from_secs(3600);

/// Exactly what an agent asked for, in canonical form. This is what an approval is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    pub id: Uuid,
    pub caller: Arc<Caller>,
    /// Reads have none.
    pub key: Option<String>,
    pub run: Option<RunId>,
    /// The tool's name as agents see it.
    pub name: String,
    pub upstream: String,
    /// The upstream's own name for the tool.
    pub tool: String,
    /// Digest of the tool's pinned definition.
    pub definition: String,
    pub has_manifest: bool,
    pub effect: Effect,
    /// As forwarded, except that secret values are replaced.
    pub arguments: Map<String, Value>,
    /// The arguments that hold personal data.
    pub personal: Vec<String>,
    pub payment: Option<Payment>,
    pub cost: Cost,
}

impl Intent {
    pub fn agent(&self) -> &Identity {
        &self.caller.id
    }

    /// Whether a repeated key is being used for the same call.
    pub fn asks_the_same_as(&self, other: &Self) -> bool {
        (&self.upstream, &self.tool, &self.arguments) == (&other.upstream, &other.tool, &other.arguments)
    }

    /// Equal for calls that would do the same thing: the same money between the same parties
    /// by any tool, or where no money is metered, the same tool and arguments.
    pub fn likeness(&self) -> String {
        let agent = self.agent().as_str();
        let mut likeness = match &self.payment {
            Some(Payment { amount, payee, direction }) => {
                digest([agent, direction.into(), payee.as_str(), &amount.to_string()])
            }
            None => digest([agent, &self.upstream, &self.tool, &Value::from(self.arguments.clone()).to_string()]),
        };
        likeness.truncate(32);
        likeness
    }

    pub fn spender(&self) -> Spender {
        Spender {
            agent: self.agent().clone(),
            upstream: self.upstream.clone(),
            payee: self.payment.as_ref().map(|payment| payment.payee.clone()),
            run: self.run.clone(),
        }
    }

    /// What this call draws from budgets if it is counted at `at`: its money, then its cost.
    pub fn entries(&self, at: Timestamp) -> Vec<Entry> {
        let money = self.payment.as_ref().map(|payment| match payment.direction {
            Direction::Out => (Kind::Pay, payment.amount),
            Direction::In => (Kind::Collect, payment.amount),
        });
        let cost = (!self.cost.is_free()).then(|| (Kind::Cost, self.cost.as_money()));
        (money.into_iter().chain(cost))
            .map(|(kind, amount)| Entry {
                call: self.id,
                counted_at: at,
                kind,
                amount: amount.amount_minor,
                currency: amount.currency.to_string(),
                spender: self.spender(),
            })
            .collect()
    }

    pub fn subject(&self) -> audit::Subject {
        audit::Subject {
            id: self.id,
            agent: Some(self.agent().clone()),
            run: self.run.clone(),
            upstream: Some(self.upstream.clone()),
            tool: Some(self.tool.clone()),
            effect: Some(self.effect),
            amount: self.payment.as_ref().map(|payment| payment.amount),
            payee: self.payment.as_ref().map(|payment| payment.payee.clone()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    pub by: Identity,
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub approvals_needed: u8,
    pub votes: Vec<Vote>,
    pub expires_at: Timestamp,
    /// Why people were asked. It stays after the call has moved on.
    pub reasons: Vec<Reason>,
    /// The likely duplicate that approvers were warned of.
    pub twin: Option<Uuid>,
}

impl Hold {
    pub fn is_approved(&self) -> bool {
        self.votes.len() >= self.approvals_needed.into()
    }
}

/// A person's word on how a call ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settlement {
    pub by: Identity,
    pub at: Timestamp,
    pub note: String,
    /// `Pending` or `Unknown`.
    pub was: State,
}

/// Values of secret arguments. They are kept only while a hold may still need to send them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SecretArguments(pub Map<String, Value>);

impl std::fmt::Debug for SecretArguments {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub intent: Arc<Intent>,
    pub secrets: SecretArguments,
    pub state: State,
    /// Why it is in this state.
    pub reasons: Vec<Reason>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub hold: Option<Hold>,
    pub mandate: Option<Uuid>,
    /// The time whose budget windows its money and cost count in.
    pub counted_at: Timestamp,
    /// While dispatched: until when nobody else may decide its outcome.
    pub lease_ends_at: Option<Timestamp>,
    /// Whether the upstream may have received it, and so whether its cost stands.
    pub sent: bool,
    pub result: Option<CallToolResult>,
    /// The provider's own name for the payment.
    pub reference: Option<String>,
    pub settlement: Option<Settlement>,
}

impl Call {
    pub fn id(&self) -> Uuid {
        self.intent.id
    }

    /// When time alone will change this call's state.
    pub fn due_at(&self) -> Option<Timestamp> {
        match self.state {
            State::Held | State::Queued => self.hold.as_ref().map(|hold| hold.expires_at),
            State::Dispatched => self.lease_ends_at,
            _ => None,
        }
    }

    /// Until when a call of the same likeness under a new key is a likely duplicate of this one.
    pub fn twin_until(&self) -> Timestamp {
        match self.state {
            State::Unknown => Timestamp::MAX,
            // Repeating an unmetered write is ordinary, unless the first one's fate is unknown.
            _ if self.intent.payment.is_none() => self.created_at,
            State::Held | State::Queued | State::Dispatched => Timestamp::MAX,
            State::Pending | State::Succeeded => after(self.updated_at, TWIN_AFTER_ACCEPTANCE),
            State::Denied => after(self.updated_at, TWIN_AFTER_DENIAL),
            State::Expired | State::Cancelled | State::Blocked | State::Failed | State::Reversed => self.created_at,
        }
    }

    /// Until when this call is part of the history of calls like it.
    pub fn remembered_until(&self) -> Timestamp {
        self.twin_until().max(after(self.created_at, REPEAT_WINDOW))
    }

    /// The entries that should stand for this call in its present state.
    pub(super) fn standing_entries(&self) -> Vec<Entry> {
        let mut entries = self.intent.entries(self.counted_at);
        entries.retain(|entry| self.state.keeps_money() || (entry.kind == Kind::Cost && self.sent));
        entries
    }

    /// What this call has taken from its mandate's total.
    pub(super) fn mandate_draw_minor(&self) -> i64 {
        match &self.intent.payment {
            Some(Payment { amount, direction: Direction::Out, .. }) if self.state.keeps_money() => amount.amount_minor,
            _ => 0,
        }
    }

    pub(super) fn moved_to(&self, state: State, reasons: Vec<Reason>, now: Timestamp) -> Self {
        let mut next = Self { state, reasons, updated_at: now, lease_ends_at: None, ..self.clone() };
        if !state.is_waiting() && state != State::Dispatched {
            next.secrets = SecretArguments::default();
        }
        next
    }

    pub(super) fn event(&self, kind: audit::Kind, now: Timestamp) -> Event {
        Event::new(kind, now).about(self.intent.subject(), self.state).because(&self.reasons)
    }
}
