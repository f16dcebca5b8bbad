//! Classifies the upstream's response, and records it in the ledger.

use std::sync::Arc;

use rmcp::model::ServerResult;

use super::admit::Reservation;
use super::describe::Described;
use super::earlier;
use super::forward::Forwarded;
use super::response::{redactor, tool_result, unavailable};
use super::{Answer, PipelineContext, Stop, UpstreamResponse};
use crate::base::clock::after;
use crate::ledger::{Call, Outcome, Reply, Substate};
use crate::model::audit::{Event, Kind};
use crate::model::reason::Code;
use crate::model::state::State;
use crate::upstream::connection::{Delivery, LATE_ANSWER_WAIT};
use crate::upstream::{attached, manifest};

pub(super) async fn record(
    context: Arc<PipelineContext>,
    forwarded: Forwarded,
) -> Result<Answer, Stop> {
    let Forwarded {
        call,
        reservation,
        delivery,
        ..
    } = forwarded;
    let sightings = earlier::sightings(&context, &call, &delivery);
    earlier::remember(&context, &call, sightings).await;
    let (slot, evidence, charged_at) = match reservation {
        Reservation::SideEffect(record) => {
            let call = record_side_effect(context, call, *record, delivery).await;
            return Ok(Answer::Call {
                call: Box::new(call),
                replayed: false,
            });
        }
        Reservation::Read {
            slot,
            evidence,
            charged_at,
        } => (slot, evidence, charged_at),
    };
    if let (Some(charged_at), Delivery::NotSent(_)) = (charged_at, &delivery) {
        let intent = call.intent.clone();
        // If this fails the cost stays charged, which errs on the safe side.
        let _ = context
            .ledger
            .transact(move |ledger, tx, _| ledger.refund_read(tx, &intent, charged_at))
            .await;
    }
    let is_unanswered = matches!(delivery, Delivery::Lost(_) | Delivery::Overdue(_));
    let (mut response, now) = (
        UpstreamResponse::from(&call, delivery),
        context.ledger.clock.now(),
    );
    if let UpstreamResponse::Result(result) = &mut response
        && let ServerResult::InputRequiredResult(more) = &mut **result
    {
        more.request_state = more
            .request_state
            .as_ref()
            .map(|state| context.state_seal.seal(state, &call.intent, now));
    }
    let mut state = if response.is_success() {
        State::Succeeded
    } else {
        State::Failed
    };
    if let UpstreamResponse::Nothing(reason) = &mut response
        && call.tool.is_presumed_read()
        && is_unanswered
    {
        let caveat =
            "Only the server itself calls this tool a read, so the call may have taken effect.";
        (state, *reason) = (
            State::Unknown,
            Code::OutcomeUnknown.because(format!("{} {caveat}", reason.message)),
        );
    }
    let event = Event::new(Kind::Read, now).about(call.intent.subject(), state);
    let event = event
        .because(response.reason(&call).as_slice())
        .on(Some(evidence));
    context
        .ledger
        .disk
        .record_read(slot, event, &context.ledger.tally);
    Ok(Answer::Read {
        id: call.intent.id,
        response,
    })
}

async fn record_side_effect(
    context: Arc<PipelineContext>,
    call: Arc<Described>,
    record: Call,
    delivery: Delivery,
) -> Call {
    let (outcome, late) = match delivery {
        Delivery::Overdue(late) => (
            Outcome::overdue(after(context.ledger.clock.now(), LATE_ANSWER_WAIT)),
            Some(late),
        ),
        delivery => (outcome_of(&call, delivery), None),
    };
    let recorded = context
        .ledger
        .record(&context.tasks, &record, outcome)
        .await;
    if let Some(late) = late {
        let (context, record, stored) = (context.clone(), record.clone(), recorded.stored);
        // The caller does not wait for a late answer, and neither does shutdown.
        context.tasks.clone().spawn(async move {
            // The timeout must be on record first, or it would overwrite the answer.
            stored.await;
            let delivery = tokio::select! {
                biased;
                delivery = late => delivery,
                () = context.tasks.stopping.cancelled() => return,
            };
            if !matches!(delivery, Delivery::Lost(_)) {
                tracing::info!(call = %record.id(), upstream = record.intent.upstream, "an answer came after its timeout");
                let sightings = earlier::sightings(&context, &call, &delivery);
                earlier::remember(&context, &call, sightings).await;
                context.ledger.record_until_stored(&context.tasks, &record, outcome_of(&call, delivery)).await;
            }
        });
    }
    // An outcome that is not on disk is not acknowledged: the caller hears that the call is in
    // flight.
    recorded.call.unwrap_or(record)
}

fn outcome_of(call: &Described, delivery: Delivery) -> Outcome {
    let (spec, intent) = (&call.tool.spec, &call.intent);
    let answer = match &delivery {
        Delivery::NotSent(cause) => return Outcome::NotSent(unavailable(call, cause)),
        Delivery::Answered(result) => tool_result(result).map(manifest::Answer::of_result),
        Delivery::Rejected(error) => Some(manifest::Answer::of_error(error)),
        Delivery::Lost(_) | Delivery::Overdue(_) => None,
    };
    let state = answer
        .as_ref()
        .map_or(State::Unknown, |answer| spec.classify(answer));
    let escrow = answer
        .as_ref()
        .map(|answer| spec.escrow_update(answer, intent.currency()))
        .unwrap_or_default();
    let status = spec.status.as_ref().filter(|status| {
        intent.x402.is_none()
            && !answer
                .iter()
                .any(|said| status.is_reference_unreliable(said))
    });
    let exact = answer
        .as_ref()
        .filter(|_| intent.x402.is_none())
        .and_then(|answer| spec.reference_in(answer));
    let reference = exact
        .as_ref()
        .map(|exact| redactor(call, answer.as_ref()).reference(exact));
    let unredacted_reference = exact.filter(|exact| Some(exact) != reference.as_ref());
    let details = answer.as_ref().map(|answer| {
        let redactor = redactor(call, Some(answer));
        spec.details.read(answer, state, &redactor)
    });
    let response = UpstreamResponse::from(call, delivery);
    let mut reasons = Vec::from_iter(response.reason(call));
    let result = match response {
        UpstreamResponse::Result(result) => match *result {
            ServerResult::CallToolResult(result) => Some(result),
            _ => None,
        },
        UpstreamResponse::Error(error) if intent.currency().is_none() => {
            attached::challenge::as_result(&error)
        }
        UpstreamResponse::Error(_) | UpstreamResponse::Nothing(_) => None,
    };
    let mut substate = None;
    let (state, reference) = match &result {
        result if intent.x402.is_some() => attached::outcome(result.as_ref()),
        Some(result) if intent.currency().is_none() && attached::challenge::is_in(result) => {
            reasons.clear();
            reasons.push(
                Code::PaymentRequired
                    .because("Repeat this call, under the same key, with a payment attached."),
            );
            substate = Some(Substate::PaymentRequired);
            (State::Failed, None)
        }
        _ => (state, reference),
    };
    if state == State::Unknown {
        let why = if result.is_some() {
            "The upstream's answer does not show"
        } else {
            "Nothing shows"
        };
        reasons.insert(
            0,
            Code::OutcomeUnknown.because(format!("{why} whether the call took effect.")),
        );
    }
    let has_status_tool = status
        .zip(reference.as_ref())
        .is_some_and(|(status, reference)| {
            status
                .query_arguments(&intent.arguments, reference)
                .is_some()
        });
    let reply = Box::new(Reply {
        result: result.map(Arc::new),
        reference,
        unredacted_reference,
        details: details.unwrap_or_default(),
        has_status_tool,
        escrow,
        substate,
        awaited_until: None,
    });
    Outcome::Sent {
        state,
        reasons,
        reply,
    }
}
