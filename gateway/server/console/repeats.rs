//! Detects a form that is submitted twice, as by a double tap. The browser shows only the second
//! response, so that response must not report a failure when the first request succeeded.
//!
//! Detection uses the call's audit records, so it works across nodes. Each form carries the
//! sequence number of the person's latest record about the call at the time of rendering. A later
//! record of the same action by that person means that the form was already applied.

use maud::{Markup, html};

use super::request::AuthenticatedRequest;
use crate::server::api::TIMELINE;
use crate::server::api::views::{Nothing, TimelineEntry};

const FIELD: &str = "own_record_seen";

fn own<'a>(
    request: &'a AuthenticatedRequest,
    timeline: &'a [TimelineEntry],
) -> impl Iterator<Item = &'a TimelineEntry> {
    timeline
        .iter()
        .filter(|entry| entry.actor.as_ref() == Some(&request.admin.person.id))
}

pub fn marker(request: &AuthenticatedRequest, timeline: &[TimelineEntry]) -> Markup {
    let latest = own(request, timeline)
        .map(|entry| entry.seq)
        .max()
        .unwrap_or(0);
    html! { input type="hidden" name=(FIELD) value=(latest); }
}

/// Whether the person has performed this form's action since the page was rendered.
pub async fn was_applied(request: &AuthenticatedRequest, call_id: &str) -> bool {
    let Ok(seen) = request.field(FIELD).parse::<i64>() else {
        return false;
    };
    // If the timeline cannot be read, treat the form as new: the ledger still refuses a real
    // repeat.
    let timeline = request
        .admin
        .perform(&TIMELINE, call_id, Nothing {})
        .await
        .unwrap_or_default();
    let is_same_action = |entry: &TimelineEntry| {
        let state = entry.state.map_or("", Into::into);
        match request.field("action") {
            "approve" => entry.event == "voted",
            "withdraw" => entry.event == "closed" && state == "cancelled",
            "deny" => entry.event == "closed" && state == "denied",
            _ => entry.event == "settled" && state == request.field("as"),
        }
    };
    own(request, &timeline).any(|entry| entry.seq > seen && is_same_action(entry))
}
