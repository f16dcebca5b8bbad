//! An index of the payments within lists, so that the duplicate rule finds them as it finds calls.
//!
//! The store indexes a call by one fingerprint, and a list has one for each item. So each such
//! fingerprint has a document that names the latest lists with that payment in them.

use std::collections::BTreeMap;
use std::rc::Rc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::duplicates::{MAX_LIKE_CALLS, is_still_compared};
use crate::ledger::documents::Document;
use crate::ledger::search::references;
use crate::ledger::{Call, Intent, Stored, Tx};

#[derive(Serialize, Deserialize)]
struct ListedPayment {
    fingerprint: String,
    /// Newest first.
    calls: Vec<Uuid>,
}

impl Document for ListedPayment {
    const KIND: &str = "listed_payment";

    fn id(&self) -> String {
        self.fingerprint.clone()
    }
}

/// The kind of a document that is written with the first list, and never deleted. Without it,
/// payments are spared the look-up in this index. It is in the store, and not in a node's memory,
/// because a node whose own manifests have no list must still find the lists of another at once.
const IN_USE: &str = "lists_in_use";

/// Reads each earlier list once, however many items it shares with the new one.
#[derive(Default)]
pub(super) struct Lists(BTreeMap<Uuid, Option<Rc<Call>>>);

impl Lists {
    /// `None` if the index cannot bear on this call.
    pub fn for_call(tx: &mut dyn Tx, intent: &Intent) -> Stored<Option<Self>> {
        let is_needed = !intent.items.is_empty()
            || (intent.payment.is_some() && tx.document(IN_USE, "")?.is_some());
        Ok(is_needed.then(Self::default))
    }

    /// The lists that hold a payment with this fingerprint, newest first.
    pub fn holding(
        &mut self,
        tx: &mut dyn Tx,
        fingerprint: &str,
        now: Timestamp,
    ) -> Stored<Vec<Rc<Call>>> {
        let listed = tx.get::<ListedPayment>(fingerprint, now)?;
        let mut calls = Vec::new();
        for id in listed.into_iter().flat_map(|listed| listed.calls) {
            let call = match self.0.get(&id) {
                Some(known) => known.clone(),
                None => tx.call(id)?.map(Rc::new),
            };
            calls.extend(call.clone());
            self.0.insert(id, call);
        }
        Ok(calls)
    }
}

/// Lets a search find a new list by its items, and a new row by its batch and its reference.
pub(in crate::ledger) fn add_references(tx: &mut dyn Tx, intent: &Intent) -> Stored<()> {
    let batch = (intent.row_of.iter()).map(|row_of| references::rows_of(row_of.batch));
    (references::of_parts(intent).chain(batch))
        .try_for_each(|name| tx.writes().insert_reference(&name, intent.id))
}

/// Adds the items of a new call, and drops the lists that no longer count beside them.
pub(super) fn index(tx: &mut dyn Tx, intent: &Intent, now: Timestamp) -> Stored<()> {
    if !intent.items.is_empty() && tx.document(IN_USE, "")?.is_none() {
        tx.put_document(IN_USE, "", None, "true")?;
    }
    add_references(tx, intent)?;
    let mut lists = Lists::default();
    for item in &intent.items {
        let fingerprint = intent.fingerprint_for_any_agent(item);
        let earlier = lists.holding(tx, &fingerprint, now)?;
        let earlier = (earlier.iter().take(MAX_LIKE_CALLS as usize))
            .filter(|call| call.id() != intent.id)
            .filter(|call| is_still_compared(call, now) || now < call.remembered_until());
        let calls = std::iter::once(intent.id).chain(earlier.map(|call| call.id()));
        tx.put(&ListedPayment {
            calls: calls.collect(),
            fingerprint,
        })?;
    }
    Ok(())
}

/// Takes a call that is being erased out of the index. A fingerprint would confirm a guess at a
/// payee.
pub(in crate::ledger) fn unindex(tx: &mut dyn Tx, intent: &Intent, now: Timestamp) -> Stored<()> {
    for name in references::of_parts(intent) {
        tx.writes().delete_reference(&name, intent.id)?;
    }
    for item in &intent.items {
        let fingerprint = intent.fingerprint_for_any_agent(item);
        if let Some(mut listed) = tx.get::<ListedPayment>(&fingerprint, now)? {
            listed.calls.retain(|id| *id != intent.id);
            if listed.calls.is_empty() {
                tx.delete(&listed)?;
            } else {
                tx.put(&listed)?;
            }
        }
    }
    Ok(())
}
