//! The `[[budgets]]` of the configuration.

use serde::Deserialize;

use super::Config;
use crate::base::source::{SourceError, did_you_mean};
use crate::model::agent_name;
use crate::model::budget::{Budget, Kind, Measure, Per, Window};
use crate::model::money::{Cost, Money};
use crate::model::payee::PayeeForms;
use crate::model::profile::Profile;
use crate::upstream::connection::UpstreamSettings;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct BudgetConfig {
    name: String,
    per: Per,
    window: Window,
    limit: toml::Spanned<String>,
    counts: Option<Vec<Kind>>,
    agent: Option<String>,
    upstream: Option<String>,
    payee: Option<String>,
}

impl Config {
    pub(super) fn budgets(
        &self,
        profile: &Profile,
        payees: &PayeeForms,
        upstreams: &[UpstreamSettings],
    ) -> Result<Vec<Budget>, SourceError> {
        let mut budgets = Vec::from(Budget::from_profile(profile));
        for entry in &self.file.budgets {
            let config = entry.get_ref();
            let fault =
                |cause: String| self.error_at(entry, format!("budget {}: {cause}", config.name));
            if config.name.is_empty() || budgets.iter().any(|budget| budget.name == config.name) {
                return Err(fault("each budget needs a name of its own".to_owned()));
            }
            let measure = self.measure(config, payees).map_err(fault)?;
            let text = config.limit.get_ref();
            let limit = match measure.counts[..] {
                [Kind::Cost] => Cost::try_from(text.clone()).map(Cost::as_money),
                _ => text.parse::<Money>(),
            };
            let limit = limit.map_err(|error| self.error_at(&config.limit, error))?;
            if measure.counts != [Kind::Cost] {
                check_enforceable(limit, &measure, profile, upstreams).map_err(fault)?;
            }
            budgets.push(Budget::new(
                &config.name,
                limit,
                measure,
                &profile.time_zone,
            ));
        }
        Ok(budgets)
    }

    fn measure(&self, config: &BudgetConfig, payees: &PayeeForms) -> Result<Measure, String> {
        let mut counts = config.counts.clone().unwrap_or(vec![Kind::Pay]);
        counts.sort_unstable();
        counts.dedup();
        if counts.is_empty() || (counts.contains(&Kind::Cost) && counts.len() > 1) {
            return Err(
                "`counts` is \"pay\", \"collect\" or both, or else \"cost\" alone".to_owned(),
            );
        }
        if let Some(upstream) = config
            .upstream
            .as_ref()
            .filter(|name| !self.file.upstreams.contains_key(name.as_str()))
        {
            let known = self
                .file
                .upstreams
                .keys()
                .map(|name| name.get_ref().as_str());
            return Err(format!(
                "there is no upstream `{upstream}`{}",
                did_you_mean(upstream, known)
            ));
        }
        let payee = config.payee.as_ref().map(|payee| payees.parse(payee));
        Ok(Measure {
            per: config.per,
            window: config.window,
            counts,
            only_agent: config
                .agent
                .as_deref()
                .map(agent_name::parse)
                .transpose()
                .map_err(|error| error.to_string())?,
            only_upstream: config.upstream.clone(),
            only_payee: payee.transpose().map_err(|error| error.to_string())?,
            is_simulated: false,
        })
    }
}

/// Rejects a budget that no payment could be charged to, since it would appear to be a limit and
/// enforce nothing.
fn check_enforceable(
    limit: Money,
    measure: &Measure,
    profile: &Profile,
    upstreams: &[UpstreamSettings],
) -> Result<(), String> {
    let currency = limit.currency;
    if !profile.limits.contains_key(&currency) {
        return Err(format!(
            "profile {} allows no payment in {currency}, and currencies are never converted; state the limit in {}",
            profile.name, profile.currency
        ));
    }
    let only = upstreams
        .iter()
        .find(|upstream| measure.only_upstream.as_ref() == Some(&upstream.name));
    // A payment attached to a call is metered without a manifest.
    let takes_attached_payments = profile
        .rails
        .iter()
        .any(|rail| rail == crate::upstream::attached::RAIL);
    match only {
        Some(UpstreamSettings {
            name,
            manifest: None,
            ..
        }) if !takes_attached_payments => Err(format!(
            "upstream {name} has no `manifest`, so its payments count against no budget; give it one"
        )),
        _ => Ok(()),
    }
}
