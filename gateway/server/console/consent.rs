//! The page on which a person lets a client act for them, or signs the command line in.

use axum::response::{IntoResponse, Redirect, Response};
use http::{HeaderValue, header};
use maud::{Markup, html};
use serde_json::json;

use super::layout::{Problem, card};
use super::parts::text;
use super::request::{AnonymousRequest, AuthenticatedRequest, SIGN_IN_COOKIE};
use super::{CONTENT_POLICY, sign_in};
use crate::base::outbound::is_loopback;
use crate::identity::oauth::OAuthError;
use crate::identity::oauth::authorization::{Authorization, AuthorizationRequest};
use crate::identity::oauth::clients::ClientKind;
use crate::identity::people::sign_in::{SignedIn, end_after, ended_by};
use crate::ledger::StoreError;
use crate::model::reason::Code;
use crate::model::scope;

/// Errors are shown here and never sent on, or anyone could use this page to redirect people.
fn shown(OAuthError(code, description): OAuthError) -> Response {
    Problem::from(Code::InvalidRequest.because(format!(
        "The client's request is not valid ({code}). {description}"
    )))
    .into_response()
}

async fn checked(
    anonymous: AnonymousRequest,
) -> Result<(AuthenticatedRequest, Authorization), Response> {
    let context = anonymous.context().clone();
    let asked =
        AuthorizationRequest::parse(&context.identity, anonymous.uri.query().unwrap_or_default())
            .map_err(shown)?;
    // Only someone who is signed in can make the gateway fetch.
    let (request, authorization) = if asked.needs_a_fetch() {
        (
            anonymous.signed_in().await?,
            asked.with_client(&context.identity).await.map_err(shown)?,
        )
    } else {
        let authorization = asked.with_client(&context.identity).await.map_err(shown)?;
        (anonymous.signed_in().await?, authorization)
    };
    if authorization.is_for_command_line()
        && !request.signed_in.is_fresh(context.ledger.clock.now())
    {
        return Err(Redirect::to(&sign_in::then_to(request.here())).into_response());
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
    // Browsers apply `form-action` to where a form's answer redirects.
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
            "A program on this computer would act as " strong { (text(&request.admin.person.id)) }
            " for eight hours, with all that you may do here."
        }
        p.alert.warn {
            "Go on only if you have just typed " code { "lango login" }
            " yourself. No agent or MCP client ever needs this."
        }
        (buttons("I typed it: sign in", true))
    }
}

fn for_client(request: &AuthenticatedRequest, authorization: &Authorization) -> Markup {
    let (client, redirect, offer) = (
        &authorization.client,
        &authorization.redirect,
        authorization.grantable_scopes(&request.signed_in.person),
    );
    let meaning = |name: &str| match name {
        scope::STATUS => "See balances and the status of payments",
        scope::QUOTE => "Ask for quotes",
        scope::EXECUTE => "Ask to move money, under this gateway's rules, budgets and approvals",
        _ => "Use the tools that take this scope",
    };
    html! {
        p { strong { (text(&client.name)) } " asks to act as " strong { (text(&request.admin.person.id)) } "." }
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
                        span { (meaning(name)) " " code { (name) } }
                    }
                }
            }
            p.hint {
                "Its calls count as yours, so someone else approves them. You can disconnect it under your account."
            }
        }
        @if would_get_the_cookie(request, authorization) {
            p.hint { "It runs beside the gateway, so answering also signs you out of the console." }
        }
        (buttons("Allow", !offer.is_empty()))
    }
}

fn buttons(label: &str, can_allow: bool) -> Markup {
    html! {
        div.buttons {
            button.primary name="answer" value="allow" disabled[!can_allow] { (label) }
            button name="answer" value="deny" { "Cancel" }
        }
    }
}

/// Cookies ignore ports, so a client on the gateway's own host could have the browser bring it the
/// sign-in. The demo's guest, who could not sign in again, has only simulated money to lose.
fn would_get_the_cookie(request: &AuthenticatedRequest, authorization: &Authorization) -> bool {
    let own = &request.context().identity.public_url;
    let is_beside = authorization.redirect.host() == own.host()
        || (is_loopback(own) && is_loopback(&authorization.redirect));
    is_beside && !authorization.is_for_command_line() && request.signed_in.person.has_enrolled()
}

pub async fn act(anonymous: AnonymousRequest) -> Result<Response, Response> {
    let (context, uri) = (anonymous.context().clone(), anonymous.uri.clone());
    let ticked = (anonymous.field("answer") == "allow").then(|| anonymous.all("grant").join(" "));
    let form = json!([
        anonymous.here(),
        anonymous.field("form_token"),
        anonymous.field(sign_in::ORIGIN_KEY_FIELD),
        ticked
    ])
    .to_string();
    let cookie_removal = [anonymous.set_cookie(SIGN_IN_COOKIE, "")];
    let answer = async |authorization: &Authorization, signed_in: &SignedIn| {
        let next = match &ticked {
            Some(ticked) => authorization
                .allow(&context.identity, signed_in, ticked)
                .await
                .map_err(shown)?,
            None => authorization.deny(&context.identity),
        };
        Ok::<_, Response>(Redirect::to(next.as_str()))
    };
    let (request, authorization) = match checked(anonymous).await {
        Ok(checked) => checked,
        // The first of two taps may have ended the sign-in, and the browser shows only the second answer.
        Err(refusal) => {
            let Some(signed_in) = ended_by(&context.identity, &form)
                .await
                .map_err(store_failed)?
            else {
                return Err(refusal);
            };
            let asked =
                AuthorizationRequest::parse(&context.identity, uri.query().unwrap_or_default())
                    .map_err(shown)?;
            let authorization = asked.with_client(&context.identity).await.map_err(shown)?;
            return Ok((cookie_removal, answer(&authorization, &signed_in).await?).into_response());
        }
    };
    let redirect = answer(&authorization, &request.signed_in).await?;
    if !would_get_the_cookie(&request, &authorization) {
        return Ok(redirect.into_response());
    }
    end_after(&context.identity, &request.signed_in, &form)
        .await
        .map_err(store_failed)?;
    Ok((cookie_removal, redirect).into_response())
}

fn store_failed(error: StoreError) -> Response {
    Problem::from(error).into_response()
}
