//! Assembles the routes and their HTTP middleware.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use http::{HeaderName, Request, StatusCode};
use tower::ServiceBuilder;
use tower_http::request_id::{MakeRequestUuid, PropagateRequestIdLayer, SetRequestIdLayer};
use tower_http::timeout::TimeoutLayer;
use tower_http::trace::TraceLayer;

use super::config::Config;
use super::http::load_shedder::{LoadShedder, RouteClass};
use super::http::unauthenticated::{self, SessionCache};
use super::http::{Challenger, HttpService, bearer, origin};
use super::{App, api, callbacks, console, discovery, mcp, oauth, probes};
use crate::base::current::Current;
use crate::upstream::connection::MAX_TIMEOUT;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

pub fn stack(app: Current<App>, config: &Config) -> HttpService {
    let identity = app.get().identity.clone();
    let challenger = Challenger::new(&config.public_url(), identity.verifier.scope_prefix());
    let shedder = LoadShedder::new(identity.clone(), config.file.agent_limits);
    let sessions = Arc::new(SessionCache::default());
    let route_class = |route_class: RouteClass| {
        from_fn_with_state((shedder.clone(), route_class), unauthenticated::admit)
    };
    let authenticator = bearer::Authenticator {
        shedder: shedder.clone(),
        sessions: sessions.clone(),
        challenger: challenger.clone(),
    };
    let mut authenticated = Router::new()
        .merge(mcp::routes(app.clone(), challenger.clone()))
        .merge(api::routes(app.clone(), challenger))
        // Authenticate before reading any body, so that only known callers can make the gateway
        // buffer data, each within its quota.
        .route_layer(from_fn_with_state(
            Arc::new(authenticator),
            bearer::authenticate,
        ));
    if !config.file.allowed_origins.is_empty() {
        // Outside authentication, since a preflight carries no token.
        authenticated = authenticated.route_layer(origin::cors());
    }
    let outer = ServiceBuilder::new()
        .map_response(IntoResponse::into_response)
        .layer(SetRequestIdLayer::new(REQUEST_ID, MakeRequestUuid))
        .layer(PropagateRequestIdLayer::new(REQUEST_ID))
        .layer(
            TraceLayer::new_for_http()
                .make_span_with(span)
                .on_request(())
                .on_response(log_status)
                .on_failure(()),
        )
        // A backstop above the longest upstream timeout. A call normally hits its own timeout
        // first, which gives a more useful error.
        .layer(TimeoutLayer::with_status_code(
            StatusCode::GATEWAY_TIMEOUT,
            MAX_TIMEOUT + Duration::from_secs(60),
        ));
    let oauth_routes = oauth::routes(identity.clone()).route_layer(route_class(RouteClass::OAuth));
    let to_console = from_fn_with_state(
        (shedder.clone(), sessions),
        unauthenticated::admit_to_console,
    );
    let router: Router = authenticated
        .merge(console::routes(app.clone()).route_layer(to_console))
        .route_layer(from_fn_with_state(
            Arc::new(origin::Allowed::new(config)),
            origin::check,
        ))
        // These skip the Host and Origin check: discovery and OAuth are open to any origin,
        // callbacks are authenticated by their route's secret, and probes address a node by IP.
        .merge(discovery::routes(&app.get()))
        .merge(oauth_routes)
        .merge(callbacks::routes(app.clone()).route_layer(route_class(RouteClass::Callbacks)))
        .merge(
            probes::metrics_route(app.clone(), config.file.notify_pending_after)
                .route_layer(route_class(RouteClass::Metrics)),
        )
        .merge(probes::routes(app))
        // Builds the routes now rather than for each request.
        .with_state(());
    // Around the router: as a layer of each route, all of it would be cloned for every request.
    HttpService::new(outer.service(router))
}

fn span(request: &Request<Body>) -> tracing::Span {
    let id = request
        .headers()
        .get(REQUEST_ID)
        .and_then(|id| id.to_str().ok());
    // Log no query, where a client may have put its token, and no callback path, which may contain
    // the route's secret.
    let path = Some(request.uri().path())
        .filter(|path| !path.contains(callbacks::PREFIX))
        .unwrap_or(callbacks::PREFIX);
    tracing::debug_span!("request", id, method = %request.method(), path)
}

fn log_status(response: &Response, latency: Duration, _: &tracing::Span) {
    tracing::debug!(status = response.status().as_u16(), ?latency, "answered");
}
