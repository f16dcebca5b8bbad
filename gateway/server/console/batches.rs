//! The page that lists and uploads batches, and what a batch adds to the page of its call.

use std::sync::Arc;

use axum::extract::{Request, State as Shared};
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use uuid::Uuid;

use super::amounts;
use super::layout::{Page, page};
use super::parts::{self, badge, path_of, text, time};
use super::request::AuthenticatedRequest;
use super::upload::{self, UploadedFile};
use crate::ledger::batches::{Comparison, MAX_ROWS, RowFilter};
use crate::model::scope;
use crate::model::state::State;
use crate::server::App;
use crate::server::api::upload::Upload;
use crate::server::api::views::{
    BatchView, CallView, NewBatch, Nothing, RowQuery, RowView, RowsView, Striking,
};
use crate::server::api::{BATCH_ROWS, BATCHES, CANCEL_BATCH, CREATE_BATCH, Reply, STRIKE, invalid};

pub const PATH: &str = "/console/batches";
const FILTERS: [(RowFilter, &str, &str); 3] = [
    (RowFilter::All, "all", "All"),
    (RowFilter::Unusual, "unusual", "Unusual"),
    (RowFilter::Problems, "problems", "Problems"),
];

pub async fn show(request: AuthenticatedRequest) -> Page {
    listing(request, Vec::new()).await
}

async fn listing(request: AuthenticatedRequest, faults: Vec<String>) -> Page {
    let request = &request;
    let batches = request.admin.perform(&BATCHES, "", Nothing {}).await?;
    let row = |call: &CallView| {
        [
            amounts::link(call),
            parts::state(call.state),
            text(call.payee.as_deref().unwrap_or_default()),
            parts::requester(call),
            time(request, call.created_at),
        ]
    };
    let headings = ["Total", "State", "Size", "From", "Requested"];
    let content = html! {
        @if !faults.is_empty() {
            ul.reasons { @for fault in &faults { li { (text(fault)) } } }
        }
        @if request.admin.may(&CREATE_BATCH) { (upload_form(request)) }
        h2 { "Latest" }
        div #batches data-live { (parts::table(headings, batches.iter().map(row), "There are no batches yet.")) }
    };
    page(request, "Batches", content).await
}

fn upload_form(request: &AuthenticatedRequest) -> Markup {
    let teams = Vec::from_iter(request.admin.permissions.teams());
    html! {
        section {
            h2 { "Upload a sheet" }
            p {
                "A CSV or Excel file of up to " (MAX_ROWS) " rows, with columns headed " code { "payee" } " or "
                code { "phone" } ", and " code { "amount" } ". It may also have " code { "name" } ", "
                code { "reference" } " and " code { "currency" } ". Nothing is sent until someone else approves it."
            }
            form method="post" enctype="multipart/form-data" {
                (request.form_token())
                input type="hidden" name="action" value="upload";
                // A form that is submitted twice makes one batch.
                input type="hidden" name="key" value=(Uuid::new_v4());
                @if teams.len() > 1 {
                    label {
                        "Team"
                        select name="team" required {
                            option value="" { "Choose" }
                            @for team in teams { option selected[request.field("team") == team.name] { (team.name) } }
                        }
                    }
                }
                label { "Sheet" input type="file" name="file" accept=".csv,.tsv,.txt,.xlsx,.xls" required; }
                button.primary { "Check and hold" }
            }
        }
    }
}

pub async fn create(Shared(app): Shared<Arc<App>>, request: Request) -> Response {
    let (request, file) = match upload::read(&app, request, &[scope::DECIDE, scope::ADMIN]).await {
        Ok(read) => read,
        Err(response) => return response,
    };
    let created = match file {
        Ok(UploadedFile {
            name,
            bytes,
            permit,
        }) => {
            let query = NewBatch {
                name: Some(name),
                idempotency_key: request.field("key").to_owned(),
                team: request.filled("team").map(str::to_owned),
            };
            let upload = Upload {
                query,
                bytes,
                permit,
            };
            request.admin.perform(&CREATE_BATCH, "", upload).await
        }
        Err(reason) => Err(reason),
    };
    let mut reason = match created {
        Ok(call) => return Redirect::to(&path_of(&call)).into_response(),
        Err(reason) => reason,
    };
    let headline = reason.message.find('\n').unwrap_or(reason.message.len());
    let faults = reason.message.split_off(headline);
    let faults = Vec::from_iter(faults.lines().skip(1).map(str::to_owned));
    let shown = request.then(Err::<(), _>(reason), |request| listing(request, faults));
    shown.await.into_response()
}

/// The forms that only a batch's page has.
pub async fn act(request: &AuthenticatedRequest, id: &str) -> Reply<CallView> {
    if request.field("action") == "withdraw" {
        return request.admin.perform(&CANCEL_BATCH, id, Nothing {}).await;
    }
    let rows = request.all("row").into_iter().map(str::parse);
    let rows = rows.collect::<Result<_, _>>().map_err(invalid)?;
    request.admin.perform(&STRIKE, id, Striking { rows }).await
}

/// The page of a batch's rows that the request asks for. `None` for any other call.
pub async fn rows_of(request: &AuthenticatedRequest, call: &CallView) -> Reply<Option<RowsView>> {
    if call.batch.is_none() {
        return Ok(None);
    }
    let query = RowQuery {
        show: filter_of(request).0,
        after: request.parameter("after").parse().unwrap_or_default(),
        limit: None,
    };
    let id = call.id.to_string();
    request
        .admin
        .perform(&BATCH_ROWS, &id, query)
        .await
        .map(Some)
}

fn filter_of(request: &AuthenticatedRequest) -> (RowFilter, &'static str, &'static str) {
    let mut filters = FILTERS.into_iter();
    let asked = filters.find(|(_, name, _)| *name == request.parameter("show"));
    asked.unwrap_or(FILTERS[0])
}

/// How far a batch has got, and what is unusual about it.
pub fn summary(request: &AuthenticatedRequest, call: &CallView, rows: Option<&RowsView>) -> Markup {
    let Some((batch, rows)) = call.batch.as_ref().zip(rows) else {
        return Markup::default();
    };
    let count = |state: State| rows.counts.get(<&str>::from(state)).copied().unwrap_or(0);
    let done = (batch.payments).saturating_sub(count(State::Held) + count(State::Queued));
    let is_uploader = call.on_behalf_of.as_ref() == Some(&request.admin.person.id);
    html! {
        @if batch.has_begun {
            h3 { "Progress" }
            @if call.state.is_waiting() {
                progress value=(done) max=(batch.payments) aria-label="Rows done" {}
            }
            p {
                @for (state, count) in &rows.counts { (badge(tone(state), format!("{count} {state}"))) " " }
            }
        } @else if batch.struck > 0 {
            p { (badge("", format!("{} struck out", batch.struck))) " The total leaves them out." }
        }
        (unusual(request, batch))
        p { a href="#rows" { "Go to its rows" } }
        @if is_uploader && call.state.is_waiting() && request.admin.may(&CANCEL_BATCH) {
            (request.form("withdraw", html! { button.danger { "Withdraw what is not sent" } }))
        }
    }
}

fn unusual(request: &AuthenticatedRequest, batch: &BatchView) -> Markup {
    html! {
        h3 { "Beside earlier payments" }
        ul.reasons {
            li {
                @if batch.new_payees == 0 { "Every payee had been paid before." }
                @else { strong { "New payees: " (batch.new_payees) "." } }
            }
            li {
                @if let Some(Comparison { batch, created_at, total, added, changed, unchanged, missing }) = &batch.comparison {
                    a href={ "/console/payments/" (batch) } { "The last batch" } " was " (total) ", on " (time(request, *created_at)) ". "
                    @if added + changed + missing == 0 { strong { "This one pays the same payees the same amounts." } }
                    @else {
                        strong { (added) " added, " (changed) " changed, " (missing) " left out" } ", " (unchanged) " the same."
                    }
                } @else { "There is no earlier batch to compare it with." }
            }
        }
    }
}

fn tone(state: &str) -> &'static str {
    serde_json::from_value(state.into()).map_or("", parts::tone)
}

pub fn rows(request: &AuthenticatedRequest, call: &CallView, rows: Option<&RowsView>) -> Markup {
    let Some(RowsView { rows, next, .. }) = rows else {
        return Markup::default();
    };
    let can_strike = call.state == State::Held && request.admin.may(&STRIKE);
    let has_votes = call.hold.iter().any(|hold| !hold.votes.is_empty());
    let (_, shown, _) = filter_of(request);
    let list = html! {
        @if rows.is_empty() { p.empty { "There are no such rows." } } @else {
            ol.rows { @for row in rows { (line(row, can_strike, call.state)) } }
        }
        @if can_strike && !rows.is_empty() {
            div.strike {
                button.danger { "Strike out the ticked rows" }
                span.hint {
                    "They are not paid, and cannot be put back."
                    @if has_votes { " The approvals so far will no longer count." }
                }
            }
        }
    };
    html! {
        section #rows data-live {
            div.spread {
                h2 { "Rows" }
                div.buttons.row {
                    @for (_, name, label) in FILTERS {
                        a href={ "?show=" (name) "#rows" } aria-current=[(name == shown).then_some("true")] { (label) }
                    }
                }
            }
            @if can_strike { (request.form("strike", list)) } @else { (list) }
            div.buttons {
                @if !request.parameter("after").is_empty() { a.button href={ "?show=" (shown) "#rows" } { "First rows" } }
                @if let Some(after) = next { a.button href={ "?show=" (shown) "&after=" (after) "#rows" } rel="next" { "Next rows" } }
            }
        }
    }
}

fn line(row: &RowView, can_strike: bool, of_batch: State) -> Markup {
    let is_struck = row.state == "struck";
    html! {
        li.struck[is_struck] {
            @if can_strike && !is_struck && row.call.is_none() {
                label.choice { input type="checkbox" name="row" value=(row.number) aria-label={ "Strike out row " (row.number) }; (row.number) }
            } @else { span.hint { (row.number) } }
            span.who {
                span.payee {
                    @let registered = row.payee_name.as_ref().and_then(|name| name.registered.as_ref());
                    @if let Some(name) = row.name.as_ref().or(registered) { strong { (text(name)) } " " }
                    (text(&row.payee))
                    @if let Some(reference) = &row.reference { " " span.hint { (text(reference)) } }
                }
                @if is_struck || row.call.is_some() || of_batch != State::Held { " " (badge(tone(&row.state), &row.state)) }
                @for remark in row.remarks() { " " (badge("warn", remark)) }
            }
            @if let Some(id) = row.call { a.amount href={ "/console/payments/" (id) } { (row.amount) } }
            @else { span.amount { (row.amount) } }
            div.remarks {
                @for reason in row.reasons.iter().chain(&row.notes) {
                    div.hint { (text(&reason.message)) " " code { (text(&reason.code)) } }
                }
            }
        }
    }
}
