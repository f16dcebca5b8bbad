//! Who may see a call, and who may vote on it. Every page, operation and export asks here.
//!
//! | A call of | Is seen and decided by |
//! |---|---|
//! | no team | everyone |
//! | a team | the team's approvers, and the members of any group that a rule named for this call |
//!
//! Auditors also see every other call, masked. Scopes are checked apart from this, and say what a
//! person can do with the calls that are theirs.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::documents::Document;
use super::{Call, CommandResult, Hold, Intent, Ledger, Stored, Tx, or_refuse};
use crate::model::budget::{Budget, Per};
use crate::model::caller::{Caller, Identity};
use crate::model::quorum::{MAX_APPROVALS, Memberships, Quorum, VoteCount};
use crate::model::reason::{Code, Reason};
use crate::model::scope;
use crate::model::team::{Team, Teams};

/// What an outside issuer last said of a person's groups.
#[derive(Serialize, Deserialize)]
pub struct OutsideGroups {
    pub person: Identity,
    pub groups: BTreeSet<String>,
    /// When the token that said so was issued.
    pub stated_at: Timestamp,
    /// After this, the person needs a newer token to act. Their earlier votes still count.
    pub fresh_until: Timestamp,
}

impl Document for OutsideGroups {
    const KIND: &str = "outside_groups";

    fn id(&self) -> String {
        self.person.to_string()
    }
}

/// What one person may see and decide.
#[derive(Clone)]
pub struct Permissions {
    teams: Arc<Teams>,
    pub(super) groups: Memberships,
    is_auditor: bool,
}

impl Permissions {
    /// The same person without an auditor's sight. Use it to look calls up by payee, since a match
    /// would tell them what a mask hides.
    pub fn without_auditing(&self) -> Self {
        Self {
            is_auditor: false,
            ..self.clone()
        }
    }

    /// What may be shown beside `call` of other calls to the same payee. Where the person can read
    /// the payee, those must be the person's own too.
    pub fn beside(&self, call: &Call) -> Self {
        match self.may_decide(call) {
            true => self.without_auditing(),
            false => self.clone(),
        }
    }

    pub fn sees_all(&self) -> bool {
        self.is_auditor || self.teams.iter().all(|team| self.is_in(Some(team)))
    }

    /// Whether the person is among a team's approvers. `None` is no team, which is everyone's.
    pub fn is_in(&self, team: Option<&Team>) -> bool {
        team.is_none_or(|team| self.groups.contains(&team.approvers))
    }

    /// The teams that the person approves for.
    pub fn teams(&self) -> impl Iterator<Item = &Team> {
        self.teams.iter().filter(|team| self.is_in(Some(team)))
    }

    /// Whether the call is the person's own to read in full, approve or deny, as far as their
    /// scopes go. [`Ledger::may_vote`] says whether their approval would count.
    pub fn may_decide(&self, call: &Call) -> bool {
        let quorum = call.hold.as_ref().and_then(|hold| hold.quorum.as_ref());
        self.is_in_team_of(&call.intent)
            || quorum.is_some_and(|quorum| quorum.names_a_group_of(&self.groups))
    }

    pub fn may_see(&self, call: &Call) -> bool {
        self.is_auditor || self.may_decide(call)
    }

    pub fn is_in_team_of(&self, intent: &Intent) -> bool {
        self.is_in(self.teams.of_call(intent.agent(), intent.team.as_deref()))
    }

    /// Whether the person can grant this agent a mandate, and read its mandates in full.
    pub fn may_decide_for(&self, agent: &Identity) -> bool {
        self.is_in(self.teams.of_agent(agent))
    }

    pub fn may_see_agent(&self, agent: &Identity) -> bool {
        self.is_auditor || self.may_decide_for(agent)
    }

    pub fn may_see_budget(&self, budget: &Budget) -> bool {
        let measure = &budget.measure;
        let team = measure
            .only_team()
            .and_then(|name| self.teams.by_name.get(name));
        (self.is_auditor || self.is_in(team))
            && (measure.only_agent.as_ref()).is_none_or(|agent| self.may_see_agent(agent))
    }

    pub(super) fn may_see_holder(&self, budget: &Budget, holder: &str) -> bool {
        let agent = match budget.measure.per {
            Per::Agent => holder,
            Per::Run => holder.rsplit_once(' ').map_or(holder, |(agent, _)| agent),
            Per::Team | Per::Payee | Per::Upstream | Per::All => return true,
        };
        self.may_see_agent(&Identity::new(agent))
    }

    /// The time zone of the person's teams, if they all have the same one of their own.
    pub fn zone(&self) -> Option<&TimeZone> {
        let mut zones = self
            .teams()
            .map(|team| team.profile.as_ref().map(|profile| &profile.time_zone));
        let first = zones.next()??;
        zones.all(|zone| zone == Some(first)).then_some(first)
    }
}

/// What a held call still waits for.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct QuorumStatus {
    /// The groups from which an approval is still of use.
    pub waits_for: BTreeSet<String>,
    /// Too few people can approve, so the call can only be denied or expire.
    pub is_unreachable: bool,
}

impl Ledger {
    /// Those of a person who is making a request.
    pub fn permissions(
        &self,
        tx: &mut dyn Tx,
        person: &Caller,
        now: Timestamp,
    ) -> Stored<Permissions> {
        Ok(Permissions {
            is_auditor: person.has(scope::COMPLIANCE),
            ..self.permissions_of(tx, &person.id, now)?
        })
    }

    /// The same, from the configuration alone. That is all there is to know, unless
    /// [`Self::has_outside_groups`].
    pub fn listed_permissions(&self, person: &Caller) -> Permissions {
        Permissions {
            teams: self.teams.clone(),
            groups: self.teams.memberships(&person.id, &BTreeSet::new()),
            is_auditor: person.has(scope::COMPLIANCE),
        }
    }

    pub fn has_outside_groups(&self, person: &Identity) -> bool {
        let claims = &self.teams.groups_claims;
        person
            .issuer()
            .is_some_and(|issuer| claims.contains_key(issuer))
    }

    /// For a decision, inside its transaction.
    pub(super) fn permissions_of(
        &self,
        tx: &mut dyn Tx,
        person: &Identity,
        now: Timestamp,
    ) -> Stored<Permissions> {
        Ok(Permissions {
            teams: self.teams.clone(),
            groups: self.memberships(tx, person, now)?,
            is_auditor: false,
        })
    }

    /// A person's groups, by the configuration and by what their issuer last said, unless that had
    /// gone stale by `acted_at`.
    fn memberships(
        &self,
        tx: &mut dyn Tx,
        person: &Identity,
        acted_at: Timestamp,
    ) -> Stored<Memberships> {
        let mut outside = BTreeSet::new();
        if self.has_outside_groups(person)
            && let Some(stated) = tx.get::<OutsideGroups>(person.as_str(), acted_at)?
            && acted_at < stated.fresh_until
        {
            outside = stated.groups;
        }
        Ok(self.teams.memberships(person, &outside))
    }

    /// Whether this person's approval of a held call would count.
    pub fn may_vote(
        &self,
        tx: &mut dyn Tx,
        call: &Call,
        person: &Identity,
        now: Timestamp,
    ) -> CommandResult<()> {
        let permissions = self.permissions_of(tx, person, now)?;
        if !permissions.may_decide(call) {
            return Ok(Err(not_in_team()));
        }
        or_refuse!(call.is_someone_else(tx, person, now)?);
        let Some(hold) = &call.hold else {
            return Ok(Ok(()));
        };
        let quorum = hold.quorum();
        let (count, _) = self.vote_count(tx, &call.intent, hold, &quorum)?;
        // A change of groups can meet a quorum without a vote. Then any vote sets the call going.
        if count.is_met() || count.is_advanced_by(&permissions.groups) {
            return Ok(Ok(()));
        }
        let groups = Vec::from_iter(count.awaited_groups()).join(" and ");
        Ok(Err(Code::NotAnApprover.because(format!(
            "This call waits for {groups}, so your approval would not count."
        ))))
    }

    /// Counts a hold's votes by today's groups, and sets how many it needs. The votes of people who
    /// can no longer approve the call are taken off, and those people are returned.
    pub(super) fn count_votes(
        &self,
        tx: &mut dyn Tx,
        intent: &Intent,
        hold: &mut Hold,
    ) -> Stored<Vec<Identity>> {
        let quorum = hold.quorum();
        let (count, void) = self.vote_count(tx, intent, hold, &quorum)?;
        hold.votes.retain(|vote| !void.contains(&vote.by));
        if hold.quorum.is_some() {
            let to_go = count.votes_to_go(|group| {
                let team = count.team_approvers;
                team.is_some_and(|team| self.teams.is_subgroup(group, team))
            });
            hold.approvals_needed = u8::try_from(hold.votes.len() + to_go).unwrap_or(u8::MAX);
        }
        Ok(void)
    }

    /// The voters of a waiting call who can no longer approve it.
    pub fn void_voters(&self, tx: &mut dyn Tx, call: &Call) -> Stored<Vec<Identity>> {
        match call.hold.clone() {
            Some(mut hold) => self.count_votes(tx, &call.intent, &mut hold),
            None => Ok(Vec::new()),
        }
    }

    /// The count of the valid votes, and the voters of the others.
    fn vote_count<'a>(
        &'a self,
        tx: &mut dyn Tx,
        intent: &Intent,
        hold: &Hold,
        quorum: &'a Quorum,
    ) -> Stored<(VoteCount<'a>, Vec<Identity>)> {
        let mut count = VoteCount {
            quorum,
            team_approvers: self.team_of(intent).map(|team| team.approvers.as_str()),
            voters: Vec::new(),
        };
        let mut void = Vec::new();
        for vote in &hold.votes {
            let groups = self.memberships(tx, &vote.by, vote.at)?;
            if count.admits(&groups) {
                count.voters.push(groups);
            } else {
                void.push(vote.by.clone());
            }
        }
        Ok((count, void))
    }

    /// `approvers` is everyone who has the scope to approve, if they can all be known.
    pub fn quorum_status(
        &self,
        tx: &mut dyn Tx,
        call: &Call,
        approvers: Option<&[Identity]>,
        now: Timestamp,
    ) -> Stored<QuorumStatus> {
        let Some(hold) = &call.hold else {
            return Ok(QuorumStatus::default());
        };
        let quorum = hold.quorum();
        let (count, _) = self.vote_count(tx, &call.intent, hold, &quorum)?;
        let groups = &self.teams.groups;
        let known: BTreeSet<&Identity> = match approvers {
            Some(approvers) => approvers.iter().collect(),
            None => groups.values().flat_map(|group| &group.people).collect(),
        };
        let mut possible = Vec::new();
        for person in known {
            if call.is_someone_else(tx, person, now)?.is_ok() {
                possible.push(self.memberships(tx, person, now)?);
            }
        }
        if approvers.is_none() {
            // Any number of people may be in an outside issuer's group, or in no group.
            let open = groups.iter().filter(|(_, group)| group.size().is_none());
            let open = open.map(|(name, _)| Memberships::from([name.clone()]));
            for unknown in open.chain([Memberships::new()]) {
                possible.extend(std::iter::repeat_n(unknown, MAX_APPROVALS.into()));
            }
        }
        Ok(QuorumStatus {
            waits_for: count.awaited_groups(),
            is_unreachable: !count.is_met_with(&possible),
        })
    }
}

/// It names neither the team nor the call's state, since the person may not see the call.
pub(super) fn not_in_team() -> Reason {
    Code::NotAnApprover.because("This is another team's, and only its approvers can decide it.")
}
