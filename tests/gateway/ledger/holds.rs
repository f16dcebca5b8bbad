//! An approval is for one exact call, by someone else, used once, and rechecked.

use futures_util::future::join_all;
use serde_json::json;

use crate::harness::{AGENT_SCOPES, Bed, MANIFEST, PERSON_SCOPES, phone};

async fn roomy() -> Bed {
    Bed::with(|bed| bed.setup.daily_limit = "900,000 KES").await
}

#[tokio::test]
async fn a_payment_waits_for_a_person_and_then_runs_once() {
    let bed = Bed::started().await;
    let agent = bed.agent("agent");
    let held = agent.pay("a", 100, 1).await;
    assert_eq!(
        (held.state(), &held.decision()["decision"]),
        ("held", &json!("escalate"))
    );
    assert_eq!(
        (
            &held.result()["isError"],
            held.result().get("structuredContent")
        ),
        (&json!(true), None)
    );
    assert!(held.text().contains("no money has moved") && held.text().contains(held.id()));
    assert_eq!(
        (agent.pay("a", 100, 1).await.id(), bed.bank.executions()),
        (held.id(), 0)
    );

    let ann = bed.person("ann");
    let shown = ann.get("/api/holds").await.body[0].clone();
    assert_eq!(ann.approve(held.id()).await.state(), "succeeded");
    assert_eq!(
        bed.bank.books().executed[0]["arguments"],
        shown["arguments"]
    );

    assert_eq!(
        bed.person("bob").approve(held.id()).await.codes(),
        ["WRONG_STATE"]
    );
    assert_eq!(
        agent.pay("a", 100, 1).await.result()["structuredContent"]["reference"],
        "R1"
    );
    let status = agent
        .call("lango_status", json!({ "idempotency_key": "test-key-a" }))
        .await;
    assert_eq!(
        status.result()["structuredContent"]["result"]["structuredContent"]["reference"],
        "R1"
    );
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn the_threshold_takes_two_different_people_even_under_a_mandate() {
    let bed = roomy().await;
    let agent = bed.mandated("agent").await;
    assert_eq!(
        agent.pay("below", 99_999, 1).await.decision()["approvals_needed"],
        1
    );
    assert_eq!(agent.pay("known", 1, 2).await.state(), "succeeded");
    bed.advance(24 * 3600).await;
    let held = agent.pay("at", 100_000, 2).await;
    assert_eq!(held.codes(), ["ENHANCED_REVIEW"]);

    assert_eq!(bed.person("ann").approve(held.id()).await.state(), "held");
    assert_eq!(
        bed.person("ann").approve(held.id()).await.codes(),
        ["ALREADY_VOTED"]
    );
    assert_eq!(bed.bank.executions(), 1);
    assert_eq!(
        bed.person("bob").approve(held.id()).await.state(),
        "succeeded"
    );
    assert_eq!(bed.bank.executions(), 2);
}

#[tokio::test]
async fn the_requester_cannot_approve() {
    let bed = Bed::started().await;
    let both = bed.holder_of("agent", &format!("{AGENT_SCOPES} {PERSON_SCOPES}"));
    let held = both.pay("a", 100, 1).await;
    let refused = both.approve(held.id()).await;
    assert_eq!(
        (refused.status.as_u16(), refused.codes()),
        (403, vec!["SELF_APPROVAL"])
    );
    assert_eq!(
        (
            bed.state_of(held.id()).await.as_str(),
            bed.bank.executions()
        ),
        ("held", 0)
    );
    assert_eq!(
        bed.events("admin_refused").await[0]["body"]["actor"],
        "agent"
    );
}

#[tokio::test]
async fn final_votes_at_the_same_instant_execute_once() {
    let bed = roomy().await;
    let held = bed.agent("agent").pay("a", 100_000, 1).await;
    bed.person("ann").approve(held.id()).await;

    let people: Vec<_> = (0..8).map(|n| bed.person(&format!("person-{n}"))).collect();
    let (replies, ()) = tokio::join!(
        join_all(people.iter().map(|person| person.approve(held.id()))),
        bed.advance(0)
    );
    assert_eq!(
        replies.iter().filter(|reply| reply.status == 200).count(),
        1
    );
    bed.until_state(held.id(), "succeeded").await;
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (1, "100,000 KES")
    );
}

#[tokio::test]
async fn a_payee_blocked_during_the_hold_is_not_paid() {
    let mut bed = Bed::started().await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    bed.write(
        "policies/payees.json",
        json!({ "blocked_payees": [phone(1)] }).to_string(),
    );
    bed.start().await;

    let approved = bed.person("ann").approve(held.id()).await;
    assert_eq!(
        (approved.state(), approved.codes()),
        ("blocked", vec!["PAYEE_BLOCKED"])
    );
    assert_eq!(bed.agent("agent").pay("a", 100, 1).await.state(), "blocked");
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (0, "0 KES")
    );
}

#[tokio::test]
async fn an_expired_hold_cannot_be_approved_even_before_it_is_swept() {
    let bed = Bed::with(|bed| bed.setup.top = "hold_expiry = \"1h\"".to_owned()).await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    bed.advance(3599).await;
    assert_eq!(bed.state_of(held.id()).await, "held");

    bed.clock.advance(std::time::Duration::from_secs(1));
    assert_eq!(bed.person("ann").approve(held.id()).await.status, 409);
    assert_eq!(bed.agent("agent").pay("a", 100, 1).await.state(), "expired");
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (0, "0 KES")
    );
}

#[tokio::test]
async fn a_freeze_stops_holds_and_new_side_effects_but_not_reads() {
    let mut bed = Bed::started().await;
    bed.grant(json!({ "ask_above": "50 KES" })).await;
    for (n, target) in [
        json!({ "agent": "agent" }),
        json!({ "upstream": "bank" }),
        json!({}),
    ]
    .into_iter()
    .enumerate()
    {
        let held = bed.agent("agent").pay(&format!("held-{n}"), 100, n).await;
        assert_eq!(
            bed.person("ann")
                .post("/api/freeze", target.clone())
                .await
                .status,
            200
        );
        bed.start().await;

        let (agent, ann) = (bed.agent("agent"), bed.person("ann"));
        assert_eq!(ann.approve(held.id()).await.codes(), ["FROZEN"]);
        assert_eq!(
            agent.pay(&format!("new-{n}"), 10, n).await.codes(),
            ["FROZEN"]
        );
        assert_eq!(
            (agent.read().await.state(), bed.bank.executions()),
            ("succeeded", n)
        );
        assert_eq!(
            bed.agent("other").pay(&n.to_string(), 10, n).await.state(),
            if n == 0 { "held" } else { "blocked" }
        );

        assert_eq!(ann.post("/api/unfreeze", target).await.body, json!([]));
        assert_eq!(
            agent.pay(&format!("new-{n}"), 10, n).await.state(),
            "succeeded"
        );
    }
}

#[tokio::test]
async fn a_freeze_that_would_stop_nothing_is_an_error_and_nobody_unfreezes_themselves() {
    let bed = Bed::started().await;
    let ann = bed.person("ann");
    let mistyped = ann.post("/api/freeze", json!({ "upstream": "bnak" })).await;
    assert!(mistyped.status == 404 && mistyped.body.to_string().contains("did you mean `bank`"));
    ann.post("/api/freeze", json!({ "agent": "ann" })).await;
    assert_eq!(
        ann.post("/api/unfreeze", json!({ "agent": "ann" }))
            .await
            .codes(),
        ["SELF_APPROVAL"]
    );
    assert!(
        ann.post("/api/unfreeze", json!({}))
            .await
            .body
            .to_string()
            .contains("Frozen now: agent ann")
    );
}

#[tokio::test]
async fn an_agent_can_withdraw_a_hold_but_not_a_payment() {
    let bed = Bed::started().await;
    let (agent, ann) = (bed.agent("agent"), bed.person("ann"));
    let held = agent.pay("a", 100, 1).await;
    assert_eq!(
        agent
            .call("lango_cancel", json!({ "id": held.id() }))
            .await
            .state(),
        "cancelled"
    );
    assert_eq!(ann.approve(held.id()).await.status, 409);
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (0, "0 KES")
    );

    let paid = ann.approve(agent.pay("b", 100, 1).await.id()).await;
    assert_eq!(
        agent
            .call("lango_cancel", json!({ "id": paid.id() }))
            .await
            .codes(),
        ["WRONG_STATE"]
    );
    assert_eq!(bed.spent("daily").await, "100 KES");
}

#[tokio::test]
async fn a_rule_added_during_the_hold_can_ask_for_a_second_person() {
    let mut bed = Bed::started().await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    let rule = "package lango.rules.two\nescalate contains {\"code\": \"TWO\", \"message\": \"m\", \"approvals\": 2} if input.payment";
    bed.write("policies/two.rego", rule);
    bed.start().await;

    let first = bed.person("ann").approve(held.id()).await;
    assert_eq!(
        (first.state(), first.codes(), bed.bank.executions()),
        ("held", vec!["TWO"], 0)
    );
    assert_eq!(
        bed.person("bob").approve(held.id()).await.state(),
        "succeeded"
    );
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (1, "100 KES")
    );
}

#[tokio::test]
async fn a_hold_whose_later_twin_was_paid_is_shown_to_its_approver_again() {
    let bed = Bed::started().await;
    let (agent, ann) = (bed.agent("agent"), bed.person("ann"));
    let (first, twin) = (agent.pay("a", 100, 1).await, agent.pay("b", 100, 1).await);
    ann.approve(twin.id()).await;

    let warned = ann.approve(first.id()).await;
    assert_eq!(
        (warned.state(), warned.codes(), bed.bank.executions()),
        ("held", vec!["POSSIBLE_DUPLICATE"], 1)
    );
    assert_eq!(
        (ann.approve(first.id()).await.state(), bed.bank.executions()),
        ("succeeded", 2)
    );
}

#[tokio::test]
async fn a_later_twin_that_was_not_sent_does_not_delay_the_first() {
    let bed = Bed::started().await;
    let (agent, ann) = (bed.agent("agent"), bed.person("ann"));
    let (first, twin) = (agent.pay("a", 100, 1).await, agent.pay("b", 100, 1).await);
    ann.deny(twin.id()).await;
    assert_eq!(
        (ann.approve(first.id()).await.state(), bed.bank.executions()),
        ("succeeded", 1)
    );
}

#[tokio::test]
async fn a_hold_that_the_manifest_now_reads_differently_is_not_sent() {
    for (old, new) in [
        ("unit = \"major\"", "unit = \"minor\""),
        ("confirm = true", "confirm = false"),
    ] {
        let mut bed = Bed::started().await;
        let held = bed.agent("agent").pay("a", 100, 1).await;
        bed.write("bank.toml", MANIFEST.replace(old, new));
        bed.start().await;
        assert_eq!(
            bed.person("ann").approve(held.id()).await.codes(),
            ["CALL_CHANGED"]
        );
        assert_eq!(
            (bed.bank.executions(), bed.spent("daily").await.as_str()),
            (0, "0 KES")
        );
    }
}

#[tokio::test]
async fn an_approved_call_waits_for_its_upstream_and_is_checked_again() {
    let mut bed = Bed::started().await;
    let (kept, frozen) = (
        bed.agent("agent").pay("a", 100, 1).await,
        bed.agent("other").pay("a", 200, 1).await,
    );
    bed.bank.stop().await;
    bed.start().await;
    let ann = bed.person("ann");
    for held in [&kept, &frozen] {
        assert_eq!(ann.approve(held.id()).await.state(), "queued");
    }
    assert_eq!(bed.spent("daily").await, "200 KES");

    ann.post("/api/freeze", json!({ "agent": "other" })).await;
    bed.bank.resume();
    bed.until_state(kept.id(), "succeeded").await;
    bed.advance(1).await;
    assert_eq!(bed.state_of(frozen.id()).await, "queued");
    bed.person("ann").deny(frozen.id()).await;
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (1, "100 KES")
    );
}

#[tokio::test]
async fn a_queued_call_that_expires_is_never_sent() {
    let mut bed = Bed::started().await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    bed.bank.stop().await;
    bed.start().await;
    bed.person("ann").approve(held.id()).await;
    bed.advance(24 * 3600).await;

    bed.bank.resume();
    bed.start().await;
    bed.advance(1).await;
    assert_eq!(
        (
            bed.state_of(held.id()).await.as_str(),
            bed.bank.executions()
        ),
        ("expired", 0)
    );
}

#[tokio::test]
async fn a_warning_of_one_twin_does_not_cover_another_that_was_paid() {
    let bed = Bed::started().await;
    let (agent, ann) = (bed.agent("agent"), bed.person("ann"));
    let (first, second, third) = (
        agent.pay("a", 100, 1).await,
        agent.pay("b", 100, 1).await,
        agent.pay("c", 100, 1).await,
    );
    agent
        .call("lango_cancel", json!({ "id": first.id() }))
        .await;
    ann.approve(third.id()).await;

    let warned = ann.approve(second.id()).await;
    assert_eq!((warned.state(), bed.bank.executions()), ("held", 1));
    assert!(
        warned.body["hold"]["reasons"][0]["message"]
            .as_str()
            .unwrap()
            .contains(third.id())
    );
}

#[tokio::test]
async fn a_hold_is_told_of_each_twin_that_was_paid_however_long_it_then_waited() {
    let bed = Bed::started().await;
    let (agent, ann) = (bed.agent("agent"), bed.person("ann"));
    let [a, b, c] = [
        agent.pay("a", 100, 1).await,
        agent.pay("b", 100, 1).await,
        agent.pay("c", 100, 1).await,
    ];
    assert_eq!(ann.approve(b.id()).await.state(), "succeeded");
    bed.advance(5 * 3600).await;
    let ann = bed.person("ann");
    for (waiting, twin) in [(&c, &b), (&a, &b)] {
        let warned = ann.approve(waiting.id()).await;
        assert_eq!(
            (warned.state(), &warned.body["hold"]["twin"]),
            ("held", &json!(twin.id()))
        );
    }
    assert_eq!(ann.approve(a.id()).await.state(), "succeeded");
    let warned = ann.approve(c.id()).await;
    assert_eq!(
        (
            warned.state(),
            &warned.body["hold"]["twin"],
            bed.bank.executions()
        ),
        ("held", &json!(a.id()), 2)
    );
}

#[tokio::test]
async fn more_queued_calls_than_run_at_once_are_each_sent_once_after_a_freeze() {
    let bed = Bed::started().await;
    let (agent, ann) = (bed.agent("agent"), bed.person("ann"));
    let mut holds = Vec::new();
    for n in 0..40 {
        holds.push(agent.pay(&n.to_string(), 1, n).await);
    }
    ann.post("/api/freeze", json!({})).await;
    for held in &holds {
        assert_eq!(ann.approve(held.id()).await.state(), "queued");
    }
    assert_eq!(bed.bank.executions(), 0);

    ann.post("/api/unfreeze", json!({})).await;
    // Both rounds find the same calls queued.
    bed.advance(0).await;
    bed.advance(0).await;
    for held in &holds {
        bed.until_state(held.id(), "succeeded").await;
    }
    assert_eq!(bed.bank.executions(), 40);
}
