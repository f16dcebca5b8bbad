//! How full the budgets are, for people to look at.

use std::time::Duration;

use jiff::Timestamp;

use super::balances::Holders;
use crate::ledger::{Call, Ledger, Stored, Tx};
use crate::model::budget::{Bucket, Budget, Window};

const HOLDERS_SHOWN: u32 = 5;
const WINDOWS_SHOWN: usize = 14;

pub struct Usage {
    pub budget: Budget,
    /// The largest spenders of the current window, largest first.
    pub holders: Vec<(String, i64)>,
    /// What the first of them spent in each of the latest windows, by its start, oldest first.
    pub history: Vec<(Timestamp, i64)>,
}

/// One call's part in one budget.
pub struct Share {
    pub budget: Budget,
    pub others_minor: i64,
    pub own_minor: i64,
}

impl Ledger {
    pub fn usage(&self, tx: &mut dyn Tx, now: Timestamp) -> Stored<Vec<Usage>> {
        let in_use = self.budgets_in_use(tx, now, HOLDERS_SHOWN)?;
        let usage = |(budget, holders): (&Budget, Holders)| {
            let earlier = |start: &Timestamp| {
                Some(budget.window_starts_at(start.checked_sub(Duration::from_secs(1)).ok()?))
            };
            let mut history = Vec::new();
            if let Some((holder, _)) = holders
                .first()
                .filter(|_| budget.measure.window != Window::Total)
            {
                for starts_at in std::iter::successors(Some(budget.window_starts_at(now)), earlier)
                    .take(WINDOWS_SHOWN)
                {
                    let bucket = Bucket {
                        meter: budget.meter.clone(),
                        holder: holder.clone(),
                        starts_at,
                    };
                    history.insert(0, (starts_at, tx.balance(&bucket)?));
                }
            }
            Ok(Usage {
                budget: budget.clone(),
                holders,
                history,
            })
        };
        in_use.into_iter().map(usage).collect()
    }

    /// The budgets that a waiting call would draw on if it were sent now.
    pub fn shares(&self, tx: &mut dyn Tx, call: &Call, now: Timestamp) -> Stored<Vec<Share>> {
        let (wanted, reserved, mut shares) = (
            call.intent.entries(now),
            call.required_entries(),
            Vec::new(),
        );
        for budget in &self.budgets {
            for (entry, bucket) in wanted
                .iter()
                .filter_map(|entry| Some((entry, budget.bucket(entry)?)))
            {
                let own = reserved
                    .iter()
                    .filter(|entry| budget.bucket(entry).as_ref() == Some(&bucket));
                let others_minor =
                    tx.balance(&bucket)? - own.map(|entry| entry.amount).sum::<i64>();
                shares.push(Share {
                    budget: budget.clone(),
                    others_minor,
                    own_minor: entry.amount,
                });
            }
        }
        Ok(shares)
    }
}
