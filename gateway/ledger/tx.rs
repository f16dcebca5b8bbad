//! What the ledger needs from a database. Implementations store and fetch; they decide nothing.

use jiff::Timestamp;
use uuid::Uuid;

use super::audit::{Head, Record};
use super::retention::Maintenance;
use super::search::Indexes;
use super::{Call, Callback, Message, Stored};
use crate::model::audit::Event;
use crate::model::budget::{Bucket, Entry, Exhausted};
use crate::model::caller::Identity;
use crate::model::freeze::{Freeze, Target};
use crate::model::mandate::Mandate;
use crate::model::state::State;

#[derive(Clone, Debug, Default)]
pub struct CallFilter {
    pub state: Option<State>,
    pub agent: Option<Identity>,
    /// A payee without its subaccount.
    pub payee: Option<String>,
    pub key: Option<String>,
    /// Only calls older than this one, for paging.
    pub before: Option<Uuid>,
    /// Only calls newer than this one.
    pub after: Option<Uuid>,
    pub is_oldest_first: bool,
    /// For a reader that has no use for the upstreams' answers.
    pub omits_results: bool,
    pub limit: Option<u32>,
}

impl CallFilter {
    /// Whether `id` lies between `after` and `before`.
    pub fn spans(&self, id: Uuid) -> bool {
        self.before.is_none_or(|before| id < before) && self.after.is_none_or(|after| after < id)
    }

    /// Whether the store would list this call.
    pub fn matches(&self, call: &Call) -> bool {
        let intent = &call.intent;
        let payee = intent.payment.as_ref().map(|payment| &payment.payee);
        self.spans(call.id())
            && self.state.is_none_or(|state| state == call.state)
            && (self.agent.as_ref()).is_none_or(|agent| agent == intent.agent())
            && (self.key.is_none() || self.key == intent.key)
            && (self.payee.as_deref())
                .is_none_or(|wanted| payee.is_some_and(|payee| payee.account_only() == wanted))
    }

    /// Moves on to the page that follows the call `last`.
    pub fn continue_from(&mut self, last: Uuid) {
        match self.is_oldest_first {
            true => self.after = Some(last),
            false => self.before = Some(last),
        }
    }
}

/// Reads that are run only to learn what they need. See [`Tx::prefetch`].
pub type Reads<'a> = dyn Fn(&mut dyn Tx) -> Stored<()> + 'a;

/// One serialisable transaction: nothing else changes the ledger while it is open.
///
/// Any module can read through it. The writes that move money are in [`LedgerWrites`].
///
/// A call that is found by its id, its key or a reference comes whole. In any other list, a call
/// lacks its result if that is over 16 KB.
pub trait Tx: Indexes {
    fn ledger_writes(&mut self, caller: LedgerOnly) -> &mut dyn LedgerWrites;
    /// Loads together what each of `reads` would read, to save round trips. It changes no answer.
    /// They may be run several times or not at all, and on incomplete data, so they must have no
    /// effect outside the transaction.
    fn prefetch(&mut self, reads: &[&Reads<'_>]) -> Stored<()>;
    /// The time by the database's own clock, if it has one.
    fn database_time(&mut self) -> Stored<Option<Timestamp>>;

    fn call(&mut self, id: Uuid) -> Stored<Option<Call>>;
    fn call_by_key(&mut self, agent: &Identity, key: &str) -> Stored<Option<Call>>;
    /// Newest first, unless the filter says otherwise.
    fn calls(&mut self, filter: &CallFilter) -> Stored<Vec<Call>>;
    /// The ids and states of the calls from `first` to `last`.
    fn states_between(&mut self, first: Uuid, last: Uuid) -> Stored<Vec<(Uuid, State)>>;
    /// Counting stops at `limit`.
    fn count_calls(&mut self, state: State, limit: u32) -> Stored<i64>;
    /// Calls with this fingerprint whose `remembered_until` is after `now`, the latest such time
    /// first.
    fn calls_with_fingerprint(
        &mut self,
        fingerprint: &str,
        now: Timestamp,
        limit: u32,
    ) -> Stored<Vec<Call>>;
    /// Payments with this payment fingerprint, newest first: those under `key` by any agent, or else
    /// the newest 200.
    fn payments_with_fingerprint(
        &mut self,
        fingerprint: &str,
        key: Option<&str>,
    ) -> Stored<Vec<Call>>;
    /// Calls whose `due_at` has come.
    fn calls_due(&mut self, now: Timestamp, limit: u32) -> Stored<Vec<Call>>;
    /// Calls whose next check has come, the longest due first.
    fn calls_to_check(&mut self, now: Timestamp, limit: u32) -> Stored<Vec<Call>>;
    /// The newest two calls with this external reference, newest first.
    fn calls_by_reference(&mut self, name: &str) -> Stored<Vec<Call>>;
    /// Every agent that has a call in the ledger, in order.
    fn agents(&mut self) -> Stored<Vec<Identity>>;

    /// Entries with their sequence numbers, in order, starting after number `after`.
    fn entries(&mut self, after: i64, limit: u32) -> Stored<Vec<(i64, Entry)>>;
    fn balance(&mut self, bucket: &Bucket) -> Stored<i64>;
    /// The holders of a meter in one window, largest balance first.
    fn balances(
        &mut self,
        meter: &str,
        starts_at: Timestamp,
        limit: u32,
    ) -> Stored<Vec<(String, i64)>>;
    /// The meters whose balances are kept up to date.
    fn meters(&mut self) -> Stored<Vec<String>>;

    /// The sum of what was added from that second on.
    fn counter(&mut self, name: &str, since: i64) -> Stored<i64>;
    /// The same from each of three seconds, in one read.
    fn counter_sums(&mut self, name: &str, since: [i64; 3]) -> Stored<[i64; 3]>;

    fn callback_with_fingerprint(&mut self, fingerprint: &str) -> Stored<Option<Callback>>;
    /// Newest first.
    fn callbacks(&mut self, limit: u32) -> Stored<Vec<Callback>>;
    /// With their sequence numbers, in order, starting after number `after`.
    fn callbacks_after(&mut self, after: i64, limit: u32) -> Stored<Vec<(i64, Callback)>>;
    /// Those whose `match_at` has come, in the order in which they arrived.
    fn callbacks_to_match(&mut self, now: Timestamp, limit: u32) -> Stored<Vec<Callback>>;
    fn callbacks_to_relay(&mut self, now: Timestamp, limit: u32) -> Stored<Vec<Callback>>;
    fn put_callback(&mut self, callback: &Callback) -> Stored<()>;

    /// Does nothing if there has been a message with its id.
    fn insert_message(&mut self, message: &Message) -> Stored<()>;
    fn update_message(&mut self, message: &Message) -> Stored<()>;
    /// The longest due first.
    fn messages_due(&mut self, channel: &str, now: Timestamp, limit: u32) -> Stored<Vec<Message>>;

    fn cut_off(&mut self, run: &str) -> Stored<Option<Exhausted>>;

    fn mandate(&mut self, id: Uuid) -> Stored<Option<Mandate>>;
    /// An agent's mandates, in any letter case, that expire after `now`, the soonest to expire
    /// first.
    fn mandates_of(&mut self, agent: &Identity, now: Timestamp) -> Stored<Vec<Mandate>>;
    /// Newest first.
    fn mandates(&mut self, limit: u32) -> Stored<Vec<Mandate>>;

    fn freezes(&mut self) -> Stored<Vec<Freeze>>;

    /// An upstream's pinned tool definitions as JSON, or `None` if it was never seen.
    fn pins(&mut self, upstream: &str) -> Stored<Option<String>>;
    fn pinned_upstreams(&mut self) -> Stored<Vec<String>>;
    fn delete_pins(&mut self, upstream: &str) -> Stored<()>;
    fn put_pins(&mut self, upstream: &str, definitions: &str) -> Stored<()>;

    fn document(&mut self, kind: &str, id: &str) -> Stored<Option<String>>;
    /// In the order of their ids.
    fn documents(&mut self, kind: &str, limit: u32) -> Stored<Vec<String>>;
    fn count_documents(&mut self, kind: &str) -> Stored<i64>;
    fn put_document(
        &mut self,
        kind: &str,
        id: &str,
        expires_at: Option<Timestamp>,
        body: &str,
    ) -> Stored<()>;
    fn delete_document(&mut self, kind: &str, id: &str) -> Stored<()>;
    fn delete_documents(&mut self, kind: &str) -> Stored<()>;
    fn delete_expired_documents(&mut self, now: Timestamp) -> Stored<()>;

    fn audit_head(&mut self) -> Stored<Head>;
    fn audit_hash(&mut self, seq: i64) -> Stored<Option<String>>;
    /// The sequence numbers and bodies of a run's records, newest first.
    fn audit_of_run(&mut self, run: &str, limit: u32) -> Stored<Vec<(i64, String)>>;
    /// The newest records of a call that the ledger keeps, newest first.
    fn audit_of_call(&mut self, call: Uuid, limit: u32) -> Stored<Vec<Record>>;
    /// The records before number `seq`, newest first.
    fn audit_before(&mut self, seq: i64, limit: u32) -> Stored<Vec<Record>>;
    /// `record` is `event`, sealed. It joins the timeline of `call`.
    fn insert_audit(&mut self, record: Record, event: &Event, call: Option<Uuid>) -> Stored<()>;

    /// Seals an event onto the end of the audit chain.
    fn audit(&mut self, event: &Event) -> Stored<()> {
        let record = Record::seal(event, &self.audit_head()?)?;
        self.insert_audit(record, event, event.stored_call())
    }
}

/// The writes to calls, entries, balances, counters, mandates and freezes.
pub trait LedgerWrites: Maintenance {
    fn insert_reference(&mut self, name: &str, call: Uuid) -> Stored<()>;
    fn delete_reference(&mut self, name: &str, call: Uuid) -> Stored<()>;
    /// Makes a call no longer the one that its key finds.
    fn free_key(&mut self, call: Uuid) -> Stored<()>;
    fn insert_call(&mut self, call: &Call) -> Stored<()>;
    /// A stored result is replaced only by another.
    fn update_call(&mut self, call: &Call) -> Stored<()>;
    fn delete_result(&mut self, call: Uuid) -> Stored<()>;
    /// For a call whose intent was rewritten, by an upgrade or the renaming of its upstream.
    fn update_fingerprints(&mut self, call: &Call) -> Stored<()>;
    fn insert_entry(&mut self, entry: &Entry) -> Stored<()>;
    fn add_to_balance(&mut self, bucket: &Bucket, amount: i64) -> Stored<()>;
    fn insert_meter(&mut self, meter: &str) -> Stored<()>;
    /// Removes the meter and its balances.
    fn delete_meter(&mut self, meter: &str) -> Stored<()>;
    fn add_to_counter(&mut self, name: &str, second: i64, amount: i64) -> Stored<()>;
    fn insert_cut_off(&mut self, run: &str, cause: &Exhausted) -> Stored<()>;
    fn put_mandate(&mut self, mandate: &Mandate) -> Stored<()>;
    fn put_freeze(&mut self, freeze: &Freeze) -> Stored<()>;
    fn delete_freeze(&mut self, target: &Target) -> Stored<()>;
}

/// Only the ledger can construct this, so no other module can reach a transaction's
/// [`LedgerWrites`].
pub struct LedgerOnly(());

impl dyn Tx + '_ {
    pub(super) fn writes(&mut self) -> &mut dyn LedgerWrites {
        self.ledger_writes(LedgerOnly(()))
    }
}
