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
use crate::base::current::Current;
use crate::ledger::gauges::LedgerGauges;
use crate::pipeline::telemetry::{Gauges, Metrics};

const STORE_TIMEOUT: Duration = Duration::from_secs(3);
/// `/metrics` is unauthenticated, so a count is cached for this multiple of its query time. Scrapes
/// can then use only about 5% of the store's time.
const CACHE_FACTOR: u32 = 20;

struct MetricsState {
    app: Current<App>,
    overdue_after: Duration,
    /// The latest figures, and when they expire.
    cached: Mutex<Option<(Arc<LedgerGauges>, Instant)>>,
}

struct ReadinessState {
    app: Current<App>,
    /// When the latest store check started, and whether it succeeded.
    last_check: Mutex<Option<(Instant, bool)>>,
}

/// The probes bypass the load shedder, so that a flood cannot make a load balancer remove the node.
pub(super) fn routes(app: Current<App>) -> Router {
    Router::new()
        .route("/healthz", get(Json(json!({ "status": "ok" }))))
        .route("/readyz", get(ready))
        .with_state(Arc::new(ReadinessState {
            app,
            last_check: Mutex::default(),
        }))
}

pub(super) fn metrics_route(app: Current<App>, overdue_after: Duration) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .with_state(Arc::new(MetricsState {
            app,
            overdue_after,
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
        let app = self.app.get();
        let is_up = app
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
    let app = readiness.app.get();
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
    report["config"] = app.config.health();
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
    let app = scrape.app.get();
    let upstreams = app.pipeline.registry.upstreams().iter();
    let gauges = Gauges {
        ledger: tokio::time::timeout(STORE_TIMEOUT, scrape.ledger_gauges())
            .await
            .ok()
            .flatten(),
        upstreams_up: upstreams
            .map(|(name, upstream)| (name.clone(), upstream.problem().is_none()))
            .collect(),
        policy_is_rejected: app.pipeline.policy.is_out_of_date(),
        withheld_tools: app.pipeline.registry.catalog().withheld().len(),
        disk_free_bytes: app.ledger.disk.free_bytes(),
        clock_is_right: app.ledger.clock_check.check().is_ok(),
        config_revision: app.config.revision.clone(),
        is_config_loaded: app.config.rejection().is_none(),
        turned_away: app.ledger.tally.totals(),
    };
    let page = app.calls.metrics.render(gauges);
    page.map(|page| ([(CONTENT_TYPE, Metrics::CONTENT_TYPE)], page))
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

impl MetricsState {
    async fn ledger_gauges(&self) -> Option<Arc<LedgerGauges>> {
        let mut cached = self.cached.lock().await;
        if cached
            .as_ref()
            .is_none_or(|(_, until)| *until <= Instant::now())
        {
            let overdue_after = self.overdue_after;
            let app = self.app.get();
            let counting = app.ledger.read(move |ledger, tx, now| {
                let started = Instant::now();
                let gauges = Arc::new(ledger.gauges(tx, overdue_after, now)?);
                Ok((gauges, started + started.elapsed() * CACHE_FACTOR))
            });
            *cached = counting.await.ok();
        }
        cached.as_ref().map(|(counts, _)| counts.clone())
    }
}
