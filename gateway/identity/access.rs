//! Turns a bearer token into a caller, taking account of what the store knows: sign-ins,
//! revoked grants and agents, and whether anyone has enrolled.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde_json::json;

use super::IdentityContext;
use super::oauth::grants::Grant;
use super::people::{links, sign_in};
use super::tokens::{Revocation, SeenAgent, TokenError};
use crate::base::clock::after;
use crate::base::digest::digest;
use crate::ledger::{StoreError, Stored, Tx, Vote};
use crate::model::audit::{Event, Kind};
use crate::model::caller::{Caller, Identity};
use crate::model::scope;

/// How long a node may go without hearing of a revocation that another node made.
const REVOCATIONS_FRESH_FOR: Duration = Duration::from_secs(1);
const MAX_AGENTS_CACHED: usize = 10_000;

impl From<StoreError> for TokenError {
    fn from(_: StoreError) -> Self {
        Self::StoreUnavailable
    }
}

/// What this node knows of agents, so that a request with a known token needs no query.
#[derive(Clone)]
pub struct AgentCache {
    /// The agents, with their owners and aliases, that this node has listed in the store.
    recorded: Arc<Cache<String, ()>>,
    revoked: Arc<Mutex<Revoked>>,
}

#[derive(Default)]
struct Revoked {
    revocations: Vec<Revocation>,
    loaded_at: Timestamp,
}

impl Default for AgentCache {
    fn default() -> Self {
        Self {
            recorded: Arc::new(Cache::new(MAX_AGENTS_CACHED)),
            revoked: Arc::default(),
        }
    }
}

impl AgentCache {
    /// It is written inside the transaction, so that an older reading cannot replace a newer one.
    fn load(&self, tx: &mut dyn Tx, now: Timestamp) -> Stored<()> {
        let revocations = tx.all(now)?;
        let mut cached = self.revoked.lock();
        (cached.revocations, cached.loaded_at) = (revocations, now);
        Ok(())
    }

    fn is_revoked(&self, caller: &Caller, now: Timestamp) -> bool {
        self.revoked
            .lock()
            .revocations
            .iter()
            .any(|revocation| revocation.ends(caller, now))
    }
}

/// Runs before the first request. It also withdraws the approvals that the configuration no longer
/// accepts: removing an issuer or a method of proof must bind the calls that already wait.
pub async fn start(context: &Arc<IdentityContext>) -> Stored<()> {
    let own = context.clone();
    let started = context.ledger.transact(move |ledger, tx, now| {
        own.agent_cache.load(tx, now)?;
        let is_accepted =
            |vote: &Vote| own.verifier.trusts(&vote.by) && own.proof_rules.counts(vote.proof);
        ledger.withdraw_votes(tx, |_, vote| Ok(!is_accepted(vote)), now)
    });
    started.await
}

pub async fn caller(context: &IdentityContext, token: &str) -> Result<Arc<Caller>, TokenError> {
    if token.starts_with(sign_in::TOKEN_PREFIX) {
        let signed_in = sign_in::find(context, token)
            .await?
            .filter(|signed_in| signed_in.acts_with(""));
        return Ok(signed_in.ok_or(TokenError::SignedOut)?.caller());
    }
    let mut caller = context
        .verifier
        .verify(token, context.ledger.clock.now())
        .await?;
    let is_person = caller.has_any(&scope::PEOPLE) && is_a_person(context, &caller).await?;
    if !is_person && caller.has_any(&scope::PEOPLE) {
        Arc::make_mut(&mut caller)
            .scopes
            .retain(|held| !scope::PEOPLE.contains(&held.as_str()));
    }
    if !is_person {
        record_agent(context, &caller).await;
    } else if caller.aliases().next().is_some() {
        let person = caller.clone();
        context
            .ledger
            .transact(move |_, tx, now| person.record_aliases(tx, now))
            .await?;
    }
    if is_still_granted(context, &caller).await? {
        Ok(caller)
    } else {
        Err(TokenError::Revoked)
    }
}

async fn is_a_person(context: &IdentityContext, caller: &Caller) -> Stored<bool> {
    match caller.id.issuer() {
        // Its token says that it is an agent, whatever scopes its issuer gave it.
        _ if caller.on_behalf_of.is_some() || caller.claims.contains_key("act") => Ok(false),
        // An issuer may list all of a person's permissions in the token of their MCP client, or give them
        // to a program that signs in as itself. Such a program's token has no `auth_time`.
        Some(_) => Ok(!caller.has_any(&scope::AGENT)
            && caller.sign_in().is_some()
            && context.verifier.is_for_people(caller)),
        // Whoever can read the issuer's key can mint these, so they pass for people only until there are real ones.
        None if context.verifier.has_outside_issuers() => Ok(false),
        None => Ok(!context
            .ledger
            .transact(|_, tx, now| links::anyone_has_enrolled(tx, now))
            .await?),
    }
}

/// Lists the agent and keeps its aliases, once for each node. If the store is down, a later request does it.
async fn record_agent(context: &IdentityContext, caller: &Arc<Caller>) {
    let owner = caller.on_behalf_of.as_ref().map_or("", Identity::as_str);
    let key = digest(
        [caller.id.as_str(), owner]
            .into_iter()
            .chain(caller.aliases()),
    );
    if context.agent_cache.recorded.get(&key).is_some() {
        return;
    }
    let agent = caller.clone();
    let recorded = context.ledger.transact(move |_, tx, now| {
        SeenAgent::record(tx, &agent, now)?;
        agent.record_aliases(tx, now)
    });
    if recorded.await.is_ok() {
        context.agent_cache.recorded.insert(key, ());
    }
}

/// Whether neither the token's grant nor its agent's tokens have been revoked.
pub async fn is_still_granted(context: &IdentityContext, caller: &Caller) -> Stored<bool> {
    if let Some(id) = caller.grant() {
        return Ok(context
            .ledger
            .transact(move |_, tx, now| Grant::standing(tx, id, now))
            .await?
            .is_some());
    }
    let (cache, now) = (context.agent_cache.clone(), context.ledger.clock.now());
    let loaded_at = cache.revoked.lock().loaded_at;
    if context.ledger.store.is_shared()
        && !(loaded_at..after(loaded_at, REVOCATIONS_FRESH_FOR)).contains(&now)
    {
        // While the store is down nothing is forwarded, and the caller should hear that from the ledger.
        let _ = context
            .ledger
            .transact(move |_, tx, now| cache.load(tx, now))
            .await;
    }
    Ok(!context.agent_cache.is_revoked(caller, now))
}

/// Ends every token that was issued to `agent` so far, refresh tokens included.
pub async fn revoke_agent(
    context: &IdentityContext,
    agent: Identity,
    by: Identity,
) -> Stored<Timestamp> {
    let cache = context.agent_cache.clone();
    let revoked = context.ledger.transact(move |_, tx, now| {
        for grant in tx
            .all::<Grant>(now)?
            .iter()
            .filter(|grant| agent.names(&grant.agent))
        {
            grant.revoke(tx, &by, "with its agent", now)?;
        }
        tx.audit(
            &Event::new(Kind::Revoked, now)
                .by(&by)
                .with(json!({ "agent": agent, "cause": "every token" })),
        )?;
        tx.put(&Revocation { agent, at: now })?;
        cache.load(tx, now).map(|()| now)
    });
    revoked.await
}
