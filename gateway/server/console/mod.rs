//! The web console under `/console`. Pages are rendered on the server; JavaScript only adds live
//! updates and passkeys.

mod account;
mod agents;
mod amounts;
mod audit;
mod batches;
mod bulk_settlement;
mod call;
mod charts;
mod configuration;
mod consent;
mod decision;
mod dropped;
mod filters;
mod freeze;
mod layout;
mod lists;
mod mandates;
mod overview;
mod parts;
mod passkeys;
mod payee_name;
mod payments;
mod people;
mod policy;
mod queue;
mod repeats;
mod request;
mod scopes;
mod selection;
mod settlement;
mod shadow;
mod sign_in;
mod statement_report;
mod statements;
mod timeline;
mod totals;
mod upload;
mod upstreams;
mod warnings;

use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use http::{HeaderName, HeaderValue, Method, StatusCode, header};

use super::App;
use crate::base::current::Current;
use crate::identity::oauth::AUTHORIZE_PATH;
use crate::identity::people::{links, oidc};

const HOME: &str = "/console";
const SIGN_OUT_PATH: &str = "/console/sign-out";
const STYLE: &str = include_str!("console.css");
const SCRIPT: &str = concat!(include_str!("console.js"), include_str!("passkeys.js"));
const ICON: &str = include_str!("icon.svg");
/// `form-action` must stay last, because the consent page appends to it.
const CONTENT_POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; \
    img-src 'self'; base-uri 'none'; frame-ancestors 'none'; form-action 'self'";

pub fn routes(app: Current<App>) -> Router {
    // Asset URLs carry a content hash, so assets can be cached indefinitely.
    let asset = |content_type: &'static str, text: &'static str| {
        get((
            [
                (header::CONTENT_TYPE, content_type),
                (header::CACHE_CONTROL, "max-age=31536000, immutable"),
            ],
            text,
        ))
    };
    Router::new()
        .route("/", get(Redirect::to(HOME)))
        .route("/console/", get(Redirect::to(HOME)))
        .route(HOME, get(overview::show))
        .route(queue::PATH, get(queue::show).post(selection::act))
        .route(queue::NEXT_PATH, get(queue::next))
        .route("/console/payments", get(payments::show).post(payments::act))
        .route("/console/totals", get(totals::show).post(totals::act))
        .route(
            "/console/payments/{id}",
            get(call::show).post(decision::act),
        )
        .route(batches::PATH, get(batches::show).post(batches::create))
        .route("/console/reconciliation", get(lists::reconciliation))
        .route(
            bulk_settlement::PATH,
            get(bulk_settlement::show).post(bulk_settlement::act),
        )
        .route(
            "/console/upstreams",
            get(upstreams::show).post(upstreams::act),
        )
        .route("/console/mandates", get(mandates::show).post(mandates::act))
        .route("/console/freeze", get(freeze::show).post(freeze::act))
        .route(
            statements::PATH,
            get(statements::show).post(statements::act),
        )
        .route(
            "/console/statements/{id}",
            get(statement_report::show).post(statement_report::act),
        )
        .route("/console/policy", get(policy::show))
        .route(configuration::PATH, get(configuration::show))
        .route(shadow::PATH, get(shadow::show))
        .route("/console/audit", get(audit::show).post(audit::act))
        .route("/console/account", get(account::show).post(account::act))
        .route("/console/people", get(people::show).post(people::act))
        .route("/console/agents", get(agents::show).post(agents::act))
        .route("/console/passkey", post(passkeys::challenge))
        .route(AUTHORIZE_PATH, get(consent::show).post(consent::act))
        .route(sign_in::PATH, get(sign_in::show).post(sign_in::act))
        .route("/console/sign-in/provider", get(sign_in::to_provider))
        .route(oidc::RETURN_PATH, get(sign_in::from_provider))
        .route(links::PATH, get(sign_in::welcome).post(sign_in::enter))
        .route(SIGN_OUT_PATH, post(sign_in::sign_out))
        .route(
            "/console/console.css",
            asset("text/css; charset=utf-8", STYLE),
        )
        .route(
            "/console/console.js",
            asset("text/javascript; charset=utf-8", SCRIPT),
        )
        .route("/console/icon.svg", asset("image/svg+xml", ICON))
        .route_layer(from_fn(harden))
        .with_state(app)
}

/// Rejects cross-site POSTs, answers 304 for an unchanged page, and sets the security headers.
async fn harden(request: Request, next: Next) -> Response {
    let is_foreign = request
        .headers()
        .get("sec-fetch-site")
        .is_some_and(|site| site != "same-origin");
    let known = request.headers().get(header::IF_NONE_MATCH).cloned();
    let mut response = match request.method() {
        &Method::POST if is_foreign => StatusCode::FORBIDDEN.into_response(),
        _ => next.run(request).await,
    };
    if known.is_some() && response.headers().get(header::ETAG) == known.as_ref() {
        response = StatusCode::NOT_MODIFIED.into_response();
    }
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
        // With `no-referrer`, a browser would send its own forms with the Origin `null`.
        (header::REFERRER_POLICY, "same-origin"),
        (
            HeaderName::from_static("cross-origin-resource-policy"),
            "same-origin",
        ),
    ] {
        response
            .headers_mut()
            .entry(name)
            .or_insert(HeaderValue::from_static(value));
    }
    response
}
