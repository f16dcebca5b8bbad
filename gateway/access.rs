//! Turns a bearer token into a caller, taking account of what the store knows: sign-ins,
//! revoked grants, and whether anyone has enrolled.

use std::sync::Arc;

use crate::auth::{Caller, TokenError, scope};
use crate::call::Context;
use crate::ledger::{StoreError, Stored};
use crate::oauth::grants::Grant;
use crate::people::{roster, sign_in};

impl From<StoreError> for TokenError {
    fn from(_: StoreError) -> Self {
        Self::StoreUnavailable
    }
}

pub async fn caller(context: &Context, token: &str) -> Result<Arc<Caller>, TokenError> {
    if token.starts_with(sign_in::TOKEN_PREFIX) {
        return Ok(sign_in::find(context, token).await?.ok_or(TokenError::SignedOut)?.caller());
    }
    let mut caller = context.verifier.verify(token, context.clock.now()).await?;
    if !is_still_granted(context, &caller).await? {
        return Err(TokenError::Revoked);
    }
    if caller.has_any(&scope::PEOPLE) && !is_a_person(context, &caller).await? {
        Arc::make_mut(&mut caller).scopes.retain(|held| !scope::PEOPLE.contains(&held.as_str()));
    }
    Ok(caller)
}

async fn is_a_person(context: &Context, caller: &Caller) -> Stored<bool> {
    match caller.id.issuer() {
        // Its token says that it is an agent, whatever scopes its issuer gave it.
        _ if caller.on_behalf_of.is_some() || caller.claims.contains_key("act") => Ok(false),
        // An issuer may list all of a person's permissions in the token of their MCP client.
        Some(_) => Ok(!caller.has_any(&scope::AGENT)),
        // Whoever can read the issuer's key can mint these, so they pass for people only until there are real ones.
        None if context.verifier.has_outside_issuers() => Ok(false),
        None => Ok(!context.transact(|_, tx, now| roster::anyone_has_enrolled(tx, now)).await?),
    }
}

/// True also for a token that no grant is behind.
pub async fn is_still_granted(context: &Context, caller: &Caller) -> Stored<bool> {
    let Some(id) = caller.grant() else { return Ok(true) };
    Ok(context.transact(move |_, tx, now| Grant::standing(tx, id, now)).await?.is_some())
}
