//! Builds tool results: the upstream's result unchanged, or a message that says whether money
//! moved.

use rmcp::ErrorData;
use rmcp::model::{CallToolResult, ContentBlock, ErrorCode};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::identity::IdentityContext;
use crate::ledger::{Call, Refusal, Substate};
use crate::model::reason::{Code, Reason};
use crate::model::state::State;

pub const DECISION_KEY: &str = "lango/decision";
/// Added to the result's text, because hosts do not show `_meta` to a model.
const SIMULATED: &str = "SIMULATED. This call moves no real money, and nobody is really paid.";

pub(super) fn read(id: Uuid, result: Result<CallToolResult, Reason>) -> CallToolResult {
    match result {
        Ok(result) => {
            let state = if result.is_error == Some(true) {
                State::Failed
            } else {
                State::Succeeded
            };
            with_decision(result, decision(id, state, false, &[]))
        }
        Err(reason) if reason.is(Code::OutcomeUnknown) => {
            let text = format!(
                "OUTCOME UNKNOWN. {} Do not repeat it if it could move money.",
                reason.message
            );
            with_decision(
                gateway_message(text),
                decision(id, State::Unknown, false, &[reason]),
            )
        }
        Err(reason) => {
            let text = format!(
                "FAILED. {} This was a read, so it is safe to try again.",
                reason.message
            );
            with_decision(
                gateway_message(text),
                decision(id, State::Failed, false, &[reason]),
            )
        }
    }
}

pub(super) fn refused(id: Uuid, refusal: &Refusal) -> CallToolResult {
    with_decision(
        gateway_message(refusal_text(refusal)),
        refusal_decision(id, refusal),
    )
}

pub(super) fn call(call: &Call, replayed: bool, gateway: &IdentityContext) -> CallToolResult {
    let result = match upstream_result(call).cloned() {
        Some(mut result) => {
            // The upstream's answer to a pending call can read like a success, and is out of date
            // once the call is settled. Hosts do not show `_meta` to a model, so the state is added
            // as text, after the upstream's own blocks.
            if call.state == State::Pending || call.settlement.is_some() {
                result
                    .content
                    .push(ContentBlock::text(call_text(call, gateway)));
            } else if call.intent.is_simulated {
                result.content.push(ContentBlock::text(SIMULATED));
            }
            result
        }
        None if call.state == State::Completed => {
            CallToolResult::success(vec![ContentBlock::text(call_text(call, gateway))])
        }
        None => gateway_message(call_text(call, gateway)),
    };
    with_decision(result, call_decision(call, replayed, gateway))
}

/// A refusal as a JSON-RPC error.
pub(super) fn error(code: ErrorCode, id: Uuid, refusal: &Refusal) -> ErrorData {
    let mut data = match (&refusal.exhausted, &refusal.missing_scope) {
        (Some(exhausted), _) => json!(exhausted),
        (None, Some(scope)) => json!({ "scope": scope }),
        (None, None) => json!({ "reasons": refusal.reasons }),
    };
    data["id"] = json!(id);
    data["code"] = json!(refusal.reasons.first().map(|reason| &reason.code));
    ErrorData::new(code, refusal_text(refusal), Some(data))
}

pub(super) fn with_decision(mut result: CallToolResult, decision: Value) -> CallToolResult {
    result
        .meta
        .get_or_insert_default()
        .insert(DECISION_KEY.to_owned(), decision);
    result
}

pub(super) fn decision(id: Uuid, state: State, replayed: bool, reasons: &[Reason]) -> Value {
    json!({ "id": id, "decision": state.decision(), "state": state, "replayed": replayed, "reasons": reasons })
}

pub(super) fn call_decision(call: &Call, replayed: bool, gateway: &IdentityContext) -> Value {
    let mut decision = decision(call.id(), call.state, replayed, &call.reasons);
    if let Some(hold) = call.hold.as_ref().filter(|_| call.state.is_waiting()) {
        decision["approvals"] = json!(hold.votes.len());
        decision["approvals_needed"] = json!(hold.approvals_needed);
    }
    if call.state.is_waiting() {
        decision["expires_at"] = json!(call.due_at());
        decision["url"] = json!(gateway.link_to_call(call.id()));
        if let Some(until) = call.deferred_until(gateway.ledger.clock.now()) {
            decision["deferred_until"] = json!(until);
        }
    }
    if call.intent.is_simulated {
        decision["simulated"] = true.into();
    }
    if call.intent.is_neutral {
        decision["tool"] = json!(call.intent.name);
        decision["rail"] = json!(call.intent.rail);
    }
    decision
}

fn refusal_decision(id: Uuid, refusal: &Refusal) -> Value {
    let state = if refusal.has(Code::OutcomeUnknown) {
        State::Unknown
    } else {
        State::Blocked
    };
    let mut decision = decision(id, state, false, &refusal.reasons);
    if let Some(exhausted) = &refusal.exhausted {
        decision["budget"] = json!(exhausted);
    }
    decision
}

/// The upstream's stored result, unless it contradicts the call's current state.
pub(super) fn upstream_result(call: &Call) -> Option<&CallToolResult> {
    call.result
        .as_deref()
        .filter(|result| match (&call.settlement, call.state) {
            (Some(settlement), state) => {
                settlement.was == State::Pending && state == State::Succeeded
            }
            (None, State::Succeeded | State::Pending | State::Failed) => true,
            // Without a manifest Lango cannot tell a decline from a fault, so errors pass as they
            // are.
            (None, State::Unknown) => !call.intent.has_manifest && result.is_error == Some(true),
            (None, _) => false,
        })
}

/// A message from the gateway as a tool result. It is always an error with no structured content:
/// clients validate any other result against the tool's output schema, and would show the
/// validation failure instead of the message.
fn gateway_message(text: String) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(text)])
}

fn listed(reasons: &[Reason]) -> String {
    reasons
        .iter()
        .map(|reason| format!("\n- {}: {}", reason.code, reason.message))
        .collect()
}

fn refusal_text(refusal: &Refusal) -> String {
    let headline = if refusal.has(Code::OutcomeUnknown) {
        "OUTCOME UNKNOWN. Money may have moved."
    } else if [
        Code::IdempotencyConflict,
        Code::KeyAlreadyUsed,
        Code::PaymentReused,
    ]
    .iter()
    .any(|code| refusal.has(*code))
    {
        "BLOCKED. This attempt sent nothing, but an earlier call with the same key or payment may have."
    } else if refusal.key_is_free {
        "BLOCKED. Nothing was sent and no money moved. Do not try to get around this; fix the cause or tell the user."
    } else {
        "BLOCKED. This request did nothing. That says nothing of earlier calls, so keep any idempotency_key unchanged."
    };
    format!("{headline}{}", listed(&refusal.reasons))
}

pub(super) fn call_text(call: &Call, gateway: &IdentityContext) -> String {
    let id = call.id();
    let collect = format!(
        "To learn the outcome, repeat this exact call with the same idempotency_key, or call lango_status with id {id}. \
         Do not send it again under a new key."
    );
    let new_key_hint = "This key stays with this call; a new attempt needs a new idempotency_key.";
    let headline = match (call.state, &call.hold) {
        (state, _) if call.key_may_be_lost() && !call.sent => format!(
            "{}. This request has not been sent, but the gateway has lost some of its records, so an earlier one under \
             this key may have been paid. Tell the user. Do not send it again under a new key.",
            state.to_string().to_uppercase()
        ),
        (State::Failed | State::Reversed, _) if call.answer_awaited_until.is_some() => format!(
            "{}, as settled by a person. The upstream never answered, and may yet have paid. Ask the user before paying again.",
            call.state.to_string().to_uppercase()
        ),
        (State::Held, Some(hold)) => format!(
            "HELD for approval ({} of {} given; expires {}). Nothing was sent and no money has moved. {collect} \
             The user can pass this link to an approver, who must sign in there: {}",
            hold.votes.len(),
            hold.approvals_needed,
            hold.expires_at,
            gateway.link_to_call(id)
        ),
        (State::Queued, _) if !call.is_ready_to_send() => {
            "APPROVED, and not sent. No money has moved yet. Repeat this call with a freshly signed payment.".to_owned()
        }
        (State::Held | State::Queued, _) => {
            format!("QUEUED. It is approved and will be sent once it can be. No money has moved yet. {collect}")
        }
        (State::Dispatched, _) => {
            format!("IN FLIGHT. It was sent and has no recorded answer yet, so money may have moved. {collect}")
        }
        (State::Pending, _) => {
            format!("PENDING. The provider accepted it and has not said how it ended. Count it as spent. {collect}")
        }
        (State::Unknown, _) if call.check.is_some() => {
            format!(
                "OUTCOME UNKNOWN. It was sent and money may have moved. The gateway is asking the provider. {collect}"
            )
        }
        (State::Unknown, _) => format!(
            "OUTCOME UNKNOWN. It was sent and money may have moved. Tell the user: a person must check with the provider. {collect}"
        ),
        (State::Succeeded | State::Completed, _) => {
            "SUCCEEDED. It took effect, and any money in it has moved. Do not send it again.".to_owned()
        }
        (State::Failed, _) if call.may_fail_over() || call.is(Substate::PaymentRequired) => {
            "FAILED. This attempt moved no money, but a later one under its key may have. Keep the idempotency_key."
                .to_owned()
        }
        (State::Failed, _) => format!("FAILED. No money moved. {new_key_hint}"),
        (State::Reversed, _) => "REVERSED. The provider returned the money, so the payee does not have it.".to_owned(),
        (State::Denied, _) => {
            "DENIED by a person. Nothing was sent and no money moved. Do not try it again; tell the user.".to_owned()
        }
        (State::Expired, _) => format!("EXPIRED. Nothing was sent and no money moved. {new_key_hint}"),
        (State::Cancelled, _) => format!("CANCELLED. Nothing was sent and no money moved. {new_key_hint}"),
        (State::Blocked, _) => {
            format!("BLOCKED when checked again after approval. Nothing was sent and no money moved. {new_key_hint}")
        }
    };
    let of_batch = call
        .batch()
        .and_then(|batch| super::batches::headline(call, batch));
    let deferred_until = call.deferred_until(gateway.ledger.clock.now());
    let headline = match deferred_until.filter(|_| call.state == State::Queued) {
        Some(until) => deferred_text(call, until, &collect),
        None => of_batch.unwrap_or(headline),
    };
    let upstream_text = call
        .result
        .as_ref()
        .filter(|_| call.state == State::Unknown)
        .and_then(|result| {
            let text = result
                .content
                .iter()
                .find_map(|block| block.as_text())
                .map(|block| block.text.clone());
            let text = text.or_else(|| result.structured_content.as_ref().map(Value::to_string))?;
            Some(format!(
                "\nThe upstream said: {:?}",
                text.chars().take(2000).collect::<String>()
            ))
        });
    let label = if call.intent.is_simulated {
        format!("\n{SIMULATED}")
    } else {
        String::new()
    };
    format!(
        "{headline}{}{}{label}",
        listed(&call.reasons),
        upstream_text.unwrap_or_default()
    )
}

fn deferred_text(call: &Call, until: jiff::Timestamp, collect: &str) -> String {
    let outlook = if call.batch().is_some() {
        "Its rows that are not sent yet will be sent then. Others may have been paid."
    } else if call.intent.x402.is_some() {
        "No money has moved yet. Repeat this call then, with a freshly signed payment."
    } else {
        "No money has moved yet. The gateway will check it again and send it then."
    };
    format!("DEFERRED until {until}. {outlook} lango_cancel withdraws it. {collect}")
}
