//! What the ledger knows of payees besides their payments: their registered names, and which of
//! them were imported as known.
//!
//! Each is a document under a digest of the payee. One more document says whether any of a kind was
//! ever written. It stays in the store's cache, so a gateway that has none reads nothing for a payee.

pub mod imports;
pub mod names;

use jiff::Timestamp;
use serde::Deserialize;

use super::documents::Document;
use super::{Stored, Tx};

const IN_USE: &str = "payee_records_in_use";
/// The kinds of document that erasure must go through.
pub const KINDS: [&str; 2] = [names::Record::KIND, imports::Record::KIND];

fn is_in_use<Record: Document>(tx: &mut dyn Tx) -> Stored<bool> {
    Ok(tx.document(IN_USE, Record::KIND)?.is_some())
}

fn put<Record: Document>(tx: &mut dyn Tx, record: &Record) -> Stored<()> {
    if !is_in_use::<Record>(tx)? {
        tx.put_document(IN_USE, Record::KIND, None, "true")?;
    }
    tx.put(record)
}

/// What both kinds of record have.
#[derive(Deserialize)]
struct Dated {
    key: String,
    at: Timestamp,
}

/// The keys of the records that were last confirmed before that time. It reads them all.
pub fn older_than(tx: &mut dyn Tx, kind: &str, before: Timestamp) -> Stored<Vec<String>> {
    let mut keys = Vec::new();
    for body in tx.documents(kind, u32::MAX)? {
        let Dated { key, at } = serde_json::from_str(&body)?;
        keys.extend((at < before).then_some(key));
    }
    Ok(keys)
}

/// Deletes those of them that have not been confirmed since.
pub fn erase(tx: &mut dyn Tx, kind: &str, keys: &[String], before: Timestamp) -> Stored<()> {
    for key in keys {
        if let Some(body) = tx.document(kind, key)?
            && serde_json::from_str::<Dated>(&body)?.at < before
        {
            tx.delete_document(kind, key)?;
        }
    }
    Ok(())
}
