//! Reads what the upstream did, and writes it down.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{CallToolResult, ContentBlock};

use super::admit::Ticket;
use super::describe::Described;
use super::forward::Forwarded;
use super::{Answer, Context, Stop};
use crate::audit::{Event, Kind};
use crate::ledger::{Call, Outcome};
use crate::manifest;
use crate::reason::{Code, Reason};
use crate::redact::Redactor;
use crate::state::State;
use crate::upstream::Delivery;

const RETRY_EVERY: Duration = Duration::from_millis(500);

pub(super) async fn record(context: Arc<Context>, forwarded: Forwarded) -> Result<Answer, Stop> {
    let Forwarded { call, ticket, delivery, .. } = forwarded;
    let (slot, evidence, charged_at) = match ticket {
        Ticket::SideEffect(record) => {
            let call = record_side_effect(context, call, *record, delivery).await;
            return Ok(Answer::Call { call: Box::new(call), replayed: false });
        }
        Ticket::Read { slot, evidence, charged_at } => (slot, evidence, charged_at),
    };
    if let (Some(charged_at), Delivery::NotSent(_)) = (charged_at, &delivery) {
        let intent = call.intent.clone();
        // If this fails the cost stays charged, which errs on the safe side.
        let _ = context.transact(move |ledger, tx, _| ledger.refund_read(tx, &intent, charged_at)).await;
    }
    let result = result_of(&call, delivery);
    let state =
        if result.as_ref().is_ok_and(|it| it.is_error != Some(true)) { State::Succeeded } else { State::Failed };
    let event = Event::new(Kind::Read, context.clock.now()).about(call.intent.subject(), state);
    slot.fill(event.because(result.as_ref().err().map_or(&[], std::slice::from_ref)).on(Some(evidence)));
    Ok(Answer::Read { id: call.intent.id, result })
}

async fn record_side_effect(context: Arc<Context>, call: Arc<Described>, record: Call, delivery: Delivery) -> Call {
    let (outcome, late) = match delivery {
        Delivery::Overdue(late) => (Outcome::unknown("The upstream did not answer in time."), Some(late)),
        delivery => (outcome_of(&call, delivery), None),
    };
    let id = record.id();
    let write = move |context: Arc<Context>, outcome: Outcome| async move {
        context.transact(move |ledger, tx, now| ledger.record(tx, id, outcome, now)).await
    };
    let written = write(context.clone(), outcome.clone()).await;
    let unwritten = written.is_err().then_some(outcome);
    if unwritten.is_some() || late.is_some() {
        // The caller need not wait for this, and neither does shutdown: the call is then `unknown`.
        tokio::spawn(context.stopping.clone().run_until_cancelled_owned(async move {
            let insist = async |outcome: Outcome| {
                while write(context.clone(), outcome.clone()).await.is_err() {
                    tokio::time::sleep(RETRY_EVERY).await;
                }
            };
            if let Some(outcome) = unwritten {
                insist(outcome).await;
            }
            if let Some(late) = late {
                match late.await {
                    Delivery::Lost(_) => {}
                    delivery => insist(outcome_of(&call, delivery)).await,
                }
            }
        }));
    }
    // An outcome that is not on disk is not acknowledged: the caller hears that the call is in flight.
    written.unwrap_or(record)
}

fn outcome_of(call: &Described, delivery: Delivery) -> Outcome {
    let spec = &call.tool.spec;
    let answer = match &delivery {
        Delivery::NotSent(cause) => return Outcome::NotSent(unavailable(call, cause)),
        Delivery::Answered(result) => Some(manifest::Answer::of_result(result)),
        Delivery::Rejected(error) => Some(manifest::Answer::of_error(error)),
        Delivery::Lost(_) | Delivery::Overdue(_) => None,
    };
    let state = answer.as_ref().map_or(State::Unknown, |answer| spec.classify(answer));
    let reference = answer.and_then(|answer| spec.reference_in(&answer));
    let (result, mut reasons) = match result_of(call, delivery) {
        Ok(result) => (Some(Box::new(result)), Vec::new()),
        Err(reason) => (None, vec![reason]),
    };
    if state == State::Unknown {
        let why = if result.is_some() { "The upstream's answer does not show" } else { "Nothing shows" };
        reasons.insert(0, Code::OutcomeUnknown.because(format!("{why} whether the call took effect.")));
    }
    Outcome::Sent { state, reasons, result, reference }
}

/// The upstream's result without any secret in it, or why there is none.
fn result_of(call: &Described, delivery: Delivery) -> Result<CallToolResult, Reason> {
    let failed =
        |cause: &str| Code::UpstreamError.because(format!("Upstream {} failed: {cause}.", call.intent.upstream));
    match delivery {
        Delivery::NotSent(cause) => Err(unavailable(call, &cause)),
        Delivery::Lost(cause) => Err(failed(&cause)),
        Delivery::Overdue(_) => Err(failed("it did not answer in time")),
        Delivery::Rejected(error) => {
            let message = redactor(call, None).text(&error.message);
            Err(failed(&format!("error {}, {:?}", error.code.0, message.chars().take(500).collect::<String>())))
        }
        Delivery::Answered(result) => {
            let redactor = redactor(call, Some(&result));
            let withheld =
                || CallToolResult::error(vec![ContentBlock::text("The result held a secret and is withheld.")]);
            Ok(redactor.within(*result).unwrap_or_else(withheld))
        }
    }
}

fn unavailable(call: &Described, cause: &str) -> Reason {
    Code::UpstreamUnavailable.because(format!("Upstream {} could not be reached: {cause}.", call.intent.upstream))
}

/// Knows the upstream's credentials, this call's secret arguments and the result's secret fields.
fn redactor<'a>(call: &'a Described, result: Option<&CallToolResult>) -> Cow<'a, Redactor> {
    let mut redactor = Cow::Borrowed(&call.tool.upstream.settings.redactor);
    if !call.tool.spec.secret.is_empty() {
        let answer = result.map(manifest::Answer::of_result);
        let in_result = call.tool.spec.secret.iter().filter_map(|path| answer.as_ref()?.field(path));
        call.secrets.0.values().chain(in_result).for_each(|secret| redactor.to_mut().add_value(secret));
    }
    redactor
}
