//! The agents that have called, and the revocation of their tokens.

use super::views::{AgentView, Nothing};
use super::{AdminContext, Reply, invalid};
use crate::identity::access;
use crate::identity::tokens::{Revocation, SeenAgent};
use crate::model::caller::Identity;

const MAX_NAME_BYTES: usize = 1024;

pub(super) async fn agents(admin: &AdminContext, _: &str, _: Nothing) -> Reply<Vec<AgentView>> {
    let known = admin
        .app()
        .ledger
        .read(|_, tx, now| Ok((tx.all::<SeenAgent>(now)?, tx.all::<Revocation>(now)?)));
    let (seen, revocations) = known.await?;
    let revoked_at = |agent: &Identity| {
        revocations
            .iter()
            .filter(|revocation| revocation.agent.names(agent))
            .map(|revocation| revocation.at)
            .max()
    };
    let called = seen.iter().map(|agent| AgentView {
        name: agent.id.clone(),
        on_behalf_of: agent.on_behalf_of.clone(),
        first_seen_at: Some(agent.first_seen_at),
        revoked_at: revoked_at(&agent.id),
    });
    let unseen = revocations
        .iter()
        .filter(|revocation| !seen.iter().any(|agent| revocation.agent.names(&agent.id)));
    let unseen = unseen.map(|Revocation { agent, at }| AgentView {
        name: agent.clone(),
        on_behalf_of: None,
        first_seen_at: None,
        revoked_at: Some(*at),
    });
    let is_visible = |agent: &AgentView| admin.permissions.may_see_agent(&agent.name);
    Ok(called.chain(unseen).filter(is_visible).collect())
}

/// A name that has never called is revoked all the same, since a token can leak before its first
/// use.
pub(super) async fn revoke(admin: &AdminContext, name: &str, _: Nothing) -> Reply<Vec<AgentView>> {
    let agent = Identity::new(name.trim());
    if agent.subject().is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control)
    {
        return Err(invalid(
            "name one agent, by its subject or as ISSUER#SUBJECT",
        ));
    }
    access::revoke_agent(
        &admin.app().identity,
        agent.clone(),
        admin.person.id.clone(),
    )
    .await?;
    let mut revoked = agents(admin, name, Nothing {}).await?;
    revoked.retain(|listed| agent.names(&listed.name));
    Ok(revoked)
}
