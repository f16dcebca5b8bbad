//! Signing in by password, passkey, OIDC provider or one-time link, and signing out.

use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use maud::{Markup, html};
use secrecy::{ExposeSecret, SecretString};

use super::HOME;
use super::layout::{Page, card};
use super::parts::{code_input, text};
use super::request::{AnonymousRequest, AuthenticatedRequest, SIGN_IN_COOKIE};
use crate::base::secret;
use crate::identity::people::oidc::{self, PendingSignIn};
use crate::identity::people::passkeys::webauthn::Purpose;
use crate::identity::people::password::{self, PasswordForm};
use crate::identity::people::{MIN_PASSWORD_CHARS, links, passkeys, sign_in};
use crate::model::proof::ProofMethod;
use crate::model::reason::{Code, Reason};

pub const PATH: &str = "/console/sign-in";
/// A field that console.js adds to each form over plain http, to bind the session to this origin.
pub const ORIGIN_KEY_FIELD: &str = "origin_key";
const DEVICE_COOKIE: &str = "lango-mark";
/// Distinguishes a double submission of the sign-in form from a replay by another browser.
const BROWSER_COOKIE: &str = "lango-browser";
const PENDING_COOKIE: &str = "lango-journey";

fn with_query(path: &str, pairs: &[(&str, &str)]) -> String {
    format!(
        "{path}?{}",
        url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(pairs)
            .finish()
    )
}

/// The URL of the sign-in page, which then redirects to `next`.
pub fn url_returning_to(next: &str) -> String {
    with_query(PATH, &[("next", next)])
}

/// Returns `next` if it is a console page, and otherwise the home page. This prevents open
/// redirects.
fn safe_redirect(next: &str) -> &str {
    let is_plain =
        next.bytes().all(|byte| byte.is_ascii_graphic()) && !next.starts_with("/console/sign-");
    if is_plain && next.starts_with("/console/") {
        next
    } else {
        HOME
    }
}

/// Sets the session cookie and redirects to `next`. Ends the browser's previous session, which
/// would otherwise stay valid after its cookie is replaced.
async fn start_session(anonymous: &AnonymousRequest, token: &SecretString, next: &str) -> Page {
    if let Some(old) = anonymous.cookie(SIGN_IN_COOKIE) {
        sign_in::end(&anonymous.app().identity, &old).await?;
    }
    if let Some(key) = anonymous.filled(ORIGIN_KEY_FIELD) {
        sign_in::bind_to_origin(&anonymous.app().identity, token.expose_secret(), key).await?;
    }
    let device_cookie = sign_in::find(&anonymous.app().identity, token.expose_secret())
        .await?
        .map(|session| session.person.device_cookie())
        .unwrap_or_default();
    let cookies = [
        anonymous.set_cookie(SIGN_IN_COOKIE, token.expose_secret()),
        anonymous.set_lasting_cookie(DEVICE_COOKIE, &device_cookie),
        anonymous.set_cookie(PENDING_COOKIE, ""),
    ];
    Ok((AppendHeaders(cookies), Redirect::to(safe_redirect(next))).into_response())
}

pub async fn show(anonymous: AnonymousRequest) -> Response {
    let key = anonymous
        .cookie(BROWSER_COOKIE)
        .unwrap_or_else(|| secret::new("").0.expose_secret().to_owned());
    (
        [anonymous.set_cookie(BROWSER_COOKIE, &key)],
        form(&anonymous),
    )
        .into_response()
}

fn form(anonymous: &AnonymousRequest) -> Response {
    let app = anonymous.app();
    let content = html! {
        @for provider in &app.identity.providers {
            @let query = [("issuer", provider.issuer.as_str()), ("next", anonymous.parameter("next"))];
            @let start = with_query("/console/sign-in/provider", &query);
            p {
                a.button.primary href=(start) {
                    "Sign in with " (provider.issuer.split('/').nth(2).unwrap_or_default())
                }
            }
        }
        @if app.identity.verifier.embedded().is_some() {
            form method="post" {
                label {
                    "Name"
                    input name="name" value=(anonymous.field("name")) autocomplete="username"
                        autocapitalize="none" required autofocus;
                }
                label { "Password" input name="password" type="password" autocomplete="current-password" required; }
                (code_input("Authenticator code, if you have one", false))
                button.primary { "Sign in" }
            }
            @if passkeys::site(&app.identity).is_ok() {
                form method="post" {
                    input type="hidden" name="with" value="passkey";
                    (super::passkeys::prompt(anonymous, Purpose::SignIn, ""))
                    div.buttons { button { "Use a passkey" } }
                }
            }
            p.hint { "No account yet? Ask an administrator for a link." }
        } @else if app.identity.providers.is_empty() {
            p { "Nobody can sign in here yet: no issuer in the configuration has a " code { "sign_in" } " table." }
        }
    };
    card("Sign in", anonymous.refusal.as_ref(), content)
}

/// The secret that the sign-in page gave to this browser.
pub fn browser_key(anonymous: &AnonymousRequest) -> Result<String, Reason> {
    let key = anonymous.cookie(BROWSER_COOKIE);
    key.filter(|key| !key.is_empty())
        .ok_or_else(|| Code::ProofInvalid.because("Allow cookies, and load the page again."))
}

async fn check_credentials(anonymous: &AnonymousRequest) -> Result<SecretString, Reason> {
    let identity = &anonymous.app().identity;
    if anonymous.field("with") == "passkey" {
        let answer = anonymous.field("passkey");
        return passkeys::sign_in(identity, &browser_key(anonymous)?, answer).await;
    }
    let sent = PasswordForm {
        name: anonymous.field("name").to_owned(),
        password: anonymous.secret("password"),
        code: anonymous.secret("totp"),
        device_cookie: anonymous.cookie(DEVICE_COOKIE).unwrap_or_default(),
        browser_key: browser_key(anonymous).ok(),
    };
    password::sign_in(identity, sent).await
}

pub async fn act(mut anonymous: AnonymousRequest) -> Page {
    match check_credentials(&anonymous).await {
        Ok(token) => start_session(&anonymous, &token, anonymous.parameter("next")).await,
        Err(reason) => {
            anonymous.refusal = Some(reason);
            Ok(form(&anonymous))
        }
    }
}

fn provider_failed(error: anyhow::Error) -> Reason {
    Code::ProofInvalid.because(format!("Signing in at the provider failed: {error}."))
}

pub async fn to_provider(anonymous: AnonymousRequest) -> Page {
    // The provider returns to `public_url`, so the cookie must be set under that host name.
    if anonymous.is_at_other_spelling() {
        let here = anonymous.app().identity.link(anonymous.current_url());
        return Ok(Redirect::to(&here).into_response());
    }
    let provider = anonymous
        .app()
        .identity
        .providers
        .iter()
        .find(|provider| provider.issuer == anonymous.parameter("issuer"));
    let provider = provider.ok_or_else(|| Code::NotFound.because("There is no such provider."))?;
    let next = safe_redirect(anonymous.parameter("next")).to_owned();
    let (url, pending) = provider
        .begin_sign_in(&anonymous.app().identity, next)
        .await
        .map_err(provider_failed)?;
    let encoded = BASE64_URL_SAFE_NO_PAD.encode(serde_json::json!(pending).to_string());
    Ok((
        [anonymous.set_cookie(PENDING_COOKIE, &encoded)],
        Redirect::to(url.as_str()),
    )
        .into_response())
}

pub async fn from_provider(anonymous: AnonymousRequest) -> Page {
    let encoded = anonymous
        .cookie(PENDING_COOKIE)
        .and_then(|encoded| BASE64_URL_SAFE_NO_PAD.decode(encoded).ok());
    let pending =
        encoded.and_then(|encoded| serde_json::from_slice::<PendingSignIn>(&encoded).ok());
    let response = serde_urlencoded::from_str(anonymous.uri.query().unwrap_or_default()).ok();
    let (pending, response) = pending
        .zip(response)
        .ok_or_else(|| Code::ProofInvalid.because("This browser started no sign-in."))?;
    let token = oidc::complete_sign_in(&anonymous.app().identity, &pending, response)
        .await
        .map_err(provider_failed)?;
    start_session(&anonymous, &token, &pending.next).await
}

/// A GET does not consume the link, so a chat program's link preview cannot.
pub async fn welcome(anonymous: AnonymousRequest) -> Page {
    let link = links::find_unused(&anonymous.app().identity, anonymous.parameter("link")).await?;
    let content = html! {
        form method="post" {
            @if link.enrols {
                p { "Choose a password of at least " (MIN_PASSWORD_CHARS) " characters." }
                label { "Name" input value=(link.person) autocomplete="username" readonly; }
                (new_password_inputs("Password", true))
            } @else {
                p { "This link signs you in as " strong { (text(&link.person)) } ", once." }
            }
            button.primary { "Continue" }
        }
    };
    Ok(card("Welcome", anonymous.refusal.as_ref(), content))
}

pub fn new_password_inputs(label: &str, has_focus: bool) -> Markup {
    html! {
        label {
            (label)
            input name="password" type="password" autocomplete="new-password"
                minlength=(MIN_PASSWORD_CHARS) required autofocus[has_focus];
        }
        label { (label) " again" input name="again" type="password" autocomplete="new-password" required; }
    }
}

/// What was typed into [`new_password_inputs`].
pub fn new_password(anonymous: &AnonymousRequest) -> Result<SecretString, Reason> {
    let password = anonymous.secret("password");
    if anonymous.secret("again").expose_secret() != password.expose_secret() {
        return Err(Code::InvalidRequest.because("The two passwords differ."));
    }
    Ok(password)
}

pub async fn enter(mut anonymous: AnonymousRequest) -> Page {
    let entered = match new_password(&anonymous) {
        Err(reason) => Err(reason),
        Ok(password) => {
            links::redeem(
                &anonymous.app().identity,
                anonymous.parameter("link"),
                password,
            )
            .await
        }
    };
    match entered {
        Ok(token) => {
            let needs_a_factor = !anonymous
                .app()
                .identity
                .proof_rules
                .takes(ProofMethod::SignIn);
            start_session(
                &anonymous,
                &token,
                if needs_a_factor {
                    "/console/account"
                } else {
                    HOME
                },
            )
            .await
        }
        Err(reason) => {
            anonymous.refusal = Some(reason);
            welcome(anonymous).await
        }
    }
}

pub async fn sign_out(request: AuthenticatedRequest) -> Page {
    sign_in::end(
        &request.app().identity,
        &request.cookie(SIGN_IN_COOKIE).unwrap_or_default(),
    )
    .await?;
    Ok(([request.set_cookie(SIGN_IN_COOKIE, "")], Redirect::to(PATH)).into_response())
}
