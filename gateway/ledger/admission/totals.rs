//! Running totals of payments, for rules about laundering and bursts.
//!
//! Like entries, the counts follow from each call's state, so they cannot drift from it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::periods::{PeriodTotals, TOTAL};
use crate::ledger::{Call, Intent, Ledger, Stored, Tx};
use crate::model::budget::Window;
use crate::model::payee::Payee;
use crate::model::payment::{Direction, Payment};
use crate::model::state::State;

/// Every time zone's day starts on a quarter hour, so a change of zone loses no total.
const SLOT_SECONDS: i64 = 900;
const DENIAL_COUNTS_FOR_SECONDS: i64 = 24 * 3600;

/// What came before a payment. Held, pending and unknown money counts; the payment itself does not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Totals {
    /// In this payment's currency and direction, since local midnight.
    agent_today_minor: i64,
    /// The same, by every agent.
    payee_today_minor: i64,
    /// No provider has accepted a payment to this payee, and nobody has imported it.
    payee_is_new: bool,
    /// None was accepted before today, and no person has approved one. A token payment does not end
    /// this.
    payee_is_new_today: bool,
    /// The part of `payee_today_minor` that two people have not been asked about.
    payee_unreviewed_minor: i64,
    /// A person denied one of this agent's payments to this payee in the past 24 hours.
    payee_was_denied: bool,
    payments_last_minute: i64,
    #[serde(flatten)]
    periods: Option<PeriodTotals>,
}

impl Totals {
    pub(super) fn of_empty_ledger() -> Self {
        Self {
            payee_is_new: true,
            payee_is_new_today: true,
            periods: Some(PeriodTotals::default()),
            ..Self::default()
        }
    }

    /// The items of a list count as if they came one after another.
    pub(super) fn add_earlier_items(all: &mut [Self], items: &[Payment]) {
        let (mut so_far_minor, mut by_payee) = (0, BTreeMap::<&str, i64>::new());
        for ((totals, item), index) in all.iter_mut().zip(items).zip(0..) {
            let to_payee_minor = by_payee.entry(item.payee.account_only()).or_default();
            totals.agent_today_minor += so_far_minor;
            totals.payee_today_minor += *to_payee_minor;
            totals.payee_unreviewed_minor += *to_payee_minor;
            totals.payments_last_minute += index;
            if let Some(periods) = &mut totals.periods {
                periods.agent_week_minor += so_far_minor;
                periods.agent_month_minor += so_far_minor;
                periods.payee_week_minor += *to_payee_minor;
                periods.payee_month_minor += *to_payee_minor;
            }
            so_far_minor = item.amount.amount_minor.saturating_add(so_far_minor);
            *to_payee_minor = item.amount.amount_minor.saturating_add(*to_payee_minor);
        }
    }

    /// The same for the rows of a batch, which are no burst: the batch counts as one payment.
    pub(in crate::ledger) fn add_earlier_rows(all: &mut [Self], rows: &[Payment]) {
        Self::add_earlier_items(all, rows);
        for (totals, index) in all.iter_mut().zip(0..) {
            totals.payments_last_minute -= index;
        }
    }

    pub(in crate::ledger) fn payee_is_new(&self) -> bool {
        self.payee_is_new
    }

    pub(super) fn without_payee(&self) -> Self {
        Self {
            agent_today_minor: self.agent_today_minor,
            payments_last_minute: self.payments_last_minute,
            periods: self.periods.clone().map(|periods| PeriodTotals {
                payee_week_minor: 0,
                payee_month_minor: 0,
                ..periods
            }),
            ..Self::default()
        }
    }
}

/// Each name starts with whose it is. So a payee's counters lie together in the store, and a
/// payment changes one page for them instead of three.
struct Counters {
    admitted: String,
    agent_total: String,
    payee_total: String,
    paid: String,
    paid_unasked: String,
    reviewed: String,
    denied: String,
}

impl Counters {
    fn of(
        intent: &Intent,
        Payment {
            amount,
            payee,
            direction,
            ..
        }: &Payment,
    ) -> Self {
        let (agent, direction) = (intent.agent().as_str(), <&str>::from(direction));
        let (currency, account) = (amount.currency.code(), payee.account_only());
        let name = |words: &[&str]| match intent.is_simulated {
            true => format!("simulated {}", words.join(" ")),
            false => words.join(" "),
        };
        Self {
            admitted: name(&["agent", agent, "admitted"]),
            agent_total: name(&["agent", agent, direction, currency, TOTAL]),
            payee_total: name(&["payee", account, direction, currency, TOTAL]),
            paid: name(&["payee", payee.as_str(), "paid"]),
            paid_unasked: name(&["payee", payee.as_str(), "unasked"]),
            reviewed: name(&["payee", account, direction, currency, "reviewed"]),
            denied: name(&["payee", account, direction, "by", agent, "denied"]),
        }
    }
}

/// What a call adds to each counter, and at which second.
fn counts(call: &Call) -> BTreeMap<(String, i64), i64> {
    let mut counts = BTreeMap::new();
    for payment in call.intent.payments() {
        let of_payment = counts_of(call, payment).into_iter();
        for (counter, amount) in of_payment.filter(|(_, amount)| *amount != 0) {
            *counts.entry(counter).or_default() += amount;
        }
    }
    if let Some(batch) = call.batch() {
        let whole = Payment {
            amount: batch.total,
            fee_minor: 0,
            payee: Payee::account("batch:-").expect("it is a valid account"),
            direction: Direction::Out,
        };
        // The other counters go by payee, and count each row from its release.
        let [admitted, agent_total, ..] = counts_of(call, &whole);
        counts.extend([admitted, agent_total]);
    }
    counts
}

/// Counts the denial of a row of a batch, which has no call of its own.
pub(in crate::ledger) fn count_denial(
    tx: &mut dyn Tx,
    batch: &Intent,
    row: &Payment,
    now: Timestamp,
) -> Stored<()> {
    let denied = Counters::of(batch, row).denied;
    tx.writes().add_to_counter(&denied, now.as_second(), 1)
}

fn counts_of(call: &Call, payment: &Payment) -> [((String, i64), i64); 7] {
    let counters = Counters::of(&call.intent, payment);
    let standing_minor = call.standing_part(payment.amount.amount_minor);
    let slot = call.counted_at.as_second() / SLOT_SECONDS * SLOT_SECONDS;
    let was_paid = payment.direction == Direction::Out
        && matches!(call.state, State::Pending | State::Succeeded);
    let takes_two = call
        .hold
        .as_ref()
        .is_some_and(|hold| hold.approvals_needed >= 2);
    [
        (
            (counters.admitted, call.created_at.as_second()),
            call.intent.row_of.is_none().into(),
        ),
        ((counters.agent_total, slot), standing_minor),
        ((counters.payee_total, slot), standing_minor),
        ((counters.paid, 0), was_paid.into()),
        (
            (counters.paid_unasked, slot),
            (was_paid && call.hold.is_none()).into(),
        ),
        (
            (counters.reviewed, slot),
            if takes_two { standing_minor } else { 0 },
        ),
        (
            (counters.denied, call.updated_at.as_second()),
            (call.state == State::Denied).into(),
        ),
    ]
}

pub(in crate::ledger) fn recount(
    tx: &mut dyn Tx,
    before: Option<&Call>,
    after: &Call,
) -> Stored<()> {
    let mut changes = counts(after);
    for (counter, amount) in before.into_iter().flat_map(counts) {
        *changes.entry(counter).or_default() -= amount;
    }
    changes.retain(|_, amount| *amount != 0);
    changes
        .iter()
        .try_for_each(|((name, second), amount)| tx.writes().add_to_counter(name, *second, *amount))
}

/// Adds a call of a format 1 store to its agent's and its payee's totals. Such a store kept those
/// for two days only, so its migration deletes them.
pub(in crate::ledger) fn count_in_totals(tx: &mut dyn Tx, call: &Call) -> Stored<()> {
    for payment in call.intent.payments() {
        let [_, agent_total, payee_total, ..] = counts_of(call, payment);
        for ((name, second), amount) in [agent_total, payee_total] {
            if amount != 0 {
                tx.writes().add_to_counter(&name, second, amount)?;
            }
        }
    }
    Ok(())
}

/// Adds a call of a format 1 store to the counters that such a store did not keep.
pub(in crate::ledger) fn count_in_new_counters(tx: &mut dyn Tx, call: &Call) -> Stored<()> {
    let Some(payment) = &call.intent.payment else {
        return Ok(());
    };
    let Counters {
        paid_unasked,
        reviewed,
        denied,
        ..
    } = Counters::of(&call.intent, payment);
    let mut counts = counts(call);
    counts.retain(|(name, _), amount| {
        *amount != 0 && [&paid_unasked, &reviewed, &denied].contains(&name)
    });
    counts
        .iter()
        .try_for_each(|((name, second), amount)| tx.writes().add_to_counter(name, *second, *amount))
}

impl Ledger {
    /// What came before each payment of a call. `approved` is the hold that `intent` would send,
    /// which is already in the counters.
    pub(in crate::ledger) fn totals(
        &self,
        tx: &mut dyn Tx,
        intent: &Intent,
        approved: Option<&Call>,
        now: Timestamp,
    ) -> Stored<Vec<Totals>> {
        let own = approved.map(counts).unwrap_or_default();
        let own_part = |name: &str, since: i64| -> i64 {
            if own.is_empty() {
                return 0;
            }
            let own = own.range((name.to_owned(), since)..=(name.to_owned(), i64::MAX));
            own.map(|(_, amount)| amount).sum()
        };
        let sum = |tx: &mut dyn Tx, name: &str, since: i64| -> Stored<i64> {
            Ok(tx.counter(name, since)? - own_part(name, since))
        };
        let start_of = |window: Window| {
            window
                .around(now, self.zone_of(intent.agent()))
                .0
                .as_second()
        };
        let midnight = start_of(Window::Day);
        let starts = match intent.needs_period_totals {
            true => [midnight, start_of(Window::Week), start_of(Window::Month)],
            false => [midnight; 3],
        };
        let day_week_month = |tx: &mut dyn Tx, name: &str| -> Stored<[i64; 3]> {
            let sums = tx.counter_sums(name, starts)?;
            Ok(std::array::from_fn(|at| {
                sums[at] - own_part(name, starts[at])
            }))
        };
        let (mut all, mut of_agent) = (Vec::<Totals>::new(), None);
        for payment in intent.payments() {
            let counters = Counters::of(intent, payment);
            let found = match of_agent {
                Some(found) => found,
                None => (
                    day_week_month(tx, &counters.agent_total)?,
                    sum(tx, &counters.admitted, now.as_second() - 59)?,
                ),
            };
            of_agent = Some(found);
            let ([agent_today_minor, agent_week_minor, agent_month_minor], payments_last_minute) =
                found;
            let [payee_today_minor, payee_week_minor, payee_month_minor] =
                day_week_month(tx, &counters.payee_total)?;
            let times_paid = sum(tx, &counters.paid, 0)?;
            let is_unproven =
                times_paid == 0 || times_paid <= sum(tx, &counters.paid_unasked, midnight)?;
            let is_new_today = is_unproven && !self.is_imported(tx, intent, &payment.payee, now)?;
            all.push(Totals {
                agent_today_minor,
                payee_today_minor,
                payee_is_new: is_new_today && times_paid == 0,
                payee_is_new_today: is_new_today,
                payee_unreviewed_minor: payee_today_minor - sum(tx, &counters.reviewed, midnight)?,
                payee_was_denied: sum(
                    tx,
                    &counters.denied,
                    now.as_second() - DENIAL_COUNTS_FOR_SECONDS + 1,
                )? > 0,
                payments_last_minute,
                periods: intent.needs_period_totals.then_some(PeriodTotals {
                    agent_week_minor,
                    agent_month_minor,
                    payee_week_minor,
                    payee_month_minor,
                }),
            });
        }
        Totals::add_earlier_items(&mut all, &intent.items);
        // A hold was admitted once already. A later burst is no reason to end it.
        for totals in all.iter_mut().filter(|_| approved.is_some()) {
            totals.payments_last_minute = 0;
        }
        Ok(all)
    }
}
