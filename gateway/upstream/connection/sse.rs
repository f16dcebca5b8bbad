//! The HTTP+SSE transport of protocol 2024-11-05: one long GET carries every message from the
//! server, and its first event names the URL to which the client posts.
//!
//! A stream that ends is never resumed, and nothing is posted twice. The calls that it leaves
//! unanswered are lost, and the supervisor makes a new connection.
//!
//! Request ids get a random prefix for each connection. Some bridges put all their clients on one
//! stdio server, and send each response to every stream. With rmcp's ids, which count from zero, a
//! late answer to a dropped stream or to another node would pass for the outcome of another payment.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use serde_json::{Value, json};
use sse_stream::Sse;
use url::Url;

use super::http::{Client, Events, HttpError};
use super::observed_transport::ConnectionEvents;
use crate::base::secret;

/// A server sends its `endpoint` event as the stream opens.
const ENDPOINT_WAIT: Duration = Duration::from_secs(5);

pub(super) enum OpenError {
    Http(HttpError),
    NoEndpoint,
    /// The origin that the server asked to be posted to, which would be sent its credentials.
    ForeignEndpoint(String),
}

pub(super) struct SseTransport {
    client: Client,
    endpoint: Arc<Url>,
    stream: Events,
    id_prefix: String,
    events: Arc<ConnectionEvents>,
}

pub(super) fn is_endpoint(event: &Sse) -> bool {
    event.event.as_deref() == Some("endpoint")
}

impl SseTransport {
    pub async fn open(client: &Client, events: Arc<ConnectionEvents>) -> Result<Self, OpenError> {
        let opening = async {
            let mut stream = client.open_stream().await.map_err(OpenError::Http)?;
            while let Some(Ok(event)) = stream.next().await {
                if is_endpoint(&event) {
                    return Ok((stream, event.data.unwrap_or_default()));
                }
            }
            Err(OpenError::NoEndpoint)
        };
        let opened = tokio::time::timeout(ENDPOINT_WAIT, opening).await;
        let (stream, endpoint) = opened.map_err(|_| OpenError::NoEndpoint)??;
        let endpoint = client
            .url
            .join(endpoint.trim())
            .map_err(|_| OpenError::NoEndpoint)?;
        if endpoint.origin() != client.url.origin() {
            return Err(OpenError::ForeignEndpoint(
                endpoint.origin().ascii_serialization(),
            ));
        }
        // The ping before each payment then shows that the stream still carries answers.
        client.has_session.store(true, Ordering::Relaxed);
        Ok(Self {
            client: client.clone(),
            endpoint: Arc::new(endpoint),
            stream,
            id_prefix: format!("{}-", hex::encode(secret::random::<8>())),
            events,
        })
    }

    fn encode(&self, message: &ClientJsonRpcMessage) -> Value {
        let ids: &[&str] = match message {
            JsonRpcMessage::Request(_) => &["/id", "/params/_meta/progressToken"],
            JsonRpcMessage::Notification(_) => &["/params/requestId"],
            JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_) => &[],
        };
        let mut encoded = json!(message);
        for pointer in ids {
            if let Some(id) = encoded.pointer_mut(pointer) {
                *id = format!("{}{id}", self.id_prefix).into();
            }
        }
        encoded
    }

    /// `None` for what is no MCP message, or is about another connection's request.
    fn decode(&self, event: &Sse) -> Option<ServerJsonRpcMessage> {
        if !matches!(event.event.as_deref(), None | Some("" | "message")) {
            return None;
        }
        let mut message: Value = serde_json::from_str(event.data.as_deref()?).ok()?;
        let pointer = match message["method"].as_str() {
            None => Some("/id"),
            Some("notifications/progress") => Some("/params/progressToken"),
            Some(_) => None,
        };
        if let Some(pointer) = pointer {
            let id = message.pointer_mut(pointer)?;
            *id = serde_json::from_str(id.as_str()?.strip_prefix(&self.id_prefix)?).ok()?;
        }
        // From text, as on the other transports, so that numbers keep their exact digits.
        serde_json::from_str(&message.to_string()).ok()
    }
}

impl Transport<RoleClient> for SseTransport {
    type Error = HttpError;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), HttpError>> + Send + 'static {
        let (client, endpoint) = (self.client.clone(), self.endpoint.clone());
        let message = self.encode(&message);
        async move { client.post(&endpoint, &message).await }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        while let Some(Ok(event)) = self.stream.next().await {
            if let Some(message) = self.decode(&event) {
                return Some(message);
            }
        }
        // The listing fails, so the supervisor reconnects before a call has to find out.
        self.events.relist.notify_one();
        None
    }

    async fn close(&mut self) -> Result<(), HttpError> {
        self.stream = stream::empty().boxed();
        Ok(())
    }
}
