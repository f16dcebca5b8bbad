//! The token and revocation endpoints.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};

use super::body;
use crate::base::digest::digest;
use crate::identity::IdentityContext;
use crate::identity::oauth::clients::{self, COMMAND_LINE, Client};
use crate::identity::oauth::grants::{Grant, Presented};
use crate::identity::oauth::{OAuthError, check_resource};
use crate::identity::people::{Person, sign_in};
use crate::identity::tokens::Issuance;

const ACCESS_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Form {
    grant_type: String,
    client_id: String,
    client_secret: String,
    code: String,
    code_verifier: String,
    redirect_uri: Option<String>,
    refresh_token: String,
    scope: String,
    resource: Option<String>,
    token: String,
}

/// Reads the request, and checks the secret of a client that has one.
async fn authenticated(
    context: &IdentityContext,
    request: Request,
) -> Result<(Form, Option<Client>), OAuthError> {
    let basic = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| {
            let (_, encoded) = value
                .to_str()
                .ok()?
                .split_once(' ')
                .filter(|(it, _)| it.eq_ignore_ascii_case("basic"))?;
            let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
            let (id, secret) = decoded.rsplit_once(':')?;
            serde_urlencoded::from_str::<Form>(&format!("client_id={id}&client_secret={secret}"))
                .ok()
        });
    let form = serde_urlencoded::from_bytes::<Form>(&body(request).await?);
    let mut form = form.map_err(|error| OAuthError::new("invalid_request", error))?;
    if let Some(basic) = basic {
        (form.client_id, form.client_secret) = (basic.client_id, basic.client_secret);
    }
    let client = clients::find_added(context, &form.client_id).await?;
    let expected = client
        .as_ref()
        .and_then(|client| client.secret_digest.as_ref());
    if expected.is_some_and(|expected| *expected != digest([&form.client_secret])) {
        return Err(wrong_client(context));
    }
    Ok((form, client))
}

fn wrong_client(context: &IdentityContext) -> OAuthError {
    context.ledger.tally.count("CLIENT_UNAUTHENTICATED", None);
    OAuthError::new(
        "invalid_client",
        "The client is not known, or its secret is wrong.",
    )
}

fn invalid_grant() -> OAuthError {
    OAuthError::new(
        "invalid_grant",
        "The code or refresh token is wrong, spent, expired or revoked. Authorize again.",
    )
}

/// A client may ask for less than it was given, and never for more.
fn narrowed(granted: &BTreeSet<String>, asked: &str) -> Result<Vec<String>, OAuthError> {
    let scopes = granted
        .iter()
        .filter(|name| asked.is_empty() || asked.split(' ').any(|it| it == *name));
    let none = || OAuthError::new("invalid_scope", "None of those scopes was granted.");
    Some(scopes.cloned().collect::<Vec<_>>())
        .filter(|scopes| !scopes.is_empty())
        .ok_or_else(none)
}

pub(super) async fn issue(
    State(context): State<Arc<IdentityContext>>,
    request: Request,
) -> Result<Json<Value>, OAuthError> {
    let (form, client) = authenticated(&context, request).await?;
    check_resource(&context, form.resource.as_deref())?;
    let Form {
        client_id,
        scope,
        code_verifier: verifier,
        redirect_uri,
        ..
    } = form;
    let (token, presented) = match form.grant_type.as_str() {
        "authorization_code" => (
            form.code,
            Presented::Code {
                verifier,
                redirect_uri,
            },
        ),
        "refresh_token" => (form.refresh_token, Presented::RefreshToken),
        "client_credentials" => {
            let client = client
                .filter(|it| it.secret_digest.is_some())
                .ok_or_else(|| wrong_client(&context))?;
            if !client.redirect_uris.is_empty() {
                return Err(OAuthError::new(
                    "unauthorized_client",
                    "This client acts only for people who connect it.",
                ));
            }
            let grant = context
                .ledger
                .transact(move |_, tx, now| Grant::of_client(tx, &client, now))
                .await?;
            return access_token(
                &context,
                &grant.ok_or_else(|| wrong_client(&context))?,
                &scope,
                None,
            );
        }
        _ => {
            return Err(OAuthError::new(
                "unsupported_grant_type",
                "See grant_types_supported in the metadata.",
            ));
        }
    };
    let asked = scope.clone();
    let redeemed = context.ledger.transact(move |_, tx, now| {
        let Some(grant) =
            Grant::find_by_token(tx, &token, now)?.filter(|grant| grant.client_id == client_id)
        else {
            return Ok(Err(invalid_grant()));
        };
        // Before the token is spent, or a slip in `scope` would cost the client its grant.
        if let (Err(error), false) = (narrowed(&grant.scopes, &asked), client_id == COMMAND_LINE) {
            return Ok(Err(error));
        }
        Ok(grant
            .redeem(tx, &token, presented, now)?
            .ok_or_else(invalid_grant))
    });
    match redeemed.await?? {
        (grant, _) if grant.client_id == COMMAND_LINE => {
            command_line_sign_in(&context, grant).await
        }
        (grant, refresh_token) => access_token(&context, &grant, &scope, Some(refresh_token)),
    }
}

fn access_token(
    context: &IdentityContext,
    grant: &Grant,
    asked: &str,
    refresh: Option<SecretString>,
) -> Result<Json<Value>, OAuthError> {
    let scopes = narrowed(&grant.scopes, asked)?;
    let issuance = Issuance {
        grant: Some((grant.id, &grant.client_id)),
        on_behalf_of: grant.on_behalf_of.as_ref(),
        actor: grant.actor.as_ref(),
    };
    let names: Vec<&str> = scopes.iter().map(String::as_str).collect();
    let minted = (context.verifier.embedded()).and_then(|it| {
        it.mint_with(
            grant.agent.as_str(),
            &names,
            context.ledger.clock.now(),
            ACCESS_LIFETIME,
            issuance,
        )
        .ok()
    });
    let mut answer = bearer(&minted.ok_or_else(invalid_grant)?, ACCESS_LIFETIME);
    answer["scope"] = scopes.join(" ").into();
    refresh.inspect(|token| answer["refresh_token"] = token.expose_secret().into());
    Ok(Json(answer))
}

async fn command_line_sign_in(
    context: &IdentityContext,
    grant: Grant,
) -> Result<Json<Value>, OAuthError> {
    let started = context.ledger.transact(move |_, tx, now| {
        let stands = Grant::find_active(tx, grant.id, now)?.is_some();
        let person = tx
            .get::<Person>(grant.agent.as_str(), now)?
            .filter(|_| stands);
        tx.delete(&grant)?;
        person
            .zip(grant.times)
            .map(|(person, times)| sign_in::start(tx, &person, "command line", times, None, now))
            .transpose()
    });
    Ok(Json(bearer(
        &started.await?.ok_or_else(invalid_grant)?,
        sign_in::LIFETIME,
    )))
}

fn bearer(token: &SecretString, lifetime: Duration) -> Value {
    json!({ "access_token": token.expose_secret(), "token_type": "Bearer", "expires_in": lifetime.as_secs() })
}

/// RFC 7009. Revoking any token of a grant ends the grant, and a token that is not known is no error.
pub(super) async fn revoke(
    State(context): State<Arc<IdentityContext>>,
    request: Request,
) -> Result<(), OAuthError> {
    let (
        Form {
            token, client_id, ..
        },
        _,
    ) = authenticated(&context, request).await?;
    if token.starts_with(sign_in::TOKEN_PREFIX) {
        return Ok(sign_in::end(&context, &token).await?);
    }
    let named = context
        .verifier
        .verify(&token, context.ledger.clock.now())
        .await
        .ok()
        .and_then(|caller| caller.grant());
    let revoked = context.ledger.transact(move |_, tx, now| {
        let grant = match named {
            Some(id) => Grant::find_active(tx, id, now)?,
            None => Grant::find_by_token(tx, &token, now)?,
        };
        let own = grant.filter(|grant| grant.client_id == client_id);
        own.map_or(Ok(()), |grant| {
            grant.revoke(tx, &grant.agent, "by its client", now)
        })
    });
    Ok(revoked.await?)
}
