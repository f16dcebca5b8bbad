//! Health probes and metrics, which need no token.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde_json::json;
use tokio::sync::Mutex;

use super::App;
use crate::model::state;
use crate::pipeline::telemetry::{Gauges, Metrics};

const OPEN_STATES: [state::State; 5] = {
    use state::State::{Dispatched, Held, Pending, Queued, Unknown};
    [Held, Queued, Dispatched, Pending, Unknown]
};
const STORE_TIMEOUT: Duration = Duration::from_secs(3);
/// `/metrics` is unauthenticated, so a count is cached for this multiple of its query time. Scrapes
/// can then use only about 5% of the store's time.
const CACHE_FACTOR: u32 = 20;

type OpenCalls = Vec<(state::State, i64)>;

struct MetricsState {
    app: Arc<App>,
    /// The latest counts, and when they expire.
    cached: Mutex<Option<(OpenCalls, Instant)>>,
}

struct ReadinessState {
    app: Arc<App>,
    /// When the latest store check started, and whether it succeeded.
    last_check: Mutex<Option<(Instant, bool)>>,
}

/// The probes bypass the load shedder, so that a flood cannot make a load balancer remove the node.
pub(super) fn routes(app: Arc<App>) -> Router {
    Router::new()
        .route("/healthz", get(Json(json!({ "status": "ok" }))))
        .route("/readyz", get(ready))
        .with_state(Arc::new(ReadinessState {
            app,
            last_check: Mutex::default(),
        }))
}

pub(super) fn metrics_route(app: Arc<App>) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .with_state(Arc::new(MetricsState {
            app,
            cached: Mutex::default(),
        }))
}

impl ReadinessState {
    /// Coalesces concurrent probes: one query runs at a time, and its result answers every probe
    /// that arrived before the query started.
    async fn store_is_up(&self) -> bool {
        let arrived_at = Instant::now();
        let mut last_check = self.last_check.lock().await;
        if let Some((_, is_up)) = last_check.filter(|(checked_at, _)| arrived_at < *checked_at) {
            return is_up;
        }
        let started_at = Instant::now();
        let is_up = self
            .app
            .ledger
            .store
            .transact(|tx| tx.audit_head())
            .await
            .is_ok();
        *last_check = Some((started_at, is_up));
        is_up
    }
}

/// An unhealthy upstream is reported but does not fail the probe, because the others still work.
async fn ready(State(readiness): State<Arc<ReadinessState>>) -> impl IntoResponse {
    let app = &readiness.app;
    let store_is_up = readiness.store_is_up().await;
    let clock_is_right = app.ledger.clock_check.check().is_ok();
    // A full disk does not fail the probe, or people could not reach the gateway to freeze it.
    let is_ready = store_is_up
        && clock_is_right
        && app.pipeline.registry.is_ready()
        && !app.tasks.stopping.is_cancelled();
    let label = |is_up: bool| if is_up { "up" } else { "down" };
    let upstreams = app
        .pipeline
        .registry
        .upstreams()
        .iter()
        .map(|(name, upstream)| (name, label(upstream.problem().is_none())));
    let mut report = json!({ "ready": is_ready, "store": label(store_is_up), "upstreams": upstreams.collect::<BTreeMap<_, _>>() });
    report["clock"] = if clock_is_right { "right" } else { "wrong" }.into();
    report["disk"] = <&str>::from(app.ledger.disk.space()).into();
    report["policy"] = app.pipeline.policy.health();
    (
        if is_ready {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        },
        Json(report),
    )
}

async fn metrics(State(scrape): State<Arc<MetricsState>>) -> impl IntoResponse {
    let app = &scrape.app;
    let upstreams = app.pipeline.registry.upstreams().iter();
    let gauges = Gauges {
        open_calls: tokio::time::timeout(STORE_TIMEOUT, scrape.open_calls())
            .await
            .ok()
            .flatten(),
        upstreams_up: upstreams
            .map(|(name, upstream)| (name.clone(), upstream.problem().is_none()))
            .collect(),
        withheld_tools: app.pipeline.registry.catalog().withheld().len(),
        disk_free_bytes: app.ledger.disk.free_bytes(),
        clock_is_right: app.ledger.clock_check.check().is_ok(),
        turned_away: app.ledger.tally.totals(),
    };
    let page = app.calls.metrics.render(gauges);
    page.map(|page| ([(CONTENT_TYPE, Metrics::CONTENT_TYPE)], page))
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

impl MetricsState {
    async fn open_calls(&self) -> Option<OpenCalls> {
        let mut cached = self.cached.lock().await;
        if cached
            .as_ref()
            .is_none_or(|(_, until)| *until <= Instant::now())
        {
            let counting = self.app.ledger.store.read(|tx| {
                let started = Instant::now();
                let counts = OPEN_STATES
                    .into_iter()
                    .map(|state| tx.count_calls(state, u32::MAX).map(|count| (state, count)));
                Ok((
                    counts.collect::<Result<_, _>>()?,
                    started + started.elapsed() * CACHE_FACTOR,
                ))
            });
            *cached = counting.await.ok();
        }
        cached.as_ref().map(|(counts, _)| counts.clone())
    }
}
