//! The tools that Lango itself offers. Each shows an agent only what is its own.

use std::sync::Arc;

use rmcp::model::{CallToolResult, ContentBlock, Tool, ToolAnnotations};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use strum::IntoEnumIterator;
use uuid::Uuid;

use super::reply;
use crate::audit::{Event, Kind, Subject};
use crate::auth::{Caller, scope};
use crate::call::{Answer, Asked, Context, ledger_unavailable, missing_scope};
use crate::ledger::{Call, Refusal, StoreError};
use crate::reason::{Code, Reason};
use crate::state::State;

#[derive(Clone, Copy, PartialEq, strum::EnumIter, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[expect(clippy::enum_variant_names, reason = "the variants spell the tools' names")]
enum OwnTool {
    LangoStatus,
    LangoCancel,
    LangoBudget,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WhichCall {
    id: Option<Uuid>,
    idempotency_key: Option<String>,
}

impl OwnTool {
    /// Whoever may pay may also follow the payment.
    fn missing_scope(self, caller: &Caller) -> Option<Refusal> {
        let needed = if self == Self::LangoCancel { scope::EXECUTE } else { scope::STATUS };
        missing_scope(caller, needed).filter(|_| !caller.has(scope::EXECUTE))
    }

    fn definition(self) -> Tool {
        let which_call = json!({
            "id": { "type": "string", "description": "The call's id, from the reply that it got." },
            "idempotency_key": { "type": "string", "description": "The key that the call was made with, instead of id." },
        });
        let (description, properties) = match self {
            Self::LangoStatus => {
                ("Shows where one of your calls stands, with its result once it has one. Sends nothing.", which_call)
            }
            Self::LangoCancel => (
                "Withdraws one of your calls that is still held or queued. A call that was sent cannot be cancelled.",
                which_call,
            ),
            Self::LangoBudget => {
                ("Shows what is left of each budget that you draw on, and of your mandates.", json!({}))
            }
        };
        let schema =
            rmcp::model::object(json!({ "type": "object", "properties": properties, "additionalProperties": false }));
        let hints = ToolAnnotations::new().read_only(self != Self::LangoCancel).destructive(self == Self::LangoCancel);
        Tool::new(<&str>::from(self), description, schema).with_annotations(hints.idempotent(true).open_world(false))
    }
}

pub(super) fn is_own(name: &str) -> bool {
    name.parse::<OwnTool>().is_ok()
}

pub(super) fn listed_for(caller: &Caller) -> impl Iterator<Item = Tool> {
    OwnTool::iter().filter(|tool| tool.missing_scope(caller).is_none()).map(OwnTool::definition)
}

pub(super) async fn call(context: &Arc<Context>, asked: Asked) -> Result<CallToolResult, Answer> {
    let id = Uuid::now_v7();
    let subject = Subject {
        id,
        agent: Some(asked.caller.id.clone()),
        run: asked.run.clone(),
        tool: Some(asked.name.clone()),
        ..Subject::default()
    };
    match run(context, id, asked, &subject).await {
        Ok(result) => Ok(result),
        Err(refusal) => Err(Answer::Refused { id, refusal: context.refuse(subject, None, refusal).await }),
    }
}

async fn run(context: &Context, id: Uuid, asked: Asked, subject: &Subject) -> Result<CallToolResult, Refusal> {
    let tool: OwnTool = asked.name.parse().map_err(|_| Code::UnknownTool.because("There is no such tool."))?;
    if let Some(refusal) = tool.missing_scope(&asked.caller) {
        return Err(refusal);
    }
    let slot = context.store.audit_slot().await?;
    let result = match tool {
        OwnTool::LangoBudget => budget(context, id, asked).await?,
        OwnTool::LangoStatus => status_of(&own_call(context, asked).await?),
        OwnTool::LangoCancel => {
            let agent = asked.caller.id.clone();
            let held = own_call(context, asked).await?.id();
            status_of(&context.transact(move |ledger, tx, now| ledger.cancel(tx, held, &agent, now)).await??)
        }
    };
    slot.fill(Event::new(Kind::Read, context.clock.now()).about(subject.clone(), State::Succeeded));
    Ok(result)
}

impl From<StoreError> for Refusal {
    fn from(_: StoreError) -> Self {
        ledger_unavailable().into()
    }
}

fn arguments<T: DeserializeOwned>(arguments: rmcp::model::JsonObject) -> Result<T, Reason> {
    let invalid = |_| Code::InvalidArguments.because("Give either `id` (a UUID) or `idempotency_key`.");
    serde_json::from_value(arguments.into()).map_err(invalid)
}

/// Another agent's call gets the same answer as one that does not exist.
async fn own_call(context: &Context, asked: Asked) -> Result<Call, Refusal> {
    let which: WhichCall = arguments(asked.arguments)?;
    let agent = asked.caller.id.clone();
    let found = context.transact(move |ledger, tx, now| {
        let call = match (which.id, &which.idempotency_key) {
            (Some(id), _) => ledger.call(tx, id, now)?,
            (None, Some(key)) => ledger.call_by_key(tx, &agent, key, now)?,
            (None, None) => None,
        };
        Ok(call.filter(|call| *call.intent.agent() == agent))
    });
    Ok(found.await?.ok_or_else(|| Code::NotFound.because("You have no call with that `id` or `idempotency_key`."))?)
}

fn status_of(call: &Call) -> CallToolResult {
    let decision = reply::call_decision(call, true);
    let mut status = decision.clone();
    status["tool"] = json!(call.intent.name);
    status["payment"] = json!(call.intent.payment);
    status["reference"] = json!(call.reference);
    status["result"] = json!(reply::upstream_result(call));
    reply::with_decision(structured(reply::call_text(call), status), decision)
}

async fn budget(context: &Context, id: Uuid, asked: Asked) -> Result<CallToolResult, Refusal> {
    let upstreams: Vec<String> = context.registry.upstreams().keys().cloned().collect();
    let report = context.transact(move |ledger, tx, now| {
        let agent = &asked.caller.id;
        let (budgets, cut_off) = ledger.balances_of(tx, agent, asked.run.as_ref(), &upstreams, now)?;
        let mandates = tx.mandates_of(agent, now)?.into_iter().filter(|mandate| mandate.is_active(now));
        let mandates = mandates.map(|mandate| {
            let (remaining, terms) = (mandate.remaining(), mandate.terms);
            json!({
                "remaining": remaining,
                "per_call": terms.per_call,
                "ask_above": terms.ask_above,
                "payees": terms.payees,
                "tools": terms.tools,
                "expires_at": terms.expires_at,
            })
        });
        Ok(json!({ "budgets": budgets, "run_cut_off": cut_off, "mandates": mandates.collect::<Vec<_>>() }))
    });
    let result = structured("Held, pending and unknown money counts as spent.".to_owned(), report.await?);
    Ok(reply::with_decision(result, reply::decision(id, State::Succeeded, false, &[])))
}

/// Many hosts show a model only the text, so the data is in both.
fn structured(summary: String, data: Value) -> CallToolResult {
    let mut result = CallToolResult::structured(data);
    result.content.insert(0, ContentBlock::text(summary));
    result
}
