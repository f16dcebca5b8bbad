//! Finds the protocol era and the transport that an upstream speaks.
//!
//! The first attempt probes with `server/discover`, as the specification says. Older servers may
//! crash, hang or answer nonsense at a method that they do not know. So if that attempt fails, each
//! other handshake gets a turn, on a new connection or in a new process. No call is sent on any.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use http::header;
use rmcp::RoleClient;
use rmcp::model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::time::timeout;

use super::http::{Client, HttpError, precedes_sending, status_of};
use super::late_discovery::LateDiscovery;
use super::observed_transport::{ConnectionEvents, ObservedTransport};
use super::process::Process;
use super::sse::{OpenError, SseTransport};
use super::{Authorization, HttpEndpoint, MAX_REPLY_BYTES, Program, Upstream, cause};
use crate::base::outbound;

/// Over HTTP a new connection is cheap, so an unanswered probe is given up early.
const HTTP_PROBE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) type Service = RunningService<RoleClient, ClientConfig>;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Handshake {
    /// `server/discover`, and then `initialize` if that is refused or unanswered.
    #[default]
    Probe,
    Initialize,
    Discover,
}

enum Failure {
    TimedOut(Duration),
    Mcp(Box<ClientInitializeError>),
}

impl Failure {
    /// The error of the last request that was sent.
    fn last(&self) -> Option<&ClientInitializeError> {
        match self {
            Self::TimedOut(_) => None,
            Self::Mcp(error) => match &**error {
                ClientInitializeError::LegacyFallbackFailed { fallback, .. } => Some(fallback),
                error => Some(error),
            },
        }
    }

    fn http_error(&self) -> Option<&HttpError> {
        match self.last()? {
            ClientInitializeError::TransportError { error, .. } => error.error.downcast_ref(),
            _ => None,
        }
    }

    fn is_refusal(&self) -> bool {
        matches!(self.last(), Some(ClientInitializeError::JsonRpcError(_)))
    }

    /// Of the probe's failure and a later one, the one that tells an operator more.
    fn or_later(self, later: Self) -> Self {
        match self.last() {
            Some(ClientInitializeError::NoCompatibleProtocolVersion { .. }) => self,
            _ => later,
        }
    }

    fn cause(&self) -> String {
        match self {
            Self::TimedOut(limit) => {
                format!("no answer within {limit:?}; if it needs longer, raise `start_timeout_ms`")
            }
            Self::Mcp(error) => cause::of_handshake(error),
        }
    }
}

pub(super) fn lango() -> Implementation {
    Implementation::new("lango", env!("CARGO_PKG_VERSION"))
}

fn failed(cause: String) -> anyhow::Error {
    anyhow!("no MCP handshake: {cause}")
}

/// A process that this starts is left in `process`, even if connecting fails or is dropped.
pub(super) async fn over_stdio(
    upstream: &Upstream,
    program: &Program,
    events: &Arc<ConnectionEvents>,
    process: &mut Option<Process>,
) -> anyhow::Result<Service> {
    let settings = &upstream.settings;
    // A restart is slow, so begin with the handshake that worked last.
    let mut handshake = std::mem::take(&mut *upstream.handshake.lock());
    let mut earlier: Option<Failure> = None;
    loop {
        if let Some(previous) = process.take() {
            previous.stop().await;
        }
        let (started, output, input) = Process::spawn(&settings.name, program, &settings.redactor)?;
        *process = Some(started);
        let pipes =
            AsyncRwTransport::new_client(output, input).with_max_line_length(MAX_REPLY_BYTES);
        let failure = match attempt(
            LateDiscovery::new(pipes),
            handshake,
            events,
            settings.start_timeout,
        )
        .await
        {
            Ok(service) => {
                *upstream.handshake.lock() = handshake;
                return Ok(service);
            }
            Err(failure) => failure,
        };
        let next = match handshake {
            _ if events.answered_twice.is_cancelled() => None,
            Handshake::Probe => Some(Handshake::Initialize),
            Handshake::Initialize if failure.is_refusal() => Some(Handshake::Discover),
            Handshake::Initialize | Handshake::Discover => None,
        };
        let failure = match earlier {
            Some(earlier) if handshake == Handshake::Discover => earlier,
            Some(earlier) => earlier.or_later(failure),
            None => failure,
        };
        handshake = next.ok_or_else(|| failed(failure.cause()))?;
        earlier = Some(failure);
    }
}

#[derive(PartialEq)]
pub(super) enum HttpTransport {
    Streamable,
    Sse,
}

pub(super) async fn over_http(
    upstream: &Upstream,
    endpoint: &HttpEndpoint,
    client: &Client,
    events: &Arc<ConnectionEvents>,
) -> anyhow::Result<(Service, HttpTransport)> {
    let settings = &upstream.settings;
    let limit = settings.start_timeout;
    let streamable =
        |handshake, limit| attempt(client.streamable_transport(), handshake, events, limit);

    let probe = match streamable(Handshake::Probe, limit.min(HTTP_PROBE_TIMEOUT)).await {
        Ok(service) => return Ok((service, HttpTransport::Streamable)),
        Err(failure) => failure,
    };
    if let Some(error) = probe.http_error().filter(|error| precedes_sending(error)) {
        let may_need_proxy = matches!(error, HttpError::Client(_))
            && settings.proxy.url().is_none()
            && !outbound::is_loopback(&client.url);
        let advice = if may_need_proxy {
            "; if it is reached through a proxy, set `proxy`"
        } else {
            ""
        };
        return Err(failed(probe.cause() + advice));
    }
    let initialize = match streamable(Handshake::Initialize, limit).await {
        Ok(service) => return Ok((service, HttpTransport::Streamable)),
        Err(failure @ Failure::TimedOut(_)) => return Err(failed(failure.cause())),
        Err(failure) => failure,
    };
    if matches!(probe, Failure::TimedOut(_))
        && initialize.is_refusal()
        && let Ok(service) = streamable(Handshake::Discover, limit).await
    {
        return Ok((service, HttpTransport::Streamable));
    }
    let failure = probe.or_later(initialize);

    let (status, cause) = match SseTransport::open(client, events.clone()).await {
        Ok(transport) => {
            let connected = attempt(transport, Handshake::Initialize, events, limit).await;
            let service = connected.map_err(|failure| failed(failure.cause()))?;
            return Ok((service, HttpTransport::Sse));
        }
        Err(OpenError::ForeignEndpoint(origin)) => {
            return Err(failed(format!(
                "its event stream says to post to another origin; if you trust that one, set its `url` to {origin}{}",
                client.url.path()
            )));
        }
        Err(OpenError::Http(error)) if status_of(&error) == Some(401) => {
            (Some(401), cause::of_status(401))
        }
        Err(OpenError::Http(_) | OpenError::NoEndpoint) => {
            (failure.http_error().and_then(status_of), failure.cause())
        }
    };
    Err(failed(match status {
        Some(401) if matches!(endpoint.authorization, Authorization::Login(_)) => {
            format!("{cause}, or run `lango upstreams login {}`", settings.name)
        }
        Some(300..=399 | 404 | 405) => redirect_advice(client).await.unwrap_or(cause),
        _ => cause,
    }))
}

/// Other clients follow a redirect. Lango does not, since that would send a payment twice, so it
/// names the URL to use. The query is left out, because it may hold a credential.
async fn redirect_advice(client: &Client) -> Option<String> {
    let target = client
        .url
        .join(&client.probe_for(header::LOCATION).await?)
        .ok()?;
    Some(format!(
        "it redirects, and no redirect is followed; if you trust the address, set its `url` to {}{}",
        target.origin().ascii_serialization(),
        target.path()
    ))
}

async fn attempt(
    transport: impl Transport<RoleClient> + 'static,
    handshake: Handshake,
    events: &Arc<ConnectionEvents>,
    limit: Duration,
) -> Result<Service, Failure> {
    let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
    let lifecycle = match handshake {
        Handshake::Probe => ClientLifecycleMode::Auto {
            preferred_versions,
            legacy_version: None,
        },
        Handshake::Initialize => ClientLifecycleMode::Initialize,
        Handshake::Discover => ClientLifecycleMode::Discover { preferred_versions },
    };
    let mut lango = ClientConfig::new(ClientCapabilities::default(), lango());
    // The version that `initialize` asks for.
    lango.protocol_version = ProtocolVersion::V_2025_11_25;
    let connecting =
        lango.serve_with_lifecycle(ObservedTransport::new(transport, events.clone()), lifecycle);
    match timeout(limit, Box::pin(connecting)).await {
        Ok(connected) => connected.map_err(|error| Failure::Mcp(Box::new(error))),
        Err(_) => Err(Failure::TimedOut(limit)),
    }
}
