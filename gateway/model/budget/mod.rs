//! Budgets, and the mapping from a ledger entry to the balance that it counts in.

mod window;

use std::collections::BTreeSet;
use std::ops::Not;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use window::Window;

use super::caller::Identity;
use super::money::Money;
use super::payee::Payee;
use super::profile::Profile;
use super::run::RunId;
use super::team::{TeamAgents, Teams};
use crate::base::digest::digest;

/// Names of the two cost budgets that every profile brings.
pub const RUN_COST: &str = "run-cost";
pub const DAILY_COST: &str = "daily-cost";

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Per {
    Agent,
    Team,
    Payee,
    Upstream,
    Run,
    All,
}

/// What an amount was for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Pay,
    Collect,
    Cost,
}

/// The dimensions by which a budget can be partitioned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spender {
    pub agent: Identity,
    pub upstream: String,
    pub payee: Option<Payee>,
    pub run: Option<RunId>,
    /// The agent's team at the time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
}

/// One ledger entry. Entries are append-only: releasing money adds a negative entry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub call: Uuid,
    /// Selects the window. A reversing entry has the time of the entry that it reverses.
    pub counted_at: Timestamp,
    pub kind: Kind,
    /// Minor units; millionths of a dollar for a cost.
    pub amount: i64,
    pub currency: String,
    pub spender: Spender,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_simulated: bool,
}

/// What a budget counts. The name and limit are excluded, so that editing them keeps the balances.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Measure {
    pub per: Per,
    pub window: Window,
    pub counts: Vec<Kind>,
    pub only_agent: Option<Identity>,
    pub only_upstream: Option<String>,
    pub only_payee: Option<Payee>,
    /// Counts simulated money instead of real money.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_simulated: bool,
    /// It has the teams' agents, so that a change to them builds its balances anew.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub teams: Option<(TeamFilter, TeamAgents)>,
}

/// Which teams' spending a budget counts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TeamFilter {
    Only(String),
    /// That of every other team, and of agents in none.
    Except(BTreeSet<String>),
}

impl Measure {
    pub fn only_team(&self) -> Option<&str> {
        match &self.teams {
            Some((TeamFilter::Only(team), _)) => Some(team),
            _ => None,
        }
    }

    /// Whether it counts what this agent spends. `recorded` is the team in an entry.
    pub fn counts_agent(&self, agent: &Identity, recorded: Option<&str>) -> bool {
        let counts_team = self.teams.as_ref().is_none_or(|(filter, agents)| {
            match (filter, agents.team_of(agent, recorded)) {
                (TeamFilter::Only(only), team) => team == Some(only),
                (TeamFilter::Except(others), team) => {
                    team.is_none_or(|team| !others.contains(team))
                }
            }
        });
        counts_team && (self.only_agent.as_ref()).is_none_or(|only| only.names(agent))
    }

    pub fn new(per: Per, window: Window, kind: Kind) -> Self {
        Self {
            per,
            window,
            counts: vec![kind],
            only_agent: None,
            only_upstream: None,
            only_payee: None,
            is_simulated: false,
            teams: None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Budget {
    pub name: String,
    pub limit: Money,
    pub measure: Measure,
    /// Identifies this budget's balances in the store.
    pub meter: String,
    zone: TimeZone,
}

/// The key of one balance: the meter, the holder and the start of the window.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bucket {
    pub meter: String,
    pub holder: String,
    pub starts_at: Timestamp,
}

impl Budget {
    pub fn new(name: impl Into<String>, limit: Money, measure: Measure, zone: &TimeZone) -> Self {
        let definition = serde_json::json!([measure, limit.currency, zone.iana_name()]).to_string();
        let meter = digest([definition])[..16].to_owned();
        Self {
            name: name.into(),
            limit,
            measure,
            meter,
            zone: zone.clone(),
        }
    }

    /// The profile's cap on one run's cost, and the daily ceiling that stops an agent from
    /// escaping it by inventing run ids.
    pub fn from_profile(profile: &Profile) -> [Self; 2] {
        let cost = |name, limit: crate::model::money::Cost, per, window| {
            Self::new(
                name,
                limit.as_money(),
                Measure::new(per, window, Kind::Cost),
                &profile.time_zone,
            )
        };
        [
            cost(RUN_COST, profile.max_run_cost, Per::Run, Window::Total),
            cost(DAILY_COST, profile.max_daily_cost, Per::Agent, Window::Day),
        ]
    }

    /// The same limit, with balances of its own, for simulated money. A tool's cost is always real.
    pub fn for_simulated_money(&self) -> Option<Self> {
        let measure = Measure {
            is_simulated: true,
            ..self.measure.clone()
        };
        (measure.counts != [Kind::Cost])
            .then(|| Self::new(&self.name, self.limit, measure, &self.zone))
    }

    /// The same budget for some teams only, with its windows in `zone`.
    pub fn narrowed(&self, filter: TeamFilter, teams: &Teams, zone: &TimeZone) -> Self {
        let is_everyone = filter == TeamFilter::Except(BTreeSet::new());
        let measure = Measure {
            teams: (!is_everyone).then(|| (filter, teams.agents.clone())),
            ..self.measure.clone()
        };
        Self::new(&self.name, self.limit, measure, zone)
    }

    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    /// Agents choose their payees and run ids, so budgets per payee or per run bound nothing alone.
    pub fn bounds_payments(&self) -> bool {
        self.measure.counts.contains(&Kind::Pay)
            && !matches!(self.measure.per, Per::Payee | Per::Run)
    }

    /// The balance that this entry counts in, if this budget counts it at all.
    pub fn bucket(&self, entry: &Entry) -> Option<Bucket> {
        let counted = self.measure.counts.contains(&entry.kind)
            && entry.currency == self.limit.currency.code()
            && entry.is_simulated == self.measure.is_simulated;
        counted
            .then(|| self.bucket_of(&entry.spender, entry.counted_at))
            .flatten()
    }

    pub fn bucket_of(&self, spender: &Spender, at: Timestamp) -> Option<Bucket> {
        let Measure {
            per,
            window,
            only_upstream,
            only_payee,
            ..
        } = &self.measure;
        let listed = only_payee.as_ref().map(|only| {
            spender
                .payee
                .as_ref()
                .is_some_and(|payee| only.covers(payee))
        });
        if !self
            .measure
            .counts_agent(&spender.agent, spender.team.as_deref())
            || only_upstream
                .as_ref()
                .is_some_and(|only| *only != spender.upstream)
            || listed == Some(false)
        {
            return None;
        }
        let holder = match per {
            Per::Agent => spender.agent.to_string(),
            Per::Team => self.measure.only_team()?.to_owned(),
            // Subaccounts are free text, so an account and all of them share one balance.
            Per::Payee => spender.payee.as_ref()?.account_only().to_owned(),
            Per::Upstream => spender.upstream.clone(),
            Per::Run => run_holder(spender, at, &self.zone),
            Per::All => String::new(),
        };
        Some(Bucket {
            meter: self.meter.clone(),
            holder,
            starts_at: window.around(at, &self.zone).0,
        })
    }

    /// When the window that holds `at` ends.
    pub fn resets_at(&self, at: Timestamp) -> Option<Timestamp> {
        self.measure.window.around(at, &self.zone).1
    }

    pub fn window_starts_at(&self, at: Timestamp) -> Timestamp {
        self.measure.window.around(at, &self.zone).0
    }

    pub fn money(&self, amount_minor: i64) -> Money {
        Money {
            amount_minor,
            ..self.limit
        }
    }
}

/// Names a run. Calls without a run id make up one run per agent and local day.
pub fn run_holder(spender: &Spender, at: Timestamp, zone: &TimeZone) -> String {
    match &spender.run {
        Some(run) => run.of(&spender.agent),
        None => format!("{} @{}", spender.agent, zone.to_datetime(at).date()),
    }
}

/// Why a call gets HTTP 402. These fields are the `data` of its JSON-RPC error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exhausted {
    pub budget: String,
    pub limit: String,
    pub remaining: String,
    /// `None` when waiting does not help.
    pub resets_at: Option<Timestamp>,
    /// The whole run is stopped, not only this call.
    pub run_cut_off: bool,
}
