//! Who must approve a held call, and how far some votes are from that.
//!
//! A quorum has two kinds of demand. A rule that names a group asks for places that only members of
//! that group can fill, and a person fills one place, however many groups they are in. A rule that
//! names no group asks only how many of the voters are the team's own approvers, whichever places
//! they fill. For a call of no team, anyone is such an approver.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most approvals that one finding can ask for.
pub const MAX_APPROVALS: u8 = 9;

/// The names of one person's groups.
pub type Memberships = BTreeSet<String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Quorum {
    /// How many of the voters must be approvers of the call's team.
    pub approvals: u8,
    /// How many must come from each group that a rule named.
    pub groups: BTreeMap<String, u8>,
}

impl Quorum {
    pub fn of(approvals: u8) -> Self {
        Self {
            approvals,
            groups: BTreeMap::new(),
        }
    }

    /// Adds a demand. Of two demands on the same people, the larger meets both.
    pub fn demand(&mut self, approvals: u8, group: Option<&str>) {
        let count = match group {
            Some(group) => self.groups.entry(group.to_owned()).or_default(),
            None => &mut self.approvals,
        };
        *count = approvals.max(*count);
    }

    /// Adds every demand of `other`.
    pub fn include(&mut self, other: &Self) {
        self.demand(other.approvals, None);
        for (group, approvals) in &other.groups {
            self.demand(*approvals, Some(group));
        }
    }

    pub fn names_a_group_of(&self, person: &Memberships) -> bool {
        self.groups.keys().any(|group| person.contains(group))
    }
}

/// The votes so far, counted against a quorum.
pub struct VoteCount<'a> {
    pub quorum: &'a Quorum,
    /// The group that approves the team's calls. `None` for a call of no team.
    pub team_approvers: Option<&'a str>,
    pub voters: Vec<Memberships>,
}

/// How many approvals are missing.
struct Missing {
    from_team: usize,
    from_groups: usize,
}

impl Missing {
    fn total(&self) -> usize {
        self.from_team + self.from_groups
    }
}

impl VoteCount<'_> {
    /// Whether this person's vote can count at all.
    pub fn admits(&self, person: &Memberships) -> bool {
        self.is_team_approver(person) || self.quorum.names_a_group_of(person)
    }

    pub fn is_met(&self) -> bool {
        self.is_met_with(&[])
    }

    pub fn is_met_with(&self, more: &[Memberships]) -> bool {
        self.missing_with(more).total() == 0
    }

    pub fn is_advanced_by(&self, person: &Memberships) -> bool {
        let after = self.missing_with(std::slice::from_ref(person));
        after.total() < self.missing_with(&[]).total()
    }

    /// How many more people must vote. `is_within_team` says whether all members of a group are the
    /// team's approvers. Someone who is in both only by chance makes the number smaller by voting.
    pub fn votes_to_go(&self, is_within_team: impl Fn(&str) -> bool) -> usize {
        let missing = self.missing_with(&[]);
        let within: Vec<Memberships> = self
            .places()
            .filter(|group| is_within_team(group))
            .map(|group| [group.to_owned()].into())
            .collect();
        let serving_both = missing.from_groups - self.missing_with(&within).from_groups;
        missing.total() - serving_both.min(missing.from_team)
    }

    /// The groups from which a vote is still of use.
    pub fn awaited_groups(&self) -> BTreeSet<String> {
        let named = self.quorum.groups.keys().map(String::as_str);
        let has_open_place = |group: &&str| {
            let after = self.missing_with(&[[(*group).to_owned()].into()]);
            after.from_groups < self.missing_with(&[]).from_groups
        };
        let team = self
            .team_approvers
            .filter(|_| self.missing_with(&[]).from_team > 0);
        let awaited = named.filter(has_open_place).chain(team);
        awaited.map(str::to_owned).collect()
    }

    fn is_team_approver(&self, person: &Memberships) -> bool {
        self.team_approvers
            .is_none_or(|group| person.contains(group))
    }

    /// The group of each place.
    fn places(&self) -> impl Iterator<Item = &str> {
        let groups = self.quorum.groups.iter();
        groups.flat_map(|(group, count)| std::iter::repeat_n(group.as_str(), (*count).into()))
    }

    fn missing_with(&self, more: &[Memberships]) -> Missing {
        let people: Vec<&Memberships> = self.voters.iter().chain(more).collect();
        let places: Vec<&str> = self.places().collect();
        let from_groups = places.len() - most_places_filled(&people, &places);
        let mut from_team = usize::from(self.quorum.approvals).saturating_sub(
            people
                .iter()
                .filter(|person| self.is_team_approver(person))
                .count(),
        );
        if self.team_approvers.is_none() {
            // Whoever fills the open places will count here too.
            from_team = from_team.saturating_sub(from_groups);
        }
        Missing {
            from_team,
            from_groups,
        }
    }
}

/// The size of a maximum bipartite matching of people to places, by augmenting paths. Filling places
/// in the order of the votes would not do: a member of two groups may have to move to the other
/// group's place, to make room for a later voter who is in only one.
fn most_places_filled(people: &[&Memberships], places: &[&str]) -> usize {
    fn place<'a>(
        person: &'a Memberships,
        places: &[&str],
        holders: &mut [Option<&'a Memberships>],
        tried: &mut [bool],
    ) -> bool {
        for (index, group) in places.iter().enumerate() {
            if tried[index] || !person.contains(*group) {
                continue;
            }
            tried[index] = true;
            let holder = holders[index];
            if holder.is_none_or(|holder| place(holder, places, holders, tried)) {
                holders[index] = Some(person);
                return true;
            }
        }
        false
    }
    let mut holders = vec![None; places.len()];
    for person in people {
        place(person, places, &mut holders, &mut vec![false; places.len()]);
    }
    holders.iter().flatten().count()
}
