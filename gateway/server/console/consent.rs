//! The page on which a person lets a client act for them, or signs the command line in.

use axum::response::{IntoResponse, Redirect, Response};
use http::{HeaderValue, header};
use maud::{Markup, html};
use serde_json::json;

use super::layout::{Problem, card};
use super::parts::text;
use super::request::{AnonymousRequest, AuthenticatedRequest, SIGN_IN_COOKIE};
use super::{CONTENT_POLICY, passkeys, scopes, sign_in};
use crate::base::outbound::is_loopback;
use crate::identity::oauth::OAuthError;
use crate::identity::oauth::authorization::{Authorization, AuthorizationRequest};
use crate::identity::oauth::clients::ClientKind;
use crate::identity::people::passkeys::webauthn::Purpose;
use crate::identity::people::prove;
use crate::identity::people::sign_in::{SignedIn, end_after, ended_by};
use crate::ledger::StoreError;
use crate::model::proof::ProofMethod;
use crate::model::reason::Code;

/// Shows an OAuth error as a page. Redirecting errors to the client would make this an open
/// redirector.
fn error_page(OAuthError(code, description): OAuthError) -> Response {
    Problem::from(Code::InvalidRequest.because(format!(
        "The client's request is not valid ({code}). {description}"
    )))
    .into_response()
}

async fn checked(
    anonymous: AnonymousRequest,
) -> Result<(AuthenticatedRequest, Authorization), Response> {
    let app = anonymous.app().clone();
    let parsed =
        AuthorizationRequest::parse(&app.identity, anonymous.uri.query().unwrap_or_default())
            .map_err(error_page)?;
    // Require a session before fetching a client's metadata, so that anonymous requests cannot
    // cause outbound requests.
    let (request, authorization) = if parsed.needs_a_fetch() {
        (
            anonymous.signed_in().await?,
            parsed
                .with_client(&app.identity)
                .await
                .map_err(error_page)?,
        )
    } else {
        let authorization = parsed
            .with_client(&app.identity)
            .await
            .map_err(error_page)?;
        (anonymous.signed_in().await?, authorization)
    };
    if authorization.is_for_command_line() && !request.signed_in.is_fresh(app.ledger.clock.now()) {
        return Err(
            Redirect::to(&sign_in::url_returning_to(request.current_url())).into_response(),
        );
    }
    Ok((request, authorization))
}

pub async fn show(anonymous: AnonymousRequest) -> Result<Response, Response> {
    let (request, authorization) = checked(anonymous).await?;
    let mut response = match authorization.is_for_command_line() {
        true => card(
            "Sign in the command line",
            None,
            request.form("consent", for_command_line(&request)),
        ),
        false => card(
            "Connect a client",
            None,
            request.form("consent", for_client(&request, &authorization)),
        ),
    };
    // Browsers also apply `form-action` to the redirect that follows a form, so allow the client's
    // scheme.
    let policy = HeaderValue::try_from(format!(
        "{CONTENT_POLICY} {}:",
        authorization.redirect.scheme()
    ));
    response
        .headers_mut()
        .extend(policy.map(|policy| (header::CONTENT_SECURITY_POLICY, policy)));
    Ok(response)
}

fn for_command_line(request: &AuthenticatedRequest) -> Markup {
    html! {
        p {
            "A program on this computer would act as " strong { (request.name(&request.admin.person.id)) }
            " for eight hours, with all that you may do here."
        }
        p.alert.warn {
            "Go on only if you have just typed " code { "lango login" }
            " yourself. No agent or MCP client ever needs this."
        }
        @if request.signed_in.person.factors(&request.app().identity.proof_rules).contains(&ProofMethod::Passkey) {
            (passkeys::prompt(request, Purpose::Proof, "Your passkey is then its proof for ten minutes, for all but approving payments."))
        }
        (buttons("I typed it: sign in", true))
    }
}

fn for_client(request: &AuthenticatedRequest, authorization: &Authorization) -> Markup {
    let client = &authorization.client;
    let redirect = &authorization.redirect;
    let offer = authorization.grantable_scopes(&request.signed_in.person);
    html! {
        p { strong { (text(&client.name)) } " asks to act as " strong { (request.name(&request.admin.person.id)) } "." }
        p.hint {
            @match &client.kind {
                ClientKind::Added(_) => "An administrator added this client.",
                ClientKind::Published(host) => { "It is published by " strong { (text(host)) } "." },
                ClientKind::SelfRegistered | ClientKind::CommandLine => "It chose that name itself, and nobody has checked it.",
            }
            " Its access goes to "
            strong {
                @if is_loopback(redirect) { "a program on this computer" }
                @else if redirect.scheme() == "https" { (text(redirect.host_str().unwrap_or_default())) }
                @else { "the application that opens " (text(redirect.scheme())) ": links" }
            }
            "."
        }
        @if offer.is_empty() { p.alert.warn { "You have none of the scopes that it asks for to give." } } @else {
            fieldset {
                legend { "Let it" }
                @for name in &offer {
                    label.choice {
                        input type="checkbox" name="grant" value=(name) checked;
                        span { (scopes::meaning(name)) " " code { (name) } }
                    }
                }
            }
            p.hint {
                "Its calls count as yours, so someone else approves them. You can disconnect it under your account."
            }
        }
        @if client_could_read_cookie(request, authorization) {
            p.hint { "It runs beside the gateway, so answering also signs you out of the console." }
        }
        (buttons("Allow", !offer.is_empty()))
    }
}

fn buttons(label: &str, can_allow: bool) -> Markup {
    html! {
        div.buttons {
            button.primary name="answer" value="allow" disabled[!can_allow] { (label) }
            button name="answer" value="deny" formnovalidate { "Cancel" }
        }
    }
}

/// Whether the client could receive the session cookie, in which case consent ends the session.
///
/// Cookies ignore ports, so the browser would send the cookie to a client on the gateway's host.
/// The demo's guest is exempt: a guest cannot sign in again, and has only simulated money.
fn client_could_read_cookie(request: &AuthenticatedRequest, authorization: &Authorization) -> bool {
    let own = &request.app().identity.public_url;
    let is_same_host = authorization.redirect.host() == own.host()
        || (is_loopback(own) && is_loopback(&authorization.redirect));
    is_same_host && !authorization.is_for_command_line() && request.signed_in.person.has_enrolled()
}

pub async fn act(anonymous: AnonymousRequest) -> Result<Response, Response> {
    let (app, uri) = (anonymous.app().clone(), anonymous.uri.clone());
    let ticked = (anonymous.field("answer") == "allow").then(|| anonymous.all("grant").join(" "));
    let form = json!([
        anonymous.current_url(),
        anonymous.field("form_token"),
        anonymous.field(sign_in::ORIGIN_KEY_FIELD),
        ticked
    ])
    .to_string();
    let cookie_removal = [anonymous.set_cookie(SIGN_IN_COOKIE, "")];
    let answer = async |authorization: &Authorization, signed_in: &SignedIn| {
        let next = match &ticked {
            Some(ticked) => authorization
                .allow(&app.identity, signed_in, ticked)
                .await
                .map_err(error_page)?,
            None => authorization.deny(&app.identity),
        };
        Ok::<_, Response>(Redirect::to(next.as_str()))
    };
    let (mut request, authorization) = match checked(anonymous).await {
        Ok(checked) => checked,
        // On a double submission, the first request may have ended the session. The browser shows
        // only the second response, so answer again using the session that this same form ended.
        Err(refusal) => {
            let Some(signed_in) = ended_by(&app.identity, &form).await.map_err(store_failed)?
            else {
                return Err(refusal);
            };
            let parsed =
                AuthorizationRequest::parse(&app.identity, uri.query().unwrap_or_default())
                    .map_err(error_page)?;
            let authorization = parsed
                .with_client(&app.identity)
                .await
                .map_err(error_page)?;
            return Ok((cookie_removal, answer(&authorization, &signed_in).await?).into_response());
        }
    };
    if request.filled("passkey").is_some() {
        let proven = prove(&app.identity, &request.admin.person, request.offered()).await;
        let proven = proven.map_err(|reason| Problem::from(reason).into_response())?;
        request.signed_in.proof = Some(proven.proof);
    }
    let redirect = answer(&authorization, &request.signed_in).await?;
    if !client_could_read_cookie(&request, &authorization) {
        return Ok(redirect.into_response());
    }
    end_after(&app.identity, &request.signed_in, &form)
        .await
        .map_err(store_failed)?;
    Ok((cookie_removal, redirect).into_response())
}

fn store_failed(error: StoreError) -> Response {
    Problem::from(error).into_response()
}
