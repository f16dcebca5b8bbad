//! Serves `tools/call` over Streamable HTTP: checks its headers against its body, and writes the
//! reply in the form of the caller's revision.
//!
//! rmcp serves every other method. For each request it parses the body again and starts a service
//! with four tasks, which would be a fifth of the cost of a call.

use std::convert::Infallible;
use std::sync::Arc;

use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{FutureExt, StreamExt, stream};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use rmcp::ErrorData;
use rmcp::model::{
    ErrorCode, ProgressNotificationParam, ProgressToken, ProtocolVersion, ServerResult,
};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::accept::Accepted;
use super::exchange::{Exchange, PROGRESS_QUEUE, ProgressRoute};
use super::handler::{Shared, VERSIONS};
use super::notifications::KEEP_ALIVE;
use super::screen::ToolCall;
use super::{Status, StatusSlot};
use crate::model::caller::Caller;
use crate::upstream::catalog::Catalog;
use crate::upstream::connection::Progress;
use crate::upstream::mirrored::{Mirrored, PROTOCOL_VERSION};

/// Enough for most replies, so that the buffer is allocated once.
const USUAL_REPLY_BYTES: usize = 2048;

/// Checks the revision that a call names, and what that revision requires of it.
pub(super) fn check(
    call: &ToolCall,
    headers: &HeaderMap,
    catalog: impl FnOnce() -> Arc<Catalog>,
) -> Result<(), ErrorData> {
    let mismatch = |cause: String| Err(ErrorData::header_mismatch(cause, None));
    let mut versions = headers.get_all(PROTOCOL_VERSION).iter();
    let version = versions
        .next()
        .map(|version| version.to_str().unwrap_or("?"));
    if versions.next().is_some() {
        return mismatch(format!("the header {PROTOCOL_VERSION} is repeated"));
    }
    let in_body = call.meta.protocol_version();
    if let Some(in_body) = &in_body
        && version != Some(in_body.as_str())
    {
        return mismatch(format!(
            "the header {PROTOCOL_VERSION} must name the revision that `_meta` names"
        ));
    }
    let Some(version) = version else {
        return Ok(());
    };
    // A client of 2024-11-05 is answered in a later revision, and may go on naming its own.
    let known = match in_body {
        Some(_) => &VERSIONS[..],
        None => ProtocolVersion::KNOWN_VERSIONS,
    };
    if !known.iter().any(|known| known.as_str() == version) {
        let data = json!({ "requested": version, "supported": VERSIONS });
        return Err(ErrorData::new(
            ErrorCode::UNSUPPORTED_PROTOCOL_VERSION,
            "its protocol version is not supported",
            Some(data),
        ));
    }
    if version != ProtocolVersion::V_2026_07_28.as_str() {
        return Ok(());
    }
    let (name, catalog) = (&call.params.name, catalog());
    let schema = (catalog.named(name).ok()).map(|tool| &*tool.listed.input_schema);
    (Mirrored::of(name, schema, call.params.arguments.as_ref()).check(headers))
        .or_else(mismatch)?;
    let missing = call
        .meta
        .missing_required_keys(&ProtocolVersion::V_2026_07_28);
    if !missing.is_empty() {
        let cause = format!("`_meta` lacks a valid {}", missing.join(" and "));
        return Err(ErrorData::invalid_params(cause, None));
    }
    Ok(())
}

/// The reply is JSON, unless the upstream reports progress first. That commits the reply to a
/// stream and to HTTP 200, which is safe: progress starts only after admission, when a 402 or 403
/// is no longer possible.
pub(super) async fn serve(
    handler: Shared,
    caller: Arc<Caller>,
    headers: HeaderMap,
    accepted: Accepted,
    call: ToolCall,
) -> (Response, Option<Status>) {
    let token = call.meta.get_progress_token();
    let Some(token) = token.filter(|_| accepted.event_stream) else {
        return answer(handler, caller, headers, call, None).await.whole();
    };
    let (sink, mut progress) = mpsc::channel(PROGRESS_QUEUE);
    let mut answering = answer(handler, caller, headers, call, Some(sink)).boxed();
    let first = tokio::select! {
        biased;
        Some(step) = progress.recv() => step,
        reply = &mut answering => return reply.whole(),
    };
    let opening = progress_event(first, &token);
    let rest = stream::unfold(Some((progress, answering, token)), async |state| {
        let (mut progress, mut answering, token) = state?;
        tokio::select! {
            biased;
            Some(step) = progress.recv() => {
                Some((progress_event(step, &token), Some((progress, answering, token))))
            }
            reply = &mut answering => Some((event(&reply.body), None)),
        }
    });
    let events = stream::iter([opening]).chain(rest).map(Ok::<_, Infallible>);
    let events = Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE));
    (events.into_response(), None)
}

pub(super) fn event(message: &[u8]) -> Event {
    Event::default().data(String::from_utf8_lossy(message))
}

fn progress_event(mut step: ProgressNotificationParam, token: &ProgressToken) -> Event {
    step.progress_token = token.clone();
    let message = json!({ "jsonrpc": "2.0", "method": "notifications/progress", "params": step });
    event(message.to_string().as_bytes())
}

struct Reply {
    http_status: StatusCode,
    chosen: Option<Status>,
    body: Vec<u8>,
}

impl Reply {
    fn whole(self) -> (Response, Option<Status>) {
        let mut response = Response::new(self.body.into());
        *response.status_mut() = self.http_status;
        let json = HeaderValue::from_static("application/json");
        response.headers_mut().insert(header::CONTENT_TYPE, json);
        (response, self.chosen)
    }
}

#[derive(Serialize)]
struct Message<'a> {
    jsonrpc: &'static str,
    id: &'a Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<&'a ServerResult>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a ErrorData>,
}

async fn answer(
    handler: Shared,
    caller: Arc<Caller>,
    headers: HeaderMap,
    call: ToolCall,
    progress: Option<Progress>,
) -> Reply {
    let slot = StatusSlot::default();
    let exchange = Exchange {
        app: handler.app.get(),
        handler: &handler,
        caller: &caller,
        meta: &call.meta,
        headers: &headers,
        slot: &slot,
        progress: progress
            .as_ref()
            .map_or(ProgressRoute::Nowhere, ProgressRoute::Channel),
    };
    let is_modern = exchange.is_modern();
    let mut answer = exchange
        .call_tool(call.params)
        .await
        .map(ServerResult::from);
    let mut http_status = StatusCode::OK;
    match &mut answer {
        Ok(result) if is_modern => result.fill_missing_result_type(),
        Ok(result) => {
            result.strip_result_type_for_legacy_peer();
            result.strip_non_object_output_for_legacy_peer();
        }
        Err(error) if is_modern && error.code == ErrorCode::RESOURCE_NOT_FOUND => {
            error.code = ErrorCode::INVALID_PARAMS;
        }
        Err(error) if is_modern && error.code == ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY => {
            http_status = StatusCode::BAD_REQUEST;
        }
        Err(_) => {}
    }
    let message = Message {
        jsonrpc: "2.0",
        id: &call.id,
        result: answer.as_ref().ok(),
        error: answer.as_ref().err(),
    };
    let mut body = Vec::with_capacity(USUAL_REPLY_BYTES + text_bytes(message.result));
    if let Err(error) = serde_json::to_writer(&mut body, &message) {
        tracing::error!("failed to serialize a reply: {error}");
        (http_status, body) = (StatusCode::INTERNAL_SERVER_ERROR, Vec::new());
    }
    Reply {
        http_status,
        chosen: slot.take(),
        body,
    }
}

/// About how many bytes a result's text takes once it is escaped.
fn text_bytes(result: Option<&ServerResult>) -> usize {
    let Some(ServerResult::CallToolResult(result)) = result else {
        return 0;
    };
    let texts = result.content.iter().filter_map(|block| block.as_text());
    texts.map(|block| block.text.len() / 8 * 9).sum()
}
