//! The `/mcp` endpoint: screens each message, hands it to its handler, and sets the HTTP status.

mod accept;
mod batches;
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
mod tool_call;

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response, Sse};
use axum::routing::any;
use axum::{Json, Router};
use futures_util::stream;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use parking_lot::Mutex;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::json;
use uuid::Uuid;

use accept::Accepted;
pub use handler::VERSIONS;
use handler::{Handler, Shared};
pub use reply::DECISION_KEY;
use screen::Rejection;

use super::App;
use super::http::{Challenger, MAX_BODY_BYTES, read_body};
use crate::base::current::Current;
use crate::base::media_type;
use crate::model::audit::Subject;
use crate::model::caller::Caller;
use crate::model::reason::Code;

/// The HTTP status that the handler chose, if it is not 200. rmcp does not let a handler set one,
/// so this slot travels in the request's extensions and is read when the response is ready.
#[derive(Clone, Default)]
struct StatusSlot(Arc<Mutex<Option<Status>>>);

impl StatusSlot {
    fn set(&self, status: Status) {
        *self.0.lock() = Some(status);
    }

    fn take(&self) -> Option<Status> {
        self.0.lock().take()
    }
}

enum Status {
    PaymentRequired,
    MissingScope(String),
}

struct Endpoint {
    service: StreamableHttpService<Shared, NeverSessionManager>,
    handler: Shared,
    challenger: Challenger,
}

pub fn routes(app: Current<App>, challenger: Challenger) -> Router {
    let subscribers = notifications::Subscribers::new(app.get().ledger.clock.clone());
    let handler = Arc::new(Handler { app, subscribers });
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

async fn serve(State(endpoint): State<Arc<Endpoint>>, request: Request) -> Response {
    let Some(caller) = request.extensions().get::<Arc<Caller>>().cloned() else {
        return StatusCode::UNAUTHORIZED.into_response();
    };
    if request.method() == Method::GET && notifications::is_stream_request(request.headers()) {
        return notifications::stream(endpoint.handler.clone(), caller);
    }
    if request.method() != Method::POST {
        return Box::pin(endpoint.service.handle(request))
            .await
            .map(Body::new);
    }
    let accepted = Accepted::by(request.headers());
    let (mut response, status) = match endpoint.post(&caller, accepted, request).await {
        Ok(answered) => answered,
        Err((tool, rejection)) => return Box::pin(endpoint.reject(&caller, tool, rejection)).await,
    };
    match status {
        Some(Status::PaymentRequired) => *response.status_mut() = StatusCode::PAYMENT_REQUIRED,
        Some(Status::MissingScope(needed)) => {
            (endpoint.challenger).insufficient_scope(&mut response, &caller, &needed);
        }
        None => {}
    }
    if !accepted.json && response.status() == StatusCode::OK && is_json(response.headers()) {
        return Box::pin(as_one_event(response)).await;
    }
    response
}

impl Endpoint {
    /// A rejection comes with the name of the tool, if one was called.
    async fn post(
        &self,
        caller: &Arc<Caller>,
        accepted: Accepted,
        request: Request,
    ) -> Result<(Response, Option<Status>), (Option<String>, Rejection)> {
        let unread = |status, cause| (None, Rejection::unread(status, cause));
        let (parts, body) = request.into_parts();
        let body = (read_body(body).await).map_err(|(status, cause)| unread(status, cause))?;
        let call = screen::screen(&body).map_err(|rejection| (None, rejection))?;
        if !accepted.json && !accepted.event_stream {
            let cause = format!("`Accept` must allow one of {}", accept::BOTH);
            return Err(unread(StatusCode::NOT_ACCEPTABLE, cause));
        }
        if !is_json(&parts.headers) {
            let cause = "`Content-Type` must be application/json".to_owned();
            return Err(unread(StatusCode::UNSUPPORTED_MEDIA_TYPE, cause));
        }
        let Some(call) = call else {
            return Ok(Box::pin(self.through_rmcp(parts, accepted, body.into())).await);
        };
        let catalog = || self.handler.app.get().pipeline.registry.catalog();
        if let Err(error) = tool_call::check(&call, &parts.headers, catalog) {
            let tool = call.params.name.chars().take(128).collect();
            return Err((Some(tool), Rejection::bad_request(call.id, error)));
        }
        let (handler, caller) = (self.handler.clone(), caller.clone());
        // Boxed, or each layer of the router would copy this large future.
        let serving = tool_call::serve(handler, caller, parts.headers, accepted, call);
        Ok(Box::pin(serving).await)
    }

    async fn through_rmcp(
        &self,
        mut parts: Parts,
        accepted: Accepted,
        body: Body,
    ) -> (Response, Option<Status>) {
        let slot = StatusSlot::default();
        parts.extensions.insert(slot.clone());
        parts.extensions.insert(accepted);
        // rmcp refuses a client that does not name both forms.
        let both = HeaderValue::from_static(accept::BOTH);
        parts.headers.insert(header::ACCEPT, both);
        let response = self.service.handle(Request::from_parts(parts, body)).await;
        (response.map(Body::new), slot.take())
    }

    /// Audits and answers a request that was rejected before it reached the pipeline.
    async fn reject(
        &self,
        caller: &Caller,
        tool: Option<String>,
        rejection: Rejection,
    ) -> Response {
        let Rejection {
            status,
            id,
            mut error,
        } = rejection;
        let message = format!(
            "The request was refused and nothing was sent: {}.",
            error.message
        );
        let subject = Subject {
            id: Uuid::now_v7(),
            agent: Some(caller.id.clone()),
            tool,
            ..Subject::default()
        };
        let data = error.data.get_or_insert(json!({}));
        data["code"] = Code::InvalidRequest.as_str().into();
        data["id"] = json!(subject.id);
        let refusal = Code::InvalidRequest.because(&message).into();
        (self.handler.app.get().pipeline)
            .refuse(subject, None, refusal)
            .await;
        error.message = message.into();
        let body = json!({ "jsonrpc": "2.0", "id": id, "error": error });
        (status, Json(body)).into_response()
    }
}

fn is_json(headers: &HeaderMap) -> bool {
    media_type::is(headers, "application/json")
}

/// For a client that accepts only an event stream.
async fn as_one_event(response: Response) -> Response {
    match axum::body::to_bytes(response.into_body(), usize::MAX).await {
        Ok(message) => {
            let event = Ok::<_, Infallible>(tool_call::event(&message));
            Sse::new(stream::iter([event])).into_response()
        }
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
