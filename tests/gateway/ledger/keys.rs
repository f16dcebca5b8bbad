//! One agent and one idempotency key make at most one execution.

use futures_util::future::join_all;
use serde_json::json;

use crate::harness::{Bed, eventually, phone};

#[tokio::test]
async fn a_lost_reply_is_replayed_and_never_paid_again() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    let first = agent.pay("a", 100, 1).await;
    assert_eq!(
        (first.state(), &first.decision()["replayed"]),
        ("succeeded", &json!(false))
    );

    let again = agent.pay("a", 100, 1).await;
    assert_eq!(
        (again.id(), &again.decision()["replayed"]),
        (first.id(), &json!(true))
    );
    assert_eq!(
        again.result()["structuredContent"],
        first.result()["structuredContent"]
    );

    let other_amount = agent.pay("a", 101, 1).await;
    assert_eq!(other_amount.codes(), ["IDEMPOTENCY_CONFLICT"]);
    assert!(!other_amount.text().contains("no money moved"));

    let new_key = agent.pay("b", 100, 1).await;
    assert_eq!(
        (new_key.state(), new_key.codes()),
        ("held", vec!["POSSIBLE_DUPLICATE"])
    );
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn another_agent_with_the_same_key_learns_nothing() {
    let bed = Bed::started().await;
    let first = bed.mandated("agent").await.pay("a", 100, 1).await;
    let other = bed.agent("other");

    let same_key = other.pay("a", 100, 1).await;
    assert_eq!(
        (same_key.state(), same_key.codes()),
        ("held", vec!["POSSIBLE_DUPLICATE"])
    );
    assert!(!same_key.body.to_string().contains(first.id()));
    for tool in ["lango_status", "lango_cancel"] {
        assert_eq!(
            other.call(tool, json!({ "id": first.id() })).await.codes(),
            ["NOT_FOUND"]
        );
    }
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn one_key_sent_many_times_at_once_executes_once() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    let replies = join_all((0..30).map(|_| agent.pay("a", 100, 1))).await;

    assert_eq!(bed.bank.executions(), 1);
    assert!(replies.iter().all(|reply| reply.id() == replies[0].id()));
    assert_eq!(
        replies
            .iter()
            .filter(|reply| reply.decision()["replayed"] == false)
            .count(),
        1
    );
    assert_eq!(bed.spent("daily").await, "100 KES");
}

#[tokio::test]
async fn twins_sent_at_once_under_new_keys_execute_once() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    let keys: Vec<String> = (0..8).map(|n| n.to_string()).collect();
    let replies = join_all(keys.iter().map(|key| agent.pay(key, 10, 1))).await;

    assert_eq!(bed.bank.executions(), 1);
    assert_eq!(
        replies
            .iter()
            .filter(|reply| reply.codes() == ["POSSIBLE_DUPLICATE"])
            .count(),
        7
    );
}

#[tokio::test]
async fn a_repeat_of_a_call_in_flight_says_so() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    let (first, repeat) = tokio::join!(agent.pay_noting("a", 100, 1, "slow"), async {
        eventually("the execution", async || bed.bank.executions() == 1).await;
        let repeat = agent.pay_noting("a", 100, 1, "slow").await;
        assert_eq!(
            bed.person("ann")
                .settle(repeat.id(), "failed")
                .await
                .codes(),
            ["WRONG_STATE"]
        );
        bed.bank.release();
        repeat
    });
    assert_eq!((first.state(), repeat.state()), ("succeeded", "dispatched"));
    assert!(repeat.text().contains("money may have moved"));
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_twin_by_another_tool_is_held_for_ten_minutes() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    let wire = async |key: &str| {
        agent
            .call(
                "bank_wire",
                json!({ "cents": "10000", "to": phone(1), "idempotency_key": key }),
            )
            .await
    };
    agent.pay("a", 100, 1).await;

    bed.advance(599).await;
    let early = wire("wire-early").await;
    assert_eq!(early.codes(), ["POSSIBLE_DUPLICATE"]);
    agent
        .call("lango_cancel", json!({ "id": early.id() }))
        .await;

    bed.advance(1).await;
    assert_eq!(wire("wire-later").await.state(), "succeeded");
    assert_eq!(bed.bank.executions(), 2);
}

#[tokio::test]
async fn a_denied_call_stays_denied_and_its_twin_is_held_for_a_day() {
    let bed = Bed::started().await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    bed.person("ann").deny(held.id()).await;
    let agent = bed.mandated("agent").await;

    bed.advance(24 * 3600 - 1).await;
    let twin = agent.pay("b", 100, 1).await;
    assert_eq!(twin.codes(), ["POSSIBLE_DUPLICATE"]);
    agent.call("lango_cancel", json!({ "id": twin.id() })).await;

    bed.advance(1).await;
    let polled = agent.pay("a", 100, 1).await;
    assert_eq!((polled.state(), bed.bank.executions()), ("denied", 0));
    assert!(polled.text().contains("Not ours."));
    assert_eq!(agent.pay("c", 100, 1).await.state(), "succeeded");
}

#[tokio::test]
async fn an_agent_that_loops_is_stopped_for_the_hour() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    for n in 0..10 {
        assert_eq!(
            agent
                .pay_noting(&n.to_string(), 5, 1, "decline")
                .await
                .state(),
            "failed"
        );
    }
    assert_eq!(agent.pay("next", 5, 1).await.codes(), ["REPEAT_LIMIT"]);
    assert_eq!(bed.bank.executions(), 0);
    bed.advance(3600).await;
    assert_eq!(agent.pay("next", 5, 1).await.state(), "succeeded");
}

#[tokio::test]
async fn a_refusal_that_reuses_a_paid_key_does_not_claim_that_no_money_moved() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    let paid = agent.pay("a", 100, 1).await;

    let garbled = agent
        .pay_with("a", json!({ "amount": "lots", "to": phone(1) }))
        .await;
    assert_eq!(garbled.codes(), ["INVALID_AMOUNT", "KEY_ALREADY_USED"]);
    assert!(garbled.text().contains(paid.id()) && !garbled.text().contains("no money moved"));
}

#[tokio::test]
async fn a_result_is_replayed_while_its_upstream_is_down() {
    let mut bed = Bed::started().await;
    bed.mandated("agent").await.pay("a", 100, 1).await;
    bed.bank.stop().await;
    bed.start().await;

    assert_eq!(
        bed.agent("agent").pay("a", 100, 1).await.result()["structuredContent"]["reference"],
        "R1"
    );
}

#[tokio::test]
async fn an_upstreams_own_key_is_stable_and_differs_between_agents() {
    let bed = Bed::started().await;
    for (name, payee) in [("one", 1), ("two", 2)] {
        let arguments = json!({ "cents": "500", "to": phone(payee), "idempotency_key": "the-same-key", "request_id": "mine" });
        bed.mandated(name)
            .await
            .call("bank_wire", arguments.clone())
            .await;
        assert_eq!(
            bed.agent(name)
                .call("bank_wire", arguments)
                .await
                .decision()["replayed"],
            true
        );
    }
    let executed = bed.bank.books().executed.clone();
    let [one, two] = [0, 1].map(|n| executed[n]["arguments"]["request_id"].as_str().unwrap());
    assert!(
        one != two && one != "mine" && executed[0]["arguments"].get("idempotency_key").is_none()
    );
}

#[tokio::test]
async fn no_refusal_of_any_kind_claims_that_a_paid_call_moved_no_money() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    let paid = agent.pay("a", 100, 1).await;
    for refused in [
        agent.call("lango_cancel", json!({ "id": paid.id() })).await,
        agent.call("lango_status", json!({ "id": "garbled" })).await,
        agent
            .with_header("lango-run", "not a run")
            .pay("a", 100, 1)
            .await,
        bed.holder_of("agent", "payments:status")
            .pay("a", 100, 1)
            .await,
    ] {
        assert!(
            refused.text().contains("says nothing of earlier calls"),
            "{}",
            refused.text()
        );
    }
    assert!(
        agent
            .pay("unused", 0, 1)
            .await
            .text()
            .contains("no money moved")
    );
}
