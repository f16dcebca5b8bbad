//! The ledger's reads and writes as SQLite statements.

use jiff::Timestamp;
use rusqlite::params;
use rusqlite::types::ToSql;
use serde_json::to_string as json;
use uuid::Uuid;

use super::Sqlite;
use crate::audit::{Head, Record};
use crate::auth::Identity;
use crate::budget::{Bucket, Entry, Exhausted};
use crate::freeze::{Freeze, Target};
use crate::ledger::{Call, CallFilter, Callback, Message, Stored, Tx};
use crate::mandate::Mandate;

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

    fn calls_to_check(&mut self, now: Timestamp, limit: u32) -> Stored<Vec<Call>> {
        let sql = "SELECT body FROM calls WHERE check_at <= ? ORDER BY check_at LIMIT ?";
        self.bodies(sql, params![now.as_millisecond(), limit])
    }

    fn calls_named(&mut self, name: &str) -> Stored<Vec<Call>> {
        self.bodies("SELECT body FROM names JOIN calls ON id = call WHERE name = ? ORDER BY call DESC LIMIT 2", [name])
    }

    fn insert_name(&mut self, name: &str, call: Uuid) -> Stored<()> {
        self.run("INSERT OR IGNORE INTO names VALUES (?, ?)", params![name, call.as_bytes()])
    }

    fn free_key(&mut self, call: Uuid) -> Stored<()> {
        self.run("UPDATE calls SET key = NULL WHERE id = ?", [call.as_bytes()])
    }

    fn insert_call(&mut self, call: &Call) -> Stored<()> {
        self.write_call(
            "INSERT INTO calls (id, state, remembered_until, due_at, check_at, body, agent, key, likeness)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            call,
            params![call.intent.agent().as_str(), call.intent.key, call.intent.likeness()],
        )
    }

    fn update_call(&mut self, call: &Call) -> Stored<()> {
        let sql =
            "UPDATE calls SET state = ?2, remembered_until = ?3, due_at = ?4, check_at = ?5, body = ?6 WHERE id = ?1";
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

    fn counter(&mut self, name: &str, since: i64) -> Stored<i64> {
        let sql = "SELECT coalesce(sum(amount), 0) FROM counters WHERE name = ? AND second >= ?";
        Ok(self.value(sql, params![name, since])?.unwrap_or(0))
    }

    fn add_to_counter(&mut self, name: &str, second: i64, amount: i64) -> Stored<()> {
        let sql = "INSERT INTO counters VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET amount = amount + excluded.amount";
        self.run(sql, params![name, second, amount])
    }

    fn callback_like(&mut self, likeness: &str) -> Stored<Option<Callback>> {
        self.body("SELECT body FROM callbacks WHERE likeness = ?", [likeness])
    }

    fn callbacks(&mut self, limit: u32) -> Stored<Vec<Callback>> {
        self.bodies("SELECT body FROM callbacks ORDER BY seq DESC LIMIT ?", [limit])
    }

    fn callbacks_to_match(&mut self, now: Timestamp, limit: u32) -> Stored<Vec<Callback>> {
        let sql = "SELECT body FROM callbacks WHERE match_at <= ? ORDER BY +seq LIMIT ?";
        self.bodies(sql, params![now.as_millisecond(), limit])
    }

    fn callbacks_to_relay(&mut self, now: Timestamp, limit: u32) -> Stored<Vec<Callback>> {
        let sql = "SELECT body FROM callbacks WHERE relay_at <= ? ORDER BY relay_at LIMIT ?";
        self.bodies(sql, params![now.as_millisecond(), limit])
    }

    fn put_callback(&mut self, callback: &Callback) -> Stored<()> {
        let [match_at, relay_at] = [callback.match_at, callback.relay_at()].map(|at| at.map(Timestamp::as_millisecond));
        self.run(
            "INSERT INTO callbacks (likeness, match_at, relay_at, body) VALUES (?1, ?2, ?3, ?4)
             ON CONFLICT DO UPDATE SET match_at = ?2, relay_at = ?3, body = ?4",
            params![callback.likeness(), match_at, relay_at, json(callback)?],
        )
    }

    fn insert_message(&mut self, message: &Message) -> Stored<()> {
        let due_at = message.due_at.map(Timestamp::as_millisecond);
        self.run(
            "INSERT OR IGNORE INTO outbox VALUES (?, ?, ?, ?)",
            params![message.id, message.channel, due_at, json(message)?],
        )
    }

    fn update_message(&mut self, message: &Message) -> Stored<()> {
        let due_at = message.due_at.map(Timestamp::as_millisecond);
        self.run("UPDATE outbox SET due_at = ?, body = ? WHERE id = ?", params![due_at, json(message)?, message.id])
    }

    fn messages_due(&mut self, channel: &str, now: Timestamp, limit: u32) -> Stored<Vec<Message>> {
        let sql = "SELECT body FROM outbox WHERE channel = ? AND due_at <= ? ORDER BY due_at LIMIT ?";
        self.bodies(sql, params![channel, now.as_millisecond(), limit])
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
        let check_at = call.check.as_ref().map(|check| check.next_at.as_millisecond());
        let changing: [&dyn ToSql; 6] = [id.as_bytes(), &state, &remembered_until, &due_at, &check_at, &body];
        self.run(sql, rusqlite::params_from_iter(changing.iter().chain(fixed)))
    }
}
