//! How full the budgets are, for people to look at.

use std::time::Duration;

use jiff::Timestamp;

use super::balances::{Holders, draws};
use crate::ledger::{Call, Ledger, Permissions, Stored, Tx};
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
    pub fn usage(
        &self,
        tx: &mut dyn Tx,
        viewer: &Permissions,
        now: Timestamp,
    ) -> Stored<Vec<Usage>> {
        let in_use = self.budgets_in_use(tx, viewer, now, HOLDERS_SHOWN)?;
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
