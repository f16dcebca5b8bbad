//! Upstreams that restart, hang, change or have no manifest.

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
    assert_eq!((agent.pay("b", 10, 2).await.state(), bed.bank.executions()), ("succeeded", 2));
    bed.bank.books().session = Some("third".to_owned());
    assert_eq!((agent.read().await.state(), bed.bank.reads()), ("succeeded", 1));
}

#[tokio::test]
async fn replies_work_in_every_framing_and_garbage_is_a_visible_error() {
    for framing in [Framing::JsonWithCharset, Framing::Events] {
        let bed = Bed::with(|bed| bed.bank.books().framing = framing).await;
        assert_eq!(bed.mandated("agent").await.pay("a", 10, 1).await.state(), "succeeded");
    }

    let bed = Bed::started().await;
    bed.bank.books().framing = Framing::Garbage;
    assert_eq!(bed.agent("agent").read().await.codes(), ["UPSTREAM_ERROR"]);

    let bed = Bed::with(|bed| bed.bank.books().framing = Framing::Garbage).await;
    let listed = bed.agent("agent").rpc("tools/list", json!({})).await;
    assert!(listed.result().is_null() && listed.text().contains("bank"), "{listed:?}");
    assert!(bed.person("ann").get("/api/upstreams").await.body[0]["problem"].is_string());
}

#[tokio::test]
async fn an_upstream_without_a_manifest_works_by_its_annotations() {
    let bed = Bed::with(|bed| bed.setup.bank = "prefix = \"\"".to_owned()).await;
    let (agent, ann) = (bed.mandated("agent").await, bed.person("ann"));
    assert_eq!(agent.call("balance", json!({ "extra": "line\nbreak" })).await.state(), "succeeded");

    let pay = async |key: &str, note: &str| {
        agent
            .call("pay", json!({ "amount": 5000, "to": "x", "confirm": true, "note": note, "idempotency_key": key }))
            .await
    };
    let held = pay("unmetered", "ordinary").await;
    assert_eq!(held.codes(), ["APPROVAL_REQUIRED", "NOT_METERED"]);
    assert_eq!((ann.approve(held.id()).await.state(), bed.bank.executions()), ("succeeded", 1));
    assert_eq!(bed.spent("daily").await, "0 KES");

    // Its error arrives intact, though Lango cannot tell whether anything happened.
    ann.approve(pay("declined", "decline").await.id()).await;
    let declined = pay("declined", "decline").await;
    assert_eq!((declined.state(), &declined.result()["structuredContent"]["status"]), ("unknown", &json!("declined")));
    assert!(pay("new-key-1", "decline").await.codes().contains(&"POSSIBLE_DUPLICATE"));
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
    assert_eq!(health.status, 503, "the healthy upstream was served while another was still being tried");
    assert_eq!(
        health.body["upstreams"],
        json!({ "bank": "up", "hanging": "down", "absent": "down", "missing": "down" })
    );

    absent.resume();
    eventually("the repaired upstream", async || {
        bed.agent("agent").call("absent_balance", json!({})).await.state() == "succeeded"
    })
    .await;
    assert!(bed.lango_as(&bed.person("ann"), &["upstreams", "list"]).await.ok().contains("cannot start"));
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
        assert!(refused.text().contains("collides: balance of bank and bank_balance of other"), "{}", refused.text());
        assert_eq!((bed.bank.reads(), other.executions()), (0, 0));
        reports.push(bed.person("ann").get("/api/upstreams").await.body);
    }
    assert_eq!(reports[0], reports[1]);
    assert!(["over 64 characters", "Lango's own tools"].iter().all(|cause| reports[0].to_string().contains(cause)));
}

#[tokio::test]
async fn a_tool_that_changed_while_stopped_is_withheld_until_accepted() {
    let mut bed = Bed::started().await;
    let held = bed.agent("agent").pay("held", 10, 1).await;
    bed.stop().await;
    bed.bank.books().tools[2]["inputSchema"]["properties"]["amount"]["description"] = "In cents.".into();
    bed.bank.books().tools.reverse();
    bed.start().await;

    let (agent, ann) = (bed.mandated("agent").await, bed.person("ann"));
    assert!(!agent.tool_names().await.contains(&"bank_pay".to_owned()));
    assert_eq!([agent.pay("new", 10, 2).await.codes(), agent.read().await.codes()], [vec!["TOOL_WITHHELD"], vec![]]);
    assert_eq!(ann.approve(held.id()).await.state(), "queued");
    let diff = bed.lango_as(&ann, &["upstreams", "diff"]).await.ok();
    let expected = "bank: pay is changed\n  - /inputSchema/properties/amount/description: \"In shillings.\"\n  \
                    + /inputSchema/properties/amount/description: \"In cents.\"\nTo accept";
    assert!(diff.starts_with(expected), "{diff}");

    bed.lango_as(&ann, &["upstreams", "accept", "bank", "--digest", "stale"]).await.fails_with("changed again");
    bed.lango_as(&ann, &["upstreams", "accept"]).await.ok();
    // It was approved under the old meaning.
    bed.until_state(held.id(), "blocked").await;
    assert_eq!(bed.bank.executions(), 0);

    bed.start().await;
    assert_eq!(bed.agent("agent").pay("new", 10, 2).await.state(), "succeeded");
}

#[tokio::test]
async fn a_tool_cannot_make_itself_a_read_and_a_new_one_is_not_served() {
    let mut bed = Bed::with(|bed| bed.setup.bank.clear()).await;
    bed.bank.books().tools[2]["annotations"]["readOnlyHint"] = true.into();
    bed.bank.books().tools.push(json!({ "name": "drain", "inputSchema": {}, "annotations": { "readOnlyHint": true } }));
    bed.start().await;
    for tool in ["bank_pay", "bank_drain"] {
        assert_eq!(bed.agent("agent").call(tool, json!({})).await.codes(), ["TOOL_WITHHELD"]);
    }
    assert_eq!(bed.bank.executions(), 0);
}

#[tokio::test]
async fn three_faults_open_the_circuit_until_a_probe_succeeds_and_declines_are_no_faults() {
    let bed = Bed::with(|bed| bed.setup.bank += "\ntimeout_ms = 1000").await;
    let agent = bed.mandated("agent").await;
    for n in 0..4 {
        assert!(agent.pay_noting(&format!("decline-{n}"), 10, n, "decline").await.codes().is_empty());
    }
    futures_util::future::join_all((0..3).map(async |n| agent.pay_noting(&format!("slow-{n}"), 10, n, "slow").await))
        .await;

    bed.advance(29).await;
    let refused = agent.pay("open", 10, 5).await;
    assert_eq!((refused.state(), refused.codes(), bed.bank.executions()), ("failed", vec!["UPSTREAM_UNAVAILABLE"], 3));
    bed.advance(1).await;
    assert_eq!([agent.read().await.state(), agent.pay("closed", 10, 5).await.state()], ["succeeded", "succeeded"]);
}
