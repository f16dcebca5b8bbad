//! The ledger's figures for `/metrics`.
//!
//! That page needs no token, so a figure is named only by what the configuration names, and is never
//! an amount. No read here grows with the calls that have ended.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::{CallFilter, ChannelFault, Ledger, Stored, Tx};
use crate::model::budget::{Budget, Per};
use crate::model::state::State;

const OPEN_STATES: [State; 5] = {
    use State::{Dispatched, Held, Pending, Queued, Unknown};
    [Held, Queued, Dispatched, Pending, Unknown]
};
/// When a call became pending is in its body, and in no index. So only the oldest are read.
const MAX_PENDING_READ: u32 = 1000;

pub struct LedgerGauges {
    pub open_calls: Vec<(State, i64)>,
    /// By team. The empty name stands for agents in none.
    pub holds: BTreeMap<String, OpenHolds>,
    /// By upstream, for those that have any.
    pub overdue: BTreeMap<String, i64>,
    /// Each budget, with the largest balance of its current window.
    pub budgets: Vec<(Budget, i64)>,
    pub channels: Vec<(String, Option<ChannelFault>)>,
    pub freezes: usize,
}

#[derive(Default)]
pub struct OpenHolds {
    pub count: i64,
    pub first_expires_in: Option<Duration>,
}

impl Ledger {
    pub fn gauges(
        &self,
        tx: &mut dyn Tx,
        overdue_after: Duration,
        now: Timestamp,
    ) -> Stored<LedgerGauges> {
        let counts = OPEN_STATES.map(|state| Ok((state, tx.count_calls(state, u32::MAX)?)));
        Ok(LedgerGauges {
            open_calls: counts.into_iter().collect::<Stored<_>>()?,
            holds: self.holds_by_team(tx, now)?,
            overdue: overdue_by_upstream(tx, overdue_after, now)?,
            budgets: self.largest_balances(tx, now)?,
            channels: self.channel_faults(tx, now)?,
            freezes: tx.freezes()?.len(),
        })
    }

    fn holds_by_team(
        &self,
        tx: &mut dyn Tx,
        now: Timestamp,
    ) -> Stored<BTreeMap<String, OpenHolds>> {
        let names = self.teams.iter().map(|team| team.name.clone());
        let mut by_team: BTreeMap<_, _> = (names.chain([String::new()]))
            .map(|name| (name, OpenHolds::default()))
            .collect();
        for (agent, count, expires_at) in tx.holds_by_agent()? {
            let team = self.teams.of_agent(&agent).map(|team| team.name.clone());
            let holds = by_team.entry(team.unwrap_or_default()).or_default();
            let left = Duration::try_from(expires_at.duration_since(now)).unwrap_or_default();
            holds.count += count;
            holds.first_expires_in = Some(holds.first_expires_in.unwrap_or(left).min(left));
        }
        Ok(by_team)
    }

    /// Leaves out budgets per payee and per run: agents can make any number of their balances.
    fn largest_balances(&self, tx: &mut dyn Tx, now: Timestamp) -> Stored<Vec<(Budget, i64)>> {
        // Another node may have removed a meter, whose balances would then read as zero.
        let (meters, mut largest) = (tx.meters()?, Vec::new());
        for budget in &self.budgets {
            if !matches!(budget.measure.per, Per::Payee | Per::Run)
                && meters.contains(&budget.meter)
            {
                let window = tx.window_total(&budget.meter, budget.window_starts_at(now))?;
                largest.push((budget.clone(), window.largest_minor));
            }
        }
        Ok(largest)
    }
}

fn overdue_by_upstream(
    tx: &mut dyn Tx,
    overdue_after: Duration,
    now: Timestamp,
) -> Stored<BTreeMap<String, i64>> {
    let through = now.checked_sub(overdue_after).unwrap_or(Timestamp::MIN);
    let oldest = tx.calls(&CallFilter {
        state: Some(State::Pending),
        is_oldest_first: true,
        omits_results: true,
        limit: Some(MAX_PENDING_READ),
        ..CallFilter::default()
    })?;
    let mut by_upstream = BTreeMap::new();
    for call in oldest.iter().filter(|call| call.updated_at <= through) {
        *by_upstream.entry(call.intent.upstream.clone()).or_default() += 1;
    }
    Ok(by_upstream)
}
