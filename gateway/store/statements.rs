//! A transaction's reads, and its writes that move no money, as SQL, written once for every
//! database.

use jiff::Timestamp;
use serde_json::to_string as json;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::connection::{Connection, Param, Row, params};
use crate::ledger::audit::{Head, Record};
use crate::ledger::documents::ACCESS_KINDS;
use crate::ledger::{Call, CallFilter, Callback, LedgerOnly, LedgerWrites, Message, Stored, Tx};
use crate::model::budget::{Bucket, Entry, Exhausted};
use crate::model::caller::Identity;
use crate::model::freeze::Freeze;
use crate::model::mandate::Mandate;
use crate::model::state::State;

pub(super) const AUDIT_COLUMNS: &str = "seq, hash, personal_digest, body, personal";

/// Reads a row of [`AUDIT_COLUMNS`].
pub(super) fn audit_record(row: &dyn Row) -> Stored<Record> {
    let seq = row.integer(0)?;
    // What is no longer UTF-8 or JSON is handed on all the same, for the chain to expose.
    let text = |column| Stored::Ok(row.lossy_text(column)?.unwrap_or_default().into_owned());
    let raw = |text: &str| {
        RawValue::from_string(text.to_owned()).or_else(|_| serde_json::value::to_raw_value(text))
    };
    Ok(Record {
        seq,
        hash: text(1)?,
        personal_digest: text(2)?,
        body: raw(&text(3)?)?,
        personal: row.lossy_text(4)?.as_deref().map(raw).transpose()?,
    })
}

impl<C: Connection> Tx for C {
    fn ledger_writes(&mut self, _: LedgerOnly) -> &mut dyn LedgerWrites {
        self
    }

    fn database_time(&mut self) -> Stored<Option<Timestamp>> {
        self.server_time()
    }

    fn call(&mut self, id: Uuid) -> Stored<Option<Call>> {
        self.body("SELECT body FROM calls WHERE id = ?1", params![id])
    }

    fn call_by_key(&mut self, agent: &Identity, key: &str) -> Stored<Option<Call>> {
        self.body(
            "SELECT body FROM calls WHERE key = ?1 AND agent = ?3 UNION ALL SELECT body FROM calls WHERE key = ?2 AND agent = ?3",
            params![key, &crate::ledger::erased_key(key), agent.as_str()],
        )
    }

    fn calls(&mut self, filter: &CallFilter) -> Stored<Vec<Call>> {
        let (agent, state) = (
            filter.agent.as_ref().map(Identity::as_str),
            filter.state.map(<&str>::from),
        );
        // The test that fewest calls pass comes first. Nearly all calls have succeeded.
        let mut tests = [
            ("key", filter.key.as_deref()),
            ("payment_fingerprint", filter.payment_fingerprint.as_deref()),
            ("payee", filter.payee.as_deref()),
            ("state", state),
            ("agent", agent),
        ];
        if filter.state == Some(State::Succeeded) {
            tests.swap(3, 4);
        }
        let mut sql = "SELECT body FROM calls WHERE id < ?1".to_owned();
        let mut values = Vec::from([
            filter.before.unwrap_or(Uuid::max()).into(),
            filter.limit.unwrap_or(u32::MAX).into(),
        ]);
        for (column, value) in tests
            .into_iter()
            .filter_map(|(column, value)| Some((column, value?)))
        {
            values.push(Param::Text(value));
            // Only the first test may use its index.
            sql += &format!(
                " AND {column}{} = ?{}",
                if values.len() == 3 { "" } else { " || ''" },
                values.len()
            );
        }
        self.bodies(&(sql + " ORDER BY id DESC LIMIT ?2"), &values)
    }

    fn count_calls(&mut self, state: State, limit: u32) -> Stored<i64> {
        let sql = "SELECT count(*) FROM (SELECT 1 FROM calls WHERE state = ?1 LIMIT ?2) AS counted";
        self.integer(sql, params![<&str>::from(state), limit])
    }

    fn calls_with_fingerprint(
        &mut self,
        fingerprint: &str,
        now: Timestamp,
        limit: u32,
    ) -> Stored<Vec<Call>> {
        self.bodies(
            "SELECT body FROM calls WHERE likeness = ?1 AND remembered_until > ?2 ORDER BY remembered_until DESC LIMIT ?3",
            params![fingerprint, now, limit],
        )
    }

    fn calls_due(&mut self, now: Timestamp, limit: u32) -> Stored<Vec<Call>> {
        self.bodies(
            "SELECT body FROM calls WHERE due_at <= ?1 ORDER BY due_at LIMIT ?2",
            params![now, limit],
        )
    }

    fn calls_to_check(&mut self, now: Timestamp, limit: u32) -> Stored<Vec<Call>> {
        self.bodies(
            "SELECT body FROM calls WHERE check_at <= ?1 ORDER BY check_at LIMIT ?2",
            params![now, limit],
        )
    }

    fn calls_by_reference(&mut self, name: &str) -> Stored<Vec<Call>> {
        let sql = "SELECT body FROM names JOIN calls ON id = call WHERE name = ?1 ORDER BY call DESC LIMIT 2";
        self.bodies(sql, params![name])
    }

    fn agents(&mut self) -> Stored<Vec<Identity>> {
        // Steps from one name to the next in the index, instead of scanning every call.
        let sql = "WITH RECURSIVE seen (agent) AS (
                SELECT min(agent) FROM calls UNION ALL
                SELECT (SELECT min(agent) FROM calls WHERE agent > seen.agent) FROM seen WHERE agent IS NOT NULL
            ) SELECT agent FROM seen WHERE agent IS NOT NULL";
        Ok(self
            .texts(sql, &[])?
            .into_iter()
            .map(Identity::new)
            .collect())
    }

    fn entries(&mut self, after: i64, limit: u32) -> Stored<Vec<(i64, Entry)>> {
        let sql = "SELECT seq, body FROM entries WHERE seq > ?1 ORDER BY seq LIMIT ?2";
        self.rows(sql, params![after, limit], |row| {
            Ok((row.integer(0)?, serde_json::from_str(row.text(1)?)?))
        })
    }

    fn balance(&mut self, bucket: &Bucket) -> Stored<i64> {
        let sql = "SELECT spent FROM balances WHERE meter = ?1 AND starts_at = ?2 AND holder = ?3";
        self.integer(
            sql,
            params![&bucket.meter, bucket.starts_at, &bucket.holder],
        )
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
        self.texts("SELECT meter FROM meters", &[])
    }

    fn counter(&mut self, name: &str, since: i64) -> Stored<i64> {
        let sql = "SELECT CAST(coalesce(sum(amount), 0) AS BIGINT) FROM counters WHERE name = ?1 AND second >= ?2";
        self.integer(sql, params![name, since])
    }

    fn callback_with_fingerprint(&mut self, fingerprint: &str) -> Stored<Option<Callback>> {
        self.body(
            "SELECT body FROM callbacks WHERE likeness = ?1",
            params![fingerprint],
        )
    }

    fn callbacks(&mut self, limit: u32) -> Stored<Vec<Callback>> {
        self.bodies(
            "SELECT body FROM callbacks ORDER BY seq DESC LIMIT ?1",
            params![limit],
        )
    }

    fn callbacks_to_match(&mut self, now: Timestamp, limit: u32) -> Stored<Vec<Callback>> {
        self.bodies(
            "SELECT body FROM callbacks WHERE match_at <= ?1 ORDER BY +seq LIMIT ?2",
            params![now, limit],
        )
    }

    fn callbacks_to_relay(&mut self, now: Timestamp, limit: u32) -> Stored<Vec<Callback>> {
        self.bodies(
            "SELECT body FROM callbacks WHERE relay_at <= ?1 ORDER BY relay_at LIMIT ?2",
            params![now, limit],
        )
    }

    fn put_callback(&mut self, callback: &Callback) -> Stored<()> {
        self.run(
            "INSERT INTO callbacks (likeness, match_at, relay_at, body) VALUES (?1, ?2, ?3, ?4)
             ON CONFLICT (likeness) DO UPDATE SET match_at = ?2, relay_at = ?3, body = ?4",
            params![
                &callback.fingerprint(),
                callback.match_at,
                callback.relay_at(),
                &json(callback)?
            ],
        )
    }

    fn insert_message(&mut self, message: &Message) -> Stored<()> {
        let sql = "INSERT INTO outbox VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
        self.run(
            sql,
            params![
                &message.id,
                &message.channel,
                message.due_at,
                &json(message)?
            ],
        )
    }

    fn update_message(&mut self, message: &Message) -> Stored<()> {
        let sql = "UPDATE outbox SET due_at = ?1, body = ?2 WHERE id = ?3";
        self.run(sql, params![message.due_at, &json(message)?, &message.id])
    }

    fn messages_due(&mut self, channel: &str, now: Timestamp, limit: u32) -> Stored<Vec<Message>> {
        let sql =
            "SELECT body FROM outbox WHERE channel = ?1 AND due_at <= ?2 ORDER BY due_at LIMIT ?3";
        self.bodies(sql, params![channel, now, limit])
    }

    fn cut_off(&mut self, run: &str) -> Stored<Option<Exhausted>> {
        self.body("SELECT body FROM cut_offs WHERE run = ?1", params![run])
    }

    fn mandate(&mut self, id: Uuid) -> Stored<Option<Mandate>> {
        self.body("SELECT body FROM mandates WHERE id = ?1", params![id])
    }

    fn mandates_of(&mut self, agent: &Identity, now: Timestamp) -> Stored<Vec<Mandate>> {
        let sql =
            "SELECT body FROM mandates WHERE agent = ?1 AND expires_at > ?2 ORDER BY expires_at";
        self.bodies(sql, params![&agent.as_str().to_ascii_lowercase(), now])
    }

    fn mandates(&mut self, limit: u32) -> Stored<Vec<Mandate>> {
        self.bodies(
            "SELECT body FROM mandates ORDER BY id DESC LIMIT ?1",
            params![limit],
        )
    }

    fn freezes(&mut self) -> Stored<Vec<Freeze>> {
        self.bodies("SELECT body FROM freezes ORDER BY target", &[])
    }

    fn pins(&mut self, upstream: &str) -> Stored<Option<String>> {
        Ok(self
            .texts(
                "SELECT body FROM pins WHERE upstream = ?1",
                params![upstream],
            )?
            .pop())
    }

    fn pinned_upstreams(&mut self) -> Stored<Vec<String>> {
        self.texts("SELECT upstream FROM pins", &[])
    }

    fn delete_pins(&mut self, upstream: &str) -> Stored<()> {
        self.run("DELETE FROM pins WHERE upstream = ?1", params![upstream])
    }

    fn put_pins(&mut self, upstream: &str, definitions: &str) -> Stored<()> {
        let sql = "INSERT INTO pins VALUES (?1, ?2) ON CONFLICT (upstream) DO UPDATE SET body = ?2";
        self.run(sql, params![upstream, definitions])
    }

    fn document(&mut self, kind: &str, id: &str) -> Stored<Option<String>> {
        Ok(self
            .texts(
                "SELECT body FROM documents WHERE kind = ?1 AND id = ?2",
                params![kind, id],
            )?
            .pop())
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
        note_change(self, kind);
        self.run(
            "INSERT INTO documents VALUES (?1, ?2, ?3, ?4) ON CONFLICT (kind, id) DO UPDATE SET expires_at = ?3, body = ?4",
            params![kind, id, expires_at, body],
        )
    }

    fn delete_document(&mut self, kind: &str, id: &str) -> Stored<()> {
        note_change(self, kind);
        self.run(
            "DELETE FROM documents WHERE kind = ?1 AND id = ?2",
            params![kind, id],
        )
    }

    fn delete_documents(&mut self, kind: &str) -> Stored<()> {
        note_change(self, kind);
        self.run("DELETE FROM documents WHERE kind = ?1", params![kind])
    }

    fn delete_expired_documents(&mut self, now: Timestamp) -> Stored<()> {
        self.run("DELETE FROM documents WHERE expires_at <= ?1", params![now])
    }

    fn audit_head(&mut self) -> Stored<Head> {
        if let Some(Some(head)) = self.known_head() {
            return Ok(head.clone());
        }
        let read = |row: &dyn Row| {
            Ok(Head {
                seq: row.integer(0)?,
                hash: row.text(1)?.to_owned(),
            })
        };
        Ok(self
            .rows(
                "SELECT seq, hash FROM audit ORDER BY seq DESC LIMIT 1",
                &[],
                read,
            )?
            .pop()
            .unwrap_or_default())
    }

    fn audit_hash(&mut self, seq: i64) -> Stored<Option<String>> {
        Ok(self
            .texts("SELECT hash FROM audit WHERE seq = ?1", params![seq])?
            .pop())
    }

    fn audit_of_run(&mut self, run: &str, limit: u32) -> Stored<Vec<(i64, String)>> {
        let sql = "SELECT seq, body FROM audit WHERE run = ?1 ORDER BY seq DESC LIMIT ?2";
        self.rows(sql, params![run, limit], |row| {
            Ok((row.integer(0)?, row.text(1)?.to_owned()))
        })
    }

    fn audit_of_call(&mut self, call: Uuid, limit: u32) -> Stored<Vec<Record>> {
        let sql =
            format!("SELECT {AUDIT_COLUMNS} FROM audit WHERE call = ?1 ORDER BY seq DESC LIMIT ?2");
        self.rows(&sql, params![call, limit], audit_record)
    }

    fn audit_before(&mut self, seq: i64, limit: u32) -> Stored<Vec<Record>> {
        let sql =
            format!("SELECT {AUDIT_COLUMNS} FROM audit WHERE seq < ?1 ORDER BY seq DESC LIMIT ?2");
        self.rows(&sql, params![seq, limit], audit_record)
    }

    fn insert_audit(
        &mut self,
        record: &Record,
        run: Option<&str>,
        call: Option<Uuid>,
    ) -> Stored<()> {
        let Record {
            seq,
            hash,
            personal_digest,
            body,
            personal,
        } = record;
        self.run(
            "INSERT INTO audit VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
            params![
                *seq,
                hash,
                personal_digest,
                body.get(),
                personal.as_deref().map(RawValue::get),
                run,
                call
            ],
        )?;
        if let Some(known) = self.known_head() {
            *known = Some(Head {
                seq: *seq,
                hash: hash.clone(),
            });
        }
        Ok(())
    }
}

fn note_change(connection: &mut impl Connection, kind: &str) {
    if ACCESS_KINDS.contains(&kind) {
        connection.note_access_change();
    }
}
