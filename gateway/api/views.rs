//! The documents that the admin API takes and gives. The command line uses the same types.

use jiff::Timestamp;
use rmcp::model::CallToolResult;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use crate::auth::{Caller, Identity, scope};
use crate::effect::Effect;
use crate::ledger::{Call, Callback, Fate, Hold, Relaying, SecretArguments, Settlement, Step};
use crate::mandate::Mandate;
use crate::money::{Currency, Money};
use crate::payee::Payee;
use crate::reason::Reason;
use crate::run::RunId;
use crate::state::State;

const MASK: &str = "[personal]";

#[derive(Debug, Serialize, Deserialize)]
pub struct CallView {
    pub id: Uuid,
    pub state: State,
    pub agent: Identity,
    pub run: Option<RunId>,
    pub tool: String,
    pub upstream: String,
    pub effect: Effect,
    pub rail: Option<String>,
    pub amount: Option<Money>,
    pub amount_minor: Option<i64>,
    pub currency: Option<Currency>,
    pub payee: Option<String>,
    /// For a later step of an escrow: which, and of which call. Amount and payee are then the implied ones.
    pub escrow_step: Option<(Step, Uuid)>,
    /// For a call that opened an escrow: what has come back from it.
    pub returned: Option<Money>,
    /// For an x402 payment: the token, and its chain.
    pub asset: Option<String>,
    pub arguments: Map<String, Value>,
    /// Secret arguments that an approver must give.
    pub missing_secrets: Vec<String>,
    pub reasons: Vec<Reason>,
    pub hold: Option<Hold>,
    pub mandate: Option<Uuid>,
    pub reference: Option<String>,
    /// When the provider is next asked about it.
    pub next_check_at: Option<Timestamp>,
    pub settlement: Option<Settlement>,
    pub result: Option<CallToolResult>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

/// Those who decide or settle a payment need to see whom it is for. Auditors do not.
fn sees_personal_data(viewer: &Caller) -> bool {
    viewer.has_any(&[scope::DECIDE, scope::ADMIN])
}

fn payee_for(viewer: &Caller, payee: &Payee) -> String {
    if sees_personal_data(viewer) { payee.to_string() } else { MASK.to_owned() }
}

impl CallView {
    pub fn new(call: Call, viewer: &Caller) -> Self {
        let intent = &call.intent;
        let implied = intent.escrow.as_ref().map(|link| (link.amount, &link.payee));
        let (amount, payee) = intent.payment.as_ref().map(|it| (it.amount, &it.payee)).or(implied).unzip();
        let mut view = Self {
            id: intent.id,
            state: call.state,
            agent: intent.agent().clone(),
            run: intent.run.clone(),
            tool: intent.name.clone(),
            upstream: intent.upstream.clone(),
            effect: intent.effect,
            amount,
            amount_minor: amount.map(|amount| amount.amount_minor),
            currency: amount.map(|amount| amount.currency),
            payee: payee.map(|payee| payee_for(viewer, payee)),
            rail: intent.rail.clone(),
            escrow_step: intent.escrow.as_ref().map(|link| (link.step, link.call)),
            returned: call
                .escrow
                .as_ref()
                .zip(amount)
                .map(|(it, all)| Money { amount_minor: it.returned_minor, ..all }),
            asset: intent.x402.as_ref().map(|terms| terms.asset.clone()),
            missing_secrets: call.missing_secrets(),
            next_check_at: call.check.map(|check| check.next_at.max(call.updated_at)),
            arguments: intent.arguments.clone(),
            reasons: call.reasons,
            hold: call.hold,
            mandate: call.mandate,
            reference: call.reference,
            settlement: call.settlement,
            result: call.result,
            created_at: call.created_at,
            updated_at: call.updated_at,
        };
        if !sees_personal_data(viewer) {
            view.result = None;
            view.settlement.iter_mut().for_each(|settlement| settlement.evidence = None);
            let personal = view.arguments.iter_mut().filter(|(name, _)| intent.personal.contains(name));
            personal.for_each(|(_, value)| *value = MASK.into());
        }
        view
    }
}

/// Without its body, which can hold a customer's name or a card's token.
#[derive(Debug, Serialize, Deserialize)]
pub struct CallbackView {
    pub id: Uuid,
    pub route: String,
    pub received_at: Timestamp,
    pub references: Vec<String>,
    pub says: Option<State>,
    pub fate: Fate,
    pub call: Option<Uuid>,
    pub repeats: u64,
    pub relay: Option<Relaying>,
}

impl CallbackView {
    pub fn new(Callback { id, route, received_at, notice, fate, call, repeats, relay, .. }: Callback) -> Self {
        let (references, says) = notice.map(|notice| (notice.references, notice.report.state)).unzip();
        Self { id, route, received_at, references: references.unwrap_or_default(), says, fate, call, repeats, relay }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MandateView {
    pub id: Uuid,
    /// `active`, `expired` or `revoked`.
    pub state: String,
    pub agent: Identity,
    pub total: Money,
    pub remaining: Money,
    pub per_call: Money,
    pub ask_above: Option<Money>,
    pub payees: Vec<String>,
    pub tools: Vec<String>,
    pub expires_at: Timestamp,
    pub created_by: Identity,
}

impl MandateView {
    pub fn new(mandate: Mandate, viewer: &Caller, now: Timestamp) -> Self {
        let state = match mandate.revoked_by {
            Some(_) => "revoked",
            None if mandate.is_active(now) => "active",
            None => "expired",
        };
        let (remaining, terms) = (mandate.remaining(), mandate.terms);
        Self {
            id: terms.id,
            state: state.to_owned(),
            agent: terms.agent,
            total: terms.total,
            remaining,
            per_call: terms.per_call,
            ask_above: terms.ask_above,
            payees: terms.payees.iter().map(|payee| payee_for(viewer, payee)).collect(),
            tools: terms.tools,
            expires_at: terms.expires_at,
            created_by: terms.created_by,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewMandate {
    pub agent: Identity,
    pub total: Money,
    pub per_call: Money,
    pub ask_above: Option<Money>,
    /// From now, such as `7d`.
    pub expires: String,
    #[serde(default)]
    pub payees: Vec<String>,
    #[serde(default)]
    pub tools: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Approval {
    pub secrets: SecretArguments,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Denial {
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Ended {
    Succeeded,
    Failed,
    Reversed,
}

impl From<Ended> for State {
    fn from(ended: Ended) -> Self {
        match ended {
            Ended::Succeeded => Self::Succeeded,
            Ended::Failed => Self::Failed,
            Ended::Reversed => Self::Reversed,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settling {
    #[serde(rename = "as")]
    pub ended: Ended,
    pub note: String,
    pub evidence: Option<String>,
}

/// With neither field, the whole gateway.
#[derive(Debug, Default, Serialize, Deserialize, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct FreezeTarget {
    /// Only this agent
    #[arg(long, conflicts_with = "upstream")]
    pub agent: Option<String>,
    /// Only this upstream
    #[arg(long)]
    pub upstream: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Acceptance {
    /// The `digest` of the differences that were reviewed.
    pub digest: String,
}
