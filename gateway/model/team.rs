//! Teams of agents, and groups of people, as the configuration defines them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::agent_name::{self, AgentNameError};
use super::caller::Identity;
use super::profile::Profile;
use super::quorum::Memberships;

/// An agent's name with at most one `*`, which stands for any text. As in a freeze, letter case is
/// ignored, and a bare subject matches under any issuer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AgentPattern(Identity);

impl AgentPattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let pattern = Identity::new(text.trim().to_ascii_lowercase());
        match agent_name::parse(&text.replacen('*', "x", 1)) {
            Ok(_) if pattern.issuer().is_none_or(|issuer| !issuer.contains('*')) => {
                Ok(Self(pattern))
            }
            Ok(_) | Err(AgentNameError::Pattern(_)) => Err(format!(
                "{text:?} is not a name with at most one `*` in its subject, such as \"hr-*\""
            )),
            Err(error) => Err(error.to_string()),
        }
    }

    /// A lone `*` takes the agents that no other pattern does.
    fn is_fallback(&self) -> bool {
        self.0.as_str() == "*"
    }

    fn matches(&self, agent: &Identity) -> bool {
        let is_issuer = |issuer: &str| {
            agent
                .issuer()
                .is_some_and(|own| own.eq_ignore_ascii_case(issuer))
        };
        self.0.issuer().is_none_or(is_issuer) && self.matches_subject(agent.subject())
    }

    fn matches_subject(&self, subject: &str) -> bool {
        let Some((start, end)) = self.0.subject().split_once('*') else {
            return self.0.subject().eq_ignore_ascii_case(subject);
        };
        let subject = subject.as_bytes();
        subject.len() >= start.len() + end.len()
            && subject[..start.len()].eq_ignore_ascii_case(start.as_bytes())
            && subject[subject.len() - end.len()..].eq_ignore_ascii_case(end.as_bytes())
    }

    /// Whether some agent could match both, with neither taking precedence.
    pub fn overlaps(&self, other: &Self) -> bool {
        let issuers = self.0.issuer().zip(other.0.issuer());
        if self.is_fallback() != other.is_fallback() || issuers.is_some_and(|(a, b)| a != b) {
            return false;
        }
        let (ours, theirs) = (self.0.subject(), other.0.subject());
        match (ours.split_once('*'), theirs.split_once('*')) {
            (Some((start, end)), Some((other_start, other_end))) => {
                (start.starts_with(other_start) || other_start.starts_with(start))
                    && (end.ends_with(other_end) || other_end.ends_with(end))
            }
            (_, None) => self.matches_subject(theirs),
            (None, _) => other.matches_subject(ours),
        }
    }

    /// The name, unless it has a `*`.
    pub fn exact_name(&self) -> Option<&Identity> {
        Some(&self.0).filter(|name| !name.as_str().contains('*'))
    }

    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

/// The agents of each team, by the team's name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TeamAgents(pub BTreeMap<String, Vec<AgentPattern>>);

impl TeamAgents {
    /// An agent that moves takes its calls and its spending to its new team. Those of an agent that
    /// is no longer in any team stay with the team that is `recorded` on them, so that retiring an
    /// agent neither shows its calls to everyone nor refills its team's budgets.
    pub fn team_of(&self, agent: &Identity, recorded: Option<&str>) -> Option<&str> {
        let team_with = |is_wanted: &dyn Fn(&AgentPattern) -> bool| {
            self.0
                .iter()
                .find(|(_, patterns)| patterns.iter().any(is_wanted))
        };
        (agent
            .team_of_uploads()
            .and_then(|team| self.0.get_key_value(team)))
        .or_else(|| team_with(&|pattern| !pattern.is_fallback() && pattern.matches(agent)))
        .or_else(|| self.0.get_key_value(recorded?))
        .or_else(|| team_with(&AgentPattern::is_fallback))
        .map(|(name, _)| name.as_str())
    }
}

#[derive(Debug)]
pub struct Team {
    pub name: String,
    /// The group whose members see and decide its calls.
    pub approvers: String,
    pub channels: Vec<String>,
    /// `None` for the top-level profile.
    pub profile: Option<Profile>,
}

#[derive(Debug, Default, Serialize)]
pub struct Group {
    pub people: BTreeSet<Identity>,
    /// The outside issuers' groups whose members belong too, each as its issuer and its name there.
    pub outside: BTreeSet<(String, String)>,
}

impl Group {
    /// `None` if an outside issuer says who belongs.
    pub fn size(&self) -> Option<usize> {
        self.outside.is_empty().then_some(self.people.len())
    }
}

#[derive(Debug, Default)]
pub struct Teams {
    pub agents: TeamAgents,
    pub by_name: BTreeMap<String, Team>,
    pub groups: BTreeMap<String, Group>,
    /// For each issuer that has groups mapped: the claim that lists a person's.
    pub groups_claims: BTreeMap<String, String>,
}

impl Teams {
    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Team> {
        self.by_name.values()
    }

    /// The team of an agent's next call.
    pub fn of_agent(&self, agent: &Identity) -> Option<&Team> {
        self.of_call(agent, None)
    }

    /// See [`TeamAgents::team_of`].
    pub fn of_call(&self, agent: &Identity, recorded: Option<&str>) -> Option<&Team> {
        self.by_name.get(self.agents.team_of(agent, recorded)?)
    }

    /// The profile of an agent's team, if it has one of its own.
    pub fn profile_of(&self, agent: &Identity) -> Option<&Profile> {
        self.of_agent(agent)?.profile.as_ref()
    }

    pub fn profiles(&self) -> impl Iterator<Item = &Profile> {
        self.iter().filter_map(|team| team.profile.as_ref())
    }

    /// The groups of a person whose own issuer lists them in `outside`.
    ///
    /// A name matches exactly. The aliases that tell whether two names are one person are not used,
    /// since people can edit some of them, and here a false match would give authority.
    pub fn memberships(&self, person: &Identity, outside: &BTreeSet<String>) -> Memberships {
        let is_listed = |listed: &Identity| match person.issuer() {
            Some(_) => listed == person,
            None => listed.as_str().eq_ignore_ascii_case(person.as_str()),
        };
        let is_mapped = |(issuer, name): &(String, String)| {
            person.issuer() == Some(issuer) && outside.contains(name)
        };
        self.groups
            .iter()
            .filter(|(_, group)| {
                group.people.iter().any(is_listed) || group.outside.iter().any(is_mapped)
            })
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// For the audit log, so that a vote can be checked against the groups of its time.
    pub fn summary(&self) -> Value {
        let teams = self.iter().map(|team| (&team.name, &team.approvers));
        let approvers: BTreeMap<_, _> = teams.collect();
        json!({ "agents": self.agents, "approvers": approvers, "groups": self.groups })
    }

    /// Whether every member of `inner` is a member of `outer`.
    pub fn is_subgroup(&self, inner: &str, outer: &str) -> bool {
        let both = self.groups.get(inner).zip(self.groups.get(outer));
        both.is_some_and(|(inner, outer)| {
            inner.people.is_subset(&outer.people) && inner.outside.is_subset(&outer.outside)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{AgentPattern, Identity};

    fn pattern(text: &str) -> AgentPattern {
        AgentPattern::parse(text).unwrap()
    }

    #[test]
    fn patterns_overlap_exactly_when_some_agent_matches_both() {
        let patterns = [
            "a", "ab", "A*", "ab*", "*b", "*a", "a*a", "b*", "x#a", "y#a", "x#*",
        ]
        .map(pattern);
        let subjects = ["a", "b", "aa", "ab", "ba", "bb", "aba", "abb"];
        let agents: Vec<Identity> = ["", "x#", "y#"]
            .iter()
            .flat_map(|issuer| subjects.map(|name| Identity::new(format!("{issuer}{name}"))))
            .collect();
        for one in &patterns {
            for other in &patterns {
                let is_shared = |agent| one.matches(agent) && other.matches(agent);
                let expected = agents.iter().any(is_shared);
                assert_eq!(one.overlaps(other), expected, "{one:?} {other:?}");
            }
        }
    }
}
