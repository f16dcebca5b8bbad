//! Health probes, which need no token.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use serde_json::json;

use crate::call::Context;

pub(super) fn routes(context: Arc<Context>) -> Router {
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
    let mut report =
        json!({ "ready": is_ready, "store": word(store_answers), "upstreams": upstreams.collect::<BTreeMap<_, _>>() });
    report["policy"] = context.policy.health();
    (if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(report))
}
