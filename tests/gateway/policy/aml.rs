//! The shipped rules that judge a payment by those before it.

use futures_util::future::join_all;
use serde_json::json;

use crate::harness::Bed;

async fn roomy() -> Bed {
    Bed::with(|bed| bed.setup.daily_limit = "9,000,000 KES").await
}

/// The daily limit is 1,000 KES.
async fn tight() -> Bed {
    Bed::with(|bed| {
        bed.setup.daily_limit = "9,000,000 KES";
        bed.edit_profile(&[("1,000,000 KES", "1,000 KES")]);
    })
    .await
}

#[tokio::test]
async fn concurrent_payments_cannot_pass_an_agents_limit_together() {
    let bed = tight().await;
    let agent = bed.mandated("agent").await;
    let note = |n: usize| ["ordinary", "pending", "odd"][n % 3];
    let replies =
        join_all((0..40).map(async |n| agent.pay_noting(&n.to_string(), 100, n, note(n)).await))
            .await;
    assert_eq!(
        (
            bed.bank.executions(),
            replies
                .iter()
                .filter(|reply| reply.codes() == ["AML_LIMIT"])
                .count()
        ),
        (10, 30)
    );

    bed.advance(12 * 3600 - 1).await;
    assert_eq!(agent.pay("late", 1, 50).await.codes(), ["AML_LIMIT"]);
    bed.advance(1).await;
    assert_eq!(agent.pay("late", 1000, 50).await.state(), "succeeded");
}

#[tokio::test]
async fn concurrent_agents_cannot_pass_a_payees_limit_together() {
    let bed = tight().await;
    let agents = join_all((0..12).map(async |n| bed.mandated(&format!("agent{n}")).await)).await;
    join_all(
        agents
            .iter()
            .enumerate()
            .map(async |(n, agent)| agent.pay(&n.to_string(), 250, 1).await),
    )
    .await;
    assert_eq!(bed.bank.executions(), 4);
}

#[tokio::test]
async fn a_hold_counts_once_and_what_failed_counts_no_more() {
    let bed = tight().await;
    let agent = bed.agent("agent");
    let (first, second) = (
        agent.pay_noting("a", 600, 1, "decline").await,
        agent.pay("b", 400, 2).await,
    );
    assert_eq!(agent.pay("c", 1, 3).await.codes(), ["AML_LIMIT"]);
    assert_eq!(
        bed.person("ann").approve(second.id()).await.state(),
        "succeeded"
    );
    assert_eq!(
        bed.person("ann").approve(first.id()).await.state(),
        "failed"
    );
    assert_eq!(agent.pay("c", 600, 3).await.state(), "held");
}

#[tokio::test]
async fn a_new_payee_is_asked_about_until_a_payment_to_it_is_accepted() {
    let bed = roomy().await;
    let agent = bed.mandated("agent").await;
    assert_eq!(agent.pay("small", 9_999, 1).await.state(), "succeeded");
    agent.pay_noting("declined", 1, 2, "decline").await;
    let held = agent.pay("a", 10_000, 2).await;
    assert_eq!(
        (held.codes(), agent.pay("b", 10_001, 2).await.codes()),
        (vec!["FIRST_TIME_PAYEE"], vec!["FIRST_TIME_PAYEE"])
    );
    bed.person("ann").approve(held.id()).await;
    assert_eq!(agent.pay("c", 10_002, 2).await.state(), "succeeded");
}

#[tokio::test]
async fn parts_just_under_the_threshold_take_two_people() {
    let bed = roomy().await;
    let agent = bed.mandated("agent").await;
    agent.pay("known", 1, 1).await;
    bed.advance(24 * 3600).await;
    let replies =
        join_all((0..3).map(async |n| agent.pay(&n.to_string(), 95_000 + n, 1).await)).await;
    let split = replies
        .iter()
        .filter(|it| it.codes() == ["SPLIT_PAYMENT"] && it.decision()["approvals_needed"] == 2);
    assert_eq!((split.count(), bed.bank.executions()), (2, 2));
}

#[tokio::test]
async fn a_burst_stops_at_sixty_in_any_minute_but_spares_an_approved_hold() {
    let bed = roomy().await;
    bed.grant(json!({ "per_call": "5 KES" })).await;
    let agent = bed.agent("agent");
    let held = agent.pay("held", 6, 99).await;
    join_all((0..70).map(async |n| agent.pay(&n.to_string(), 1, n).await)).await;
    assert_eq!(
        (
            bed.bank.executions(),
            bed.person("ann").approve(held.id()).await.state()
        ),
        (59, "succeeded")
    );
    bed.advance(59).await;
    assert_eq!(agent.pay("next", 1, 80).await.codes(), ["VELOCITY_LIMIT"]);
    bed.advance(1).await;
    assert_eq!(agent.pay("next", 1, 80).await.state(), "succeeded");
}

#[tokio::test]
async fn ugandan_shillings_have_no_minor_unit() {
    let bed = Bed::with(|bed| {
        (bed.setup.profile, bed.setup.daily_limit) = ("en-UG".to_owned(), "9,000,000 UGX")
    })
    .await;
    let pay = async |key, amount| {
        bed.agent("agent")
            .pay_with(
                key,
                json!({ "amount": amount, "currency": "UGX", "to": "0772 123456" }),
            )
            .await
    };
    assert_eq!(pay("a", json!(10.5)).await.codes(), ["INVALID_AMOUNT"]);
    let shown = bed.payment(pay("a", json!(250_000)).await.id()).await;
    assert_eq!(
        (&shown["amount_minor"], &shown["payee"]),
        (&json!(250_000), &json!("+256772123456"))
    );
    assert_eq!(shown["reasons"][0]["code"], "FIRST_TIME_PAYEE");
}
