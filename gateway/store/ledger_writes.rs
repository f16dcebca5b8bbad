//! The writes that move money, written once for every database.

use std::sync::Arc;

use serde_json::to_string as json;
use uuid::Uuid;

use super::connection::{Connection, params};
use super::indexes::stored_reference;
use super::rows::fingerprints;
use super::working_set::{Key, WorkingSet, Write};
use crate::base::digest::short_digest;
use crate::ledger::{Call, LedgerWrites, Stored};
use crate::model::budget::{Bucket, Entry, Exhausted};
use crate::model::freeze::{Freeze, Target};
use crate::model::mandate::Mandate;

impl LedgerWrites for WorkingSet<'_> {
    fn insert_reference(&mut self, name: &str, call: Uuid) -> Stored<()> {
        let name = stored_reference(name).into_owned();
        self.write(Write::Reference { name, call })
    }

    fn delete_reference(&mut self, name: &str, call: Uuid) -> Stored<()> {
        let sql = "DELETE FROM names WHERE name = ?1 AND call = ?2";
        self.write_through_to_calls(sql, params![&*stored_reference(name), &call])
    }

    fn free_key(&mut self, call: Uuid) -> Stored<()> {
        self.write_through_to_calls("UPDATE calls SET key = NULL WHERE id = ?1", params![&call])
    }

    fn insert_call(&mut self, call: &Call) -> Stored<()> {
        self.write(Write::NewCall {
            call: Arc::new(call.clone()),
            fingerprints: fingerprints(call),
        })
    }

    fn update_call(&mut self, call: &Call) -> Stored<()> {
        self.write(Write::ChangedCall {
            call: Arc::new(call.clone()),
            fingerprint: short_digest(&call.intent.fingerprint()),
            new_result: call.result.clone(),
        })
    }

    fn delete_result(&mut self, call: Uuid) -> Stored<()> {
        let sql = "UPDATE calls SET result_bytes = NULL, result = NULL WHERE id = ?1";
        self.write_through_to_calls(sql, params![&call])
    }

    fn update_fingerprints(&mut self, call: &Call) -> Stored<()> {
        let (own, of_payment) = fingerprints(call);
        let sql = "UPDATE calls SET fingerprint = ?2, payment_fingerprint = ?3 WHERE id = ?1";
        self.write_through_to_calls(sql, params![&call.intent.id, own, of_payment])
    }

    fn insert_entry(&mut self, entry: &Entry) -> Stored<()> {
        self.write(Write::Entry(entry.clone()))
    }

    fn add_to_balance(&mut self, bucket: &Bucket, amount: i64) -> Stored<()> {
        let bucket = bucket.clone();
        self.write(Write::Balance { bucket, amount })
    }

    fn insert_meter(&mut self, meter: &str) -> Stored<()> {
        self.run("INSERT INTO meters VALUES (?1)", params![meter])
    }

    fn delete_meter(&mut self, meter: &str) -> Stored<()> {
        self.run("DELETE FROM balances WHERE meter = ?1", params![meter])?;
        self.run("DELETE FROM meters WHERE meter = ?1", params![meter])
    }

    fn add_to_counter(&mut self, name: &str, second: i64, amount: i64) -> Stored<()> {
        let name = name.to_owned();
        self.write(Write::Count {
            name,
            second,
            amount,
        })
    }

    fn insert_cut_off(&mut self, run: &str, cause: &Exhausted) -> Stored<()> {
        self.write_through(
            "INSERT INTO cut_offs VALUES (?1, ?2)",
            params![run, &json(cause)?],
            Some(Key::CutOff(run.to_owned())),
        )
    }

    fn put_mandate(&mut self, mandate: &Mandate) -> Stored<()> {
        self.write(Write::Mandate {
            agent: mandate.terms.agent.as_str().to_ascii_lowercase(),
            mandate: Arc::new(mandate.clone()),
        })
    }

    fn put_freeze(&mut self, freeze: &Freeze) -> Stored<()> {
        self.write_through(
            "INSERT INTO freezes VALUES (?1, ?2) ON CONFLICT (target) DO UPDATE SET body = ?2",
            params![&json(&freeze.target)?, &json(freeze)?],
            Some(Key::Freezes),
        )
    }

    fn delete_freeze(&mut self, target: &Target) -> Stored<()> {
        self.write_through(
            "DELETE FROM freezes WHERE target = ?1",
            params![&json(target)?],
            Some(Key::Freezes),
        )
    }
}
