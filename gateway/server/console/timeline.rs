//! What has happened to a call, told from its audit records.

use maud::{Markup, html};

use super::parts::{text, time};
use super::request::AnonymousRequest;
use crate::model::reason::Code;
use crate::model::state::State;
use crate::server::api::views::TimelineEntry;

pub fn list(anonymous: &AnonymousRequest, timeline: &[TimelineEntry]) -> Markup {
    html! {
        ol.timeline {
            @for (place, entry) in timeline.iter().enumerate() {
                li {
                    (happening(entry, &timeline[..place], &timeline[place + 1..]))
                    @if let Some(actor) = &entry.actor { " by " (text(actor)) }
                    div.hint {
                        (time(anonymous, entry.at))
                        @for code in entry.codes.iter().filter(|_| entry.event != "voted") {
                            " " code { (text(code)) }
                        }
                    }
                }
            }
        }
    }
}

fn happening(entry: &TimelineEntry, earlier: &[TimelineEntry], later: &[TimelineEntry]) -> String {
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
        "outcome" if never_left(entry) && entry.state == Some(State::Queued) => {
            "Not sent: it waits".to_owned()
        }
        "outcome" if never_left(entry) => format!("Not sent: it {state}"),
        "outcome" => match entry.detail["reported"].as_str() {
            Some(reported) => format!("A late answer said {reported}; the call stays {state}"),
            None => format!("Outcome: {state}"),
        },
        "revoked" => "An approval was withdrawn with its account".to_owned(),
        "replayed" => "The agent asked again".to_owned(),
        "closed" => format!("Ended as {state}"),
        "settled" => format!("Settled as {state}"),
        "handed_over" => "Left for a person to settle".to_owned(),
        "escrow" => "Its escrow changed".to_owned(),
        other => other.replace('_', " "),
    }
}

/// A dispatch is recorded before anything is sent, so only the outcomes that follow it say whether the call left.
fn dispatch(later: &[TimelineEntry]) -> &'static str {
    let attempt = later.iter().take_while(|entry| entry.event != "dispatched");
    match attempt.filter(|entry| entry.event == "outcome").last() {
        Some(outcome) if never_left(outcome) => "Cleared to send",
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

/// The codes of an outcome for which no byte left the gateway.
fn never_left(outcome: &TimelineEntry) -> bool {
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
