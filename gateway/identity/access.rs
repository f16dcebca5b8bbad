//! Authenticates a bearer token, including the checks that need the store: sessions, revoked grants
//! and agents, and whether anyone has enrolled.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde_json::json;
use uuid::Uuid;

use super::IdentityContext;
use super::oauth::grants::Grant;
use super::people::groups::{self, TokenKind};
use super::people::{links, names, sign_in};
use super::tokens::{Revocation, SeenAgent, TokenError};
use crate::base::clock::after;
use crate::base::digest::digest;
use crate::ledger::documents::Document;
use crate::ledger::{Call, Ledger, StoreError, Stored, Tx, Vote};
use crate::model::audit::{Event, Kind};
use crate::model::caller::{Caller, Identity};
use crate::model::scope;

/// The longest a node may take to see a revocation made on another node.
const REVOCATIONS_FRESH_FOR: Duration = Duration::from_secs(1);
const MAX_AGENTS_CACHED: usize = 10_000;

impl From<StoreError> for TokenError {
    fn from(_: StoreError) -> Self {
        Self::StoreUnavailable
    }
}

/// A per-node cache of agents and revocations, so that a known token needs no query.
#[derive(Clone)]
pub struct AgentCache {
    /// Digests of the agents, with their owners and aliases, that this node has already stored.
    recorded: Arc<Cache<String, ()>>,
    revoked: Arc<Mutex<Revoked>>,
    active_grants: Arc<Cache<Uuid, ActiveGrant>>,
}

/// A grant that was found to be in force, and for how long that finding holds.
#[derive(Clone)]
struct ActiveGrant {
    access_version: Option<u64>,
    expires_at: Option<Timestamp>,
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
            active_grants: Arc::new(Cache::new(MAX_AGENTS_CACHED)),
        }
    }
}

impl AgentCache {
    /// Updates the cache inside the transaction, so that an older read cannot replace a newer one.
    fn load(&self, tx: &mut dyn Tx, now: Timestamp) -> Stored<()> {
        let revocations = tx.all(now)?;
        let mut cached = self.revoked.lock();
        cached.revocations = revocations;
        cached.loaded_at = now;
        Ok(())
    }

    fn is_fresh(&self, now: Timestamp) -> bool {
        let loaded_at = self.revoked.lock().loaded_at;
        (loaded_at..after(loaded_at, REVOCATIONS_FRESH_FOR)).contains(&now)
    }

    fn is_revoked(&self, caller: &Caller, now: Timestamp) -> bool {
        self.revoked
            .lock()
            .revocations
            .iter()
            .any(|revocation| revocation.applies_to(caller, now))
    }
}

/// Loads revocations before the first request, and withdraws void votes.
pub async fn start(context: &Arc<IdentityContext>) -> Stored<()> {
    let identity = context.clone();
    let started = context.ledger.transact(move |ledger, tx, now| {
        identity.agent_cache.load(tx, now)?;
        withdraw_void_votes(&identity, ledger, tx, now)
    });
    started.await
}

/// Withdraws the votes that the configuration no longer accepts: removing an issuer, a proof method
/// or a group's member must also apply to waiting calls.
pub fn withdraw_void_votes(
    identity: &IdentityContext,
    ledger: &Ledger,
    tx: &mut dyn Tx,
    now: Timestamp,
) -> Stored<()> {
    let is_accepted =
        |vote: &Vote| identity.verifier.trusts(&vote.by) && identity.proof_rules.counts(vote.proof);
    let is_void = |tx: &mut dyn Tx, call: &Call, vote: &Vote| {
        Ok(!is_accepted(vote) || ledger.void_voters(tx, call)?.contains(&vote.by))
    };
    ledger.withdraw_votes(tx, is_void, now)
}

/// Authenticates a session token or a JWT. A JWT keeps people's scopes only if it passes
/// `is_a_person`.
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
    } else if caller.aliases().next().is_some()
        || caller.display_name().is_some()
        || context.ledger.rules.has_outside_groups(&caller.id)
    {
        let person = caller.clone();
        context
            .ledger
            .transact(move |ledger, tx, now| {
                groups::record(ledger, tx, &person, &TokenKind::Access, now)?;
                names::record_if_unknown(tx, &person, now)?;
                person.record_aliases(tx, now)
            })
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
        // A delegated token belongs to an agent, whatever its scopes.
        _ if caller.on_behalf_of.is_some() || caller.claims.contains_key("act") => Ok(false),
        // An outside issuer may copy all of a person's permissions into their MCP client's token,
        // or grant them to a service account. Agent scopes reveal the first case, and a missing
        // `auth_time` the second.
        Some(_) => Ok(!caller.has_any(&scope::AGENT)
            && caller.sign_in().is_some()
            && context.verifier.is_for_people(caller)),
        // Anyone who can read the embedded issuer's key can mint these tokens. They count as people
        // only for bootstrapping: with no outside issuer, until the first person enrols.
        None if context.verifier.has_outside_issuers() => Ok(false),
        None => Ok(!context
            .ledger
            .transact(|_, tx, now| links::anyone_has_enrolled(tx, now))
            .await?),
    }
}

/// Stores the agent and its aliases, once per node. After a store error, a later request retries.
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
    if let Some(why) = &caller.why_no_scope {
        tracing::warn!(agent = ?caller.id.as_str(), "{why}");
    }
    let agent = caller.clone();
    let recorded = context.ledger.transact(move |_, tx, now| {
        SeenAgent::record(tx, &agent, now)?;
        agent.record_aliases(tx, now)
    });
    match recorded.await {
        Ok(()) => context.agent_cache.recorded.insert(key, ()),
        Err(error) => {
            tracing::debug!(%error, "failed to record an agent; its next request retries")
        }
    }
}

/// Whether neither the token's grant nor its agent's tokens have been revoked.
pub async fn is_still_granted(context: &IdentityContext, caller: &Caller) -> Stored<bool> {
    if let Some(id) = caller.grant() {
        return is_grant_active(context, id).await;
    }
    let cache = context.agent_cache.clone();
    let now = context.ledger.clock.now();
    if context.ledger.store.is_shared() && !cache.is_fresh(now) {
        // Every request that came meanwhile has queued the same work, and only the first does it.
        let loaded = context.ledger.transact(move |_, tx, now| {
            if cache.is_fresh(now) {
                return Ok(());
            }
            cache.load(tx, now)
        });
        // Fall back to the cached list on an error. Nothing is forwarded while the store is down,
        // and the ledger gives the caller the more useful refusal.
        if let Err(error) = loaded.await {
            tracing::debug!(%error, "failed to refresh revocations; using the cached list");
        }
    }
    Ok(!context.agent_cache.is_revoked(caller, now))
}

/// Revokes every token issued to `agent` so far, including refresh tokens.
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

/// The same as [`is_still_granted`], inside the transaction that admits a side effect. A request
/// can wait for its body or in the store's queue, and must not pay after its access has been
/// revoked.
pub fn is_granted_in(
    context: &IdentityContext,
    tx: &mut dyn Tx,
    caller: &Caller,
    now: Timestamp,
) -> Stored<bool> {
    match caller.grant() {
        Some(id) => {
            Ok(is_cached_as_active(context, id, now) || Grant::find_active(tx, id, now)?.is_some())
        }
        None => Ok(!context.agent_cache.is_revoked(caller, now)),
    }
}

/// A revocation ends a cached grant at once, because any change to a grant, a person or a client
/// raises the store's access version before it commits. A shared store has no such version, so
/// there every request reads its grant.
fn is_cached_as_active(context: &IdentityContext, id: Uuid, now: Timestamp) -> bool {
    let version = context.ledger.store.access_version();
    let cached = context.agent_cache.active_grants.get(&id);
    cached.is_some_and(|cached| {
        version.is_some()
            && cached.access_version == version
            && cached.expires_at.is_none_or(|at| now < at)
    })
}

async fn is_grant_active(context: &IdentityContext, id: Uuid) -> Stored<bool> {
    if is_cached_as_active(context, id, context.ledger.clock.now()) {
        return Ok(true);
    }
    if context.ledger.store.is_shared() {
        let is_active =
            move |_: &Ledger, tx: &mut dyn Tx, now| Ok(Grant::find_active(tx, id, now)?.is_some());
        return context.ledger.read_prefetching(is_active).await;
    }
    // The version is read in the transaction, so that no change can come between it and the grant.
    let store = context.ledger.store.clone();
    let found = context.ledger.transact_for_agent(move |_, tx, now| {
        let active = |grant: Grant| ActiveGrant {
            access_version: store.access_version(),
            expires_at: grant.expires_at(),
        };
        Ok(Grant::find_active(tx, id, now)?.map(active))
    });
    let Some(active) = found.await? else {
        return Ok(false);
    };
    context.agent_cache.active_grants.insert(id, active);
    Ok(true)
}
