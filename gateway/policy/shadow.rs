//! The shadow policy, and the bounded queue of calls that wait to be decided by it.
//!
//! All that a call does for the shadow is to join this queue, or to be counted if the queue is
//! full. Nothing that the shadow finds flows back.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tokio::sync::OwnedMutexGuard;

use super::{Policy, PolicySource, Tracker, Watch};
use crate::ledger::Intent;
use crate::model::audit::{Evidence, Subject};

/// Several thousand ordinary calls.
const MAX_QUEUED_BYTES: usize = 8 << 20;
/// What a queued call takes beside its input.
const OVERHEAD_BYTES: usize = 512;

/// A call as the policy in force decided it.
pub struct ShadowedCall {
    pub subject: Subject,
    pub evidence: Evidence,
    /// A hold is decided when it is made, and again when it is sent.
    pub is_decided_again: bool,
}

impl ShadowedCall {
    pub fn new(intent: &Intent, evidence: Evidence, is_decided_again: bool) -> Self {
        Self {
            subject: Subject {
                team: intent.team.clone(),
                ..intent.subject()
            },
            evidence,
            is_decided_again,
        }
    }

    fn bytes(&self) -> usize {
        let Evidence {
            input,
            unpaid_input,
            ..
        } = &self.evidence;
        OVERHEAD_BYTES
            + input.get().len()
            + unpaid_input.as_ref().map_or(0, |text| text.get().len())
    }
}

#[derive(Default)]
struct Queue {
    calls: VecDeque<ShadowedCall>,
    bytes: usize,
    /// Calls that will never be compared, and that the store has not yet counted.
    dropped: u64,
}

pub struct Shadow {
    /// `None` until it has loaded once.
    pub(super) current: RwLock<Option<Arc<Policy>>>,
    pub tracker: Tracker,
    queue: Arc<Mutex<Queue>>,
    worker: Arc<tokio::sync::Mutex<()>>,
}

impl Shadow {
    /// It is loaded later, in the background, so that it can neither delay nor prevent a start.
    ///
    /// After a reload of the configuration it shares the queue of the `previous` one, which calls
    /// in flight still join. If its source is the same, so is its last good revision.
    pub fn new(source: PolicySource, previous: Option<&Self>) -> Self {
        let name = |source: &PolicySource| source.to_string();
        let same =
            previous.filter(|old| old.tracker.source.as_ref().map(name) == Some(name(&source)));
        let mut status = same.map(|old| old.tracker.status()).unwrap_or_default();
        status.outage = None;
        Self {
            current: RwLock::new(same.and_then(Self::current)),
            tracker: Tracker::new(status, Some(Watch::new(source))),
            queue: previous.map(|old| old.queue.clone()).unwrap_or_default(),
            worker: previous.map(|old| old.worker.clone()).unwrap_or_default(),
        }
    }

    pub fn current(&self) -> Option<Arc<Policy>> {
        self.current.read().clone()
    }

    /// The shadow decides on the real policy's input, so that must have what only the shadow reads.
    pub fn reads_period_totals(&self) -> bool {
        (self.current.read().as_ref()).is_some_and(|policy| policy.reads_period_totals())
    }

    /// Never waits for capacity.
    pub fn submit(&self, call: ShadowedCall) {
        let (bytes, mut queue) = (call.bytes(), self.queue.lock());
        if queue.bytes + bytes > MAX_QUEUED_BYTES {
            queue.dropped += 1;
        } else {
            queue.bytes += bytes;
            queue.calls.push_back(call);
        }
    }

    pub fn next(&self) -> Option<ShadowedCall> {
        let mut queue = self.queue.lock();
        let call = queue.calls.pop_front()?;
        queue.bytes -= call.bytes();
        Some(call)
    }

    /// How many calls wait, and how many were dropped since [`Self::take_dropped`].
    pub fn backlog(&self) -> (u64, u64) {
        let queue = self.queue.lock();
        (queue.calls.len() as u64, queue.dropped)
    }

    pub fn count_dropped(&self, calls: u64) {
        self.queue.lock().dropped += calls;
    }

    pub fn take_dropped(&self) -> u64 {
        std::mem::take(&mut self.queue.lock().dropped)
    }

    pub fn drop_waiting(&self) {
        let mut queue = self.queue.lock();
        let waiting = std::mem::take(&mut queue.calls);
        queue.dropped += waiting.len() as u64;
        queue.bytes = 0;
    }

    /// The right to work on the queue. `None` while another task has it.
    pub fn try_claim(&self) -> Option<OwnedMutexGuard<()>> {
        self.worker.clone().try_lock_owned().ok()
    }
}
