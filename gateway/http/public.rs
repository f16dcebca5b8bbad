//! The routes that need no token: discovery documents and health probes.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use http::{StatusCode, header};
use serde_json::json;

use crate::auth::scope;
use crate::call::Context;
use crate::config::Config;

pub(super) const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

pub(super) fn discovery(context: &Context, config: &Config) -> Router {
    let public_url = config.public_url();
    let metadata = Json(json!({
        "resource": public_url,
        "resource_name": "Lango",
        "authorization_servers": context.verifier.authorization_servers(),
        "bearer_methods_supported": ["header"],
        "scopes_supported": scope::AGENT,
    }));
    let metadata = get(([(header::ACCESS_CONTROL_ALLOW_ORIGIN, "*")], metadata));
    Router::new()
        .without_v07_checks()
        .route(METADATA_PATH, metadata.clone())
        .route(&format!("{METADATA_PATH}{}", public_url.path()), metadata)
}

pub(super) fn probes(context: Arc<Context>) -> Router {
    Router::new()
        .route("/healthz", get(Json(json!({ "status": "ok" }))))
        .route("/readyz", get(ready))
        .with_state(context)
}

/// A sick upstream is named but does not fail the probe: the others are still served.
async fn ready(State(context): State<Arc<Context>>) -> impl IntoResponse {
    let store_answers = context.store.transact(|tx| tx.audit_head()).await.is_ok();
    let is_ready = store_answers && context.registry.is_ready() && !context.stopping.is_cancelled();
    let word = |is_up: bool| if is_up { "up" } else { "down" };
    let upstreams =
        context.registry.upstreams().iter().map(|(name, upstream)| (name, word(upstream.problem().is_none())));
    let report =
        json!({ "ready": is_ready, "store": word(store_answers), "upstreams": upstreams.collect::<BTreeMap<_, _>>() });
    (if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(report))
}
