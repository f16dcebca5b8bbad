//! The HTTP stack, which every request crosses before it is read.

mod bearer;
mod callbacks;
mod connections;
mod discovery;
mod listener;
mod origin;
mod probes;
mod room;
mod strangers;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use bytes::Bytes;
use futures_util::TryStreamExt;
use http::{HeaderName, Request, StatusCode};
use serde_json::json;
use tower::ServiceBuilder;
use tower_http::request_id::{MakeRequestUuid, PropagateRequestIdLayer, SetRequestIdLayer};
use tower_http::timeout::TimeoutLayer;
use tower_http::trace::TraceLayer;

pub use bearer::Challenger;
pub use discovery::METADATA_PATH;
pub use listener::{serve, tls};
use room::{Door, Room};
use strangers::Regulars;

use crate::call::Calls;
use crate::config::Config;
use crate::upstream::MAX_TIMEOUT;
use crate::{api, console, mcp, oauth};

pub const MAX_BODY_BYTES: usize = 1024 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

pub fn stack(calls: Calls, config: &Config) -> Router {
    let context = calls.context().clone();
    let challenger = Challenger::new(&config.public_url());
    let (room, regulars) = (Room::new(context.clone(), config.file.agent_limits), Arc::new(Regulars::default()));
    let door = |door: Door| from_fn_with_state((room.clone(), door), strangers::admit);
    let gate = bearer::Gate { room: room.clone(), regulars: regulars.clone(), challenger: challenger.clone() };
    let guarded = Router::new()
        .merge(mcp::routes(calls.clone(), challenger.clone(), config.file.http_402.clone()))
        .merge(api::routes(calls.clone(), challenger))
        // Before any body is read, so that only known callers can make the gateway buffer, each within its share.
        .route_layer(from_fn_with_state(Arc::new(gate), bearer::authenticate));
    let outer = ServiceBuilder::new()
        .layer(SetRequestIdLayer::new(REQUEST_ID, MakeRequestUuid))
        .layer(PropagateRequestIdLayer::new(REQUEST_ID))
        .layer(TraceLayer::new_for_http().make_span_with(span).on_request(()).on_response(log_status).on_failure(()))
        // Longer than any upstream may take: calls end by their own deadlines, and say why.
        .layer(TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, MAX_TIMEOUT + Duration::from_secs(60)));
    let oauth_routes = match oauth::routes(context.clone()) {
        routes if routes.has_routes() => routes.route_layer(door(Door::OAuth)),
        none => none,
    };
    let to_console = from_fn_with_state((room.clone(), regulars), strangers::admit_to_console);
    guarded
        .merge(console::routes(calls.clone()).route_layer(to_console))
        .route_layer(from_fn_with_state(Arc::new(origin::Allowed::new(config)), origin::check))
        // Outside that check: any site may read these, providers bring their own proof, and probes use a node's IP.
        .merge(discovery::routes(&context))
        .merge(oauth_routes)
        .merge(callbacks::routes(context.clone()).route_layer(door(Door::Callbacks)))
        .merge(probes::metrics_route(calls).route_layer(door(Door::Metrics)))
        .merge(probes::routes(context))
        .layer(outer)
}

fn span(request: &Request<Body>) -> tracing::Span {
    let id = request.headers().get(REQUEST_ID).and_then(|id| id.to_str().ok());
    // The path alone: a careless client may have put its token in the query. A callback's path is its secret.
    let path = Some(request.uri().path()).filter(|path| !path.contains(callbacks::PREFIX)).unwrap_or(callbacks::PREFIX);
    tracing::debug_span!("request", id, method = %request.method(), path)
}

fn log_status(response: &Response, latency: Duration, _: &tracing::Span) {
    tracing::debug!(status = response.status().as_u16(), ?latency, "answered");
}

/// An error in OAuth's shape, which every route but `/mcp` itself uses.
pub fn problem(status: StatusCode, error: &str, description: &str) -> Response {
    (status, Json(json!({ "error": error, "error_description": description }))).into_response()
}

/// Reads a whole body within the limits of size and time, or says which it broke.
pub async fn read_body(body: Body) -> Result<Bytes, (StatusCode, String)> {
    read_body_up_to(MAX_BODY_BYTES, body).await
}

pub async fn read_body_up_to(limit: usize, body: Body) -> Result<Bytes, (StatusCode, String)> {
    let reading = async {
        let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
        let ended_early = |_| (StatusCode::BAD_REQUEST, "the body ended early".to_owned());
        while let Some(chunk) = chunks.try_next().await.map_err(ended_early)? {
            if bytes.len() + chunk.len() > limit {
                return Err((StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over the limit of {limit} bytes")));
            }
            // Copied, because a chunk of one byte would keep a whole read buffer alive.
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes.into())
    };
    let too_slow = |_| (StatusCode::REQUEST_TIMEOUT, format!("the body took over {BODY_TIMEOUT:?} to arrive"));
    tokio::time::timeout(BODY_TIMEOUT, reading).await.map_err(too_slow)?
}
