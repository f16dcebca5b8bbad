//! The forms that approve and deny a call, and the handler of every form on its page.

use axum::extract::Path;
use maud::{Markup, html};

use super::layout::Page;
use super::parts::{input, proof, text};
use super::request::AuthenticatedRequest;
use super::{amounts, repeats, settlement, warnings};
use crate::ledger::{Hold, SecretArguments};
use crate::model::reason::Reason;
use crate::model::state::State;
use crate::server::api::views::{Approval, CallView, Denial, Nothing};
use crate::server::api::{APPROVE, DENY, PAYMENT, Reply, SETTLE};

const CHECKLIST: [&str; 5] = [
    "I know who the payee is, and have checked the number or account against our own records.",
    "The amount and currency match an invoice, order or instruction that I have seen.",
    "The purpose is legitimate, and is this agent's job.",
    "It repeats no earlier payment, and is not one part of a larger sum.",
    "Nobody has pressed me to hurry or to keep it quiet, and I gain nothing by it.",
];

/// How the signed-in person, under any of their identities, relates to a call.
#[derive(Default)]
struct Involvement {
    may_decide: bool,
    is_in_team: bool,
    is_requester: bool,
    has_voted: bool,
    /// Why the person may not approve the call.
    obstacle: Option<Reason>,
}

async fn involvement(request: &AuthenticatedRequest, call: &CallView) -> Reply<Involvement> {
    let (id, me) = (call.id, request.admin.person.id.clone());
    let permissions = request.admin.permissions.clone();
    let found = request.app().ledger.read(move |ledger, tx, now| {
        let Some(call) = tx.call(id)? else {
            return Ok(Involvement::default());
        };
        let voters = call
            .hold
            .iter()
            .flat_map(|hold| &hold.votes)
            .map(|vote| &vote.by);
        let obstacle = ledger.may_vote(tx, &call, &me, now)?.err();
        Ok(Involvement {
            may_decide: permissions.may_decide(&call),
            is_in_team: permissions.is_in_team_of(&call.intent),
            is_requester: call.intent.caller.stands_for(tx, &me, now)?,
            has_voted: me.is_among(tx, voters, now)?,
            obstacle,
        })
    });
    Ok(found.await?)
}

/// `marker` goes into each form, so that a repeat of it can be recognised.
pub async fn forms(
    request: &AuthenticatedRequest,
    call: &CallView,
    marker: &Markup,
) -> Reply<Markup> {
    let Involvement {
        may_decide,
        is_in_team,
        is_requester,
        has_voted,
        obstacle,
    } = involvement(request, call).await?;
    Ok(html! {
        @if call.state.is_waiting() && may_decide && request.admin.may(&APPROVE) {
            section {
                h2 { "Your decision" }
                @if call.batch.is_some() { p.alert.warn.while-ticked { "First strike out the ticked rows, or untick them." } }
                @if let Some(hold) = &call.hold {
                    @if is_requester {
                        p { "This was asked for on your behalf, so someone else must approve it." }
                    } @else if has_voted {
                        p.alert.good {
                            "You have approved this." @if !hold.is_approved() { " It now needs another person." }
                            @else if call.batch.is_some() && call.deferral.is_none() { " Its rows are being sent." }
                            @else if call.batch.is_none() { " It has not been sent yet." }
                        }
                    } @else if let Some(obstacle) = &obstacle {
                        p { (obstacle.message) }
                    } @else if call.state == State::Held {
                        (request.form("approve", html! { (marker) (approval(request, call, hold)) }))
                    }
                } @else {
                    p { "A mandate or a rule's waiver covers this call, so it needs no approval. You can still stop it." }
                }
                details open[request.field("action") == "deny"] {
                    summary { @if call.batch.is_some() && call.state == State::Queued { "Stop the rows that are not sent" } @else { "Deny it" } }
                    (request.form("deny", html! {
                        (marker)
                        (input(request, "Tell the agent why (optional)", "note", "", false))
                        button.danger { "Deny" }
                    }))
                }
            }
        }
        @if is_in_team && request.admin.may(&SETTLE) {
            @if !is_requester {
                (settlement::section(request, call, marker))
            } @else if matches!(call.state, State::Pending | State::Unknown) {
                section { p { "This was asked for on your behalf, so someone else must settle it." } }
            }
        }
    })
}

pub fn checklist(request: &AuthenticatedRequest, title: &str) -> Markup {
    html! {
        fieldset {
            legend { (title) }
            @for (point, wording) in CHECKLIST.iter().enumerate() {
                label.choice {
                    @let is_ticked = request.all("point").contains(&&*point.to_string());
                    input type="checkbox" name="point" value=(point) required checked[is_ticked];
                    (wording)
                }
            }
        }
    }
}

pub fn is_checklist_confirmed(request: &AuthenticatedRequest) -> bool {
    (0..CHECKLIST.len()).all(|point| request.all("point").contains(&&*point.to_string()))
}

/// A link that stays in view while what is to be decided scrolls by.
pub fn shortcut() -> Markup {
    html! { div.pinned.shortcut { a.button.primary href="#decision" { "Go to your decision" } } }
}

fn approval(request: &AuthenticatedRequest, call: &CallView, hold: &Hold) -> Markup {
    let is_last = hold.votes.len() + 1 >= hold.approvals_needed.into();
    let confirmation = warnings::confirmation(hold);
    html! {
        input type="hidden" name="digest" value=(call.digest);
        @if hold.has_checklist() { (checklist(request, "Enhanced review")) }
        @for name in &call.missing_secrets {
            label { (text(name)) input type="password" name={ "secret." (name) } autocomplete="off" required[is_last]; }
        }
        @if let Some(wording) = &confirmation {
            label.choice.alert.bad { input type="checkbox" name="despite_warning" value="yes" required; (wording) }
        }
        (proof(request, true))
        @if confirmation.is_some() {
            button.danger { "Approve anyway: " (amounts::phrase(call)) }
        } @else {
            button.primary { "Approve " (amounts::phrase(call)) }
        }
        p.hint {
            @if is_last { "Yours is the last approval. " } @else { "It needs another person's approval too. " }
            (what_follows(request, call))
        }
    }
}

/// What would happen after the last approval, given current freezes and upstream health.
fn what_follows(request: &AuthenticatedRequest, call: &CallView) -> &'static str {
    let upstream = request
        .app()
        .pipeline
        .registry
        .upstreams()
        .get(&call.upstream);
    if call.frozen.is_some() {
        "The call then waits for the freeze to be lifted, or until it expires."
    } else if call.asset.is_some() {
        "The call then waits for its agent to sign the payment afresh."
    } else if upstream.is_none_or(|upstream| upstream.problem().is_some()) {
        "The call then waits for its upstream, which is down, or until it expires."
    } else if call.batch.is_some() {
        "Each row is then checked again and sent."
    } else {
        "The call is then checked again and sent."
    }
}

pub async fn act(Path(id): Path<String>, request: AuthenticatedRequest) -> Page {
    // Check for a resubmission before acting, so that a repeat does not consume a one-time code.
    // Check again after a failure, because the first submission may have committed in between.
    let mut outcome = Ok(());
    if !repeats::was_applied(&request, &id).await
        && let Err(reason) = decide(&request, &id).await
        && !repeats::was_applied(&request, &id).await
    {
        outcome = Err(reason);
    }
    request
        .then(outcome, |request| super::call::show(Path(id), request))
        .await
}

async fn decide(request: &AuthenticatedRequest, id: &str) -> Reply<CallView> {
    let admin = &request.admin;
    match request.field("action") {
        "approve" => {
            let call = admin.perform(&PAYMENT, id, Nothing {}).await?;
            let checklist = is_checklist_confirmed(request);
            // If the page is stale, skip the warning check, so that the approval fails with the
            // more useful error.
            let is_current = call.state == State::Held && call.digest == request.field("digest");
            if let Some(hold) = &call.hold {
                hold.check_review(
                    checklist,
                    !is_current || request.filled("despite_warning").is_some(),
                )?;
            }
            let given = |name: String| {
                request
                    .filled(&format!("secret.{name}"))
                    .map(|value| (name, value.into()))
            };
            let secrets =
                SecretArguments(call.missing_secrets.into_iter().filter_map(given).collect());
            let digest = Some(request.field("digest").to_owned());
            admin
                .perform(
                    &APPROVE,
                    id,
                    Approval {
                        proof: request.offered(),
                        digest,
                        checklist,
                        secrets,
                    },
                )
                .await
        }
        "deny" => {
            admin
                .perform(
                    &DENY,
                    id,
                    Denial {
                        note: request.field("note").to_owned(),
                    },
                )
                .await
        }
        "strike" | "withdraw" => super::batches::act(request, id).await,
        _ => settlement::settle(request, id).await,
    }
}
