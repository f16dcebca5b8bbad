//! Balances: the running sums of the entries, one for each budget, holder and window.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::ledger::{Intent, Ledger, Permissions, Stored, Tx};
use crate::model::audit::{self, Event};
use crate::model::budget::{
    Bucket, Budget, Entry, Exhausted, Kind, Per, Spender, Window, run_holder,
};
use crate::model::caller::Identity;
use crate::model::run::RunId;
use crate::model::state::State;

const MAX_HOLDERS_SHOWN: u32 = 100;
/// How many holders are searched for those that a person may see.
const MAX_HOLDERS_READ: u32 = 10_000;

/// Each holder's name, and the amount that it has spent.
pub(in crate::ledger) type Holders = Vec<(String, i64)>;

/// How much of a budget one holder has used in the current window.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Balance {
    pub budget: String,
    pub per: Per,
    pub window: Window,
    /// The one team whose spending it counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    /// `None` for an overall budget, or where the figures hold for anyone who has spent nothing.
    pub holder: Option<String>,
    pub limit: String,
    pub spent: String,
    pub remaining: String,
    #[schemars(with = "Option<String>")]
    pub resets_at: Option<Timestamp>,
    /// It counts simulated money, which has balances of its own under each budget.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub simulated: bool,
}

impl Balance {
    fn new(budget: &Budget, holder: &str, spent: i64, now: Timestamp) -> Self {
        Self {
            budget: budget.name.clone(),
            per: budget.measure.per,
            window: budget.measure.window,
            team: budget.measure.only_team().map(str::to_owned),
            holder: (!holder.is_empty()).then(|| holder.to_owned()),
            limit: budget.limit.to_string(),
            spent: budget.money(spent).to_string(),
            remaining: remaining(budget, spent),
            resets_at: budget.resets_at(now),
            simulated: budget.measure.is_simulated,
        }
    }
}

fn remaining(budget: &Budget, spent: i64) -> String {
    budget
        .money(budget.limit.amount_minor.saturating_sub(spent).max(0))
        .to_string()
}

fn exhaustion(budget: &Budget, spent: i64, counted_at: Timestamp) -> Exhausted {
    Exhausted {
        budget: budget.name.clone(),
        limit: budget.limit.to_string(),
        remaining: remaining(budget, spent),
        resets_at: budget.resets_at(counted_at),
        run_cut_off: false,
    }
}

/// What one call's entries add up to in each balance of a budget, and when they count.
pub(super) fn draws(budget: &Budget, entries: &[Entry]) -> BTreeMap<Bucket, (i64, Timestamp)> {
    let mut draws = BTreeMap::new();
    for entry in entries {
        if let Some(bucket) = budget.bucket(entry) {
            draws.entry(bucket).or_insert((0, entry.counted_at)).0 += entry.amount;
        }
    }
    draws
}

impl Ledger {
    /// Every budget's current window, with its largest spenders.
    pub fn balances(
        &self,
        tx: &mut dyn Tx,
        viewer: &Permissions,
        now: Timestamp,
    ) -> Stored<Vec<Balance>> {
        self.keep_meters(tx)?;
        let mut balances = Vec::new();
        for (budget, mut holders) in self.budgets_in_use(tx, viewer, now, MAX_HOLDERS_SHOWN)? {
            if holders.is_empty() {
                holders.push((String::new(), 0));
            }
            balances.extend(
                holders
                    .iter()
                    .map(|(holder, spent)| Balance::new(budget, holder, *spent, now)),
            );
        }
        Ok(balances)
    }

    /// Each budget with its largest spenders: for real money, for simulated money, or for both, as
    /// they were spent.
    pub(in crate::ledger) fn budgets_in_use(
        &self,
        tx: &mut dyn Tx,
        viewer: &Permissions,
        now: Timestamp,
        limit: u32,
    ) -> Stored<Vec<(&Budget, Holders)>> {
        let read = if viewer.sees_all() {
            limit
        } else {
            MAX_HOLDERS_READ
        };
        let mut in_use = Vec::new();
        for configured in self
            .budgets()
            .filter(|budget| viewer.may_see_budget(budget))
        {
            let first = in_use.len();
            for budget in self.real_and_simulated(configured) {
                let mut holders = tx.balances(&budget.meter, budget.window_starts_at(now), read)?;
                holders.retain(|(holder, _)| viewer.may_see_holder(budget, holder));
                holders.truncate(limit as usize);
                in_use.extend((!holders.is_empty()).then_some((budget, holders)));
            }
            if in_use.len() == first {
                in_use.push((configured, Vec::new()));
            }
        }
        Ok(in_use)
    }

    /// A budget as it is configured, and then its counterpart for simulated money.
    pub(super) fn real_and_simulated(&self, configured: &Budget) -> impl Iterator<Item = &Budget> {
        self.budgets.iter().filter(|budget| {
            budget.name == configured.name
                && budget.measure.only_team() == configured.measure.only_team()
        })
    }

    /// The balances that one agent draws on, and whether its run is cut off. No payee is named.
    /// Each upstream comes with whether it is simulated.
    pub fn balances_of(
        &self,
        tx: &mut dyn Tx,
        agent: &Identity,
        run: Option<&RunId>,
        upstreams: &[(String, bool)],
        now: Timestamp,
    ) -> Stored<(Vec<Balance>, Option<Exhausted>)> {
        let spender = |upstream: &str, budget: Option<&Budget>| Spender {
            agent: agent.clone(),
            upstream: upstream.to_owned(),
            payee: budget.and_then(|budget| budget.measure.only_payee.clone()),
            run: run.cloned(),
            team: None,
        };
        self.keep_meters(tx)?;
        let mut balances = Vec::new();
        for budget in &self.budgets {
            let is_offered = |is_simulated: bool| {
                budget.measure.counts == [Kind::Cost] || is_simulated == budget.measure.is_simulated
            };
            if budget.measure.per == Per::Payee {
                let applies = budget.measure.counts_agent(agent, None)
                    && upstreams
                        .iter()
                        .any(|(_, is_simulated)| is_offered(*is_simulated));
                balances.extend(applies.then(|| Balance::new(budget, "", 0, now)));
                continue;
            }
            let mut buckets = BTreeMap::<Bucket, bool>::new();
            for (name, is_simulated) in upstreams {
                if let Some(bucket) = budget.bucket_of(&spender(name, Some(budget)), now) {
                    *buckets.entry(bucket).or_default() |= is_offered(*is_simulated);
                }
            }
            for (bucket, is_offered) in buckets {
                let spent = tx.balance(&bucket)?;
                balances.extend(
                    (is_offered || spent != 0)
                        .then(|| Balance::new(budget, &bucket.holder, spent, now)),
                );
            }
        }
        Ok((
            balances,
            tx.cut_off(&run_holder(&spender("", None), now, self.zone_of(agent)))?,
        ))
    }

    /// The exhausted budget that stops a new call, if any. Exhausting a per-run budget also cuts
    /// the run off.
    pub(in crate::ledger) fn exhausted(
        &self,
        tx: &mut dyn Tx,
        intent: &Intent,
        now: Timestamp,
    ) -> Stored<Option<Exhausted>> {
        let zone = self.zone_of(intent.agent());
        let run = run_holder(&intent.spender(), now, zone);
        if let Some(cause) = tx.cut_off(&run)? {
            return Ok(Some(cause));
        }
        let Some((per, cause)) = self.shortfall(tx, &intent.entries(now), &[])? else {
            return Ok(None);
        };
        if per != Per::Run {
            return Ok(Some(cause));
        }
        let resets_at = Window::Day
            .around(now, zone)
            .1
            .filter(|_| intent.run.is_none());
        let cut_off = Exhausted {
            run_cut_off: true,
            resets_at,
            ..cause.clone()
        };
        let event = Event::new(audit::Kind::RunCutOff, now)
            .about(intent.subject(), State::Blocked)
            .with(json!(cut_off));
        // An agent can invent any number of run ids. So the cut-off of a run that has spent nothing
        // counts against the agent's audit allowance.
        let is_unused = intent.run.is_some() && cause.remaining == cause.limit;
        if !is_unused {
            tx.audit(&event)?;
        } else if !self.audit_if_allowed(tx, &event, now)? {
            return Ok(Some(cause));
        }
        tx.writes()
            .insert_cut_off(&run, &cut_off)
            .map(|()| Some(cut_off))
    }

    /// A budget by payee that `wanted` would overdraw on top of `drawn`, to which it is added.
    pub(in crate::ledger) fn payee_shortfall(
        &self,
        tx: &mut dyn Tx,
        wanted: &[Entry],
        drawn: &mut BTreeMap<Bucket, i64>,
    ) -> Stored<Option<Exhausted>> {
        let mut short = None;
        for budget in &self.budgets {
            if budget.measure.per != Per::Payee && budget.measure.only_payee.is_none() {
                continue;
            }
            for (bucket, (amount, counted_at)) in draws(budget, wanted) {
                let balance = tx.balance(&bucket)?;
                // Budgets that differ only in their limits share a bucket.
                let meter = format!("{} {}", budget.name, bucket.meter);
                let earlier = drawn.entry(Bucket { meter, ..bucket }).or_default();
                let spent = balance.saturating_add(*earlier);
                *earlier = earlier.saturating_add(amount);
                if spent.saturating_add(amount) > budget.limit.amount_minor {
                    short = Some(exhaustion(budget, spent, counted_at));
                }
            }
        }
        Ok(short)
    }

    /// A budget that `wanted` would overdraw once `released` is given back. Of several, the one
    /// that keeps the caller waiting longest, so that `resets_at` never promises too much.
    pub(in crate::ledger) fn shortfall(
        &self,
        tx: &mut dyn Tx,
        wanted: &[Entry],
        released: &[Entry],
    ) -> Stored<Option<(Per, Exhausted)>> {
        self.keep_meters(tx)?;
        let mut short = Vec::new();
        for budget in &self.budgets {
            let freed = draws(budget, released);
            for (bucket, (amount, counted_at)) in draws(budget, wanted) {
                let freed = freed.get(&bucket).map_or(0, |(amount, _)| *amount);
                let spent = tx.balance(&bucket)? - freed;
                if spent.saturating_add(amount) > budget.limit.amount_minor {
                    short.push((budget.measure.per, exhaustion(budget, spent, counted_at)));
                }
            }
        }
        Ok(short.into_iter().max_by_key(|(per, cause)| {
            (*per == Per::Run, cause.resets_at.unwrap_or(Timestamp::MAX))
        }))
    }
}
