//! Forms that are sent twice, as by a double tap. The browser shows only the second reply, so that reply must not
//! report a failure for what the first request did.
//!
//! A repeat is recognised by the call's own history, and not by anything that this node remembers. Each form carries
//! the number of the person's latest record about the call when the page was drawn. If they have since done what the
//! form asks for, the form was taken already.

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

/// Whether the person has done what this form asks for since its page was drawn.
pub async fn was_taken(request: &AuthenticatedRequest, call_id: &str) -> bool {
    let Ok(seen) = request.field(FIELD).parse::<i64>() else {
        return false;
    };
    // With no timeline to go by, the ledger refuses a repeat in its own words.
    let timeline = request
        .admin
        .perform(&TIMELINE, call_id, Nothing {})
        .await
        .unwrap_or_default();
    let is_this_act = |entry: &TimelineEntry| {
        let state = entry.state.map_or("", Into::into);
        match request.field("action") {
            "approve" => entry.event == "voted",
            "deny" => entry.event == "closed" && state == "denied",
            _ => entry.event == "settled" && state == request.field("as"),
        }
    };
    own(request, &timeline).any(|entry| entry.seq > seen && is_this_act(entry))
}
