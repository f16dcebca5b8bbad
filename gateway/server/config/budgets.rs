//! The `[[budgets]]` of the configuration.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::Config;
use crate::base::source::{SourceError, did_you_mean};
use crate::model::agent_name;
use crate::model::budget::{Budget, Kind, Measure, Per, TeamFilter, Window};
use crate::model::money::{Cost, Money};
use crate::model::payee::PayeeForms;
use crate::model::profile::Profile;
use crate::model::team::{Team, Teams};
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
    team: Option<toml::Spanned<String>>,
    upstream: Option<String>,
    payee: Option<String>,
}

impl Config {
    pub(super) fn budgets(
        &self,
        profile: &Profile,
        teams: &Teams,
        payees: &PayeeForms,
        upstreams: &[UpstreamSettings],
    ) -> Result<Vec<Budget>, SourceError> {
        let mut budgets = cost_budgets(profile, teams);
        for entry in &self.file.budgets {
            let config = entry.get_ref();
            let fault =
                |cause: String| self.error_at(entry, format!("budget {}: {cause}", config.name));
            if config.name.is_empty() || budgets.iter().any(|budget| budget.name == config.name) {
                return Err(fault("each budget needs a name of its own".to_owned()));
            }
            if let Some(team) = &config.team {
                self.check_known("team", team, &self.file.teams)?;
            }
            let team = config
                .team
                .as_ref()
                .map(|name| &teams.by_name[name.get_ref()]);
            let mut measure = self.measure(config).map_err(fault)?;
            let agents_team = measure
                .only_agent
                .as_ref()
                .map(|agent| teams.of_agent(agent));
            if let Some((team, agents_team)) = team.zip(agents_team)
                && agents_team.is_none_or(|own| own.name != team.name)
            {
                return Err(fault(format!(
                    "its agent is not in team {}, so it would count nothing",
                    team.name
                )));
            }
            // The profile of everyone whom it counts, if they all have the same.
            let own_profile = team
                .map(Some)
                .or(agents_team)
                .map(|team| profile_of(team, profile));
            if let Some(payee) = &config.payee {
                let forms = match own_profile {
                    Some(own) => &PayeeForms {
                        home: own.country,
                        other_homes: Vec::new(),
                        ..payees.clone()
                    },
                    None => payees,
                };
                measure.only_payee = Some(
                    forms
                        .parse(payee)
                        .map_err(|error| fault(error.to_string()))?,
                );
            }
            let text = config.limit.get_ref();
            let limit = match measure.counts[..] {
                [Kind::Cost] => Cost::try_from(text.clone()).map(Cost::as_money),
                _ => text.parse::<Money>(),
            };
            let limit = limit.map_err(|error| self.error_at(&config.limit, error))?;
            if measure.counts != [Kind::Cost] {
                let paying = (teams.profiles().chain([profile]))
                    .find(|profile| profile.limits.contains_key(&limit.currency));
                let checked = own_profile.or(paying).unwrap_or(profile);
                check_enforceable(limit, &measure, checked, upstreams).map_err(fault)?;
            }
            let zone = &own_profile.unwrap_or(profile).time_zone;
            let budget = Budget::new(&config.name, limit, measure, zone);
            let parts = match team.or(agents_team.flatten().filter(|_| config.per == Per::Team)) {
                Some(team) => {
                    vec![budget.narrowed(TeamFilter::Only(team.name.clone()), teams, zone)]
                }
                None if own_profile.is_some() && config.per != Per::Team => vec![budget],
                None if own_profile.is_some() => Vec::new(),
                None => split_by_team(&budget, profile, teams),
            };
            if parts.is_empty() {
                return Err(fault(format!(
                    "it is per team, but no team could spend {} under it",
                    limit.currency
                )));
            }
            budgets.extend(parts);
        }
        Ok(budgets)
    }

    fn measure(&self, config: &BudgetConfig) -> Result<Measure, String> {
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
            only_payee: None,
            is_simulated: false,
            teams: None,
        })
    }
}

fn profile_of<'a>(team: Option<&'a Team>, top_level: &'a Profile) -> &'a Profile {
    let own = team.and_then(|team| team.profile.as_ref());
    own.unwrap_or(top_level)
}

/// The two cost budgets of each profile, for the agents that have it.
fn cost_budgets(top_level: &Profile, teams: &Teams) -> Vec<Budget> {
    let apart = || teams.iter().filter(|team| team.profile.is_some());
    let others = TeamFilter::Except(apart().map(|team| team.name.clone()).collect());
    let own = apart().map(|team| {
        (
            TeamFilter::Only(team.name.clone()),
            profile_of(Some(team), top_level),
        )
    });
    std::iter::once((others, top_level))
        .chain(own)
        .flat_map(|(filter, profile)| {
            Budget::from_profile(profile)
                .map(|budget| budget.narrowed(filter.clone(), teams, &profile.time_zone))
        })
        .collect()
}

/// Where each holder of a budget lies within one team, its windows follow that team's calendar. So a
/// budget per team becomes one for each team. A budget per agent or run becomes one for each team in
/// another time zone, and one for everyone else.
fn split_by_team(budget: &Budget, top_level: &Profile, teams: &Teams) -> Vec<Budget> {
    let per = budget.measure.per;
    let can_spend = |profile: &Profile| {
        budget.measure.counts == [Kind::Cost] || profile.limits.contains_key(&budget.limit.currency)
    };
    let (mut parts, mut apart, mut others_spend) =
        (Vec::new(), BTreeSet::new(), can_spend(top_level));
    for team in teams.iter() {
        let profile = profile_of(Some(team), top_level);
        let is_apart = match per {
            Per::Team => true,
            Per::Agent | Per::Run => profile.time_zone != top_level.time_zone,
            Per::Payee | Per::Upstream | Per::All => false,
        };
        if is_apart && can_spend(profile) {
            let only = TeamFilter::Only(team.name.clone());
            parts.push(budget.narrowed(only, teams, &profile.time_zone));
            apart.insert(team.name.clone());
        } else {
            others_spend |= can_spend(profile);
        }
    }
    if per != Per::Team && others_spend {
        parts.push(budget.narrowed(TeamFilter::Except(apart), teams, &top_level.time_zone));
    }
    parts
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
