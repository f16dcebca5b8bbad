//! The Reconciliation page: the calls that are still open, and callbacks that name none.

use maud::html;

use super::layout::{Page, page};
use super::parts::{self, paging, table, text, time};
use super::request::AuthenticatedRequest;
use crate::ledger::CallbackStatus;
use crate::model::state::State;
use crate::server::api::views::{CallQuery, CallView, CallbackView, Nothing};
use crate::server::api::{CALLBACKS, PAYMENTS, Reply, SETTLE_MANY};

const PAGE: u32 = 30;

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
            "These are approved, and wait for their upstream, a fresh signature, or the end of a deferral or a freeze.",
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
