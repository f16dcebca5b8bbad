//! The audit log: every decision as a record, each chained to the one before by a hash.

mod abridge;

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use uuid::Uuid;

use super::caller::Identity;
use super::effect::Effect;
use super::finding::Fired;
use super::mask::pseudonym;
use super::money::Money;
use super::payee::Payee;
use super::reason::Reason;
use super::run::RunId;
use super::state::{Decision, State};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Kind {
    Started,
    /// An aggregate count of rejected requests, which are too cheap to send to get a record each.
    TurnedAway,
    Refused,
    Read,
    Held,
    Voted,
    /// Rows were taken out of a held batch, which cleared its votes.
    Struck,
    /// A row of an approved batch became a call of its own.
    Released,
    /// A rule put off sending the call until a time.
    Deferred,
    Dispatched,
    Outcome,
    Replayed,
    /// A hold ended without being sent: denied, cancelled, expired or blocked.
    Closed,
    Settled,
    /// Providers' reports cannot settle a call, so a person must.
    HandedOver,
    Callback,
    /// An escrow was opened, or its balance changed.
    Escrow,
    /// A provider's statement was reconciled, with a result that is new.
    StatementImported,
    StatementConfirmed,
    RunCutOff,
    MandateCreated,
    MandateRevoked,
    /// A person marked payees as known.
    PayeesImported,
    PayeesForgotten,
    Frozen,
    Unfrozen,
    Pinned,
    /// An upstream was renamed or retired.
    UpstreamChanged,
    AdminRefused,
    /// An edited policy was taken into use.
    PolicyReloaded,
    /// An edited policy did not load, and the last good one stays in use.
    PolicyRejected,
    /// An edited configuration was taken into use.
    ConfigReloaded,
    /// An edited configuration did not load or needs a restart, and the last good one stays in use.
    ConfigRejected,
    /// A shadow policy was loaded. It decides nothing.
    ShadowLoaded,
    ShadowRejected,
    /// A person or a client was added, changed or removed.
    AccountChanged,
    SignedIn,
    /// A passkey signed as proof. The record holds the signature.
    PasskeyUsed,
    /// A person let a client act as an agent.
    Granted,
    Revoked,
    /// A person took the payments away as a file.
    Exported,
    /// A notification was given up, and never reached its channel.
    NotificationLost,
    /// Personal data passed its retention period.
    Erased,
    /// An operator marked the store as moved, accepted its clock, or reset its key.
    StoreChanged,
}

impl Kind {
    /// Whether ordinary traffic makes such records. Those of every other kind are indexed.
    pub fn is_routine(self) -> bool {
        matches!(
            self,
            Self::Read | Self::Dispatched | Self::Outcome | Self::Replayed | Self::Callback
        )
    }

    /// Whether the event refers to a call that the ledger stores. Reads and outright refusals are
    /// not stored.
    pub fn is_of_a_stored_call(self) -> bool {
        !matches!(self, Self::Read | Self::Refused | Self::RunCutOff)
    }
}

/// The policy's input, revision and findings: enough to replay the decision.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub revision: String,
    pub input: Box<RawValue>,
    /// The same call without its x402 payment, which the policy also evaluates.
    pub unpaid_input: Option<Box<RawValue>>,
    pub findings: BTreeSet<Fired>,
}

/// The call that an event is about.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Subject {
    pub id: Uuid,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<Identity>,
    /// For a refusal, which has no stored call to say so: its agent's team at the time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<Effect>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount: Option<Money>,
    /// The upstream, or the x402 network, moves no real money.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub simulated: bool,
    #[serde(skip)]
    pub payee: Option<Payee>,
}

impl Subject {
    /// The run that the call belongs to, if the agent named one.
    pub fn run_name(&self) -> Option<String> {
        Some(self.run.as_ref()?.of(self.agent.as_ref()?))
    }
}

/// An audit record before it is hashed into the chain. The serialised fields are permanent;
/// [`Personal`] can be erased.
#[derive(Clone, Debug, Serialize)]
pub struct Event {
    at: Timestamp,
    event: Kind,
    #[serde(skip_serializing_if = "Option::is_none")]
    actor: Option<Identity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    call: Option<Subject>,
    #[serde(skip_serializing_if = "Option::is_none")]
    decision: Option<Decision>,
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<State>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    codes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    policy_revision: Option<String>,
    /// The policy's findings, regardless of the call's final decision.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    findings: BTreeSet<Fired>,
    #[serde(skip_serializing_if = "Value::is_null")]
    detail: Value,
    #[serde(skip)]
    personal: Personal,
}

/// Everything that may name a customer: free text, payees and arguments.
#[derive(Clone, Debug, Default, Serialize)]
struct Personal {
    /// Salts the digest, so that erased data cannot be recovered by guessing.
    salt: Uuid,
    #[serde(skip_serializing_if = "Option::is_none")]
    payee: Option<Payee>,
    /// The original run id, when the permanent record has a pseudonym instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<String>,
    /// The original name of an unknown tool, when the permanent record has a pseudonym instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    tool: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    reasons: Vec<Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    input: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unpaid_input: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Value::is_null")]
    detail: Value,
}

impl Event {
    pub fn new(event: Kind, at: Timestamp) -> Self {
        Self {
            at,
            event,
            actor: None,
            call: None,
            decision: None,
            state: None,
            codes: Vec::new(),
            policy_revision: None,
            findings: BTreeSet::new(),
            detail: Value::Null,
            personal: Personal {
                salt: Uuid::new_v4(),
                ..Personal::default()
            },
        }
    }

    /// The run that the event's call belongs to, if the agent named one.
    pub fn run(&self) -> Option<String> {
        self.call.as_ref()?.run_name()
    }

    /// The id of the stored call that the event refers to.
    pub fn stored_call(&self) -> Option<Uuid> {
        self.call
            .as_ref()
            .filter(|_| self.event.is_of_a_stored_call())
            .map(|call| call.id)
    }

    /// The person who acted, when it was not the call's own agent.
    pub fn by(mut self, actor: &Identity) -> Self {
        self.actor = Some(actor.clone());
        self
    }

    pub fn about(mut self, mut call: Subject, state: State) -> Self {
        self.personal.payee = call.payee.take();
        if let Some(run) = &mut call.run {
            let given = std::mem::replace(run, run.pseudonym());
            self.personal.run = (given.as_str() != run.as_str()).then(|| given.as_str().to_owned());
        }
        if let (None, Some(tool)) = (&call.upstream, &mut call.tool) {
            let given = std::mem::replace(tool, pseudonym(tool));
            self.personal.tool = (given != *tool).then_some(given);
        }
        self.call = Some(call);
        self.state = Some(state);
        self.decision = Some(state.decision());
        self
    }

    pub fn because(mut self, reasons: &[Reason]) -> Self {
        self.codes = reasons
            .iter()
            .map(|reason| reason.code.to_string())
            .collect();
        self.personal.reasons = reasons.to_vec();
        self
    }

    pub fn on(mut self, evidence: Option<Evidence>) -> Self {
        if let Some(Evidence {
            revision,
            input,
            unpaid_input,
            findings,
        }) = evidence
        {
            self.policy_revision = Some(revision);
            self.findings = findings;
            self.personal.input = Some(input);
            self.personal.unpaid_input = unpaid_input;
        }
        self
    }

    pub fn with(mut self, detail: Value) -> Self {
        self.detail = detail;
        self
    }

    pub fn with_personal(mut self, detail: Value) -> Self {
        self.personal.detail = detail;
        self
    }
}

/// Support for aggregating events into counts instead of recording each one.
impl Event {
    pub fn turned_away(cause: &str, agent: Option<&Identity>, count: u64, now: Timestamp) -> Self {
        Self::new(Kind::TurnedAway, now)
            .with(json!({ "cause": cause, "agent": agent, "count": count }))
    }

    pub fn at(&self) -> Timestamp {
        self.at
    }

    pub fn detail(&self) -> &Value {
        &self.detail
    }

    pub fn personal(&self) -> &impl Serialize {
        &self.personal
    }

    pub fn kind(&self) -> Kind {
        self.event
    }

    pub fn subject(&self) -> Option<&Subject> {
        self.call.as_ref()
    }

    pub fn state(&self) -> Option<State> {
        self.state
    }

    pub fn policy_revision(&self) -> Option<&str> {
        self.policy_revision.as_deref()
    }

    /// The identity whose request caused the event.
    pub fn caller(&self) -> Option<&Identity> {
        self.actor
            .as_ref()
            .or(self.call.as_ref().and_then(|call| call.agent.as_ref()))
    }

    pub fn causes(&self) -> BTreeSet<&str> {
        match self.event {
            Kind::Replayed => ["REPLAYED"].into(),
            _ => self.codes.iter().map(String::as_str).collect(),
        }
    }
}
