//! Reads what the upstream did, and writes it down.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rmcp::model::ServerResult;
use tokio::sync::oneshot;
use uuid::Uuid;

use super::admit::Ticket;
use super::describe::Described;
use super::forward::Forwarded;
use super::heard::{redactor, tool_result, unavailable};
use super::{Answer, Context, Heard, Stop};
use crate::audit::{Event, Kind};
use crate::clock::after;
use crate::ledger::{Admission, Call, Ledger, Outcome, Receipt, Reply, Stored, Tx};
use crate::reason::Code;
use crate::state::State;
use crate::store::PATIENCE_AT_STOP;
use crate::upstream::{Delivery, LATE_ANSWER_WAIT};
use crate::{manifest, x402};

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
    let is_unanswered = matches!(delivery, Delivery::Lost(_) | Delivery::Overdue(_));
    let (mut heard, now) = (Heard::from(&call, delivery), context.clock.now());
    if let Heard::Result(result) = &mut heard
        && let ServerResult::InputRequiredResult(more) = &mut **result
    {
        more.request_state = more.request_state.as_ref().map(|state| context.state_seal.seal(state, &call.intent, now));
    }
    let mut state = if heard.is_success() { State::Succeeded } else { State::Failed };
    if let Heard::Nothing(reason) = &mut heard
        && call.tool.is_presumed_read()
        && is_unanswered
    {
        let doubt = "Only the server itself calls this tool a read, so the call may have taken effect.";
        (state, *reason) = (State::Unknown, Code::OutcomeUnknown.because(format!("{} {doubt}", reason.message)));
    }
    let event = Event::new(Kind::Read, now).about(call.intent.subject(), state);
    let event = event.because(heard.reason(&call).as_slice()).on(Some(evidence));
    context.disk.record_read(slot, event, &context.tally);
    Ok(Answer::Read { id: call.intent.id, heard })
}

async fn record_side_effect(context: Arc<Context>, call: Arc<Described>, record: Call, delivery: Delivery) -> Call {
    let (outcome, late) = match delivery {
        Delivery::Overdue(late) => (Outcome::overdue(after(context.clock.now(), LATE_ANSWER_WAIT)), Some(late)),
        delivery => (outcome_of(&call, delivery), None),
    };
    let (id, receipt) = (record.id(), Receipt::default());
    let written = write(&context, &receipt, id, outcome.clone()).await;
    let unwritten = written.is_err().then_some((receipt, outcome));
    if unwritten.is_some() || late.is_some() {
        let (context, record) = (context.clone(), record.clone());
        // The caller need not wait for this, and shutdown waits only for what is already known.
        context.tasks.clone().spawn(async move {
            if let Some((receipt, outcome)) = unwritten {
                write_at_last(&context, &receipt, &record, outcome).await;
            }
            let Some(late) = late else { return };
            let delivery = tokio::select! {
                biased;
                delivery = late => delivery,
                () = context.stopping.cancelled() => return,
            };
            if !matches!(delivery, Delivery::Lost(_)) {
                write_at_last(&context, &Receipt::default(), &record, outcome_of(&call, delivery)).await;
            }
        });
    }
    // An outcome that is not on disk is not acknowledged: the caller hears that the call is in flight.
    written.ok().flatten().unwrap_or(record)
}

/// Commits an admission. If that fails and took effect all the same, only this node knows that the
/// call was never sent, and saying so later spares a person from settling it.
pub(super) async fn commit_admission(
    context: &Arc<Context>,
    admission: impl FnOnce(&Ledger, &mut dyn Tx, Timestamp) -> Stored<Admission> + Send + 'static,
) -> Stored<Admission> {
    let (note, mut dispatched) = oneshot::channel();
    let committed = context.transact(move |ledger, tx, now| {
        let admission = admission(ledger, tx, now)?;
        if let Admission::Dispatched(call) = &admission {
            let receipt = Receipt::default();
            receipt.take(tx)?;
            let _ = note.send((receipt, call.id()));
        }
        Ok(admission)
    });
    committed.await.inspect_err(|_| {
        if let Ok((receipt, id)) = dispatched.try_recv() {
            disown(context.clone(), receipt, id);
        }
    })
}

fn disown(context: Arc<Context>, admitted: Receipt, id: Uuid) {
    let unsent = Code::LedgerUnavailable.because("The gateway lost its ledger, and did not send this call.");
    context.tasks.clone().spawn(async move {
        let was_admitted = insist(&context, || {
            let admitted = admitted.clone();
            context.store.transact(move |tx| admitted.is_honoured(tx))
        });
        if was_admitted.await == Some(true) {
            let receipt = Receipt::default();
            insist(&context, || write(&context, &receipt, id, Outcome::NotSent(unsent.clone()))).await;
        }
    });
}

async fn write(context: &Context, receipt: &Receipt, id: Uuid, outcome: Outcome) -> Stored<Option<Call>> {
    let receipt = receipt.clone();
    context.transact(move |ledger, tx, now| ledger.record_once(tx, &receipt, id, outcome, now)).await
}

/// The store that answers in the end may be an earlier copy, without the call.
async fn write_at_last(context: &Context, receipt: &Receipt, sent: &Call, outcome: Outcome) {
    let written = insist(context, || {
        let (receipt, sent, outcome) = (receipt.clone(), sent.clone(), outcome.clone());
        context.transact(move |ledger, tx, now| {
            ledger.reinstate(tx, &sent, now)?;
            ledger.record_once(tx, &receipt, sent.id(), outcome, now)
        })
    });
    if written.await.is_none() {
        tracing::error!("stopping without recording that call {} is {}", sent.id(), outcome.state());
    }
}

/// Tries until it works, or for a while once the gateway is stopping.
async fn insist<T, Attempt: Future<Output = Stored<T>>>(context: &Context, attempt: impl Fn() -> Attempt) -> Option<T> {
    let mut gives_up_at = None;
    loop {
        if let Ok(value) = attempt().await {
            return Some(value);
        }
        if context.stopping.is_cancelled()
            && *gives_up_at.get_or_insert(Instant::now() + PATIENCE_AT_STOP) <= Instant::now()
        {
            return None;
        }
        tokio::time::sleep(RETRY_EVERY).await;
    }
}

fn outcome_of(call: &Described, delivery: Delivery) -> Outcome {
    let (spec, intent) = (&call.tool.spec, &call.intent);
    let answer = match &delivery {
        Delivery::NotSent(cause) => return Outcome::NotSent(unavailable(call, cause)),
        Delivery::Answered(result) => tool_result(result).map(manifest::Answer::of_result),
        Delivery::Rejected(error) => Some(manifest::Answer::of_error(error)),
        Delivery::Lost(_) | Delivery::Overdue(_) => None,
    };
    let state = answer.as_ref().map_or(State::Unknown, |answer| spec.classify(answer));
    let escrow = answer.as_ref().map(|answer| spec.escrow_news(answer, intent.currency())).unwrap_or_default();
    let status = spec.status.as_ref().filter(|it| intent.x402.is_none() && !answer.iter().any(|said| it.doubts(said)));
    let exact = answer.as_ref().filter(|_| intent.x402.is_none()).and_then(|answer| spec.reference_in(answer));
    let reference = exact.as_ref().map(|exact| redactor(call, answer.as_ref()).reference(exact));
    let unredacted_reference = exact.filter(|exact| Some(exact) != reference.as_ref());
    let heard = Heard::from(call, delivery);
    let mut reasons = Vec::from_iter(heard.reason(call));
    let result = match heard {
        Heard::Result(result) => tool_result(&result).cloned(),
        Heard::Error(_) | Heard::Nothing(_) => None,
    };
    let (state, reference) = match &result {
        result if intent.x402.is_some() => x402::outcome(result.as_ref()),
        Some(result) if intent.currency().is_none() && x402::is_challenge(result) => {
            reasons.push(Code::PaymentRequired.because("Repeat this call, under the same key, with an x402 payment."));
            (State::Failed, None)
        }
        _ => (state, reference),
    };
    if state == State::Unknown {
        let why = if result.is_some() { "The upstream's answer does not show" } else { "Nothing shows" };
        reasons.insert(0, Code::OutcomeUnknown.because(format!("{why} whether the call took effect.")));
    }
    let has_status_tool =
        status.zip(reference.as_ref()).is_some_and(|(status, it)| status.question(&intent.arguments, it).is_some());
    let reply =
        Box::new(Reply { result, reference, unredacted_reference, has_status_tool, escrow, awaited_until: None });
    Outcome::Sent { state, reasons, reply }
}
