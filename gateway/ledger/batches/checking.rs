//! The facts by which the rows of a new batch are judged. Nothing here writes.
//!
//! Each row gets the facts of a single payment, as if the rows before it had just been paid. These
//! facts can be out of date by the time that the batch is approved, so every row is judged again
//! when it is sent.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Batch, Row, newest, row_id, rows};
use crate::base::clock::after;
use crate::ledger::admission::duplicates::Twin;
use crate::ledger::admission::totals::Totals;
use crate::ledger::{Call, Facts, Intent, Ledger, Lookup, Reads, Refusal, Stored, Tx};
use crate::model::budget::Bucket;
use crate::model::money::Money;
use crate::model::payment::Payment;
use crate::model::reason::{Code, Reason};
use crate::model::state::State;

/// How many of the newest batches are searched for the last one and for duplicates.
const SEARCHED: u32 = 200;
/// How many of those have their rows compared, which bounds the work.
const MAX_COMPARED: usize = 10;
/// For this long after a batch has ended, a row that repeats one of its rows is a likely duplicate.
const COMPARED_FOR: Duration = Duration::from_secs(24 * 3600);

/// Policies see this as `input.batch`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct BatchFacts {
    pub rows: u32,
    pub total_minor: i64,
}

impl From<&Batch> for BatchFacts {
    fn from(batch: &Batch) -> Self {
        Self {
            rows: batch.payments(),
            total_minor: batch.total.amount_minor,
        }
    }
}

/// How a batch differs from its agent's last one that was approved, by payee.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Comparison {
    pub batch: Uuid,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    pub total: Money,
    pub added: u32,
    pub changed: u32,
    pub unchanged: u32,
    pub missing: u32,
}

/// One row with its facts.
pub struct RowFacts {
    pub intent: Arc<Intent>,
    pub facts: Facts,
    /// Why the ledger would not take it, whatever the policy says.
    pub objection: Option<Refusal>,
}

type SamePayment = (String, Money);

fn same_payment(payment: &Payment) -> SamePayment {
    (payment.payee.to_string(), payment.without_fees())
}

/// What the agent's other batches show. The ordinary duplicate rule knows only the rows that were released.
#[derive(Default)]
pub struct EarlierBatches {
    /// The rows that make each payment, newest first, each with the state of its batch.
    recent: HashMap<SamePayment, Vec<(Uuid, State)>>,
    last: Option<(Call, Vec<Row>)>,
}

impl EarlierBatches {
    /// `row` is any row of the new batch.
    pub fn read(tx: &mut dyn Tx, row: &Intent, now: Timestamp) -> Stored<Self> {
        let (mut earlier, mut compared) = (Self::default(), 0);
        for call in newest(tx, SEARCHED)? {
            let is_alike = call.intent.agent() == row.agent()
                && call.intent.is_simulated == row.is_simulated
                && call.intent.currency() == row.currency();
            let Some(batch) = call.batch().filter(|_| is_alike && !call.is_erased()) else {
                continue;
            };
            let may_pay_more = call.state.keeps_money();
            let was_sent = batch.released > 0;
            let is_last = earlier.last.is_none() && was_sent;
            let is_recent = compared < MAX_COMPARED
                && (may_pay_more || (was_sent && now < after(call.updated_at, COMPARED_FOR)));
            if !is_last && !is_recent {
                continue;
            }
            let rows = rows::after(tx, &call, 0, usize::MAX, |row| {
                !batch.struck.contains(&row.number)
                    && (may_pay_more || row.number <= batch.released)
            })?;
            for other in rows.iter().filter(|_| is_recent) {
                let found = (row_id(call.id(), other.number), call.state);
                let known = earlier.recent.entry(same_payment(&other.payment));
                known.or_default().push(found);
            }
            compared += usize::from(is_recent);
            if is_last {
                earlier.last = Some((call, rows));
            }
        }
        Ok(earlier)
    }

    /// Marks the rows that differ from the last batch, if there is one.
    pub fn compare(&self, rows: &mut [Row]) -> Option<Comparison> {
        fn by_payee(rows: &[Row]) -> HashMap<String, i64> {
            let mut sums = HashMap::<String, i64>::new();
            for Row { payment, .. } in rows {
                let sum = sums.entry(payment.payee.to_string()).or_default();
                *sum = sum.saturating_add(payment.amount.amount_minor);
            }
            sums
        }
        let (last, last_rows) = self.last.as_ref()?;
        let (before, now) = (by_payee(last_rows), by_payee(rows));
        for row in rows {
            let payee = row.payment.payee.as_str();
            row.is_added = !before.contains_key(payee);
            let was = before.get(payee).filter(|was| now.get(payee) != Some(was));
            row.was = was.map(|was| Money {
                amount_minor: *was,
                ..row.payment.amount
            });
        }
        let kept = now
            .keys()
            .filter(|payee| before.contains_key(*payee))
            .count();
        let unchanged = (now.iter()).filter(|(payee, sum)| before.get(*payee) == Some(sum));
        let unchanged = unchanged.count();
        Some(Comparison {
            batch: last.id(),
            created_at: last.created_at,
            total: last.batch()?.total,
            added: (now.len() - kept) as u32,
            changed: (kept - unchanged) as u32,
            unchanged: unchanged as u32,
            missing: (before.len() - kept) as u32,
        })
    }

    /// A row that was sent comes before any twin that only waits, and a row that was stopped hides
    /// neither.
    fn add_twin(&self, tx: &mut dyn Tx, payment: &Payment, facts: &mut Facts) -> Stored<()> {
        if self.recent.is_empty() {
            return Ok(());
        }
        for &(id, of_batch) in self
            .recent
            .get(&same_payment(payment))
            .into_iter()
            .flatten()
        {
            if facts.twin.as_ref().is_some_and(Twin::was_sent) {
                break;
            }
            let state = tx.call(id)?.map_or(of_batch, |row| row.state);
            let twin = Twin { id, state };
            if state.keeps_money() && (facts.twin.is_none() || twin.was_sent()) {
                facts.twin = Some(twin);
                facts.history.twin = facts.twin.clone();
            }
        }
        Ok(())
    }
}

impl Ledger {
    /// The facts of some rows, each as if it came alone. `drawn` carries from one part of a batch to
    /// the next what its rows take from each payee's budgets.
    pub fn facts_of_rows(
        &self,
        tx: &mut dyn Tx,
        intents: Vec<Arc<Intent>>,
        earlier: &EarlierBatches,
        drawn: &mut BTreeMap<Bucket, i64>,
        now: Timestamp,
    ) -> Stored<Vec<RowFacts>> {
        let reads: Vec<_> = (intents.iter())
            .map(|intent| move |tx: &mut dyn Tx| self.look_up(tx, intent, now).map(drop))
            .collect();
        tx.prefetch(&Vec::from_iter(reads.iter().map(|read| read as &Reads<'_>)))?;
        let mut all = Vec::new();
        for intent in &intents {
            let key = intent.key.as_deref().unwrap_or_default();
            let lookup = match tx.call_by_key(intent.agent(), key)? {
                None => Some(self.look_up(tx, intent, now)?),
                Some(_) => None,
            };
            let (mut facts, objection) = match lookup {
                Some(Lookup::Open { facts, .. }) => {
                    let exhausted = self.payee_shortfall(tx, &intent.entries(now), drawn)?;
                    (*facts, exhausted.map(Refusal::from))
                }
                _ => (Facts::default(), Some(key_is_taken().into())),
            };
            if let Some(payment) = &intent.payment {
                earlier.add_twin(tx, payment, &mut facts)?;
            }
            all.push(RowFacts {
                intent: intent.clone(),
                facts,
                objection,
            });
        }
        Ok(all)
    }

    /// The budget that could not cover all of a batch, if there is one.
    pub fn shortfall_of_batch(
        &self,
        tx: &mut dyn Tx,
        batch: &Intent,
        now: Timestamp,
    ) -> Stored<Option<Refusal>> {
        let found = self.shortfall(tx, &batch.entries(now), &[])?;
        Ok(found.map(|(_, exhausted)| exhausted.into()))
    }
}

pub(super) fn key_is_taken() -> Reason {
    Code::IdempotencyConflict.because("Another call has the key that this row would be sent under.")
}

impl RowFacts {
    /// Adds to each row's facts the rows before it, and the size of the whole.
    pub fn add_earlier_rows(all: &mut [Self]) {
        let payments: Vec<Payment> = (all.iter())
            .filter_map(|row| row.intent.payment.clone())
            .collect();
        let mut totals: Vec<Totals> = (all.iter_mut())
            .map(|row| row.facts.history.totals.take().unwrap_or_default())
            .collect();
        Totals::add_earlier_rows(&mut totals, &payments);
        let batch = BatchFacts {
            rows: all.len() as u32,
            total_minor: (payments.iter()).fold(0, |sum, payment| {
                sum.saturating_add(payment.amount.amount_minor)
            }),
        };
        let mut seen = HashMap::<SamePayment, usize>::new();
        for ((row, totals), payment) in all.iter_mut().zip(totals).zip(&payments) {
            let earlier = seen.entry(same_payment(payment)).or_default();
            let history = &mut row.facts.history;
            history.totals = Some(totals);
            history.twin_in_list = *earlier > 0;
            history.repeats += *earlier;
            row.facts.batch = Some(batch);
            *earlier += 1;
        }
    }
}
