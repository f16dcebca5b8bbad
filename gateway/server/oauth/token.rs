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
    identity: &IdentityContext,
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
                .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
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
    let client = clients::find_added(identity, &form.client_id).await?;
    let expected = client
        .as_ref()
        .and_then(|client| client.secret_digest.as_ref());
    if expected.is_some_and(|expected| *expected != digest([&form.client_secret])) {
        return Err(wrong_client(identity));
    }
    Ok((form, client))
}

fn wrong_client(identity: &IdentityContext) -> OAuthError {
    identity.ledger.tally.count("CLIENT_UNAUTHENTICATED", None);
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

/// The granted scopes that were also requested. An empty request means all granted scopes.
fn narrowed(granted: &BTreeSet<String>, requested: &str) -> Result<Vec<String>, OAuthError> {
    let scopes = granted
        .iter()
        .filter(|name| requested.is_empty() || requested.split(' ').any(|wanted| wanted == *name));
    let scopes: Vec<String> = scopes.cloned().collect();
    if scopes.is_empty() {
        return Err(OAuthError::new(
            "invalid_scope",
            "None of those scopes was granted.",
        ));
    }
    Ok(scopes)
}

pub(super) async fn issue(
    State(identity): State<Arc<IdentityContext>>,
    request: Request,
) -> Result<Json<Value>, OAuthError> {
    let (form, client) = authenticated(&identity, request).await?;
    check_resource(&identity, form.resource.as_deref())?;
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
                .filter(|client| client.secret_digest.is_some())
                .ok_or_else(|| wrong_client(&identity))?;
            if !client.redirect_uris.is_empty() {
                return Err(OAuthError::new(
                    "unauthorized_client",
                    "This client acts only for people who connect it.",
                ));
            }
            let grant = identity
                .ledger
                .transact(move |_, tx, now| Grant::of_client(tx, &client, now))
                .await?;
            return access_token(
                &identity,
                &grant.ok_or_else(|| wrong_client(&identity))?,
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
    let requested = scope.clone();
    let redeemed = identity.ledger.transact(move |_, tx, now| {
        let Some(grant) =
            Grant::find_by_token(tx, &token, now)?.filter(|grant| grant.client_id == client_id)
        else {
            return Ok(Err(invalid_grant()));
        };
        // Check `scope` before redeeming the single-use token, or a typo would cost the client its
        // grant.
        if client_id != COMMAND_LINE
            && let Err(error) = narrowed(&grant.scopes, &requested)
        {
            return Ok(Err(error));
        }
        Ok(grant
            .redeem(tx, &token, presented, now)?
            .ok_or_else(invalid_grant))
    });
    match redeemed.await?? {
        (grant, _) if grant.client_id == COMMAND_LINE => {
            command_line_sign_in(&identity, grant).await
        }
        (grant, refresh_token) => access_token(&identity, &grant, &scope, Some(refresh_token)),
    }
}

fn access_token(
    identity: &IdentityContext,
    grant: &Grant,
    requested: &str,
    refresh: Option<SecretString>,
) -> Result<Json<Value>, OAuthError> {
    let scopes = narrowed(&grant.scopes, requested)?;
    let issuance = Issuance {
        grant: Some((grant.id, &grant.client_id)),
        on_behalf_of: grant.on_behalf_of.as_ref(),
        actor: grant.actor.as_ref(),
    };
    let names: Vec<&str> = scopes.iter().map(String::as_str).collect();
    let minted = (identity.verifier.embedded()).and_then(|issuer| {
        issuer
            .mint_with(
                grant.agent.as_str(),
                &names,
                identity.ledger.clock.now(),
                ACCESS_LIFETIME,
                issuance,
            )
            .ok()
    });
    let mut answer = bearer(&minted.ok_or_else(invalid_grant)?, ACCESS_LIFETIME);
    answer["scope"] = scopes.join(" ").into();
    if let Some(token) = refresh {
        answer["refresh_token"] = token.expose_secret().into();
    }
    Ok(Json(answer))
}

async fn command_line_sign_in(
    identity: &IdentityContext,
    grant: Grant,
) -> Result<Json<Value>, OAuthError> {
    let started = identity.ledger.transact(move |_, tx, now| {
        let is_active = Grant::find_active(tx, grant.id, now)?.is_some();
        let person = tx
            .get::<Person>(grant.agent.as_str(), now)?
            .filter(|_| is_active);
        tx.delete(&grant)?;
        person
            .zip(grant.times)
            .map(|(person, times)| {
                sign_in::start(tx, &person, "command line", times, grant.passkey_proof, now)
            })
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

/// RFC 7009. Revoking any token of a grant ends the grant, and a token that is not known is no
/// error.
pub(super) async fn revoke(
    State(identity): State<Arc<IdentityContext>>,
    request: Request,
) -> Result<(), OAuthError> {
    let (
        Form {
            token, client_id, ..
        },
        _,
    ) = authenticated(&identity, request).await?;
    if token.starts_with(sign_in::TOKEN_PREFIX) {
        return Ok(sign_in::end(&identity, &token).await?);
    }
    let named = identity
        .verifier
        .verify(&token, identity.ledger.clock.now())
        .await
        .ok()
        .and_then(|caller| caller.grant());
    let revoked = identity.ledger.transact(move |_, tx, now| {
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
