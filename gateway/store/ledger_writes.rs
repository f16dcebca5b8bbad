//! The writes that move money as SQL, written once for every database.

use serde_json::to_string as json;
use uuid::Uuid;

use super::connection::{Connection, Param, params};
use crate::ledger::{Call, LedgerWrites, Stored};
use crate::model::budget::{Bucket, Entry, Exhausted};
use crate::model::freeze::{Freeze, Target};
use crate::model::mandate::Mandate;

impl<C: Connection> LedgerWrites for C {
    fn insert_reference(&mut self, name: &str, call: Uuid) -> Stored<()> {
        self.run(
            "INSERT INTO names VALUES (?1, ?2) ON CONFLICT DO NOTHING",
            params![name, call],
        )
    }

    fn free_key(&mut self, call: Uuid) -> Stored<()> {
        self.run("UPDATE calls SET key = NULL WHERE id = ?1", params![call])
    }

    fn insert_call(&mut self, call: &Call) -> Stored<()> {
        let intent = &call.intent;
        let payee = intent
            .payment
            .as_ref()
            .map(|payment| payment.payee.account_only());
        write_call(
            self,
            "INSERT INTO calls
             (id, state, remembered_until, due_at, check_at, body, agent, key, payee, likeness, payment_fingerprint)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)",
            call,
            params![
                intent.agent().as_str(),
                intent.key.as_ref(),
                payee,
                &intent.fingerprint(),
                intent.payment_fingerprint().as_ref()
            ],
        )
    }

    fn update_call(&mut self, call: &Call) -> Stored<()> {
        let sql = "UPDATE calls SET state = ?2, remembered_until = ?3, due_at = ?4, check_at = ?5, body = ?6 WHERE id = ?1";
        write_call(self, sql, call, &[])
    }

    fn update_fingerprints(&mut self, call: &Call) -> Stored<()> {
        let (fingerprint, payment) = (call.intent.fingerprint(), call.intent.payment_fingerprint());
        let sql = "UPDATE calls SET likeness = ?2, payment_fingerprint = ?3 WHERE id = ?1";
        self.run(sql, params![call.id(), &fingerprint, payment.as_ref()])
    }

    fn insert_entry(&mut self, entry: &Entry) -> Stored<()> {
        self.run(
            "INSERT INTO entries (body) VALUES (?1)",
            params![&json(entry)?],
        )
    }

    fn add_to_balance(&mut self, bucket: &Bucket, amount: i64) -> Stored<()> {
        self.run(
            "INSERT INTO balances VALUES (?1, ?2, ?3, ?4)
             ON CONFLICT (meter, starts_at, holder) DO UPDATE SET spent = balances.spent + excluded.spent",
            params![&bucket.meter, bucket.starts_at, &bucket.holder, amount],
        )
    }

    fn insert_meter(&mut self, meter: &str) -> Stored<()> {
        self.run("INSERT INTO meters VALUES (?1)", params![meter])
    }

    fn delete_meter(&mut self, meter: &str) -> Stored<()> {
        self.run("DELETE FROM balances WHERE meter = ?1", params![meter])?;
        self.run("DELETE FROM meters WHERE meter = ?1", params![meter])
    }

    fn add_to_counter(&mut self, name: &str, second: i64, amount: i64) -> Stored<()> {
        self.run(
            "INSERT INTO counters VALUES (?1, ?2, ?3)
             ON CONFLICT (name, second) DO UPDATE SET amount = counters.amount + excluded.amount",
            params![name, second, amount],
        )
    }

    fn insert_cut_off(&mut self, run: &str, cause: &Exhausted) -> Stored<()> {
        self.run(
            "INSERT INTO cut_offs VALUES (?1, ?2)",
            params![run, &json(cause)?],
        )
    }

    fn put_mandate(&mut self, mandate: &Mandate) -> Stored<()> {
        let terms = &mandate.terms;
        self.run(
            "INSERT INTO mandates VALUES (?1, ?2, ?3, ?4) ON CONFLICT (id) DO UPDATE SET body = ?4",
            params![
                terms.id,
                &terms.agent.as_str().to_ascii_lowercase(),
                terms.expires_at,
                &json(mandate)?
            ],
        )
    }

    fn put_freeze(&mut self, freeze: &Freeze) -> Stored<()> {
        let sql =
            "INSERT INTO freezes VALUES (?1, ?2) ON CONFLICT (target) DO UPDATE SET body = ?2";
        self.run(sql, params![&json(&freeze.target)?, &json(freeze)?])
    }

    fn delete_freeze(&mut self, target: &Target) -> Stored<()> {
        self.run(
            "DELETE FROM freezes WHERE target = ?1",
            params![&json(target)?],
        )
    }
}

/// Binds the columns that change with a call's state, then those in `fixed`.
fn write_call(
    connection: &mut impl Connection,
    sql: &str,
    call: &Call,
    fixed: &[Param<'_>],
) -> Stored<()> {
    let (state, body, check_at) = (
        <&str>::from(call.state),
        json(call)?,
        call.check.as_ref().map(|check| check.next_at),
    );
    let changing = params![
        call.id(),
        state,
        call.remembered_until(),
        call.due_at(),
        check_at,
        &body
    ];
    connection.run(sql, &[changing, fixed].concat())
}
