//! The page of one call: its details, decision forms and timeline.

use crate::server::api::views::ItemView;
use axum::extract::Path;
use maud::{Markup, html};
use uuid::Uuid;

use super::amounts::{self, headline};
use super::layout::{Page, page};
use super::parts::{self, facts, reasons, requester, text, time, time_left};
use super::request::AuthenticatedRequest;
use super::{batches, charts, decision, payee_name, payments, queue, repeats, timeline, warnings};
use crate::ledger::{CallFilter, Hold, Share};
use crate::model::reason::{Code, Reason};
use crate::model::state::State;
use crate::server::api::views::{CallView, Nothing, TimelineEntry};
use crate::server::api::{APPROVE, PAYMENT, Reply, TIMELINE};

const HISTORY_SHOWN: u32 = 5;

pub async fn show(Path(id): Path<String>, request: AuthenticatedRequest) -> Page {
    let call = match request.admin.perform(&PAYMENT, &id, Nothing {}).await {
        Err(reason) if reason.is(Code::NotFound) => {
            return payments::show_attempt(&request, &id)
                .await
                .unwrap_or(Err(reason.into()));
        }
        call => call?,
    };
    // A tampered log may have lost this call's records. Show the call anyway; verifying the log
    // reports the tampering.
    let timeline = request
        .admin
        .perform(&TIMELINE, &id, Nothing {})
        .await
        .unwrap_or_default();
    let hold = call.hold.as_ref().filter(|_| call.state.is_waiting());
    let background = if hold.is_some() {
        background(&request, &call).await?
    } else {
        Markup::default()
    };
    let twin = match hold.and_then(|hold| hold.twin) {
        Some(twin) if may_show_beside(&request, call.id, twin).await? => Some(
            request
                .admin
                .perform(&PAYMENT, &twin.to_string(), Nothing {})
                .await?,
        ),
        _ => None,
    };
    let mut why = call
        .hold
        .as_ref()
        .filter(|_| call.state == State::Held)
        .map_or(&call.reasons, |hold| &hold.reasons)
        .clone();
    // Omit the reasons that are already shown as alerts.
    let is_prominent = |reason: &Reason| warnings::PROMINENT.iter().any(|code| reason.is(*code));
    why.retain(|reason| hold.is_none() || !(is_prominent(reason) || reason.is(Code::Frozen)));
    let forms = decision::forms(&request, &call, &repeats::marker(&request, &timeline)).await?;
    let approves = call.hold.is_some() && request.admin.may(&APPROVE);
    let rows = batches::rows_of(&request, &call).await?;
    let content = html! {
            @if approves {
                div.buttons.onward {
                    a.button href=(queue::PATH) { "Queue" }
                    a.button href={ (queue::NEXT_PATH) "?after=" (call.id) } rel="next" { "Next to approve" }
                }
            }
            div.split.call {
                div.stack #call data-live {
                    section {
                        @if let Some(hold) = hold { (warnings::alerts(&request, &call, hold, twin.as_ref())) }
                        @if let Some(deferral) = call.deferral.filter(|_| call.state == State::Queued) {
                            p.alert.warn {
                                strong { "A rule deferred this call until " (time(&request, deferral.until)) "." }
                                " Its money is reserved. It is checked again before it is sent."
                            }
                        }
                        h2.amount.large { (text(headline(&call))) }
                        div.spread { span { (amounts::labels(&call)) } (parts::state(call.state)) }
                        (facts([
                            (amounts::party_label(&call), call.payee.as_ref().map(|payee| html! { strong { (text(payee)) } (payee_name::line(&request, call.payee_name.as_ref())) })),
                            ("Batch", call.row_of.as_ref().map(|row| html! {
                                a href={ "/console/payments/" (row.batch) } { "Row " (row.number) }
                                @if let Some(reference) = &row.reference { ", " (text(reference)) }
                            })),
                            ("Of which fees", call.fee.map(text)),
                            ("Completes", call.completes.map(|first| html! { a href={ "/console/payments/" (first) } { "this call" } })),
                            ("Agent", Some(requester(&call))),
                            ("Team", call.team.as_ref().map(text)),
                            ("Tool", Some(html! { (text(&call.tool)) " (" @if let Some(case) = &call.case { (text(case)) ", " } (call.effect) ")" })),
                            ("Asset", call.asset.as_ref().map(text)),
                            ("Escrow", call.escrow_step.map(|(step, of)| html! {
                                (step) " of " a href={ "/console/payments/" (of) } { "this call" }
                            })),
                            ("Came back", call.returned.map(text)),
                            ("Registered name", call.provider.registered_name.as_ref().map(text)),
                            ("Receipt", call.provider.receipt.as_ref().map(text)),
                            ("Reference", call.reference.as_ref().map(text)),
                            ("Key", call.key.as_ref().map(text)),
                            ("Provider's fee", call.provider.fee.map(text)),
                            ("Provider says", call.provider.failure.as_ref().map(text)),
                            ("Approvals", call.hold.as_ref().map(|hold| votes(&request, hold))),
                            ("Waits for", call.quorum_status.as_ref().filter(|status| !status.waits_for.is_empty()).map(|status| {
                                text(Vec::from_iter(status.waits_for.iter().map(String::as_str)).join(", "))
                            })),
                            ("Time left", hold.map(|hold| text(time_left(&request, hold.expires_at)))),
                            ("Next check", call.next_check_at.map(|at| time(&request, at))),
                            ("Note", call.settlement.as_ref().and_then(|settlement| settlement.note.as_ref()).map(text)),
                            ("Evidence", call.settlement.as_ref().and_then(|settlement| settlement.evidence.as_ref()).map(text)),
                        ]))
                        (items(&request, &call))
    (batches::summary(&request, &call, rows.as_ref()))
                        @if call.state == State::Held { h3 { "Why it is held" } }
                        (reasons(&why))
                        (warnings::like_payments(&request, &call))
                        @if call.batch.is_none() {
                            h3 { @if call.state.is_waiting() { "Exactly what would be sent" } @else { "Arguments" } }
                            (parts::arguments(&call))
                        }
                        @if approves && call.state == State::Held { (decision::shortcut()) }
                    }
                    (background)
                }
                div.stack {
                    div.stack #decision data-live { (forms) }
                    div.stack #history data-live { (history(&request, &call, &timeline)) }
                }
            }
            (batches::rows(&request, &call, rows.as_ref()))
        };
    page(
        &request,
        if call.state == State::Held {
            "Review"
        } else {
            "Payment"
        },
        content,
    )
    .await
}

/// Whether the page of the call `id` may show its twin, which can be another team's.
async fn may_show_beside(request: &AuthenticatedRequest, id: Uuid, twin: Uuid) -> Reply<bool> {
    let viewer = request.admin.permissions.clone();
    let found = request
        .app()
        .ledger
        .read(move |_, tx, _| match tx.call(id)? {
            Some(call) => viewer.beside(&call).may_see_call(tx, twin),
            None => Ok(false),
        });
    Ok(found.await?)
}

/// Every payment of a list, since an approval is for all of them.
fn items(request: &AuthenticatedRequest, call: &CallView) -> Markup {
    let row = |(item, number): (&ItemView, usize)| {
        let name = payee_name::line(request, item.payee_name.as_ref());
        [
            text(number),
            html! { (text(&item.payee)) (name) },
            text(item.amount),
        ]
    };
    html! {
        @if !call.items.is_empty() {
            h3 { "Its payments" }
            (parts::table(["Item", amounts::party_label(call), "Amount"], call.items.iter().zip(1..).map(row), ""))
        }
    }
}

fn votes(request: &AuthenticatedRequest, hold: &Hold) -> Markup {
    html! {
        (hold.votes.len()) " of " (hold.approvals_needed)
        @for vote in &hold.votes { br; (request.name(&vote.by)) ", by " (vote.proof.method) }
    }
}

/// The payee's history, and the call's effect on budgets.
async fn background(request: &AuthenticatedRequest, call: &CallView) -> Reply<Markup> {
    let (id, viewer) = (call.id, request.admin.permissions.clone());
    let found = request.app().ledger.read(move |ledger, tx, now| {
        let Some(call) = tx.call(id)? else {
            return Ok((None, Vec::new()));
        };
        let payee = call
            .intent
            .payment_at_stake()
            .filter(|_| call.intent.items.is_empty())
            .map(|payment| payment.payee.account_only().to_owned());
        let filter = CallFilter {
            payee,
            limit: Some(HISTORY_SHOWN + 1),
            ..CallFilter::default()
        };
        Ok((
            filter
                .payee
                .is_some()
                .then(|| viewer.beside(&call).calls(tx, &filter))
                .transpose()?,
            ledger.shares(tx, &call, now)?,
        ))
    });
    let (others, shares) = found.await?;
    let others = others.map(|calls| {
        calls
            .into_iter()
            .filter(|other| other.id() != id)
            .take(HISTORY_SHOWN as usize)
    });
    let others = others.map(|calls| {
        calls
            .map(|other| CallView::new(other, &request.admin))
            .collect::<Vec<_>>()
    });
    Ok(html! {
        @if let Some(others) = others {
            section {
                h2 { "This payee's latest calls" }
                @if others.is_empty() && !request.admin.permissions.without_auditing().sees_all() {
                    p.alert.warn { "None. This payee is new to your teams." }
                } @else if others.is_empty() {
                    p.alert.warn { "None. This payee is new to the gateway." }
                } @else if !call.simulated && others.iter().all(|other| other.simulated) {
                    p.alert.warn { "These are all simulated: none of them moved real money." }
                }
                @for other in &others {
                    div.spread {
                        span { (amounts::link(other)) " " (parts::state(other.state)) }
                        span.hint { (time(request, other.created_at)) }
                    }
                }
            }
        }
        @if !shares.is_empty() {
            section {
                h2 { "Effect on budgets" }
                @for Share { budget, others_minor, own_minor } in &shares {
                    @let left_minor = budget.limit.amount_minor - others_minor - own_minor;
                    div.spread {
                        span { (budget.name) (amounts::counted(&budget.measure)) }
                        @if left_minor < 0 {
                            strong { "would be overdrawn" }
                        } @else {
                            span { strong { (budget.money(left_minor)) } " would be left" }
                        }
                    }
                    (charts::bar(budget, *others_minor, *own_minor))
                    p.hint {
                        (budget.money(*others_minor)) " used, and this " (budget.money(*own_minor)) ", of " (budget.limit)
                    }
                }
            }
        }
    })
}

fn history(request: &AuthenticatedRequest, call: &CallView, timeline: &[TimelineEntry]) -> Markup {
    let answer = call
        .result
        .iter()
        .flat_map(|result| &result.content)
        .filter_map(|block| block.as_text());
    let answer: Vec<&str> = answer.flat_map(|block| block.text.lines()).collect();
    html! {
        section {
            h2 { "Timeline" }
            (timeline::list(request, timeline))
            @if !answer.is_empty() { h3 { "The upstream's answer" } pre { @for line in answer { (text(line)) "\n" } } }
            (facts([
                ("Run", call.run.as_ref().map(|run| text(run.as_str()))),
                ("Call id", Some(html! { code { (call.id) } })),
                ("Digest", Some(html! { code { (call.digest) } })),
            ]))
        }
    }
}
