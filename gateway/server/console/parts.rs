//! HTML components that several pages share.

use jiff::Timestamp;
use maud::{Markup, html};

use super::request::{AnonymousRequest, AuthenticatedRequest};
use super::{amounts, passkeys, sign_in};
use crate::base::text::plain;
use crate::identity::people::names::Names;
use crate::identity::people::recent_proof;
use crate::model::caller::Identity;
use crate::model::proof::ProofMethod;
use crate::model::reason::Reason;
use crate::model::state::State;
use crate::server::api::views::CallView;

pub const MAX_COUNTED: u32 = 1000;

/// Renders untrusted text. maud escapes the HTML; this also makes control and bidirectional
/// characters visible, so that the text cannot spoof its surroundings.
pub fn text(value: impl ToString) -> Markup {
    html! { bdi { (plain(&value.to_string())) } }
}

/// Someone by name, with their identity as its tooltip.
pub fn person(names: &Names, id: &Identity) -> Markup {
    match names.get(id) {
        Some(name) => html! { span title=(plain(id.as_str())) { (text(name)) } },
        None => text(id),
    }
}

pub fn count(counted: i64) -> String {
    if counted < MAX_COUNTED.into() {
        counted.to_string()
    } else {
        format!("{}+", MAX_COUNTED - 1)
    }
}

/// In the time zone of the reader's teams, or else of the top-level profile.
pub fn time(anonymous: &AnonymousRequest, at: Timestamp) -> Markup {
    let local = at.to_zoned_datetime(anonymous.zone.clone());
    html! { time datetime=(at) title=(local.strftime("%Y-%m-%d %H:%M:%S %Z")) { (local.strftime("%-d %b %Y, %H:%M")) } }
}

pub fn time_left(anonymous: &AnonymousRequest, until: Timestamp) -> String {
    match (until.as_second() - anonymous.app().ledger.clock.now().as_second()) / 60 {
        ..1 => "under a minute".to_owned(),
        minutes @ 1..120 => format!("{minutes} min"),
        minutes @ 120..2880 => format!("{} h", minutes / 60),
        minutes => format!("{} days", minutes / 1440),
    }
}

pub fn badge(tone: &str, label: impl ToString) -> Markup {
    html! { span class={ "badge " (tone) } { (label.to_string()) } }
}

pub fn state(state: State) -> Markup {
    badge(tone(state), state)
}

pub fn tone(state: State) -> &'static str {
    match state {
        State::Succeeded => "good",
        State::Held | State::Queued | State::Dispatched | State::Pending => "warn",
        State::Unknown | State::Blocked | State::Failed => "bad",
        State::Denied | State::Expired | State::Cancelled | State::Reversed | State::Completed => {
            ""
        }
    }
}

pub fn reasons(reasons: &[Reason]) -> Markup {
    html! { ul.reasons { @for reason in reasons { li { (text(&reason.message)) " " code { (text(&reason.code)) } } } } }
}

/// On a phone each row becomes a block, with the headings beside its cells.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [Markup; N]>,
    if_empty: &str,
) -> Markup {
    let mut rows = rows.into_iter().peekable();
    html! {
        @if rows.peek().is_none() { p.empty { (if_empty) } } @else {
            table {
                thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
                tbody {
                    @for row in rows {
                        tr {
                            @for (heading, cell) in headings.iter().zip(row) {
                                td data-heading=(heading) { div { (cell) } }
                            }
                        }
                    }
                }
            }
        }
    }
}

/// A definition list that omits labels with no value.
pub fn facts<'a>(pairs: impl IntoIterator<Item = (&'a str, Option<Markup>)>) -> Markup {
    html! { dl { @for (label, value) in pairs { @if let Some(value) = value { dt { (label) } dd { (value) } } } } }
}

pub fn arguments(call: &CallView) -> Markup {
    html! {
        dl.written {
            @for (name, value) in &call.arguments {
                dt { (text(name)) }
                dd { (text(value.as_str().map_or_else(|| value.to_string(), str::to_owned))) }
            }
        }
    }
}

pub fn path_of(call: &CallView) -> String {
    format!("/console/payments/{}", call.id)
}

pub fn requester(call: &CallView) -> Markup {
    html! { (person(&call.names, &call.agent)) @if let Some(owner) = &call.on_behalf_of { ", for " (person(&call.names, owner)) } }
}

pub fn calls(anonymous: &AnonymousRequest, calls: &[CallView], if_empty: &str) -> Markup {
    let row = |call: &CallView| {
        [
            amounts::link(call),
            state(call.state),
            text(call.payee.as_deref().unwrap_or("–")),
            person(&call.names, &call.agent),
            text(&call.tool),
            time(anonymous, call.created_at),
        ]
    };
    table(
        [
            "Amount",
            "State",
            "To or from",
            "Agent",
            "Tool",
            "Requested",
        ],
        calls.iter().map(row),
        if_empty,
    )
}

/// The links between the pages of a list. `older` leads to the next one, if there is one.
pub fn paging(anonymous: &AnonymousRequest, older: Option<String>) -> Markup {
    let query = url::form_urlencoded::parse(anonymous.uri.query().unwrap_or_default().as_bytes());
    let filters: Vec<_> = query.filter(|(name, _)| name != "before").collect();
    html! {
        div.buttons {
            @if is_later_page(anonymous) {
                a.button href={ "?" (serde_urlencoded::to_string(filters).unwrap_or_default()) } { "Newest" }
            }
            @if let Some(older) = older { a.button href=(older) rel="next" { "Older" } }
        }
    }
}

fn is_later_page(anonymous: &AnonymousRequest) -> bool {
    !anonymous.parameter("before").is_empty()
}

/// The message for an empty page. An empty later page does not mean that the whole list is empty.
pub fn if_empty<'a>(anonymous: &AnonymousRequest, of_whole_list: &'a str) -> &'a str {
    if is_later_page(anonymous) {
        "This page of older ones is empty. There may be newer ones."
    } else {
        of_whole_list
    }
}

/// A labelled input that keeps what was typed into it.
pub fn input(
    anonymous: &AnonymousRequest,
    label: &str,
    name: &str,
    example: &str,
    is_required: bool,
) -> Markup {
    text_input(label, name, anonymous.field(name), example, is_required)
}

pub fn text_input(
    label: &str,
    name: &str,
    value: &str,
    example: &str,
    is_required: bool,
) -> Markup {
    html! {
        label {
            (label)
            input name=(name) value=(value) placeholder=(example) required[is_required]
                autocapitalize="none" spellcheck="false";
        }
    }
}

pub fn code_input(label: &str, is_required: bool) -> Markup {
    html! {
        label {
            (label) input name="totp" inputmode="numeric" autocomplete="one-time-code" maxlength="7" required[is_required];
        }
    }
}

pub fn pin_input(label: &str, name: &str, is_required: bool) -> Markup {
    html! {
        label {
            (label)
            input name=(name) type="password" inputmode="numeric" autocomplete="off" maxlength="12" required[is_required];
        }
    }
}

/// The input or notice for a form that needs fresh proof of identity. A passkey signs the form's
/// `digest` fields, and the `data-signed` attributes of its hidden and ticked inputs.
pub fn proof(request: &AuthenticatedRequest, is_required: bool) -> Markup {
    let app = request.app();
    let rules = &app.identity.proof_rules;
    let factors = request.signed_in.person.factors(&app.identity.proof_rules);
    html! {
        @if factors.contains(&ProofMethod::Passkey) {
            (passkeys::proof_prompt(request))
        } @else if let Some(proof) = recent_proof(rules, &request.admin.person, &factors, request.signed_in.proof, app.ledger.clock.now()) {
            p.hint {
                "Your " @if factors.is_empty() { "sign-in" } @else { (proof.method) } " of " (time(request, proof.at))
                " is your proof."
            }
        } @else if factors.contains(&ProofMethod::Totp) {
            (code_input("Code from your authenticator", is_required))
        } @else if factors.contains(&ProofMethod::Pin) {
            (pin_input("Your PIN", "pin", is_required))
        } @else if rules.takes(ProofMethod::SignIn) {
            p.alert.warn {
                "This takes a recent sign-in. " a href=(sign_in::url_returning_to(request.current_url())) { "Sign in again" } " first."
            }
        } @else {
            p.alert.warn { "This takes proof that it is you. " a href="/console/account" { "Set that up" } " first." }
        }
    }
}
