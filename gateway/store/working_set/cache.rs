//! What each key finds, as of all the writes so far, whether or not they have been flushed.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use quick_cache::unsync;
use uuid::Uuid;

use super::{Item, Key, SINCE_EVER, Write};
use crate::ledger::Call;
use crate::ledger::audit::Head;
use crate::model::mandate::Mandate;
use crate::model::state::State;

/// Several times what the largest batch reads.
const MAX_KEPT_KEYS: usize = 8192;

struct Found {
    /// It has every row from this time on.
    since: i64,
    items: Vec<Item>,
}

struct KnownCall {
    call: Arc<Call>,
    /// False if the store may have a result that `call` lacks.
    is_whole: bool,
}

pub struct Cache {
    /// It can outlast a batch, and may drop any key at any time.
    kept: unsync::Cache<Key, Found>,
    of_batch: HashMap<Key, Found>,
    /// A call stays here at least until its writes are flushed, and while a key finds it.
    calls: HashMap<Uuid, KnownCall>,
    /// Hashes of the keys for which the database is behind. A collision costs an early flush.
    unflushed: HashSet<u64>,
    hasher: RandomState,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            kept: unsync::Cache::new(MAX_KEPT_KEYS),
            of_batch: HashMap::new(),
            calls: HashMap::new(),
            unflushed: HashSet::new(),
            hasher: RandomState::new(),
        }
    }
}

impl Cache {
    /// `None` if the key must be loaded. The items may include some from before `since`.
    pub(super) fn read<T>(
        &mut self,
        key: &Key,
        since: i64,
        read: &impl Fn(&[Item]) -> T,
    ) -> Option<T> {
        if let Key::Call(id) = key
            && self.calls.get(id).is_some_and(|known| known.is_whole)
        {
            return Some(read(&[Item::Call(*id)]));
        }
        let read_if_covered = |found: &mut Found| {
            if since < found.since {
                return None;
            }
            // A counter's window moves on, and the seconds behind it would otherwise pile up.
            if found.since < since && matches!(key, Key::Counter(_)) {
                found.since = since;
                (found.items)
                    .retain(|item| matches!(item, Item::Count { second, .. } if since <= *second));
            }
            Some(read(&found.items))
        };
        self.change(key, read_if_covered).flatten()
    }

    pub(in crate::store) fn call(&self, id: &Uuid) -> Option<Call> {
        self.calls.get(id).map(|known| (*known.call).clone())
    }

    /// Stores what the database answered. The key must have no unflushed write.
    pub(super) fn insert_loaded(&mut self, key: Key, since: i64, items: Vec<Item>) {
        if let Key::MandatesOf(_) = key {
            for item in &items {
                if let Item::Mandate(mandate) = item {
                    self.insert(
                        Key::Mandate(mandate.terms.id),
                        SINCE_EVER,
                        vec![item.clone()],
                    );
                }
            }
        }
        self.insert(key, since, items);
    }

    /// A call that is known already is at least as new as the database's, which can add only its
    /// result.
    pub(super) fn insert_loaded_call(&mut self, loaded: Call, is_whole: bool) {
        match self.calls.get_mut(&loaded.id()) {
            Some(known) => {
                known.is_whole |= is_whole;
                if known.call.result.is_none() && loaded.result.is_some() {
                    Arc::make_mut(&mut known.call).result = loaded.result;
                }
            }
            None => {
                let call = Arc::new(loaded);
                self.calls.insert(call.id(), KnownCall { call, is_whole });
            }
        }
    }

    pub(super) fn is_unflushed(&self, key: &Key) -> bool {
        self.unflushed.contains(&self.hasher.hash_one(key))
    }

    /// Each key that a write bears on is either brought up to date, or dropped.
    pub(super) fn apply(&mut self, write: &mut Write) {
        match write {
            Write::NewCall {
                call,
                fingerprints: (own, payment),
            } => {
                let known = KnownCall {
                    call: call.clone(),
                    is_whole: true,
                };
                self.calls.insert(call.id(), known);
                self.invalidate(&Key::Call(call.id()));
                self.invalidate(&Key::CallsByFingerprint(*own));
                if let Some(payment) = *payment {
                    self.invalidate(&Key::PaymentsByFingerprint(payment));
                }
                if let Some(key) = &call.intent.key {
                    let agent = call.intent.agent().to_string();
                    self.invalidate(&Key::KeyedCall {
                        agent,
                        key: key.clone(),
                    });
                    if let Some(payment) = *payment {
                        self.invalidate(&Key::KeyedPayments(payment, key.clone()));
                    }
                }
            }
            Write::ChangedCall {
                call,
                fingerprint,
                new_result,
            } => {
                let known = self.calls.get(&call.id());
                let stored_result = known.and_then(|known| known.call.result.clone());
                let is_whole = call.result.is_some() || known.is_some_and(|known| known.is_whole);
                if let Some(stored) = stored_result {
                    new_result.take_if(|new| Arc::ptr_eq(new, &stored));
                    if call.result.is_none() {
                        Arc::make_mut(call).result = Some(stored);
                    }
                }
                self.calls.insert(
                    call.id(),
                    KnownCall {
                        call: call.clone(),
                        is_whole,
                    },
                );
                // How long it is remembered changes with its state.
                self.invalidate(&Key::CallsByFingerprint(*fingerprint));
            }
            Write::Reference { name, .. } => self.invalidate(&Key::CallsByReference(name.clone())),
            Write::Callback {
                fingerprint,
                callback,
            } => {
                self.replace(
                    Key::Callback(fingerprint.clone()),
                    Item::Callback(callback.clone()),
                );
            }
            Write::Balance { bucket, amount } => {
                self.add(&Key::Balance(bucket.clone()), 0, *amount)
            }
            Write::Count {
                name,
                second,
                amount,
            } => self.add(&Key::Counter(name.clone()), *second, *amount),
            Write::Mandate { agent, mandate } => self.put_mandate(agent, mandate),
            Write::Record { record, .. } => {
                let head = Head {
                    seq: record.seq,
                    hash: record.hash.clone(),
                };
                self.replace(Key::AuditHead, Item::Head(head));
            }
            Write::Entry(_) => {}
        }
    }

    fn add(&mut self, key: &Key, second: i64, amount: i64) {
        self.mark_unflushed(key);
        self.change(key, |found| match found.items.last_mut() {
            Some(Item::Count {
                second: last,
                amount: sum,
            }) if *last == second => {
                *sum = sum.saturating_add(amount);
            }
            _ => found.items.push(Item::Count { second, amount }),
        });
    }

    fn put_mandate(&mut self, agent: &str, mandate: &Arc<Mandate>) {
        let (id, item) = (mandate.terms.id, Item::Mandate(mandate.clone()));
        self.replace(Key::Mandate(id), item.clone());
        let of_agent = Key::MandatesOf(agent.to_owned());
        self.mark_unflushed(&of_agent);
        self.change(&of_agent, |found| {
            (found.items).retain(|old| !matches!(old, Item::Mandate(old) if old.terms.id == id));
            found.items.push(item);
        });
    }

    fn replace(&mut self, key: Key, item: Item) {
        self.mark_unflushed(&key);
        self.insert(key, SINCE_EVER, vec![item]);
    }

    fn invalidate(&mut self, key: &Key) {
        self.mark_unflushed(key);
        self.forget(key);
    }

    fn mark_unflushed(&mut self, key: &Key) {
        self.unflushed.insert(self.hasher.hash_one(key));
    }

    fn insert(&mut self, key: Key, since: i64, items: Vec<Item>) {
        if key.is_worth_keeping() {
            self.kept.insert(key, Found { since, items });
        } else {
            self.of_batch.insert(key, Found { since, items });
        }
    }

    fn change<T>(&mut self, key: &Key, change: impl FnOnce(&mut Found) -> T) -> Option<T> {
        if key.is_worth_keeping() {
            self.kept.get_mut(key).map(|mut found| change(&mut found))
        } else {
            self.of_batch.get_mut(key).map(change)
        }
    }

    pub(super) fn forget(&mut self, key: &Key) {
        if key.is_worth_keeping() {
            self.kept.remove(key);
        } else {
            self.of_batch.remove(key);
        }
    }

    pub(super) fn mark_flushed(&mut self) {
        self.unflushed.clear();
    }

    /// Only after a flush, as with `end_batch` and `clear`.
    pub(super) fn forget_calls(&mut self) {
        self.of_batch.clear();
        self.calls.clear();
    }

    /// Keeps the calls whose outcomes are about to be recorded.
    pub(super) fn end_batch(&mut self) {
        self.of_batch.clear();
        (self.calls).retain(|_, known| known.call.state == State::Dispatched);
    }

    pub(super) fn clear(&mut self) {
        self.forget_calls();
        self.kept.clear();
    }
}
