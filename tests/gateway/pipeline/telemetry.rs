//! Spans, metrics and logs tell operators what happened, and nothing that a caller wrote.

use std::sync::Arc;

use axum::Router;
use axum::routing::post;
use bytes::Bytes;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use parking_lot::Mutex;
use prost::Message;
use serde_json::{Value, json};

use crate::evidence::oscal::in_run;
use crate::harness::{Bed, eventually, phone};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER: &str = "00f067aa0ba902b7";

/// An OTLP collector's URL, and the bodies that it receives.
async fn collector() -> (String, Arc<Mutex<Vec<Bytes>>>) {
    let received = Arc::<Mutex<Vec<Bytes>>>::default();
    let kept = received.clone();
    let routes = Router::new().route(
        "/v1/traces",
        post(async move |body: Bytes| kept.lock().push(body)),
    );
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move { axum::serve(listener, routes).await });
    (url, received)
}

async fn stop(bed: &mut Bed) -> String {
    let mut process = bed.process.take().unwrap();
    process.terminate().await;
    assert!(process.exit().await.success());
    process.output()
}

#[tokio::test]
async fn each_layer_has_a_span_in_the_callers_trace_which_goes_on_to_the_upstream() {
    let ((url, received), mut bed) = (collector().await, Bed::new());
    bed.spawn(&[("OTEL_EXPORTER_OTLP_ENDPOINT", &url), ("NO_PROXY", "*")])
        .await;
    let (agent, parent) = (
        bed.mandated("agent").await,
        format!("00-{TRACE}-{CALLER}-01"),
    );
    let arguments =
        json!({ "amount": 10, "to": phone(1), "note": "NOTE-MARKER", "pin": "PIN-MARKER" });
    let paid = agent
        .with_header("traceparent", &parent)
        .pay_with("a", arguments)
        .await;
    agent
        .rpc(
            "tools/call",
            json!({ "name": "TOOL-MARKER", "_meta": { "traceparent": parent } }),
        )
        .await;
    agent.read().await;
    stop(&mut bed).await;

    let bodies = received.lock().clone();
    let requests = bodies
        .iter()
        .map(|body| ExportTraceServiceRequest::decode(body.clone()).unwrap());
    let spans: Vec<Span> = requests
        .flat_map(|it| it.resource_spans)
        .flat_map(|it| it.scope_spans)
        .flat_map(|it| it.spans)
        .collect();
    let children = |id: &[u8]| -> Vec<&Span> {
        spans
            .iter()
            .filter(|span| span.parent_span_id == id)
            .collect()
    };
    let [payment, refusal] = children(&hex::decode(CALLER).unwrap())[..] else {
        panic!("{spans:#?}")
    };
    let layers = children(&payment.span_id);
    assert_eq!(
        layers.iter().map(|span| &span.name).collect::<Vec<_>>(),
        [
            "describe", "scope", "replay", "policy", "approval", "budget", "admit", "forward",
            "record"
        ]
    );
    assert!(layers.is_sorted_by(|a, b| a.end_time_unix_nano <= b.start_time_unix_nano));
    assert!(
        layers
            .iter()
            .all(|span| hex::encode(&span.trace_id) == TRACE)
    );
    assert!(
        format!("{payment:?}").contains(paid.id())
            && format!("{refusal:?}").contains("UNKNOWN_TOOL")
    );
    assert_eq!(
        (children(&refusal.span_id).len(), children(&[]).len()),
        (1, 1)
    );
    let forwarded = format!("00-{TRACE}-{}-01", hex::encode(&layers[7].span_id));
    assert_eq!(
        bed.bank.books().executed[0]["_meta"]["traceparent"],
        forwarded
    );

    let sent = String::from_utf8_lossy(&bodies.concat()).into_owned();
    assert!(sent.contains("service.name") && !sent.contains("unknown_service"));
    assert!(
        ["MARKER", "712000", &agent.token]
            .iter()
            .all(|secret| !sent.contains(secret))
    );
}

#[tokio::test]
async fn without_a_collector_the_callers_trace_context_passes_through() {
    let bed = Bed::started().await;
    let parent = format!("00-{TRACE}-{CALLER}-01");
    let agent = bed
        .mandated("agent")
        .await
        .with_header("traceparent", &parent);
    for (n, (state, passed)) in [
        ("a=1,b@c=x:y", json!("a=1,b@c=x:y")),
        ("a=any free text", json!(null)),
    ]
    .iter()
    .enumerate()
    {
        agent
            .with_header("tracestate", state)
            .pay(&n.to_string(), 10, n)
            .await;
        let meta = bed.bank.books().executed[n]["_meta"].clone();
        assert_eq!(
            (&meta["traceparent"], &meta["tracestate"]),
            (&json!(parent), passed)
        );
    }
    let arguments = json!({ "amount": 10, "to": "0712345678", "idempotency_key": "in-its-meta" });
    let call =
        json!({ "name": "bank_pay", "arguments": arguments, "_meta": { "traceparent": parent } });
    bed.agent("agent").rpc("tools/call", call).await;
    assert_eq!(bed.bank.books().executed[2]["_meta"]["traceparent"], parent);
}

#[tokio::test]
async fn a_collector_that_fails_or_is_set_up_wrongly_is_logged_and_stops_no_call() {
    let astray = format!("{}/SECRET-MARKER", collector().await.0);
    for (protocol, complaint) in [
        ("http/protobuf", "not taking spans"),
        ("grpc", "no traces are sent"),
    ] {
        let mut bed = Bed::new();
        let endpoint = ("OTEL_EXPORTER_OTLP_ENDPOINT", astray.as_str());
        bed.spawn(&[
            endpoint,
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            ("NO_PROXY", "*"),
        ])
        .await;
        assert_eq!(bed.agent("agent").read().await.state(), "succeeded");
        let log = stop(&mut bed).await;
        assert!(log.contains(complaint) && !log.contains("MARKER"), "{log}");
    }
}

#[tokio::test]
async fn metrics_count_calls_and_name_nothing_that_a_caller_chose() {
    let bed = Bed::with(|bed| {
        let rule =
            "block contains {\"code\": input.arguments.note, \"message\": \"No.\"} if input.arguments.amount == 7";
        bed.write("policies/odd.rego", format!("package lango.rules.odd\n{rule}"));
    })
    .await;
    let agent = in_run(&bed.mandated("AGENT-MARKER").await, "RUN-MARKER");
    for n in 0..3 {
        agent.read().await;
        agent.pay("a", 100, 1).await;
        agent.call(&format!("TOOL-MARKER-{n}"), json!({})).await;
    }
    agent.pay_noting("b", 100, 2, "odd").await;
    agent.pay("c", 801, 3).await;
    agent.pay_noting("d", 7, 4, "CODE_MARKER").await;
    bed.agent("other").pay("e", 100, 5).await;
    bed.bearer("forged").read().await;

    let page = bed.bearer("").get("/metrics").await;
    let text = page.body.as_str().unwrap();
    for line in [
        r#"lango_calls_total{upstream="bank",effect="read",decision="allow",state="succeeded",replayed="false"} 3"#,
        r#"lango_calls_total{upstream="bank",effect="pay",decision="allow",state="succeeded",replayed="false"} 1"#,
        r#"lango_calls_total{upstream="bank",effect="pay",decision="allow",state="succeeded",replayed="true"} 2"#,
        r#"lango_calls_total{upstream="",effect="",decision="block",state="blocked",replayed="false"} 3"#,
        r#"lango_refusals_total{code="BUDGET_EXHAUSTED"} 1"#,
        r#"lango_refusals_total{code="OWN_RULE"} 1"#,
        r#"lango_call_duration_seconds_count{upstream="bank",effect="pay"} 7"#,
        r#"lango_upstream_duration_seconds_count{upstream="bank",effect="pay"} 2"#,
        r#"lango_turned_away_total{cause="UNAUTHENTICATED"} 1"#,
        r#"lango_open_calls{state="held"} 1"#,
        r#"lango_open_calls{state="unknown"} 1"#,
        r#"lango_upstream_up{upstream="bank"} 1"#,
        "lango_store_up 1",
    ] {
        assert!(text.lines().any(|it| it == line), "no {line} in {text}");
    }
    assert!(
        !text.contains("MARKER") && !text.contains("712000"),
        "{text}"
    );
}

#[tokio::test]
async fn metrics_show_an_upstream_that_is_down() {
    let mut bed = Bed::started().await;
    bed.bank.stop().await;
    eventually("the gauge falling", async || {
        bed.agent("agent").read().await;
        bed.bearer("")
            .get("/metrics")
            .await
            .body
            .as_str()
            .unwrap()
            .contains("lango_upstream_up{upstream=\"bank\"} 0")
    })
    .await;
}

#[tokio::test]
async fn logs_can_be_json() {
    let bed = Bed::new();
    bed.write_config();
    let log = std::fs::File::create(bed.dir().join("log")).unwrap();
    let serve =
        |format| crate::harness::command(bed.dir(), &["serve"], &[("LANGO_LOG_FORMAT", format)]);
    let _serving = serve("json").stderr(log).spawn().unwrap();
    let logged = || std::fs::read_to_string(bed.dir().join("log")).unwrap();
    eventually("the address", async || {
        logged().contains("the console is at")
    })
    .await;
    let line: Value = serde_json::from_str(
        logged()
            .lines()
            .find(|it| it.contains("listening on"))
            .unwrap(),
    )
    .unwrap();
    assert!(
        line["level"] == "INFO" && line["timestamp"].is_string() && line["message"].is_string(),
        "{line}"
    );

    let refused = serve("xml").output().await.unwrap();
    assert!(
        String::from_utf8(refused.stderr)
            .unwrap()
            .contains("LANGO_LOG_FORMAT is text or json")
    );
}

/// Waits for these lines on `/metrics`, whose figures are cached for a moment.
pub async fn until_metrics(bed: &Bed, lines: &[&str]) -> String {
    let mut page = String::new();
    eventually(&lines.join(", "), async || {
        let reply = bed.bearer("").get("/metrics").await;
        page = reply.body.as_str().unwrap().to_owned();
        lines.iter().all(|line| page.lines().any(|it| it == *line))
    })
    .await;
    page
}

#[tokio::test]
async fn metrics_follow_budgets_holds_and_overdue_payments_and_name_no_agent_or_amount() {
    let bed = Bed::with(|bed| {
        bed.setup.tables = r#"
            [groups]
            leads = ["ann", "bob"]
            [teams.hr]
            agents = ["hr-*"]
            approvers = "leads"
            [[budgets]]
            name = 'the "whole" firm'
            per = "all"
            window = "month"
            limit = "4,000 KES"
            [[budgets]]
            name = "teams"
            per = "team"
            window = "month"
            limit = "500 KES"
            [[budgets]]
            name = "payees"
            per = "payee"
            window = "month"
            limit = "900 KES"
        "#
        .to_owned();
    })
    .await;
    let agent = bed.mandated("MARKER").await;
    let late = agent.pay_noting("a", 700, 1, "pending").await;
    bed.agent("hr-MARKER").pay("b", 100, 2).await;
    bed.advance(3599).await;
    agent.pay_noting("c", 150, 3, "pending").await;
    bed.agent("hr-MARKER-2").pay("d", 50, 4).await;
    let page = until_metrics(
        &bed,
        &[
            r#"lango_budget_used_ratio{budget="daily",team="",simulated="false"} 0.85"#,
            r#"lango_budget_used_ratio{budget="daily",team="",simulated="true"} 0.0"#,
            r#"lango_budget_used_ratio{budget="teams",team="hr",simulated="false"} 0.3"#,
            r#"lango_budget_used_ratio{budget="the \"whole\" firm",team="",simulated="false"} 0.25"#,
            r#"lango_open_holds{team="hr"} 2"#,
            r#"lango_open_holds{team=""} 0"#,
            r#"lango_next_hold_expiry_seconds{team="hr"} 82801"#,
            r#"lango_overdue_payments{upstream="bank"} 0"#,
        ],
    )
    .await;
    assert!(
        !page.contains("MARKER") && !page.contains("payees"),
        "{page}"
    );

    bed.advance(1).await;
    until_metrics(&bed, &[r#"lango_overdue_payments{upstream="bank"} 1"#]).await;
    bed.person("ann").settle(late.id(), "succeeded").await;
    until_metrics(&bed, &[r#"lango_overdue_payments{upstream="bank"} 0"#]).await;
    bed.advance(24 * 3600).await;
    let lines = [
        r#"lango_budget_used_ratio{budget="daily",team="",simulated="false"} 0.0"#,
        r#"lango_open_holds{team="hr"} 0"#,
    ];
    let page = until_metrics(&bed, &lines).await;
    assert!(!page.contains("lango_next_hold_expiry_seconds{"), "{page}");
}
