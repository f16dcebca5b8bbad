//! The report on one statement, and the form that confirms it.

use axum::extract::Path;
use clap::ValueEnum;
use maud::{Markup, html};
use uuid::Uuid;

use super::amounts::Flow;
use super::layout::{Page, page};
use super::parts::{self, facts, proof, table, text, time};
use super::request::AuthenticatedRequest;
use super::{bulk_settlement, statements};
use crate::ledger::statements::{Item, PAGE_ITEMS, Section, Statement, sum_text};
use crate::server::api::settlement::SettledMany;
use crate::server::api::statements::{Confirming, ItemQuery};
use crate::server::api::views::Nothing;
use crate::server::api::{CONFIRM_STATEMENT, Reply, STATEMENT, STATEMENT_ITEMS};

/// How many items of each section the report itself shows.
const FIRST_ITEMS: usize = 10;

pub fn tone(section: Section) -> &'static str {
    if Section::DISCREPANCIES.contains(&section) {
        "bad"
    } else {
        "warn"
    }
}

fn meaning(section: Section) -> &'static str {
    match section {
        Section::Outside => {
            "These are on the statement, and no call asked for them. Find out who else can use the account."
        }
        Section::Gaps => {
            "The running balance does not add up here, so this file may hide a payment. Export it again."
        }
        Section::Differing => "The statement and the call disagree. Check with the provider.",
        Section::Proposed => "The statement shows how these calls ended.",
        Section::Ambiguous => {
            "Lango does not guess. Settle each call by hand, with its receipt as the evidence, and import the file again."
        }
        Section::Missing => {
            "Lango counts these as spent or received. They stay so: a missing row does not prove that no money moved."
        }
        Section::Matched => "Each is tied to one call, for the same money.",
        Section::Fees => "What the provider charged. No budget counts it.",
        Section::Expected => "The layout says that these are not meant to go through Lango.",
        Section::NotCompleted => "These moved no money.",
    }
}

pub async fn show(Path(id): Path<String>, request: AuthenticatedRequest) -> Page {
    render(&request, &id, None).await
}

pub async fn act(Path(id): Path<String>, request: AuthenticatedRequest) -> Page {
    let confirming = Confirming {
        revision: Some(request.field("revision").to_owned()),
        proof: request.offered(),
    };
    match request
        .admin
        .perform(&CONFIRM_STATEMENT, &id, confirming)
        .await
    {
        Ok(done) => render(&request, &id, Some(&done)).await,
        refused => {
            request
                .then(refused, |request| show(Path(id), request))
                .await
        }
    }
}

async fn render(request: &AuthenticatedRequest, id: &str, done: Option<&SettledMany>) -> Page {
    let view = request.admin.perform(&STATEMENT, id, Nothing {}).await?;
    let chosen = Section::from_str(request.parameter("section"), true).ok();
    let inside = match (view.percent, &view.report, chosen) {
        (Some(percent), ..) => html! {
            section {
                label { "Matching its rows to payments" progress max="100" value=(percent) { (percent) "%" } }
                p.hint { "You can leave this page. " a href=(request.uri.path()) { "Look again" } }
            }
        },
        (None, Some(statement), Some(section)) => {
            whole_section(request, statement, section).await?
        }
        (None, Some(statement), None) => report(request, statement).await?,
        (None, None, _) => html! { p { a href=(statements::PATH) { "Back to statements" } } },
    };
    let content = html! {
        @if let Some(done) = done { (bulk_settlement::outcome(done)) }
        div #statement data-live[view.percent.is_some()] {
            @if let Some(failure) = &view.failure { p.alert.bad role="alert" { (text(failure)) } }
            (inside)
        }
    };
    page(request, "Statement", content).await
}

async fn items(
    request: &AuthenticatedRequest,
    statement: &Statement,
    section: Section,
    page: usize,
) -> Reply<Vec<Item>> {
    request
        .admin
        .perform(
            &STATEMENT_ITEMS,
            &statement.id.to_string(),
            ItemQuery { section, page },
        )
        .await
}

async fn whole_section(
    request: &AuthenticatedRequest,
    statement: &Statement,
    section: Section,
) -> Reply<Markup> {
    let page = request
        .parameter("page")
        .parse()
        .unwrap_or(0)
        .min(statement.pages(section));
    let items = items(request, statement, section, page).await?;
    Ok(html! {
        p { a href=(request.uri.path()) { "Back to the report on " (text(&statement.name)) } }
        h2 { (section.title()) }
        p.hint {
            (meaning(section))
            @if !items.is_empty() {
                " " (page * PAGE_ITEMS + 1) " to " (page * PAGE_ITEMS + items.len()) " of " (statement.count(section)) "."
            }
        }
        (item_table(request, section, &items))
        div.buttons {
            @if page > 0 { a.button href={ "?section=" (section) "&page=" (page - 1) } { "Earlier" } }
            @if page + 1 < statement.pages(section) { a.button href={ "?section=" (section) "&page=" (page + 1) } rel="next" { "Later" } }
        }
    })
}

async fn report(request: &AuthenticatedRequest, statement: &Statement) -> Reply<Markup> {
    let mut sections = Vec::new();
    for (&section, total) in statement
        .sections
        .iter()
        .filter(|(section, _)| section.needs_a_person())
    {
        let mut first = items(request, statement, section, 0).await?;
        first.truncate(FIRST_ITEMS);
        sections.push(html! {
            div id=(section) {
                h2 { (section.title()) }
                p.hint { (meaning(section)) }
                (item_table(request, section, &first))
                @if total.count > first.len() { p { a href={ "?section=" (section) } { "See all " (total.count) } } }
            }
        });
    }
    let [opening, closing] = match &statement.balances {
        Some(balances) => balances.each_ref().map(|balance| Some(text(balance))),
        None => [None, None],
    };
    Ok(html! {
        (headline(statement))
        div.stack {
            section {
                (facts([
                    ("File", Some(text(&statement.name))),
                    ("Upstream", Some(text(statement.upstreams.join(", ")))),
                    ("Period", Some(text(statement.period_text()))),
                    ("Opening", opening),
                    ("Closing", closing),
                    ("Imported", Some(html! { (time(request, statement.imported_at)) " by " (request.name(&statement.imported_by)) })),
                    ("Confirmed", statement.confirmation.as_ref().map(|confirmed| html! { (time(request, confirmed.at)) " by " (request.name(&confirmed.by)) })),
                    ("SHA-256", Some(html! { code { (statement.sha256) } })),
                ]))
            }
            (totals(statement))
        }
        @for section in sections { (section) }
        @if statement.awaits_confirmation() && request.admin.may(&CONFIRM_STATEMENT) { (confirmation(request, statement)) }
    })
}

fn headline(statement: &Statement) -> Markup {
    let found = Section::DISCREPANCIES.map(|section| (section, statement.count(section)));
    html! {
        @for (section, count) in found { @if count > 0 { p.alert.bad { (section.title()) ": " (count) "." } } }
        @if found.iter().all(|(_, count)| *count == 0) {
            p.alert.good {
                "No discrepancy was found"
                @if statement.balances.is_some() { ", and the running balance is unbroken." }
                @else { ". This file has no running balance, so a row that was removed would not show." }
            }
        }
    }
}

fn totals(statement: &Statement) -> Markup {
    let rows = statement.totals().into_iter().map(|(section, total)| {
        let name = match section {
            Some(section) => html! { a href={ "?section=" (section) } { (section.title()) } },
            None => html! { strong { "All rows" } },
        };
        [
            name,
            text(total.count),
            text(sum_text(&total.paid_in)),
            text(sum_text(&total.paid_out)),
        ]
    });
    html! { div #totals { (table(["Section", "Count", "Paid in", "Paid out"], rows, "")) } }
}

fn call_link(id: Uuid) -> Markup {
    html! { a href={ "/console/payments/" (id) } { "Call …" (&id.to_string()[28..]) } }
}

fn item_table(request: &AuthenticatedRequest, section: Section, items: &[Item]) -> Markup {
    let row = |item: &Item| {
        let flow = if item.incoming { Flow::In } else { Flow::Out };
        [
            html! { @if let Some(row) = item.row { (row) } },
            time(request, item.at),
            html! { @if let Some(id) = &item.id { code.whole { (text(id)) } } },
            html! {
                span.amount.whole { (item.amount) } " " (flow.label())
                @if let Some(fee) = item.fee { div.hint { "Fee " (fee) } }
            },
            html! {
                @if let Some(words) = item.party.as_ref().or(item.details.as_ref()) { div { (text(words)) } }
                @if let (Some(_), Some(details)) = (&item.party, &item.details) { div.hint { (text(details)) } }
                @if let (Some(call), Some(state)) = (item.call, item.state) {
                    div {
                        (call_link(call)) " " (parts::state(state))
                        @if let Some(ending) = item.settle_as { " to " (parts::state(ending)) }
                    }
                }
                @if let Some(by) = item.matched_by.filter(|_| section != Section::Differing) { div.hint { "Matched by " (by) } }
                @if let Some(note) = &item.note { div { (text(note)) } }
                @for call in &item.candidates { (call_link(*call)) " " }
            },
        ]
    };
    table(
        ["Row", "Time", "Id", "Amount", "What it is"],
        items.iter().map(row),
        "None.",
    )
}

fn confirmation(request: &AuthenticatedRequest, statement: &Statement) -> Markup {
    let inside = html! {
        input type="hidden" name="revision" value=(statement.revision);
        p { (statement.confirmation_text()) }
        (proof(request, true))
        button.primary { "Confirm" }
    };
    html! {
        h2 { "Confirm the statement" }
        section { (request.form("confirm", inside)) }
    }
}
