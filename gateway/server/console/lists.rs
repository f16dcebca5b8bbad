//! The lists of calls: all payments, and those to reconcile.

use clap::ValueEnum;
use maud::{Markup, html};

use super::layout::{Page, page};
use super::parts::{self, if_empty, paging, table, text, text_input, time};
use super::request::AuthenticatedRequest;
use crate::ledger::CallbackStatus;
use crate::model::state::State;
use crate::server::api::views::{CallQuery, CallView, CallbackView, Nothing};
use crate::server::api::{CALLBACKS, PAYMENTS, Reply, SETTLE_MANY, invalid};

const PAGE: u32 = 30;
const FILTERS: [&str; 4] = ["search", "state", "agent", "until"];

/// One page of results, and the URL of the next page. `next_path` must repeat the query's filters.
async fn found(
    request: &AuthenticatedRequest,
    query: CallQuery,
    next_path: &str,
) -> Reply<(Vec<CallView>, Option<String>)> {
    let mut calls = request
        .admin
        .perform(
            &PAYMENTS,
            "",
            CallQuery {
                limit: Some(PAGE + 1),
                ..query
            },
        )
        .await?;
    let has_more = calls.len() > PAGE as usize;
    calls.truncate(PAGE as usize);
    let older = calls
        .last()
        .filter(|_| has_more)
        .map(|last| format!("{next_path}before={}", last.id));
    Ok((calls, older))
}

/// The non-empty query parameters among `names`, encoded as a query string.
fn query_string(request: &AuthenticatedRequest, names: &[&str]) -> Reply<String> {
    let pairs = names
        .iter()
        .map(|name| (name, request.parameter(name)))
        .filter(|(_, value)| !value.is_empty());
    serde_urlencoded::to_string(pairs.collect::<Vec<_>>()).map_err(invalid)
}

/// The page of calls that the URL selects, with its paging links.
async fn requested_page(request: &AuthenticatedRequest) -> Reply<(Vec<CallView>, Markup)> {
    let parameters = query_string(request, &[&FILTERS[..], &["before"]].concat())?;
    let query = serde_urlencoded::from_str(&parameters).map_err(invalid)?;
    let next_path = format!("?{}&", query_string(request, &FILTERS)?);
    let (calls, older) = found(request, query, &next_path).await?;
    Ok((calls, paging(request, older)))
}

pub async fn payments(request: AuthenticatedRequest) -> Page {
    let (calls, more) = requested_page(&request).await?;
    let searchable = if request.admin.acts_on_payments() {
        "Payee, reference, key or id"
    } else {
        "Reference, key or id"
    };
    let content = html! {
        form.filters role="search" {
            (text_input("Search", "search", request.parameter("search"), searchable, false))
            label {
                "State"
                select name="state" {
                    option value="" { "any" }
                    @for state in State::value_variants() {
                        option selected[request.parameter("state") == <&str>::from(state)] { (state) }
                    }
                }
            }
            (text_input("Agent", "agent", request.parameter("agent"), "", false))
            label { "On or before" input type="date" name="until" value=(request.parameter("until")); }
            button { "Find" }
        }
        div #payments data-live { (parts::calls(&request, &calls, if_empty(&request, "No call matches."))) (more) }
        p.hint { "A call that was refused outright, as for a limit or a listed payee, is only in the audit log." }
    };
    page(&request, "Payments", content).await
}

pub async fn reconciliation(request: AuthenticatedRequest) -> Page {
    let mut sections = Vec::new();
    for (state, title, meaning) in [
        (
            State::Unknown,
            "Unknown",
            "Money may have moved, so it stays counted. Check with the provider, then settle the call.",
        ),
        (
            State::Pending,
            "Pending",
            "The provider accepted these, and has not said how they ended.",
        ),
        (
            State::Queued,
            "Queued",
            "These are approved, and wait for their upstream, a fresh signature or the end of a freeze.",
        ),
    ] {
        let query = CallQuery {
            state: Some(state),
            ..CallQuery::default()
        };
        let (calls, older) = found(
            &request,
            query,
            &format!("/console/payments?state={state}&"),
        )
        .await?;
        sections.push(html! {
            h2 { (title) }
            p.hint { (meaning) }
            @if state != State::Queued && calls.len() > 1 && request.admin.may(&SETTLE_MANY) {
                p { a href={ (super::bulk_settlement::PATH) "?state=" (state) } { "Settle several " (state) " calls together" } }
            }
            (parts::calls(&request, &calls, "None."))
            @if older.is_some() { (paging(&request, older)) }
        });
    }
    let callbacks = request.admin.perform(&CALLBACKS, "", Nothing {}).await?;
    let unmatched = callbacks
        .iter()
        .filter(|callback| {
            matches!(
                callback.fate,
                CallbackStatus::Unmatched | CallbackStatus::Unreadable
            )
        })
        .take(PAGE as usize);
    let row = |callback: &CallbackView| {
        let says = callback.says.map(parts::state).unwrap_or_default();
        [
            time(&request, callback.received_at),
            text(&callback.route),
            text(callback.references.join(", ")),
            says,
            text(callback.fate),
        ]
    };
    let content = html! {
        div #reconciliation data-live {
            @for section in sections { (section) }
            h2 { "Unmatched callbacks" }
            p.hint { "Of the latest 1,000 from providers, the newest " (PAGE) " that name no call or could not be read." }
            (table(["Received", "Route", "Reference", "Reports", "Status"], unmatched.map(row), "None."))
        }
    };
    page(&request, "Reconciliation", content).await
}
