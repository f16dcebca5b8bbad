//! The Payments page: the search of calls and refused attempts, and their export.

use axum::response::IntoResponse;
use maud::{Markup, html};

use super::amounts::{self, Flow};
use super::filters;
use super::layout::{Page, page};
use super::parts::{self, if_empty, paging, person, table, text, time};
use super::request::AuthenticatedRequest;
use crate::model::state::State;
use crate::server::api::views::{AttemptView, CallQuery, CallView, Found};
use crate::server::api::{EXPORT, SEARCH};

const PAGE: u32 = 30;

pub async fn show(request: AuthenticatedRequest) -> Page {
    let query = CallQuery {
        limit: Some(PAGE),
        ..filters::query(&request, &["before"])?
    };
    let results = match request.admin.perform(&SEARCH, "", query).await {
        Ok(found) => html! {
            div #payments data-live {
                (list(&request, &found.results, if_empty(&request, "No call matches.")))
                (filters::coverage(&found, PAGE))
                (paging(&request, filters::older(&request, &[], &found)))
            }
            (export_form(&request))
        },
        Err(reason) => filters::refusal(reason)?,
    };
    let form = filters::form(&request, Markup::default(), &[], Markup::default());
    page(&request, "Payments", html! { (form) (results) }).await
}

/// It posts to its own page's address, which has the filters.
pub fn export_form(request: &AuthenticatedRequest) -> Markup {
    html! {
        h2 { "Export" }
        p.hint { "One row for each payment that these filters select, from all pages. Refused attempts are left out." }
        (request.form("export", html! {
            div.buttons {
                button name="format" value="xlsx" { "Download Excel" }
                button name="format" value="csv" { "Download CSV" }
            }
        }))
    }
}

/// Answers [`export_form`]. `show` is the page to put a refusal on.
pub async fn export<Showing: Future<Output = Page>>(
    request: AuthenticatedRequest,
    show: impl FnOnce(AuthenticatedRequest) -> Showing,
) -> Page {
    let query = filters::query(&request, &[])?;
    match request
        .admin
        .perform(&EXPORT, request.field("format"), query)
        .await
    {
        Ok(download) => Ok(download.into_response()),
        Err(reason) => request.then(Err::<(), _>(reason), show).await,
    }
}

pub async fn act(request: AuthenticatedRequest) -> Page {
    export(request, show).await
}

pub fn list(request: &AuthenticatedRequest, found: &[Found], if_empty: &str) -> Markup {
    let row = |found: &Found| match found {
        Found::Call(call) => call_row(request, call),
        Found::Attempt(attempt) => attempt_row(request, attempt),
    };
    let headings = [
        "Amount",
        "State",
        "To or from",
        "Agent",
        "Tool",
        "Requested",
    ];
    table(headings, found.iter().map(row), if_empty)
}

fn call_row(request: &AuthenticatedRequest, call: &CallView) -> [Markup; 6] {
    let why = match call.state {
        State::Blocked => {
            Some(Vec::from_iter(call.reasons.iter().map(|reason| &*reason.message)).join(" "))
        }
        _ => call.provider.failure.as_ref().map(ToString::to_string),
    };
    [
        amounts::link(call),
        html! { (parts::state(call.state)) (below(why)) },
        html! { (text(call.payee.as_deref().unwrap_or("–"))) (below(call.provider.receipt.as_ref())) },
        html! { (person(&call.names, &call.agent)) (below(call.team.as_ref())) },
        html! { (text(&call.tool)) (below(call.row_of.as_ref().map(|row_of| format!("row {} of a batch", row_of.number)))) },
        time(request, call.created_at),
    ]
}

fn attempt_row(request: &AuthenticatedRequest, attempt: &AttemptView) -> [Markup; 6] {
    let why = if attempt.messages.is_empty() {
        &attempt.codes
    } else {
        &attempt.messages
    };
    [
        html! { a.amount href={ "/console/payments/" (attempt.id) } { (text(headline(attempt))) } (labels(attempt)) },
        html! { (state(attempt)) (below(Some(why.join(" ")))) (below(attempt.stopped_by())) },
        text(attempt.payee.as_deref().unwrap_or("–")),
        html! { @if let Some(agent) = &attempt.agent { (request.name(agent)) } (below(attempt.team.as_ref())) },
        text(attempt.tool.as_deref().unwrap_or_default()),
        time(request, attempt.at),
    ]
}

/// A second, fainter line in a cell.
fn below(line: Option<impl ToString>) -> Markup {
    html! { @if let Some(line) = line { div.hint.below { (text(line)) } } }
}

fn headline(attempt: &AttemptView) -> String {
    let tool = || attempt.tool.clone().unwrap_or("A request".to_owned());
    attempt.amount.map_or_else(tool, String::from)
}

fn labels(attempt: &AttemptView) -> Markup {
    let flow = attempt
        .direction
        .filter(|_| attempt.amount.is_some())
        .map(Flow::from);
    html! { @if let Some(flow) = flow { " " (flow.label()) } (amounts::simulated(attempt.simulated)) }
}

fn state(attempt: &AttemptView) -> Markup {
    match attempt.state {
        State::Blocked => parts::badge("bad", "refused"),
        state => parts::state(state),
    }
}

/// The page of a call that the ledger does not store, if `id` is that of one.
pub async fn show_attempt(request: &AuthenticatedRequest, id: &str) -> Option<Page> {
    let query = CallQuery {
        search: Some(id.to_owned()),
        ..CallQuery::default()
    };
    let found = request.admin.perform(&SEARCH, "", query).await.ok()?;
    let attempt = found.results.into_iter().find_map(|found| match found {
        Found::Attempt(attempt) if id.parse() == Ok(attempt.id) => Some(attempt),
        _ => None,
    })?;
    let is_refusal = attempt.state == State::Blocked;
    let codes = html! { @for code in &attempt.codes { code { (text(code)) } " " } };
    let content = html! {
        section {
            h2.amount.large { (text(headline(&attempt))) }
            div.spread { span { (labels(&attempt)) } (state(&attempt)) }
            @if is_refusal { p { "Lango refused this attempt outright, and sent nothing for it." } }
            ul.reasons { @for message in &attempt.messages { li { (text(message)) } } }
            (parts::facts([
                ("Stopped by", attempt.stopped_by().map(text)),
                ("Codes", (!attempt.codes.is_empty()).then_some(codes)),
                ("To or from", attempt.payee.as_ref().map(text)),
                ("Agent", attempt.agent.as_ref().map(|agent| request.name(agent))),
                ("Team", attempt.team.as_ref().map(text)),
                ("Tool", attempt.tool.as_ref().map(text)),
                ("Upstream", attempt.upstream.as_ref().map(text)),
                ("Key", attempt.key.as_ref().map(text)),
                ("Run", attempt.run.as_ref().map(|run| text(run.as_str()))),
                ("Time", Some(time(request, attempt.at))),
                ("Call id", Some(html! { code { (attempt.id) } })),
                ("Audit record", Some(html! { (attempt.seq) })),
            ]))
        }
    };
    Some(
        page(
            request,
            if is_refusal {
                "Refused attempt"
            } else {
                "Read"
            },
            content,
        )
        .await,
    )
}
