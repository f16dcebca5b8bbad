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
/// Anyone can scrape, so a count is reused for this many times as long as it kept the store busy.
const REST_FACTOR: u32 = 20;

type OpenCalls = Vec<(state::State, i64)>;

struct Scraped {
    app: Arc<App>,
    /// The last count, and until when it serves.
    counted: Mutex<Option<(OpenCalls, Instant)>>,
}

struct Probed {
    context: Arc<App>,
    /// When the store was last asked, and whether it answered.
    asked: Mutex<Option<(Instant, bool)>>,
}

/// These are never refused for want of room: a flood must not get a node taken out of service.
pub(super) fn routes(context: Arc<App>) -> Router {
    Router::new()
        .route("/healthz", get(Json(json!({ "status": "ok" }))))
        .route("/readyz", get(ready))
        .with_state(Arc::new(Probed {
            context,
            asked: Mutex::default(),
        }))
}

pub(super) fn metrics_route(app: Arc<App>) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .with_state(Arc::new(Scraped {
            app,
            counted: Mutex::default(),
        }))
}

impl Probed {
    /// The store gets one question at a time, whose answer serves every probe that came before it.
    async fn store_answers(&self) -> bool {
        let came_at = Instant::now();
        let mut asked = self.asked.lock().await;
        if let Some((_, answered)) = asked.filter(|(asked_at, _)| came_at < *asked_at) {
            return answered;
        }
        asked
            .insert((
                Instant::now(),
                self.context
                    .ledger
                    .store
                    .transact(|tx| tx.audit_head())
                    .await
                    .is_ok(),
            ))
            .1
    }
}

/// A sick upstream is named but does not fail the probe: the others are still served.
async fn ready(State(probed): State<Arc<Probed>>) -> impl IntoResponse {
    let (context, store_answers) = (&probed.context, probed.store_answers().await);
    let clock_is_right = context.ledger.clock_check.check().is_ok();
    // A full disk does not fail the probe, or people could not reach the gateway to freeze it.
    let is_ready = store_answers
        && clock_is_right
        && context.pipeline.registry.is_ready()
        && !context.tasks.stopping.is_cancelled();
    let word = |is_up: bool| if is_up { "up" } else { "down" };
    let upstreams = context
        .pipeline
        .registry
        .upstreams()
        .iter()
        .map(|(name, upstream)| (name, word(upstream.problem().is_none())));
    let mut report = json!({ "ready": is_ready, "store": word(store_answers), "upstreams": upstreams.collect::<BTreeMap<_, _>>() });
    report["clock"] = if clock_is_right { "right" } else { "wrong" }.into();
    report["disk"] = <&str>::from(context.ledger.disk.space()).into();
    report["policy"] = context.pipeline.policy.health();
    (
        if is_ready {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        },
        Json(report),
    )
}

async fn metrics(State(scraped): State<Arc<Scraped>>) -> impl IntoResponse {
    let context = &scraped.app;
    let upstreams = context.pipeline.registry.upstreams().iter();
    let standing = Gauges {
        open_calls: tokio::time::timeout(STORE_TIMEOUT, scraped.open_calls())
            .await
            .ok()
            .flatten(),
        upstreams_up: upstreams
            .map(|(name, upstream)| (name.clone(), upstream.problem().is_none()))
            .collect(),
        withheld_tools: context.pipeline.registry.catalog().withheld().len(),
        disk_free_bytes: context.ledger.disk.free_bytes(),
        clock_is_right: context.ledger.clock_check.check().is_ok(),
        turned_away: context.ledger.tally.totals(),
    };
    let page = scraped.app.calls.metrics.render(standing);
    page.map(|page| ([(CONTENT_TYPE, Metrics::CONTENT_TYPE)], page))
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

impl Scraped {
    async fn open_calls(&self) -> Option<OpenCalls> {
        let mut counted = self.counted.lock().await;
        if counted
            .as_ref()
            .is_none_or(|(_, until)| *until <= Instant::now())
        {
            let counting = self.app.ledger.store.transact(|tx| {
                let started = Instant::now();
                let counts = OPEN_STATES
                    .into_iter()
                    .map(|state| tx.count_calls(state, u32::MAX).map(|count| (state, count)));
                Ok((
                    counts.collect::<Result<_, _>>()?,
                    started + started.elapsed() * REST_FACTOR,
                ))
            });
            *counted = counting.await.ok();
        }
        counted.as_ref().map(|(counts, _)| counts.clone())
    }
}
