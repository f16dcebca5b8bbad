//! Editing an upstream resets nothing silently: not its name, its endpoint or its prefix.

use lango::server::Gateway;
use lango::server::config::Config;
use serde_json::json;

use crate::harness::{Bed, Upstream, phone};

const UPSTREAM_BUDGET: &str =
    "[[budgets]]\nname = 'rail'\nper = 'upstream'\nwindow = 'day'\nlimit = '700 KES'";

pub async fn refusal_to_start(bed: &mut Bed) -> String {
    bed.stop().await;
    let config = Config::read(&bed.write_config()).unwrap();
    let settings = config.resolve(&|_| None).unwrap();
    Gateway::start(config, settings, bed.clock.clone())
        .await
        .err()
        .unwrap()
        .to_string()
}

#[tokio::test]
async fn a_renamed_upstream_keeps_its_calls_spending_freeze_pins_and_mandates() {
    let mut bed = Bed::with(|bed| bed.setup.tables = UPSTREAM_BUDGET.to_owned()).await;
    bed.grant(json!({ "per_call": "600 KES", "tools": ["bank_pay"] }))
        .await;
    assert_eq!(
        bed.agent("agent").pay("paid", 600, 1).await.state(),
        "succeeded"
    );
    let held = bed.agent("other").pay("held", 50, 2).await;
    bed.person("ann")
        .post("/api/freeze", json!({ "upstream": "bank" }))
        .await;
    assert_eq!(bed.person("ann").approve(held.id()).await.state(), "queued");

    bed.setup.upstream = "equity";
    assert!(
        refusal_to_start(&mut bed)
            .await
            .contains("`renamed_from = \"bank\"` to [upstreams.equity]")
    );
    bed.setup.bank += "\nrenamed_from = 'bank'";
    bed.bank.books().tools[3]["description"] = "Now in dollars.".into();
    // Twice, since `renamed_from` may stay in the file.
    bed.start().await;
    bed.start().await;
    let (agent, ann) = (bed.agent("agent"), bed.person("ann"));
    let pay = async |key: &str, amount: u64, payee| {
        let key = format!("test-key-{key}");
        let arguments = json!({ "amount": amount, "to": phone(payee), "note": "ordinary", "idempotency_key": key });
        agent.call("equity_pay", arguments).await
    };
    assert_eq!(pay("paid", 600, 1).await.decision()["replayed"], true);
    assert_eq!(pay("frozen", 1, 3).await.codes(), ["FROZEN"]);
    assert!(!agent.tool_names().await.contains(&"equity_wire".to_owned()));

    ann.post("/api/unfreeze", json!({ "upstream": "equity" }))
        .await;
    bed.until_state(held.id(), "succeeded").await;
    assert_eq!(pay("over", 51, 4).await.status, 402);
    assert_eq!(
        (pay("fits", 50, 4).await.state(), bed.bank.executions()),
        ("succeeded", 3)
    );
    bed.lango(&["audit", "verify"]).await.ok();
}

#[tokio::test]
async fn a_retired_upstream_makes_way_and_a_repeat_of_its_call_is_not_told_to_use_a_new_key() {
    let mut bed = Bed::started().await;
    bed.mandated("agent").await.pay("paid", 600, 1).await;
    bed.lango(&["upstreams", "retire", "bank"])
        .await
        .fails_with("still configured");
    bed.setup.upstream = "equity";
    bed.setup.bank += "\nprefix = 'bank'";
    assert!(
        refusal_to_start(&mut bed)
            .await
            .contains("lango upstreams retire bank")
    );
    bed.lango(&["upstreams", "retire", "bnak"])
        .await
        .fails_with("did you mean `bank`");
    bed.lango(&["upstreams", "retire", "bank"]).await.ok();

    bed.start().await;
    let repeat = bed.agent("agent").pay("paid", 600, 1).await;
    assert_eq!(
        (repeat.codes(), bed.bank.executions()),
        (vec!["IDEMPOTENCY_CONFLICT"], 1)
    );
    assert!(!repeat.text().contains("new key"), "{}", repeat.text());

    // It was the same server after all.
    bed.stop().await;
    bed.setup.bank += "\nrenamed_from = 'bank'";
    bed.start().await;
    assert_eq!(
        bed.agent("agent").pay("paid", 600, 1).await.decision()["replayed"],
        true
    );
}

#[tokio::test]
async fn a_changed_setting_clears_the_votes_and_a_rotated_secret_does_not() {
    let before = "headers = { Environment = 'sandbox', Authorization = 'Bearer sk_test_11111111' }";
    for (old, new, is_asked_again) in [
        ("11111111", "22222222", false),
        ("'sandbox'", "'production'", true),
        ("sk_test", "sk_live", true),
    ] {
        let mut bed = Bed::with(|bed| bed.setup.bank += &format!("\n{before}")).await;
        let held = bed.agent("agent").pay("queued", 600, 1).await;
        bed.bank.stop().await;
        let queued = bed.person("ann").approve(held.id()).await;
        assert_eq!(queued.state(), "queued");

        bed.stop().await;
        bed.setup.bank = bed.setup.bank.replace(old, new);
        bed.bank.resume();
        bed.start().await;
        if is_asked_again {
            bed.until_state(held.id(), "held").await;
            let (ann, path) = (
                bed.person("ann"),
                format!("/api/holds/{}/approve", held.id()),
            );
            assert_eq!(
                (
                    bed.payment(held.id()).await["reasons"][0]["code"].as_str(),
                    bed.bank.executions()
                ),
                (Some("ENDPOINT_CHANGED"), 0)
            );
            assert_eq!(
                ann.post(&path, json!({ "digest": queued.body["digest"] }))
                    .await
                    .codes(),
                ["CALL_CHANGED"]
            );
            ann.approve(held.id()).await;
        }
        bed.until_state(held.id(), "succeeded").await;
        assert_eq!(bed.bank.executions(), 1);
    }
}

#[tokio::test]
async fn an_approval_does_not_follow_its_upstream_to_another_address() {
    let mut bed = Bed::started().await;
    let held = bed.agent("agent").pay("held", 600, 1).await;
    let first = std::mem::replace(&mut bed.bank, Upstream::start());
    bed.start().await;
    let again = bed.person("ann").approve(held.id()).await;
    assert_eq!(
        (again.state(), again.codes()[0]),
        ("held", "ENDPOINT_CHANGED")
    );
    assert_eq!((first.executions(), bed.bank.executions()), (0, 0));
}
