//! The console's side of passkeys: the challenges that passkeys.js asks for, and the list under
//! Account.

use axum::Json;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::parts::{input, table, text, time};
use super::request::{AnonymousRequest, AuthenticatedRequest};
use super::sign_in::browser_key;
use crate::identity::people::passkeys::webauthn::Purpose;
use crate::identity::people::passkeys::{self, Passkey};
use crate::model::reason::Code;
use crate::server::api::{APPROVE, Reply, invalid, status_of};

const NEW_FIELD: &str = "new_passkey";

/// Makes passkeys.js run a ceremony before it sends the form that holds this.
pub fn prompt(anonymous: &AnonymousRequest, purpose: Purpose, hint: &str) -> Markup {
    let site = passkeys::site(&anonymous.app().identity);
    let origin = site.map(|site| site.origin.origin().ascii_serialization());
    let field = match purpose {
        Purpose::Enrol => NEW_FIELD,
        Purpose::SignIn | Purpose::Proof => "passkey",
    };
    html! {
        p.hint data-passkey=(<&str>::from(purpose)) data-field=(field) data-origin=[origin.ok()] hidden[hint.is_empty()] {
            (hint)
        }
        noscript { p.alert.warn { "A passkey needs script to be on." } }
    }
}

pub fn proof_prompt(anonymous: &AnonymousRequest) -> Markup {
    prompt(
        anonymous,
        Purpose::Proof,
        "You confirm this with your passkey.",
    )
}

pub async fn challenge(anonymous: AnonymousRequest) -> Response {
    match options(anonymous).await {
        Ok(options) => Json(options).into_response(),
        Err(reason) => {
            (status_of(&reason), Json(json!({ "error": reason.message }))).into_response()
        }
    }
}

async fn options(anonymous: AnonymousRequest) -> Reply<Value> {
    let identity = anonymous.app().identity.clone();
    let purpose: Purpose =
        serde_json::from_value(anonymous.field("purpose").into()).map_err(invalid)?;
    if purpose == Purpose::SignIn {
        return passkeys::sign_in_options(&identity, &browser_key(&anonymous)?);
    }
    let request = (anonymous.signed_in().await)
        .map_err(|_| Code::ProofRequired.because("Your sign-in has ended. Load the page again."))?;
    if purpose == Purpose::Enrol {
        return passkeys::creation_options(&identity, &request.signed_in);
    }
    let person = &request.signed_in.person;
    let approves = match request.filled(NEW_FIELD) {
        Some(registration) => vec![passkeys::addition_of(&identity, person, registration)?],
        None => request
            .all("approves")
            .into_iter()
            .map(Into::into)
            .collect(),
    };
    passkeys::proof_options(&identity, person, &approves)
}

/// The form that adds a passkey.
pub fn addition(request: &AuthenticatedRequest) -> Markup {
    let inside = html! {
        (input(request, "A name for it", "label", "My phone", true))
        (prompt(request, Purpose::Enrol, "Your device asks for your fingerprint, face or PIN."))
        @if !request.signed_in.person.passkeys.is_empty() {
            (prompt(request, Purpose::Proof, "Then you confirm with a passkey that you have already."))
        }
        button.primary { "Add a passkey" }
    };
    request.form("add_passkey", inside)
}

pub fn list(request: &AuthenticatedRequest) -> Markup {
    let own = &request.signed_in.person.passkeys;
    let row = |passkey: &Passkey| {
        let fingerprint = passkey.public.fingerprint();
        let remove = html! {
            input type="hidden" name="id" value=(fingerprint) data-signed=(passkeys::removal_of(&fingerprint));
            (prompt(request, Purpose::Proof, ""))
            button.danger { "Remove" }
        };
        [
            text(&passkey.label),
            html! { code { (fingerprint) } },
            time(request, passkey.added_at),
            html! { @if let Some(at) = passkey.used_at { (time(request, at)) } @else { "Never" } },
            html! { @if own.len() > 1 { (request.form("remove_passkey", remove)) } },
        ]
    };
    html! {
        p.alert.good { "Your passkey is set up." @if request.admin.may(&APPROVE) { " It signs each of your approvals." } }
        (table(["Name", "Fingerprint", "Added", "Last used", "Access"], own.iter().map(row), ""))
        p.hint {
            "Keep a note of each fingerprint, since an auditor may ask which keys are yours. "
            @if own.len() > 1 { "Removing one ends your other sign-ins, and withdraws your approvals of unsent calls." }
            @else { "Add a second, or losing this one will take a reset by an administrator." }
        }
        section { h3 { "Another passkey" } (addition(request)) }
    }
}

pub async fn add(request: &AuthenticatedRequest) -> Reply<()> {
    let (label, registration) = (request.field("label"), request.field(NEW_FIELD));
    let (identity, assertion) = (&request.app().identity, request.filled("passkey"));
    passkeys::add(identity, &request.signed_in, label, registration, assertion).await
}

pub async fn remove(request: &AuthenticatedRequest) -> Reply<()> {
    let (identity, assertion) = (&request.app().identity, request.filled("passkey"));
    passkeys::remove(identity, &request.signed_in, request.field("id"), assertion).await
}
