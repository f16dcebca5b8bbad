//! One live MCP connection to an upstream.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::{
    ClientRequest, ErrorCode, ProtocolVersion, Request, SubscribeRequestParams, SubscriptionFilter,
};
use rmcp::service::ClientCacheConfig;
use rmcp::{Peer, RoleClient, ServiceError};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::credentials::Credentials;
use super::inventory::{Inventory, definition_digest};
use super::observed_transport::ConnectionEvents;
use super::process::Process;
use super::{Endpoint, Upstream, handshake, http};

const LISTEN_AGAIN_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Session {
    service: handshake::Service,
    credentials: Option<Arc<Credentials>>,
    pub events: Arc<ConnectionEvents>,
    has_session: Arc<AtomicBool>,
    /// The digest of each tool's definition, as last listed.
    definitions: Mutex<BTreeMap<String, String>>,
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
        let (service, has_session) = match &settings.endpoint {
            Endpoint::Stdio(program) => {
                let service = handshake::over_stdio(upstream, program, &events, process).await?;
                (service, Arc::default())
            }
            Endpoint::Http(endpoint) => {
                let client =
                    http::Client::new(endpoint, &settings.proxy, upstream.credentials.clone())?;
                let service = handshake::over_http(upstream, endpoint, &client, &events).await?;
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
        let definitions = inventory
            .tools
            .iter()
            .map(|(name, tool)| (name.clone(), definition_digest(tool)));
        *self.definitions.lock() = definitions.collect();
        Ok(inventory)
    }

    pub fn serves(&self, tool: &str, definition: &str) -> bool {
        self.definitions
            .lock()
            .get(tool)
            .is_some_and(|live| live == definition)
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

    pub fn close(&self) {
        self.service.cancellation_token().cancel();
    }
}
