//! One live MCP connection to an upstream, and the tools that it lists.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{anyhow, bail};
use parking_lot::Mutex;
use rmcp::model::{ClientCapabilities, ClientConfig, ClientRequest, Implementation, ProtocolVersion, Tool};
use rmcp::service::{ClientCacheConfig, ClientLifecycleMode, ClientServiceExt, NotificationContext, RunningService};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ClientHandler, Peer, RoleClient};
use secrecy::ExposeSecret;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::process::Process;
use super::{Endpoint, MAX_REPLY_BYTES, UpstreamSettings, http};
use crate::digest::digest;

const MAX_LIST_PAGES: usize = 100;

/// An upstream's tools by name.
pub type Listing = BTreeMap<String, Tool>;

/// Changes with anything that a client or a model would see, but not with the order of keys.
pub fn definition_digest(tool: &Tool) -> String {
    digest([serde_json::json!(tool).to_string()])[..16].to_owned()
}

pub(super) struct Link {
    service: RunningService<RoleClient, Listener>,
    has_session: Arc<AtomicBool>,
    /// The digest of each tool's definition, as last listed.
    definitions: Mutex<BTreeMap<String, String>>,
    /// Cancelled by whoever finds that this connection no longer works.
    pub broken: CancellationToken,
}

#[derive(Default)]
struct Listener {
    list_changed: Notify,
}

impl ClientHandler for Listener {
    fn get_info(&self) -> ClientConfig {
        ClientConfig::new(ClientCapabilities::default(), Implementation::new("lango", env!("CARGO_PKG_VERSION")))
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.list_changed.notify_one();
    }
}

impl Link {
    /// A process that this starts is left in `process`, even if connecting fails or is dropped.
    pub async fn open(settings: &UpstreamSettings, process: &mut Option<Process>) -> anyhow::Result<Self> {
        let has_session = Arc::<AtomicBool>::default();
        let service = match &settings.endpoint {
            Endpoint::Stdio(program) => {
                let (started, output, input) = Process::spawn(&settings.name, program, &settings.redactor)?;
                *process = Some(started);
                greet(AsyncRwTransport::new_client(output, input).with_max_line_length(MAX_REPLY_BYTES)).await?
            }
            Endpoint::Http { url, headers, .. } => {
                greet(http::transport(url.expose_secret(), headers, has_session.clone())?).await?
            }
        };
        // rmcp's cache would hide a changed list, and serves stale ones after errors.
        service.set_response_cache_config(ClientCacheConfig::disabled()).await;
        Ok(Self { service, has_session, definitions: Mutex::default(), broken: CancellationToken::new() })
    }

    pub fn peer(&self) -> &Peer<RoleClient> {
        self.service.peer()
    }

    pub async fn list(&self) -> anyhow::Result<Listing> {
        let tools = self.peer().list_all_tools_with_max_pages(MAX_LIST_PAGES).await;
        let mut listing = Listing::new();
        for tool in tools.map_err(|error| anyhow!("cannot list its tools: {}", http::cause(&error)))?.items {
            if let Some(twice) = listing.insert(tool.name.to_string(), tool) {
                bail!("it lists the tool {:?} twice", twice.name);
            }
        }
        *self.definitions.lock() = listing.iter().map(|(name, tool)| (name.clone(), definition_digest(tool))).collect();
        Ok(listing)
    }

    pub fn serves(&self, tool: &str, definition: &str) -> bool {
        self.definitions.lock().get(tool).is_some_and(|live| live == definition)
    }

    pub async fn list_changed(&self) {
        self.service.service().list_changed.notified().await;
    }

    pub fn is_usable(&self) -> bool {
        !self.broken.is_cancelled() && !self.peer().is_transport_closed()
    }

    /// A server that has restarted answers 404 to its old sessions, but a 404 does not prove
    /// that a payment was not executed. So the session is tried first, with something harmless.
    pub async fn session_is_alive(&self) -> bool {
        !self.has_session.load(Ordering::Relaxed)
            || matches!(
                self.peer().send_request(ClientRequest::PingRequest(Default::default())).await,
                Ok(_)
                    | Err(rmcp::ServiceError::McpError(rmcp::ErrorData {
                        code: rmcp::model::ErrorCode::METHOD_NOT_FOUND,
                        ..
                    }))
            )
    }

    pub fn close(&self) {
        self.service.cancellation_token().cancel();
    }
}

async fn greet(
    transport: impl Transport<RoleClient> + 'static,
) -> anyhow::Result<RunningService<RoleClient, Listener>> {
    let lifecycle = ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        legacy_version: Some(ProtocolVersion::V_2025_11_25),
    };
    let service = Listener::default().serve_with_lifecycle(transport, lifecycle).await;
    service.map_err(|error| anyhow!("no MCP handshake: {}", http::cause(&error)))
}
