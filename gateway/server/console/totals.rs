//! The Totals page: what a period's payments add up to, by agent, team, payee or upstream.

use axum::response::{IntoResponse, Redirect};
use clap::ValueEnum;
use maud::{Markup, html};

use super::amounts::{self, Flow};
use super::layout::{Page, page};
use super::parts::{table, text};
use super::request::AuthenticatedRequest;
use super::{filters, payments};
use crate::evidence::payments::{GroupBy, Sums};
use crate::model::caller::Identity;
use crate::model::money::Money;
use crate::server::api::TOTALS;
use crate::server::api::views::TotalsView;

/// The rest are added up in one row.
const GROUPS_SHOWN: usize = 200;

pub async fn show(request: AuthenticatedRequest) -> Page {
    // The period is in the address, so that the export and a bookmark have it too.
    if request.uri.query().is_none() {
        let today = request
            .admin
            .zone()
            .to_datetime(request.app().ledger.clock.now())
            .date();
        let (from, until) = (today.first_of_month(), today.last_of_month());
        return Ok(
            Redirect::to(&format!("/console/totals?from={from}&until={until}")).into_response(),
        );
    }
    let by = Some(request.parameter("by"))
        .filter(|by| !by.is_empty())
        .unwrap_or("agent");
    let totals = request
        .admin
        .perform(&TOTALS, by, filters::query(&request, &[])?);
    let results = match totals.await {
        Ok(totals) => html! { (sections(&request, &totals)) (payments::export_form(&request)) },
        Err(reason) => filters::refusal(reason)?,
    };
    let has_teams = !request.app().ledger.rules.teams().is_empty();
    let choices =
        (GroupBy::value_variants().iter()).filter(|choice| has_teams || **choice != GroupBy::Team);
    let grouping = html! {
        label {
            "By"
            select name="by" { @for choice in choices { option selected[choice.to_string() == by] { (choice) } } }
        }
    };
    let form = filters::form(&request, grouping, &[], Markup::default());
    page(&request, "Totals", html! { (form) (results) }).await
}

pub async fn act(request: AuthenticatedRequest) -> Page {
    payments::export(request, show).await
}

fn sections(request: &AuthenticatedRequest, totals: &TotalsView) -> Markup {
    let heading = match totals.by {
        GroupBy::Agent => "Agent",
        GroupBy::Team => "Team",
        GroupBy::Payee => "Payee",
        GroupBy::Upstream => "Upstream",
    };
    let row = |name: Markup, sums: &Sums| {
        let money = |amount: Money| html! { span.sum { (amount) } };
        [
            name,
            html! { span.sum { (sums.payments) } },
            html! { strong.sum { (sums.counted) } },
            money(sums.succeeded),
            money(sums.open),
            money(sums.fees),
        ]
    };
    html! {
        p.hint { (text(&totals.searched)) " As in budgets, money that is held, pending or unknown counts too, as open." }
        @if totals.unmetered > 0 {
            p.alert.warn { "Calls that may have moved money which Lango cannot count, and which is in no total: " (totals.unmetered) "." }
        }
        @if totals.groups.is_empty() { p.empty { "No payment counts in this period." } }
        @for (groups, all) in Sums::by_kind(&totals.groups).zip(&totals.all) {
            @let (shown, rest) = groups.split_at(groups.len().min(GROUPS_SHOWN));
            @let rows = (shown.iter().map(|sums| row(name(request, totals.by, sums), sums)))
                .chain(Sums::of_all(rest).map(|sums| row(html! { (rest.len()) " others" }, &sums)))
                .chain([row(html! { strong { "All" } }, all)]);
            h2 { span.amount { (all.counted) } " " (Flow::from(all.direction).label()) (amounts::simulated(all.simulated)) }
            div.sums { (table([heading, "Payments", "Counted", "Succeeded", "Open", "Fees"], rows, "")) }
        }
    }
}

/// A group's name, which leads to its payments. A masked payee leads to its latest one.
fn name(request: &AuthenticatedRequest, by: GroupBy, sums: &Sums) -> Markup {
    let Some(name) = &sums.name else {
        return html! { "No team" };
    };
    let filter = by.to_string();
    let others = Vec::from_iter(filters::NAMES.into_iter().filter(|other| *other != filter));
    let mut query = url::form_urlencoded::Serializer::new(filters::query_string(request, &others));
    let link = match by {
        GroupBy::Payee => format!("/console/payments/{}", sums.latest),
        _ => format!(
            "/console/payments?{}",
            query.append_pair(&filter, name).finish()
        ),
    };
    html! { a href=(link) { @if by == GroupBy::Agent { (request.name(&Identity::new(name))) } @else { (text(name)) } } }
}
