//! Forms that arrive after their sign-in has ended. They cannot be carried out, and the person must not think so.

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
        "create" => "The mandate was not granted.",
        "accept" => "The changes were not accepted.",
        _ => "What you pressed was not done.",
    }
}

/// The reply to such a form. The browser may have signed in anew since, in another window.
pub fn page(anonymous: &AnonymousRequest, is_signed_in_anew: bool) -> Response {
    let action = anonymous.field("action");
    let query = serde_urlencoded::to_string([(PARAMETER, action)]).unwrap_or_default();
    let back = match anonymous.uri.path() {
        AUTHORIZE_PATH => anonymous.here().to_owned(),
        SIGN_OUT_PATH => "/console/account".to_owned(),
        path => format!("{path}?{query}"),
    };
    let (cause, link, words) = if is_signed_in_anew {
        (
            Code::ProofInvalid.because("That form is not from this sign-in."),
            back,
            "Load the page again",
        )
    } else {
        (
            Code::ProofRequired.because("Your sign-in had ended."),
            sign_in::then_to(&back),
            "Sign in again",
        )
    };
    let content = html! {
        p { strong { (consequence(action)) } }
        p { a.button.primary href=(link) { (words) } }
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

/// Says it again on the page that the person comes back to.
pub fn reminder(anonymous: &AnonymousRequest) -> Markup {
    let action = anonymous.parameter(PARAMETER);
    html! {
        @if !action.is_empty() && anonymous.refusal.is_none() {
            p.alert.bad role="alert" { (consequence(action)) " Your sign-in had ended. Press the button once more." }
        }
    }
}
