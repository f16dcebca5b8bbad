//! The connections of agents that have credentials of their own for an upstream.
//!
//! Each is an [`Upstream`] of its own, with its own session or process and its own circuit breaker.
//! It shares the name, the manifest and the pins of the upstream's main connection, which alone
//! supplies the catalog. A session refuses a tool that it does not list as it was pinned.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::broadcast;

use super::{Inventory, Upstream, UpstreamSettings, Watcher};
use crate::base::clock::Clock;
use crate::model::caller::Identity;

/// Takes the agents' settings out of `main`, and completes them.
pub(super) fn take_settings(main: &mut UpstreamSettings) -> Vec<(Identity, UpstreamSettings)> {
    let complete = |(agent, own)| {
        let settings = UpstreamSettings {
            redactor: main.redactor.clone(),
            callback_urls: main.callback_urls.clone(),
            ..own
        };
        (agent, settings)
    };
    std::mem::take(&mut main.agents)
        .into_iter()
        .map(complete)
        .collect()
}

/// Takes the agents' settings out of `main`, and makes a connection for each.
pub(super) fn connections(
    main: &mut UpstreamSettings,
    clock: &Clock,
) -> BTreeMap<Identity, Arc<Upstream>> {
    let connection = |(agent, settings)| {
        // What changes for one agent is not announced to the others.
        let changes = broadcast::Sender::new(1);
        (
            agent,
            Arc::new(Upstream::new(settings, changes, clock.clone())),
        )
    };
    take_settings(main).into_iter().map(connection).collect()
}

impl Upstream {
    /// The connection that carries this agent's calls, and Lango's own questions about them.
    pub fn for_agent<'a>(self: &'a Arc<Self>, agent: &Identity) -> &'a Arc<Self> {
        let mut own = self.agents.iter();
        let found = own.find(|(name, _)| name.as_str().eq_ignore_ascii_case(agent.as_str()));
        found.map_or(self, |(_, connection)| connection)
    }

    /// What is wrong with the first agent's connection that has a problem, for operators.
    pub fn problem_of_an_agent(&self) -> Option<String> {
        self.agents.iter().find_map(|(agent, connection)| {
            Some(format!(
                "with the credentials of {agent}: {}",
                connection.problem()?
            ))
        })
    }
}

/// Watches an agent's connection: passes on its faults, and not what it lists.
pub(super) struct AgentWatcher<W>(pub Arc<W>);

impl<W: Watcher> Watcher for AgentWatcher<W> {
    async fn listed(&self, _: &Arc<Upstream>, _: Inventory) -> anyhow::Result<()> {
        Ok(())
    }

    async fn answered_twice(&self, upstream: &Upstream, was_taking_calls: bool) {
        self.0.answered_twice(upstream, was_taking_calls).await;
    }
}
