//! Retention: pages through whole tables, one short transaction at a time, and prunes stale rows.

pub mod erasure;

use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use super::admission::periods::KEPT_FOR;
pub use super::admission::periods::TOTAL;
use super::{Alert, Call, Callback, Ledger, Message, Stored, Tx};
use crate::base::clock::after;
use crate::model::budget::Entry;

/// Longer than any count of a day looks back, and than any window for de-duplicating alerts.
const STALE_AFTER: Duration = Duration::from_secs(2 * 24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    Calls,
    Entries,
    Callbacks,
    Mandates,
    Audit,
    Outbox,
}

/// A row's primary key, which is also the position from which paging continues.
#[derive(Clone, Debug)]
pub enum Cursor {
    Seq(i64),
    Id(Uuid),
    Name(String),
}

pub struct Page {
    /// Each row's key and JSON body.
    pub rows: Vec<(Cursor, String)>,
    /// Where to go on from, unless the table has ended.
    pub next: Option<Cursor>,
}

/// The writes of pruning and erasure. Each method but `rename_runs` does a bounded amount of work.
pub trait Maintenance {
    /// The next rows that are not wholly erased, or for the outbox, the next that are no longer
    /// due.
    fn page(&mut self, table: Table, after: Option<&Cursor>) -> Stored<Page>;
    fn put_erased_entry(&mut self, cursor: &Cursor, entry: &Entry) -> Stored<()>;
    fn put_erased_callback(
        &mut self,
        cursor: &Cursor,
        callback: &Callback,
        fingerprint: &str,
    ) -> Stored<()>;
    /// A call that `is_whole` is left out of pages until it is next updated.
    fn put_erased_call(&mut self, call: &Call, is_whole: bool) -> Stored<()>;
    fn erase_personal_part(&mut self, record: &Cursor) -> Stored<()>;
    fn delete_message(&mut self, cursor: &Cursor) -> Stored<()>;
    /// Deletes one page of counters that are zero or older than `second`, or than `totals_second`
    /// for those named [`TOTAL`]. Rows at second 0 hold lifetime counts, and are kept.
    /// Returns the cursor of the next page.
    fn delete_counts(
        &mut self,
        after: Option<&Cursor>,
        second: i64,
        totals_second: i64,
    ) -> Stored<Option<Cursor>>;
    /// Deletes some balances of windows that start before then. Returns whether there may be more.
    fn delete_balances(&mut self, meter: &str, starts_before: Timestamp) -> Stored<bool>;
    /// Renames runs wherever one is a key: in cut-offs, in the log's index, and in the balances of
    /// `meters`.
    fn rename_runs(&mut self, meters: &[String], rename: &dyn Fn(&str) -> String) -> Stored<()>;
}

impl Ledger {
    /// Tells people of a node's disk or clock, once a day for each cause.
    pub fn notify_of_node(
        &self,
        tx: &mut dyn Tx,
        cause: &str,
        message: String,
        now: Timestamp,
    ) -> Stored<()> {
        let fingerprint = format!("{cause} {}", now.as_second() / 86_400);
        self.notify(
            tx,
            &fingerprint,
            Alert::NodeFault {
                cause: cause.to_owned(),
                message,
            },
            now,
        )
    }
}

pub fn prune_counters(
    tx: &mut dyn Tx,
    from: Option<&Cursor>,
    now: Timestamp,
) -> Stored<Option<Cursor>> {
    let ago = |age: Duration| now.as_second() - age.as_secs().cast_signed();
    tx.writes()
        .delete_counts(from, ago(STALE_AFTER), ago(KEPT_FOR))
}

pub fn prune_outbox(
    tx: &mut dyn Tx,
    from: Option<&Cursor>,
    now: Timestamp,
) -> Stored<Option<Cursor>> {
    let Page { rows, next } = tx.writes().page(Table::Outbox, from)?;
    for (cursor, body) in rows {
        if after(serde_json::from_str::<Message>(&body)?.at, STALE_AFTER) < now {
            tx.writes().delete_message(&cursor)?;
        }
    }
    Ok(next)
}
