//! The payment servers behind the gateway, and the one place from which calls are sent to them.

mod breaker;
mod http;
mod link;
mod process;
mod settings;
mod supervisor;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rmcp::model::{CallToolRequest, CallToolRequestParams, CallToolResult, ClientRequest, ServerResult};
use rmcp::service::PeerRequestOptions;
use rmcp::{ErrorData, ServiceError};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub use breaker::Circuit;
use link::Link;
pub use link::{Listing, definition_digest};
pub use settings::{Endpoint, Program, UpstreamSettings};
pub use supervisor::Watcher;

use crate::clock::Clock;

pub const MAX_TIMEOUT: Duration = Duration::from_secs(300);
/// How long a side effect waits for a connection before it counts as not sent.
pub const CONNECTION_WAIT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 4 * 1024 * 1024;
/// How long after its timeout a side effect's answer is still listened for.
const LATE_ANSWER_WAIT: Duration = Duration::from_secs(600);
const READ_ATTEMPTS: u32 = 2;

/// What became of one attempt to call an upstream.
pub enum Delivery {
    /// Provably, the upstream did not receive it.
    NotSent(String),
    Answered(Box<CallToolResult>),
    /// A JSON-RPC error.
    Rejected(ErrorData),
    /// It may have been received, and no answer will come.
    Lost(String),
    /// It may have been received, and its answer may yet come.
    Overdue(BoxFuture<'static, Delivery>),
}

#[derive(Clone)]
enum Status {
    Connecting,
    Up(Arc<Link>),
    Down,
}

pub struct Upstream {
    pub settings: UpstreamSettings,
    status: watch::Sender<Status>,
    last_failure: Mutex<Option<String>>,
    breaker: Mutex<breaker::Breaker>,
    /// Cancelled once the first attempt to connect has ended, either way.
    tried: CancellationToken,
    clock: Clock,
}

impl Upstream {
    pub fn new(settings: UpstreamSettings, clock: Clock) -> Self {
        Self {
            settings,
            status: watch::Sender::new(Status::Connecting),
            last_failure: Mutex::default(),
            breaker: Mutex::default(),
            tried: CancellationToken::new(),
            clock,
        }
    }

    pub async fn tried(&self) {
        self.tried.cancelled().await;
    }

    /// `Open` also stands for an upstream that is not connected.
    pub fn circuit(&self) -> Circuit {
        match *self.status.borrow() {
            Status::Up(_) => self.breaker.lock().circuit(self.clock.now()),
            Status::Connecting | Status::Down => Circuit::Open,
        }
    }

    /// What is wrong with this upstream, for operators.
    pub fn problem(&self) -> Option<String> {
        if !matches!(*self.status.borrow(), Status::Up(_)) {
            return Some(self.last_failure.lock().clone().unwrap_or("it has not answered yet".to_owned()));
        }
        (self.circuit() != Circuit::Closed).then(|| "its last calls got no answer".to_owned())
    }

    /// Sends a side effect, at most once, to the tool that has this pinned `definition`.
    pub async fn execute(self: &Arc<Self>, params: CallToolRequestParams, definition: &str) -> Delivery {
        self.guarded(async {
            let link = match timeout(CONNECTION_WAIT, self.checked_link()).await {
                Ok(Some(link)) => link,
                _ => return Delivery::NotSent("it is not connected".to_owned()),
            };
            let patience = self.settings.timeout + LATE_ANSWER_WAIT;
            let mut answer = Box::pin(self.clone().send(link, params, definition.to_owned(), patience));
            timeout(self.settings.timeout, &mut answer).await.unwrap_or(Delivery::Overdue(answer))
        })
        .await
    }

    /// Sends a read, again if its connection turns out to be dead, all within `deadline`.
    pub async fn read(
        self: &Arc<Self>,
        params: CallToolRequestParams,
        definition: &str,
        deadline: Duration,
    ) -> Delivery {
        let ends_at = tokio::time::Instant::now() + deadline;
        self.guarded(async {
            let mut delivery = Delivery::NotSent("it is not connected".to_owned());
            for _ in 0..READ_ATTEMPTS {
                let Ok(Some(link)) = tokio::time::timeout_at(ends_at, self.link()).await else { break };
                let left = ends_at.saturating_duration_since(tokio::time::Instant::now());
                delivery = self.clone().send(link.clone(), params.clone(), definition.to_owned(), left).await;
                if link.is_usable() || matches!(delivery, Delivery::Answered(_) | Delivery::Rejected(_)) {
                    break;
                }
            }
            delivery
        })
        .await
    }

    async fn guarded(&self, attempt: impl Future<Output = Delivery>) -> Delivery {
        if !self.breaker.lock().lets_through(self.clock.now()) {
            return Delivery::NotSent("its last calls got no answer, so it is being left to recover".to_owned());
        }
        let delivery = attempt.await;
        match delivery {
            Delivery::Answered(_) | Delivery::Rejected(_) => self.breaker.lock().reset(),
            _ => self.breaker.lock().fault(self.clock.now()),
        }
        delivery
    }

    /// The working connection, if there is one or one attempt makes one.
    async fn link(&self) -> Option<Arc<Link>> {
        let mut status = self.status.subscribe();
        let mut asked = false;
        loop {
            let current = status.borrow_and_update().clone();
            match current {
                Status::Up(link) if link.is_usable() => return Some(link),
                Status::Up(link) => link.broken.cancel(),
                Status::Connecting => {}
                Status::Down if asked => return None,
                // Cuts the supervisor's backoff short.
                Status::Down => {
                    asked = true;
                    self.status.send_if_modified(|status| {
                        let is_down = matches!(status, Status::Down);
                        if is_down {
                            *status = Status::Connecting;
                        }
                        is_down
                    });
                }
            }
            status.changed().await.ok()?;
        }
    }

    async fn checked_link(&self) -> Option<Arc<Link>> {
        for _ in 0..2 {
            let link = self.link().await?;
            if link.session_is_alive().await {
                return Some(link);
            }
            link.broken.cancel();
        }
        None
    }

    async fn send(
        self: Arc<Self>,
        link: Arc<Link>,
        params: CallToolRequestParams,
        definition: String,
        patience: Duration,
    ) -> Delivery {
        if !link.serves(&params.name, &definition) {
            return Delivery::NotSent("the tool is no longer the one that was pinned".to_owned());
        }
        // rmcp's `call_tool` would send again when asked for input. This sends once.
        let request = ClientRequest::CallToolRequest(CallToolRequest::new(params));
        let Ok(pending) =
            link.peer().send_request_with_option(request, PeerRequestOptions::with_timeout(patience)).await
        else {
            return Delivery::NotSent("its connection has closed".to_owned());
        };
        match pending.await_response().await {
            Ok(ServerResult::CallToolResult(result)) => Delivery::Answered(Box::new(result)),
            Ok(_) => Delivery::Lost("its answer is not a tool result".to_owned()),
            Err(ServiceError::McpError(error)) => Delivery::Rejected(error),
            Err(ServiceError::Timeout { .. }) => Delivery::Lost("it did not answer in time".to_owned()),
            Err(error) => {
                if matches!(error, ServiceError::TransportSend(_) | ServiceError::TransportClosed) {
                    link.broken.cancel();
                }
                let cause = self.settings.redactor.text(&http::cause(&error));
                if http::never_connected(&error) { Delivery::NotSent(cause) } else { Delivery::Lost(cause) }
            }
        }
    }
}
