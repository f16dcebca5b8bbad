//! The ways in and out: a password, an outside provider, or a one-time link.

use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use maud::html;
use secrecy::{ExposeSecret, SecretString};

use super::HOME;
use super::layout::{Page, card};
use super::parts::{code_input, text};
use super::request::{AnonymousRequest, AuthenticatedRequest, SIGN_IN_COOKIE};
use crate::base::secret;
use crate::identity::people::oidc::{self, PendingSignIn};
use crate::identity::people::password::{self, PasswordForm};
use crate::identity::people::{MIN_PASSWORD_CHARS, links, sign_in};
use crate::model::proof::ProofMethod;
use crate::model::reason::{Code, Reason};

pub const PATH: &str = "/console/sign-in";
/// Added to each form by the script, over plain http.
pub const ORIGIN_KEY_FIELD: &str = "origin_key";
const MARK_COOKIE: &str = "lango-mark";
/// Tells a browser that sends its sign-in form twice from another that replays it.
const BROWSER_COOKIE: &str = "lango-browser";
const JOURNEY_COOKIE: &str = "lango-journey";

fn with_query(path: &str, pairs: &[(&str, &str)]) -> String {
    format!(
        "{path}?{}",
        url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(pairs)
            .finish()
    )
}

/// The sign-in page, leading on to `next`.
pub fn then_to(next: &str) -> String {
    with_query(PATH, &[("next", next)])
}

/// Only ever a page of the console.
fn within_console(next: &str) -> &str {
    let is_plain =
        next.bytes().all(|byte| byte.is_ascii_graphic()) && !next.starts_with("/console/sign-");
    if is_plain && next.starts_with("/console/") {
        next
    } else {
        HOME
    }
}

/// Ends any sign-in that the browser had, which would otherwise outlive its cookie.
async fn let_in(anonymous: &AnonymousRequest, token: &SecretString, next: &str) -> Page {
    if let Some(old) = anonymous.cookie(SIGN_IN_COOKIE) {
        sign_in::end(&anonymous.context().identity, &old).await?;
    }
    if let Some(key) = anonymous.filled(ORIGIN_KEY_FIELD) {
        sign_in::bind_to_origin(&anonymous.context().identity, token.expose_secret(), key).await?;
    }
    let mark = sign_in::find(&anonymous.context().identity, token.expose_secret())
        .await?
        .map(|it| it.person.device_cookie())
        .unwrap_or_default();
    let cookies = [
        anonymous.set_cookie(SIGN_IN_COOKIE, token.expose_secret()),
        anonymous.set_lasting_cookie(MARK_COOKIE, &mark),
        anonymous.set_cookie(JOURNEY_COOKIE, ""),
    ];
    Ok((AppendHeaders(cookies), Redirect::to(within_console(next))).into_response())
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
    let context = anonymous.context();
    let content = html! {
        @for provider in &context.identity.providers {
            @let query = [("issuer", provider.issuer.as_str()), ("next", anonymous.parameter("next"))];
            @let start = with_query("/console/sign-in/provider", &query);
            p {
                a.button.primary href=(start) {
                    "Sign in with " (provider.issuer.split('/').nth(2).unwrap_or_default())
                }
            }
        }
        @if context.identity.verifier.embedded().is_some() {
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
            p.hint { "No account yet? Ask an administrator for a link." }
        } @else if context.identity.providers.is_empty() {
            p { "Nobody can sign in here yet: no issuer in the configuration has a " code { "sign_in" } " table." }
        }
    };
    card("Sign in", anonymous.refusal.as_ref(), content)
}

pub async fn with_password(mut anonymous: AnonymousRequest) -> Page {
    let sent = PasswordForm {
        name: anonymous.field("name").to_owned(),
        password: anonymous.secret("password"),
        code: anonymous.secret("totp"),
        device_cookie: anonymous.cookie(MARK_COOKIE).unwrap_or_default(),
        browser_key: anonymous
            .cookie(BROWSER_COOKIE)
            .filter(|key| !key.is_empty()),
    };
    match password::sign_in(&anonymous.context().identity, sent).await {
        Ok(token) => let_in(&anonymous, &token, anonymous.parameter("next")).await,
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
    let provider = anonymous
        .context()
        .identity
        .providers
        .iter()
        .find(|provider| provider.issuer == anonymous.parameter("issuer"));
    let provider = provider.ok_or_else(|| Code::NotFound.because("There is no such provider."))?;
    let next = within_console(anonymous.parameter("next")).to_owned();
    let (url, journey) = provider
        .begin_sign_in(&anonymous.context().identity, next)
        .await
        .map_err(provider_failed)?;
    let kept = BASE64_URL_SAFE_NO_PAD.encode(serde_json::json!(journey).to_string());
    Ok((
        [anonymous.set_cookie(JOURNEY_COOKIE, &kept)],
        Redirect::to(url.as_str()),
    )
        .into_response())
}

pub async fn from_provider(anonymous: AnonymousRequest) -> Page {
    let kept = anonymous
        .cookie(JOURNEY_COOKIE)
        .and_then(|kept| BASE64_URL_SAFE_NO_PAD.decode(kept).ok());
    let journey = kept.and_then(|kept| serde_json::from_slice::<PendingSignIn>(&kept).ok());
    let back = serde_urlencoded::from_str(anonymous.uri.query().unwrap_or_default()).ok();
    let (journey, back) = journey
        .zip(back)
        .ok_or_else(|| Code::ProofInvalid.because("This browser started no sign-in."))?;
    let token = oidc::complete_sign_in(&anonymous.context().identity, &journey, back)
        .await
        .map_err(provider_failed)?;
    let_in(&anonymous, &token, &journey.next).await
}

/// Looking does not use the link up, so a chat program's preview cannot.
pub async fn welcome(anonymous: AnonymousRequest) -> Page {
    let link =
        links::find_unused(&anonymous.context().identity, anonymous.parameter("link")).await?;
    let content = html! {
        form method="post" {
            @if link.enrols {
                p { "Choose a password of at least " (MIN_PASSWORD_CHARS) " characters." }
                label { "Name" input value=(link.person) autocomplete="username" readonly; }
                label {
                    "Password"
                    input name="password" type="password" autocomplete="new-password"
                        minlength=(MIN_PASSWORD_CHARS) required autofocus;
                }
                label { "Password again" input name="again" type="password" autocomplete="new-password" required; }
            } @else {
                p { "This link signs you in as " strong { (text(&link.person)) } ", once." }
            }
            button.primary { "Continue" }
        }
    };
    Ok(card("Welcome", anonymous.refusal.as_ref(), content))
}

pub async fn enter(mut anonymous: AnonymousRequest) -> Page {
    let entered = match anonymous.secret("password") {
        password if anonymous.secret("again").expose_secret() != password.expose_secret() => {
            Err(Code::InvalidRequest.because("The two passwords differ."))
        }
        password => {
            links::redeem(
                &anonymous.context().identity,
                anonymous.parameter("link"),
                password,
            )
            .await
        }
    };
    match entered {
        Ok(token) => {
            let needs_a_factor = !anonymous
                .context()
                .identity
                .proof_rules
                .takes(ProofMethod::SignIn);
            let_in(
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
        &request.context().identity,
        &request.cookie(SIGN_IN_COOKIE).unwrap_or_default(),
    )
    .await?;
    Ok(([request.set_cookie(SIGN_IN_COOKIE, "")], Redirect::to(PATH)).into_response())
}
