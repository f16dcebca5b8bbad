//! Pruning and erasing as SQL, and clearing SQLite's files of what was erased.

use std::time::Duration;

use jiff::Timestamp;
use rusqlite::OpenFlags;

use crate::ledger::retention::{Cursor, Maintenance, Page, TOTAL, Table};
use crate::ledger::{Call, Callback, StoreError, Stored};
use crate::model::budget::Entry;
use crate::store::Location;
use crate::store::connection::{Connection, Param, Row, corrupt, params};
use crate::store::rows::{columns, remembered_until, unpack_text};
use crate::store::sqlite::{STORE_FILE, Sqlite};
use crate::store::working_set::WorkingSet;

/// How many rows one step looks at, reads and deletes.
const SCANNED: u32 = 1000;
const READ: usize = 64;
const DELETED: usize = 500;
/// Payments wait while the journal is cleared, so it waits only this long for a reader.
const READER_TIMEOUT: Duration = Duration::from_millis(100);

/// A table's name, its key column, a cursor before its first row, and the condition for rows to
/// page through.
fn layout(table: Table) -> (&'static str, &'static str, Cursor, &'static str) {
    let (seq, id) = (Cursor::Seq(0), Cursor::Id(uuid::Uuid::nil()));
    match table {
        Table::Calls => ("calls", "id", id, "coalesce(remembered_until, 1) <> 0"),
        Table::Entries => ("entries", "seq", seq, "names_payee = 1"),
        Table::Callbacks => ("callbacks", "seq", seq, "is_erased = 0"),
        Table::Mandates => (
            "mandates",
            "id",
            id,
            r#"body NOT LIKE '%"payees":["erased:-"]%'"#,
        ),
        Table::Audit => ("audit", "seq", seq, "personal IS NOT NULL"),
        Table::Outbox => (
            "outbox",
            "id",
            Cursor::Name(String::new()),
            "due_at IS NULL",
        ),
    }
}

impl Maintenance for WorkingSet<'_> {
    fn page(&mut self, table: Table, after: Option<&Cursor>) -> Stored<Page> {
        let (name, key, start, wanted) = layout(table);
        let after = after.unwrap_or(&start);
        let Some(end) = end_of_step(self, name, key, after)? else {
            return Ok(Page {
                rows: Vec::new(),
                next: None,
            });
        };
        let is_packed = !matches!(table, Table::Mandates | Table::Outbox);
        let body = if is_packed {
            columns!(packed)
        } else {
            "body, NULL"
        };
        let sql = format!(
            "SELECT {body}, {key} FROM {name} WHERE {key} > ?1 AND {key} <= ?2 AND {wanted} ORDER BY {key} LIMIT {READ}"
        );
        let rows = self.rows(&sql, params![after, &end], |row| {
            let body = if is_packed {
                unpack_text(row)?
            } else {
                row.text(0)?.to_owned()
            };
            Ok((cursor_at(row, 2)?, body))
        })?;
        let next = rows.get(READ - 1).map_or(end, |(last, _)| last.clone());
        Ok(Page {
            rows,
            next: Some(next),
        })
    }

    fn put_erased_entry(&mut self, cursor: &Cursor, entry: &Entry) -> Stored<()> {
        let packed = self.memory.dictionaries.pack_entry(entry)?;
        self.write_through(
            "UPDATE entries SET names_payee = ?2, dictionary = ?3, body = ?4 WHERE seq = ?1",
            params![cursor, entry.names_payee(), packed.dictionary, &packed.body],
            None,
        )
    }

    fn put_erased_callback(
        &mut self,
        cursor: &Cursor,
        callback: &Callback,
        fingerprint: &str,
    ) -> Stored<()> {
        let packed = self.memory.dictionaries.pack_callback(callback)?;
        self.run(
            "UPDATE callbacks SET fingerprint = ?2, is_erased = 1, dictionary = ?3, body = ?4 WHERE seq = ?1",
            params![cursor, fingerprint, packed.dictionary, &packed.body],
        )
    }

    fn put_erased_call(&mut self, call: &Call, is_whole: bool) -> Stored<()> {
        // A fingerprint is a digest of the payee and the amount, and would confirm a guess at them.
        // A call that gave up its key has none to replace.
        let sql = "UPDATE calls SET payee = NULL, fingerprint = NULL, payment_fingerprint = NULL, result_bytes = NULL,
            result = NULL, remembered_until = ?2, dictionary = ?3, body = ?4, key = CASE WHEN key IS NOT NULL THEN ?5 END
            WHERE id = ?1";
        let until = if is_whole {
            Some(Timestamp::UNIX_EPOCH)
        } else {
            remembered_until(call)
        };
        let (intent, packed) = (&call.intent, self.memory.dictionaries.pack_call(call)?);
        self.write_through_to_calls(
            sql,
            params![
                &intent.id,
                until,
                packed.dictionary,
                &packed.body,
                intent.key.as_ref()
            ],
        )
    }

    fn erase_personal_part(&mut self, record: &Cursor) -> Stored<()> {
        self.write_through(
            "UPDATE audit SET personal = NULL WHERE seq = ?1",
            params![record],
            None,
        )
    }

    fn delete_message(&mut self, cursor: &Cursor) -> Stored<()> {
        self.write_through("DELETE FROM outbox WHERE id = ?1", params![cursor], None)
    }

    fn delete_counts(
        &mut self,
        after: Option<&Cursor>,
        second: i64,
        totals_second: i64,
    ) -> Stored<Option<Cursor>> {
        let after = after.cloned().unwrap_or(Cursor::Name(String::new()));
        let Some(end) = end_of_step(self, "counters", "name", &after)? else {
            return Ok(None);
        };
        let sql = format!(
            "SELECT name, second FROM counters
             WHERE name > ?1 AND name <= ?2
             AND (amount = 0 OR (second > 0 AND second < ?3 AND (second < ?4 OR name NOT LIKE '% {TOTAL}')))
             LIMIT {DELETED}"
        );
        let stale = self.rows(
            &sql,
            params![&after, &end, second, totals_second],
            text_and_integer,
        )?;
        // One by one: given a list of keys, SQLite would scan all that share their first part.
        for (name, second) in &stale {
            self.run(
                "DELETE FROM counters WHERE name = ?1 AND second = ?2",
                params![name, *second],
            )?;
        }
        Ok(Some(if stale.len() == DELETED { after } else { end }))
    }

    fn delete_balances(&mut self, meter: &str, starts_before: Timestamp) -> Stored<bool> {
        let sql = format!(
            "SELECT holder, starts_at FROM balances WHERE meter = ?1 AND starts_at < ?2 LIMIT {DELETED}"
        );
        let closed = self.rows(&sql, params![meter, starts_before], text_and_integer)?;
        for (holder, starts_at) in &closed {
            let sql = "DELETE FROM balances WHERE meter = ?1 AND starts_at = ?2 AND holder = ?3";
            self.run(sql, params![meter, *starts_at, holder])?;
        }
        Ok(closed.len() == DELETED)
    }

    fn rename_runs(&mut self, meters: &[String], rename: &dyn Fn(&str) -> String) -> Stored<()> {
        for table in ["cut_offs", "audit"] {
            let next = format!(
                "SELECT DISTINCT run FROM {table} WHERE run > ?1 ORDER BY run LIMIT {SCANNED}"
            );
            let mut runs = self.texts(&next, params![""])?;
            while let Some(last) = runs.last() {
                for (old, new) in runs
                    .iter()
                    .map(|run| (run, rename(run)))
                    .filter(|(old, new)| *old != new)
                {
                    self.run(
                        &format!("UPDATE {table} SET run = ?2 WHERE run = ?1"),
                        params![old, &new],
                    )?;
                }
                runs = self.texts(&next, params![last])?;
            }
        }
        for meter in meters {
            let sql = "SELECT holder, starts_at FROM balances WHERE meter = ?1";
            for (old, starts_at) in self.rows(sql, params![meter], text_and_integer)? {
                let sql = "UPDATE balances SET holder = ?4 WHERE meter = ?1 AND starts_at = ?2 AND holder = ?3";
                let new = rename(&old);
                if new != old {
                    self.run(sql, params![meter, starts_at, &old, &new])?;
                }
            }
        }
        Ok(())
    }
}

fn text_and_integer(row: &dyn Row) -> Stored<(String, i64)> {
    Ok((row.text(0)?.to_owned(), row.integer(1)?))
}

/// The last of the next [`SCANNED`] keys, if there are any.
fn end_of_step(
    connection: &mut impl Connection,
    table: &str,
    key: &str,
    after: &Cursor,
) -> Stored<Option<Cursor>> {
    let ahead =
        format!("SELECT {key} FROM {table} WHERE {key} > ?1 ORDER BY {key} LIMIT {SCANNED}");
    let sql = format!("SELECT {key} FROM ({ahead}) AS ahead ORDER BY {key} DESC LIMIT 1");
    Ok(connection
        .rows(&sql, params![after], |row| cursor_at(row, 0))?
        .pop())
}

pub(in crate::store) fn cursor_at(row: &dyn Row, column: usize) -> Stored<Cursor> {
    let cursor = match row.value(column)? {
        Param::Integer(seq) => Some(Cursor::Seq(seq)),
        Param::Bytes(id) => uuid::Uuid::from_slice(id).ok().map(Cursor::Id),
        Param::Text(name) => Some(Cursor::Name(name.to_owned())),
        Param::Null => None,
    };
    cursor.ok_or_else(|| corrupt("is not a row's key"))
}

impl<'a> From<&'a Cursor> for Param<'a> {
    fn from(cursor: &'a Cursor) -> Self {
        match cursor {
            Cursor::Seq(seq) => Self::Integer(*seq),
            Cursor::Id(id) => id.into(),
            Cursor::Name(name) => Self::Text(name),
        }
    }
}

impl Location {
    /// Rewrites SQLite's file. Rows that once moved between pages leave copies behind, which
    /// erasing does not reach.
    pub fn compact(&self) -> Stored<()> {
        let Self::Sqlite(data_dir) = self else {
            return Err(StoreError::Unusable(
                "only SQLite is compacted this way; on PostgreSQL, run VACUUM FULL".to_owned(),
            ));
        };
        let mut store = Sqlite::open_to_move(data_dir)?;
        ["PRAGMA temp_store = FILE", "VACUUM"]
            .iter()
            .try_for_each(|sql| store.run(sql, &[]))
    }

    /// Empties SQLite's journal, which holds earlier versions of pages. Returns false if a reader,
    /// such as a backup, still needs them. PostgreSQL clears its own, in its own time.
    pub fn clear_journal(&self) -> Stored<bool> {
        let Self::Sqlite(data_dir) = self else {
            return Ok(true);
        };
        let file = data_dir.join(STORE_FILE);
        let connection =
            rusqlite::Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.busy_timeout(READER_TIMEOUT)?;
        connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
        let is_blocked: bool =
            connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
        Ok(!is_blocked)
    }
}
