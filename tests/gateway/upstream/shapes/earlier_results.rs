//! Amounts and payees that a call takes from results which Lango has seen.

use serde_json::{Value, json};

use super::{act, assert_refused, prepare, started};
use crate::harness::{Bed, Client, Reply, phone, prose};
use crate::store::retention::{erase, everything};

const UNKNOWN: &str = "UNKNOWN_REFERENCE";

/// It expires half an hour after the bed's clock starts.
fn quote(amount: u64) -> Value {
    json!({ "id": "Q1", "amount": amount, "currency": "KES", "fee": 2.5, "expires": "2026-06-01 09:30:00+00:00" })
}

async fn show_quote(bed: &Bed, agent: &Client, quote: Value) {
    bed.bank
        .script("get_quote", prose(&quote.to_string(), false));
    assert_eq!(
        agent.call("bank_get_quote", json!({})).await.state(),
        "succeeded"
    );
}

/// Shows the agent a quote, and the recipients 7 and 8.
async fn show(bed: &Bed, agent: &Client, amount: u64) {
    let all = [7, 8].map(|id| json!({ "id": id, "phone": format!("071200000{id}") }));
    bed.bank.script(
        "get_recipients",
        prose(&json!({ "all": all }).to_string(), false),
    );
    agent.call("bank_get_recipients", json!({})).await;
    show_quote(bed, agent, quote(amount)).await;
}

async fn pay(agent: &Client, key: &str) -> Reply {
    act(
        agent,
        "pay_quote",
        key,
        json!({ "quote": "Q1", "recipient": 7 }),
    )
    .await
}

async fn update(agent: &Client, key: &str) -> Reply {
    act(agent, "update_quote", key, json!({ "quote": "Q1" })).await
}

fn payments(bed: &Bed) -> usize {
    bed.bank.calls_of("pay_quote").len()
}

#[tokio::test]
async fn a_quote_and_a_recipient_give_a_call_its_amount_and_payee_across_a_restart() {
    let mut bed = started(|_| {}).await;
    show(&bed, &bed.agent("agent"), 600).await;
    bed.start().await;
    let agent = bed.agent("agent");
    let held = pay(&agent, "a").await;
    let shown = bed.payment(held.id()).await;
    assert_eq!(
        json!([
            shown["state"],
            shown["amount"],
            shown["fee"],
            shown["payee"]
        ]),
        json!(["held", "602.50 KES", "2.50 KES", phone(7)])
    );
    assert_eq!(
        bed.person("ann").approve(held.id()).await.state(),
        "succeeded"
    );
    assert_eq!(pay(&agent, "b").await.status, 402);

    // A repeat hears of its call, though the quote is gone.
    bed.advance(1800).await;
    let again = pay(&agent, "a").await;
    assert_eq!((again.id(), again.state()), (held.id(), "succeeded"));
    assert_refused(&pay(&agent, "c").await, UNKNOWN, "expired");
    let sent = bed.bank.calls_of("pay_quote");
    let key: uuid::Uuid = sent[0]["request_id"].as_str().unwrap().parse().unwrap();
    assert_eq!((sent.len(), key.get_version_num()), (1, 4));
}

#[tokio::test]
async fn only_a_whole_result_that_this_agent_was_shown_can_be_paid_by() {
    let bed = started(|_| {}).await;
    let (agent, other) = (bed.mandated("agent").await, bed.mandated("other").await);
    assert_refused(&pay(&agent, "a").await, UNKNOWN, "quote \"Q1\"");
    show(&bed, &other, 100).await;
    assert_refused(&pay(&agent, "a").await, UNKNOWN, "quote \"Q1\"");
    show_quote(&bed, &agent, quote(100)).await;
    assert_refused(&pay(&agent, "a").await, UNKNOWN, "recipient \"7\"");

    // A newer result that cannot be read whole voids the older one.
    for (field, value) in [
        ("second_leg", json!({ "amount": 9000 })),
        ("amount", json!(null)),
        ("fee", json!("some")),
        ("currency", json!("???")),
        ("expires", json!("soon")),
    ] {
        show(&bed, &agent, 100).await;
        let mut odd = quote(100);
        odd[field] = value;
        show_quote(&bed, &agent, odd).await;
        assert_refused(&pay(&agent, "a").await, UNKNOWN, "quote");
    }
    bed.bank
        .script("get_quote", prose(&quote(100).to_string(), true));
    agent.call("bank_get_quote", json!({})).await;
    assert_refused(&pay(&agent, "a").await, UNKNOWN, "quote");

    show(&bed, &agent, 100).await;
    show(&bed, &other, 900).await;
    assert_refused(&pay(&agent, "a").await, UNKNOWN, "changed");
    assert_eq!(payments(&bed), 0);
    show(&bed, &agent, 900).await;
    assert_eq!(pay(&agent, "a").await.state(), "succeeded");
    assert_eq!(
        (payments(&bed), bed.spent("daily").await.as_str()),
        (1, "902.50 KES")
    );
}

#[tokio::test]
async fn an_approval_is_not_spent_on_a_quote_that_has_changed_or_expired() {
    for code in ["CALL_CHANGED", UNKNOWN] {
        let bed = started(|_| {}).await;
        let agent = bed.agent("agent");
        show(&bed, &agent, 100).await;
        let held = pay(&agent, "a").await;
        match code {
            UNKNOWN => bed.advance(1800).await,
            _ => show(&bed, &agent, 900).await,
        }
        let ended = bed.person("ann").approve(held.id()).await;
        assert_eq!((ended.state(), ended.codes()), ("blocked", vec![code]));
        assert_eq!(
            (payments(&bed), bed.spent("daily").await.as_str()),
            (0, "0 KES")
        );
    }
}

#[tokio::test]
async fn a_change_voids_a_quote_until_its_own_answer_says_what_it_now_is() {
    for is_answered in [true, false] {
        let bed = started(|_| {}).await;
        bed.grant(json!({ "tools": ["bank_update_quote", "bank_pay_quote"] }))
            .await;
        let agent = bed.agent("agent");
        assert_refused(&update(&agent, "a").await, UNKNOWN, "quote");
        show(&bed, &agent, 100).await;
        let answer = if is_answered {
            quote(900).to_string()
        } else {
            "timed out".to_owned()
        };
        bed.bank
            .script("update_quote", prose(&answer, !is_answered));
        update(&agent, "a").await;
        if !is_answered {
            // This may have been read before the change took effect.
            show(&bed, &agent, 100).await;
            assert_refused(&pay(&agent, "b").await, UNKNOWN, "changed");
            assert_eq!(payments(&bed), 0);
            continue;
        }
        assert_eq!(pay(&agent, "b").await.state(), "succeeded");
        assert_eq!(bed.spent("daily").await, "900 KES");
        assert_refused(
            &update(&agent, "c").await,
            "INVALID_ARGUMENTS",
            "cannot be changed",
        );
        assert_eq!(
            (payments(&bed), bed.bank.calls_of("update_quote").len()),
            (1, 1)
        );
    }
}

#[tokio::test]
async fn a_change_under_other_credentials_voids_a_quote_and_waits_for_its_payment() {
    let bed = started(|bed| bed.setup.bank += "\nagents.shop.headers = { X-Key = 'shop' }").await;
    let (agent, shop) = (bed.mandated("agent").await, bed.agent("shop"));
    bed.grant(json!({ "agent": "shop", "tools": ["bank_update_quote"] }))
        .await;
    // In two accounts, one id may be two things.
    show(&bed, &agent, 100).await;
    show(&bed, &shop, 300).await;
    assert_eq!(pay(&agent, "a").await.state(), "succeeded");
    assert_refused(
        &update(&shop, "a").await,
        "INVALID_ARGUMENTS",
        "cannot be changed",
    );

    bed.advance(24 * 3600).await;
    for each in [&agent, &shop] {
        let mut fresh = quote(100);
        fresh["expires"] = "2026-06-02T09:30:00Z".into();
        show_quote(&bed, each, fresh).await;
    }
    bed.bank.script("update_quote", prose("timed out", true));
    update(&shop, "b").await;
    assert_refused(&pay(&agent, "b").await, UNKNOWN, "quote");
    assert_eq!(
        (payments(&bed), bed.bank.calls_of("update_quote").len()),
        (1, 1)
    );
}

#[tokio::test]
async fn the_real_payee_of_a_recipient_meets_the_block_list_in_a_list_too() {
    let bed = started(|bed| {
        bed.write(
            "policies/payees.json",
            json!({ "blocked_payees": [phone(7)] }).to_string(),
        );
    })
    .await;
    let agent = bed.mandated("agent").await;
    show(&bed, &agent, 100).await;
    assert_eq!(pay(&agent, "a").await.codes(), ["PAYEE_BLOCKED"]);
    let to = async |recipients: Value| {
        let arguments = json!({ "amount": 30, "recipients": recipients });
        act(&agent, "bulk_to_recipients", "b", arguments).await
    };
    assert_refused(&to(json!([8, 7])).await, "PAYEE_BLOCKED", "Item 2");
    assert_refused(&to(json!([8, 9])).await, UNKNOWN, "recipient \"9\"");
    assert_eq!(bed.bank.executions(), 0);
    assert_eq!(to(json!(["8"])).await.state(), "succeeded");
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (1, "30 KES")
    );
}

#[tokio::test]
async fn erasure_forgets_earlier_results() {
    let bed = started(|_| {}).await;
    let agent = bed.mandated("agent").await;
    show(&bed, &agent, 100).await;
    assert!(everything(&bed).contains(&phone(7)));
    erase(&bed).await;
    assert!(!everything(&bed).contains(&phone(7)));
    assert_refused(&pay(&agent, "a").await, UNKNOWN, "quote");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_result_seen_by_one_node_is_known_to_another() {
    let mut bed = Bed::on_postgres();
    prepare(&mut bed);
    let node = bed.node();
    bed.start().await;
    let node = node.start(&bed.clock).await;
    let agent = bed.mandated("agent").await;
    show(&bed, &agent, 100).await;
    let elsewhere = Client {
        base: node.base.clone(),
        ..agent
    };
    assert_eq!(pay(&elsewhere, "a").await.state(), "succeeded");
    assert_eq!(
        (payments(&bed), bed.spent("daily").await.as_str()),
        (1, "102.50 KES")
    );
}
