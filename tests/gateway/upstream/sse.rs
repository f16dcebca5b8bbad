//! Upstreams on the HTTP+SSE transport.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, any, get, post};
use axum::{Json, Router};
use futures_util::stream;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::harness::front::serve;
use crate::harness::{Bed, eventually, http_client, phone};

/// Puts the bank on HTTP+SSE as `supergateway` does: every answer goes to every open stream.
struct Bridge {
    bank: String,
    endpoint: String,
    streams: Mutex<Vec<mpsc::UnboundedSender<String>>>,
    headers: Mutex<Vec<HeaderMap>>,
}

async fn open(State(bridge): State<Arc<Bridge>>, headers: HeaderMap) -> Response {
    bridge.headers.lock().push(headers);
    let (sender, mut events) = mpsc::unbounded_channel();
    sender
        .send(format!(
            ": hello\n\nevent: endpoint\r\ndata: {}\r\n\r\n",
            bridge.endpoint
        ))
        .unwrap();
    bridge.streams.lock().push(sender);
    let events = stream::poll_fn(move |context| {
        events
            .poll_recv(context)
            .map(|event| event.map(Ok::<_, Infallible>))
    });
    (
        [("content-type", "text/event-stream")],
        Body::from_stream(events),
    )
        .into_response()
}

async fn accept(
    State(bridge): State<Arc<Bridge>>,
    headers: HeaderMap,
    Json(message): Json<Value>,
) -> impl IntoResponse {
    bridge.headers.lock().push(headers);
    tokio::spawn(async move {
        let answer = http_client().post(&bridge.bank).json(&message).send().await;
        let answer = answer.unwrap().text().await.unwrap();
        for message in answer.lines().filter(|line| !line.is_empty()) {
            let event = format!(
                "event: message\ndata: {}\n\n",
                message.trim_start_matches("data: ")
            );
            bridge
                .streams
                .lock()
                .retain(|stream| stream.send(event.clone()).is_ok());
        }
    });
    (StatusCode::ACCEPTED, "Accepted")
}

async fn bridged(stream: MethodRouter<Arc<Bridge>>, endpoint: &str) -> (Bed, Arc<Bridge>) {
    let mut bed = Bed::new();
    let bridge = Arc::new(Bridge {
        bank: bed.bank.url(),
        endpoint: endpoint.to_owned(),
        streams: Mutex::default(),
        headers: Mutex::default(),
    });
    let routes = Router::new()
        .route("/sse", stream)
        .route("/message", post(accept));
    bed.setup.bank_url = Some(serve(|_| routes.with_state(bridge.clone())).await + "/sse");
    bed.setup.bank += "\nheaders = { x-api-key = \"KEY-MARKER\" }";
    bed.start().await;
    (bed, bridge)
}

#[tokio::test]
async fn a_url_on_the_older_transport_is_recognised_and_pays_once() {
    for stream in [get(open), any(open)] {
        let (bed, bridge) = bridged(stream, "/message?sessionId=1").await;
        assert_eq!(bed.problem_of("bank").await, None);
        let agent = bed.mandated("agent").await;
        for _ in 0..2 {
            assert_eq!(agent.pay("a", 10, 1).await.state(), "succeeded");
        }
        assert_eq!(bed.bank.executions(), 1);
        assert!(
            bridge
                .headers
                .lock()
                .iter()
                .all(|headers| headers["x-api-key"] == "KEY-MARKER")
        );
    }
}

#[tokio::test]
async fn progress_and_exact_numbers_cross_the_older_transport() {
    let (bed, _) = bridged(get(open), "message").await;
    let agent = bed.mandated("agent").await;
    let exact = agent.pay_noting("a", 10, 1, "structured").await;
    assert_eq!(
        exact.result()["structuredContent"]["big"].to_string(),
        u128::MAX.to_string()
    );

    let arguments = json!({ "amount": 20, "to": phone(2), "note": "progress", "idempotency_key": "with-progress" });
    let call =
        json!({ "name": "bank_pay", "arguments": arguments, "_meta": { "progressToken": "mine" } });
    let mut events = agent.events(agent.modern_request("tools/call", call)).await;
    let first = futures_util::StreamExt::next(&mut events).await.unwrap();
    assert_eq!(first["params"]["progressToken"], "mine", "{first}");
}

#[tokio::test]
async fn a_payment_whose_stream_drops_is_unknown_and_its_late_answer_settles_no_other() {
    let (bed, bridge) = bridged(get(open), "/message").await;
    let agent = bed.mandated("agent").await;
    let until_executed =
        async |count| eventually("the payment", async || bed.bank.executions() == count).await;
    let (dropped, ()) = tokio::join!(agent.pay_noting("a", 10, 1, "slow"), async {
        until_executed(1).await;
        bridge.streams.lock().clear();
    });
    assert_eq!(dropped.state(), "unknown");
    assert_eq!(
        agent.pay_noting("a", 10, 1, "slow").await.state(),
        "unknown"
    );

    // On the new connection this is the same request by count, and both answers reach its stream.
    let (second, ()) = tokio::join!(agent.pay_noting("b", 20, 2, "slow"), async {
        until_executed(2).await;
        bed.bank.release();
    });
    assert_eq!(second.result()["structuredContent"]["reference"], "R2");
    assert_eq!(agent.pay("c", 30, 3).await.state(), "succeeded");
    assert_eq!(bed.person("ann").get("/api/freezes").await.body, json!([]));
    assert_eq!(bed.state_of(dropped.id()).await, "unknown");
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (3, "60 KES")
    );
}

#[tokio::test]
async fn a_stream_that_drops_between_payments_costs_none() {
    let (bed, bridge) = bridged(get(open), "/message").await;
    let agent = bed.mandated("agent").await;
    for n in 1..=3 {
        bridge.streams.lock().clear();
        assert_eq!(agent.pay(&n.to_string(), 10, n).await.state(), "succeeded");
    }
    assert_eq!(bed.bank.executions(), 3);
}

#[tokio::test]
async fn nothing_is_posted_to_another_origin_that_a_stream_names() {
    let other = crate::harness::Upstream::start();
    let (bed, _) = bridged(get(open), &other.url()).await;
    let problem = bed.problem_of("bank").await.unwrap();
    assert!(
        problem.ends_with(&other.url().replace("/mcp", "/sse")),
        "{problem}"
    );
    assert!(other.books().headers.is_empty());
}
