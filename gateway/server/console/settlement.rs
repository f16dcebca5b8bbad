//! The form for settling a call manually, or correcting an earlier manual settlement.

use maud::{Markup, html};

use super::amounts::Flow;
use super::parts::{input, proof, time};
use super::request::AuthenticatedRequest;
use crate::ledger::Source;
use crate::model::reason::Code;
use crate::model::state::State;
use crate::server::api::views::{CallView, Nothing, Settling};
use crate::server::api::{PAYMENT, Reply, SETTLE, invalid};

pub fn section(request: &AuthenticatedRequest, call: &CallView, marker: &Markup) -> Markup {
    let is_correction = call
        .settlement
        .as_ref()
        .is_some_and(|settlement| settlement.source == Source::Person);
    let is_relevant = !call.state.is_reported_end() || is_correction || call.amount.is_some();
    html! {
        @if is_relevant && !call.settleable_as.is_empty() {
            section {
                @if call.state.is_reported_end() {
                    details open[request.field("action") == "settle"] {
                        summary {
                            @if is_correction { "Correct this settlement" }
                            @else if is_divisible(call) { "Record a reversal, or a payment in part" }
                            @else { "Record a reversal" }
                        }
                        (form(request, call, marker, if is_correction { "Correct it" } else { "Settle" }))
                    }
                } @else {
                    h2 { "Settle it" }
                    (form(request, call, marker, "Settle"))
                }
            }
        }
    }
}

/// The final state that a settlement would replace. The form carries it, so that a stale page
/// cannot overwrite another person's settlement.
fn ending(call: &CallView) -> &'static str {
    if call.state.is_reported_end() {
        call.state.into()
    } else {
        ""
    }
}

fn is_divisible(call: &CallView) -> bool {
    call.returned.is_some() && call.state.keeps_money()
}

fn choice(call: &CallView, ending: State) -> String {
    let (moved, undone) = match Flow::of(call) {
        None => ("it was carried out", "it was undone"),
        Some(Flow::Out) => ("the money went out", "the money came back"),
        Some(Flow::In) => ("the money came in", "the money went back to the payer"),
        Some(Flow::InEscrow | Flow::Back) => ("the money moved", "the move was undone"),
    };
    let meaning = match ending {
        State::Succeeded => format!("It succeeded: {moved}."),
        State::Failed => "It failed: no money moved.".to_owned(),
        _ => format!("It was reversed: {undone}."),
    };
    let is_counted = call.amount.is_some() && call.escrow_step.is_none();
    match (call.state.keeps_money(), ending.keeps_money()) {
        (true, false) if is_counted => format!("{meaning} Give it back to the budgets."),
        (false, true) if is_counted => format!("{meaning} Charge it to the budgets again."),
        _ => meaning,
    }
}

fn form(request: &AuthenticatedRequest, call: &CallView, marker: &Markup, button: &str) -> Markup {
    let mut endings = call.settleable_as.clone();
    if is_divisible(call) && !endings.contains(&State::Succeeded) {
        endings.insert(0, State::Succeeded);
    }
    let inside = html! {
        (marker)
        input type="hidden" name="replaces" value=(ending(call));
        fieldset {
            legend { "What does the provider say?" }
            @for ending in &endings {
                label.choice {
                    @let is_chosen = request.field("as") == <&str>::from(ending);
                    input type="radio" name="as" value=(ending) required checked[is_chosen];
                    (choice(call, *ending))
                }
            }
        }
        @if is_divisible(call) {
            (input(request, "If it succeeded only in part: what the payee took", "paid", "Such as 30 USDC. The rest is given back to the budgets.", false))
        }
        @if let Some(until) = call.answer_awaited_until {
            div.alert.warn {
                strong { "The upstream may still be making this payment." }
                " Lango listens for its answer until " (time(request, until))
                ". If you settle it as failed or reversed before then, it may be paid twice."
                label.choice {
                    input type="checkbox" name="answer_may_come" value="yes";
                    "Do not wait for the answer. I accept that it may be paid twice."
                }
            }
        }
        (note_inputs(request))
        @if call.settleable_as != [State::Succeeded] { (proof(request, !call.settleable_as.contains(&State::Succeeded))) }
        button.primary { (button) }
    };
    request.form("settle", inside)
}

pub fn note_inputs(request: &AuthenticatedRequest) -> Markup {
    html! {
        (input(request, "What you checked", "note", "", true))
        (input(request, "Evidence (optional)", "evidence", "A receipt number, or a line of a statement", false))
    }
}

/// The settlement that a submitted form describes.
pub fn settling(request: &AuthenticatedRequest) -> Reply<Settling> {
    Ok(Settling {
        ended: serde_json::from_value(request.field("as").into())
            .map_err(|_| invalid("say how the call ended"))?,
        paid: request
            .filled("paid")
            .map(str::parse)
            .transpose()
            .map_err(invalid)?,
        note: request.field("note").to_owned(),
        evidence: request.filled("evidence").map(str::to_owned),
        answer_may_come: request.filled("answer_may_come").is_some(),
        proof: request.offered(),
    })
}

pub async fn settle(request: &AuthenticatedRequest, id: &str) -> Reply<CallView> {
    let settling = settling(request)?;
    let call = request.admin.perform(&PAYMENT, id, Nothing {}).await?;
    if request.admin.may(&SETTLE) && request.field("replaces") != ending(&call) {
        let message = format!(
            "Nothing was changed: this call has become {} since you opened it.",
            call.state
        );
        return Err(Code::CallChanged.because(message));
    }
    request
        .admin
        .perform(&SETTLE, id, settling)
        .await
        .map_err(|reason| {
            if !reason.is(Code::AnswerAwaited) {
                return reason;
            }
            Code::AnswerAwaited.because(
                "It was not settled: the upstream may still answer. Wait, or tick the box below.",
            )
        })
}
