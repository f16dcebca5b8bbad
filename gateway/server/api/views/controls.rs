//! API request and response types for mandates, budgets, freezes and pins.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::identity::people::Offered;
use crate::identity::people::names::Names;
use crate::ledger::Balance;
use crate::model::budget::Per;
use crate::model::caller::Identity;
use crate::model::freeze::{Freeze, Target};
use crate::model::mandate::{Mandate, Period};
use crate::model::money::Money;
use crate::model::payee::Payee;
use crate::model::{agent_name, mask, scope};
use crate::server::api::AdminContext;
use crate::server::api::PayeeFile;
use crate::server::api::mandate_coverage::Coverage;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct MandateView {
    pub id: Uuid,
    /// `active`, `spent`, `expired` or `revoked`.
    pub state: String,
    pub agent: Identity,
    /// This and the other caps are null if they apply to none of the mandate's tools.
    pub total: Option<Money>,
    pub remaining: Option<Money>,
    /// For a recurring mandate: the period that `total` and `remaining` are for.
    pub every: Option<Period>,
    #[schemars(with = "Option<String>")]
    pub resets_at: Option<Timestamp>,
    pub per_call: Option<Money>,
    pub ask_above: Option<Money>,
    pub payees: Vec<String>,
    pub tools: Vec<String>,
    #[schemars(with = "String")]
    pub expires_at: Timestamp,
    pub created_by: Identity,
    #[serde(default, skip_serializing_if = "Names::is_empty")]
    pub names: Names,
    /// Why the mandate may not cover what it names.
    pub warning: Option<String>,
}

impl MandateView {
    /// `seen` lists the agents that the gateway knows.
    pub fn new(mandate: Mandate, seen: &[Identity], admin: &AdminContext) -> Self {
        let coverage = Coverage::of(&mandate.terms, admin.app());
        let now = admin.app().ledger.clock.now();
        let (is_active, resets_at) = (mandate.is_active(now), mandate.resets_at(now));
        let state = match mandate.revoked_by {
            Some(_) => "revoked",
            None if is_active
                && coverage.only_spends
                && mandate.remaining(now).amount_minor == 0 =>
            {
                "spent"
            }
            None if is_active => "active",
            None => "expired",
        };
        // An active mandate is a continuing approval, so administrators see its payees unmasked.
        let payee = if is_active
            && admin.person.has(scope::ADMIN)
            && admin.permissions.may_decide_for(&mandate.terms.agent)
        {
            Payee::to_string
        } else {
            mask::payee
        };
        let (remaining, terms) = (mandate.remaining(now), mandate.terms);
        Self {
            id: terms.id,
            names: admin.names.only([&terms.agent, &terms.created_by]),
            state: state.to_owned(),
            warning: coverage
                .fault
                .or_else(|| agent_name::warn_if_unseen(&terms.agent, seen))
                .filter(|_| is_active),
            agent: terms.agent,
            total: coverage.has_total.then_some(terms.total),
            remaining: coverage.has_total.then_some(remaining),
            every: terms.recurrence.map(|recurrence| recurrence.every),
            resets_at,
            per_call: coverage.has_per_call.then_some(terms.per_call),
            ask_above: terms.ask_above.filter(|_| coverage.has_per_call),
            payees: terms
                .payees
                .iter()
                .filter(|_| coverage.has_per_call)
                .map(payee)
                .collect(),
            tools: terms.tools,
            expires_at: terms.expires_at,
            created_by: terms.created_by,
        }
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMandate {
    pub agent: Identity,
    pub total: Money,
    pub per_call: Money,
    pub ask_above: Option<Money>,
    /// From now, such as `7d`.
    pub expires: String,
    /// Makes `total` that of each calendar week or month.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub every: Option<Period>,
    #[serde(default)]
    pub payees: Vec<String>,
    /// More payees, up to 2,000.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payee_file: Option<PayeeFile>,
    #[serde(default)]
    pub tools: Vec<String>,
    /// The id of the newest mandate that you have listed, or the nil UUID. If you have since
    /// granted a mandate with the same terms, that one is returned, so the request is safe to
    /// retry.
    pub newest_seen: Option<Uuid>,
    #[serde(default)]
    pub proof: Offered,
}

/// A balance whose holder is masked if it is a payee.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct BalanceView(Balance);

impl BalanceView {
    pub fn new(balance: Balance) -> Self {
        let holder = balance
            .holder
            .map(|holder| Self::holder(balance.per, holder));
        Self(Balance { holder, ..balance })
    }

    pub fn holder(per: Per, holder: String) -> String {
        if per == Per::Payee {
            mask::account(&holder)
        } else {
            holder
        }
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct FreezeView {
    #[serde(flatten)]
    pub freeze: Freeze,
    #[serde(default, skip_serializing_if = "Names::is_empty")]
    pub names: Names,
    /// Why the freeze may have no effect.
    pub warning: Option<String>,
}

impl FreezeView {
    /// `seen` lists the agents that the gateway knows.
    pub fn new(freeze: Freeze, seen: &[Identity], admin: &AdminContext) -> Self {
        let warning = match &freeze.target {
            Target::Agent(agent) => agent_name::warn_if_unseen(agent, seen),
            Target::Upstream(name)
                if !admin.app().pipeline.registry.upstreams().contains_key(name) =>
            {
                Some(format!("No upstream named {name} is configured."))
            }
            Target::Upstream(_) | Target::All => None,
        };
        Self {
            names: admin.names.only([&freeze.by]),
            freeze,
            warning,
        }
    }
}

/// With neither field, the whole gateway.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct FreezeTarget {
    /// Only this agent
    #[arg(long, conflicts_with = "upstream")]
    pub agent: Option<String>,
    /// Only this upstream
    #[arg(long)]
    pub upstream: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Acceptance {
    /// The `digest` of the differences that were reviewed.
    pub digest: String,
}
