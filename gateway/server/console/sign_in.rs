//! The ways in and out: a password, an outside provider, or a one-time link.

use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use maud::html;
use secrecy::{ExposeSecret, SecretString};

use super::HOME;
use super::layout::{Page, card};
use super::parts::{code_input, text};
use super::request::{Knock, SIGN_IN_COOKIE, Visit};
use crate::base::secret;
use crate::identity::people::oidc::{self, Journey};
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
    format!("{path}?{}", url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
}

/// The sign-in page, leading on to `next`.
pub fn then_to(next: &str) -> String {
    with_query(PATH, &[("next", next)])
}

/// Only ever a page of the console.
fn within_console(next: &str) -> &str {
    let is_plain = next.bytes().all(|byte| byte.is_ascii_graphic()) && !next.starts_with("/console/sign-");
    if is_plain && next.starts_with("/console/") { next } else { HOME }
}

/// Ends any sign-in that the browser had, which would otherwise outlive its cookie.
async fn let_in(knock: &Knock, token: &SecretString, next: &str) -> Page {
    if let Some(old) = knock.cookie(SIGN_IN_COOKIE) {
        sign_in::end(&knock.context().identity, &old).await?;
    }
    if let Some(key) = knock.filled(ORIGIN_KEY_FIELD) {
        sign_in::bind_to_origin(&knock.context().identity, token.expose_secret(), key).await?;
    }
    let mark =
        sign_in::find(&knock.context().identity, token.expose_secret()).await?.map(|it| it.person.mark()).unwrap_or_default();
    let cookies = [
        knock.set_cookie(SIGN_IN_COOKIE, token.expose_secret()),
        knock.set_lasting_cookie(MARK_COOKIE, &mark),
        knock.set_cookie(JOURNEY_COOKIE, ""),
    ];
    Ok((AppendHeaders(cookies), Redirect::to(within_console(next))).into_response())
}

pub async fn show(knock: Knock) -> Response {
    let key = knock.cookie(BROWSER_COOKIE).unwrap_or_else(|| secret::new("").0.expose_secret().to_owned());
    ([knock.set_cookie(BROWSER_COOKIE, &key)], form(&knock)).into_response()
}

fn form(knock: &Knock) -> Response {
    let context = knock.context();
    let content = html! {
        @for provider in &context.identity.providers {
            @let query = [("issuer", provider.issuer.as_str()), ("next", knock.parameter("next"))];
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
                    input name="name" value=(knock.field("name")) autocomplete="username"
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
    card("Sign in", knock.refusal.as_ref(), content)
}

pub async fn with_password(mut knock: Knock) -> Page {
    let sent = PasswordForm {
        name: knock.field("name").to_owned(),
        password: knock.secret("password"),
        code: knock.secret("totp"),
        mark: knock.cookie(MARK_COOKIE).unwrap_or_default(),
        browser_key: knock.cookie(BROWSER_COOKIE).filter(|key| !key.is_empty()),
    };
    match password::sign_in(&knock.context().identity, sent).await {
        Ok(token) => let_in(&knock, &token, knock.parameter("next")).await,
        Err(reason) => {
            knock.refusal = Some(reason);
            Ok(form(&knock))
        }
    }
}

fn provider_failed(error: anyhow::Error) -> Reason {
    Code::ProofInvalid.because(format!("Signing in at the provider failed: {error}."))
}

pub async fn to_provider(knock: Knock) -> Page {
    let provider = knock.context().identity.providers.iter().find(|provider| provider.issuer == knock.parameter("issuer"));
    let provider = provider.ok_or_else(|| Code::NotFound.because("There is no such provider."))?;
    let next = within_console(knock.parameter("next")).to_owned();
    let (url, journey) = provider.set_out(&knock.context().identity, next).await.map_err(provider_failed)?;
    let kept = BASE64_URL_SAFE_NO_PAD.encode(serde_json::json!(journey).to_string());
    Ok(([knock.set_cookie(JOURNEY_COOKIE, &kept)], Redirect::to(url.as_str())).into_response())
}

pub async fn from_provider(knock: Knock) -> Page {
    let kept = knock.cookie(JOURNEY_COOKIE).and_then(|kept| BASE64_URL_SAFE_NO_PAD.decode(kept).ok());
    let journey = kept.and_then(|kept| serde_json::from_slice::<Journey>(&kept).ok());
    let back = serde_urlencoded::from_str(knock.uri.query().unwrap_or_default()).ok();
    let (journey, back) =
        journey.zip(back).ok_or_else(|| Code::ProofInvalid.because("This browser started no sign-in."))?;
    let token = oidc::arrive(&knock.context().identity, &journey, back).await.map_err(provider_failed)?;
    let_in(&knock, &token, &journey.next).await
}

/// Looking does not use the link up, so a chat program's preview cannot.
pub async fn welcome(knock: Knock) -> Page {
    let link = links::find_unused(&knock.context().identity, knock.parameter("link")).await?;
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
    Ok(card("Welcome", knock.refusal.as_ref(), content))
}

pub async fn enter(mut knock: Knock) -> Page {
    let entered = match knock.secret("password") {
        password if knock.secret("again").expose_secret() != password.expose_secret() => {
            Err(Code::InvalidRequest.because("The two passwords differ."))
        }
        password => links::enter(&knock.context().identity, knock.parameter("link"), password).await,
    };
    match entered {
        Ok(token) => {
            let needs_a_factor = !knock.context().identity.proof_rules.takes(ProofMethod::SignIn);
            let_in(&knock, &token, if needs_a_factor { "/console/account" } else { HOME }).await
        }
        Err(reason) => {
            knock.refusal = Some(reason);
            welcome(knock).await
        }
    }
}

pub async fn sign_out(visit: Visit) -> Page {
    sign_in::end(&visit.context().identity, &visit.cookie(SIGN_IN_COOKIE).unwrap_or_default()).await?;
    Ok(([visit.set_cookie(SIGN_IN_COOKIE, "")], Redirect::to(PATH)).into_response())
}
