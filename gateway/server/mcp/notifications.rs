//! List-changed and resource-updated notifications: over `subscriptions/listen`, or over the GET
//! stream for clients older than 2026-07-28.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http::{HeaderMap, StatusCode, header};
use parking_lot::Mutex;
use rmcp::ErrorData;
use rmcp::model::{
    ProtocolVersion, ResourceUpdatedNotification, ResourceUpdatedNotificationParam,
    ServerJsonRpcMessage, ServerNotification,
};
use rmcp::service::SubscriptionContext;
use tokio::sync::broadcast;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{Instant, timeout_at};

use super::exchange::Exchange;
use super::handler::Shared;
use crate::base::clock::Clock;
use crate::base::current::Current;
use crate::identity::access;
use crate::ledger::Refusal;
use crate::model::caller::{Caller, Identity};
use crate::model::reason::{Code, Reason};
use crate::model::scope;
use crate::pipeline::{AgentLimits, AgentPermit, Limiter, missing_scope};
use crate::server::App;
use crate::upstream::connection::ChangeNotification;

const MAX_SUBSCRIPTIONS_PER_AGENT: usize = 128;
/// Also how soon a client that has silently gone is noticed.
pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// The resource subscriptions of older clients, which subscribe in one request and listen on
/// another. Lango keeps no MCP sessions, so subscriptions are keyed by agent.
pub(super) struct Subscribers {
    uris: Mutex<HashMap<Identity, BTreeSet<String>>>,
    streams: Arc<Limiter>,
}

impl Subscribers {
    pub fn new(clock: Clock) -> Self {
        Self {
            uris: Mutex::default(),
            streams: Arc::new(Limiter::new(AgentLimits::default(), clock)),
        }
    }

    pub fn remove(&self, agent: &Identity, uri: &str) {
        self.uris.lock().get_mut(agent).map(|uris| uris.remove(uri));
    }

    fn of(&self, agent: &Identity) -> Vec<String> {
        self.uris
            .lock()
            .get(agent)
            .into_iter()
            .flatten()
            .cloned()
            .collect()
    }
}

/// One client's subscription to catalog changes. It ends when the token expires or is revoked, or
/// when the gateway stops.
struct Listener {
    /// Not one configuration, which would keep its upstreams connected for as long as the stream.
    app: Current<App>,
    caller: Caller,
    changes: broadcast::Receiver<ChangeNotification>,
    ends_at: Instant,
    _permit: AgentPermit,
}

impl Listener {
    fn new(handler: &super::handler::Handler, caller: &Caller) -> Result<Self, Reason> {
        let app = handler.app.get();
        let now = app.ledger.clock.now();
        let expiry = caller
            .claims
            .get("exp")
            .and_then(|exp| exp.as_f64())
            .unwrap_or_default() as i64;
        let seconds_left = expiry
            .saturating_sub(now.as_second())
            .clamp(0, 24 * 3600)
            .unsigned_abs();
        Ok(Self {
            _permit: handler.subscribers.streams.enter(&caller.id)?,
            caller: caller.clone(),
            changes: app.pipeline.registry.changes(),
            ends_at: Instant::now() + Duration::from_secs(seconds_left),
            app: handler.app.clone(),
        })
    }

    /// Waits for the next change, and returns the notifications for a client subscribed to `uris`.
    /// `None` ends the stream.
    async fn next(
        &mut self,
        uris: impl FnOnce() -> Vec<String>,
    ) -> Option<Vec<ServerNotification>> {
        let stopping = self.app.get().tasks.stopping.clone();
        let received = stopping.run_until_cancelled(timeout_at(self.ends_at, self.changes.recv()));
        let tools = || ServerNotification::ToolListChangedNotification(Default::default());
        let prompts = || ServerNotification::PromptListChangedNotification(Default::default());
        let resources = || ServerNotification::ResourceListChangedNotification(Default::default());
        let updated = |uri| {
            ServerNotification::ResourceUpdatedNotification(ResourceUpdatedNotification::new(
                ResourceUpdatedNotificationParam::new(uri),
            ))
        };
        let changes = received.await?.ok()?;
        let app = self.app.get();
        if !access::is_still_granted(&app.identity, &self.caller)
            .await
            .ok()?
        {
            return None;
        }
        Some(match changes {
            Ok(ChangeNotification::Tools) => vec![tools()],
            Ok(ChangeNotification::Prompts) => vec![prompts()],
            Ok(ChangeNotification::Resources) => vec![resources()],
            Ok(ChangeNotification::Updated { upstream, uri }) => {
                let catalog = app.pipeline.registry.catalog();
                let is_updated = |subscribed: &String| {
                    let found = catalog.resource_catalog.resource(subscribed);
                    found.is_ok_and(|(listing, upstream_uri)| {
                        listing.upstream.settings.name == upstream && upstream_uri == uri
                    })
                };
                uris().into_iter().filter(is_updated).map(updated).collect()
            }
            // The receiver missed some changes, so report everything as changed.
            Err(RecvError::Lagged(_)) => [tools(), prompts(), resources()]
                .into_iter()
                .chain(uris().into_iter().map(updated))
                .collect(),
            Err(RecvError::Closed) => return None,
        })
    }
}

impl Exchange<'_> {
    /// `subscriptions/listen`.
    pub async fn listen(self, subscription: &SubscriptionContext) -> Result<(), ErrorData> {
        let uris = subscription
            .accepted()
            .resource_subscriptions
            .clone()
            .unwrap_or_default();
        let opened = async {
            let listener = Listener::new(self.handler, self.caller)?;
            self.watch(&uris, 0).await.map(|()| listener)
        };
        let mut listener = self.serve_own("subscriptions/listen", opened).await?;
        // The stream may outlast this configuration.
        drop(self);
        loop {
            let changes = tokio::select! {
                changes = listener.next(|| uris.clone()) => changes,
                () = subscription.cancelled() => None,
            };
            let Some(notifications) = changes else {
                return Ok(());
            };
            for notification in notifications {
                // The sink refuses the kinds that this client did not ask for.
                let _ = subscription.sink().send(notification).await;
            }
        }
    }

    /// `resources/subscribe`.
    pub async fn subscribe(self, uri: String) -> Result<(), ErrorData> {
        let (subscribers, agent) = (&self.handler.subscribers, &self.caller.id);
        let others = subscribers
            .of(agent)
            .iter()
            .filter(|other| **other != uri)
            .count();
        self.serve_own(
            "resources/subscribe",
            self.watch(std::slice::from_ref(&uri), others),
        )
        .await?;
        subscribers
            .uris
            .lock()
            .entry(agent.clone())
            .or_default()
            .insert(uri);
        Ok(())
    }

    async fn watch(&self, uris: &[String], already: usize) -> Result<(), Refusal> {
        let too_many = || Code::RateLimited.because("Too many resources are subscribed to.");
        for uri in uris {
            if let Some(refusal) = missing_scope(self.caller, scope::STATUS) {
                return Err(refusal);
            }
            self.app().pipeline.registry.settled().await;
            let catalog = self.app().pipeline.registry.catalog();
            let (listing, upstream_uri) = catalog.resource_catalog.resource(uri)?;
            if already + uris.len() > MAX_SUBSCRIPTIONS_PER_AGENT
                || uri.len() > 2048
                || !listing.upstream.watch(upstream_uri)
            {
                return Err(too_many().into());
            }
        }
        Ok(())
    }
}

/// Whether a GET with these headers is an older client's request for the event stream.
pub(super) fn is_stream_request(headers: &HeaderMap) -> bool {
    let header = |name| {
        headers
            .get(name)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
    };
    header("mcp-protocol-version") < ProtocolVersion::V_2026_07_28.as_str()
        && header("accept").contains("text/event-stream")
}

/// The event stream that older clients open with GET.
pub(super) fn stream(handler: Shared, caller: Arc<Caller>) -> Response {
    // In MCP, 405 tells a client to continue without a stream.
    let Ok(listener) = Listener::new(&handler, &caller) else {
        return StatusCode::METHOD_NOT_ALLOWED.into_response();
    };
    let batches = stream::unfold(
        (listener, handler, caller),
        async |(mut listener, handler, caller)| {
            let notifications = listener.next(|| handler.subscribers.of(&caller.id)).await?;
            Some((stream::iter(notifications), (listener, handler, caller)))
        },
    );
    let events = batches
        .flatten()
        .map(|sent| Event::default().json_data(ServerJsonRpcMessage::notification(sent)));
    // Some clients and proxies pass on no headers until the body has begun.
    let events = stream::iter([Ok(Event::DEFAULT_KEEP_ALIVE)]).chain(events);
    (
        [(header::CACHE_CONTROL, "no-store")],
        Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE)),
    )
        .into_response()
}
