//! What Lango remembers of results, so that a later call can be metered by the quote, the order or
//! the recipient that it names.
//!
//! A provider's id has one record, which holds the newest figures and the agents that have been
//! shown them. Only those agents can use it. When the figures change, every other agent loses it.
//!
//! Figures are kept for each endpoint, since an id means nothing in production after a sandbox, and
//! agents with credentials of their own may be in different accounts. They may as well share one,
//! so changes and payments bear on the whole record.
//!
//! The hard case is a tool that changes the thing, such as one that updates a quote. Its answer can
//! be lost, and it can overtake or be overtaken by other calls. So:
//!
//! - The record is emptied in the transaction that sends the change. For a day, only the answer to
//!   that very call can fill it again, since any other may have been read before the change.
//! - A change is refused for a day after a payment was sent by the record, since the change could
//!   reach the provider first.
//! - A call is described before it is admitted. So admission checks that each record is still of
//!   the version that the call was described by.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::documents::Document;
use super::{Intent, Stored, Tx};
use crate::base::clock::after;
use crate::base::digest::digest;
use crate::base::text::quoted;
use crate::model::caller::Identity;
use crate::model::money::Money;
use crate::model::payee::Payee;
use crate::model::reason::{Code, Reason};

/// Longer than any call stays on its way.
const IN_FLIGHT_FOR: Duration = Duration::from_secs(24 * 3600);

/// A provider's id for a thing of a kind that a manifest names, such as `quote`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ResultId {
    pub kind: String,
    pub id: String,
}

impl ResultId {
    /// Another agent's id gets the same answer as one that does not exist.
    pub fn unknown(&self) -> Reason {
        let (kind, id) = (&self.kind, quoted(&self.id));
        Code::UnknownReference.because(format!(
            "This gateway has not shown you the {kind} {id}, or it has expired or been changed. \
             Get the {kind} through this gateway first."
        ))
    }

    fn key(&self, intent: &Intent) -> String {
        digest([&intent.upstream, &self.kind, &self.id])
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remembered {
    pub amount: Option<Money>,
    /// On top of the amount.
    pub fee_minor: i64,
    pub payee: Option<Payee>,
    /// The payment that a second step would complete.
    pub call: Option<Uuid>,
}

/// What a result says of one id, and until when that holds. `None` if the result names the id but
/// cannot be used, which also voids what was known of it.
pub type Sighting = Option<(Remembered, Timestamp)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Reads,
    /// Pays by something that another tool can change.
    Locks,
    Changes,
}

/// A record that a call was described by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResultUse {
    id: ResultId,
    version: Uuid,
    purpose: Purpose,
}

#[derive(Serialize, Deserialize)]
struct Seen {
    result: Remembered,
    version: Uuid,
    agents: BTreeSet<Identity>,
    at: Timestamp,
    valid_until: Timestamp,
}

#[derive(Default, Serialize, Deserialize)]
struct Record {
    key: String,
    /// By the digest of the endpoint that showed it.
    seen: BTreeMap<String, Seen>,
    /// The latest call that was sent to change it, and until when only that call is believed.
    changed: Option<(Uuid, Timestamp)>,
    locked_until: Option<Timestamp>,
}

impl Document for Record {
    const KIND: &str = "earlier_result";

    fn id(&self) -> String {
        self.key.clone()
    }

    fn expires_at(&self) -> Option<Timestamp> {
        let ends = [
            self.seen.values().map(|seen| seen.valid_until).max(),
            self.changed.map(|(_, until)| until),
            self.locked_until,
        ];
        (ends.into_iter().flatten().max()).or(Some(Timestamp::UNIX_EPOCH))
    }
}

impl Record {
    fn of(tx: &mut dyn Tx, id: &ResultId, intent: &Intent, now: Timestamp) -> Stored<Self> {
        let key = id.key(intent);
        let mut record = tx.get(&key, now)?.unwrap_or_else(|| Self {
            key,
            ..Self::default()
        });
        record.seen.retain(|_, seen| now < seen.valid_until);
        Ok(record)
    }

    fn seen_by(&self, intent: &Intent) -> Option<&Seen> {
        let seen = self.seen.get(&intent.endpoint)?;
        seen.agents.contains(intent.agent()).then_some(seen)
    }
}

/// Takes in what the answer to `intent` says of `id`.
pub fn remember(
    tx: &mut dyn Tx,
    intent: &Intent,
    id: &ResultId,
    sighting: Sighting,
    now: Timestamp,
) -> Stored<()> {
    let mut record = Record::of(tx, id, intent, now)?;
    let known = record.seen.remove(&intent.endpoint);
    if known.is_none() && sighting.is_none() {
        return Ok(());
    }
    let may_be_stale = (record.changed).is_some_and(|(by, until)| by != intent.id && now < until);
    let seen = sighting.and_then(|(result, valid_until)| {
        let (version, mut agents) = match known.filter(|known| known.result == result) {
            Some(known) => (known.version, known.agents),
            None if may_be_stale => return None,
            None => (intent.id, BTreeSet::new()),
        };
        agents.insert(intent.agent().clone());
        Some(Seen {
            result,
            version,
            agents,
            at: now,
            valid_until,
        })
    });
    (record.seen).extend(seen.map(|seen| (intent.endpoint.clone(), seen)));
    tx.put(&record)
}

/// What the agent of `intent` was shown of `id`, if that still holds.
pub fn recall(
    tx: &mut dyn Tx,
    intent: &Intent,
    id: &ResultId,
    purpose: Purpose,
    now: Timestamp,
) -> Stored<Option<(Remembered, ResultUse)>> {
    let record = Record::of(tx, id, intent, now)?;
    Ok(record.seen_by(intent).map(|seen| {
        let used = ResultUse {
            id: id.clone(),
            version: seen.version,
            purpose,
        };
        (seen.result.clone(), used)
    }))
}

/// Why a call can no longer go by the results that it was described by.
pub(super) fn objection(
    tx: &mut dyn Tx,
    intent: &Intent,
    now: Timestamp,
) -> Stored<Option<Reason>> {
    for used in &intent.earlier_results {
        let record = Record::of(tx, &used.id, intent, now)?;
        if (record.seen_by(intent)).is_none_or(|seen| seen.version != used.version) {
            return Ok(Some(used.id.unknown()));
        }
        if used.purpose == Purpose::Changes && record.locked_until > Some(now) {
            let (kind, id) = (&used.id.kind, quoted(&used.id.id));
            return Ok(Some(Code::InvalidArguments.because(format!(
                "A payment was sent with the {kind} {id} in the past day, so it cannot be changed."
            ))));
        }
    }
    Ok(None)
}

/// Runs in the transaction that sends the call.
pub(super) fn note_dispatch(tx: &mut dyn Tx, intent: &Intent, now: Timestamp) -> Stored<()> {
    let uses = intent.earlier_results.iter();
    for used in uses.filter(|used| used.purpose != Purpose::Reads) {
        let mut record = Record::of(tx, &used.id, intent, now)?;
        let until = after(now, IN_FLIGHT_FOR);
        if used.purpose == Purpose::Changes {
            record.seen.clear();
            record.changed = Some((intent.id, until));
        } else {
            record.locked_until = Some(until);
        }
        tx.put(&record)?;
    }
    Ok(())
}

/// Forgets what was last seen before that time.
pub fn erase(tx: &mut dyn Tx, before: Timestamp, now: Timestamp) -> Stored<()> {
    for mut record in tx.all::<Record>(now)? {
        let count = record.seen.len();
        record.seen.retain(|_, seen| before <= seen.at);
        if record.seen.len() < count {
            tx.put(&record)?;
        }
    }
    tx.delete_expired_documents(now)
}

/// After a rollback, any of them may have been changed since.
pub(super) fn forget_all(tx: &mut dyn Tx) -> Stored<()> {
    tx.delete_documents(Record::KIND)
}
