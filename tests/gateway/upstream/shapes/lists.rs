//! Lists, in which each item is a payment.

use serde_json::{Value, json};

use super::{MANIFEST, act, assert_refused, prepare, rule, started};
use crate::harness::{Bed, Client, Receiver, Reply, phone};
use crate::store::retention::{erase, everything};

const EACH: &str =
    "[[budgets]]\nname = \"each\"\nper = \"payee\"\nwindow = \"day\"\nlimit = \"300 KES\"\n";

/// Each item is an amount in KES and the number of a payee.
fn list(items: &[(u64, usize)]) -> Value {
    let item = |(amount, payee): &(u64, usize)| json!({ "amount": amount, "to": phone(*payee) });
    json!({ "transfers": items.iter().map(item).collect::<Vec<_>>() })
}

fn without_lists() -> String {
    ["[tools.bulk]\n", "[tools.bulk_to_recipients]\n"]
        .iter()
        .fold(MANIFEST.to_owned(), |text, heading| {
            text.replace(heading, &format!("{heading}withhold = \"no\"\n"))
        })
}

async fn pay(agent: &Client, key: &str, items: &[(u64, usize)]) -> Reply {
    act(agent, "bulk", key, list(items)).await
}

async fn pay_one(agent: &Client, key: &str, amount: u64, payee: usize) -> Reply {
    act(
        agent,
        "transfer",
        key,
        json!({ "amount": amount, "to": phone(payee) }),
    )
    .await
}

#[tokio::test]
async fn approvers_see_every_item_and_the_list_is_paid_once() {
    let slack = Receiver::start().await;
    let bed =
        started(|bed| bed.setup.tables = format!("[notify.team]\nslack = \"{}\"", slack.url)).await;
    let (agent, items) = (bed.agent("agent"), [(100, 1), (250, 2), (50, 3)]);
    let held = pay(&agent, "a", &items).await;
    let id = held.id();
    let shown = bed.payment(id).await;
    assert_eq!(
        json!([shown["amount"], shown["payee"], shown["items"][1]]),
        json!(["400 KES", "+254712000001 and 2 more", { "amount": "250 KES", "fee": null, "payee": phone(2) }])
    );
    let printed = bed
        .lango_as(&bed.person("bob"), &["holds", "show", id])
        .await
        .ok();
    assert!(printed.contains("3: 50 KES, +254712000003"), "{printed}");
    assert!(
        slack.at_least(1).await[0]
            .1
            .contains("400 KES in 3 payments")
    );

    assert_eq!(bed.person("bob").approve(id).await.state(), "succeeded");
    assert_eq!(pay(&agent, "a", &items).await.decision()["replayed"], true);
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (1, "400 KES")
    );
    assert!(!bed.payment(id).await.to_string().contains("712000002"));

    // Last, because tokens stop standing for people once somebody has a password.
    let held = pay(&agent, "b", &[(60, 4), (70, 5)]).await;
    let mut ann = bed.first_person("ann").await;
    let page = ann.open(&format!("/console/payments/{}", held.id())).await;
    page.says("130 KES")
        .says("Its payments")
        .says("70 KES")
        .says(&phone(5));
}

#[tokio::test]
async fn all_items_are_reserved_together_or_none() {
    let bed = started(|bed| bed.setup.tables = EACH.to_owned()).await;
    let agent = bed.mandated("agent").await;
    // Each item alone would fit.
    for items in [
        &[(300, 1), (300, 2), (300, 3), (101, 4)][..],
        &[(200, 1), (5, 2), (101, 1)],
    ] {
        assert_eq!(pay(&agent, "a", items).await.status, 402);
    }
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (0, "0 KES")
    );
    let mut declined = list(&[(300, 1), (300, 2)]);
    declined["note"] = "decline".into();
    assert_eq!(act(&agent, "bulk", "a", declined).await.state(), "failed");
    assert_eq!(
        [bed.spent("daily").await, bed.spent("each").await],
        ["0 KES", "0 KES"]
    );

    assert_eq!(
        pay(&agent, "b", &[(200, 1), (5, 2), (100, 1)])
            .await
            .state(),
        "succeeded"
    );
    assert_eq!(
        [bed.spent("daily").await, bed.spent("each").await],
        ["305 KES", "300 KES"]
    );
    assert_eq!(pay_one(&agent, "c", 1, 1).await.status, 402);
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn one_bad_item_stops_the_list_and_is_named() {
    let bed = started(|bed| {
        bed.write("policies/payees.json", json!({ "blocked_payees": [phone(9)] }).to_string());
        rule(bed, r#"block contains {"code": "LONG", "message": "No."} if count(input.arguments.transfers) == 4"#);
    })
    .await;
    let agent = bed.mandated("agent").await;
    for (name, value, code, cause) in [
        ("to", json!(phone(9)), "PAYEE_BLOCKED", "Item 2: "),
        ("to", json!("0712"), "INVALID_PAYEE", "Item 2: "),
        ("amount", json!(-10), "INVALID_AMOUNT", "Item 2: "),
        ("amount", json!(250_001), "PAYMENT_LIMIT", "Item 2: "),
        ("currency", json!("UGX"), "INVALID_CURRENCY", "one currency"),
        (
            "Amount",
            json!(900),
            "INVALID_ARGUMENTS",
            "transfers[].Amount",
        ),
    ] {
        let mut arguments = list(&[(10, 1), (10, 2), (10, 3)]);
        arguments["transfers"][1][name] = value;
        assert_refused(&act(&agent, "bulk", "a", arguments).await, code, cause);
    }
    let of_length = |count: usize| (10..10 + count).map(|payee| (1, payee)).collect::<Vec<_>>();
    for (count, code, cause) in [
        (0, "INVALID_ARGUMENTS", "1 to 1000"),
        (1001, "INVALID_ARGUMENTS", "1 to 1000"),
        (4, "LONG", "Item 1 and 3 more"),
        (61, "VELOCITY_LIMIT", "Item 61: "),
    ] {
        assert_refused(&pay(&agent, "a", &of_length(count)).await, code, cause);
    }
    assert_eq!(bed.bank.executions(), 0);
}

#[tokio::test]
async fn a_mandate_must_cover_the_total_and_every_payee() {
    let bed = started(|_| {}).await;
    let payees = [phone(1), phone(2)];
    bed.grant(json!({ "per_call": "100 KES", "total": "150 KES", "payees": payees }))
        .await;
    let agent = bed.agent("agent");
    for (key, items, state) in [
        ("a", [(60, 1), (41, 2)], "held"),
        ("b", [(1, 1), (1, 3)], "held"),
        ("c", [(58, 1), (42, 2)], "succeeded"),
        ("d", [(30, 1), (21, 2)], "held"),
    ] {
        assert_eq!(pay(&agent, key, &items).await.state(), state, "{key}");
    }
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn the_total_decides_approvals_and_items_add_up_in_the_days_totals() {
    let bed = started(|bed| {
        bed.setup.daily_limit = "9,000,000 KES";
        rule(
            bed,
            r#"waive_approval contains {"code": "SMALL", "message": "Small."} if {
                input.payment.amount_minor <= 10000
                input.payment.payee != "+254712000009"
            }

            escalate contains {"code": "LARGE", "message": "Large."} if input.payment.amount_minor > 500000"#,
        );
    })
    .await;
    let (agent, mandated) = (bed.agent("agent"), bed.mandated("other").await);
    assert_eq!(
        pay(&agent, "a", &[(60, 1), (40, 2)]).await.state(),
        "succeeded"
    );
    assert_eq!(pay(&agent, "b", &[(61, 1), (41, 2)]).await.state(), "held");
    assert_eq!(pay(&agent, "c", &[(1, 1), (1, 9)]).await.state(), "held");
    assert_eq!(
        pay(&mandated, "d", &[(3000, 3), (3000, 4)]).await.codes(),
        ["LARGE"]
    );
    let to_one = pay(&mandated, "e", &[(4000, 5), (4001, 5), (4002, 5)]).await;
    assert_refused(&to_one, "FIRST_TIME_PAYEE", "Item 3: ");

    let many: Vec<_> = (10..35).map(|payee| (4000, payee)).collect();
    let held = pay(&mandated, "f", &many).await;
    assert_eq!(bed.payment(held.id()).await["hold"]["approvals_needed"], 2);
    // The limit for one payment is for each item, and that for the day is for their sum.
    let large: Vec<_> = (40..44).map(|payee| (240_000, payee)).collect();
    assert_eq!(pay(&mandated, "g", &large[..3]).await.state(), "held");
    assert_refused(
        &pay(
            &bed.agent("third"),
            "h",
            &[&large[..], &[(240_000, 50)]].concat(),
        )
        .await,
        "AML_LIMIT",
        "Item 5: ",
    );
    assert_eq!(bed.bank.executions(), 1);

    // A replay of the log judges each item again.
    bed.write(
        "next/payees.json",
        json!({ "blocked_payees": [phone(34)] }).to_string(),
    );
    let replay = async |candidate: &str| {
        bed.lango(&[
            "policy",
            "replay",
            "--as-recorded",
            "--candidate",
            candidate,
        ])
        .await
    };
    assert!(!replay("policies").await.ok().contains("PAYEE_BLOCKED"));
    assert!(replay("next").await.stdout.contains("PAYEE_BLOCKED"));
}

#[tokio::test]
async fn an_item_is_a_twin_of_calls_of_items_and_of_its_own_list() {
    let mut bed = started(|_| {}).await;
    let (agent, other) = (bed.mandated("agent").await, bed.mandated("other").await);
    assert_eq!(pay_one(&agent, "a", 10, 1).await.state(), "succeeded");
    let paid = pay(&agent, "b", &[(20, 2), (30, 3), (35, 3)]).await;
    assert_eq!(paid.state(), "succeeded");
    let twin = "POSSIBLE_DUPLICATE";
    assert_refused(
        &pay(&agent, "c", &[(1, 4), (10, 1)]).await,
        twin,
        "Item 2: ",
    );
    let reordered = pay(&agent, "d", &[(2, 4), (20, 2)]).await;
    assert_refused(&reordered, twin, paid.id());
    assert_eq!(
        bed.payment(reordered.id()).await["like"][0]["id"],
        paid.id()
    );
    assert_refused(
        &pay(&agent, "e", &[(3, 4), (3, 4)]).await,
        twin,
        "same payment twice",
    );
    assert_refused(
        &pay_one(&other, "b", 35, 3).await,
        twin,
        "may have been made",
    );
    assert_eq!(
        pay(&agent, "f", &[(21, 2), (31, 3), (33, 3)]).await.state(),
        "succeeded"
    );

    // The store's lists are found even once no manifest has any.
    bed.write("bank.toml", without_lists());
    bed.start().await;
    assert_refused(
        &pay_one(&bed.agent("agent"), "g", 30, 3).await,
        twin,
        paid.id(),
    );
    assert_eq!(bed.bank.executions(), 3);
}

#[tokio::test]
async fn a_held_list_is_asked_about_again_if_one_of_its_items_was_paid_meanwhile() {
    let bed = started(|_| {}).await;
    let (agent, ann) = (bed.agent("agent"), bed.person("ann"));
    let held = pay(&agent, "a", &[(10, 1), (20, 2)]).await;
    let single = pay_one(&agent, "b", 20, 2).await;
    assert_eq!(ann.approve(single.id()).await.state(), "succeeded");
    assert_eq!(
        (ann.approve(held.id()).await.state(), bed.bank.executions()),
        ("held", 1)
    );
    ann.deny(held.id()).await;
    assert_eq!(bed.spent("daily").await, "20 KES");
    assert!(
        pay_one(&agent, "c", 7, 1)
            .await
            .codes()
            .contains(&"RECENT_DENIAL")
    );
}

#[tokio::test]
async fn erasure_leaves_no_payee_of_a_list() {
    let bed = started(|bed| bed.setup.tables = EACH.to_owned()).await;
    pay(&bed.mandated("agent").await, "a", &[(10, 1), (20, 2)]).await;
    assert!(everything(&bed).contains("712000002") && everything(&bed).contains("listed_payment"));
    bed.advance(2 * 24 * 3600).await;
    assert_eq!(erase(&bed).await["calls"], 1);
    let left = everything(&bed);
    assert!(!left.contains("71200000") && !left.contains("listed_payment"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_whose_manifest_has_no_list_finds_another_nodes_first_list_at_once() {
    let mut bed = Bed::on_postgres();
    prepare(&mut bed);
    bed.write("bank.toml", without_lists());
    let node = bed.node();
    bed.write("bank.toml", MANIFEST);
    bed.start().await;
    let node = node.start(&bed.clock).await;
    let agent = bed.mandated("agent").await;
    let elsewhere = Client {
        base: node.base.clone(),
        ..bed.agent("agent")
    };
    assert_eq!(
        pay(&elsewhere, "a", &[(1, 1)]).await.codes(),
        ["TOOL_WITHHELD"]
    );
    assert_eq!(pay_one(&elsewhere, "b", 5, 1).await.state(), "succeeded");
    let paid = pay(&agent, "c", &[(10, 1), (20, 2)]).await;
    assert_refused(
        &pay_one(&elsewhere, "d", 20, 2).await,
        "POSSIBLE_DUPLICATE",
        paid.id(),
    );
    assert_eq!(bed.bank.executions(), 2);
}

#[tokio::test]
async fn a_list_waits_for_its_latest_item_and_each_item_sees_the_month_so_far() {
    let until = "input.now + (input.history.payee_month_minor * 1000000000)";
    let rule = crate::policy::deferral::deferring(until, "input.history.payee_month_minor > 0");
    let bed = started(|bed| _ = bed.write("policies/later.rego", rule)).await;
    let agent = bed.mandated("agent").await;
    let deferred = pay(&agent, "a", &[(1, 1), (2, 1), (4, 1), (8, 2)]).await;
    assert_eq!(
        deferred.decision()["deferred_until"],
        "2026-06-01T09:05:00Z"
    );
    assert_eq!(bed.bank.executions(), 0);
}
