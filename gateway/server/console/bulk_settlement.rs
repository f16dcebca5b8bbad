//! The page for settling many pending or unknown calls together.

use maud::{Markup, html};

use super::amounts;
use super::layout::{Page, page};
use super::parts::{self, paging, person, proof, table, text, time};
use super::request::AuthenticatedRequest;
use super::settlement::{note_inputs, settling};
use crate::model::scope;
use crate::model::state::State;
use crate::server::api::settlement::{RefusedCall, SettledMany, SettlingMany};
use crate::server::api::views::{CallQuery, CallView};
use crate::server::api::{PAYMENTS, Reply, SETTLE_MANY, invalid};

pub const PATH: &str = "/console/reconciliation/settle";
/// The ids of a whole page must fit in one form.
const PAGE: usize = 500;
const ENDINGS: [(&str, &str); 3] = [
    ("succeeded", "They succeeded: the money moved."),
    (
        "failed",
        "They failed: no money moved. Give it back to the budgets.",
    ),
    (
        "reversed",
        "They were reversed. Give the money back to the budgets.",
    ),
];

pub async fn show(request: AuthenticatedRequest) -> Page {
    render(&request, None).await
}

pub async fn act(request: AuthenticatedRequest) -> Page {
    match settle(&request).await {
        Ok(done) => render(&request, Some(&done)).await,
        refused => request.then(refused, show).await,
    }
}

async fn settle(request: &AuthenticatedRequest) -> Reply<SettledMany> {
    let ids = request.all("id").into_iter().map(str::parse);
    let many = SettlingMany {
        ids: ids.collect::<Result<_, _>>().map_err(invalid)?,
        settlement: settling(request)?,
    };
    request.admin.perform(&SETTLE_MANY, "", many).await
}

async fn render(request: &AuthenticatedRequest, done: Option<&SettledMany>) -> Page {
    request.needs(&[scope::ADMIN])?;
    let state = match request.parameter("state") {
        "pending" => State::Pending,
        _ => State::Unknown,
    };
    let query = CallQuery {
        state: Some(state),
        before: request.parameter("before").parse().ok(),
        limit: Some(PAGE as u32 + 1),
        ..CallQuery::default()
    };
    let mut calls = request.admin.perform(&PAYMENTS, "", query).await?;
    let older =
        (calls.len() > PAGE).then(|| format!("?state={state}&before={}", calls[PAGE - 1].id));
    calls.truncate(PAGE);
    let content = html! {
        @if let Some(done) = done { (outcome(done)) }
        @if calls.is_empty() {
            p.empty { (parts::if_empty(request, "None is left.")) }
        } @else {
            p.hint { "Check each with its provider, and choose those that ended the same way." }
            (request.form("settle", form(request, &calls)))
        }
        (paging(request, older))
    };
    page(request, &format!("Settle {state} calls"), content).await
}

/// What became of several settlements.
pub fn outcome(done: &SettledMany) -> Markup {
    html! {
        p.alert.good role="status" { "Settled: " (done.settled.len()) "." }
        @if !done.refused.is_empty() {
            div.alert.bad role="alert" {
                "Not settled: " (done.refused.len()) "."
                ul.reasons {
                    @for RefusedCall { id, reason } in done.refused.iter().take(PAGE) {
                        li { a href={ "/console/payments/" (id) } { (id) } ": " (text(&reason.message)) }
                    }
                }
            }
        }
    }
}

fn form(request: &AuthenticatedRequest, calls: &[CallView]) -> Markup {
    let chosen = request.all("id");
    let row = |call: &CallView| {
        let id = call.id.to_string();
        let payee = call.payee.as_deref().unwrap_or("–");
        [
            html! {
                label.choice {
                    input type="checkbox" name="id" value=(id) checked[chosen.contains(&id.as_str())]
                        aria-label={ (amounts::phrase(call)) ", " (payee) };
                }
            },
            amounts::link(call),
            text(payee),
            text(call.reference.as_deref().unwrap_or("–")),
            person(&call.names, &call.agent),
            time(request, call.created_at),
        ]
    };
    let headings = [
        "Settle",
        "Amount",
        "To or from",
        "Reference",
        "Agent",
        "Requested",
    ];
    html! {
        div.stack {
            div {
                label.choice hidden { input type="checkbox" data-all="id"; "All " (calls.len()) " on this page" }
                (table(headings, calls.iter().map(row), ""))
            }
            section {
                fieldset {
                    legend { "What does the provider say?" }
                    @for (ending, meaning) in ENDINGS {
                        label.choice {
                            input type="radio" name="as" value=(ending) required checked[request.field("as") == ending];
                            (meaning)
                        }
                    }
                }
                (note_inputs(request))
                (proof(request, false))
                button.primary { "Settle the chosen calls" }
            }
        }
    }
}
