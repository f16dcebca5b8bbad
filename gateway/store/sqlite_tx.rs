//! The ledger's reads and writes as SQLite statements.

use jiff::Timestamp;
use rusqlite::types::{FromSql, ToSql};
use rusqlite::{OptionalExtension, Params, params};
use serde::de::DeserializeOwned;
use serde_json::to_string as json;
use uuid::Uuid;

use super::Sqlite;
use crate::audit::{Head, Record};
use crate::auth::Identity;
use crate::budget::{Bucket, Entry, Exhausted};
use crate::freeze::{Freeze, Target};
use crate::ledger::{Call, CallFilter, Stored, Tx};
use crate::mandate::Mandate;

impl Sqlite {
    pub(super) fn run(&self, sql: &str, params: impl Params) -> Stored<()> {
        self.connection.prepare_cached(sql)?.execute(params)?;
        Ok(())
    }

    fn value<T: FromSql>(&self, sql: &str, params: impl Params) -> Stored<Option<T>> {
        Ok(self.connection.prepare_cached(sql)?.query_row(params, |row| row.get(0)).optional()?)
    }

    fn values<T: FromSql>(&self, sql: &str, params: impl Params) -> Stored<Vec<T>> {
        Ok(self.connection.prepare_cached(sql)?.query_map(params, |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    fn pairs<A: FromSql, B: FromSql>(&self, sql: &str, params: impl Params) -> Stored<Vec<(A, B)>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let rows = statement.query_map(params, |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    fn bodies<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Stored<Vec<T>> {
        self.values::<String>(sql, params)?.iter().map(|body| Ok(serde_json::from_str(body)?)).collect()
    }

    fn body<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Stored<Option<T>> {
        Ok(self.bodies(sql, params)?.pop())
    }
}

impl Tx for Sqlite {
    fn call(&mut self, id: Uuid) -> Stored<Option<Call>> {
        self.body("SELECT body FROM calls WHERE id = ?", [id.as_bytes()])
    }

    fn call_by_key(&mut self, agent: &Identity, key: &str) -> Stored<Option<Call>> {
        self.body("SELECT body FROM calls WHERE agent = ? AND key = ?", [agent.as_str(), key])
    }

    fn calls(&mut self, filter: &CallFilter) -> Stored<Vec<Call>> {
        let before = filter.before.unwrap_or(Uuid::max());
        let state = filter.state.map(<&str>::from);
        let agent = filter.agent.as_ref().map(Identity::as_str);
        let limit = filter.limit.map_or(-1, i64::from);
        // Two statements, so that the one with a state can use its index.
        let state_test = if state.is_some() { "state = ?1" } else { "?1 IS NULL" };
        let sql = format!(
            "SELECT body FROM calls WHERE {state_test} AND id < ?2 AND (?3 IS NULL OR agent = ?3)
             ORDER BY id DESC LIMIT ?4"
        );
        self.bodies(&sql, params![state, before.as_bytes(), agent, limit])
    }

    fn calls_like(&mut self, likeness: &str, now: Timestamp, limit: u32) -> Stored<Vec<Call>> {
        self.bodies(
            "SELECT body FROM calls WHERE likeness = ? AND remembered_until > ? ORDER BY remembered_until DESC LIMIT ?",
            params![likeness, now.as_millisecond(), limit],
        )
    }

    fn calls_due(&mut self, now: Timestamp, limit: u32) -> Stored<Vec<Call>> {
        self.bodies("SELECT body FROM calls WHERE due_at <= ? LIMIT ?", params![now.as_millisecond(), limit])
    }

    fn insert_call(&mut self, call: &Call) -> Stored<()> {
        self.write_call(
            "INSERT INTO calls (id, state, remembered_until, due_at, body, agent, key, likeness)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            call,
            params![call.intent.agent().as_str(), call.intent.key, call.intent.likeness()],
        )
    }

    fn update_call(&mut self, call: &Call) -> Stored<()> {
        let sql = "UPDATE calls SET state = ?2, remembered_until = ?3, due_at = ?4, body = ?5 WHERE id = ?1";
        self.write_call(sql, call, &[])
    }

    fn insert_entry(&mut self, entry: &Entry) -> Stored<()> {
        self.run("INSERT INTO entries (body) VALUES (?)", [json(entry)?])
    }

    fn entries(&mut self, after: i64, limit: u32) -> Stored<Vec<(i64, Entry)>> {
        let sql = "SELECT seq, body FROM entries WHERE seq > ? ORDER BY seq LIMIT ?";
        let rows = self.pairs::<i64, String>(sql, params![after, limit])?;
        rows.into_iter().map(|(seq, body)| Ok((seq, serde_json::from_str(&body)?))).collect()
    }

    fn balance(&mut self, bucket: &Bucket) -> Stored<i64> {
        let sql = "SELECT spent FROM balances WHERE meter = ? AND starts_at = ? AND holder = ?";
        Ok(self.value(sql, params![bucket.meter, bucket.starts_at.as_millisecond(), bucket.holder])?.unwrap_or(0))
    }

    fn balances(&mut self, meter: &str, starts_at: Timestamp, limit: u32) -> Stored<Vec<(String, i64)>> {
        self.pairs(
            "SELECT holder, spent FROM balances WHERE meter = ? AND starts_at = ? ORDER BY spent DESC, holder LIMIT ?",
            params![meter, starts_at.as_millisecond(), limit],
        )
    }

    fn add_to_balance(&mut self, bucket: &Bucket, amount: i64) -> Stored<()> {
        self.run(
            "INSERT INTO balances VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET spent = spent + excluded.spent",
            params![bucket.meter, bucket.starts_at.as_millisecond(), bucket.holder, amount],
        )
    }

    fn meters(&mut self) -> Stored<Vec<String>> {
        self.values("SELECT meter FROM meters", [])
    }

    fn insert_meter(&mut self, meter: &str) -> Stored<()> {
        self.run("INSERT INTO meters VALUES (?)", [meter])
    }

    fn delete_meter(&mut self, meter: &str) -> Stored<()> {
        self.run("DELETE FROM balances WHERE meter = ?", [meter])?;
        self.run("DELETE FROM meters WHERE meter = ?", [meter])
    }

    fn cut_off(&mut self, run: &str) -> Stored<Option<Exhausted>> {
        self.body("SELECT body FROM cut_offs WHERE run = ?", [run])
    }

    fn insert_cut_off(&mut self, run: &str, cause: &Exhausted) -> Stored<()> {
        self.run("INSERT INTO cut_offs VALUES (?, ?)", [run, &json(cause)?])
    }

    fn mandate(&mut self, id: Uuid) -> Stored<Option<Mandate>> {
        self.body("SELECT body FROM mandates WHERE id = ?", [id.as_bytes()])
    }

    fn mandates_of(&mut self, agent: &Identity, now: Timestamp) -> Stored<Vec<Mandate>> {
        self.bodies(
            "SELECT body FROM mandates WHERE agent = ? AND expires_at > ? ORDER BY expires_at",
            params![agent.as_str(), now.as_millisecond()],
        )
    }

    fn mandates(&mut self, limit: u32) -> Stored<Vec<Mandate>> {
        self.bodies("SELECT body FROM mandates ORDER BY id DESC LIMIT ?", [limit])
    }

    fn put_mandate(&mut self, mandate: &Mandate) -> Stored<()> {
        let terms = &mandate.terms;
        self.run(
            "INSERT INTO mandates VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET body = excluded.body",
            params![terms.id.as_bytes(), terms.agent.as_str(), terms.expires_at.as_millisecond(), json(mandate)?],
        )
    }

    fn freezes(&mut self) -> Stored<Vec<Freeze>> {
        self.bodies("SELECT body FROM freezes ORDER BY target", [])
    }

    fn put_freeze(&mut self, freeze: &Freeze) -> Stored<()> {
        self.run("INSERT OR REPLACE INTO freezes VALUES (?, ?)", [json(&freeze.target)?, json(freeze)?])
    }

    fn delete_freeze(&mut self, target: &Target) -> Stored<()> {
        self.run("DELETE FROM freezes WHERE target = ?", [json(target)?])
    }

    fn pins(&mut self, upstream: &str) -> Stored<Option<String>> {
        self.value("SELECT body FROM pins WHERE upstream = ?", [upstream])
    }

    fn put_pins(&mut self, upstream: &str, definitions: &str) -> Stored<()> {
        self.run("INSERT OR REPLACE INTO pins VALUES (?, ?)", [upstream, definitions])
    }

    fn audit_head(&mut self) -> Stored<Head> {
        let newest = self.pairs("SELECT seq, hash FROM audit ORDER BY seq DESC LIMIT 1", [])?.pop();
        Ok(newest.map(|(seq, hash)| Head { seq, hash }).unwrap_or_default())
    }

    fn audit_hash(&mut self, seq: i64) -> Stored<Option<String>> {
        self.value("SELECT hash FROM audit WHERE seq = ?", [seq])
    }

    fn audit_of_run(&mut self, run: &str, limit: u32) -> Stored<Vec<String>> {
        self.values("SELECT body FROM audit WHERE run = ? ORDER BY seq DESC LIMIT ?", params![run, limit])
    }

    fn insert_audit(&mut self, record: &Record, run: Option<&str>) -> Stored<()> {
        let personal = record.personal.as_ref().map(|personal| personal.get());
        self.run(
            "INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?)",
            params![record.seq, record.hash, record.personal_digest, record.body.get(), personal, run],
        )
    }
}

impl Sqlite {
    /// Binds the columns that change with a call's state, then those in `fixed`.
    fn write_call(&self, sql: &str, call: &Call, fixed: &[&dyn ToSql]) -> Stored<()> {
        let (id, state, body) = (call.id(), <&str>::from(call.state), json(call)?);
        let remembered_until = call.remembered_until().as_millisecond();
        let due_at = call.due_at().map(Timestamp::as_millisecond);
        let changing: [&dyn ToSql; 5] = [id.as_bytes(), &state, &remembered_until, &due_at, &body];
        self.run(sql, rusqlite::params_from_iter(changing.iter().chain(fixed)))
    }
}
