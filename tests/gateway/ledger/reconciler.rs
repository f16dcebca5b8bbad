//! Pending and unknown calls are followed through their status tool, or settled by a person.

use futures_util::future::join_all;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::harness::{Bed, MANIFEST, eventually, prose, structured};

/// A bed with a payment of 100 KES that its upstream answered as `note` says.
async fn sent(note: &str) -> (Bed, String) {
    let bed = Bed::with(|bed| bed.add_status_tool()).await;
    let id = bed
        .mandated("agent")
        .await
        .pay_noting("a", 100, 1, note)
        .await
        .id()
        .to_owned();
    (bed, id)
}

async fn next_check_in(bed: &Bed, id: &str) -> Option<i64> {
    let at: Timestamp = bed.payment(id).await["next_check_at"]
        .as_str()?
        .parse()
        .unwrap();
    Some(SignedDuration::as_secs(&at.duration_since(bed.clock.now())))
}

async fn provider_says(bed: &Bed, answer: Value, id: &str, state: &str) {
    bed.bank.script("status", structured(answer));
    bed.advance(1800).await;
    bed.until_state(id, state).await;
}

#[tokio::test]
async fn a_pending_call_is_asked_about_ever_less_often_and_across_a_restart() {
    let (mut bed, id) = sent("pending").await;
    for (asked, wait) in [5, 10, 20, 40, 80, 160, 320, 640, 1280, 1800, 1800]
        .into_iter()
        .enumerate()
    {
        assert_eq!(
            (
                next_check_in(&bed, &id).await,
                bed.bank.calls_of("status").len()
            ),
            (Some(wait), asked)
        );
        bed.advance(wait.unsigned_abs()).await;
        eventually("a question", async || {
            bed.bank.calls_of("status").len() > asked
        })
        .await;
    }
    bed.start().await;
    provider_says(
        &bed,
        json!({ "status": "paid", "amount": "100.00", "currency": "kes" }),
        &id,
        "succeeded",
    )
    .await;

    let payment = bed.payment(&id).await;
    assert_eq!(
        (&payment["settlement"]["source"], &payment["next_check_at"]),
        (&json!("status"), &Value::Null)
    );
    assert!(
        payment["settlement"]["evidence"]
            .as_str()
            .unwrap()
            .contains(r#""status":"paid""#)
    );
    assert_eq!(bed.bank.calls_of("status")[0], json!({ "reference": "R1" }));
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (1, "100 KES")
    );
}

#[tokio::test]
async fn a_proven_failure_gives_the_money_back_and_the_agent_no_longer_hears_an_acceptance() {
    for note in ["pending", "odd"] {
        let (bed, id) = sent(note).await;
        provider_says(&bed, json!({ "status": "declined" }), &id, "failed").await;
        assert!(
            bed.agent("agent")
                .pay_noting("a", 100, 1, note)
                .await
                .text()
                .starts_with("FAILED")
        );
        assert_eq!(
            (bed.bank.executions(), bed.spent("daily").await.as_str()),
            (1, "0 KES")
        );
    }
}

/// Like `sent`, with a status tool whose answers are said to state the amount and the currency.
async fn sent_with_figures() -> (Bed, String) {
    let bed = Bed::with(|bed| {
        bed.add_status_tool();
        let figures =
            "argument = \"reference\"\nfigures = { amount = \"amount\", currency = \"currency\" }";
        let status = include_str!("../fixtures/bank-status.toml")
            .replace("argument = \"reference\"", figures);
        bed.write("bank.toml", format!("{MANIFEST}{status}"));
    })
    .await;
    let id = bed
        .mandated("agent")
        .await
        .pay_noting("a", 100, 1, "pending")
        .await
        .id()
        .to_owned();
    (bed, id)
}

#[tokio::test]
async fn the_same_money_settles_in_any_spelling_and_a_failure_need_state_none() {
    for (answer, state, spent) in [
        (
            json!({ "status": "paid", "amount": "100.00", "currency": "kes" }),
            "succeeded",
            "100 KES",
        ),
        (
            json!({ "status": "paid", "amount": "100 KES" }),
            "succeeded",
            "100 KES",
        ),
        (json!({ "status": "declined" }), "failed", "0 KES"),
    ] {
        let (bed, id) = sent_with_figures().await;
        provider_says(&bed, answer, &id, state).await;
        assert_eq!(
            (bed.bank.executions(), bed.spent("daily").await.as_str()),
            (1, spent)
        );
    }
}

#[tokio::test]
async fn other_money_than_was_sent_or_money_that_cannot_be_read_goes_to_a_person() {
    for answer in [
        json!({ "status": "paid", "amount": 1000, "currency": "KES" }),
        json!({ "status": "paid" }),
        json!({ "status": "paid", "amount": 100 }),
        json!({ "status": "paid", "amount": "100 KES", "currency": "UGX" }),
        json!({ "status": "reversed", "currency": "KES" }),
        json!({ "status": "declined", "amount": { "value": 5 }, "currency": "KES" }),
        json!({ "status": "paid", "amount": 100, "currency": "UGX" }),
        json!({ "status": "declined", "amount": "0 KES" }),
    ] {
        let (bed, id) = sent_with_figures().await;
        provider_says(&bed, answer, &id, "unknown").await;
        assert_eq!(
            bed.payment(&id).await["reasons"][0]["code"],
            "STATUS_MISMATCH"
        );
        assert_eq!(
            (
                next_check_in(&bed, &id).await,
                bed.spent("daily").await.as_str()
            ),
            (None, "100 KES")
        );
    }
}

#[tokio::test]
async fn a_provider_that_never_says_is_asked_once_more_and_then_a_person_is() {
    let (bed, id) = sent("pending").await;
    bed.bank.script("status", prose("500 Server Error", true));
    bed.advance(3 * 24 * 3600).await;
    eventually("a question", async || {
        bed.bank.calls_of("status").len() == 1
    })
    .await;
    assert_eq!(bed.state_of(&id).await, "pending");
    bed.advance(1800).await;
    assert_eq!(
        (
            bed.state_of(&id).await.as_str(),
            next_check_in(&bed, &id).await
        ),
        ("unknown", None)
    );
    assert_eq!(
        (
            bed.events("handed_over").await.len(),
            bed.bank.calls_of("status").len()
        ),
        (1, 1)
    );
}

#[tokio::test]
async fn a_status_tool_that_is_withheld_or_has_changed_is_never_asked() {
    let (mut bed, id) = sent("pending").await;
    bed.bank
        .script("status", structured(json!({ "status": "declined" })));
    bed.bank.books().tools.last_mut().unwrap()["description"] = "Now calls any id failed.".into();
    bed.start().await;
    bed.advance(5).await;
    bed.stop().await;
    assert!(bed.bank.calls_of("status").is_empty(), "{id}");

    let stub = include_str!("../fixtures/bank-status.toml").replace(
        "effect = \"read\"",
        "effect = \"read\"\nwithhold = \"a stub\"",
    );
    bed.write("bank.toml", format!("{MANIFEST}{stub}"));
    bed.lango(&["check"])
        .await
        .fails_with("a read that is not withheld");
}

#[tokio::test]
async fn a_person_reverses_a_success_on_recorded_evidence() {
    let (bed, id) = sent("ordinary").await;
    let settle = [
        "payments",
        "settle",
        &id,
        "--as",
        "reversed",
        "--note",
        "Wrong number",
        "--evidence",
        "Receipt RX1",
    ];
    bed.lango_as(&bed.person("agent"), &settle)
        .await
        .fails_with("SELF_APPROVAL");
    assert_eq!(
        bed.person("ann").settle(&id, "failed").await.codes(),
        ["WRONG_STATE"]
    );
    assert!(
        bed.lango_as(&bed.person("ann"), &settle)
            .await
            .ok()
            .contains("Receipt RX1")
    );

    let record = &bed.events("settled").await[0];
    assert_eq!(
        (&record["body"]["actor"], &record["body"]["state"]),
        (&json!("ann"), &json!("reversed"))
    );
    assert_eq!(
        record["personal"]["detail"],
        json!({ "note": "Wrong number", "evidence": "Receipt RX1" })
    );
    assert!(
        bed.agent("agent")
            .pay("a", 100, 1)
            .await
            .text()
            .starts_with("REVERSED")
    );
    assert_eq!(bed.spent("daily").await, "0 KES");
}

#[tokio::test]
async fn a_turn_is_not_used_up_while_the_upstream_cannot_be_asked() {
    let (mut bed, id) = sent("pending").await;
    bed.stop().await;
    bed.bank.stop().await;
    bed.clock
        .advance(std::time::Duration::from_secs(3 * 24 * 3600));
    bed.start().await;
    for _ in 0..3 {
        bed.advance(1800).await;
    }
    bed.bank.resume();
    bed.start().await;
    provider_says(&bed, json!({ "status": "paid" }), &id, "succeeded").await;
}

#[tokio::test]
async fn a_slow_status_tool_does_not_stop_agents_reads() {
    let bed = Bed::with(|bed| {
        bed.edit_profile(&[(
            "\"max_tool_latency_ms\": 8000",
            "\"max_tool_latency_ms\": 500",
        )]);
        // The bank is slow for the note `slow`, which is here the reference that it is asked about.
        bed.bank
            .books()
            .tools
            .push(json!({ "name": "status", "inputSchema": { "properties": { "note": {} } } }));
        let status =
            include_str!("../fixtures/bank-status.toml").replace("\"reference\"", "\"note\"");
        bed.write("bank.toml", format!("{MANIFEST}{status}"));
        bed.bank.script(
            "pay",
            structured(json!({ "status": "accepted", "reference": "slow" })),
        );
    })
    .await;
    let agent = bed.mandated("agent").await;
    for n in 0..3 {
        assert_eq!(agent.pay(&n.to_string(), 10, n).await.state(), "pending");
    }
    bed.advance(5).await;
    eventually("three questions", async || {
        bed.bank.calls_of("status").len() == 3
    })
    .await;
    // It has the same deadline, so the questions have been given up when it is.
    assert_eq!(
        agent
            .call("bank_balance", json!({ "note": "slow" }))
            .await
            .state(),
        "failed"
    );
    assert_eq!(agent.read().await.state(), "succeeded");
}

#[tokio::test]
async fn one_round_settles_every_call_that_is_due() {
    let (bed, first) = sent("pending").await;
    let mut ids = vec![first];
    for batch in 0..3 {
        let agent = bed.mandated(&format!("agent-{batch}")).await;
        let pay = async |n: usize| {
            agent
                .pay_noting(&n.to_string(), 1, batch * 50 + n, "pending")
                .await
        };
        ids.extend(
            join_all((0..50).map(pay))
                .await
                .iter()
                .map(|reply| reply.id().to_owned()),
        );
    }
    bed.bank
        .script("status", structured(json!({ "status": "paid" })));
    bed.advance(5).await;
    let listed = async |query: &str| {
        let reply = bed
            .person("ann")
            .get(&format!("/api/payments?limit=1000{query}"))
            .await;
        reply.body.as_array().unwrap().clone()
    };
    let now = json!(bed.clock.now());
    assert!(
        listed("")
            .await
            .iter()
            .all(|call| call["next_check_at"] != now),
        "a due call was left for later"
    );
    eventually("every settlement", async || {
        listed("&state=succeeded").await.len() == ids.len()
    })
    .await;
    assert_eq!(
        (bed.bank.calls_of("status").len(), bed.bank.executions()),
        (ids.len(), ids.len())
    );
}
