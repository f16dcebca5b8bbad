//! A reader of the store learns no secret, and a node without the store's key does not serve.

use lango::clock::Clock;
use serde_json::json;

use crate::harness::{Bed, Reply, lango, phone};
use crate::store::retention::everything;

async fn hold_with_pin(bed: &Bed) -> Reply {
    let held = bed
        .agent("agent")
        .pay_with(
            "a",
            json!({ "amount": 10, "to": phone(1), "pin": "PIN-MARKER" }),
        )
        .await;
    assert_eq!(held.state(), "held");
    held
}

#[tokio::test]
async fn a_holds_secret_argument_is_encrypted_and_is_sent_after_a_restart() {
    let mut bed = Bed::started().await;
    let held = hold_with_pin(&bed).await;
    let key = std::fs::read_to_string(bed.dir().join("data/store.key")).unwrap();
    assert!(
        ["PIN-MARKER", &key]
            .iter()
            .all(|secret| !everything(&bed).contains(secret))
    );
    bed.start().await;
    assert_eq!(
        bed.person("ann").approve(held.id()).await.state(),
        "succeeded"
    );
    assert_eq!(
        (&bed.bank.calls_of("pay")[0]["pin"], bed.bank.executions()),
        (&json!("PIN-MARKER"), 1)
    );
}

#[tokio::test]
async fn an_authenticators_seed_is_encrypted() {
    let bed = Bed::started().await;
    let seed = bed.first_person("ann").await.set_authenticator(&bed).await;
    assert!(!everything(&bed).contains(&seed));
}

#[tokio::test]
async fn a_lost_key_stops_the_start_until_it_is_reset_and_then_no_hold_is_sent_without_its_secret()
{
    let mut bed = Bed::with(|bed| bed.clock = Clock::default()).await;
    let held = hold_with_pin(&bed).await;
    assert_eq!(
        bed.mandated("payer").await.pay("paid", 20, 2).await.state(),
        "succeeded"
    );
    bed.stop().await;
    bed.lango(&["store", "reset-key"])
        .await
        .fails_with("nothing to reset");
    std::fs::remove_file(bed.dir().join("data/store.key")).unwrap();
    bed.lango(&["serve"]).await.fails_with("set `store_key`");
    bed.setup.top = "store_key = \"short\"".to_owned();
    bed.write_config();
    bed.lango(&["serve"]).await.fails_with("openssl rand");

    bed.setup.top.clear();
    bed.write_config();
    bed.lango(&["store", "reset-key"]).await.ok();
    bed.store.forget_issuer();
    bed.start().await;
    let blocked = bed.person("ann").approve(held.id()).await;
    assert_eq!(
        (blocked.state(), blocked.codes()),
        ("blocked", vec!["CALL_CHANGED"])
    );
    assert_eq!(
        bed.agent("payer").pay("paid", 20, 2).await.decision()["replayed"],
        true
    );
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn another_node_needs_the_key_to_start_or_mint_and_then_sends_the_hold() {
    let mut bed = Bed::on_postgres();
    bed.clock = Clock::default();
    bed.start().await;
    let (held, node) = (hold_with_pin(&bed).await, bed.node());
    let key = std::fs::read_to_string(bed.dir().join("data/store.key")).unwrap();
    std::fs::remove_file(node.dir().join("data/store.key")).unwrap();
    lango(node.dir(), &["serve"], &[])
        .await
        .fails_with("set `store_key`");
    lango(
        node.dir(),
        &["token", "--subject", "a", "--scope", "b"],
        &[],
    )
    .await
    .fails_with("set `store_key`");
    node.edit_config("profile =", "store_key = \"${KEY}\"\nprofile =");
    lango(node.dir(), &["serve"], &[("KEY", &"0".repeat(64))])
        .await
        .fails_with("`store_key` is another key");

    node.edit_config("${KEY}", &key);
    let node = node.start(&bed.clock).await;
    assert_eq!(
        bed.person("ann").at(&node).approve(held.id()).await.state(),
        "succeeded"
    );
    assert_eq!(
        (&bed.bank.calls_of("pay")[0]["pin"], bed.bank.executions()),
        (&json!("PIN-MARKER"), 1)
    );
}
