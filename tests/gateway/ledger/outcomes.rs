//! Money comes back only on proven failure, and what is not known is called unknown.

use serde_json::json;

use crate::harness::{AGENT_SCOPES, Bed, PERSON_SCOPES, eventually};

async fn impatient() -> Bed {
    Bed::with(|bed| bed.setup.bank += "\ntimeout_ms = 1000").await
}

#[tokio::test]
async fn each_way_of_ending_leaves_the_right_balance_across_a_restart() {
    let mut bed = impatient().await;
    bed.setup.top = "hold_expiry = \"1h\"".to_owned();
    bed.start().await;
    let (denied, expired) = (
        bed.agent("agent").pay("denied", 1, 1).await,
        bed.agent("agent").pay("expired", 2, 2).await,
    );
    bed.person("ann").deny(denied.id()).await;
    bed.advance(3600).await;
    let timed_out = bed
        .mandated("agent")
        .await
        .pay_noting("timed-out", 4, 4, "slow")
        .await;

    bed.bank.stop().await;
    bed.start().await;
    let refused = bed.agent("agent").pay("refused", 8, 8).await;
    assert_eq!(refused.codes(), ["UPSTREAM_UNAVAILABLE"]);

    // A new kind of budget is summed from the entries, so it checks the running balance.
    bed.setup.tables =
        "[[budgets]]\nname = \"summed\"\nper = \"all\"\nwindow = \"total\"\nlimit = \"99 KES\""
            .to_owned();
    bed.start().await;
    for (call, state) in [
        (denied, "denied"),
        (expired, "expired"),
        (refused, "failed"),
        (timed_out, "unknown"),
    ] {
        assert_eq!(bed.state_of(call.id()).await, state);
    }
    assert_eq!(
        [bed.spent("daily").await, bed.spent("summed").await],
        ["4 KES", "4 KES"]
    );
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_connection_refused_in_mid_service_gives_the_money_back() {
    let mut bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    bed.bank.stop().await;
    // This read uses up any pooled connection that has not yet been seen to close.
    assert_eq!(agent.read().await.state(), "failed");
    let refused = agent.pay("a", 100, 1).await;
    assert_eq!(
        (refused.state(), bed.spent("daily").await.as_str()),
        ("failed", "0 KES")
    );

    bed.bank.resume();
    assert_eq!(agent.pay("a", 100, 1).await.state(), "failed");
    assert_eq!(
        (agent.pay("b", 100, 1).await.state(), bed.bank.executions()),
        ("succeeded", 1)
    );
}

#[tokio::test]
async fn a_caller_that_hangs_up_does_not_stop_its_payment() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    tokio::select! {
        _ = agent.pay_noting("a", 100, 1, "slow") => panic!("the upstream has not answered"),
        () = eventually("the execution", async || bed.bank.executions() == 1) => {}
    }
    let id = agent.pay_noting("a", 100, 1, "slow").await.id().to_owned();
    bed.bank.release();
    bed.until_state(&id, "succeeded").await;
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (1, "100 KES")
    );
}

#[tokio::test]
async fn whatever_goes_wrong_after_sending_is_unknown_and_is_not_resent() {
    let bed = Bed::with(|bed| bed.bank.books().session = Some("s1".to_owned())).await;
    let agent = bed.mandated("agent").await;
    for (n, note) in [
        "drop", "404", "401", "redirect", "rpc", "error", "odd", "ask", "huge",
    ]
    .into_iter()
    .enumerate()
    {
        let reply = agent.pay_noting(note, 10, n, note).await;
        assert_eq!(
            (reply.state(), reply.codes()[0]),
            ("unknown", "OUTCOME_UNKNOWN"),
            "{note}"
        );
        assert_eq!(
            (
                &reply.result()["isError"],
                reply.result().get("structuredContent")
            ),
            (&json!(true), None)
        );
        assert!(reply.text().contains("money may have moved"));

        assert_eq!(agent.pay_noting(note, 10, n, note).await.state(), "unknown");
        assert_eq!(agent.read().await.state(), "succeeded", "after {note}");
        assert_eq!(bed.bank.executions(), n + 1, "{note}");
    }
    assert_eq!(bed.spent("daily").await, "90 KES");

    bed.advance(20 * 24 * 3600).await;
    assert_eq!(
        agent.pay("new-key", 10, 0).await.codes(),
        ["POSSIBLE_DUPLICATE"]
    );
}

#[tokio::test]
async fn results_and_declines_arrive_intact() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    for _first_and_replayed in 0..2 {
        let only_structured = agent.pay_noting("a", 10, 1, "structured").await;
        let expected = json!({ "status": "paid", "rate": 1.10, "big": u128::MAX });
        assert_eq!(
            (
                only_structured.state(),
                &only_structured.result()["structuredContent"]
            ),
            ("succeeded", &expected)
        );

        let declined = agent.pay_noting("b", 20, 1, "decline").await;
        assert_eq!(
            (declined.state(), &declined.result()["isError"]),
            ("failed", &json!(true))
        );
        assert_eq!(declined.result()["structuredContent"]["status"], "declined");
        assert_eq!(
            declined.text(),
            declined.result()["structuredContent"].to_string()
        );
    }
    assert_eq!(bed.spent("daily").await, "10 KES");
}

#[tokio::test]
async fn a_pending_result_says_so_after_the_upstreams_own_content_and_later_says_how_it_ended() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    let answer = json!({ "status": "accepted", "reference": "R1" });
    let call_expecting = async |headline: &str| {
        let reply = agent.pay_noting("a", 100, 1, "pending").await;
        let result = reply.result();
        assert_eq!(reply.text(), answer.to_string());
        assert_eq!(result["structuredContent"], answer);
        assert_eq!(result["isError"], false);
        assert_eq!(result["content"].as_array().unwrap().len(), 2);
        let added = result["content"][1]["text"].as_str().unwrap();
        assert!(added.starts_with(headline), "{added}");
        reply
    };
    call_expecting("PENDING.").await;
    let repeat = call_expecting("PENDING.").await;
    bed.person("ann").settle(repeat.id(), "succeeded").await;
    call_expecting("SUCCEEDED.").await;
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_person_settles_what_is_unknown_or_pending_once() {
    let bed = Bed::started().await;
    let (agent, ann) = (bed.mandated("agent").await, bed.person("ann"));
    let (lost, found) = (
        agent.pay_noting("a", 100, 1, "error").await,
        agent.pay_noting("b", 20, 2, "error").await,
    );
    let pending = agent.pay_noting("c", 3, 3, "pending").await;
    assert_eq!(
        (pending.state(), bed.spent("daily").await.as_str()),
        ("pending", "123 KES")
    );

    let requester = bed.holder_of("agent", &format!("{AGENT_SCOPES} {PERSON_SCOPES}"));
    assert_eq!(
        requester.settle(lost.id(), "failed").await.codes(),
        ["SELF_APPROVAL"]
    );
    assert_eq!(ann.settle(lost.id(), "failed").await.state(), "failed");
    assert_eq!(ann.settle(lost.id(), "failed").await.status, 409);
    assert_eq!(
        ann.settle(found.id(), "succeeded").await.state(),
        "succeeded"
    );
    assert_eq!(ann.settle(pending.id(), "failed").await.state(), "failed");
    assert_eq!(bed.spent("daily").await, "20 KES");

    // The upstream's old answers would now mislead.
    assert!(
        agent
            .pay_noting("b", 20, 2, "error")
            .await
            .text()
            .starts_with("SUCCEEDED")
    );
    assert!(
        agent
            .pay_noting("c", 3, 3, "pending")
            .await
            .text()
            .starts_with("FAILED")
    );
    assert_eq!(bed.bank.executions(), 3);
}

#[tokio::test]
async fn a_late_success_is_recorded_and_charged_again_if_it_was_given_back() {
    let bed = impatient().await;
    let (agent, ann) = (bed.mandated("agent").await, bed.person("ann"));
    let (left, given_back) = tokio::join!(
        agent.pay_noting("a", 100, 1, "slow"),
        agent.pay_noting("b", 20, 2, "slow")
    );
    assert_eq!([left.state(), given_back.state()], ["unknown", "unknown"]);
    let insisting =
        json!({ "as": "failed", "note": "Not on the statement.", "answer_may_come": true });
    ann.post(
        &format!("/api/payments/{}/settle", given_back.id()),
        insisting,
    )
    .await;
    assert_eq!(bed.spent("daily").await, "100 KES");

    bed.bank.release();
    bed.until_state(left.id(), "succeeded").await;
    bed.until_state(given_back.id(), "succeeded").await;
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (2, "120 KES")
    );
    assert_eq!(
        ann.get("/api/mandates").await.body[0]["remaining"],
        "8,999,880 KES"
    );
}

#[tokio::test]
async fn a_write_whose_end_is_not_known_says_so_in_words() {
    let bed = Bed::started().await;
    bed.grant(json!({ "tools": ["bank_rename"] })).await;
    let reply = bed
        .agent("agent")
        .call(
            "bank_rename",
            json!({ "note": "error", "idempotency_key": "rename-1" }),
        )
        .await;
    assert!(
        reply.text().starts_with("OUTCOME UNKNOWN") && reply.text().contains("provider said 500"),
        "{}",
        reply.text()
    );
}
