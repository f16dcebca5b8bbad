//! The `[groups]` and `[teams.NAME]` tables of the configuration.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use super::{Config, is_identifier};
use crate::base::source::{SourceError, did_you_mean};
use crate::identity::people::roster::parse_name;
use crate::model::caller::Identity;
use crate::model::team::{AgentPattern, Group, Team, Teams};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TeamConfig {
    agents: Vec<Spanned<String>>,
    approvers: Spanned<String>,
    #[serde(default)]
    notify: Vec<Spanned<String>>,
    profile: Option<Spanned<String>>,
}

impl Config {
    pub fn teams(&self) -> Result<Teams, SourceError> {
        let mut teams = Teams::default();
        for (name, members) in &self.file.groups {
            self.check_name("group", name)?;
            let people = members.iter().map(|member| self.member(member));
            let group = Group {
                people: people.collect::<Result<_, _>>()?,
                ..Group::default()
            };
            teams.groups.insert(name.get_ref().clone(), group);
        }
        self.map_outside_groups(&mut teams)?;
        let is_empty = |name: &&Spanned<String>| teams.groups[name.get_ref()].size() == Some(0);
        if let Some(name) = self.file.groups.keys().find(is_empty) {
            let cause = "list its people, or map an issuer's group to it in [issuers.groups]";
            return Err(self.error_at(name, format!("group {name} has nobody; {cause}")));
        }
        for (name, config) in &self.file.teams {
            self.check_name("team", name)?;
            self.add_agents(name, config, &mut teams)?;
            self.check_known("group", &config.approvers, &self.file.groups)?;
            for channel in &config.notify {
                self.check_known("[notify] channel", channel, &self.file.notify)?;
            }
            let profile = config.profile.as_ref();
            let profile = profile.filter(|own| own.get_ref() != self.file.profile.get_ref());
            let team = Team {
                name: name.get_ref().clone(),
                approvers: config.approvers.get_ref().clone(),
                channels: (config.notify.iter())
                    .map(|channel| channel.get_ref().clone())
                    .collect(),
                profile: profile.map(|own| self.profile_named(own)).transpose()?,
            };
            teams.by_name.insert(team.name.clone(), team);
        }
        Ok(teams)
    }

    fn check_name(&self, kind: &str, name: &Spanned<String>) -> Result<(), SourceError> {
        if name.get_ref().is_empty() || !is_identifier(name.get_ref()) {
            let message = format!("a {kind}'s name has only letters, digits, `-` and `_`");
            return Err(self.error_at(name, message));
        }
        Ok(())
    }

    pub(super) fn check_known<T>(
        &self,
        kind: &str,
        name: &Spanned<String>,
        known: &BTreeMap<Spanned<String>, T>,
    ) -> Result<(), SourceError> {
        if known.contains_key(name.get_ref().as_str()) {
            return Ok(());
        }
        let suggestion = did_you_mean(
            name.get_ref(),
            known.keys().map(|name| name.get_ref().as_str()),
        );
        Err(self.error_at(name, format!("there is no {kind} `{name}`{suggestion}")))
    }

    /// Refuses a name that nobody could sign in under.
    fn member(&self, written: &Spanned<String>) -> Result<Identity, SourceError> {
        let person = Identity::new(written.get_ref().trim());
        let cause = match person.issuer() {
            Some(issuer) if !self.has_issuer(issuer) => {
                format!("{issuer} is not among [[issuers]]")
            }
            Some(_) if person.subject().is_empty() || person.subject().contains('*') => {
                "name one subject after the `#`".to_owned()
            }
            Some(_) => return Ok(person),
            None if !self.has_embedded_issuer() => {
                "someone from an outside issuer is written ISSUER#SUBJECT".to_owned()
            }
            None => match parse_name(person.as_str()) {
                Ok(name) => return Ok(name),
                Err(_) => "give each name by itself, as `lango users list` shows it".to_owned(),
            },
        };
        Err(self.error_at(
            written,
            format!("{:?} names nobody: {cause}", written.get_ref()),
        ))
    }

    fn add_agents(
        &self,
        name: &Spanned<String>,
        config: &TeamConfig,
        teams: &mut Teams,
    ) -> Result<(), SourceError> {
        if config.agents.is_empty() {
            return Err(self.error_at(name, format!("team {name} has no agents")));
        }
        let mut patterns = Vec::new();
        for written in &config.agents {
            let fault = |cause: String| self.error_at(written, format!("team {name}: {cause}"));
            let pattern = AgentPattern::parse(written.get_ref()).map_err(fault)?;
            if let Some((issuer, _)) = written.get_ref().trim().split_once('#')
                && !self.has_issuer(issuer)
            {
                return Err(fault(format!("{issuer} is not among [[issuers]]")));
            }
            for (team, others) in &teams.agents.0 {
                if let Some(other) = others.iter().find(|other| other.overlaps(&pattern)) {
                    return Err(fault(format!(
                        "an agent could match both `{written}` and team {team}'s `{}`, and can be in only one team",
                        other.as_str()
                    )));
                }
            }
            patterns.push(pattern);
        }
        teams.agents.0.insert(name.get_ref().clone(), patterns);
        Ok(())
    }
}
