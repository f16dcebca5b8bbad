//! Gives the ledger a configuration: its rules in memory, and its upstreams and meters in the store.
//! A start and a reload both do it this way, so that they refuse the same things.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::config::{Config, Settings};
use crate::ledger::{CommandResult, KnownUpstream, Ledger, Stored, Tx};
use crate::model::agent_name;
use crate::model::audit::Event;
use crate::model::team::AgentPattern;
use crate::upstream::connection::UpstreamSettings;

pub(super) struct LedgerSetup {
    pub rules: Arc<Ledger>,
    pub upstreams: Vec<KnownUpstream>,
    /// What the audit log says of the configuration. It holds no secret.
    pub summary: Value,
}

impl LedgerSetup {
    pub fn new(config: &Config, settings: &Settings, is_shared: bool) -> Self {
        let channels = settings.channels.iter().map(|channel| channel.name.clone());
        let rules = Ledger::new(settings.budgets.clone(), settings.profile.time_zone.clone())
            .with_teams(settings.teams.clone())
            .shared(is_shared)
            .holding_after_restore(config.file.hold_after_restore)
            .with_channels(channels.collect());
        let mut summary = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "profile": settings.profile.name,
            "policy_revision": settings.policy.revision(),
            "budgets": rules.budgets().map(|budget| (&budget.name, budget.limit)).collect::<Vec<_>>(),
        });
        if !rules.teams().groups.is_empty() {
            summary["teams"] = rules.teams().summary();
        }
        Self {
            rules: Arc::new(rules),
            upstreams: settings.upstreams.iter().map(known_upstream).collect(),
            summary,
        }
    }

    /// Writes nothing if it refuses. `event` is the record of the start or the reload.
    pub fn open(&self, tx: &mut dyn Tx, event: &Event, now: Timestamp) -> CommandResult<()> {
        if let Err(reason) = self.rules.open_upstreams(tx, &self.upstreams, now)? {
            return Ok(Err(reason));
        }
        tx.audit(event)?;
        self.rules.open_meters(tx, now)?;
        self.warn_of_unseen_agents(tx).map(Ok)
    }

    fn warn_of_unseen_agents(&self, tx: &mut dyn Tx) -> Stored<()> {
        let seen = tx.agents()?;
        for budget in self.rules.budgets() {
            let unseen = budget
                .measure
                .only_agent
                .iter()
                .filter_map(|agent| agent_name::warn_if_unseen(agent, &seen));
            for warning in unseen {
                tracing::warn!("budget {}: {warning}", budget.name);
            }
        }
        for (team, patterns) in &self.rules.teams().agents.0 {
            let names = patterns.iter().filter_map(AgentPattern::exact_name);
            for warning in names.filter_map(|agent| agent_name::warn_if_unseen(agent, &seen)) {
                tracing::warn!("team {team}: {warning}");
            }
        }
        Ok(())
    }
}

fn known_upstream(settings: &UpstreamSettings) -> KnownUpstream {
    KnownUpstream {
        name: settings.name.clone(),
        prefix: settings.prefix.clone(),
        is_simulated: settings.is_simulated(),
        endpoint: settings.endpoint_digest.clone(),
        is_retired: false,
        renamed_from: settings.renamed_from.clone(),
    }
}
