//! The documents that the admin API takes and gives. The command line uses the same types.

use jiff::Timestamp;
use rmcp::model::CallToolResult;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use crate::auth::{Caller, Identity, scope};
use crate::effect::Effect;
use crate::ledger::{Call, Hold, Settlement};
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
    pub amount: Option<Money>,
    pub amount_minor: Option<i64>,
    pub currency: Option<Currency>,
    pub payee: Option<String>,
    pub arguments: Map<String, Value>,
    pub reasons: Vec<Reason>,
    pub hold: Option<Hold>,
    pub mandate: Option<Uuid>,
    pub reference: Option<String>,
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
        let amount = intent.payment.as_ref().map(|payment| payment.amount);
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
            payee: intent.payment.as_ref().map(|payment| payee_for(viewer, &payment.payee)),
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
            let personal = view.arguments.iter_mut().filter(|(name, _)| intent.personal.contains(name));
            personal.for_each(|(_, value)| *value = MASK.into());
        }
        view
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
pub struct Denial {
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Ended {
    Succeeded,
    Failed,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settling {
    #[serde(rename = "as")]
    pub ended: Ended,
    pub note: String,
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
