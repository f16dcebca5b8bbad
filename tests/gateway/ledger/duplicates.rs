//! A new key does not make a new payment, whoever brings it and however the first call stands.

use serde_json::json;

use crate::harness::{Bed, Client, MANIFEST, Reply, eventually, phone};

const DAY: u64 = 24 * 3600;

#[tokio::test]
async fn a_pending_payment_is_a_twin_for_seven_days() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    assert_eq!(
        agent.pay_noting("first", 100, 1, "pending").await.state(),
        "pending"
    );
    for (key, wait) in [("eleven-minutes", 11 * 60), ("six-days", 6 * DAY)] {
        bed.advance(wait).await;
        let twin = agent.pay(key, 100, 1).await;
        assert_eq!(
            (twin.codes(), bed.bank.executions()),
            (vec!["POSSIBLE_DUPLICATE"], 1)
        );
        agent.call("lango_cancel", json!({ "id": twin.id() })).await;
    }
    bed.advance(DAY).await;
    assert_eq!(
        (
            agent.pay("a-week", 100, 1).await.state(),
            bed.bank.executions()
        ),
        ("succeeded", 2)
    );
}

#[tokio::test]
async fn a_second_agent_under_the_same_key_is_held_and_told_nothing_of_the_first() {
    let bed = Bed::started().await;
    let (first, second) = (bed.mandated("first").await, bed.mandated("second").await);
    let paid = first.pay("invoice-7", 100, 1).await;
    bed.advance(20 * DAY).await;
    let twin = second.pay("invoice-7", 100, 1).await;
    assert_eq!(
        (twin.codes(), bed.bank.executions()),
        (vec!["POSSIBLE_DUPLICATE"], 1)
    );
    let told = format!(
        "{} {}",
        twin.body,
        second
            .call("lango_status", json!({ "id": twin.id() }))
            .await
            .body
    );
    assert!(
        !told.contains(paid.id()) && !told.contains("first"),
        "{told}"
    );
    assert_eq!(bed.payment(twin.id()).await["hold"]["twin"], paid.id());

    // The same key for other money, and the same money under another key, are ordinary.
    let third = bed.mandated("third").await;
    assert_eq!(third.pay("invoice-7", 101, 1).await.state(), "succeeded");
    assert_eq!(
        (
            third.pay("salary", 100, 1).await.state(),
            bed.bank.executions()
        ),
        ("succeeded", 3)
    );
}

#[tokio::test]
async fn a_second_agent_paying_the_same_account_reference_is_held() {
    let manifest = MANIFEST.replacen(
        "{ phone = \"to\" }",
        "{ account = \"shortcode:{to}/{note}\" }",
        1,
    );
    let bed = Bed::with(|bed| _ = bed.write("bank.toml", manifest)).await;
    let pay = async |agent: &str, invoice: &str| {
        let key = format!("{agent}-{invoice}");
        bed.mandated(agent)
            .await
            .pay_with(
                &key,
                json!({ "amount": 100, "to": "400200", "note": invoice }),
            )
            .await
    };
    assert_eq!(pay("first", "INV-7").await.state(), "succeeded");
    bed.advance(DAY).await;
    assert_eq!(
        (pay("second", "inv-7").await.codes(), bed.bank.executions()),
        (vec!["POSSIBLE_DUPLICATE"], 1)
    );
    assert_eq!(
        (pay("second", "INV-8").await.state(), bed.bank.executions()),
        ("succeeded", 2)
    );
}

#[tokio::test]
async fn of_two_agents_holds_for_one_invoice_the_second_to_be_approved_is_asked_about_again() {
    let bed = Bed::started().await;
    let early = bed.agent("first").pay("invoice-7", 100, 1).await;
    let late = bed.agent("second").pay("invoice-7", 100, 1).await;
    let ann = bed.person("ann");
    assert_eq!(ann.approve(late.id()).await.state(), "succeeded");
    let again = ann.approve(early.id()).await;
    assert_eq!(
        (again.state(), again.codes(), bed.bank.executions()),
        ("held", vec!["POSSIBLE_DUPLICATE"], 1)
    );
}

#[tokio::test]
async fn an_approver_sees_like_payments_of_the_past_thirty_days_by_any_agent() {
    let bed = Bed::started().await;
    bed.mandated("old").await.pay("march", 100, 1).await;
    bed.advance(20 * DAY).await;
    let recent = bed.mandated("recent").await.pay("april", 100, 1).await;
    bed.advance(11 * DAY).await;
    let held = bed.agent("agent").pay("may", 100, 1).await;
    let like = bed.payment(held.id()).await["like"].take();
    assert_eq!(
        (like.as_array().unwrap().len(), &like[0]["agent"]),
        (1, &json!("recent"))
    );
    assert!(
        bed.lango_as(&bed.person("ann"), &["holds", "show", held.id()])
            .await
            .ok()
            .contains(recent.id())
    );
    assert_eq!(bed.bank.executions(), 2);
}

#[tokio::test]
async fn the_second_of_two_identical_holds_without_a_manifest_is_flagged() {
    let bed = Bed::with(|bed| bed.setup.bank.clear()).await;
    let (agent, arguments) = (
        bed.agent("agent"),
        json!({ "amount": 5, "to": phone(1), "confirm": true }),
    );
    let first = agent.pay_with("first", arguments.clone()).await;
    let second = agent.pay_with("second", arguments).await;
    assert_eq!(second.codes(), ["POSSIBLE_DUPLICATE", "NOT_METERED"]);

    let ann = bed.person("ann");
    assert_eq!(
        [
            ann.approve(first.id()).await.state(),
            ann.approve(second.id()).await.state()
        ],
        ["succeeded", "held"]
    );
    assert_eq!(bed.bank.executions(), 1);
}

async fn timed_out() -> (Bed, Client, Reply) {
    let bed = Bed::with(|bed| bed.setup.bank += "\ntimeout_ms = 1000").await;
    let agent = bed.mandated("agent").await;
    let call = agent.pay_noting("slow", 600, 1, "slow").await;
    assert_eq!(call.state(), "unknown");
    (bed, agent, call)
}

#[tokio::test]
async fn a_call_cannot_be_settled_as_failed_while_its_answer_is_awaited() {
    let (bed, agent, call) = timed_out().await;
    assert_eq!(
        bed.person("ann").settle(call.id(), "failed").await.codes(),
        ["ANSWER_AWAITED"]
    );
    assert_eq!(bed.spent("daily").await, "600 KES");
    bed.advance(600).await;
    assert_eq!(
        bed.person("ann").settle(call.id(), "failed").await.state(),
        "failed"
    );
    assert_eq!(
        (
            agent.pay("anew", 600, 1).await.state(),
            bed.bank.executions()
        ),
        ("succeeded", 2)
    );
}

#[tokio::test]
async fn a_settlement_as_succeeded_does_not_end_the_wait_and_is_final_once_the_answer_confirms_it()
{
    let (bed, _, call) = timed_out().await;
    let ann = bed.person("ann");
    assert_eq!(
        ann.settle(call.id(), "succeeded").await.state(),
        "succeeded"
    );
    assert_eq!(
        ann.settle(call.id(), "failed").await.codes(),
        ["ANSWER_AWAITED"]
    );
    bed.bank.release();
    eventually("the late answer", async || {
        bed.payment(call.id()).await["settlement"]["is_confirmed"] == true
    })
    .await;
    assert_eq!(bed.payment(call.id()).await["reference"], "R1");
    assert_eq!(
        ann.settle(call.id(), "failed").await.codes(),
        ["WRONG_STATE"]
    );
}

#[tokio::test]
async fn a_hold_with_a_twin_of_its_own_is_asked_about_again_when_another_agent_pays() {
    let bed = Bed::started().await;
    let (first, ann) = (bed.mandated("first").await, bed.person("ann"));
    first.pay("paid", 100, 1).await;
    let repeat = first.pay("invoice-7", 100, 1).await;
    bed.advance(1).await;
    let anothers = bed.agent("second").pay("invoice-7", 100, 1).await;
    assert_eq!(ann.approve(anothers.id()).await.state(), "succeeded");
    assert_eq!(
        (
            ann.approve(repeat.id()).await.state(),
            bed.bank.executions()
        ),
        ("held", 2)
    );
}

#[tokio::test]
async fn after_a_person_overrides_that_warning_a_repeat_is_a_twin() {
    let (bed, agent, call) = timed_out().await;
    let settle = [
        "payments",
        "settle",
        call.id(),
        "--as",
        "failed",
        "--note",
        "Not there",
        "--answer-may-come",
    ];
    bed.lango_as(&bed.person("ann"), &settle).await.ok();
    let replayed = agent.pay_noting("slow", 600, 1, "slow").await;
    assert!(
        replayed.text().contains("may yet have paid")
            && !replayed.text().contains("new idempotency_key")
    );
    assert_eq!(
        (
            agent.pay("anew", 600, 1).await.codes(),
            bed.bank.executions()
        ),
        (vec!["POSSIBLE_DUPLICATE"], 1)
    );
}

#[tokio::test]
async fn a_person_can_correct_a_persons_settlement_but_not_a_providers() {
    let bed = Bed::started().await;
    let (agent, ann) = (bed.mandated("agent").await, bed.person("ann"));
    let (unknown, declined) = (
        agent.pay_noting("a", 600, 1, "error").await,
        agent.pay_noting("b", 5, 2, "decline").await,
    );
    ann.settle(unknown.id(), "failed").await;
    assert_eq!(bed.spent("daily").await, "0 KES");
    assert_eq!(
        bed.person("bob")
            .settle(unknown.id(), "succeeded")
            .await
            .state(),
        "succeeded"
    );
    assert_eq!(
        ann.settle(declined.id(), "succeeded").await.codes(),
        ["WRONG_STATE"]
    );
    assert_eq!(
        (bed.spent("daily").await.as_str(), bed.bank.executions()),
        ("600 KES", 1)
    );
}

#[tokio::test]
async fn a_node_that_is_held_up_past_its_lease_does_not_send() {
    let bed = Bed::with(|bed| bed.bank.books().session = Some("one".to_owned())).await;
    let agent = bed.mandated("agent").await;
    // The ping of a session comes between the commit and the send.
    let pings = bed.bank.asked("ping").len();
    bed.bank.books().delays_pings = true;
    let (reply, ()) = tokio::join!(agent.pay("paused", 600, 1), async {
        eventually("the ping", async || bed.bank.asked("ping").len() > pings).await;
        bed.advance(120).await;
        bed.bank.release();
    });
    assert_eq!(
        (
            reply.state(),
            bed.spent("daily").await.as_str(),
            bed.bank.executions()
        ),
        ("failed", "0 KES", 0)
    );
}

#[tokio::test]
async fn approve_exits_with_zero_only_when_the_provider_took_the_payment() {
    let mut bed = Bed::with(|bed| bed.setup.daily_limit = "500,000 KES").await;
    let (agent, ann) = (bed.agent("agent"), bed.person("ann"));
    let mut holds = Vec::new();
    for (amount, note) in [
        (1, "ordinary"),
        (2, "decline"),
        (3, "error"),
        (1, "twin"),
        (100_000, "large"),
        (4, "down"),
    ] {
        holds.push(agent.pay_noting(note, amount, 1, note).await);
    }
    let mut statuses = Vec::new();
    for (place, hold) in holds.iter().enumerate() {
        if place == 5 {
            bed.bank.stop().await;
            bed.person("bob").deny(holds[4].id()).await;
        }
        statuses.push(
            bed.lango_as(&ann, &["holds", "approve", hold.id()])
                .await
                .status,
        );
    }
    assert_eq!(
        (statuses, bed.bank.executions()),
        ([0, 3, 4, 5, 6, 7].map(Some).to_vec(), 2)
    );
}
