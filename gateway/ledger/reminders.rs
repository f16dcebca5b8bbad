//! Notifications that come before the harm: a budget is running low, or a hold is about to expire.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Alert, Call, CallBrief, Ledger, Stored, Tx};
use crate::model::budget::{Entry, Per};
use crate::model::state::State;

const LOW_FROM_PERCENT: i128 = 80;
/// A reminder goes out when this fraction of a hold's time is left.
const REMINDER_FRACTION: i32 = 4;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LowBudget {
    pub budget: String,
    /// The agent, team or upstream whose balance it is.
    pub holder: Option<String>,
    pub limit: String,
    pub spent: String,
    pub resets_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub simulated: bool,
}

impl Ledger {
    /// Notifies of each balance that `entry`, which has just been posted, took to 80% of its limit.
    /// That is told once in a window, even if money comes back and the balance gets there again.
    pub(super) fn notify_of_low_budgets(&self, tx: &mut dyn Tx, entry: &Entry) -> Stored<()> {
        if entry.amount <= 0 || !self.has_channels() {
            return Ok(());
        }
        // A message must not name a payee, and agents can make up any number of runs.
        let told = self.budgets.iter();
        for budget in told.filter(|budget| !matches!(budget.measure.per, Per::Payee | Per::Run)) {
            let Some(bucket) = budget.bucket(entry) else {
                continue;
            };
            let (measure, spent) = (&budget.measure, tx.balance(&bucket)?);
            let is_low = |spent: i64| {
                i128::from(spent) * 100 >= i128::from(budget.limit.amount_minor) * LOW_FROM_PERCENT
            };
            if !is_low(spent) || is_low(spent - entry.amount) {
                continue;
            }
            let balance = (&bucket.meter, &bucket.holder, bucket.starts_at);
            let fingerprint = serde_json::to_string(&(&budget.name, budget.limit, balance))?;
            let alert = Alert::BudgetLow(LowBudget {
                budget: budget.name.clone(),
                holder: Some(bucket.holder).filter(|holder| !holder.is_empty()),
                limit: budget.limit.to_string(),
                spent: budget.money(spent).to_string(),
                resets_at: budget.resets_at(entry.counted_at),
                simulated: measure.is_simulated,
            });
            let is_one_teams = measure.per == Per::Agent
                || measure.only_agent.is_some()
                || measure.only_team().is_some();
            if is_one_teams {
                let spender = &entry.spender;
                let team = self.teams.of_call(&spender.agent, spender.team.as_deref());
                self.notify_team(tx, team, &fingerprint, alert, entry.counted_at)?;
            } else {
                self.notify(tx, &fingerprint, alert, entry.counted_at)?;
            }
        }
        Ok(())
    }

    /// Puts a new hold's reminder in the outbox, for a later time. So nothing has to search the
    /// holds for those that are about to expire.
    pub(super) fn schedule_reminder(&self, tx: &mut dyn Tx, call: &Call) -> Stored<()> {
        let Some(hold) = call.hold.as_ref().filter(|_| call.state == State::Held) else {
            return Ok(());
        };
        let notice = hold.expires_at.duration_since(call.created_at) / REMINDER_FRACTION;
        let at = hold
            .expires_at
            .checked_sub(notice)
            .unwrap_or(call.created_at);
        let team = self.team_of(&call.intent);
        let alert = Alert::HoldExpiring {
            call: CallBrief::of(call, team),
            approvals: 0,
            approvals_needed: hold.approvals_needed,
            expires_at: hold.expires_at,
        };
        self.notify_team(tx, team, &format!("expiring {}", call.id()), alert, at)
    }
}

impl Alert {
    /// Gives a reminder its call's present votes and codes. Returns whether the alert still applies.
    pub(super) fn bring_up_to_date(&mut self, tx: &mut dyn Tx, now: Timestamp) -> Stored<bool> {
        let Self::HoldExpiring {
            call: brief,
            approvals,
            approvals_needed,
            expires_at,
        } = self
        else {
            return Ok(true);
        };
        let waiting = tx.call(brief.id)?.filter(|call| call.state.is_waiting());
        let Some((call, hold)) = waiting
            .as_ref()
            .and_then(|call| Some((call, call.hold.as_ref()?)))
        else {
            return Ok(false);
        };
        // A deferral has moved the expiry that this would tell of.
        if call.deferral.is_some() && hold.expires_at != *expires_at {
            return Ok(false);
        }
        brief.codes = CallBrief::of(call, None).codes;
        (*approvals, *approvals_needed) = (hold.votes.len(), hold.approvals_needed);
        Ok(now < *expires_at)
    }
}
