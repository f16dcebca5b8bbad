//! Built-in tools. Each shows an agent only that agent's calls, budgets and mandates.

use rmcp::model::{CallToolResult, ContentBlock, JsonObject, Tool, ToolAnnotations};
use serde::Deserialize;
use serde_json::{Value, json};
use strum::IntoEnumIterator;
use uuid::Uuid;

use super::exchange::Exchange;
use super::{batches, reply};
use crate::identity::IdentityContext;
use crate::ledger::{Call, Refusal};
use crate::model::caller::Caller;
use crate::model::reason::Code;
use crate::model::scope;
use crate::model::state::State;
use crate::pipeline::{PAY_TOOL, missing_scope};
use crate::upstream::attached;
use crate::upstream::catalog::{Catalog, KEY_ARGUMENT, key_schema};

#[derive(Clone, Copy, PartialEq, strum::EnumIter, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[expect(
    clippy::enum_variant_names,
    reason = "the variants spell the tools' names"
)]
pub(super) enum OwnTool {
    LangoStatus,
    LangoCancel,
    LangoBudget,
    LangoPreview,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CallSelector {
    pub id: Option<Uuid>,
    pub idempotency_key: Option<String>,
}

impl OwnTool {
    /// The execute scope is enough for every built-in tool, so that an agent can track its
    /// payments.
    fn missing_scope(self, caller: &Caller) -> Option<Refusal> {
        let needed = if self == Self::LangoCancel {
            scope::EXECUTE
        } else {
            scope::STATUS
        };
        missing_scope(caller, needed).filter(|_| !caller.has(scope::EXECUTE))
    }

    fn definition(self) -> Tool {
        let selector_schema = json!({
            "id": { "type": "string", "description": "The call's id, from the reply that it got." },
            "idempotency_key": { "type": "string", "description": "The key that the call was made with, instead of id." },
        });
        let (description, properties) = match self {
            Self::LangoStatus => (
                "Shows where one of your calls stands, with its result once it has one. Sends nothing.",
                selector_schema,
            ),
            Self::LangoCancel => (
                "Withdraws one of your calls that is still held or queued. A call that was sent cannot be cancelled.",
                selector_schema,
            ),
            Self::LangoBudget => (
                "Shows what is left of each budget that you draw on, and of your mandates.",
                json!({}),
            ),
            Self::LangoPreview => (
                "Says what would happen to a call now: allowed, held or blocked, why, and what is left of your budgets. \
                 It is advice only, and sends and reserves nothing.",
                json!({
                    "tool": { "type": "string", "description": "The name of the tool that you would call." },
                    "arguments": { "type": "object", "description": "Its arguments. idempotency_key may be left out." },
                }),
            ),
        };
        let schema = rmcp::model::object(
            json!({ "type": "object", "properties": properties, "additionalProperties": false }),
        );
        let hints = ToolAnnotations::new()
            .read_only(self != Self::LangoCancel)
            .destructive(self == Self::LangoCancel);
        Tool::new(<&str>::from(self), description, schema)
            .with_annotations(hints.idempotent(true).open_world(false))
    }
}

pub(super) fn named(name: &str) -> Option<OwnTool> {
    name.parse().ok()
}

pub(super) fn listed_for(caller: &Caller, catalog: &Catalog) -> impl Iterator<Item = Tool> {
    let can_pay =
        caller.has(scope::EXECUTE) && catalog.tools().any(|tool| tool.pay_rank().is_some());
    let answered_here = OwnTool::iter()
        .filter(|tool| tool.missing_scope(caller).is_none())
        .map(OwnTool::definition);
    let pay = can_pay.then(pay_definition);
    let pay_batch = pay.as_ref().map(batches::definition);
    answered_here.chain(pay).chain(pay_batch)
}

/// Unlike the other built-in tools, `lango_pay` goes through the pipeline to an upstream.
fn pay_definition() -> Tool {
    let schema = rmcp::model::object(json!({
        "type": "object",
        "properties": {
            "amount": { "type": "number", "description": "In major units, such as 1500.50." },
            "currency": { "type": "string", "description": "A code such as KES." },
            "payee": { "type": "string", "description": "A phone such as +254712345678, or an account such as shortcode:400200/INV-7." },
            KEY_ARGUMENT: key_schema(),
        },
        "required": ["amount", "currency", "payee", KEY_ARGUMENT],
        "additionalProperties": false,
    }));
    let description = "Pays a phone or an account. The gateway picks the provider, and may hold the payment for a person.";
    let hints = ToolAnnotations::new()
        .read_only(false)
        .destructive(true)
        .idempotent(true)
        .open_world(true);
    Tool::new(PAY_TOOL, description, schema).with_annotations(hints)
}

impl Exchange<'_> {
    pub async fn call_own(
        &self,
        id: Uuid,
        tool: OwnTool,
        arguments: JsonObject,
    ) -> Result<CallToolResult, Refusal> {
        if attached::payments_in(self.meta).next().is_some() {
            return Err(attached::unmeterable("Lango's own tools take none").into());
        }
        if let Some(refusal) = tool.missing_scope(self.caller) {
            return Err(refusal);
        }
        let which = |arguments: JsonObject| {
            let invalid = |_| {
                Code::InvalidArguments.because("Give either `id` (a UUID) or `idempotency_key`.")
            };
            serde_json::from_value(arguments.into()).map_err(invalid)
        };
        let as_read = |(summary, data)| {
            reply::with_decision(
                structured(summary, data),
                reply::decision(id, State::Succeeded, false, &[]),
            )
        };
        Ok(match tool {
            OwnTool::LangoStatus | OwnTool::LangoCancel => {
                let mut call = self.own_call(which(arguments)?).await?;
                if tool == OwnTool::LangoCancel {
                    call = self.cancel(&call).await?;
                }
                status_of(&call, self.batch_report(&call).await?, &self.app().identity)
            }
            OwnTool::LangoBudget => as_read((
                "Held, pending and unknown money counts as spent.".to_owned(),
                self.budget_report().await?,
            )),
            OwnTool::LangoPreview => as_read(self.preview(arguments).await?),
        })
    }

    /// Another agent's call gets the same answer as one that does not exist.
    pub async fn own_call(&self, which: CallSelector) -> Result<Call, Refusal> {
        let agent = self.caller.id.clone();
        let found = self.app().ledger.transact_for_agent(move |ledger, tx, now| {
            let call = match (which.id, &which.idempotency_key) {
                (Some(id), _) => ledger.call(tx, id, now)?,
                (None, Some(key)) => ledger.call_by_key(tx, &agent, key, now)?,
                (None, None) => None,
            };
            Ok(match call.filter(|call| *call.intent.agent() == agent) {
                Some(call) => Ok(call),
                None if ledger.may_have_lost_keys(tx, now)? => Err(Code::OutcomeUnknown
                    .because("The ledger went back to an earlier copy, which has no such call. Tell the user.")),
                None => Err(Code::NotFound.because("You have no call with that id or key.")),
            })
        });
        Ok(found.await??)
    }

    pub async fn cancel(&self, call: &Call) -> Result<Call, Refusal> {
        let (id, agent) = (call.id(), self.caller.id.clone());
        Ok(self
            .app()
            .ledger
            .transact_for_agent(move |ledger, tx, now| ledger.cancel(tx, id, &agent, now))
            .await??)
    }

    pub async fn budget_report(&self) -> Result<Value, Refusal> {
        let upstreams = self.app().pipeline.registry.upstreams().iter();
        let upstreams: Vec<_> = upstreams
            .map(|(name, upstream)| (name.clone(), upstream.settings.is_simulated()))
            .collect();
        let (agent, run) = (self.caller.id.clone(), self.run()?);
        let report = self.app().ledger.transact_for_agent(move |ledger, tx, now| {
            let (budgets, cut_off) = ledger.balances_of(tx, &agent, run.as_ref(), &upstreams, now)?;
            let mandates = tx.mandates_of(&agent, now)?.into_iter().filter(|mandate| mandate.is_active(now));
            let mandates = mandates.map(|mandate| {
                let resets_at = mandate.resets_at(now);
                let (remaining, terms) = (mandate.remaining(now), mandate.terms);
                json!({
                    "remaining": remaining,
                    "resets_at": resets_at,
                    "per_call": terms.per_call,
                    "ask_above": terms.ask_above,
                    "payees": terms.payees,
                    "tools": terms.tools,
                    "expires_at": terms.expires_at,
                })
            });
            Ok(json!({ "budgets": budgets, "run_cut_off": cut_off, "mandates": mandates.collect::<Vec<_>>() }))
        });
        Ok(report.await?)
    }
}

fn status_of(call: &Call, batch: Option<Value>, gateway: &IdentityContext) -> CallToolResult {
    let decision = reply::call_decision(call, true, gateway);
    let mut status = decision.clone();
    status["tool"] = json!(call.intent.name);
    status["payment"] = json!(call.intent.payment);
    if !call.intent.items.is_empty() {
        status["items"] = json!(call.intent.items);
    }
    if let Some(batch) = batch {
        status["batch"] = batch;
    }
    status["escrow"] = json!(call.intent.escrow);
    status["reference"] = json!(call.reference);
    status["result"] = json!(reply::upstream_result(call));
    reply::with_decision(
        structured(reply::call_text(call, gateway), status),
        decision,
    )
}

/// Many hosts show a model only the text, so the data is in both.
fn structured(summary: String, data: Value) -> CallToolResult {
    let mut result = CallToolResult::structured(data);
    result.content.insert(0, ContentBlock::text(summary));
    result
}
