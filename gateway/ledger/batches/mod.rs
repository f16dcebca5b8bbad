//! Batches: many payments that people approve as one.
//!
//! A batch is one call, so its key, hold, votes, expiry and notification are those of any call. It
//! has no payment of its own and is never dispatched. Its rows are stored beside it in pages, whose
//! digests are part of the digest that approvers vote for, and it reserves their total.
//!
//! Once the batch is approved its rows are *released*, a few at a time. One transaction makes a
//! queued call of each, and moves that row's share of the reservation to the new call. From there a
//! row is rechecked, sent and settled as any approved hold is, except that its votes are read from
//! the batch at that moment. So each step is short whatever the size of the batch, and a batch that
//! has been stopped sends nothing more.
//!
//! A row's id is the batch's plus its number, and its key derives from the batch's key. The store
//! takes each id and each key once, so no row can become two calls.

mod checking;
mod progress;
mod release;
mod rows;

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use uuid::Uuid;

pub use checking::{BatchFacts, Comparison, EarlierBatches, RowFacts};
pub use progress::{Progress, RowFilter, RowStatus};
pub use rows::{Pages, Row};

use super::admission::totals::count_denial;
use super::documents::Document;
use super::holds::wrong_state;
use super::{
    Admission, Call, CommandResult, Intent, Ledger, Plan, Refusal, SecretArguments, Stored, Tx,
    or_refuse,
};
use crate::base::digest::digest;
use crate::model::audit::Kind;
use crate::model::caller::Identity;
use crate::model::money::Money;
use crate::model::reason::Code;
use crate::model::state::State;

pub const MAX_ROWS: usize = 10_000;
/// The bits of a batch's id that are zero, and that hold the number in the id of a row.
const ROW_BITS: u128 = 0xFF_FFFF;
pub const MAX_ROW_NUMBER: u32 = ROW_BITS as u32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    /// How many rows it has, with those that are struck out.
    pub rows: u32,
    /// Of the rows that are not struck out, fees included.
    pub total: Money,
    pub struck: BTreeSet<u32>,
    pages: Vec<rows::PageRef>,
    pub new_payees: u32,
    pub comparison: Option<Comparison>,
    /// Every row up to this number has been released, or was struck out.
    pub released: u32,
    /// The total of the rows that are yet to be released.
    pub(super) reserved_minor: i64,
    /// The released rows that were still queued or in flight when last seen.
    sending: Vec<u32>,
    next_release_at: Option<Timestamp>,
}

/// What makes a call a row of a batch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct RowOf {
    pub batch: Uuid,
    /// Its row in the sheet, or its place among the items. The first is 1.
    pub number: u32,
    /// The requester's own label for it, which is not sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
}

pub fn new_batch_id() -> Uuid {
    Uuid::from_u128(Uuid::now_v7().as_u128() & !ROW_BITS)
}

pub fn row_id(batch: Uuid, number: u32) -> Uuid {
    Uuid::from_u128(batch.as_u128() | u128::from(number))
}

/// The same for a batch that is asked for again after a restore, so that a provider which keeps
/// keys can refuse the repeat.
pub fn row_key(batch_key: &str, number: u32) -> String {
    format!("batch-{}-{number}", &digest(["batch", batch_key])[..24])
}

impl Batch {
    /// How many rows are not struck out.
    pub fn payments(&self) -> u32 {
        self.rows - self.struck.len() as u32
    }

    /// What a vote binds: every row, and which of them are struck out.
    pub(super) fn terms(&self) -> Value {
        json!({ "rows": self.rows, "total": self.total, "pages": self.pages, "struck": self.struck })
    }

    pub(super) fn reserved(&self) -> Money {
        Money {
            amount_minor: self.reserved_minor,
            ..self.total
        }
    }
}

impl Call {
    pub fn batch(&self) -> Option<&Batch> {
        self.intent.batch.as_deref()
    }

    /// The first `limit` rows after row `number` that are neither struck out nor calls of their own.
    pub(super) fn unreleased_rows(
        &self,
        tx: &mut dyn Tx,
        number: u32,
        limit: usize,
    ) -> Stored<Vec<Row>> {
        let Some(batch) = self.batch() else {
            return Ok(Vec::new());
        };
        let is_kept = |row: &Row| !batch.struck.contains(&row.number);
        rows::after(tx, self, number.max(batch.released), limit, is_kept)
    }

    /// The same call, after `rows` have left its reservation.
    fn without(&self, mut batch: Batch, rows: &[Row]) -> Self {
        let mut next = self.clone();
        let intent = Arc::make_mut(&mut next.intent);
        for row in rows {
            batch.reserved_minor -= row.payment.amount.amount_minor;
            intent.cost.micro_usd -= row.template.cost.micro_usd;
        }
        intent.batch = Some(Box::new(batch));
        next
    }
}

/// An entry of the index of batches.
#[derive(Serialize, Deserialize)]
struct Indexed(Uuid);

impl Document for Indexed {
    const KIND: &str = "batch";

    /// Documents are listed in the order of their ids, and this puts the newest first.
    fn id(&self) -> String {
        format!("{:032x}", !self.0.as_u128())
    }
}

/// Newest first.
pub fn newest(tx: &mut dyn Tx, limit: u32) -> Stored<Vec<Call>> {
    let mut batches = Vec::new();
    for body in tx.documents(Indexed::KIND, limit)? {
        let Indexed(id) = serde_json::from_str(&body)?;
        batches.extend(tx.call(id)?);
    }
    Ok(batches)
}

/// Deletes the rows of a batch that is being erased. Those that were released are calls of their own.
pub(super) fn erase_rows(tx: &mut dyn Tx, call: &Call) -> Stored<()> {
    let all = rows::after(tx, call, 0, usize::MAX, |_| true)?;
    for name in BTreeSet::from_iter(all.iter().flat_map(Row::references)) {
        tx.writes().delete_reference(&name, call.id())?;
    }
    let pages = call.batch().map_or(0, |batch| batch.pages.len());
    (0..pages).try_for_each(|index| rows::delete_page(tx, call.id(), index))
}

impl Ledger {
    /// The answer to a request for a batch, if its key is taken. It is given before any row is
    /// checked, so that a repeat hears of its batch even if the rules have changed.
    pub fn repeated_batch(
        &self,
        tx: &mut dyn Tx,
        agent: &Identity,
        key: &str,
        arguments: &Map<String, Value>,
        now: Timestamp,
    ) -> Stored<Option<Admission>> {
        let Some(call) = self.call_by_key(tx, agent, key, now)? else {
            return Ok(None);
        };
        if call.batch().is_none() || call.intent.arguments != *arguments {
            return Ok(Some(Admission::Refused(Refusal::conflict_with(&call))));
        }
        self.audit_or_count(tx, &call.event(Kind::Replayed, now), now)?;
        Ok(Some(Admission::Replay(call)))
    }

    /// The person who uploaded a batch withdraws what has not been sent of it.
    pub fn cancel_upload(
        &self,
        tx: &mut dyn Tx,
        id: Uuid,
        person: &Identity,
        now: Timestamp,
    ) -> CommandResult<Call> {
        let own = self
            .call(tx, id, now)?
            .filter(|call| call.batch().is_some() && call.intent.caller.uploader() == Some(person));
        let not_own = || Code::NotFound.because(format!("You uploaded no batch {id}."));
        let call = or_refuse!(own.ok_or_else(not_own));
        let reason = Code::Cancelled.because("The person who uploaded this batch withdrew it.");
        self.close(tx, &call, State::Cancelled, reason, person, now)
    }

    /// Holds a batch whose rows have been checked. `intent` has the [`Batch`] of these `pages`.
    pub fn hold_batch(
        &self,
        tx: &mut dyn Tx,
        intent: &Arc<Intent>,
        pages: &Pages,
        plan: Plan,
        now: Timestamp,
    ) -> Stored<Admission> {
        let mut call =
            match self.admit(tx, intent, &SecretArguments::default(), now, |_| Ok(plan))? {
                Admission::Held(call) => call,
                // The policy judged each row, and never the batch.
                Admission::Refused(refusal) => {
                    return Ok(Admission::Refused(Refusal {
                        evidence: None,
                        ..refusal
                    }));
                }
                other => return Ok(other),
            };
        pages.store(tx, call.id())?;
        tx.put(&Indexed(call.id()))?;
        if let Some(hold) = call.hold.as_mut().filter(|_| pages.has_sent_twin()) {
            hold.twin_was_sent = true;
            tx.writes().update_call(&call)?;
        }
        Ok(Admission::Held(call))
    }

    /// Takes rows out of a held batch for good, and frees their money. The votes so far were for
    /// other rows, so they no longer count.
    pub fn strike(
        &self,
        tx: &mut dyn Tx,
        id: Uuid,
        numbers: &BTreeSet<u32>,
        person: &Identity,
        now: Timestamp,
    ) -> CommandResult<Call> {
        let invalid = |message: String| Ok(Err(Code::InvalidRequest.because(message)));
        let call = or_refuse!(self.existing_for(tx, id, person, now)?);
        let Some(mut batch) = call.batch().cloned() else {
            return invalid(format!("Call {id} is not a batch."));
        };
        if call.state != State::Held {
            return Ok(Err(wrong_state(&call, "changed")));
        }
        if numbers.is_empty() {
            return invalid("Choose the rows to strike out first.".to_owned());
        }
        let new: BTreeSet<u32> = numbers.difference(&batch.struck).copied().collect();
        let rows = rows::numbered(tx, &call, &new)?;
        let found: BTreeSet<u32> = rows.iter().map(|row| row.number).collect();
        if let Some(number) = new.difference(&found).next() {
            return invalid(format!("This batch has no row {number}."));
        }
        match new.first() {
            None => return Ok(Ok(call)),
            Some(number) if *number <= batch.released => {
                return invalid(format!("Row {number} has left the batch to be sent."));
            }
            Some(_) if new.len() == batch.payments() as usize => {
                return invalid("That would leave no row. Deny the batch instead.".to_owned());
            }
            Some(_) => {}
        }
        for row in &rows {
            batch.total.amount_minor -= row.payment.amount.amount_minor;
            batch.new_payees -= u32::from(row.payee_is_new);
            count_denial(tx, &call.intent, &row.payment, now)?;
        }
        batch.struck.extend(&new);
        let total = batch.total;
        let mut next = call.without(batch, &rows);
        next.updated_at = now;
        if let Some(hold) = &mut next.hold {
            hold.votes.clear();
            self.count_votes(tx, &next.intent, hold)?;
        }
        let detail = json!({ "rows": new, "total": total, "digest": next.intent.digest() });
        let event = next.event(Kind::Struck, now).by(person).with(detail);
        self.commit(tx, Some(&call), next, &event).map(Ok)
    }

    /// After a batch is denied or cancelled, ends the same way those of its rows that were released
    /// and not yet sent.
    pub(super) fn close_rows(
        &self,
        tx: &mut dyn Tx,
        closed: &Call,
        by: &Identity,
        now: Timestamp,
    ) -> Stored<()> {
        let Some(batch) = closed.batch() else {
            return Ok(());
        };
        for number in &batch.sending {
            let row = self.call(tx, row_id(closed.id(), *number), now)?;
            if let Some(row) = row.filter(|row| row.state.is_waiting()) {
                let next = row.moved_to(closed.state, closed.reasons.clone(), now);
                let event = next.event(Kind::Closed, now).by(by);
                self.commit(tx, Some(&row), next, &event)?;
            }
        }
        if closed.state == State::Denied {
            // What was denied must not come back as single payments that nobody is asked about.
            for row in rows::after(tx, closed, batch.released, usize::MAX, |_| true)? {
                count_denial(tx, &closed.intent, &row.payment, now)?;
            }
        }
        Ok(())
    }
}
