//! The metrics that describe the whole store, and so are the same on every node.

use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::metrics::{gauge, gauges};
use crate::ledger::gauges::LedgerGauges;
use crate::model::budget::Budget;

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct BudgetLabels {
    budget: String,
    team: String,
    simulated: bool,
}

pub(super) fn register<'a>(
    all: &mut Registry,
    ledger: &LedgerGauges,
    upstreams: impl Iterator<Item = &'a String>,
) {
    let open_calls = (ledger.open_calls.iter()).map(|(state, count)| (state.to_string(), *count));
    all.register(
        "open_calls",
        "Side effects that have not ended",
        gauges("state", open_calls),
    );
    let holds = || (ledger.holds.iter()).map(|(team, holds)| (team.clone(), holds));
    all.register(
        "open_holds",
        "Calls that wait for approval",
        gauges("team", holds().map(|(team, holds)| (team, holds.count))),
    );
    let expiries = holds()
        .filter_map(|(team, holds)| Some((team, holds.first_expires_in?.as_secs().cast_signed())));
    all.register(
        "next_hold_expiry_seconds",
        "Time until the first of those expires",
        gauges("team", expiries),
    );
    let overdue = (upstreams.map(|name| (name.clone(), 0))).chain(ledger.overdue.clone());
    all.register(
        "overdue_payments",
        "Calls that have been pending for notify_pending_after",
        gauges("upstream", overdue),
    );
    all.register(
        "budget_used_ratio",
        "The largest balance of the current window, as a part of the limit",
        budget_ratios(&ledger.budgets),
    );
    all.register(
        "freezes",
        "Freezes in force",
        gauge(ledger.freezes.try_into().unwrap_or(i64::MAX)),
    );

    let channels = || (ledger.channels.iter()).map(|(name, fault)| (name.clone(), fault.as_ref()));
    let is_up = channels().map(|(name, fault)| {
        let is_up = fault.is_none_or(|fault| fault.failing_since.is_none());
        (name, is_up.into())
    });
    all.register(
        "channel_up",
        "Whether the latest notification was taken",
        gauges("channel", is_up),
    );
    let lost = channels().map(|(name, fault)| {
        let lost = fault.and_then(|fault| fault.lost);
        (name, lost.map_or(0, |(count, _)| count.into()))
    });
    all.register(
        "lost_notifications",
        "Notifications that were lately given up",
        gauges("channel", lost),
    );
}

#[expect(clippy::float_arithmetic, reason = "a ratio to show, and no amount")]
fn budget_ratios(budgets: &[(Budget, i64)]) -> Family<BudgetLabels, Gauge<f64, AtomicU64>> {
    let family = Family::<_, Gauge<f64, AtomicU64>>::default();
    for (budget, largest_minor) in budgets {
        let labels = BudgetLabels {
            budget: budget.name.clone(),
            team: budget.measure.only_team().unwrap_or_default().to_owned(),
            simulated: budget.measure.is_simulated,
        };
        // Whole thousandths, so that the exact amount of a payment cannot be worked out.
        let limit_minor = i128::from(budget.limit.amount_minor.max(1));
        let thousandths = i128::from(*largest_minor) * 1000 / limit_minor;
        family
            .get_or_create(&labels)
            .set(thousandths as f64 / 1000.0);
    }
    family
}
