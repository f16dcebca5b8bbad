//! Sends `tools/call` over Streamable HTTP: one POST, from the caller's own task, within the
//! session that rmcp opened.
//!
//! Through rmcp, a call would cross two worker tasks, and its result would be decoded by trying
//! each kind of result in turn. Here the body is parsed once, as the kind that was asked for.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use http::{HeaderValue, StatusCode};
use rmcp::ErrorData;
use rmcp::model::{
    CallToolRequestParams, CallToolResult, ClientCapabilities, ErrorCode, JsonObject,
    ProgressToken, ProtocolVersion, RequestId, ServerJsonRpcMessage, ServerResult,
};
use rmcp::transport::streamable_http_client::HttpStatusError;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use sse_stream::SseStream;

use super::http::{Client, Events, HttpError, precedes_sending, status_of};
use super::observed_transport::ConnectionEvents;
use super::{MAX_REPLY_BYTES, ProgressSink, handshake};
use crate::base::media_type;
use crate::upstream::mirrored::{Mirrored, PROTOCOL_VERSION};

/// How long a stream is read after its response, so that its connection can be used again.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// How long to wait before resuming a stream, if its server has not said.
const RESUME_AFTER: Duration = Duration::from_secs(1);
const RESUME_ATTEMPTS: u32 = 5;
const MIN_RESUME_AFTER: Duration = Duration::from_millis(50);

/// A result, or the upstream's JSON-RPC error.
pub(super) type Response = Result<Box<ServerResult>, ErrorData>;

/// Why a call has no response.
pub(super) enum Failure {
    /// Of the POST itself, which may or may not have been received.
    Posting(HttpError),
    /// The server has the call. Whatever failed, even a connection, the call was sent.
    Reading(HttpError),
}

pub(super) struct ToolCaller {
    client: Client,
    version: ProtocolVersion,
    version_header: HeaderValue,
    events: Arc<ConnectionEvents>,
    calls_made: AtomicU64,
}

#[derive(Serialize)]
struct Request<'a> {
    jsonrpc: &'static str,
    id: &'a RequestId,
    method: &'static str,
    params: &'a CallToolRequestParams,
}

/// Any message from a server, with a result of type `T`.
#[derive(Deserialize)]
struct Incoming<T> {
    id: Option<RequestId>,
    method: Option<String>,
    result: Option<T>,
    error: Option<ErrorData>,
}

enum Message {
    Response(Option<RequestId>, Response),
    Request(RequestId, String),
    Notification,
}

impl ToolCaller {
    pub fn new(
        client: Client,
        version: ProtocolVersion,
        events: Arc<ConnectionEvents>,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            client,
            version_header: version.as_str().parse()?,
            version,
            events,
            calls_made: AtomicU64::new(0),
        })
    }

    /// Text, so that it differs from the numbers that rmcp uses in the same session.
    pub fn next_id(&self) -> RequestId {
        let number = self.calls_made.fetch_add(1, Ordering::Relaxed);
        RequestId::String(format!("call-{number}").into())
    }

    /// Posts the call once. Only reading its answer is ever resumed.
    pub async fn call(
        self: &Arc<Self>,
        id: &RequestId,
        mut params: CallToolRequestParams,
        schema: &JsonObject,
        capabilities: Option<ClientCapabilities>,
        progress: Option<ProgressSink>,
    ) -> Result<Response, Failure> {
        let mut headers = self.client.session_headers();
        headers.insert(PROTOCOL_VERSION, self.version_header.clone());
        if self.version == ProtocolVersion::V_2026_07_28 {
            Mirrored::of(&params.name, Some(schema), params.arguments.as_ref())
                .write_to(&mut headers);
            let meta = params.meta.get_or_insert_default();
            meta.set_protocol_version(self.version.clone());
            meta.set_client_info(handshake::lango());
            meta.set_client_capabilities(capabilities.unwrap_or_default());
        }
        let _relaying = progress.map(|sink| {
            let token = ProgressToken(id.clone());
            let meta = params.meta.get_or_insert_default();
            meta.set_progress_token(token.clone());
            self.events.relay_progress(token, sink)
        });
        let request = Request {
            jsonrpc: "2.0",
            id,
            method: "tools/call",
            params: &params,
        };
        let body = serde_json::to_vec(&request).map_err(|error| Failure::Posting(error.into()))?;
        let posted = self.client.post_json(headers, body).await;
        let response = posted.map_err(Failure::Posting)?;
        self.read(id, response).await.map_err(Failure::Reading)
    }

    async fn read(
        self: &Arc<Self>,
        id: &RequestId,
        response: reqwest::Response,
    ) -> Result<Response, HttpError> {
        let status = response.status();
        let refused = || HttpStatusError::new(status.as_u16(), None).into();
        // These describe the request's handling, whatever their body says.
        match status {
            StatusCode::NOT_FOUND if self.client.is_stateful() => {
                return Err(HttpError::SessionExpired);
            }
            StatusCode::TOO_MANY_REQUESTS => return Err(refused()),
            _ => {}
        }
        if media_type::is(response.headers(), "application/json") {
            // A server that could not read a request's id answers with none.
            return match decode(&read_body(response).await?) {
                Ok(Message::Response(answered, error @ Err(_)))
                    if answered.as_ref().is_none_or(|answered| answered == id) =>
                {
                    Ok(error)
                }
                _ if !status.is_success() => Err(refused()),
                Ok(Message::Response(Some(answered), result)) if answered == *id => Ok(result),
                _ => Err(HttpError::UnexpectedServerResponse("no response".into())),
            };
        }
        if !status.is_success() {
            return Err(refused());
        }
        if media_type::is(response.headers(), "text/event-stream") {
            return Box::pin(self.read_stream(id, bounded_events(response))).await;
        }
        let media_type = media_type::of(response.headers()).map(str::to_owned);
        Err(HttpError::UnexpectedContentType(media_type))
    }

    /// A server may close a stream before its response, once it has given an event an id. The rest
    /// is then fetched with a GET, which is repeated while the server is busy or out of reach.
    async fn read_stream(
        self: &Arc<Self>,
        id: &RequestId,
        mut events: Events,
    ) -> Result<Response, HttpError> {
        let (mut last_event, mut resume_after) = (None, RESUME_AFTER);
        loop {
            let event = match events.next().await {
                Some(Ok(event)) => event,
                Some(Err(error)) if is_too_large(&error) => return Err(too_large()),
                Some(Err(_)) | None => {
                    let last_event = last_event.clone().ok_or(HttpError::UnexpectedEndOfStream)?;
                    events = self.resume(last_event, resume_after).await?;
                    continue;
                }
            };
            last_event = event.id.clone().or(last_event);
            resume_after = event.retry.map_or(resume_after, Duration::from_millis);
            if let Some(response) = self.handle(id, event).await {
                tokio::spawn(self.clone().drain(id.clone(), events));
                return Ok(response);
            }
        }
    }

    async fn resume(&self, last_event: String, after: Duration) -> Result<Events, HttpError> {
        let (mut wait, mut attempts_left) = (after.max(MIN_RESUME_AFTER), RESUME_ATTEMPTS);
        loop {
            tokio::time::sleep(wait).await;
            let version = self.version_header.clone();
            let resumed = self.client.resume_stream(last_event.clone(), version).await;
            let may_pass = |error: &HttpError| {
                precedes_sending(error) || matches!(status_of(error), Some(429 | 500..))
            };
            attempts_left -= 1;
            if attempts_left == 0 || !resumed.as_ref().is_err_and(may_pass) {
                return resumed;
            }
            wait = wait.saturating_mul(2);
        }
    }

    async fn drain(self: Arc<Self>, id: RequestId, mut events: Events) {
        let draining = async {
            while let Some(Ok(event)) = events.next().await {
                if self.handle(&id, event).await.is_some() {
                    self.events.answered_twice.cancel();
                }
            }
        };
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, draining).await;
    }

    /// Returns the event if it is the response to request `id`, and otherwise acts on it.
    async fn handle(&self, id: &RequestId, event: sse_stream::Sse) -> Option<Response> {
        if !matches!(event.event.as_deref(), None | Some("" | "message")) {
            return None;
        }
        let data = event.data?;
        match decode(data.as_bytes()).ok()? {
            Message::Response(answered, response) => {
                return (answered.as_ref() == Some(id)).then_some(response);
            }
            Message::Request(request, method) => self.answer(request, &method).await,
            Message::Notification => {
                let message = serde_json::from_str(&data).ok()?;
                if let ServerJsonRpcMessage::Notification(message) =
                    self.events.redacted(message)?
                {
                    self.events.handle_notification(&message.notification);
                }
            }
        }
        None
    }

    /// Lango declares no capabilities, so a server may ask it for nothing but a ping.
    async fn answer(&self, id: RequestId, method: &str) {
        let mut message = json!({ "jsonrpc": "2.0", "id": id });
        match method {
            "ping" => message["result"] = json!({}),
            _ => {
                let refusal = ErrorData::new(ErrorCode::METHOD_NOT_FOUND, "Method not found", None);
                message["error"] = json!(refusal);
            }
        }
        let mut headers = self.client.session_headers();
        headers.insert(PROTOCOL_VERSION, self.version_header.clone());
        // If this is lost, the server's own timeout ends its request.
        let _ = (self.client.post_json(headers, message.to_string().into())).await;
    }
}

fn decode(bytes: &[u8]) -> Result<Message, serde_json::Error> {
    if let Ok(message) = serde_json::from_slice::<Incoming<CallToolResult>>(bytes) {
        return message.classify(|result| Ok(ServerResult::CallToolResult(result)));
    }
    // Another kind of result, such as a request for input.
    let message: Incoming<&RawValue> = serde_json::from_slice(bytes)?;
    message.classify(|result| serde_json::from_str(result.get()))
}

impl<T> Incoming<T> {
    fn classify(
        self,
        decode_result: impl FnOnce(T) -> Result<ServerResult, serde_json::Error>,
    ) -> Result<Message, serde_json::Error> {
        Ok(match (self.id, self.method, self.result, self.error) {
            (Some(id), Some(method), None, None) => Message::Request(id, method),
            (None, Some(_), None, None) => Message::Notification,
            (id, None, Some(result), None) => {
                Message::Response(id, Ok(Box::new(decode_result(result)?)))
            }
            (id, None, None, Some(error)) => Message::Response(id, Err(error)),
            _ => return Err(serde::de::Error::custom("not one JSON-RPC message")),
        })
    }
}

fn too_large() -> HttpError {
    HttpError::ResponseBodyTooLarge {
        max_size: MAX_REPLY_BYTES,
    }
}

async fn read_body(mut response: reqwest::Response) -> Result<bytes::Bytes, HttpError> {
    let expected = usize::try_from(response.content_length().unwrap_or(0)).unwrap_or(usize::MAX);
    if expected > MAX_REPLY_BYTES {
        return Err(too_large());
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if chunk.len() == expected && body.is_empty() {
            return Ok(chunk);
        }
        if body.len() + chunk.len() > MAX_REPLY_BYTES {
            return Err(too_large());
        }
        body.reserve(expected.saturating_sub(body.len()));
        body.extend_from_slice(&chunk);
    }
    Ok(body.into())
}

/// Fails once the bytes since the last event pass the limit on a reply.
fn bounded_events(response: reqwest::Response) -> Events {
    let unparsed = Arc::new(AtomicUsize::new(0));
    let counted = unparsed.clone();
    let bytes = response.bytes_stream().map(move |chunk| {
        let chunk = chunk?;
        if counted.fetch_add(chunk.len(), Ordering::Relaxed) + chunk.len() > MAX_REPLY_BYTES {
            return Err(too_large());
        }
        Ok(chunk)
    });
    SseStream::from_bytes_stream(bytes)
        .inspect_ok(move |_| unparsed.store(0, Ordering::Relaxed))
        .boxed()
}

fn is_too_large(error: &sse_stream::Error) -> bool {
    matches!(error, sse_stream::Error::Body(cause)
        if matches!(cause.downcast_ref(), Some(HttpError::ResponseBodyTooLarge { .. })))
}
