//! A team hears of its own calls and budgets, and before it is too late.

use serde_json::{Value, json};

use super::{TEAMS, lead};
use crate::harness::{Bed, Receiver};

fn channel(name: &str, receiver: &Receiver) -> String {
    let secret = "whsec_YSBrZXkgb2YgdGhpcnR5LXR3byBieXRlcywgZXhhY3Q=";
    format!(
        "[notify.{name}]\nwebhook = \"{}\"\nsecret = \"{secret}\"\n",
        receiver.url
    )
}

/// Once the gateway has stopped: the data of each different message of one type.
async fn told(receiver: &Receiver, kind: &str) -> Vec<Value> {
    let mut received = receiver.at_least(0).await;
    received.sort_by_key(|(headers, _)| headers["webhook-id"].clone());
    received.dedup_by_key(|(headers, _)| headers["webhook-id"].clone());
    let documents = received
        .iter()
        .map(|(_, body)| serde_json::from_str::<Value>(body).unwrap());
    documents
        .filter(|it| it["type"] == kind)
        .map(|it| it["data"].clone())
        .collect()
}

#[tokio::test]
async fn a_team_is_told_of_its_own_holds_and_once_when_its_budget_reaches_four_fifths() {
    let (marketing, general) = (Receiver::start().await, Receiver::start().await);
    let mut bed = Bed::with(|bed| {
        bed.setup.tables = format!(
            "{TEAMS}notify = [\"ads\"]\n{}{}",
            channel("ads", &marketing),
            channel("ops", &general)
        );
    })
    .await;
    let agent = bed.agent("ads-bot");
    let salary = bed.agent("hr-bot").pay("a", 799, 1).await;
    agent.pay("a", 799, 2).await;
    let last = agent.pay("b", 1, 3).await;
    lead(&bed, "mia").deny(last.id()).await;
    agent.pay("c", 100, 4).await;
    bed.advance(0).await;
    marketing.at_least(4).await;
    general.at_least(1).await;
    bed.stop().await;

    let low = json!({
        "budget": "daily", "holder": "ads-bot", "limit": "1,000 KES", "spent": "800 KES", "resets_at": "2026-06-01T21:00:00Z",
    });
    assert_eq!(told(&marketing, "budget_low").await, [low]);
    assert!(told(&general, "budget_low").await.is_empty());
    let held = told(&marketing, "held").await;
    assert!(held.len() == 3 && held.iter().all(|call| call["team"] == "marketing"));
    let held = told(&general, "held").await;
    assert_eq!((held.len(), &held[0]["id"]), (1, &json!(salary.id())));
}

#[tokio::test]
async fn only_a_call_that_still_waits_is_told_of_before_it_expires() {
    let receiver = Receiver::start().await;
    let mut bed = Bed::with(|bed| {
        bed.setup.daily_limit = "900,000 KES";
        bed.setup.tables = format!("{TEAMS}{}", channel("ops", &receiver));
    })
    .await;
    let agent = bed.agent("hr-bot");
    let (sent, waiting) = (agent.pay("a", 5, 1).await, agent.pay("b", 100_000, 2).await);
    for call in [&sent, &waiting] {
        lead(&bed, "ann").approve(call.id()).await;
    }
    bed.advance(18 * 3600 - 1).await;
    receiver.at_least(2).await;
    bed.stop().await;
    assert!(told(&receiver, "hold_expiring").await.is_empty());

    bed.start().await;
    bed.advance(1).await;
    crate::harness::eventually("the reminder", async || {
        !told(&receiver, "hold_expiring").await.is_empty()
    })
    .await;
    bed.advance(7 * 3600).await;
    bed.stop().await;
    let reminders = told(&receiver, "hold_expiring").await;
    assert_eq!(
        (
            reminders.len(),
            &reminders[0]["id"],
            &reminders[0]["approvals"]
        ),
        (1, &json!(waiting.id()), &json!(1))
    );
}

#[tokio::test]
async fn a_held_calls_reply_has_the_link_to_its_page_which_opens_nothing_by_itself() {
    let bed = Bed::started().await;
    let agent = bed.agent("agent");
    let held = agent.pay("a", 100, 1).await;
    let link = format!("https://pay.example/console/payments/{}", held.id());
    let status = agent.call("lango_status", json!({ "id": held.id() })).await;
    for reply in [&held, &status] {
        assert!(
            reply.text().contains(&link) && reply.decision()["url"] == link,
            "{reply:?}"
        );
    }
    assert!(bed.browser().open(&link).await.asks_to_sign_in());
    bed.first_person("ann")
        .await
        .open(&link)
        .await
        .says("Approve 100 KES");
    assert_eq!(bed.bank.executions(), 0);
}
