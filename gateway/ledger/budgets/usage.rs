//! How full the budgets are, for people to look at.

use std::time::Duration;

use jiff::Timestamp;

use super::balances::draws;
use crate::ledger::search::WindowTotal;
use crate::ledger::{Call, Ledger, Permissions, Stored, Tx};
use crate::model::budget::{Budget, Per, Window};

const HOLDERS_SHOWN: u32 = 5;
const WINDOWS_SHOWN: usize = 14;

pub struct Usage {
    pub budget: Budget,
    /// The largest spenders of the current window, largest first.
    pub holders: Vec<(String, i64)>,
    /// What all holders spent in each of the latest windows, by its start, oldest first. The last
    /// is the current one.
    pub history: Vec<(Timestamp, WindowTotal)>,
}

impl Usage {
    pub fn is_used(&self) -> bool {
        self.history.iter().any(|(_, window)| window.holders > 0)
    }

    /// How many holders of the current window are not among `holders`, and what they spent.
    pub fn others(&self) -> Option<(i64, i64)> {
        let (_, all) = self.history.last()?;
        let shown_minor: i64 = self.holders.iter().map(|(_, spent)| spent).sum();
        let count = all.holders - self.holders.len() as i64;
        (count > 0).then_some((count, all.total_minor - shown_minor))
    }
}

/// One call's part in one budget.
pub struct Share {
    pub budget: Budget,
    pub others_minor: i64,
    pub own_minor: i64,
}

impl Ledger {
    pub fn usage(
        &self,
        tx: &mut dyn Tx,
        viewer: &Permissions,
        now: Timestamp,
    ) -> Stored<Vec<Usage>> {
        let in_use = self.budgets_in_use(tx, viewer, now, HOLDERS_SHOWN)?;
        let mut listed = Vec::new();
        for configured in self
            .budgets()
            .filter(|budget| viewer.may_see_budget(budget))
        {
            let mut forms = Vec::new();
            for budget in self.real_and_simulated(configured) {
                let current = in_use.iter().find(|(used, _)| std::ptr::eq(*used, budget));
                forms.push(Usage {
                    budget: budget.clone(),
                    holders: current
                        .map(|(_, holders)| holders.clone())
                        .unwrap_or_default(),
                    history: history(tx, budget, viewer, now)?,
                });
            }
            if forms.iter().any(Usage::is_used) {
                forms.retain(Usage::is_used);
            } else {
                forms.truncate(1);
            }
            listed.extend(forms);
        }
        Ok(listed)
    }

    /// The budgets that a waiting call would draw on if it were sent now. Where a list draws on
    /// several balances of one budget, this is the fullest.
    pub fn shares(&self, tx: &mut dyn Tx, call: &Call, now: Timestamp) -> Stored<Vec<Share>> {
        let (wanted, reserved, mut shares) = (
            call.intent.entries(now),
            call.required_entries(),
            Vec::new(),
        );
        for budget in &self.budgets {
            let (reserved, mut parts) = (draws(budget, &reserved), Vec::new());
            for (bucket, (own_minor, _)) in draws(budget, &wanted) {
                let reserved_minor = reserved.get(&bucket).map_or(0, |(amount, _)| *amount);
                parts.push((tx.balance(&bucket)? - reserved_minor, own_minor));
            }
            let fullest = parts.into_iter().max_by_key(|(others, own)| others + own);
            shares.extend(fullest.map(|(others_minor, own_minor)| Share {
                budget: budget.clone(),
                others_minor,
                own_minor,
            }));
        }
        Ok(shares)
    }
}

fn history(
    tx: &mut dyn Tx,
    budget: &Budget,
    viewer: &Permissions,
    now: Timestamp,
) -> Stored<Vec<(Timestamp, WindowTotal)>> {
    let earlier = |start: &Timestamp| {
        let before = start.checked_sub(Duration::from_secs(1)).ok()?;
        (budget.measure.window != Window::Total).then(|| budget.window_starts_at(before))
    };
    let mut history = Vec::new();
    let starts = std::iter::successors(Some(budget.window_starts_at(now)), earlier);
    for starts_at in starts.take(WINDOWS_SHOWN) {
        let mut window = WindowTotal::default();
        if viewer.sees_all() || !matches!(budget.measure.per, Per::Agent | Per::Run) {
            window = tx.window_total(&budget.meter, starts_at)?;
        } else {
            let holders = tx.balances(&budget.meter, starts_at, u32::MAX)?;
            for (_, spent) in holders
                .iter()
                .filter(|(holder, _)| viewer.may_see_holder(budget, holder))
            {
                window.holders += 1;
                window.total_minor += spent;
                window.largest_minor = window.largest_minor.max(*spent);
            }
        }
        history.insert(0, (starts_at, window));
    }
    Ok(history)
}
