//! A transaction's reads, and its writes that move no money, written once for every database.

use std::cmp::Reverse;
use std::sync::Arc;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::to_string as json;
use uuid::Uuid;

use super::connection::{Connection, Param, params};
use super::indexes::stored_reference;
use super::rows::{self, audit_record, columns, record_shape, unpack};
use super::working_set::{Item, Key, MAX_CALLS_BY_FINGERPRINT, SINCE_EVER, WorkingSet, Write};
use crate::base::digest::short_digest;
use crate::ledger::audit::{Head, Record};
use crate::ledger::documents::ACCESS_KINDS;
use crate::ledger::{
    Call, CallFilter, Callback, LedgerOnly, LedgerWrites, Message, Reads, StoreError, Stored, Tx,
    erased_key,
};
use crate::model::audit::Event;
use crate::model::budget::{Bucket, Entry, Exhausted};
use crate::model::caller::Identity;
use crate::model::freeze::Freeze;
use crate::model::mandate::Mandate;
use crate::model::state::State;

pub(super) const SELECT_PINS: &str = "SELECT body FROM pins WHERE upstream = ?1";

/// Gives the items of one variant.
macro_rules! found {
    ($set:expr, $key:expr, $since:expr, $item:pat $(if $condition:expr)? => $value:expr) => {
        $set.look_up($key, $since, |items| {
            Vec::from_iter(items.iter().filter_map(|item| match item {
                $item $(if $condition)? => Some($value),
                _ => None,
            }))
        })
    };
}

impl WorkingSet<'_> {
    fn found_calls(&mut self, key: Key, since: i64) -> Stored<Vec<Call>> {
        let ids = found!(self, key, since, Item::Call(id) => *id)?;
        let call = |id| {
            self.memory
                .cache
                .call(&id)
                .ok_or(StoreError::Missing { kind: "call", id })
        };
        ids.into_iter().map(call).collect()
    }

    fn found_texts(&mut self, key: Key) -> Stored<Vec<String>> {
        found!(self, key, SINCE_EVER, Item::Text(text) => text.clone())
    }

    fn found_bodies<T: DeserializeOwned>(&mut self, key: Key) -> Stored<Vec<T>> {
        let texts = self.found_texts(key)?;
        texts
            .iter()
            .map(|text| Ok(serde_json::from_str(text)?))
            .collect()
    }

    fn found_sum(&mut self, key: Key, since: i64) -> Stored<i64> {
        self.look_up(key, since, |items| sum_of(items, since))
    }

    fn listed_calls(&mut self, condition: &str, params: &[Param<'_>]) -> Stored<Vec<Call>> {
        let sql = format!(
            "SELECT {} FROM calls WHERE {condition}",
            columns!(listed_call)
        );
        self.rows(&sql, params, rows::call)
    }

    fn listed_callbacks(&mut self, clauses: &str, params: &[Param<'_>]) -> Stored<Vec<Callback>> {
        let sql = format!("SELECT {} FROM callbacks {clauses}", columns!(packed));
        self.rows(&sql, params, unpack)
    }

    fn numbered_rows<T: DeserializeOwned>(
        &mut self,
        table: &str,
        after: i64,
        limit: u32,
    ) -> Stored<Vec<(i64, T)>> {
        let sql = format!(
            "SELECT {}, seq FROM {table} WHERE seq > ?1 ORDER BY seq LIMIT ?2",
            columns!(packed)
        );
        self.rows(&sql, params![after, limit], |row| {
            Ok((row.integer(2)?, unpack(row)?))
        })
    }

    fn newest_records(&mut self, condition: &str, params: &[Param<'_>]) -> Stored<Vec<Record>> {
        let sql = format!(
            "SELECT {} FROM audit WHERE {condition} ORDER BY seq DESC LIMIT ?2",
            columns!(audit)
        );
        self.rows(&sql, params, audit_record)
    }

    fn write_document(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
        kind: &str,
        id: &str,
    ) -> Stored<()> {
        if ACCESS_KINDS.contains(&kind) {
            self.note_access_change()?;
        }
        self.write_through(sql, params, Some(document_key(kind, id)))
    }
}

fn document_key(kind: &str, id: &str) -> Key {
    Key::Document {
        kind: kind.to_owned(),
        id: id.to_owned(),
    }
}

/// Nearly all calls have succeeded, so the index of states leaves those out. A query can use it
/// only if it says as much.
fn not_succeeded(state: Option<State>) -> &'static str {
    match state {
        None | Some(State::Succeeded) => "",
        Some(_) => " AND state <> 'succeeded'",
    }
}

fn sum_of(items: &[Item], since: i64) -> i64 {
    items.iter().fold(0_i64, |sum, item| match item {
        Item::Count { second, amount } if since <= *second => sum.saturating_add(*amount),
        _ => sum,
    })
}

impl Tx for WorkingSet<'_> {
    fn ledger_writes(&mut self, _: LedgerOnly) -> &mut dyn LedgerWrites {
        self
    }

    fn prefetch(&mut self, reads: &[&Reads<'_>]) -> Stored<()> {
        self.load_ahead(reads)
    }

    fn database_time(&mut self) -> Stored<Option<Timestamp>> {
        self.on_database(|database| database.server_time())
    }

    fn call(&mut self, id: Uuid) -> Stored<Option<Call>> {
        Ok(self.found_calls(Key::Call(id), SINCE_EVER)?.pop())
    }

    fn call_by_key(&mut self, agent: &Identity, key: &str) -> Stored<Option<Call>> {
        for key in [key.to_owned(), erased_key(key)] {
            let agent = agent.to_string();
            if let Some(call) = self
                .found_calls(Key::KeyedCall { agent, key }, SINCE_EVER)?
                .pop()
            {
                return Ok(Some(call));
            }
        }
        Ok(None)
    }

    fn calls(&mut self, filter: &CallFilter) -> Stored<Vec<Call>> {
        // The test that fewest calls pass comes first.
        let mut tests = [
            ("key", filter.key.as_deref()),
            ("payee", filter.payee.as_deref()),
            ("state", filter.state.map(<&str>::from)),
            ("agent", filter.agent.as_ref().map(Identity::as_str)),
        ];
        if filter.state == Some(State::Succeeded) {
            tests.swap(2, 3);
        }
        let before = filter.before.unwrap_or(Uuid::max());
        let mut values = params![&before, filter.limit.unwrap_or(u32::MAX)].to_vec();
        let mut condition = "id < ?1".to_owned();
        for (column, value) in tests {
            let Some(value) = value else { continue };
            values.push(Param::Text(value));
            // Only the first test may use its index.
            condition += &match (values.len(), column) {
                (3, "state") => format!(" AND state = ?3{}", not_succeeded(filter.state)),
                (3, _) => format!(" AND {column} = ?3"),
                (place, _) => format!(" AND {column} || '' = ?{place}"),
            };
        }
        if let Some(after) = &filter.after {
            values.extend_from_slice(params![after]);
            condition += &format!(" AND id > ?{}", values.len());
        }
        let order = if filter.is_oldest_first {
            "ASC"
        } else {
            "DESC"
        };
        let columns = match filter.omits_results {
            true => concat!(columns!(packed), ", NULL"),
            false => columns!(listed_call),
        };
        let sql =
            format!("SELECT {columns} FROM calls WHERE {condition} ORDER BY id {order} LIMIT ?2");
        self.rows(&sql, &values, rows::call)
    }

    fn states_between(&mut self, first: Uuid, last: Uuid) -> Stored<Vec<(Uuid, State)>> {
        let sql = "SELECT id, state FROM calls WHERE id >= ?1 AND id <= ?2";
        self.rows(sql, params![&first, &last], |row| {
            let id = Uuid::from_slice(row.bytes(0)?);
            let id = id.map_err(|_| StoreError::Corrupt("a call's id is no UUID".to_owned()))?;
            Ok((id, serde_json::from_value(row.text(1)?.into())?))
        })
    }

    fn count_calls(&mut self, state: State, limit: u32) -> Stored<i64> {
        let sql = format!(
            "SELECT count(*) FROM (SELECT 1 FROM calls WHERE state = ?1{} LIMIT ?2) AS counted",
            not_succeeded(Some(state))
        );
        self.integer(&sql, params![<&str>::from(state), limit])
    }

    fn calls_with_fingerprint(
        &mut self,
        fingerprint: &str,
        now: Timestamp,
        limit: u32,
    ) -> Stored<Vec<Call>> {
        let (key, since) = (
            Key::CallsByFingerprint(short_digest(fingerprint)),
            now.as_millisecond(),
        );
        let mut calls = self.found_calls(key, since)?;
        calls.retain(|call| since < call.remembered_until().as_millisecond());
        calls.sort_by_key(|call| Reverse((call.remembered_until(), call.id())));
        calls.truncate(limit.min(MAX_CALLS_BY_FINGERPRINT) as usize);
        Ok(calls)
    }

    fn payments_with_fingerprint(
        &mut self,
        fingerprint: &str,
        key: Option<&str>,
    ) -> Stored<Vec<Call>> {
        let fingerprint = short_digest(fingerprint);
        let key = match key {
            Some(key) => Key::KeyedPayments(fingerprint, key.to_owned()),
            None => Key::PaymentsByFingerprint(fingerprint),
        };
        let mut calls = self.found_calls(key, SINCE_EVER)?;
        calls.sort_by_key(|call| Reverse(call.id()));
        Ok(calls)
    }

    fn calls_due(&mut self, now: Timestamp, limit: u32) -> Stored<Vec<Call>> {
        self.listed_calls("due_at <= ?1 ORDER BY due_at LIMIT ?2", params![now, limit])
    }

    fn calls_to_check(&mut self, now: Timestamp, limit: u32) -> Stored<Vec<Call>> {
        self.listed_calls(
            "check_at <= ?1 ORDER BY check_at LIMIT ?2",
            params![now, limit],
        )
    }

    fn calls_by_reference(&mut self, name: &str) -> Stored<Vec<Call>> {
        let mut calls = self.found_calls(
            Key::CallsByReference(stored_reference(name).into_owned()),
            SINCE_EVER,
        )?;
        calls.sort_by_key(|call| Reverse(call.id()));
        Ok(calls)
    }

    fn agents(&mut self) -> Stored<Vec<Identity>> {
        // Steps from one name to the next in the index, instead of scanning every call.
        let sql = "WITH RECURSIVE seen (agent) AS (
                SELECT min(agent) FROM calls UNION ALL
                SELECT (SELECT min(agent) FROM calls WHERE agent > seen.agent) FROM seen WHERE agent IS NOT NULL
            ) SELECT agent FROM seen WHERE agent IS NOT NULL";
        self.rows(sql, &[], |row| row.text(0).map(Identity::new))
    }

    fn entries(&mut self, after: i64, limit: u32) -> Stored<Vec<(i64, Entry)>> {
        self.numbered_rows("entries", after, limit)
    }

    fn balance(&mut self, bucket: &Bucket) -> Stored<i64> {
        self.found_sum(Key::Balance(bucket.clone()), SINCE_EVER)
    }

    fn balances(
        &mut self,
        meter: &str,
        starts_at: Timestamp,
        limit: u32,
    ) -> Stored<Vec<(String, i64)>> {
        self.rows(
            "SELECT holder, spent FROM balances WHERE meter = ?1 AND starts_at = ?2 ORDER BY spent DESC, holder LIMIT ?3",
            params![meter, starts_at, limit],
            |row| Ok((row.text(0)?.to_owned(), row.integer(1)?)),
        )
    }

    fn meters(&mut self) -> Stored<Vec<String>> {
        self.found_texts(Key::Meters)
    }

    fn counter(&mut self, name: &str, since: i64) -> Stored<i64> {
        self.found_sum(Key::Counter(name.to_owned()), since)
    }

    fn counter_sums(&mut self, name: &str, since: [i64; 3]) -> Stored<[i64; 3]> {
        let earliest = since.into_iter().fold(i64::MAX, i64::min);
        self.look_up(Key::Counter(name.to_owned()), earliest, |items| {
            since.map(|since| sum_of(items, since))
        })
    }

    fn callback_with_fingerprint(&mut self, fingerprint: &str) -> Stored<Option<Callback>> {
        let key = Key::Callback(fingerprint.to_owned());
        Ok(found!(self, key, SINCE_EVER, Item::Callback(callback) => (**callback).clone())?.pop())
    }

    fn callbacks(&mut self, limit: u32) -> Stored<Vec<Callback>> {
        self.listed_callbacks("ORDER BY seq DESC LIMIT ?1", params![limit])
    }

    fn callbacks_after(&mut self, after: i64, limit: u32) -> Stored<Vec<(i64, Callback)>> {
        self.numbered_rows("callbacks", after, limit)
    }

    fn callbacks_to_match(&mut self, now: Timestamp, limit: u32) -> Stored<Vec<Callback>> {
        // The inner query sorts numbers only, and leaves the rows that miss the limit unread.
        self.listed_callbacks(
            "WHERE match_at <= ?1 AND +seq IN (SELECT seq FROM callbacks WHERE match_at <= ?1 ORDER BY +seq LIMIT ?2)
             ORDER BY +seq",
            params![now, limit],
        )
    }

    fn callbacks_to_relay(&mut self, now: Timestamp, limit: u32) -> Stored<Vec<Callback>> {
        self.listed_callbacks(
            "WHERE relay_at <= ?1 ORDER BY relay_at LIMIT ?2",
            params![now, limit],
        )
    }

    fn put_callback(&mut self, callback: &Callback) -> Stored<()> {
        self.write(Write::Callback {
            fingerprint: callback.fingerprint(),
            callback: Arc::new(callback.clone()),
        })
    }

    fn insert_message(&mut self, message: &Message) -> Stored<()> {
        self.write_through(
            "INSERT INTO outbox VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING",
            params![
                &message.id,
                &message.channel,
                message.due_at,
                &json(message)?
            ],
            None,
        )
    }

    fn update_message(&mut self, message: &Message) -> Stored<()> {
        let sql = "UPDATE outbox SET due_at = ?1, body = ?2 WHERE id = ?3";
        self.write_through(
            sql,
            params![message.due_at, &json(message)?, &message.id],
            None,
        )
    }

    fn messages_due(&mut self, channel: &str, now: Timestamp, limit: u32) -> Stored<Vec<Message>> {
        let sql =
            "SELECT body FROM outbox WHERE channel = ?1 AND due_at <= ?2 ORDER BY due_at LIMIT ?3";
        self.bodies(sql, params![channel, now, limit])
    }

    fn cut_off(&mut self, run: &str) -> Stored<Option<Exhausted>> {
        Ok(self.found_bodies(Key::CutOff(run.to_owned()))?.pop())
    }

    fn mandate(&mut self, id: Uuid) -> Stored<Option<Mandate>> {
        Ok(found!(self, Key::Mandate(id), SINCE_EVER, Item::Mandate(mandate) => (**mandate).clone())?.pop())
    }

    fn mandates_of(&mut self, agent: &Identity, now: Timestamp) -> Stored<Vec<Mandate>> {
        let (key, since) = (
            Key::MandatesOf(agent.as_str().to_ascii_lowercase()),
            now.as_millisecond(),
        );
        let mut mandates = found!(
            self, key, since,
            Item::Mandate(mandate) if since < mandate.terms.expires_at.as_millisecond() => (**mandate).clone()
        )?;
        mandates.sort_by_key(|mandate| (mandate.terms.expires_at, mandate.terms.id));
        Ok(mandates)
    }

    fn mandates(&mut self, limit: u32) -> Stored<Vec<Mandate>> {
        self.bodies(
            "SELECT body FROM mandates ORDER BY id DESC LIMIT ?1",
            params![limit],
        )
    }

    fn freezes(&mut self) -> Stored<Vec<Freeze>> {
        self.found_bodies(Key::Freezes)
    }

    fn pins(&mut self, upstream: &str) -> Stored<Option<String>> {
        Ok(self.texts(SELECT_PINS, params![upstream])?.pop())
    }

    fn pinned_upstreams(&mut self) -> Stored<Vec<String>> {
        self.texts("SELECT upstream FROM pins", &[])
    }

    fn delete_pins(&mut self, upstream: &str) -> Stored<()> {
        self.write_through(
            "DELETE FROM pins WHERE upstream = ?1",
            params![upstream],
            None,
        )
    }

    fn put_pins(&mut self, upstream: &str, definitions: &str) -> Stored<()> {
        let sql = "INSERT INTO pins VALUES (?1, ?2) ON CONFLICT (upstream) DO UPDATE SET body = ?2";
        self.write_through(sql, params![upstream, definitions], None)
    }

    fn document(&mut self, kind: &str, id: &str) -> Stored<Option<String>> {
        Ok(self.found_texts(document_key(kind, id))?.pop())
    }

    fn documents(&mut self, kind: &str, limit: u32) -> Stored<Vec<String>> {
        self.texts(
            "SELECT body FROM documents WHERE kind = ?1 ORDER BY id LIMIT ?2",
            params![kind, limit],
        )
    }

    fn count_documents(&mut self, kind: &str) -> Stored<i64> {
        self.integer(
            "SELECT count(*) FROM documents WHERE kind = ?1",
            params![kind],
        )
    }

    fn put_document(
        &mut self,
        kind: &str,
        id: &str,
        expires_at: Option<Timestamp>,
        body: &str,
    ) -> Stored<()> {
        let sql = "INSERT INTO documents VALUES (?1, ?2, ?3, ?4)
            ON CONFLICT (kind, id) DO UPDATE SET expires_at = ?3, body = ?4";
        self.write_document(sql, params![kind, id, expires_at, body], kind, id)
    }

    fn delete_document(&mut self, kind: &str, id: &str) -> Stored<()> {
        let sql = "DELETE FROM documents WHERE kind = ?1 AND id = ?2";
        self.write_document(sql, params![kind, id], kind, id)
    }

    fn delete_documents(&mut self, kind: &str) -> Stored<()> {
        if ACCESS_KINDS.contains(&kind) {
            self.note_access_change()?;
        }
        self.run("DELETE FROM documents WHERE kind = ?1", params![kind])
    }

    fn delete_expired_documents(&mut self, now: Timestamp) -> Stored<()> {
        // One by one, so that the cache loses only those.
        let sql = "SELECT kind, id FROM documents WHERE expires_at <= ?1 LIMIT 10000";
        let expired = self.rows(sql, params![now], |row| {
            Ok((row.text(0)?.to_owned(), row.text(1)?.to_owned()))
        })?;
        expired
            .iter()
            .try_for_each(|(kind, id)| self.delete_document(kind, id))
    }

    fn audit_head(&mut self) -> Stored<Head> {
        let mut head = found!(self, Key::AuditHead, SINCE_EVER, Item::Head(head) => head.clone())?;
        Ok(head.pop().unwrap_or_default())
    }

    fn audit_hash(&mut self, seq: i64) -> Stored<Option<String>> {
        let sql = "SELECT hash FROM audit WHERE seq = ?1";
        Ok(self
            .rows(sql, params![seq], |row| row.bytes(0).map(hex::encode))?
            .pop())
    }

    fn audit_of_run(&mut self, run: &str, limit: u32) -> Stored<Vec<(i64, String)>> {
        let sql = concat!(
            "SELECT ",
            columns!(packed),
            ", seq FROM audit WHERE run = ?1 ORDER BY seq DESC LIMIT ?2"
        );
        self.rows(sql, params![run, limit], |row| {
            Ok((row.integer(2)?, rows::unpack_text(row)?))
        })
    }

    fn audit_of_call(&mut self, call: Uuid, limit: u32) -> Stored<Vec<Record>> {
        self.newest_records("call = ?1", params![&call, limit])
    }

    fn audit_before(&mut self, seq: i64, limit: u32) -> Stored<Vec<Record>> {
        self.newest_records("seq < ?1", params![seq, limit])
    }

    fn insert_audit(&mut self, record: Record, event: &Event, call: Option<Uuid>) -> Stored<()> {
        self.write(Write::Record {
            record,
            shape: record_shape(
                event.kind(),
                event.subject(),
                event.state(),
                event.policy_revision(),
            ),
            kind: Some(event.kind()),
            run: event.run(),
            call,
        })
    }
}
