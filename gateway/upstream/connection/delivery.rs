//! The one place from which calls are sent to an upstream.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use rmcp::model::{
    ClientCapabilities, ClientRequest, GetExtensions, RequestMetaObject, ServerResult,
};
use rmcp::service::PeerRequestOptions;
use rmcp::{ErrorData, ServiceError};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::http::HttpError;
use super::session::Session;
use super::tool_call::Failure;
use super::{CONNECTION_WAIT, ProgressSink, Upstream, cause, http};
use crate::model::freeze::Target;
use crate::store::SendPermit;

/// How long Lango keeps waiting for a side effect's response after its timeout.
pub const LATE_ANSWER_WAIT: Duration = Duration::from_secs(600);
const READ_ATTEMPTS: u32 = 2;

#[derive(Clone)]
pub struct Outgoing {
    pub request: ClientRequest,
    /// For a tool call: the digest of the definition that it was checked against.
    pub definition: String,
    /// What the caller could answer, should the upstream ask for more input.
    pub capabilities: Option<ClientCapabilities>,
    pub progress: Option<ProgressSink>,
}

/// The result of one attempt to call an upstream.
pub enum Delivery {
    /// Provably, the upstream did not receive it.
    NotSent(NotSent),
    Answered(Box<ServerResult>),
    /// A JSON-RPC error.
    Rejected(ErrorData),
    /// It may have been received, and no answer will come.
    Lost(Lost),
    /// It may have been received, and its answer may yet come.
    Overdue(BoxFuture<'static, Delivery>),
}

/// Why a request provably did not reach its upstream.
#[derive(Debug, thiserror::Error)]
pub enum NotSent {
    #[error("its last calls got no answer, so its circuit breaker is open")]
    CircuitOpen,
    #[error("it is not connected")]
    NotConnected,
    #[error("its connection has closed")]
    ConnectionClosed,
    #[error("the tool is no longer the one that was pinned")]
    ToolChanged,
    #[error("the gateway was delayed, and too little of the call's lease was left to send it")]
    LeaseTooShort,
    #[error("{0} was frozen before it connected")]
    Frozen(Target),
    #[error("the ledger could not be read")]
    LedgerUnreadable,
    /// With the kind of error only, since serde's message can quote a secret argument.
    #[error("failed to serialize the request ({0:?} error)")]
    Unserializable(serde_json::error::Category),
    #[error("{0}")]
    Transport(String),
}

/// Why no answer will come to a request that may have reached its upstream.
#[derive(Debug, thiserror::Error)]
pub enum Lost {
    #[error("it did not answer in time")]
    TimedOut,
    #[error("{0}")]
    Transport(String),
}

impl Delivery {
    fn is_answer(&self) -> bool {
        matches!(self, Self::Answered(_) | Self::Rejected(_))
    }
}

impl Upstream {
    /// Sends a side effect, at most once.
    ///
    /// If the call had to wait for a connection, `recheck` is awaited and may cancel it, for
    /// example because of a freeze during the wait. The permit's lease is checked last: while this
    /// process was paused, the lease may have expired and the call may have been settled elsewhere.
    pub async fn execute(
        self: &Arc<Self>,
        outgoing: Outgoing,
        permit: SendPermit,
        recheck: impl Future<Output = Option<NotSent>>,
    ) -> Delivery {
        if !self
            .breakers
            .lock()
            .side_effects
            .allows_call(self.clock.now())
        {
            return Delivery::NotSent(NotSent::CircuitOpen);
        }
        let mut connecting = pin!(timeout(CONNECTION_WAIT, self.checked_session()));
        let at_once = connecting.as_mut().now_or_never();
        let has_waited = at_once.is_none();
        let Ok(Some(session)) = (match at_once {
            Some(session) => session,
            None => connecting.await,
        }) else {
            return self.update_breakers(Delivery::NotSent(NotSent::NotConnected), true);
        };
        if has_waited && let Some(cause) = recheck.await {
            return Delivery::NotSent(cause);
        }
        if !permit.covers(self.clock.now(), self.settings.timeout) {
            return Delivery::NotSent(NotSent::LeaseTooShort);
        }
        let sending = self.clone().send(
            session.clone(),
            outgoing,
            self.settings.timeout + LATE_ANSWER_WAIT,
        );
        let mut answer = Box::pin(session.in_flight.track_future(sending));
        let delivery = timeout(self.settings.timeout, &mut answer).await;
        let delivery = delivery.unwrap_or_else(|_| {
            // It may still be connecting. If nothing drove it meanwhile, it would be sent whenever
            // its answer was next awaited, which may be after the lease.
            let late = AbortOnDropHandle::new(tokio::spawn(answer));
            let lost = |_| Delivery::Lost(Lost::TimedOut);
            Delivery::Overdue(late.unwrap_or_else(lost).boxed())
        });
        self.update_breakers(delivery, true)
    }

    /// Sends a read within `deadline`. If `may_repeat`, the read is retried when its connection
    /// fails.
    pub async fn read(
        self: &Arc<Self>,
        outgoing: Outgoing,
        deadline: Duration,
        may_repeat: bool,
    ) -> Delivery {
        if !self.breakers.lock().reads.allows_call(self.clock.now()) {
            return Delivery::NotSent(NotSent::CircuitOpen);
        }
        let delivery = self.send_read(outgoing, deadline, may_repeat).await;
        // Any reader can ask for something slow or too large. That must not stop others' payments.
        let is_unreachable = matches!(delivery, Delivery::NotSent(_));
        self.update_breakers(delivery, is_unreachable)
    }

    /// Sends a read that the gateway itself needs, such as a status check. It ignores an open
    /// circuit, and a lost response does not count as a failure.
    pub async fn read_internal(
        self: &Arc<Self>,
        outgoing: Outgoing,
        deadline: Duration,
    ) -> Delivery {
        match self.send_read(outgoing, deadline, true).await {
            lost @ Delivery::Lost(_) => lost,
            delivery => self.update_breakers(delivery, true),
        }
    }

    async fn send_read(
        self: &Arc<Self>,
        outgoing: Outgoing,
        deadline: Duration,
        may_repeat: bool,
    ) -> Delivery {
        let ends_at = Instant::now() + deadline;
        let mut delivery = Delivery::NotSent(NotSent::NotConnected);
        for _ in 0..READ_ATTEMPTS {
            let Ok(Some(session)) = timeout_at(ends_at, self.session()).await else {
                break;
            };
            let left = ends_at.saturating_duration_since(Instant::now());
            delivery = Box::pin(self.clone().send(session.clone(), outgoing.clone(), left)).await;
            let is_safe_to_repeat = may_repeat || matches!(delivery, Delivery::NotSent(_));
            if delivery.is_answer() || session.is_usable() || !is_safe_to_repeat {
                break;
            }
        }
        delivery
    }

    fn update_breakers(&self, delivery: Delivery, concerns_side_effects: bool) -> Delivery {
        let now = self.clock.now();
        let mut breakers = self.breakers.lock();
        let before = breakers.tripped();
        if delivery.is_answer() {
            *breakers = Default::default();
        } else {
            breakers.reads.record_failure(now);
            if concerns_side_effects {
                breakers.side_effects.record_failure(now);
            }
        }
        let (reads, side_effects) = breakers.tripped();
        drop(breakers);
        if (reads, side_effects) != before {
            let upstream = &self.settings.name;
            if reads || side_effects {
                tracing::warn!(upstream, reads, side_effects, "circuit breaker opened");
            } else {
                tracing::info!(upstream, "circuit breaker closed");
            }
        }
        delivery
    }

    async fn checked_session(&self) -> Option<Arc<Session>> {
        for _ in 0..2 {
            let session = self.session().await?;
            if session.session_is_alive().await {
                return Some(session);
            }
            session.broken.cancel();
        }
        None
    }

    async fn send(
        self: Arc<Self>,
        session: Arc<Session>,
        outgoing: Outgoing,
        time_limit: Duration,
    ) -> Delivery {
        let Outgoing {
            mut request,
            definition,
            capabilities,
            progress,
        } = outgoing;
        let mut schema = None;
        if let ClientRequest::CallToolRequest(call) = &mut request {
            schema = session.schema_of(&call.params.name, &definition);
            if schema.is_none() {
                return Delivery::NotSent(NotSent::ToolChanged);
            }
            if let Some(arguments) = &mut call.params.arguments {
                self.settings.fill_callback(&call.params.name, arguments);
            }
        }
        let (call, caller, schema) = match (request, &session.tool_caller, schema) {
            (ClientRequest::CallToolRequest(call), Some(caller), Some(schema)) => {
                (call, caller, schema)
            }
            (request, ..) => {
                let sending =
                    self.send_through_rmcp(&session, request, capabilities, progress, time_limit);
                return Box::pin(sending).await;
            }
        };
        let id = caller.next_id();
        let calling = caller.call(&id, call.params, &schema, capabilities, progress);
        match timeout(time_limit, calling).await {
            Ok(Ok(Ok(result))) => Delivery::Answered(result),
            Ok(Ok(Err(error))) => Delivery::Rejected(error),
            Ok(Err(Failure::Posting(error))) => {
                session.broken.cancel();
                self.failed(&cause::of_transport(&error), http::precedes_sending(&error))
            }
            Ok(Err(Failure::Reading(error))) => {
                // An answer that is too large says nothing against the connection.
                if !matches!(error, HttpError::ResponseBodyTooLarge { .. }) {
                    session.broken.cancel();
                }
                self.failed(&cause::of_transport(&error), false)
            }
            Err(_) => {
                session.cancel_request(id);
                Delivery::Lost(Lost::TimedOut)
            }
        }
    }

    async fn send_through_rmcp(
        &self,
        session: &Session,
        mut request: ClientRequest,
        capabilities: Option<ClientCapabilities>,
        progress: Option<ProgressSink>,
        time_limit: Duration,
    ) -> Delivery {
        let mut options = PeerRequestOptions::with_timeout(time_limit);
        if let Some(capabilities) = capabilities.filter(|_| session.is_modern()) {
            options
                .meta
                .insert(RequestMetaObject::new())
                .set_client_capabilities(capabilities);
        }
        if let Some(sink) = progress {
            request.extensions_mut().insert(sink);
        }
        // rmcp's `call_tool` would send again when asked for input. This sends once.
        let Ok(pending) = session
            .peer()
            .send_request_with_option(request, options)
            .await
        else {
            return Delivery::NotSent(NotSent::ConnectionClosed);
        };
        match pending.await_response().await {
            Ok(result) => Delivery::Answered(Box::new(result)),
            Err(ServiceError::McpError(error)) => Delivery::Rejected(error),
            Err(ServiceError::Timeout { .. }) => Delivery::Lost(Lost::TimedOut),
            Err(error) => {
                if matches!(
                    error,
                    ServiceError::TransportSend(_) | ServiceError::TransportClosed
                ) {
                    session.broken.cancel();
                }
                self.failed(&cause::of_request(&error), http::was_never_sent(&error))
            }
        }
    }

    fn failed(&self, cause: &str, was_never_sent: bool) -> Delivery {
        let cause = self.redactor().text(cause);
        if was_never_sent {
            Delivery::NotSent(NotSent::Transport(cause))
        } else {
            Delivery::Lost(Lost::Transport(cause))
        }
    }
}
