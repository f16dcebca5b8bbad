//! The forms that approve, deny and settle a call.

use axum::extract::Path;
use maud::{Markup, html};

use super::layout::Page;
use super::parts::{input, proof, text};
use super::visit::Visit;
use super::{amounts, repeats};
use crate::api::views::{Approval, CallView, Denial, Nothing, Settling};
use crate::api::{APPROVE, DENY, PAYMENT, Reply, SETTLE, invalid};
use crate::ledger::{Hold, SecretArguments};
use crate::reason::Code;
use crate::state::State;

const CHECKLIST: [&str; 5] = [
    "I know who the payee is, and have checked the number or account against our own records.",
    "The amount and currency match an invoice, order or instruction that I have seen.",
    "The purpose is legitimate, and is this agent's job.",
    "It repeats no earlier payment, and is not one part of a larger sum.",
    "Nobody has pressed me to hurry or to keep it quiet, and I gain nothing by it.",
];

/// A call that takes two people gets an enhanced review.
fn has_checklist(hold: &Hold) -> bool {
    hold.approvals_needed > 1
}

/// `marker` goes into each form, so that a repeat of it can be recognised.
pub fn forms(visit: &Visit, call: &CallView, marker: &Markup) -> Markup {
    let me = &visit.desk.person.id;
    let is_mine = call.agent == *me || call.on_behalf_of.as_ref().is_some_and(|person| person.names(me));
    html! {
        @if let Some(hold) = call.hold.as_ref().filter(|_| call.state.is_waiting() && visit.desk.may(&APPROVE)) {
            section {
                h2 { "Your decision" }
                @if is_mine {
                    p { "This was asked for on your behalf, so someone else must approve it." }
                } @else if hold.votes.iter().any(|vote| vote.by == *me) {
                    p.alert.good {
                        "You have approved this." @if !hold.is_approved() { " It now needs another person." }
                    }
                } @else if call.state == State::Held {
                    (visit.form("approve", html! { (marker) (approval(visit, call, hold)) }))
                }
                details open[visit.field("action") == "deny"] {
                    summary { "Deny it" }
                    (visit.form("deny", html! {
                        (marker)
                        (input(visit, "Tell the agent why (optional)", "note", "", false))
                        button.danger { "Deny" }
                    }))
                }
            }
        }
        @if visit.desk.may(&SETTLE) && !is_mine {
            @if matches!(call.state, State::Pending | State::Unknown) {
                section { h2 { "Settle it" } (settlement(visit, marker, &[State::Succeeded, State::Failed, State::Reversed])) }
            } @else if call.state == State::Succeeded && call.amount.is_some() && call.escrow_step.is_none() {
                section {
                    details open[visit.refusal.is_some()] {
                        summary { "Record a reversal" } (settlement(visit, marker, &[State::Reversed]))
                    }
                }
            }
        }
    }
}

fn approval(visit: &Visit, call: &CallView, hold: &Hold) -> Markup {
    let is_last = hold.votes.len() + 1 >= hold.approvals_needed.into();
    html! {
        input type="hidden" name="digest" value=(call.digest);
        @if has_checklist(hold) {
            fieldset {
                legend { "Enhanced review" }
                @for (point, words) in CHECKLIST.iter().enumerate() {
                    label.choice {
                        @let is_ticked = visit.all("point").contains(&&*point.to_string());
                        input type="checkbox" name="point" value=(point) required checked[is_ticked];
                        (words)
                    }
                }
            }
        }
        @for name in &call.missing_secrets {
            label { (text(name)) input type="password" name={ "secret." (name) } autocomplete="off" required[is_last]; }
        }
        (proof(visit, true))
        button.primary { "Approve " (amounts::phrase(call)) }
        p.hint {
            @if is_last {
                "Yours is the last approval: it sends the call."
            } @else {
                "It is sent once another person approves it too."
            }
        }
    }
}

fn settlement(visit: &Visit, marker: &Markup, endings: &[State]) -> Markup {
    let words = |ending: &State| match ending {
        State::Succeeded => "It succeeded: the money moved.",
        State::Failed => "It failed: no money moved. Give it back to the budgets.",
        _ => "It was reversed: the money came back. Give it back to the budgets.",
    };
    let inside = html! {
        (marker)
        fieldset {
            legend { "What does the provider say?" }
            @for ending in endings {
                label.choice {
                    @let is_chosen = visit.field("as") == <&str>::from(ending);
                    input type="radio" name="as" value=(ending) required checked[is_chosen];
                    (words(ending))
                }
            }
        }
        (input(visit, "What you checked", "note", "", true))
        (input(visit, "Evidence (optional)", "evidence", "A receipt number, or a line of a statement", false))
        (proof(visit, !endings.contains(&State::Succeeded)))
        button.primary { "Settle" }
    };
    visit.form("settle", inside)
}

pub async fn act(Path(id): Path<String>, visit: Visit) -> Page {
    // Looking first keeps a repeat from using up a proof. Looking again finds a first request that was still running.
    let mut outcome = Ok(());
    if !repeats::was_taken(&visit, &id).await
        && let Err(reason) = decide(&visit, &id).await
        && !repeats::was_taken(&visit, &id).await
    {
        outcome = Err(reason);
    }
    visit.then(outcome, |visit| super::call::show(Path(id), visit)).await
}

async fn decide(visit: &Visit, id: &str) -> Reply<CallView> {
    let (desk, note) = (&visit.desk, visit.field("note").to_owned());
    match visit.field("action") {
        "approve" => {
            let call = desk.perform(&PAYMENT, id, Nothing {}).await?;
            let checklist = (0..CHECKLIST.len()).all(|point| visit.all("point").contains(&&*point.to_string()));
            if !checklist && call.hold.as_ref().is_some_and(has_checklist) {
                return Err(Code::InvalidRequest.because("Confirm each point of the enhanced review first."));
            }
            let given = |name: String| visit.filled(&format!("secret.{name}")).map(|value| (name, value.into()));
            let secrets = SecretArguments(call.missing_secrets.into_iter().filter_map(given).collect());
            let digest = Some(visit.field("digest").to_owned());
            desk.perform(&APPROVE, id, Approval { proof: visit.offered(), digest, checklist, secrets }).await
        }
        "deny" => desk.perform(&DENY, id, Denial { note }).await,
        _ => {
            let ended =
                serde_json::from_value(visit.field("as").into()).map_err(|_| invalid("say how the call ended"))?;
            let evidence = visit.filled("evidence").map(str::to_owned);
            desk.perform(
                &SETTLE,
                id,
                Settling { ended, note, evidence, answer_may_come: false, proof: visit.offered() },
            )
            .await
        }
    }
}
