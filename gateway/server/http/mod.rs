//! The HTTP listener, its middleware, and helpers for error responses and request bodies.

pub mod bearer;
mod connections;
mod listener;
pub mod load_shedder;
pub mod origin;
pub mod status;
pub mod unauthenticated;

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::TryStreamExt;
use http::StatusCode;
use serde_json::json;

pub use bearer::Challenger;
pub use listener::{HttpService, serve, tls};

pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";
pub const MAX_BODY_BYTES: usize = 1024 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// An error in OAuth's shape, which every route but `/mcp` itself uses.
pub fn problem(status: StatusCode, error: &str, description: &str) -> Response {
    (
        status,
        Json(json!({ "error": error, "error_description": description })),
    )
        .into_response()
}

/// Reads a whole body, subject to a size limit and a timeout.
pub async fn read_body(body: Body) -> Result<Bytes, (StatusCode, String)> {
    read_body_up_to(MAX_BODY_BYTES, body).await
}

pub async fn read_body_up_to(limit: usize, body: Body) -> Result<Bytes, (StatusCode, String)> {
    read_body_within(limit, BODY_TIMEOUT, body).await
}

pub async fn read_body_within(
    limit: usize,
    timeout: Duration,
    body: Body,
) -> Result<Bytes, (StatusCode, String)> {
    let reading = async {
        let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
        let ended_early = |_| (StatusCode::BAD_REQUEST, "the body ended early".to_owned());
        while let Some(chunk) = chunks.try_next().await.map_err(ended_early)? {
            if bytes.len() + chunk.len() > limit {
                return Err((
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format!("the body is over the limit of {limit} bytes"),
                ));
            }
            // Copied, because a chunk of one byte would keep a whole read buffer alive.
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes.into())
    };
    let too_slow = |_| {
        (
            StatusCode::REQUEST_TIMEOUT,
            format!("the body took over {timeout:?} to arrive"),
        )
    };
    tokio::time::timeout(timeout, reading)
        .await
        .map_err(too_slow)?
}
