//! Limits the number of open connections. An idle connection is closed when it times out, or
//! evicted when a new connection needs its slot.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

const MAX_CONNECTIONS: u64 = 8192;
/// For the TLS handshake and the headers of the first request.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// For reading a response, and sending the headers of the next request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
/// How long to wait for an eviction before choosing again, since the chosen connection may have
/// become busy.
const EVICTION_RETRY: Duration = Duration::from_millis(20);

pub struct Connections {
    limit: usize,
    open: Mutex<HashMap<u64, Arc<Activity>>>,
    one_closed: Notify,
}

/// The state of one connection. Each of its requests carries this as an extension.
pub struct Activity {
    state: Mutex<State>,
    evict: Notify,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Idle,
    Serving,
    /// Sending an event stream. The timeout runs from the last frame sent; keep-alives stop a
    /// healthy stream from timing out.
    Streaming,
}

struct State {
    phase: Phase,
    idle_since: Instant,
    idle_timeout: Duration,
}

/// A connection's entry in [`Connections`], removed on drop.
pub struct ConnectionSlot {
    pub activity: Arc<Activity>,
    connections: Arc<Connections>,
    number: u64,
}

/// Marks a connection as serving a request, which exempts it from timeouts and eviction.
pub struct Busy(Arc<Activity>);

impl Connections {
    /// Allows connections half of the file descriptor limit. The rest is for upstreams and the
    /// store.
    pub fn new() -> Arc<Self> {
        // Raise the limit no higher than needed, because upstream processes inherit it.
        let files = rlimit::increase_nofile_limit(2 * MAX_CONNECTIONS).unwrap_or(1024);
        let limit = (files / 2).min(MAX_CONNECTIONS);
        if limit < MAX_CONNECTIONS {
            tracing::info!(
                open_files = files,
                max_connections = limit,
                "the open file limit lowers the connection limit"
            );
        }
        Arc::new(Self {
            limit: limit as usize,
            open: Mutex::default(),
            one_closed: Notify::new(),
        })
    }

    /// Takes a slot, evicting another connection if all slots are in use. `None` if no connection
    /// can be evicted.
    pub async fn admit(self: &Arc<Self>, number: u64) -> Option<ConnectionSlot> {
        loop {
            let one_closed = self.one_closed.notified();
            if self.open.lock().len() < self.limit {
                break;
            }
            self.eviction_candidate()?.evict.notify_one();
            let _ = timeout(EVICTION_RETRY, one_closed).await;
        }
        let state = State {
            phase: Phase::Idle,
            idle_since: Instant::now(),
            idle_timeout: FIRST_REQUEST_TIMEOUT,
        };
        let activity = Arc::new(Activity {
            state: Mutex::new(state),
            evict: Notify::new(),
        });
        self.open.lock().insert(number, activity.clone());
        Some(ConnectionSlot {
            activity,
            connections: self.clone(),
            number,
        })
    }

    /// The connection that has been idle longest, or the oldest stream if streams hold more than
    /// half of the slots.
    fn eviction_candidate(&self) -> Option<Arc<Activity>> {
        let open = self.open.lock();
        let streams = open
            .iter()
            .filter(|(_, activity)| activity.state.lock().phase == Phase::Streaming);
        if streams.clone().count() > self.limit / 2 {
            return streams
                .min_by_key(|(number, _)| **number)
                .map(|(_, activity)| activity.clone());
        }
        let idle = open.values().filter_map(|activity| {
            let state = activity.state.lock();
            (state.phase == Phase::Idle).then_some((state.idle_since, activity))
        });
        idle.min_by_key(|(since, _)| *since)
            .map(|(_, activity)| activity.clone())
    }
}

impl Activity {
    /// Marks the connection idle, and restarts its timeout.
    pub fn touch(&self) {
        self.begin(Phase::Idle);
    }

    fn begin(&self, phase: Phase) {
        *self.state.lock() = State {
            phase,
            idle_since: Instant::now(),
            idle_timeout: IDLE_TIMEOUT,
        };
    }

    pub fn busy(self: Arc<Self>) -> Busy {
        self.begin(Phase::Serving);
        Busy(self)
    }

    /// Resolves when the connection has timed out or been evicted.
    ///
    /// Await this in the task that serves the connection. Only that task can mark the connection
    /// busy, so no request can start between this check and the close.
    pub async fn should_close(&self) {
        let closes_at = || {
            let state = self.state.lock();
            (state.phase != Phase::Serving).then(|| state.idle_since + state.idle_timeout)
        };
        loop {
            let wake_at = closes_at().unwrap_or_else(|| Instant::now() + IDLE_TIMEOUT);
            let is_evicted = timeout_at(wake_at, self.evict.notified()).await.is_ok();
            if closes_at().is_some_and(|at| is_evicted || at <= Instant::now()) {
                return;
            }
        }
    }
}

impl Busy {
    /// Marks the connection as streaming. It can now time out if the client stops reading, or be
    /// evicted if streams hold too many slots.
    pub fn frame_sent(&self) {
        self.0.begin(Phase::Streaming);
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.touch();
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.connections.open.lock().remove(&self.number);
        self.connections.one_closed.notify_waiters();
    }
}
