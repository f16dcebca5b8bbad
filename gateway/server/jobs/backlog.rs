//! Works off background calls as fast as each upstream takes them, within a limit for each.
//!
//! A round hands in what is due, and at most [`CONCURRENCY`] calls run for one upstream at a time.
//! The rest wait in memory. An upstream may have twice as many waiting as it finished in the last
//! round. So a fast upstream soon gets all that is due, and a slow or hung one holds little memory
//! and none of the others' permits.
//!
//! A job need not wait for its next round to hand in more: see [`Backlog::has_room_again`].

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use uuid::Uuid;

use crate::base::tasks::Tasks;

const CONCURRENCY: usize = 32;
const MIN_WAITING: usize = 256;
const MAX_WAITING: usize = 8192;

#[derive(Clone, Default)]
pub struct Backlog {
    by_upstream: Arc<Mutex<HashMap<String, UpstreamBacklog>>>,
    room: Arc<Notify>,
}

struct UpstreamBacklog {
    permits: Arc<Semaphore>,
    /// The calls that are waiting or running.
    calls: HashSet<Uuid>,
    capacity: usize,
    finished_this_round: usize,
    /// It has been full, and has not yet come down to half of that.
    was_full: bool,
}

impl Backlog {
    pub fn start_round(&self) {
        for backlog in self.by_upstream.lock().values_mut() {
            let finished = std::mem::take(&mut backlog.finished_this_round);
            backlog.capacity = (2 * finished).clamp(MIN_WAITING, MAX_WAITING);
        }
    }

    pub fn is_full(&self, upstream: &str) -> bool {
        self.by_upstream
            .lock()
            .get(upstream)
            .is_some_and(|backlog| backlog.calls.len() >= backlog.capacity)
    }

    /// Completes when an upstream whose backlog was full has worked off half of it.
    pub async fn has_room_again(&self) {
        self.room.notified().await;
    }

    /// Runs `work` when `upstream` has a free permit, unless work for `call` is already here.
    pub fn push(
        &self,
        tasks: &Tasks,
        upstream: String,
        call: Uuid,
        work: impl Future<Output = ()> + Send + 'static,
    ) {
        let mut by_upstream = self.by_upstream.lock();
        let backlog = by_upstream
            .entry(upstream.clone())
            .or_insert_with(|| UpstreamBacklog {
                permits: Arc::new(Semaphore::new(CONCURRENCY)),
                calls: HashSet::new(),
                capacity: MIN_WAITING,
                finished_this_round: 0,
                was_full: false,
            });
        if !backlog.calls.insert(call) {
            return;
        }
        backlog.was_full |= backlog.calls.len() >= backlog.capacity;
        let permits = backlog.permits.clone();
        drop(by_upstream);
        let entry = Entry {
            backlog: self.clone(),
            upstream,
            call,
        };
        tasks.in_background(async move {
            let (_entry, _permit) = (entry, permits.acquire().await);
            work.await;
        });
    }
}

/// Takes its call out of the backlog however its work ends.
struct Entry {
    backlog: Backlog,
    upstream: String,
    call: Uuid,
}

impl Drop for Entry {
    fn drop(&mut self) {
        if let Some(backlog) = self.backlog.by_upstream.lock().get_mut(&self.upstream) {
            backlog.calls.remove(&self.call);
            backlog.finished_this_round += 1;
            if backlog.was_full && backlog.calls.len() <= backlog.capacity / 2 {
                backlog.was_full = false;
                self.backlog.room.notify_waiters();
            }
        }
    }
}
