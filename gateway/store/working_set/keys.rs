//! What the working set can look up, and the query for each.

use std::sync::Arc;

use uuid::Uuid;

use crate::ledger::audit::Head;
use crate::ledger::{Call, Callback, Stored};
use crate::model::budget::Bucket;
use crate::model::mandate::Mandate;
use crate::store::connection::ColumnType::{Id, Integer, Text};
use crate::store::connection::{Query, Row, SetStatement, params};
use crate::store::rows::{self, columns};

/// The `since` of a look-up that has no lower bound in time.
pub const SINCE_EVER: i64 = i64::MIN;
/// The `LIMIT` of the queries by fingerprint.
pub const MAX_CALLS_BY_FINGERPRINT: u32 = 200;

/// A few keys find only rows from some time on, which is given beside the key as `since`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    Call(Uuid),
    KeyedCall {
        agent: String,
        key: String,
    },
    /// Those that are remembered after `since`.
    CallsByFingerprint(i64),
    PaymentsByFingerprint(i64),
    KeyedPayments(i64, String),
    CallsByReference(String),
    Callback(String),
    Balance(Bucket),
    /// Its counts from the second `since` on.
    Counter(String),
    CutOff(String),
    Mandate(Uuid),
    /// Those that expire after `since`.
    MandatesOf(String),
    Document {
        kind: String,
        id: String,
    },
    Freezes,
    Meters,
    AuditHead,
}

/// One row that a key found.
#[derive(Clone)]
pub enum Item {
    /// The call itself is kept once, however many keys find it.
    Call(Uuid),
    Callback(Arc<Callback>),
    /// A balance is one count, at second zero.
    Count {
        second: i64,
        amount: i64,
    },
    Mandate(Arc<Mandate>),
    Text(String),
    Head(Head),
}

/// Declares a statement that has one address, by which PostgreSQL groups its uses.
macro_rules! select {
    ([$($types:expr),*], $($sql:expr),+) => {{
        static STATEMENT: SetStatement = SetStatement {
            sql: concat!("SELECT ", $($sql),+),
            types: &[$($types),*],
        };
        &STATEMENT
    }};
}

impl Key {
    /// PostgreSQL plans a statement once, perhaps while its table is empty and every plan looks
    /// alike. So each of these can use only one index: `|| ''` hides a column from the planner,
    /// `coalesce` rules out a partial index as well, and there are no joins.
    pub(super) fn query(&self, since: i64) -> Query<'_> {
        let (statement, params): (_, &[_]) = match self {
            Self::Call(id) => (
                select!([Id], columns!(whole_call), " FROM calls WHERE id = ?1"),
                params![id],
            ),
            Self::KeyedCall { agent, key } => (
                select!([Text, Text], columns!(whole_call), " FROM calls WHERE key = ?1 AND agent || '' = ?2"),
                params![key, agent],
            ),
            Self::CallsByFingerprint(fingerprint) => (
                select!(
                    [Integer, Integer],
                    "* FROM (SELECT ",
                    columns!(listed_call),
                    " FROM calls WHERE fingerprint = ?1 AND remembered_until IS NULL LIMIT 200) AS open_calls
                     UNION ALL SELECT * FROM (SELECT ",
                    columns!(listed_call),
                    " FROM calls WHERE fingerprint = ?1 AND remembered_until > ?2
                     ORDER BY remembered_until DESC LIMIT 200) AS ended_calls"
                ),
                params![*fingerprint, since],
            ),
            Self::PaymentsByFingerprint(fingerprint) => (
                select!(
                    [Integer],
                    columns!(listed_call),
                    " FROM calls WHERE payment_fingerprint = ?1 ORDER BY id DESC LIMIT 200"
                ),
                params![*fingerprint],
            ),
            Self::KeyedPayments(fingerprint, key) => (
                select!(
                    [Integer, Text],
                    columns!(listed_call),
                    " FROM calls WHERE coalesce(payment_fingerprint, 0) = ?1 AND key = ?2"
                ),
                params![*fingerprint, key],
            ),
            Self::CallsByReference(name) => (
                select!(
                    [Text],
                    columns!(whole_call),
                    " FROM calls WHERE id = (SELECT call FROM names WHERE name = ?1 ORDER BY call DESC LIMIT 1)
                     UNION ALL SELECT ",
                    columns!(whole_call),
                    " FROM calls WHERE id = (SELECT call FROM names WHERE name = ?1 ORDER BY call DESC LIMIT 1 OFFSET 1)"
                ),
                params![name],
            ),
            Self::Callback(fingerprint) => (
                select!([Text], columns!(packed), " FROM callbacks WHERE fingerprint = ?1"),
                params![fingerprint],
            ),
            Self::Balance(bucket) => (
                select!(
                    [Text, Integer, Text],
                    "0, spent FROM balances WHERE meter = ?1 AND starts_at = ?2 AND holder = ?3"
                ),
                params![&bucket.meter, bucket.starts_at, &bucket.holder],
            ),
            Self::Counter(name) => (
                select!([Text, Integer], "second, amount FROM counters WHERE name = ?1 AND second >= ?2"),
                params![name, since],
            ),
            Self::CutOff(run) => (
                select!([Text], "body FROM cut_offs WHERE run = ?1"),
                params![run],
            ),
            Self::Mandate(id) => (
                select!([Id], "body FROM mandates WHERE id = ?1"),
                params![id],
            ),
            Self::MandatesOf(agent) => (
                select!([Text, Integer], "body FROM mandates WHERE agent = ?1 AND expires_at > ?2"),
                params![agent, since],
            ),
            Self::Document { kind, id } => (
                select!([Text, Text], "body FROM documents WHERE kind = ?1 AND id = ?2"),
                params![kind, id],
            ),
            Self::Freezes => (select!([], "body FROM freezes ORDER BY target"), &[]),
            Self::Meters => (select!([], "meter FROM meters"), &[]),
            Self::AuditHead => (
                select!([], "seq, hash FROM audit ORDER BY seq DESC LIMIT 1"),
                &[],
            ),
        };
        (statement, params.to_vec())
    }

    /// Reads one row of this key's query. A call is handed to `keep_call`.
    pub(super) fn read(&self, row: &dyn Row, keep_call: impl FnOnce(Call)) -> Stored<Item> {
        Ok(match self {
            Self::Call(_)
            | Self::KeyedCall { .. }
            | Self::CallsByFingerprint(_)
            | Self::PaymentsByFingerprint(_)
            | Self::KeyedPayments(..)
            | Self::CallsByReference(_) => {
                let call = rows::call(row)?;
                let id = call.id();
                keep_call(call);
                Item::Call(id)
            }
            Self::Callback(_) => Item::Callback(rows::unpack(row)?),
            Self::Balance(_) | Self::Counter(_) => Item::Count {
                second: row.integer(0)?,
                amount: row.integer(1)?,
            },
            Self::Mandate(_) | Self::MandatesOf(_) => {
                Item::Mandate(serde_json::from_str(row.text(0)?)?)
            }
            Self::CutOff(_) | Self::Document { .. } | Self::Freezes | Self::Meters => {
                Item::Text(row.text(0)?.to_owned())
            }
            Self::AuditHead => Item::Head(Head {
                seq: row.integer(0)?,
                hash: hex::encode(row.bytes(1)?),
            }),
        })
    }

    /// Whether its calls come with their results, however long.
    pub(super) fn finds_whole_calls(&self) -> bool {
        matches!(
            self,
            Self::Call(_) | Self::KeyedCall { .. } | Self::CallsByReference(_)
        )
    }

    /// Whether what it finds is small, and likely to be read again in later batches.
    pub(super) fn is_worth_keeping(&self) -> bool {
        matches!(
            self,
            Self::Balance(_)
                | Self::Counter(_)
                | Self::CutOff(_)
                | Self::Mandate(_)
                | Self::MandatesOf(_)
                | Self::Document { .. }
                | Self::Freezes
                | Self::Meters
                | Self::AuditHead
        )
    }
}
