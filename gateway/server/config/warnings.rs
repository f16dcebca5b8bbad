//! What is valid in a configuration, but may not be what its author meant.

use super::{Config, Settings};

impl Settings {
    pub fn warnings(&self, config: &Config) -> Vec<String> {
        let replaced = self
            .bundle
            .replaced
            .iter()
            .map(|name| format!("your {name} replaces the shipped package"));
        let is_covered = |currency| {
            self.budgets
                .iter()
                .any(|budget| budget.bounds_payments() && budget.limit.currency == currency)
        };
        let profiles = self.teams.profiles().chain([&self.profile]);
        let currencies: std::collections::BTreeSet<_> =
            profiles.flat_map(|profile| profile.limits.keys()).collect();
        let uncovered = currencies
            .into_iter()
            .filter(|currency| !is_covered(**currency));
        let lone = (self.teams.iter())
            .filter(|team| self.teams.groups[&team.approvers].size() == Some(1))
            .map(|team| {
                format!(
                    "team {} has one approver, so a payment that takes two cannot be approved",
                    team.name
                )
            });
        replaced
            .chain(lone)
            .chain(config.secret_warnings())
            .chain(self.bundle.fallback.iter().map(ToString::to_string))
            .chain(self.bundle.warnings.iter().cloned())
            .chain(uncovered.map(|currency| {
                format!(
                    "no agent, upstream or overall budget is in {currency}, so paying it is blocked"
                )
            }))
            .collect()
    }
}
