//! Handles a form submitted after its session ended, making clear that the action was not
//! performed.

use axum::response::Response;
use maud::{Markup, html};

use super::layout::card;
use super::request::AnonymousRequest;
use super::{SIGN_OUT_PATH, sign_in};
use crate::identity::oauth::AUTHORIZE_PATH;
use crate::model::reason::Code;

const PARAMETER: &str = "dropped";

fn consequence(action: &str) -> &'static str {
    match action {
        "freeze" => "Your freeze was not made, so it stops no payment.",
        "unfreeze" => "The freeze was not lifted.",
        "approve" => "Your approval was not counted.",
        "deny" => "Your denial was not recorded, so the call can still be approved and sent.",
        "settle" => "The call was not settled.",
        "revoke" => "The mandate was not revoked, so its agent can still use it.",
        "revoke_agent" | "remove_client" | "revoke_grant" => {
            "Its access was not ended, so its tokens still work."
        }
        "remove_person" | "reset_person" => {
            "The account was not changed, so it still works as before."
        }
        "create" => "The mandate was not granted.",
        "accept" => "The changes were not accepted.",
        _ => "What you pressed was not done.",
    }
}

/// The response to such a form. `has_new_session` means that the browser now has a different
/// session, as after signing in from another window.
pub fn page(anonymous: &AnonymousRequest, has_new_session: bool) -> Response {
    let action = anonymous.field("action");
    let query = serde_urlencoded::to_string([(PARAMETER, action)]).unwrap_or_default();
    let back = match anonymous.uri.path() {
        AUTHORIZE_PATH => anonymous.current_url().to_owned(),
        SIGN_OUT_PATH => "/console/account".to_owned(),
        path => format!("{path}?{query}"),
    };
    let (cause, link, wording) = if has_new_session {
        (
            Code::ProofInvalid.because("That form is not from this sign-in."),
            back,
            "Load the page again",
        )
    } else {
        (
            Code::ProofRequired.because("Your sign-in had ended."),
            sign_in::url_returning_to(&back),
            "Sign in again",
        )
    };
    let content = html! {
        p { strong { (consequence(action)) } }
        p { a.button.primary href=(link) { (wording) } }
        p.hint { "Then press the button once more." }
    };
    card(
        if action == "freeze" {
            "Nothing was frozen"
        } else {
            "Nothing was done"
        },
        Some(&cause),
        content,
    )
}

/// Repeats the warning on the page that the person returns to after signing in.
pub fn reminder(anonymous: &AnonymousRequest) -> Markup {
    let action = anonymous.parameter(PARAMETER);
    html! {
        @if !action.is_empty() && anonymous.refusal.is_none() {
            p.alert.bad role="alert" { (consequence(action)) " Your sign-in had ended. Press the button once more." }
        }
    }
}
