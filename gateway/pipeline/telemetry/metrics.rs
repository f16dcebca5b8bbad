//! Prometheus metrics. A label's value comes from the configuration or from a fixed list, never
//! from a caller.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::encoding::{EncodeLabelSet, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use strum::IntoEnumIterator;

use super::{CallSummary, ToolUsed, ledger_metrics};
use crate::ledger::gauges::LedgerGauges;
use crate::model::effect::Effect;
use crate::model::reason::Code;
use crate::model::state::{Decision, State};

const BUCKETS_SECONDS: [f64; 13] = [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0,
];
/// A team's own rule could put anything in its code, so only these and the gateway's are named.
const SHIPPED_RULE_CODES: [&str; 8] = [
    "AML_LIMIT",
    "OFFLINE_PROFILE",
    "PAYEE_BLOCKED",
    "PAYEE_NOT_ALLOWED",
    "PAYMENT_LIMIT",
    "RAIL_NOT_IN_PROFILE",
    "REPEAT_LIMIT",
    "VELOCITY_LIMIT",
];

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Route {
    upstream: String,
    effect: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Ending {
    decision: &'static str,
    state: &'static str,
    replayed: bool,
}

type Latency = Family<Route, Histogram, fn() -> Histogram>;

pub struct Metrics {
    calls: Family<(Route, Ending), Counter>,
    refusals: Family<[(&'static str, &'static str); 1], Counter>,
    call_latency: Latency,
    upstream_latency: Latency,
}

/// What is read when the metrics are asked for, and so costs a call nothing.
pub struct Gauges {
    /// `None` if the store did not answer.
    pub ledger: Option<Arc<LedgerGauges>>,
    pub policy_is_rejected: bool,
    pub upstreams_up: BTreeMap<String, bool>,
    pub withheld_tools: usize,
    pub disk_free_bytes: u64,
    pub clock_is_right: bool,
    pub config_revision: String,
    pub is_config_loaded: bool,
    pub turned_away: BTreeMap<&'static str, u64>,
}

impl Default for Metrics {
    fn default() -> Self {
        let latency = || Latency::new_with_constructor(|| Histogram::new(BUCKETS_SECONDS));
        Self {
            calls: Family::default(),
            refusals: Family::default(),
            call_latency: latency(),
            upstream_latency: latency(),
        }
    }
}

impl Metrics {
    pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

    /// `upstream_took` is `None` for a call that was not forwarded.
    pub fn count(
        &self,
        summary: &CallSummary<'_>,
        took: Duration,
        upstream_took: Option<Duration>,
    ) {
        let route = route(summary.tool);
        self.call_latency
            .get_or_create(&route)
            .observe(took.as_secs_f64());
        if let Some(took) = upstream_took {
            self.upstream_latency
                .get_or_create(&route)
                .observe(took.as_secs_f64());
        }
        if let (State::Blocked, false, Some(first)) =
            (summary.state, summary.replayed, summary.reasons.first())
        {
            let code = Code::iter()
                .map(Code::as_str)
                .chain(SHIPPED_RULE_CODES)
                .find(|code| *code == first.code.as_str());
            self.refusals
                .get_or_create(&[("code", code.unwrap_or("OWN_RULE"))])
                .inc();
        }
        let (state, replayed) = (summary.state, summary.replayed);
        let ending = Ending {
            decision: decision_of(state),
            state: state.into(),
            replayed,
        };
        self.calls.get_or_create(&(route, ending)).inc();
    }

    pub fn render(&self, standing: Gauges) -> Result<String, std::fmt::Error> {
        let Gauges {
            ledger,
            policy_is_rejected,
            upstreams_up,
            withheld_tools,
            disk_free_bytes,
            clock_is_right,
            config_revision,
            is_config_loaded,
            turned_away,
        } = standing;
        let mut all = Registry::with_prefix("lango");
        all.register(
            "build",
            "The running release",
            Info::new([("version", env!("CARGO_PKG_VERSION"))]),
        );
        all.register(
            "config",
            "The configuration in force",
            Info::new([("revision", config_revision)]),
        );
        all.register(
            "config_last_reload_successful",
            "Whether the configuration on disk is the one in force",
            gauge(is_config_loaded.into()),
        );
        all.register(
            "calls",
            "Passes through the call stack, by how they ended",
            self.calls.clone(),
        );
        all.register(
            "refusals",
            "Refused calls, by their first code",
            self.refusals.clone(),
        );
        all.register(
            "call_duration_seconds",
            "Time in the call stack",
            self.call_latency.clone(),
        );
        all.register(
            "upstream_duration_seconds",
            "The part spent on the upstream",
            self.upstream_latency.clone(),
        );

        let counted = Family::<_, Counter>::default();
        turned_away.into_iter().for_each(|(cause, count)| {
            _ = counted.get_or_create(&[("cause", cause)]).inc_by(count)
        });
        all.register(
            "turned_away",
            "Requests refused before the call stack",
            counted,
        );
        all.register(
            "store_up",
            "Whether the store answers",
            gauge(ledger.is_some().into()),
        );
        if let Some(ledger) = ledger {
            ledger_metrics::register(&mut all, &ledger, upstreams_up.keys());
        }
        all.register(
            "policy_rejected",
            "Whether the latest edit of the policy did not load, or cannot be downloaded",
            gauge(policy_is_rejected.into()),
        );
        let upstreams = upstreams_up
            .into_iter()
            .map(|(name, is_up)| (name, is_up.into()));
        all.register(
            "upstream_up",
            "Whether an upstream is connected and answers",
            gauges("upstream", upstreams),
        );
        let withheld = gauge(withheld_tools.try_into().unwrap_or(i64::MAX));
        all.register(
            "withheld_tools",
            "Upstreams' tools that are not served",
            withheld,
        );
        let free = gauge(disk_free_bytes.try_into().unwrap_or(i64::MAX));
        all.register(
            "disk_free_bytes",
            "Free space on the data folder's disk",
            free,
        );
        all.register(
            "clock_right",
            "Whether the clock agrees with the store",
            gauge(clock_is_right.into()),
        );

        let mut page = String::new();
        text::encode(&mut page, &all).map(|()| page)
    }
}

fn route(tool: Option<ToolUsed<'_>>) -> Route {
    let effect = tool.map_or("", |tool| match tool.effect {
        Effect::Read => "read",
        Effect::Write => "write",
        Effect::Collect => "collect",
        Effect::Pay => "pay",
    });
    Route {
        upstream: tool
            .map(|tool| tool.upstream.to_owned())
            .unwrap_or_default(),
        effect,
    }
}

pub(super) fn decision_of(state: State) -> &'static str {
    match state.decision() {
        Decision::Allow => "allow",
        Decision::Block => "block",
        Decision::Escalate => "escalate",
    }
}

pub(super) fn gauge(value: i64) -> Gauge {
    let gauge = Gauge::default();
    gauge.set(value);
    gauge
}

pub(super) fn gauges(
    label: &'static str,
    values: impl Iterator<Item = (String, i64)>,
) -> Family<[(&'static str, String); 1], Gauge> {
    let family = Family::<_, Gauge>::default();
    values.for_each(|(name, value)| _ = family.get_or_create(&[(label, name)]).set(value));
    family
}
