//! The totals of the week and the month.
//!
//! They are sums over the counters that the day's totals use, so a payment writes nothing for them,
//! and a rule that is added in the middle of a month sees all of it. Those counters are kept for
//! longer than the others, and are added up only for a policy that reads the result.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::base::clock::after;
use crate::ledger::documents::Document;
use crate::ledger::{Stored, Tx};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// Longer than any month, in any time zone.
pub(in crate::ledger) const KEPT_FOR: Duration = DAY.saturating_mul(33);
/// The last word in the names of the agents' and the payees' totals.
pub const TOTAL: &str = "total";

/// As the day's totals, since Monday and since the first of the month.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub(super) struct PeriodTotals {
    pub agent_week_minor: i64,
    pub agent_month_minor: i64,
    pub payee_week_minor: i64,
    pub payee_month_minor: i64,
}

/// When a rule last read these totals, to within a day. It is in the store because erasure, on any
/// node, must then keep the payees that the totals go by.
#[derive(Serialize, Deserialize)]
struct LastUse(Timestamp);

impl Document for LastUse {
    const KIND: &str = "period_totals_in_use";

    fn id(&self) -> String {
        String::new()
    }

    fn expires_at(&self) -> Option<Timestamp> {
        Some(after(self.0, KEPT_FOR))
    }
}

pub(super) fn note_use(tx: &mut dyn Tx, now: Timestamp) -> Stored<()> {
    match tx.get::<LastUse>("", now)? {
        Some(LastUse(at)) if now < after(at, DAY) => Ok(()),
        _ => tx.put(&LastUse(now)),
    }
}

pub(in crate::ledger) fn are_in_use(tx: &mut dyn Tx, now: Timestamp) -> Stored<bool> {
    Ok(tx.get::<LastUse>("", now)?.is_some())
}
