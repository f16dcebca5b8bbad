//! The prominent warnings on a waiting call's page.

use maud::{Markup, html};

use super::parts::{self, text, time};
use super::request::AuthenticatedRequest;
use crate::ledger::Hold;
use crate::model::reason::Code;
use crate::model::state::State;
use crate::server::api::views::CallView;

/// Reasons that are shown as alerts, and not in the list of reasons.
pub const PROMINENT: [Code; 3] = [Code::EndpointChanged, Code::KeyMayBeLost, Code::NotMetered];

fn has(hold: &Hold, code: Code) -> bool {
    hold.reasons.iter().any(|reason| reason.is(code))
}

/// `twin` is the call that this one may repeat.
pub fn alerts(
    request: &AuthenticatedRequest,
    call: &CallView,
    hold: &Hold,
    twin: Option<&CallView>,
) -> Markup {
    html! {
        @if call.state == State::Held && hold.round > 0 {
            p.alert.bad role="alert" {
                strong { "This call was approved, but was not sent." }
                " Something changed that its approvers had not been told, so the earlier approvals no longer count."
            }
        }
        @if let Some(twin) = twin {
            p class={ "alert " (if hold.twin_was_sent { "bad" } else { "warn" }) } {
                @if hold.twin_was_sent { strong { "A call like this one has been sent already." } " " }
                a href=(parts::path_of(twin)) { "The call that this may repeat" } " is now " (parts::state(twin.state))
            }
        } @else if hold.twin.is_some() {
            p class={ "alert " (if hold.twin_was_sent { "bad" } else { "warn" }) } {
                "Another team has " @if hold.twin_was_sent { "sent" } @else { "asked for" } " a call like this one."
            }
        }
        @if call.quorum_status.as_ref().is_some_and(|status| status.is_unreachable) {
            p.alert.bad {
                strong { "This call cannot get its approvals." }
                " Too few people may approve it, since its requester cannot and each person counts once."
                " Deny it, or ask an operator to change its groups or the rule."
            }
        }
        @for reason in hold.reasons.iter().filter(|reason| PROMINENT.iter().any(|code| reason.is(*code))) {
            p.alert.bad { (text(&reason.message)) " " code { (text(&reason.code)) } }
        }
        @if let Some(target) = &call.frozen {
            p.alert.warn {
                strong { "There is a freeze on " (text(target)) "." }
                @if call.state == State::Held { " If this call is approved, it waits." } @else { " This call waits." }
                " It goes on when the freeze is lifted, unless it is denied first or expires on "
                (time(request, hold.expires_at)) "."
            }
        }
    }
}

/// The statement that an approver must confirm if the call may pay twice, or if its earlier
/// approvals were cleared.
pub fn confirmation(hold: &Hold) -> Option<String> {
    let statements = [
        (
            hold.twin_was_sent,
            "I know that a call like this was sent already, and I mean to send another.",
        ),
        (
            hold.key_may_be_lost,
            "I have checked with the provider that this was not paid already.",
        ),
        (
            has(hold, Code::EndpointChanged),
            "I know that the upstream has changed, and I mean to send this to it.",
        ),
    ];
    let due: Vec<&str> = statements
        .into_iter()
        .filter(|(is_due, _)| *is_due)
        .map(|(_, wording)| wording)
        .collect();
    if due.is_empty() {
        return hold.has_warning().then(|| {
            "I have looked at this call again since its approvals were cleared.".to_owned()
        });
    }
    Some(due.join(" "))
}

pub fn like_payments(request: &AuthenticatedRequest, call: &CallView) -> Markup {
    html! {
        @if !call.like.is_empty() {
            div.alert.warn {
                strong { "The same amount and payee, in the past 30 days" }
                ul.reasons {
                    @for other in &call.like {
                        li {
                            a href={ "/console/payments/" (other.id) } { (time(request, other.created_at)) }
                            " by " (request.name(&other.agent)) " " (parts::state(other.state))
                        }
                    }
                }
            }
        }
    }
}
