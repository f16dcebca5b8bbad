//! Meters: which balances the store keeps, and how they are built from the entries.
//!
//! Nodes may have different budgets for a while. So every node adds its spending to every meter in
//! the store, and builds again any meter of its own that a starting node has removed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::base::clock::after;
use crate::ledger::{Ledger, StoreError, Stored, Tx};
use crate::model::budget::{Bucket, Budget, Entry, Measure};
use crate::model::money::{Currency, Money};

const REBUILD_PAGE: u32 = 10_000;
/// The kind of document that holds a [`Definition`].
const METER: &str = "meter";
/// A meter that a starting node removes may belong to another node. For this long, erasure keeps
/// the entries that the other node needs to rebuild it.
const RECLAIM_WITHIN: Duration = Duration::from_secs(24 * 3600);

/// What a meter counts, for the nodes that have no such budget.
#[derive(Serialize, Deserialize)]
struct Definition {
    measure: Measure,
    currency: Currency,
    zone: Option<String>,
}

impl Ledger {
    /// Brings the balances in line with the configured budgets. A budget that is new, or that
    /// now counts something else, starts from what the entries say was already spent.
    pub fn open_meters(&self, tx: &mut dyn Tx, now: Timestamp) -> Stored<()> {
        for meter in self.build_missing_meters(tx)? {
            tx.writes().delete_meter(&meter)?;
            match tx.document(METER, &meter)?.filter(|_| self.is_shared) {
                Some(definition) => {
                    tx.put_document(METER, &meter, Some(after(now, RECLAIM_WITHIN)), &definition)?
                }
                None => tx.delete_document(METER, &meter)?,
            }
        }
        self.budgets
            .iter()
            .try_for_each(|budget| Self::define(tx, budget))
    }

    /// For when a transaction that opened other budgets' meters has failed, and may have committed
    /// all the same. From then on this ledger checks its meters as if the store were shared.
    pub fn doubt_meters(&self) {
        self.are_meters_in_doubt.store(true, Ordering::Relaxed);
    }

    /// Must run before balances are read or changed, since another node may have removed a meter.
    /// Returns the meters that only other nodes have.
    pub(in crate::ledger) fn keep_meters(&self, tx: &mut dyn Tx) -> Stored<BTreeSet<String>> {
        if self.is_shared || self.are_meters_in_doubt.load(Ordering::Relaxed) {
            self.build_missing_meters(tx)
        } else {
            Ok(BTreeSet::new())
        }
    }

    pub(in crate::ledger) fn post(&self, tx: &mut dyn Tx, entry: &Entry) -> Stored<()> {
        let others = self
            .keep_meters(tx)?
            .iter()
            .map(|meter| budget_of(tx, meter))
            .collect::<Stored<Vec<_>>>()?;
        tx.writes().insert_entry(entry)?;
        // Budgets that differ only in name and limit share their balances.
        let buckets: BTreeSet<Bucket> = self
            .budgets
            .iter()
            .chain(&others)
            .filter_map(|budget| budget.bucket(entry))
            .collect();
        buckets
            .iter()
            .try_for_each(|bucket| tx.writes().add_to_balance(bucket, entry.amount))?;
        self.notify_of_low_budgets(tx, entry)
    }

    /// Returns the meters in the store that are not this node's.
    fn build_missing_meters(&self, tx: &mut dyn Tx) -> Stored<BTreeSet<String>> {
        let mut others: BTreeSet<String> = tx.meters()?.into_iter().collect();
        let mut missing: BTreeMap<&String, &Budget> = self
            .budgets
            .iter()
            .map(|budget| (&budget.meter, budget))
            .collect();
        missing.retain(|meter, _| !others.remove(*meter));
        if missing.is_empty() {
            return Ok(others);
        }
        for budget in missing.values() {
            tx.writes().insert_meter(&budget.meter)?;
            Self::define(tx, budget)?;
        }
        let mut last_seq = 0;
        loop {
            let page = tx.entries(last_seq, REBUILD_PAGE)?;
            let Some((last, _)) = page.last() else {
                return Ok(others);
            };
            last_seq = *last;
            let mut sums = BTreeMap::<Bucket, i64>::new();
            for (_, entry) in &page {
                for bucket in missing.values().filter_map(|budget| budget.bucket(entry)) {
                    *sums.entry(bucket).or_default() += entry.amount;
                }
            }
            sums.iter()
                .try_for_each(|(bucket, sum)| tx.writes().add_to_balance(bucket, *sum))?;
        }
    }

    fn define(tx: &mut dyn Tx, budget: &Budget) -> Stored<()> {
        let zone = budget.zone().iana_name().map(str::to_owned);
        let definition = Definition {
            measure: budget.measure.clone(),
            currency: budget.limit.currency,
            zone,
        };
        tx.put_document(
            METER,
            &budget.meter,
            None,
            &serde_json::to_string(&definition)?,
        )
    }
}

/// What any node counts, or lately counted.
pub(in crate::ledger) fn every_budget(tx: &mut dyn Tx) -> Stored<Vec<Budget>> {
    tx.documents(METER, u32::MAX)?
        .iter()
        .map(|text| defined_by(text).ok_or_else(cannot_count))
        .collect()
}

/// A budget that counts as another node's meter does. Without one, spending here would be hidden
/// from that node.
fn budget_of(tx: &mut dyn Tx, meter: &str) -> Stored<Budget> {
    let budget = tx
        .document(METER, meter)?
        .and_then(|text| defined_by(&text));
    budget
        .filter(|budget| budget.meter == meter)
        .ok_or_else(cannot_count)
}

fn defined_by(text: &str) -> Option<Budget> {
    let Definition {
        measure,
        currency,
        zone,
    } = serde_json::from_str(text).ok()?;
    Some(Budget::new(
        "",
        Money {
            amount_minor: 0,
            currency,
        },
        measure,
        &TimeZone::get(&zone?).ok()?,
    ))
}

fn cannot_count() -> StoreError {
    StoreError::Unusable(
        "another node has a budget that this one cannot count; upgrade this one".to_owned(),
    )
}
