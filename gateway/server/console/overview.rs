//! The first page: what needs attention, and spend against budgets.

use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};

use super::layout::{Page, page};
use super::parts::{self, MAX_COUNTED, count, text, time};
use super::request::AuthenticatedRequest;
use super::{amounts, charts};
use crate::ledger::Usage;
use crate::model::budget::{Kind, Per, Window};
use crate::model::state::State;
use crate::server::api::views::{BalanceView, CallQuery, Nothing};
use crate::server::api::{PAYMENTS, UPSTREAMS};

pub async fn show(request: AuthenticatedRequest) -> Page {
    if !request.admin.may(&PAYMENTS) {
        return Ok(Redirect::to("/console/account").into_response());
    }
    let latest = request
        .admin
        .perform(
            &PAYMENTS,
            "",
            CallQuery {
                limit: Some(5),
                ..CallQuery::default()
            },
        )
        .await?;
    let upstreams = request.admin.perform(&UPSTREAMS, "", Nothing {}).await?;
    let viewer = request.admin.permissions.clone();
    let totals = request.app().ledger.read(move |ledger, tx, now| {
        let [held, queued, unknown, pending] =
            [State::Held, State::Queued, State::Unknown, State::Pending]
                .map(|state| viewer.count_calls(tx, state, MAX_COUNTED));
        Ok((
            held?,
            queued?,
            unknown?,
            pending?,
            ledger.usage(tx, &viewer, now)?,
        ))
    });
    let (held, queued, unknown, pending, mut usage) = totals.await?;
    // Hide cost budgets until something has been charged to them.
    usage.retain(|usage| usage.budget.measure.counts != [Kind::Cost] || !usage.holders.is_empty());
    let unhealthy = upstreams
        .iter()
        .filter(|upstream| upstream.problem.is_some() || !upstream.differences.is_empty())
        .count() as i64;
    let tiles = [
        (held, "waiting for approval", "approvals", "warn"),
        (queued, "approved, not yet sent", "reconciliation", "warn"),
        (unknown, "with an unknown outcome", "reconciliation", "bad"),
        (pending, "pending at a provider", "reconciliation", ""),
        (unhealthy, "upstreams down or changed", "upstreams", "bad"),
    ];
    let content = html! {
        div #overview data-live {
            (super::policy::rejection_alert(&request))
            @if let Err(fault) = request.app().ledger.clock_check.check() { p.alert.bad { "Nothing is being sent. " (text(fault)) } }
            @if let Some(warning) = request.app().ledger.disk.warning() { p.alert.warn { (text(warning)) } }
            div.tiles {
                @for (number, label, section, tone) in tiles {
                    a class={ "tile " @if number > 0 { (tone) } } href={ "/console/" (section) } {
                        strong { (count(number)) } (label)
                    }
                }
            }
            h2 { "Budgets" }
            p.hint { "Money that is held, pending or unknown counts too. Simulated money is counted apart." }
            @if usage.is_empty() { p.empty { "No budget is set, so no money can go out." } }
            div.cards { @for usage in &usage { (budget(&request, usage)) } }
            h2 { "Latest calls" }
            (parts::calls(&request, &latest, "No call has been held or sent yet."))
        }
    };
    page(&request, "Overview", content).await
}

fn budget(
    request: &AuthenticatedRequest,
    Usage {
        budget,
        holders,
        history,
    }: &Usage,
) -> Markup {
    let (per, window) = (budget.measure.per, budget.measure.window);
    let name = |holder: &String| {
        if per == Per::All {
            "Everyone".to_owned()
        } else {
            BalanceView::holder(per, holder.clone())
        }
    };
    html! {
        section {
            h3 { (budget.name) (amounts::counted(&budget.measure)) }
            p.hint {
                (budget.limit)
                @if per != Per::All { " per " (per) }
                @if let Some(team) = budget.measure.only_team() { ", for " (team) }
                @if window == Window::Total { ", in all" } @else { ", each " (window) }
                @if let Some(at) = budget.resets_at(request.app().ledger.clock.now()) { ". Resets " (time(request, at)) }
            }
            @if holders.is_empty() { p { "Nothing is used." } (charts::bar(budget, 0, 0)) }
            @for (holder, spent) in holders {
                div.spread { (text(name(holder))) strong { (budget.money(*spent)) } }
                (charts::bar(budget, *spent, 0))
            }
            @if let Some((holder, _)) = holders.first().filter(|_| !history.is_empty()) {
                p.hint { (text(name(holder))) ", " (window) " by " (window) ", against the limit" }
                (charts::columns(budget, history))
            }
        }
    }
}
