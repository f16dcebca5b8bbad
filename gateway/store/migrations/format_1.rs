//! Reads the rows of format 1, which were plain JSON, and writes them as compact rows.
//!
//! The migration's SQL has renamed each of those tables to `old_…`, and made the new ones. Audit
//! records keep their exact text and hashes, so every earlier export and checkpoint still verifies.

use std::sync::Arc;

use indicatif::ProgressBar;
use uuid::Uuid;

use crate::base::progress;
use crate::ledger::audit::{Body, Record};
use crate::ledger::retention::{Cursor, Maintenance};
use crate::ledger::search::{RecordedCall, references};
use crate::ledger::{Call, LedgerWrites, Stored};
use crate::model::audit::Kind;
use crate::store::connection::{Connection, Database, Row, params};
use crate::store::retention::cursor_at;
use crate::store::rows::{raw_json, record_shape};
use crate::store::working_set::{WorkingSet, Write, in_open_transaction};

pub(in crate::store) const AUDIT_COLUMNS: &str = "seq, hash, personal_digest, body, personal";
const TABLES: [&str; 4] = ["old_calls", "old_entries", "old_callbacks", "old_audit"];
/// A call's result can take 4 MB.
const ROWS_AT_ONCE: u32 = 128;

/// What is no longer UTF-8 or JSON is handed on all the same, for the chain to expose.
pub(in crate::store) fn audit_record(row: &dyn Row) -> Stored<Record> {
    let optional = |column| {
        let bytes = row.optional_bytes(column)?;
        Stored::Ok(bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
    };
    let text = |column| optional(column).map(Option::unwrap_or_default);
    Ok(Record {
        seq: row.integer(0)?,
        hash: text(1)?,
        personal_digest: text(2)?,
        body: raw_json(text(3)?)?,
        personal: optional(4)?.map(raw_json).transpose()?,
    })
}

pub(super) fn convert_rows(database: &mut dyn Database) -> Stored<()> {
    in_open_transaction(database, |set| {
        let mut rows = 0;
        for table in TABLES {
            rows += set.integer(&format!("SELECT count(*) FROM {table}"), &[])?;
        }
        if rows > 0 {
            tracing::info!(rows, "converting the store to format 2");
        }
        let mut converter = Converter {
            set,
            bar: progress::bar(rows.unsigned_abs(), "rows"),
        };
        converter.calls()?;
        converter.entries_and_callbacks()?;
        converter.audit()?;
        TABLES
            .iter()
            .try_for_each(|table| set.run(&format!("DROP TABLE {table}"), &[]))
    })
}

struct Converter<'a, 'b> {
    set: &'a mut WorkingSet<'b>,
    bar: ProgressBar,
}

impl Converter<'_, '_> {
    fn calls(&mut self) -> Stored<()> {
        let read = |row: &dyn Row| {
            let call: Call = serde_json::from_str(row.text(1)?)?;
            Ok((call, row.optional_text(2)?.is_some()))
        };
        let first = Cursor::Id(Uuid::nil());
        self.each_row(
            "old_calls",
            "id, body, key",
            first,
            read,
            |set, (call, has_key)| {
                if has_key {
                    set.insert_call(&call)?;
                } else {
                    // It gave its key to another call, which may be in the new table already.
                    let mut keyless = call.clone();
                    Arc::make_mut(&mut keyless.intent).key = None;
                    set.insert_call(&keyless)?;
                    set.flush()?;
                    set.update_call(&call)?;
                }
                for name in call.external_references() {
                    set.insert_reference(&name, call.id())?;
                }
                // Format 1 left keys and run ids in erased calls, so the next erasure must visit them.
                if call.is_erased() {
                    set.put_erased_call(&call, false)?;
                }
                Ok(())
            },
        )
    }

    fn entries_and_callbacks(&mut self) -> Stored<()> {
        let entry = |row: &dyn Row| Ok(Write::Entry(serde_json::from_str(row.text(1)?)?));
        self.each_row(
            "old_entries",
            "seq, body",
            Cursor::Seq(0),
            entry,
            |set, write| set.write(write),
        )?;
        let callback = |row: &dyn Row| {
            Ok(Write::Callback {
                fingerprint: row.text(2)?.to_owned(),
                callback: Arc::new(serde_json::from_str(row.text(1)?)?),
            })
        };
        self.each_row(
            "old_callbacks",
            "seq, body, likeness",
            Cursor::Seq(0),
            callback,
            |set, write| set.write(write),
        )
    }

    fn audit(&mut self) -> Stored<()> {
        let read = |row: &dyn Row| {
            let record = audit_record(row)?;
            let body = Body::of(&record).ok();
            let shape = body.as_ref().map_or(0, |body| {
                record_shape(
                    body.event,
                    body.call.as_ref(),
                    body.state,
                    body.policy_revision.as_deref(),
                )
            });
            let kind = body.map(|body| body.event);
            // Format 1 indexed no refusal.
            let refusal = (kind == Some(Kind::Refused))
                .then(|| RecordedCall::of(&record))
                .flatten();
            let stored_call = row
                .optional_bytes(6)?
                .and_then(|id| Uuid::from_slice(id).ok());
            let write = Write::Record {
                record,
                shape,
                kind,
                run: row.optional_text(5)?.map(str::to_owned),
                call: stored_call.or(refusal.as_ref().map(|refusal| refusal.subject.id)),
            };
            Ok((write, refusal))
        };
        let columns = format!("{AUDIT_COLUMNS}, run, call");
        self.each_row(
            "old_audit",
            &columns,
            Cursor::Seq(i64::MIN),
            read,
            |set, (write, refusal)| {
                if let Some(RecordedCall { subject, at, .. }) = refusal {
                    for name in references::of_refusal(&subject, None, at) {
                        set.insert_reference(&name, subject.id)?;
                    }
                }
                set.write(write)
            },
        )
    }

    /// The first of `columns` is the table's key.
    fn each_row<T>(
        &mut self,
        table: &str,
        columns: &str,
        mut after: Cursor,
        read: impl Fn(&dyn Row) -> Stored<T>,
        write: impl Fn(&mut WorkingSet<'_>, T) -> Stored<()>,
    ) -> Stored<()> {
        let key = columns.split(',').next().unwrap_or_default();
        let sql = format!(
            "SELECT {columns} FROM {table} WHERE {key} > ?1 ORDER BY {key} LIMIT {ROWS_AT_ONCE}"
        );
        loop {
            let page = (self.set).rows(&sql, params![&after], |row| {
                Ok((cursor_at(row, 0)?, read(row)?))
            })?;
            if page.is_empty() {
                return Ok(());
            }
            self.bar.inc(page.len() as u64);
            for (cursor, value) in page {
                write(self.set, value)?;
                after = cursor;
            }
            self.set.flush_and_release_calls()?;
        }
    }
}
