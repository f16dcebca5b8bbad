//! Keeps count of open connections, and closes idle ones: when their time is up, or to make way for a new one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

const MAX_CONNECTIONS: u64 = 8192;
/// For the TLS handshake and the headers of the first request.
const FIRST_REQUEST_WITHIN: Duration = Duration::from_secs(10);
/// For taking a reply, and sending the headers of the next request.
const NEXT_REQUEST_WITHIN: Duration = Duration::from_secs(75);
/// The connection that was asked to make way may have become busy.
const ASK_ANOTHER_AFTER: Duration = Duration::from_millis(20);

pub struct Connections {
    limit: usize,
    open: Mutex<HashMap<u64, Arc<Activity>>>,
    one_closed: Notify,
}

/// What one connection is doing. Each of its requests carries this.
pub struct Activity {
    state: Mutex<State>,
    make_way: Notify,
}

#[derive(Clone, Copy, PartialEq)]
enum Doing {
    Waiting,
    Serving,
    /// Its time runs from the last piece that it took. Every stream has a keep-alive.
    Streaming,
}

struct State {
    doing: Doing,
    idle_since: Instant,
    time_limit: Duration,
}

/// A connection's place among the open ones.
pub struct ConnectionSlot {
    pub activity: Arc<Activity>,
    connections: Arc<Connections>,
    number: u64,
}

/// While this lives, the connection is not closed.
pub struct Busy(Arc<Activity>);

impl Connections {
    /// Takes half of the files that the process may open. The rest are for upstreams and the store.
    pub fn new() -> Arc<Self> {
        // No higher than is needed, because the upstreams' processes inherit it.
        let files = rlimit::increase_nofile_limit(2 * MAX_CONNECTIONS).unwrap_or(1024);
        let limit = (files / 2).min(MAX_CONNECTIONS);
        if limit < MAX_CONNECTIONS {
            tracing::info!("the limit of {files} open files leaves room for {limit} connections");
        }
        Arc::new(Self {
            limit: limit as usize,
            open: Mutex::default(),
            one_closed: Notify::new(),
        })
    }

    /// Closes another connection if there is no room. `None` if none can be spared.
    pub async fn admit(self: &Arc<Self>, number: u64) -> Option<ConnectionSlot> {
        loop {
            let one_closed = self.one_closed.notified();
            if self.open.lock().len() < self.limit {
                break;
            }
            self.most_dispensable()?.make_way.notify_one();
            let _ = timeout(ASK_ANOTHER_AFTER, one_closed).await;
        }
        let state = State {
            doing: Doing::Waiting,
            idle_since: Instant::now(),
            time_limit: FIRST_REQUEST_WITHIN,
        };
        let activity = Arc::new(Activity {
            state: Mutex::new(state),
            make_way: Notify::new(),
        });
        self.open.lock().insert(number, activity.clone());
        Some(ConnectionSlot {
            activity,
            connections: self.clone(),
            number,
        })
    }

    /// The longest idle, or the oldest stream while streams have more than half of the places.
    fn most_dispensable(&self) -> Option<Arc<Activity>> {
        let open = self.open.lock();
        let streams = open
            .iter()
            .filter(|(_, activity)| activity.state.lock().doing == Doing::Streaming);
        if streams.clone().count() > self.limit / 2 {
            return streams
                .min_by_key(|(number, _)| **number)
                .map(|(_, activity)| activity.clone());
        }
        let idle = open.values().filter_map(|activity| {
            let state = activity.state.lock();
            (state.doing == Doing::Waiting).then_some((state.idle_since, activity))
        });
        idle.min_by_key(|(since, _)| *since)
            .map(|(_, activity)| activity.clone())
    }
}

impl Activity {
    /// Starts the wait for the next request anew.
    pub fn touch(&self) {
        self.begin(Doing::Waiting);
    }

    fn begin(&self, doing: Doing) {
        *self.state.lock() = State {
            doing,
            idle_since: Instant::now(),
            time_limit: NEXT_REQUEST_WITHIN,
        };
    }

    pub fn busy(self: Arc<Self>) -> Busy {
        self.begin(Doing::Serving);
        Busy(self)
    }

    /// Ends when the connection should be closed. Only the task that serves it makes it busy, so
    /// if that task awaits this too, no request can slip in between.
    pub async fn outstayed(&self) {
        let closes_at = || {
            let state = self.state.lock();
            (state.doing != Doing::Serving).then(|| state.idle_since + state.time_limit)
        };
        loop {
            let look_at = closes_at().unwrap_or_else(|| Instant::now() + NEXT_REQUEST_WITHIN);
            let is_in_the_way = timeout_at(look_at, self.make_way.notified()).await.is_ok();
            if closes_at().is_some_and(|at| is_in_the_way || at <= Instant::now()) {
                return;
            }
        }
    }
}

impl Busy {
    /// From now on the connection may be closed: if it stops reading, or if streams crowd out requests.
    pub fn took_a_piece_of_its_stream(&self) {
        self.0.begin(Doing::Streaming);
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
