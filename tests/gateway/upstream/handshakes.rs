//! However a working server takes the probe for its protocol era, and however slowly it starts, it
//! connects.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::IntoResponse;
use axum::routing::post;
use futures_util::future::join_all;
use http::StatusCode;
use lango::server::config::Config;
use serde_json::json;

use crate::harness::front::{forward, serve};
use crate::harness::{Bed, eventually};

async fn before_stdio_server(kind: &str, more: &str) -> Bed {
    let mut bed = Bed::new();
    bed.write_script("server.sh", include_str!("../fixtures/era-server.sh"));
    bed.setup.tables = format!("[upstreams.box]\ncommand = [\"./server.sh\", \"{kind}\"]\n{more}");
    bed.start_unready().await;
    bed
}

fn lines_of(bed: &Bed, file: &str) -> Vec<String> {
    let text = std::fs::read_to_string(bed.dir().join(file)).unwrap();
    text.lines().map(str::to_owned).collect()
}

#[tokio::test]
async fn a_stdio_server_connects_however_it_takes_the_probe() {
    let cases = [
        ("exits", "", 2, false),
        ("empty", "", 2, false),
        ("misnumbers", "", 2, false),
        ("hangs", "start_timeout_ms = 8000", 2, false),
        ("ignores", "", 1, false),
        ("late", "", 1, true),
        ("modern", "", 3, true),
    ];
    join_all(cases.map(async |(kind, more, starts, is_modern)| {
        let bed = before_stdio_server(kind, more).await;
        bed.until_up("box").await;
        let read = bed.agent("agent").call("box_look", json!({})).await;
        assert_eq!(read.state(), "succeeded", "{kind}");
        assert_eq!(lines_of(&bed, "starts").len(), starts, "{kind}");
        let calls = lines_of(&bed, "calls");
        assert_eq!(
            (calls.len(), calls[0].contains("2026-07-28")),
            (1, is_modern),
            "{kind}"
        );
    }))
    .await;
}

#[tokio::test]
async fn a_start_may_take_start_timeout_which_is_two_minutes_by_default() {
    let bed = before_stdio_server("mute", "start_timeout_ms = 200").await;
    eventually("the timeout", async || {
        let problem = bed.problem_of("box").await.unwrap();
        problem.contains("no answer within 200ms; if it needs longer, raise `start_timeout_ms`")
    })
    .await;

    let settings = Config::read(&bed.write_config())
        .unwrap()
        .resolve(&|_| None)
        .unwrap();
    let bank = settings
        .upstreams
        .iter()
        .find(|upstream| upstream.name == "bank");
    assert_eq!(bank.unwrap().start_timeout, Duration::from_secs(120));
}

#[tokio::test]
async fn an_http_server_connects_however_it_takes_the_probe() {
    // `None` never answers.
    let answers = [
        Some((500, "Internal Server Error")),
        Some((403, "Blocked by the firewall")),
        Some((202, "")),
        Some((200, "<html>")),
        Some((200, r#"{"jsonrpc":"2.0","id":0,"result":{}}"#)),
        None,
    ];
    join_all(answers.map(async |answer| {
        let mut bed = Bed::new();
        let bank = bed.bank.url();
        let take = async move |request: Request| {
            let (parts, body) = request.into_parts();
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
            if !String::from_utf8_lossy(&body).contains("server/discover") {
                return forward(Request::from_parts(parts, Body::from(body)), &bank).await;
            }
            let Some((status, text)) = answer else {
                return std::future::pending().await;
            };
            (
                StatusCode::from_u16(status).unwrap(),
                [("content-type", "application/json")],
                text,
            )
                .into_response()
        };
        bed.setup.bank_url = Some(serve(|_| Router::new().route("/", post(take))).await);
        bed.start_unready().await;
        bed.until_up("bank").await;
        let paid = bed.mandated("agent").await.pay("a", 10, 1).await;
        assert_eq!(
            (paid.state(), bed.bank.executions()),
            ("succeeded", 1),
            "{answer:?}"
        );
    }))
    .await;
}
