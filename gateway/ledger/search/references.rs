//! The external references that exist only to be searched. An ordinary payment has none of them.
//!
//! **Periods.** Calls have no index by time, because an id is a UUID of version 7 and starts with
//! its time: a period is a range of ids. That fails for a call that counts at another time than its
//! id says, such as a hold that was approved days later, or any call after the system clock has
//! jumped. Each such call gets a reference that names the quarter of an hour in which it counts, and
//! the range is widened to take in the calls under the period's references.

use jiff::Timestamp;
use uuid::Uuid;

use super::Period;
use crate::ledger::{CallFilter, Intent, Stored, Tx};
use crate::model::audit::Subject;
use crate::model::caller::Identity;
use crate::model::effect::Effect;

/// Every time zone's midnight is on a quarter of an hour.
const SLOT_MS: i64 = 15 * 60 * 1000;
/// Every attempt at a side effect that was refused outright.
pub(super) const REFUSED: &str = "refused";

pub(super) fn refused_agent(agent: &Identity) -> String {
    format!("refused agent {}", agent.subject().to_ascii_lowercase())
}

pub(super) fn refused_key(key: &str) -> String {
    format!("refused key {}", key.to_ascii_lowercase())
}

/// For the payee of a refused attempt, of one payment in a list, or of one row of a batch.
pub(in crate::ledger) fn payee(account: &str) -> String {
    format!("payee {account}")
}

/// For a requester's own label of a row.
pub(in crate::ledger) fn row_reference(reference: &str) -> String {
    format!("row reference {}", reference.to_lowercase())
}

/// For each row that a batch has released.
pub(in crate::ledger) fn rows_of(batch: Uuid) -> String {
    format!("row of {batch}")
}

/// For a list's items and a row's label. They are personal data, and go when the call is erased.
pub(in crate::ledger) fn of_parts(intent: &Intent) -> impl Iterator<Item = String> {
    let label = (intent.row_of.iter()).filter_map(|row_of| row_of.reference.as_deref());
    let payees = (intent.items.iter()).map(|item| payee(item.payee.account_only()));
    payees.chain(label.map(row_reference))
}

pub(super) fn time_of_id_ms(id: Uuid) -> i64 {
    (id.as_u128() >> 80) as i64
}

fn slot_name(slot: i64) -> String {
    format!("counted {:012}", slot.max(0))
}

/// `None` if the id itself says when the call counts.
pub(in crate::ledger) fn of_time(id: Uuid, counted_at: Timestamp) -> Option<String> {
    let slot = counted_at.as_millisecond() / SLOT_MS;
    (slot != time_of_id_ms(id) / SLOT_MS).then(|| slot_name(slot))
}

/// Bounds that hold every call and refusal of the period, and perhaps others.
pub(super) fn id_range(tx: &mut dyn Tx, period: Period) -> Stored<CallFilter> {
    let first_slot = period
        .from
        .map_or(0, |from| from.as_millisecond() / SLOT_MS);
    let end_slot = (period.to.unwrap_or(Timestamp::MAX).as_millisecond() + SLOT_MS - 1) / SLOT_MS;
    let (first, end) = (slot_name(first_slot), slot_name(end_slot));
    let first_id_of = |slot: i64| u128::try_from(slot * SLOT_MS).unwrap_or(0) << 80;
    let mut range = CallFilter::default();
    if period.from.is_some() {
        let lowest = tx.outermost_id(&first, &end, true)?;
        let lowest = lowest.map_or(u128::MAX, |id| id.as_u128());
        let lowest = lowest.min(first_id_of(first_slot));
        range.after = lowest.checked_sub(1).map(Uuid::from_u128);
    }
    if period.to.is_some() {
        let highest = tx.outermost_id(&first, &end, false)?;
        let beyond = highest.map_or(0, |id| id.as_u128().saturating_add(1));
        range.before = Some(Uuid::from_u128(beyond.max(first_id_of(end_slot))));
    }
    Ok(range)
}

/// What finds a refusal. A refused read has none, and is only in the audit log.
pub fn of_refusal(subject: &Subject, key: Option<&str>, at: Timestamp) -> Vec<String> {
    if subject.effect == Some(Effect::Read) && subject.amount.is_none() {
        return Vec::new();
    }
    let mut names = personal_of_refusal(subject, key);
    names.push(REFUSED.to_owned());
    names.extend(subject.agent.as_ref().map(refused_agent));
    names.extend(of_time(subject.id, at));
    names
}

/// Those that go when its record is erased.
pub(in crate::ledger) fn personal_of_refusal(subject: &Subject, key: Option<&str>) -> Vec<String> {
    let paid = subject.payee.iter().map(|paid| payee(paid.account_only()));
    paid.chain(key.map(refused_key)).collect()
}
