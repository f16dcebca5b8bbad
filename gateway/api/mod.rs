//! The admin API under `/api`, through which people approve, settle, grant and freeze.

mod calls;
mod controls;
pub mod views;

use std::sync::Arc;

use axum::extract::{FromRequest, Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Router};
use http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::audit::{Event, Kind};
use crate::auth::{Caller, scope};
use crate::call::{Calls, ledger_unavailable};
use crate::http::{Challenger, problem, read_body};
use crate::ledger::StoreError;
use crate::reason::{Code, Reason};

type Person = Extension<Arc<Caller>>;
type Reply<T> = Result<axum::Json<T>, ApiError>;

pub fn routes(calls: Calls, challenger: Challenger) -> Router {
    let needs = |any_of: &'static [&'static str], route: MethodRouter<Calls>| {
        route.route_layer(from_fn_with_state(
            Guard { any_of, calls: calls.clone(), challenger: challenger.clone() },
            guard,
        ))
    };
    let (decide, admin, anyone) = (&[scope::DECIDE], &[scope::ADMIN], &scope::PEOPLE);
    Router::new()
        .route("/api/holds", needs(anyone, get(calls::holds)))
        .route("/api/holds/{id}", needs(anyone, get(calls::show)))
        .route("/api/holds/{id}/approve", needs(decide, post(calls::approve)))
        .route("/api/holds/{id}/deny", needs(decide, post(calls::deny)))
        .route("/api/payments", needs(anyone, get(calls::payments)))
        .route("/api/payments/{id}", needs(anyone, get(calls::show)))
        .route("/api/payments/{id}/settle", needs(admin, post(calls::settle)))
        .route("/api/callbacks", needs(anyone, get(calls::callbacks)))
        .route("/api/mandates", needs(anyone, get(controls::mandates)))
        .route("/api/mandates", needs(admin, post(controls::create_mandate)))
        .route("/api/mandates/{id}/revoke", needs(admin, post(controls::revoke_mandate)))
        .route("/api/budgets", needs(anyone, get(controls::budgets)))
        .route("/api/freezes", needs(anyone, get(controls::freezes)))
        .route("/api/freeze", needs(admin, post(controls::freeze)))
        .route("/api/unfreeze", needs(admin, post(controls::unfreeze)))
        .route("/api/upstreams", needs(anyone, get(controls::upstreams)))
        .route("/api/upstreams/{name}/accept", needs(admin, post(controls::accept)))
        .with_state(calls)
}

#[derive(Clone)]
struct Guard {
    any_of: &'static [&'static str],
    calls: Calls,
    challenger: Challenger,
}

/// Checks the route's scope, and audits every refusal: this one's and the handler's.
async fn guard(State(guard): State<Guard>, Extension(caller): Person, request: Request, next: Next) -> Response {
    let path: String = request.uri().path().chars().take(128).collect();
    let response = if caller.has_any(guard.any_of) {
        next.run(request).await
    } else {
        let message = format!("This needs a token with the scope {}.", guard.any_of.join(" or "));
        let mut response = ApiError(Code::InsufficientScope.because(message)).into_response();
        guard.challenger.insufficient_scope(&mut response, &caller, guard.any_of[0]);
        response
    };
    if let Some(reason) = response.extensions().get::<Reason>().cloned() {
        let context = guard.calls.context();
        let event = Event::new(Kind::AdminRefused, context.clock.now()).by(&caller.id).because(&[reason]);
        let event = event.with_personal(json!({ "path": path }));
        // The refusal stands even if the store is down, and the store logs its own faults.
        let _ = context.store.transact(move |tx| tx.audit(&event)).await;
    }
    response
}

pub struct ApiError(Reason);

impl From<Reason> for ApiError {
    fn from(reason: Reason) -> Self {
        Self(reason)
    }
}

impl From<StoreError> for ApiError {
    fn from(_: StoreError) -> Self {
        Self(ledger_unavailable())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let statuses = [
            (Code::NotFound, StatusCode::NOT_FOUND),
            (Code::WrongState, StatusCode::CONFLICT),
            (Code::AlreadyVoted, StatusCode::CONFLICT),
            (Code::SelfApproval, StatusCode::FORBIDDEN),
            (Code::InsufficientScope, StatusCode::FORBIDDEN),
            (Code::LedgerUnavailable, StatusCode::SERVICE_UNAVAILABLE),
        ];
        let status = statuses.iter().find(|(code, _)| self.0.is(*code)).map_or(StatusCode::BAD_REQUEST, |(_, it)| *it);
        let mut response = problem(status, &self.0.code, &self.0.message);
        response.extensions_mut().insert(self.0);
        response
    }
}

fn invalid(cause: impl std::fmt::Display) -> ApiError {
    let cause: String = cause.to_string().chars().take(300).collect();
    Code::InvalidRequest.because(format!("The request is not valid: {cause}.")).into()
}

/// A JSON body under the same limits as `/mcp`. An empty body reads as `{}`.
struct Body<T>(T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let bytes = read_body(request.into_body()).await.map_err(|(_, cause)| invalid(cause))?;
        let bytes = if bytes.is_empty() { &b"{}"[..] } else { &bytes };
        crate::json::check(bytes).and_then(|()| serde_json::from_slice(bytes)).map(Self).map_err(invalid)
    }
}
