//! One live MCP connection to an upstream.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::{
    CancelledNotificationParam, ClientRequest, ErrorCode, JsonObject, ProtocolVersion, Request,
    RequestId, SubscribeRequestParams, SubscriptionFilter,
};
use rmcp::service::ClientCacheConfig;
use rmcp::{Peer, RoleClient, ServiceError};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::credentials::Credentials;
use super::handshake::HttpTransport;
use super::inventory::{Inventory, definition_digest};
use super::observed_transport::ConnectionEvents;
use super::process::Process;
use super::tool_call::ToolCaller;
use super::{Endpoint, Upstream, handshake, http};

const LISTEN_AGAIN_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Session {
    service: handshake::Service,
    credentials: Option<Arc<Credentials>>,
    pub events: Arc<ConnectionEvents>,
    has_session: Arc<AtomicBool>,
    /// Sends the tool calls of a Streamable HTTP session. rmcp sends those of other transports.
    pub tool_caller: Option<Arc<ToolCaller>>,
    /// The digest and the input schema of each tool, as last listed.
    definitions: Mutex<BTreeMap<String, (String, Arc<JsonObject>)>>,
    /// Cancelled by whoever finds that this connection no longer works.
    pub broken: CancellationToken,
    /// Side effects whose answers are still awaited.
    pub in_flight: TaskTracker,
}

impl Session {
    /// A process that this starts is left in `process`, even if connecting fails or is dropped.
    pub async fn open(
        upstream: &Upstream,
        events: Arc<ConnectionEvents>,
        process: &mut Option<Process>,
    ) -> anyhow::Result<Self> {
        let settings = &upstream.settings;
        let mut tool_caller = None;
        let (service, has_session) = match &settings.endpoint {
            Endpoint::Stdio(program) => {
                let service = handshake::over_stdio(upstream, program, &events, process).await?;
                (service, Arc::default())
            }
            Endpoint::Http(endpoint) => {
                let client =
                    http::Client::new(endpoint, &settings.proxy, upstream.credentials.clone())?;
                let (service, transport) =
                    handshake::over_http(upstream, endpoint, &client, &events).await?;
                if transport == HttpTransport::Streamable
                    && let Some(server) = service.peer().peer_info()
                {
                    let version = server.protocol_version.clone();
                    let caller = ToolCaller::new(client.clone(), version, events.clone())?;
                    tool_caller = Some(Arc::new(caller));
                }
                (service, client.has_session)
            }
        };
        // rmcp's cache would hide a changed list, and serves stale ones after errors.
        service
            .set_response_cache_config(ClientCacheConfig::disabled())
            .await;
        Ok(Self {
            service,
            credentials: upstream.credentials.clone(),
            events,
            has_session,
            tool_caller,
            definitions: Mutex::default(),
            broken: CancellationToken::new(),
            in_flight: TaskTracker::new(),
        })
    }

    pub fn peer(&self) -> &Peer<RoleClient> {
        self.service.peer()
    }

    /// Whether it speaks the stateless protocol, in which each request states its own capabilities.
    pub fn is_modern(&self) -> bool {
        self.peer()
            .peer_info()
            .is_some_and(|info| info.protocol_version == ProtocolVersion::V_2026_07_28)
    }

    pub async fn list(&self) -> anyhow::Result<Inventory> {
        let inventory = Inventory::take(self.peer()).await?;
        let definitions = inventory.tools.iter().map(|(name, tool)| {
            (
                name.clone(),
                (definition_digest(tool), tool.input_schema.clone()),
            )
        });
        *self.definitions.lock() = definitions.collect();
        Ok(inventory)
    }

    /// The tool's input schema, unless the tool is no longer the one with this definition.
    pub fn schema_of(&self, tool: &str, definition: &str) -> Option<Arc<JsonObject>> {
        let definitions = self.definitions.lock();
        let (live, schema) = definitions.get(tool)?;
        (live == definition).then(|| schema.clone())
    }

    pub fn is_usable(&self) -> bool {
        !self.broken.is_cancelled()
            && !self.events.answered_twice.is_cancelled()
            && !self.peer().is_transport_closed()
    }

    /// Pings a stateful HTTP session before a payment is sent on it. A restarted server answers 404
    /// to its old sessions, but a 404 on the payment itself would not prove that the payment was
    /// not executed.
    ///
    /// A token that is due is renewed here too, so that the wait for its issuer comes before the
    /// last checks of freezes and of the call's lease.
    pub async fn session_is_alive(&self) -> bool {
        if let Some(credentials) = &self.credentials {
            // Sending reports the failure.
            let _ = credentials.token().await;
        }
        if !self.has_session.load(Ordering::Relaxed) {
            return true;
        }
        match self
            .peer()
            .send_request(ClientRequest::PingRequest(Default::default()))
            .await
        {
            Ok(_) => true,
            Err(error) => {
                matches!(error, ServiceError::McpError(error) if error.code == ErrorCode::METHOD_NOT_FOUND)
            }
        }
    }

    /// Subscribes to list changes and to the `watched` resources. `ObservedTransport` handles the
    /// notifications. The supervisor also polls, for upstreams that send none.
    pub async fn keep_subscribed(
        &self,
        mut watched: watch::Receiver<BTreeSet<String>>,
    ) -> std::convert::Infallible {
        let mut subscribed = BTreeSet::new();
        loop {
            let uris = watched.borrow_and_update().clone();
            if self.is_modern() {
                tokio::select! {
                    () = self.listen(uris) => tokio::time::sleep(LISTEN_AGAIN_AFTER).await,
                    _ = watched.changed() => {}
                }
                continue;
            }
            for uri in uris.difference(&subscribed) {
                let request =
                    ClientRequest::SubscribeRequest(Request::new(SubscribeRequestParams::new(uri)));
                let _ = self.peer().send_request(request).await;
            }
            subscribed = uris;
            let _ = watched.changed().await;
        }
    }

    async fn listen(&self, uris: BTreeSet<String>) {
        let mut wanted = SubscriptionFilter::default();
        wanted.tools_list_changed = Some(true);
        wanted.prompts_list_changed = Some(true);
        wanted.resources_list_changed = Some(true);
        wanted.resource_subscriptions = (!uris.is_empty()).then(|| uris.into_iter().collect());
        match self.peer().listen(wanted).await {
            Ok(mut subscription) => {
                // Whatever changed before the subscription began was not announced.
                self.events.relist.notify_one();
                while let Ok(Some(_)) = subscription.next().await {}
            }
            Err(ServiceError::McpError(_)) => std::future::pending().await,
            Err(_) => {}
        }
    }

    /// Tells the server that nobody awaits the answer. In the stateless protocol, closing the
    /// request's connection has said so already.
    pub fn cancel_request(&self, id: RequestId) {
        if !self.is_modern() {
            let peer = self.peer().clone();
            let cancelled = CancelledNotificationParam::new(Some(id), Some("timeout".to_owned()));
            tokio::spawn(async move { peer.notify_cancelled(cancelled).await });
        }
    }

    pub fn close(&self) {
        self.service.cancellation_token().cancel();
    }
}
