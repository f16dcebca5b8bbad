//! OpenTelemetry spans, sent over OTLP/HTTP. While no collector is set, each function here only
//! reads one flag.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use futures_util::future::Either;
use opentelemetry::context::FutureExt;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::{OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, SpanData, SpanExporter};
use regex::Regex;
use rmcp::model::JsonObject;

use super::CallSummary;
use super::metrics::decision_of;
use crate::base::proxy::Proxy;
use crate::model::state::State;

/// W3C trace context, as headers and as keys of `_meta`.
pub const CONTEXT_KEYS: [&str; 2] = ["traceparent", "tracestate"];

/// The pattern that each key's value must match, in the same order.
static CONTEXT_FORMS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    let member = r"[a-z0-9][a-z0-9_*/@-]*=[!-+\--<>-~]+";
    [
        "^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$".to_owned(),
        format!("^{member}( ?, ?{member})*$"),
    ]
    .map(|form| Regex::new(&form).expect("the pattern is valid"))
});
const MAX_CONTEXT_BYTES: usize = 512;

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// The well-formed part of a caller's trace context. `tracestate` is kept only with a valid
/// `traceparent`.
pub fn well_formed<'a>(given: impl Fn(&str) -> Option<&'a str>) -> JsonObject {
    let member = |(place, key): (usize, &str)| {
        let text = given(key).filter(|text| {
            text.len() <= MAX_CONTEXT_BYTES && CONTEXT_FORMS[place].is_match(text)
        })?;
        Some((key.to_owned(), text.into()))
    };
    CONTEXT_KEYS
        .into_iter()
        .enumerate()
        .map_while(member)
        .collect()
}

/// Dropping it sends the spans that are still queued.
pub struct Tracing(SdkTracerProvider);

impl Drop for Tracing {
    fn drop(&mut self) {
        // The exporter has logged any failure.
        let _ = self.0.shutdown();
    }
}

/// Starts tracing if the standard variables ask for it. A mistake in them stops no payment.
pub fn start(proxy: &Proxy) -> Option<Tracing> {
    let setting = |name: &str| {
        std::env::var(name)
            .ok()
            .map(|value| value.trim().to_lowercase())
            .filter(|value| !value.is_empty())
    };
    let otlp = |name| {
        setting(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
            .or(setting(&format!("OTEL_EXPORTER_OTLP_{name}")))
    };
    let is_wanted = setting("OTEL_TRACES_EXPORTER")
        .map_or(otlp("ENDPOINT").is_some(), |value| value.contains("otlp"));
    if !is_wanted || setting("OTEL_SDK_DISABLED").is_some_and(|value| value == "true") {
        return None;
    }
    let exporter = match otlp("PROTOCOL").as_deref() {
        None | Some("http/protobuf") => {
            let timeout_ms = otlp("TIMEOUT").and_then(|ms| ms.parse().ok());
            exporter(
                proxy,
                timeout_ms.map_or(OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Duration::from_millis),
            )
        }
        Some(_) => None,
    };
    let Some(exporter) = exporter else {
        // The library's own message quotes the endpoint, which may hold a secret.
        tracing::warn!(
            "no traces are sent: OTEL_EXPORTER_OTLP_* must give a URL, for http/protobuf without compression"
        );
        return None;
    };
    let mut resource = Resource::builder()
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let is_named =
        setting("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|value| value.contains("service.name"));
    if !is_named && setting("OTEL_SERVICE_NAME").is_none() {
        resource = resource.with_service_name("lango");
    }
    let exporter = Watched {
        exporter,
        is_failing: AtomicBool::new(false),
    };
    let provider = SdkTracerProvider::builder()
        .with_resource(resource.build())
        .with_batch_exporter(exporter)
        .build();
    TRACER.get_or_init(|| provider.tracer("lango"));
    Some(Tracing(provider))
}

/// The library's own client would take its proxy from the environment.
fn exporter(proxy: &Proxy, timeout: Duration) -> Option<opentelemetry_otlp::SpanExporter> {
    let mut client = reqwest::blocking::Client::builder()
        .no_proxy()
        .timeout(timeout);
    if let Some(proxy) = proxy.for_reqwest() {
        client = client.proxy(proxy);
    }
    // A blocking client cannot be built on a thread of the runtime.
    let client = std::thread::spawn(|| client.build()).join().ok()?.ok()?;
    let exporter = opentelemetry_otlp::SpanExporter::builder().with_http();
    exporter.with_http_client(client).build().ok()
}

/// Logs when the collector stops taking spans, which the library would keep to itself.
#[derive(Debug)]
struct Watched {
    exporter: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

impl SpanExporter for Watched {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let sent = self.exporter.export(batch).await;
        if !self.is_failing.swap(sent.is_err(), Ordering::Relaxed) && sent.is_err() {
            tracing::warn!(
                "the OTLP collector is not taking spans; they are dropped until it does"
            );
        }
        sent
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

/// The span of one pass through the call stack.
pub struct CallSpan(Option<Context>);

impl CallSpan {
    /// It continues the trace that `meta` names, if any.
    pub fn start(name: &'static str, meta: &JsonObject) -> Self {
        Self(TRACER.get().map(|tracer| {
            let text = |key: &str| Some((key.to_owned(), meta.get(key)?.as_str()?.to_owned()));
            let carrier: HashMap<_, _> = CONTEXT_KEYS.into_iter().filter_map(text).collect();
            let parent =
                TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier);
            parent.with_span(
                tracer
                    .span_builder(name)
                    .with_kind(SpanKind::Server)
                    .start_with_context(tracer, &parent),
            )
        }))
    }

    pub fn around<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        within(self.0.clone(), work)
    }

    pub fn end(self, summary: &CallSummary<'_>) {
        let Some(context) = self.0 else { return };
        let (span, state) = (context.span(), summary.state);
        span.set_attributes([
            KeyValue::new("lango.call.id", summary.id.to_string()),
            KeyValue::new("lango.decision", decision_of(state)),
            KeyValue::new("lango.state", <&str>::from(state)),
            KeyValue::new("lango.replayed", summary.replayed),
        ]);
        if let Some(tool) = summary.tool {
            span.set_attributes([
                KeyValue::new("lango.upstream", tool.upstream.to_owned()),
                KeyValue::new("lango.tool", tool.name.to_owned()),
                KeyValue::new("lango.effect", tool.effect.to_string()),
            ]);
        }
        if !summary.reasons.is_empty() {
            let codes: Vec<_> = summary
                .reasons
                .iter()
                .map(|reason| reason.code.as_str())
                .collect();
            span.set_attribute(KeyValue::new("lango.codes", codes.join(" ")));
        }
        // A refusal is not an error of the gateway, so it does not mark the span as failed.
        if matches!(state, State::Failed | State::Unknown) {
            span.set_status(Status::error(state.to_string()));
        }
    }
}

/// Gives `work` a span of its own, if it is part of a call that has one. The span ends when the
/// future is dropped.
pub fn layer<F: Future>(name: &'static str, work: F) -> impl Future<Output = F::Output> {
    let traced = TRACER
        .get()
        .map(|tracer| (tracer, Context::current()))
        .filter(|(_, call)| call.has_active_span());
    let kind = if name == "forward" {
        SpanKind::Client
    } else {
        SpanKind::Internal
    };
    let span = |(tracer, call): (&SdkTracer, Context)| {
        call.with_span(
            tracer
                .span_builder(name)
                .with_kind(kind)
                .start_with_context(tracer, &call),
        )
    };
    within(traced.map(span), work)
}

fn within<F: Future>(context: Option<Context>, work: F) -> impl Future<Output = F::Output> {
    match context {
        Some(context) => Either::Left(work.with_context(context)),
        None => Either::Right(work),
    }
}

/// Makes the present span the parent of whatever receives `meta`. With tracing off, the caller's
/// own context stays.
pub fn carry_on(meta: &mut JsonObject) {
    if TRACER.get().is_some() {
        let mut carrier = HashMap::new();
        TraceContextPropagator::new().inject(&mut carrier);
        meta.retain(|key, _| !CONTEXT_KEYS.contains(&key.as_str()));
        meta.extend(
            carrier
                .into_iter()
                .filter(|(_, value)| !value.is_empty())
                .map(|(key, value)| (key, value.into())),
        );
    }
}
