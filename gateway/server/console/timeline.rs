//! Renders a call's timeline from its audit records.

use maud::{Markup, html};

use super::parts::{text, time};
use super::request::AuthenticatedRequest;
use crate::model::reason::Code;
use crate::model::state::State;
use crate::server::api::views::TimelineEntry;

pub fn list(request: &AuthenticatedRequest, timeline: &[TimelineEntry]) -> Markup {
    html! {
        ol.timeline {
            @for (index, entry) in timeline.iter().enumerate() {
                li {
                    (describe(entry, &timeline[..index], &timeline[index + 1..]))
                    @if let Some(actor) = &entry.actor { " by " (request.name(actor)) }
                    div.hint {
                        (time(request, entry.at))
                        @for code in entry.codes.iter().filter(|_| entry.event != "voted") {
                            " " code { (text(code)) }
                        }
                    }
                }
            }
        }
    }
}

fn describe(entry: &TimelineEntry, earlier: &[TimelineEntry], later: &[TimelineEntry]) -> String {
    let state = entry.state.map_or("", Into::into);
    match entry.event.as_str() {
        "held" if earlier.iter().any(|before| before.event == "held") => {
            "Held for approval again".to_owned()
        }
        "held" => "Held for approval".to_owned(),
        "voted" => "Approved".to_owned(),
        "dispatched" if entry.detail.get("mandate").is_some() => {
            format!("{} under a mandate", dispatch(later))
        }
        "dispatched" => dispatch(later).to_owned(),
        "outcome" if was_not_sent(entry) && entry.state == Some(State::Queued) => {
            "Not sent: it waits".to_owned()
        }
        "outcome" if was_not_sent(entry) => format!("Not sent: it {state}"),
        "outcome" => match entry.detail["reported"].as_str() {
            Some(reported) => format!("A late answer said {reported}; the call stays {state}"),
            None => format!("Outcome: {state}"),
        },
        "revoked" => {
            "An approval was withdrawn, since its giver's account or groups changed".to_owned()
        }
        "struck" => {
            let rows = entry.detail["rows"].as_array().map_or(0, Vec::len);
            format!(
                "{rows} {} struck out",
                if rows == 1 { "row" } else { "rows" }
            )
        }
        "deferred" => "Deferred by a rule".to_owned(),
        "released" => "Approved with its batch".to_owned(),
        "replayed" => "The agent asked again".to_owned(),
        "closed" => format!("Ended as {state}"),
        "settled" => match entry.detail["paid"].as_str() {
            Some(paid) => format!("Settled in part: {paid} was paid"),
            None => format!("Settled as {state}"),
        },
        "handed_over" => "Left for a person to settle".to_owned(),
        "escrow" => "Its escrow changed".to_owned(),
        other => other.replace('_', " "),
    }
}

/// A dispatch is recorded before anything is sent, so only the outcomes that follow it say whether
/// the call left.
fn dispatch(later: &[TimelineEntry]) -> &'static str {
    let attempt = later.iter().take_while(|entry| entry.event != "dispatched");
    match attempt.filter(|entry| entry.event == "outcome").last() {
        Some(outcome) if was_not_sent(outcome) => "Cleared to send",
        Some(outcome) if outcome.state == Some(State::Unknown) => "May have been sent",
        Some(_) => "Sent",
        None if later
            .iter()
            .all(|entry| entry.state == Some(State::Dispatched)) =>
        {
            "Being sent"
        }
        None => "May have been sent",
    }
}

/// Whether the outcome's codes show that nothing was sent to the upstream.
fn was_not_sent(outcome: &TimelineEntry) -> bool {
    let unsent = [
        Code::UpstreamUnavailable,
        Code::LedgerUnavailable,
        Code::Frozen,
    ];
    outcome
        .codes
        .iter()
        .any(|code| unsent.iter().any(|known| known.as_str() == code))
}
