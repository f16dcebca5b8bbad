//! Upstreams that restart, hang, change or have no manifest.

use std::sync::Arc;

use axum::routing::post;
use axum::{Json, Router};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::json;

use crate::harness::{Bed, Framing, Upstream, eventually};

fn table(name: &str, upstream: &Upstream, more: &str) -> String {
    format!("[upstreams.{name}]\nurl = \"{}\"\n{more}\n", upstream.url())
}

#[tokio::test]
async fn the_next_call_works_after_an_upstream_forgets_its_session() {
    let bed = Bed::with(|bed| bed.bank.books().session = Some("first".to_owned())).await;
    let agent = bed.mandated("agent").await;
    assert_eq!(agent.pay("a", 10, 1).await.state(), "succeeded");

    bed.bank.books().session = Some("second".to_owned());
    assert_eq!(
        (agent.pay("b", 10, 2).await.state(), bed.bank.executions()),
        ("succeeded", 2)
    );
    bed.bank.books().session = Some("third".to_owned());
    assert_eq!(
        (agent.read().await.state(), bed.bank.reads()),
        ("succeeded", 1)
    );
}

#[tokio::test]
async fn replies_work_in_every_framing_and_garbage_is_a_visible_error() {
    for framing in [Framing::JsonWithCharset, Framing::Events] {
        let bed = Bed::with(|bed| bed.bank.books().framing = framing).await;
        assert_eq!(
            bed.mandated("agent").await.pay("a", 10, 1).await.state(),
            "succeeded"
        );
    }

    let bed = Bed::started().await;
    bed.bank.books().framing = Framing::Garbage;
    assert_eq!(bed.agent("agent").read().await.codes(), ["UPSTREAM_ERROR"]);

    let bed = Bed::with(|bed| bed.bank.books().framing = Framing::Garbage).await;
    let listed = bed.agent("agent").rpc("tools/list", json!({})).await;
    assert!(
        listed.result().is_null() && listed.text().contains("bank"),
        "{listed:?}"
    );
    assert!(bed.person("ann").get("/api/upstreams").await.body[0]["problem"].is_string());
}

#[tokio::test]
async fn an_upstream_without_a_manifest_works_by_its_annotations() {
    let bed = Bed::with(|bed| bed.setup.bank = "prefix = \"\"".to_owned()).await;
    let (agent, ann) = (bed.mandated("agent").await, bed.person("ann"));
    assert_eq!(
        agent
            .call("balance", json!({ "extra": "line\nbreak" }))
            .await
            .state(),
        "succeeded"
    );

    let pay = async |key: &str, note: &str| {
        agent
            .call("pay", json!({ "amount": 5000, "to": "x", "confirm": true, "note": note, "idempotency_key": key }))
            .await
    };
    let held = pay("unmetered", "ordinary").await;
    assert_eq!(held.codes(), ["APPROVAL_REQUIRED", "NOT_METERED"]);
    assert_eq!(
        (ann.approve(held.id()).await.state(), bed.bank.executions()),
        ("succeeded", 1)
    );
    assert_eq!(bed.spent("daily").await, "0 KES");

    // Its error arrives intact, though Lango cannot tell whether anything happened.
    ann.approve(pay("declined", "decline").await.id()).await;
    let declined = pay("declined", "decline").await;
    assert_eq!(
        (
            declined.state(),
            &declined.result()["structuredContent"]["status"]
        ),
        ("unknown", &json!("declined"))
    );
    assert!(
        pay("new-key-1", "decline")
            .await
            .codes()
            .contains(&"POSSIBLE_DUPLICATE")
    );
}

#[tokio::test]
async fn sick_upstreams_are_named_do_not_delay_the_healthy_and_return_when_repaired() {
    let (hanging, mut absent) = (Upstream::start(), Upstream::start());
    hanging.books().ignores_everything = true;
    absent.stop().await;
    let mut bed = Bed::new();
    bed.setup.tables = table("hanging", &hanging, "")
        + &table("absent", &absent, "")
        + "[upstreams.missing]\ncommand = [\"./no-such-server\"]";
    bed.start_unready().await;

    assert_eq!(bed.agent("agent").read().await.state(), "succeeded");
    let health = bed.bearer("").get("/readyz").await;
    assert_eq!(
        health.status, 503,
        "the healthy upstream was served while another was still being tried"
    );
    assert_eq!(
        health.body["upstreams"],
        json!({ "bank": "up", "hanging": "down", "absent": "down", "missing": "down" })
    );

    absent.resume();
    eventually("the repaired upstream", async || {
        bed.agent("agent")
            .call("absent_balance", json!({}))
            .await
            .state()
            == "succeeded"
    })
    .await;
    assert!(
        bed.lango_as(&bed.person("ann"), &["upstreams", "list"])
            .await
            .ok()
            .contains("cannot start")
    );
}

#[tokio::test]
async fn colliding_and_overlong_names_are_withheld_alike_in_either_start_order() {
    let mut reports = Vec::new();
    for other_starts_late in [true, false] {
        let (mut bed, mut other) = (Bed::new(), Upstream::start());
        other.books().tools = vec![
            json!({ "name": "bank_balance", "inputSchema": { "type": "object" }, "annotations": { "readOnlyHint": true } }),
            json!({ "name": "lango_status", "inputSchema": { "type": "object" } }),
            json!({ "name": "x".repeat(65), "inputSchema": { "type": "object" } }),
        ];
        bed.setup.tables = table("other", &other, "prefix = \"\"");
        if other_starts_late {
            other.stop().await
        } else {
            bed.bank.stop().await
        }
        bed.start().await;
        if other_starts_late {
            other.resume()
        } else {
            bed.bank.resume()
        }
        let health = bed.bearer("");
        eventually("both", async || {
            health.get("/readyz").await.body["upstreams"] == json!({ "bank": "up", "other": "up" })
        })
        .await;

        let refused = bed.agent("agent").read().await;
        assert!(
            refused
                .text()
                .contains("collides: balance of bank and bank_balance of other"),
            "{}",
            refused.text()
        );
        assert_eq!((bed.bank.reads(), other.executions()), (0, 0));
        reports.push(bed.person("ann").get("/api/upstreams").await.body);
    }
    assert_eq!(reports[0], reports[1]);
    assert!(
        ["over 64 characters", "Lango's own tools"]
            .iter()
            .all(|cause| reports[0].to_string().contains(cause))
    );
}

#[tokio::test]
async fn a_tool_that_changed_while_stopped_is_withheld_until_accepted() {
    let mut bed = Bed::started().await;
    let held = bed.agent("agent").pay("held", 10, 1).await;
    bed.stop().await;
    bed.bank.books().tools[2]["inputSchema"]["properties"]["amount"]["description"] =
        "In cents.".into();
    bed.bank.books().tools.reverse();
    bed.start().await;

    let (agent, ann) = (bed.mandated("agent").await, bed.person("ann"));
    assert!(!agent.tool_names().await.contains(&"bank_pay".to_owned()));
    assert_eq!(
        [
            agent.pay("new", 10, 2).await.codes(),
            agent.read().await.codes()
        ],
        [vec!["TOOL_WITHHELD"], vec![]]
    );
    assert_eq!(ann.approve(held.id()).await.state(), "queued");
    let diff = bed.lango_as(&ann, &["upstreams", "diff"]).await.ok();
    let expected = "bank: pay is changed\n  - /inputSchema/properties/amount/description: \"In shillings.\"\n  \
                    + /inputSchema/properties/amount/description: \"In cents.\"\nTo accept";
    assert!(diff.starts_with(expected), "{diff}");

    bed.lango_as(&ann, &["upstreams", "accept", "bank", "--digest", "stale"])
        .await
        .fails_with("changed again");
    bed.lango_as(&ann, &["upstreams", "accept"]).await.ok();
    // It was approved under the old meaning.
    bed.until_state(held.id(), "blocked").await;
    assert_eq!(bed.bank.executions(), 0);

    bed.start().await;
    assert_eq!(
        bed.agent("agent").pay("new", 10, 2).await.state(),
        "succeeded"
    );
}

#[tokio::test]
async fn a_tool_cannot_make_itself_a_read_and_a_new_one_is_not_served() {
    let mut bed = Bed::with(|bed| bed.setup.bank.clear()).await;
    bed.bank.books().tools[2]["annotations"]["readOnlyHint"] = true.into();
    bed.bank.books().tools.push(
        json!({ "name": "drain", "inputSchema": {}, "annotations": { "readOnlyHint": true } }),
    );
    bed.start().await;
    for tool in ["bank_pay", "bank_drain"] {
        assert_eq!(
            bed.agent("agent").call(tool, json!({})).await.codes(),
            ["TOOL_WITHHELD"]
        );
    }
    assert_eq!(bed.bank.executions(), 0);
}

#[tokio::test]
async fn three_faults_open_the_circuit_until_a_probe_succeeds_and_declines_are_no_faults() {
    let bed = Bed::with(|bed| bed.setup.bank += "\ntimeout_ms = 1000").await;
    let agent = bed.mandated("agent").await;
    for n in 0..4 {
        assert!(
            agent
                .pay_noting(&format!("decline-{n}"), 10, n, "decline")
                .await
                .codes()
                .is_empty()
        );
    }
    futures_util::future::join_all(
        (0..3).map(async |n| agent.pay_noting(&format!("slow-{n}"), 10, n, "slow").await),
    )
    .await;

    bed.advance(29).await;
    let refused = agent.pay("open", 10, 5).await;
    assert_eq!(
        (refused.state(), refused.codes(), bed.bank.executions()),
        ("failed", vec!["UPSTREAM_UNAVAILABLE"], 3)
    );
    bed.advance(1).await;
    assert_eq!(
        [
            agent.read().await.state(),
            agent.pay("closed", 10, 5).await.state()
        ],
        ["succeeded", "succeeded"]
    );
}

#[tokio::test]
async fn one_agents_failing_reads_do_not_stop_anothers_payments() {
    let bed = Bed::started().await;
    let reader = bed.holder_of("reader", "payments:status");
    for _ in 0..3 {
        assert_eq!(
            reader
                .call("bank_balance", json!({ "note": "huge" }))
                .await
                .codes(),
            ["UPSTREAM_ERROR"]
        );
    }
    let attempts = bed.bank.reads();
    assert_eq!(
        (reader.read().await.codes(), bed.bank.reads()),
        (vec!["UPSTREAM_UNAVAILABLE"], attempts)
    );
    assert!(attempts <= 6, "reads are retried once at most");
    assert_eq!(
        bed.mandated("agent").await.pay("a", 10, 1).await.state(),
        "succeeded"
    );
}

#[tokio::test]
async fn a_misspelt_protection_withholds_the_tool() {
    for (right, wrong) in [
        ("\"pin\"", "\"auth.pin\""),
        ("\"callback_url\"", "\"callback\""),
    ] {
        let bed = Bed::with(|bed| {
            _ = bed.write("bank.toml", crate::harness::MANIFEST.replace(right, wrong))
        })
        .await;
        let refused = bed.mandated("agent").await.pay("a", 10, 1).await;
        assert!(
            refused.text().contains("which the tool does not have") && bed.bank.executions() == 0
        );
    }
}

#[tokio::test]
async fn an_upstream_gets_lango_s_own_oauth_token_which_is_renewed_and_never_shown() {
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = requests.clone();
    let grant = async move |headers: HeaderMap, form: String| {
        let mut seen = seen.lock();
        seen.push(format!(
            "{} {form}",
            headers["authorization"].to_str().unwrap()
        ));
        let status = if seen.len() < 3 {
            StatusCode::OK
        } else {
            StatusCode::UNAUTHORIZED
        };
        let token = format!("ACCESS-MARKER-{}", seen.len());
        (
            status,
            Json(
                json!({ "access_token": token, "token_type": "bearer", "expires_in": 100, "error": "invalid_client" }),
            ),
        )
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let token_url = format!("http://{}/token", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/token", post(grant))).into_future());
    let oauth = format!(
        "\noauth = {{ token_url = \"{token_url}\", client_id = \"id\", client_secret = \"secret\", scope = \"pay\" }}"
    );
    let bed = Bed::with(|bed| bed.setup.bank += &oauth).await;
    let agent = bed.mandated("agent").await;
    let last_token = || bed.bank.books().headers.last().unwrap()["authorization"].clone();

    let echoed = agent.call("bank_balance", json!({ "note": "echo" })).await;
    assert!(last_token() == "Bearer ACCESS-MARKER-1" && !echoed.text().contains("MARKER"));
    assert!(
        requests.lock()[0].starts_with(
            "Basic aWQ6c2VjcmV0 grant_type=client_credentials&scope=pay&resource=http"
        )
    );

    bed.advance(75).await;
    assert_eq!(agent.pay("a", 10, 1).await.state(), "succeeded");
    assert_eq!(last_token(), "Bearer ACCESS-MARKER-2");

    bed.advance(75).await;
    let without_token = agent.pay("b", 20, 2).await;
    assert!(
        without_token.state() == "failed" && without_token.text().contains("invalid_client"),
        "{}",
        without_token.text()
    );
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (1, "10 KES")
    );
}

#[tokio::test]
async fn a_server_that_shakes_hands_but_drops_every_payment_opens_the_circuit() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    for (n, state) in ["unknown", "unknown", "unknown", "failed", "failed"]
        .into_iter()
        .enumerate()
    {
        assert_eq!(
            agent
                .pay_noting(&n.to_string(), 10, n, "drop")
                .await
                .state(),
            state
        );
    }
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (3, "30 KES")
    );
}
