//! Running totals of payments, for rules about laundering and bursts.
//!
//! Like entries, the counts follow from each call's state, so they cannot drift from it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::{Call, Intent, Ledger, Stored, Tx};
use crate::budget::Window;
use crate::payment::{Direction, Payment};
use crate::state::State;

/// Every time zone's day starts on a quarter hour, so a change of zone loses no total.
const SLOT_SECONDS: i64 = 900;

/// What came before a payment. Held, pending and unknown money counts; the payment itself does not.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Totals {
    /// In this payment's currency and direction, since local midnight.
    agent_today_minor: i64,
    /// The same, by every agent.
    payee_today_minor: i64,
    /// No provider has accepted a payment to this payee.
    payee_is_new: bool,
    payments_last_minute: i64,
}

struct Counters {
    admitted: String,
    agent_total: String,
    payee_total: String,
    paid: String,
}

impl Counters {
    fn of(intent: &Intent, Payment { amount, payee, direction }: &Payment) -> Self {
        let (agent, currency, direction) = (intent.agent(), amount.currency, <&str>::from(direction));
        Self {
            admitted: format!("admitted {agent}"),
            agent_total: format!("{direction} {currency} agent {agent}"),
            payee_total: format!("{direction} {currency} payee {}", payee.account_only()),
            paid: format!("paid {payee}"),
        }
    }
}

/// What a call adds to each counter, and at which second.
fn counts(call: &Call) -> Vec<((String, i64), i64)> {
    let Some(payment) = &call.intent.payment else { return Vec::new() };
    let counters = Counters::of(&call.intent, payment);
    let slot = call.counted_at.as_second() / SLOT_SECONDS * SLOT_SECONDS;
    let was_paid = payment.direction == Direction::Out && matches!(call.state, State::Pending | State::Succeeded);
    vec![
        ((counters.admitted, call.created_at.as_second()), 1),
        ((counters.agent_total, slot), call.standing_minor()),
        ((counters.payee_total, slot), call.standing_minor()),
        ((counters.paid, 0), was_paid.into()),
    ]
}

pub(super) fn recount(tx: &mut dyn Tx, before: Option<&Call>, after: &Call) -> Stored<()> {
    let mut changes = BTreeMap::from_iter(counts(after));
    for (counter, amount) in before.into_iter().flat_map(counts) {
        *changes.entry(counter).or_default() -= amount;
    }
    changes.retain(|_, amount| *amount != 0);
    changes.iter().try_for_each(|((name, second), amount)| tx.add_to_counter(name, *second, *amount))
}

impl Ledger {
    /// `approved` is the hold that `intent` would send, which is already in the totals.
    pub(super) fn totals(
        &self,
        tx: &mut dyn Tx,
        intent: &Intent,
        approved: Option<&Call>,
        now: Timestamp,
    ) -> Stored<Option<Totals>> {
        let Some(payment) = &intent.payment else { return Ok(None) };
        let (counters, own) = (Counters::of(intent, payment), approved.map(counts).unwrap_or_default());
        let mut sum = |name: &str, since: i64| -> Stored<i64> {
            let own = own.iter().filter(|((counter, second), _)| counter == name && *second >= since);
            Ok(tx.counter(name, since)? - own.map(|(_, amount)| amount).sum::<i64>())
        };
        let midnight = Window::Day.around(now, &self.zone).0.as_second();
        Ok(Some(Totals {
            agent_today_minor: sum(&counters.agent_total, midnight)?,
            payee_today_minor: sum(&counters.payee_total, midnight)?,
            payee_is_new: sum(&counters.paid, 0)? == 0,
            // A hold was admitted once already. A later burst is no reason to end it.
            payments_last_minute: if approved.is_some() { 0 } else { sum(&counters.admitted, now.as_second() - 59)? },
        }))
    }
}
