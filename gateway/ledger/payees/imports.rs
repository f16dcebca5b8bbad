//! Payees that a person has marked as known from before Lango, so that they are not new to policy.
//!
//! An import stands in for a person's approval of a first payment. So like a mandate, it counts only
//! for calls that its author could have approved.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{is_in_use, put};
use crate::base::digest::digest;
use crate::ledger::documents::Document;
use crate::ledger::{Intent, Ledger, Stored, Tx};
use crate::model::audit::{Event, Kind};
use crate::model::caller::Identity;
use crate::model::payee::Payee;
use crate::model::proof::Proven;

/// The most payees for one transaction.
pub const PER_STEP: usize = 200;

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    key: String,
    /// Who imported it, each with their [`Removals`] at the time.
    by: BTreeMap<Identity, u32>,
    /// When it was last imported.
    at: Timestamp,
}

impl Document for Record {
    const KIND: &str = "imported_payee";

    fn id(&self) -> String {
        self.key.clone()
    }
}

/// How often a person of this name has been removed. Raising it ends all their imports at once.
#[derive(Serialize, Deserialize)]
struct Removals {
    person: Identity,
    count: u32,
}

impl Document for Removals {
    const KIND: &str = "importer_removals";

    fn id(&self) -> String {
        self.person.to_string()
    }
}

fn removals(tx: &mut dyn Tx, person: &Identity, now: Timestamp) -> Stored<u32> {
    let found = tx.get::<Removals>(person.as_str(), now)?;
    Ok(found.map_or(0, |removals| removals.count))
}

/// For a person who is being removed.
pub fn end_all_by(tx: &mut dyn Tx, person: &Identity, now: Timestamp) -> Stored<()> {
    let count = removals(tx, person, now)? + 1;
    let person = person.clone();
    tx.put(&Removals { person, count })
}

fn key(payee: &str) -> String {
    digest([payee])[..32].to_owned()
}

/// Returns how many of them this person had not imported before.
pub fn import(tx: &mut dyn Tx, payees: &[Payee], by: &Proven, now: Timestamp) -> Stored<usize> {
    let (mut added, removed) = (0, removals(tx, &by.person, now)?);
    for payee in payees {
        let key = key(payee.as_str());
        let known = tx.get::<Record>(&key, now)?;
        let mut people = known.map(|record| record.by).unwrap_or_default();
        added += usize::from(people.insert(by.person.clone(), removed) != Some(removed));
        let record = Record {
            key,
            by: people,
            at: now,
        };
        put(tx, &record)?;
    }
    let event = Event::new(Kind::PayeesImported, now)
        .by(&by.person)
        .with(json!({ "payees": payees.len(), "proof": by.proof }))
        .with_personal(json!({ "payees": payees }));
    tx.audit(&event).map(|()| added)
}

/// Undoes their import, whoever made it. Returns how many had been imported.
pub fn forget(tx: &mut dyn Tx, payees: &[Payee], by: &Identity, now: Timestamp) -> Stored<usize> {
    let mut forgotten = Vec::new();
    for payee in payees {
        if let Some(record) = tx.get::<Record>(&key(payee.as_str()), now)? {
            tx.delete(&record)?;
            forgotten.push(payee);
        }
    }
    if !forgotten.is_empty() {
        let event = Event::new(Kind::PayeesForgotten, now)
            .by(by)
            .with(json!({ "payees": forgotten.len() }))
            .with_personal(json!({ "payees": forgotten }));
        tx.audit(&event)?;
    }
    Ok(forgotten.len())
}

impl Ledger {
    /// Whether an import makes `payee` known for this call. An account covers its subaccounts.
    pub fn is_imported(
        &self,
        tx: &mut dyn Tx,
        intent: &Intent,
        payee: &Payee,
        now: Timestamp,
    ) -> Stored<bool> {
        if !is_in_use::<Record>(tx)? {
            return Ok(false);
        }
        for listed in BTreeSet::from([payee.as_str(), payee.account_only()]) {
            let record = tx.get::<Record>(&key(listed), now)?;
            for (person, removed) in record.iter().flat_map(|record| &record.by) {
                if removals(tx, person, now)? == *removed
                    && !intent.caller.stands_for(tx, person, now)?
                    && (self.permissions_of(tx, person, now)?).may_decide_for(intent.agent())
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
