//! A deferred call keeps its money, is checked again when its time comes, and is sent once.

use futures_util::future::join_all;
use serde_json::json;

use crate::harness::{Bed, Upstream, eventually};
use crate::policy::decisions::rule;

/// The manual's example. The bed starts on a Monday, at noon in Nairobi.
pub const BUSINESS_HOURS: &str = include_str!("../../opa/policies/business_hours.rego");
pub const HOUR: u64 = 3600;
const TUESDAY_AT_EIGHT: &str = "2026-06-02T05:00:00Z";

pub fn deferring(until: &str, body: &str) -> String {
    format!(
        "package lango.rules.later\ndefer contains {{\"code\": \"LATER\", \"message\": \"m\", \"until\": {until}}} if {{ {body} }}\n"
    )
}

async fn with_rule(text: &str) -> Bed {
    Bed::with(|bed| _ = bed.write("policies/rule.rego", text)).await
}

async fn after_hours() -> Bed {
    let bed = with_rule(BUSINESS_HOURS).await;
    bed.advance(6 * HOUR).await;
    bed
}

#[tokio::test]
async fn a_hold_approved_on_friday_evening_outlasts_its_expiry_and_a_restart_and_is_sent_once() {
    let mut bed = with_rule(BUSINESS_HOURS).await;
    bed.advance(4 * 24 * HOUR).await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    let id = held.id();
    bed.advance(5 * HOUR + 60).await;
    let approved = bed.person("ann").approve(id).await;
    assert_eq!(
        (approved.state(), approved.codes()),
        ("queued", vec!["AFTER_HOURS"])
    );
    assert_eq!(approved.body["deferral"]["until"], "2026-06-08T05:00:00Z");
    assert_eq!(bed.spent("daily").await, "100 KES");
    let shown = bed
        .lango_as(&bed.person("ann"), &["holds", "show", id])
        .await
        .ok();
    assert!(shown.contains("deferred until"), "{shown}");

    bed.start().await;
    bed.advance(63 * HOUR - 61).await;
    let agent = bed.agent("agent");
    let repeated = agent.pay("a", 100, 1).await;
    assert!(
        repeated
            .text()
            .starts_with("DEFERRED until 2026-06-08T05:00:00Z"),
        "{repeated:?}"
    );
    assert_eq!(bed.bank.executions(), 0);

    bed.advance(1).await;
    join_all((0..4).map(|_| bed.advance(0))).await;
    bed.until_state(id, "succeeded").await;
    assert_eq!(agent.pay("a", 100, 1).await.state(), "succeeded");
    assert_eq!(
        (bed.bank.executions(), bed.events("deferred").await.len()),
        (1, 1)
    );
    assert_eq!(bed.spent("daily").await, "100 KES");
    bed.lango(&["audit", "verify"]).await.ok();
}

#[tokio::test]
async fn a_call_that_uses_up_its_mandate_waits_and_then_goes_with_nobody_asked() {
    let bed = after_hours().await;
    bed.grant(json!({ "total": "100 KES", "per_call": "100 KES" }))
        .await;
    let agent = bed.agent("agent");
    let arguments = json!({ "amount": 100, "to": crate::harness::phone(1), "pin": "4321" });
    let preview = json!({ "tool": "bank_pay", "arguments": arguments });
    let preview = agent.call("lango_preview", preview).await;
    assert_eq!(
        preview.result()["structuredContent"]["deferred_until"],
        TUESDAY_AT_EIGHT
    );

    let deferred = agent.pay_with("a", arguments).await;
    assert_eq!(deferred.decision()["deferred_until"], TUESDAY_AT_EIGHT);
    assert!(
        agent
            .pay("b", 100, 1)
            .await
            .codes()
            .contains(&"POSSIBLE_DUPLICATE")
    );
    assert_eq!(agent.pay("c", 1, 2).await.state(), "held");
    assert_eq!(bed.bank.executions(), 0);

    bed.advance(14 * HOUR).await;
    bed.until_state(deferred.id(), "succeeded").await;
    assert_eq!(bed.bank.calls_of("pay")[0]["pin"], "4321");
    assert!(bed.events("dispatched").await[0]["body"]["detail"]["mandate"].is_string());
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_deferred_call_whose_mandate_or_waiver_has_gone_is_held_for_a_person() {
    let mut bed = with_rule(BUSINESS_HOURS).await;
    let waiver = bed.write(
        "policies/petty.rego",
        rule("petty", "waive_approval", "input.payment"),
    );
    bed.start().await;
    bed.advance(6 * HOUR).await;
    let mandate = bed.grant(json!({})).await;
    let calls = [
        bed.agent("agent").pay("a", 100, 1).await,
        bed.agent("other").pay("b", 50, 2).await,
    ];
    assert_eq!([calls[0].state(), calls[1].state()], ["queued"; 2]);

    let revoke = format!("/api/mandates/{}/revoke", mandate.id());
    bed.person("treasurer").post(&revoke, json!({})).await;
    std::fs::remove_file(waiver).unwrap();
    bed.start().await;
    bed.advance(14 * HOUR).await;
    for call in &calls {
        bed.until_state(call.id(), "held").await;
    }
    assert_eq!(bed.bank.executions(), 0);
    assert_eq!(
        bed.person("ann").approve(calls[0].id()).await.state(),
        "succeeded"
    );
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_deferred_call_can_be_cancelled_denied_in_the_console_or_blocked_by_a_new_rule() {
    let mut bed = after_hours().await;
    let agent = bed.mandated("agent").await;
    let calls = [
        agent.pay("a", 100, 1).await,
        agent.pay("b", 200, 2).await,
        agent.pay("c", 300, 3).await,
    ];
    agent
        .call("lango_cancel", json!({ "id": calls[0].id() }))
        .await;
    assert_eq!(bed.spent("daily").await, "500 KES");

    let mut ann = bed.first_person("ann").await;
    let page = ann
        .open(&format!("/console/payments/{}", calls[1].id()))
        .await;
    page.says("A rule deferred this call until")
        .says("Deferred by a rule");
    ann.submit(&[("action", "deny")]).await;

    bed.write(
        "policies/never.rego",
        rule("never", "block", "input.payment"),
    );
    bed.start().await;
    bed.advance(14 * HOUR).await;
    let agent = bed.agent("agent");
    eventually("the recheck", async || {
        agent.pay("c", 300, 3).await.state() == "blocked"
    })
    .await;
    assert_eq!(agent.pay("a", 100, 1).await.state(), "cancelled");
    assert_eq!(agent.pay("b", 200, 2).await.state(), "denied");
    assert_eq!(bed.bank.executions(), 0);
}

#[tokio::test]
async fn a_deferred_call_waits_out_an_outage() {
    let mut bed = after_hours().await;
    let deferred = bed.mandated("agent").await.pay("a", 100, 1).await;
    bed.bank.stop().await;
    bed.advance(14 * HOUR).await;
    eventually("an attempt", async || {
        !bed.events("outcome").await.is_empty()
    })
    .await;
    assert_eq!(bed.events("outcome").await[0]["body"]["state"], "queued");
    bed.bank.resume();
    bed.start().await;
    bed.until_state(deferred.id(), "succeeded").await;
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_deferred_call_that_is_a_day_late_expires() {
    let bed = after_hours().await;
    let deferred = bed.mandated("agent").await.pay("a", 100, 1).await;
    bed.advance((14 + 24) * HOUR).await;
    assert_eq!(bed.state_of(deferred.id()).await, "expired");
    assert_eq!(bed.bank.executions(), 0);
}

#[tokio::test]
async fn a_cooling_off_period_ends_only_if_its_rule_asks_whether_the_call_has_waited() {
    let later = "input.now + time.parse_duration_ns(\"480h\")";
    for (condition, state, codes, executions) in [
        ("not input.was_deferred", "succeeded", json!([]), 1),
        ("input.payment", "blocked", json!(["DEFERRED_TOO_LONG"]), 0),
    ] {
        let bed = with_rule(&deferring(later, condition)).await;
        let agent = bed.mandated("agent").await;
        let deferred = agent.pay("a", 100, 1).await;
        bed.advance(480 * HOUR).await;
        bed.until_state(deferred.id(), state).await;
        let ended = agent.pay("a", 100, 1).await;
        assert_eq!(
            (json!(ended.codes()), bed.bank.executions()),
            (codes, executions)
        );
    }
}

#[tokio::test]
async fn a_time_that_has_passed_or_is_too_far_off_blocks_with_the_cause() {
    for (until, cause) in [
        ("input.now", "not after `input.now`"),
        (
            "floor(input.now / 1000000000) + 60",
            "not after `input.now`",
        ),
        (
            "time.add_date(input.now, 1, 0, 0)",
            "more than 31 days away",
        ),
        ("time.format(input.now)", "malformed finding"),
    ] {
        let bed = with_rule(&deferring(until, "input.payment")).await;
        let reply = bed.mandated("agent").await.pay("a", 100, 1).await;
        assert_eq!(
            (reply.codes(), bed.bank.executions()),
            (vec!["POLICY_ERROR"], 0)
        );
        assert!(reply.text().contains(cause), "{reply:?}");
    }
}

#[tokio::test]
async fn a_deferral_without_a_usable_time_does_not_load() {
    let bed = Bed::new();
    bed.write_config();
    for (text, cause) in [
        (rule("later", "defer", "input.payment"), "needs an `until`"),
        (
            deferring("1800000000", "input.payment"),
            "nanoseconds since 1970",
        ),
        (
            deferring("input.now", "input.payment").replace("defer", "block"),
            "only a finding of `defer`",
        ),
    ] {
        bed.write("policies/later.rego", text);
        bed.lango(&["check"]).await.fails_with(cause);
    }
}

#[tokio::test]
async fn a_read_that_a_rule_defers_is_refused() {
    let bed = with_rule(&deferring("input.now + 1000000000", "input.tool")).await;
    assert_eq!(
        bed.agent("agent").read().await.codes(),
        ["LATER", "READ_DEFERRED"]
    );
    assert_eq!(bed.bank.reads(), 0);
}

#[tokio::test]
async fn eval_decides_as_at_the_time_that_it_is_given() {
    let bed = Bed::new();
    bed.write_config();
    bed.write("policies/hours.rego", BUSINESS_HOURS);
    bed.write(
        "input.json",
        r#"{"payment": {"direction": "out", "currency": "KES", "amount_minor": 100, "payee": "+254712000001"}, "now": 0}"#,
    );
    let at = async |now| {
        bed.lango(&["policy", "eval", "input.json", "--json", "--now", now])
            .await
    };
    assert_eq!(at("2026-06-01 16:59").await.json()["decision"], "allow");
    for now in ["2026-06-01 17:01", "2026-06-01T14:01:00Z", "2026-06-02"] {
        let explained = at(now).await.json();
        assert_eq!(explained["decision"], "defer");
        assert_eq!(explained["findings"][0]["until"], TUESDAY_AT_EIGHT);
    }
    at("tomorrow").await.fails_with("--now takes a time like");
}

#[tokio::test]
async fn a_deferred_call_does_not_follow_its_upstream_to_another_address() {
    let mut bed = after_hours().await;
    let deferred = bed.mandated("agent").await.pay("a", 100, 1).await;
    assert_eq!(deferred.state(), "queued");
    let first = std::mem::replace(&mut bed.bank, Upstream::start());
    assert_eq!(bed.reload().await, "loaded");
    bed.advance(14 * HOUR).await;
    bed.until_state(deferred.id(), "held").await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    assert!(held.codes().contains(&"ENDPOINT_CHANGED"), "{held:?}");
    let selection = json!({ "calls": [{ "id": held.id() }] });
    let done = bed
        .person("ann")
        .post("/api/holds/approve", selection)
        .await;
    assert!(done.body.to_string().contains("by itself"), "{done:?}");
    assert_eq!((first.executions(), bed.bank.executions()), (0, 0));
    assert_eq!(
        bed.person("ann").approve(held.id()).await.state(),
        "succeeded"
    );
    assert_eq!((first.executions(), bed.bank.executions()), (0, 1));
}
