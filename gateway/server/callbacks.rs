//! `/callbacks/…`, where providers report payment outcomes. A signature or a secret in the path
//! authenticates each callback, instead of a bearer token.

use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use http::StatusCode;
use serde::Deserialize;

use super::App;
use super::http::{problem, read_body_up_to};
use crate::base::current::Current;
use crate::store::Lane;

pub const PREFIX: &str = "/callbacks/";
const MAX_CALLBACK_BYTES: usize = 64 * 1024;

#[derive(Deserialize)]
struct Address {
    route: String,
    /// What follows the route's name: its secret, if that goes in the path, and then any suffix.
    /// Some payment servers append a path of their own to the URL that they are given.
    rest: Option<String>,
}

pub fn routes(app: Current<App>) -> Router {
    let handler = post(receive).put(receive);
    Router::new()
        .route("/callbacks/{route}", handler.clone())
        .route("/callbacks/{route}/", handler.clone())
        .route("/callbacks/{route}/{*rest}", handler)
        .with_state(app)
}

async fn receive(
    State(app): State<Arc<App>>,
    Path(address): Path<Address>,
    request: Request,
) -> Response {
    let reject = |status, cause: &'static str, description: &str| {
        app.ledger.tally.count(cause, None);
        problem(status, cause, description)
    };
    let Some(route) = app.callbacks.get(&address.route) else {
        return reject(
            StatusCode::NOT_FOUND,
            "callback_unknown_route",
            "No such callback route is configured.",
        );
    };
    let (parts, body) = request.into_parts();
    let body = match read_body_up_to(MAX_CALLBACK_BYTES, body).await {
        Ok(body) => body,
        Err((status @ StatusCode::PAYLOAD_TOO_LARGE, cause)) => {
            return reject(status, "callback_oversized", &cause);
        }
        Err((status, cause)) => return reject(status, "callback_malformed", &cause),
    };
    let first_segment = address
        .rest
        .as_deref()
        .and_then(|rest| rest.split('/').next());
    let proof = &route.format.proof;
    let proved_by = route
        .secrets()
        .position(|secret| proof.holds(secret, first_segment, &parts.headers, &body));
    match proved_by {
        Some(0) => {}
        Some(_) => tracing::info!(route = route.name, "a callback used `previous_secret`"),
        None => {
            return reject(
                StatusCode::UNAUTHORIZED,
                "callback_forged",
                "The callback's proof is missing or wrong.",
            );
        }
    }
    let Ok(body) = String::from_utf8(body.into()) else {
        return reject(
            StatusCode::BAD_REQUEST,
            "callback_malformed",
            "The body is not UTF-8.",
        );
    };
    let callback = route.read(&parts.method, body, app.ledger.clock.now());
    let fingerprint = callback.fingerprint();
    match app
        .ledger
        .transact_prefetching(
            Lane::Others,
            move |_, tx, _| tx.callback_with_fingerprint(&fingerprint).map(drop),
            move |ledger, tx, _| ledger.receive(tx, &callback),
        )
        .await
    {
        Ok(()) => Json(&route.format.acknowledgement).into_response(),
        Err(_) => problem(
            StatusCode::SERVICE_UNAVAILABLE,
            "not_stored",
            "The callback was not stored. Send it again.",
        ),
    }
}
