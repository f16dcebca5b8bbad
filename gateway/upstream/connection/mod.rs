//! The payment servers behind the gateway: their connections and their health.

mod agents;
mod breaker;
mod cause;
mod credentials;
mod delivery;
mod handshake;
mod http;
mod inventory;
mod late_discovery;
pub mod login;
mod observed_transport;
mod process;
mod session;
mod settings;
mod shared;
mod sse;
mod supervisor;
mod tool_call;
mod tool_list;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use breaker::Circuit;
pub use credentials::OAuthSettings;
use credentials::{ClientCredentials, Credentials, Source};
pub use delivery::{Delivery, LATE_ANSWER_WAIT, Lost, NotSent, Outgoing};
pub use inventory::{Inventory, Listing, definition_digest};
pub use observed_transport::{Progress, ProgressSink};
use session::Session;
pub use settings::{Authorization, Endpoint, HttpEndpoint, Program, UpstreamSettings};
pub use shared::SharedConnection;
pub use supervisor::Watcher;

use crate::base::clock::Clock;
use crate::base::redact::Redactor;
use crate::model::caller::Identity;

pub const MAX_TIMEOUT: Duration = Duration::from_secs(300);
/// How long a side effect waits for a connection before it counts as not sent.
pub const CONNECTION_WAIT: Duration = Duration::from_secs(10);
pub const MAX_REPLY_BYTES: usize = 4 * 1024 * 1024;
const MAX_WATCHED_RESOURCES: usize = 1024;

/// A change to announce to subscribed clients.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ChangeNotification {
    Tools,
    Prompts,
    Resources,
    Updated { upstream: String, uri: String },
}

#[derive(Clone)]
enum Status {
    Connecting,
    Up(Arc<Session>),
    Down,
}

/// A clone has the same connection.
#[derive(Clone)]
pub struct Upstream {
    pub settings: UpstreamSettings,
    agents: BTreeMap<Identity, Arc<Upstream>>,
    credentials: Option<Arc<Credentials>>,
    /// The handshake that last worked with a stdio server.
    handshake: Arc<Mutex<handshake::Handshake>>,
    status: watch::Sender<Status>,
    last_failure: Arc<Mutex<Option<String>>>,
    breakers: Arc<Mutex<breaker::Breakers>>,
    /// Whether a connection attempt has failed since the last successful one.
    was_unreachable: Arc<AtomicBool>,
    /// Cancelled once the first attempt to connect has ended, either way.
    tried: CancellationToken,
    /// The resources whose updates some client has asked for.
    watched: watch::Sender<BTreeSet<String>>,
    changes: broadcast::Sender<ChangeNotification>,
    clock: Clock,
    /// See [`SharedConnection`].
    _keeps_open: Option<Arc<DropGuard>>,
}

impl Upstream {
    pub fn new(
        mut settings: UpstreamSettings,
        changes: broadcast::Sender<ChangeNotification>,
        clock: Clock,
    ) -> Self {
        let credentials = match &settings.endpoint {
            Endpoint::Http(HttpEndpoint {
                authorization: Authorization::ClientCredentials(oauth),
                ..
            }) => {
                let client = ClientCredentials::new(
                    (**oauth).clone(),
                    settings.proxy.clone(),
                    clock.clone(),
                );
                Some(Credentials::new(Source::Client(Box::new(client))))
            }
            _ => None,
        };
        Self {
            agents: agents::connections(&mut settings, &clock),
            settings,
            credentials,
            handshake: Arc::default(),
            status: watch::Sender::new(Status::Connecting),
            last_failure: Arc::default(),
            breakers: Arc::default(),
            was_unreachable: Arc::default(),
            tried: CancellationToken::new(),
            watched: watch::Sender::default(),
            changes,
            clock,
            _keeps_open: None,
        }
    }

    pub async fn tried(&self) {
        self.tried.cancelled().await;
    }

    /// Whether side effects can be sent. `Open` also stands for an upstream that is not connected.
    pub fn circuit(&self) -> Circuit {
        match *self.status.borrow() {
            Status::Up(_) => self.breakers.lock().side_effects.circuit(self.clock.now()),
            Status::Connecting | Status::Down => Circuit::Open,
        }
    }

    /// What is wrong with this upstream, for operators.
    pub fn problem(&self) -> Option<String> {
        if !matches!(*self.status.borrow(), Status::Up(_)) {
            return Some(
                self.last_failure
                    .lock()
                    .clone()
                    .unwrap_or("it has not answered yet".to_owned()),
            );
        }
        // The circuit lets a probe through after a while, but only an answer shows a recovery.
        let has_tripped = self.breakers.lock().reads.has_tripped();
        has_tripped
            .then(|| "its last calls got no answer, and none has been answered since".to_owned())
    }

    /// A redactor for every credential that this upstream was given.
    pub fn redactor(&self) -> Cow<'_, Redactor> {
        credentials::with_tokens(&self.settings.redactor, self.credentials.as_deref())
    }

    /// Subscribes to updates of a resource. Returns false if the subscription limit is reached.
    pub fn watch(&self, uri: &str) -> bool {
        self.watched.send_if_modified(|uris| {
            uris.len() < MAX_WATCHED_RESOURCES && uris.insert(uri.to_owned())
        });
        self.watched.borrow().contains(uri)
    }

    /// Makes the supervisor connect now, if it is waiting to.
    fn end_backoff(&self) {
        self.status.send_if_modified(|status| {
            let is_down = matches!(status, Status::Down);
            if is_down {
                *status = Status::Connecting;
            }
            is_down
        });
    }

    /// The current session. If there is none, triggers one connection attempt and waits for its
    /// result.
    async fn session(&self) -> Option<Arc<Session>> {
        let mut status = self.status.subscribe();
        let mut requested_connect = false;
        loop {
            let current = status.borrow_and_update().clone();
            match current {
                Status::Up(session) if session.is_usable() => return Some(session),
                Status::Up(session) => session.broken.cancel(),
                Status::Connecting => {}
                Status::Down if requested_connect => return None,
                Status::Down => {
                    requested_connect = true;
                    self.end_backoff();
                }
            }
            status.changed().await.ok()?;
        }
    }
}
