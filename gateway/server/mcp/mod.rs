//! The `/mcp` endpoint: screens each message, hands it to rmcp, and sets the HTTP status.

mod challenge;
mod exchange;
mod handler;
mod hosts;
mod notifications;
mod own_resources;
mod own_tools;
mod preview;
mod reply;
mod requests;
pub mod screen;
mod tasks;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Extension, Json, Router};
use http::{Method, StatusCode};
use parking_lot::Mutex;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::json;
use uuid::Uuid;

pub use handler::VERSIONS;
use handler::{Handler, Shared};
pub use reply::DECISION_KEY;
use screen::Rejection;

use super::App;
use super::config::Http402;
use super::http::{Challenger, MAX_BODY_BYTES, read_body};
use crate::model::audit::Subject;
use crate::model::caller::Caller;
use crate::model::reason::Code;

/// The HTTP status that the handler chose. rmcp does not let a handler set one, so this slot
/// travels in the request's extensions and is read when rmcp returns the response. A slot that is
/// still empty means that rmcp rejected the request before any handler ran.
#[derive(Clone, Default)]
struct StatusSlot(Arc<Mutex<Option<Status>>>);

impl StatusSlot {
    fn set(&self, status: Status) {
        *self.0.lock() = Some(status);
    }
}

enum Status {
    Ordinary,
    PaymentRequired,
    MissingScope(String),
}

struct Endpoint {
    service: StreamableHttpService<Shared, NeverSessionManager>,
    handler: Shared,
    challenger: Challenger,
}

pub fn routes(app: Arc<App>, challenger: Challenger, http_402: Http402) -> Router {
    let subscribers = notifications::Subscribers::new(app.ledger.clock.clone());
    let handler = Arc::new(Handler {
        app,
        http_402,
        subscribers,
    });
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        // With JSON responses the headers wait for the handler, so the status can still become 402.
        .with_json_response(true)
        .with_max_request_body_bytes(MAX_BODY_BYTES)
        // `http::origin` has already checked Host and Origin.
        .disable_allowed_hosts();
    let shared = handler.clone();
    let service = StreamableHttpService::new(move || Ok(shared.clone()), Arc::default(), config);
    Router::new()
        .route("/mcp", any(serve))
        .with_state(Arc::new(Endpoint {
            service,
            handler,
            challenger,
        }))
}

async fn serve(
    State(endpoint): State<Arc<Endpoint>>,
    Extension(caller): Extension<Arc<Caller>>,
    request: Request,
) -> Response {
    if request.method() == Method::GET && notifications::is_stream_request(request.headers()) {
        return notifications::stream(endpoint.handler.clone(), caller);
    }
    if request.method() != Method::POST {
        return endpoint.service.handle(request).await.map(Body::new);
    }
    let (mut parts, body) = request.into_parts();
    let screened = match read_body(body).await {
        Ok(bytes) => screen::screen(&bytes).map(|tool| (tool, bytes)),
        Err((status, cause)) => Err(Rejection::unread(status, cause)),
    };
    let (tool, bytes) = match screened {
        Ok(screened) => screened,
        Err(Rejection {
            status,
            code,
            id,
            cause,
        }) => {
            let message = format!("The request was refused and nothing was sent: {cause}.");
            let call = endpoint.record(&caller, None, &message).await;
            let data = json!({ "code": Code::InvalidRequest.as_str(), "id": call });
            let error = json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code.0, "message": message, "data": data } });
            return (status, Json(error)).into_response();
        }
    };

    let slot = StatusSlot::default();
    parts.extensions.insert(slot.clone());
    let mut response = endpoint
        .service
        .handle(Request::from_parts(parts, Body::from(bytes)))
        .await
        .map(Body::new);
    let status = slot.0.lock().take();
    match &status {
        Some(Status::PaymentRequired) => *response.status_mut() = StatusCode::PAYMENT_REQUIRED,
        Some(Status::MissingScope(needed)) => {
            endpoint
                .challenger
                .insufficient_scope(&mut response, &caller, needed)
        }
        None if tool.is_some() => {
            let message = format!(
                "The call broke the MCP protocol, and was answered with HTTP {}.",
                response.status()
            );
            endpoint.record(&caller, tool, &message).await;
        }
        Some(Status::Ordinary) | None => {}
    }
    response
}

impl Endpoint {
    /// Audits a request that was rejected before it reached the pipeline.
    async fn record(&self, caller: &Caller, tool: Option<String>, message: &str) -> Uuid {
        let id = Uuid::now_v7();
        let subject = Subject {
            id,
            agent: Some(caller.id.clone()),
            tool,
            ..Subject::default()
        };
        self.handler
            .app
            .pipeline
            .refuse(subject, None, Code::InvalidRequest.because(message).into())
            .await;
        id
    }
}
