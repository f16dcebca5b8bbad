//! The audit log: its newest records, verifying it, and its evidence as OSCAL.

use maud::html;

use super::layout::{Page, page};
use super::parts::{self, table, text, time};
use super::visit::Visit;
use crate::api::views::TimelineEntry;
use crate::auth::scope;

const PAGE: u32 = 30;

pub async fn show(visit: Visit) -> Page {
    visit.needs(&[scope::COMPLIANCE])?;
    let before = visit.field("before").parse().unwrap_or(i64::MAX);
    let records = visit.context().store.transact(move |tx| tx.audit_before(before, PAGE)).await?;
    let row = |entry: TimelineEntry| {
        let call = |name: &str| entry.call[name].as_str().unwrap_or_default();
        let about = html! { (text(call("tool"))) " " span.amount { (text(call("amount"))) } };
        let is_kept = !call("id").is_empty() && !matches!(entry.event.as_str(), "read" | "refused" | "run_cut_off");
        [
            html! { (entry.seq) },
            time(&visit, entry.at),
            text(entry.event.replace('_', " ")),
            text(entry.actor.as_ref().map_or(call("agent"), |actor| actor.as_str())),
            html! { @if is_kept { a href={ "/console/payments/" (call("id")) } { (about) } } @else if !entry.call.is_null() { (about) } },
            html! { @if let Some(state) = entry.state { (parts::state(state)) } @for code in &entry.codes { " " code { (text(code)) } } },
        ]
    };
    let rows = records.iter().filter_map(TimelineEntry::new).map(row);
    let content = html! {
        h2 { "Records" }
        div #records data-live {
            (table(["No.", "Time", "Event", "Who", "Call", "Result"], rows, "There are none."))
            @if let Some(last) = records.last().filter(|last| last.seq > 1) { p { a.button href={ "?before=" (last.seq) } rel="next" { "Older" } } }
        }
    };
    page(&visit, "Audit", content).await
}

pub async fn act(visit: Visit) -> Page {
    show(visit).await
}
