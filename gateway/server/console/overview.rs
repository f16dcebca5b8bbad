//! The first page: what needs attention, and spend against budgets.

use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};

use super::layout::{Page, page};
use super::parts::{self, MAX_COUNTED, count, text, time};
use super::request::AuthenticatedRequest;
use super::{amounts, charts, payments};
use crate::ledger::{ChannelFault, Usage};
use crate::model::budget::{Kind, Per, Window};
use crate::model::state::State;
use crate::server::api::views::{BalanceView, CallQuery, Nothing};
use crate::server::api::{NODES, PAYMENTS, SEARCH, UPSTREAMS};

const REFUSALS_COUNTED: u32 = 99;
const REFUSALS_SHOWN: usize = 5;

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
    let today = request
        .admin
        .zone()
        .to_datetime(request.app().ledger.clock.now())
        .date();
    let blocked_today = CallQuery {
        state: Some(State::Blocked),
        from: Some(today),
        limit: Some(REFUSALS_COUNTED),
        ..CallQuery::default()
    };
    let refused = request.admin.perform(&SEARCH, "", blocked_today).await?;
    let (refusals, all_refusals) = (
        refused.results.len(),
        format!("/console/payments?state=blocked&from={today}"),
    );
    let upstreams = request.admin.perform(&UPSTREAMS, "", Nothing {}).await?;
    let nodes = request.admin.perform(&NODES, "", Nothing {}).await?;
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
            ledger.channel_faults(tx, now)?,
        ))
    });
    let (held, queued, unknown, pending, mut usage, channels) = totals.await?;
    // Hide cost budgets until something has been charged to them.
    usage.retain(|usage| usage.budget.measure.counts != [Kind::Cost] || usage.is_used());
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
            (super::configuration::alerts(&request, &nodes))
            @if let Err(fault) = request.app().ledger.clock_check.check() { p.alert.bad { "Nothing is being sent. " (text(fault)) } }
            @if let Some(warning) = request.app().ledger.disk.warning() { p.alert.warn { (text(warning)) } }
            @for fault in channels.iter().filter_map(|(_, fault)| fault.as_ref()) { (channel_alert(&request, fault)) }
            div.tiles {
                @for (number, label, section, tone) in tiles {
                    a class={ "tile " @if number > 0 { (tone) } } href={ "/console/" (section) } {
                        strong { (count(number)) } (label)
                    }
                }
                a class={ "tile " @if refusals > 0 { "warn" } } href=(all_refusals) {
                    strong { (refusals) @if refused.next.is_some() { "+" } } "refused today"
                }
            }
            h2 { "Budgets" }
            p.hint { "Money that is held, pending or unknown counts too. Simulated money is counted apart." }
            @if usage.is_empty() { p.empty { "No budget is set, so no money can go out." } }
            div.cards { @for usage in &usage { (budget(&request, usage)) } }
            @if refusals > 0 {
                h2 { "Latest refusals" }
                (payments::list(&request, &refused.results[..refusals.min(REFUSALS_SHOWN)], ""))
            }
            h2 { "Latest calls" }
            (parts::calls(&request, &latest, "No call has been held or sent yet."))
        }
    };
    page(&request, "Overview", content).await
}

fn channel_alert(request: &AuthenticatedRequest, fault: &ChannelFault) -> Markup {
    html! {
        @if let Some((count, last_at)) = fault.lost {
            p.alert.bad {
                (count) @if count == 1 { " notification" } @else { " notifications" }
                " never reached the channel " (text(&fault.channel)) ", the last on " (time(request, last_at))
                ": " (text(&fault.cause)) ". " @if fault.failing_since.is_none() { "It works again. " }
                "Check what is waiting, below."
            }
        } @else if let Some(since) = fault.failing_since {
            p.alert.warn {
                "Notifications have not reached the channel " (text(&fault.channel)) " since " (time(request, since))
                ": " (text(&fault.cause)) ". Lango is still trying."
            }
        }
    }
}

fn budget(request: &AuthenticatedRequest, usage: &Usage) -> Markup {
    let Usage {
        budget,
        holders,
        history,
    } = usage;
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
            @if let Some((count, spent)) = usage.others() {
                div.spread { span { (count) @if count == 1 { " other" } @else { " others" } } strong { (budget.money(spent)) } }
            }
            @if let Some((_, all)) = history.last().filter(|(_, all)| all.holders > 1) {
                div.spread { span { "In all" } strong { (budget.money(all.total_minor)) } }
            }
            @if usage.is_used() && window != Window::Total {
                p.hint { "All spending, " (window) " by " (window) }
                (charts::columns(budget, history))
            }
        }
    }
}
