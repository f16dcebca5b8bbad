//! Simulated money is kept apart from real money, and says what it is.

use serde_json::{Value, json};

use crate::harness::{Bed, Client, MANIFEST, Reply, Upstream, phone};

/// The bank is simulated, and comes first in the configuration, as the starter's sandbox does.
async fn sandbox_beside_a_real_upstream() -> (Bed, Upstream) {
    let (real, manifest) = (
        Upstream::start(),
        MANIFEST.replace("[tools.pay]", "[tools.pay]\nlango_pay = true"),
    );
    let bed = Bed::with(|bed| {
        bed.write("bank.toml", format!("simulated = true\n{manifest}"));
        bed.write("real.toml", &manifest);
        bed.setup.daily_limit = "30,000 KES";
        bed.setup.tables = format!(
            "[upstreams.real]\nurl = \"{}\"\nmanifest = \"real.toml\"",
            real.url()
        );
    });
    (bed.await, real)
}

async fn lango_pay(agent: &Client, key: &str, amount: u64) -> Reply {
    let arguments =
        json!({ "amount": amount, "currency": "KES", "payee": phone(1), "idempotency_key": key });
    agent.call("lango_pay", arguments).await
}

#[tokio::test]
async fn lango_pay_never_uses_a_sandbox_that_stands_beside_a_real_upstream() {
    let (bed, mut real) = sandbox_beside_a_real_upstream().await;
    let agent = bed.mandated("agent").await;
    assert_eq!(
        lango_pay(&agent, "while-up", 10).await.decision()["tool"],
        "real_pay"
    );
    real.stop().await;
    assert_ne!(
        lango_pay(&agent, "while-down", 20).await.state(),
        "succeeded"
    );
    assert_eq!((bed.bank.executions(), real.executions()), (0, 1));
}

#[tokio::test]
async fn a_simulated_payment_is_labelled_and_is_no_part_of_real_history_or_budgets() {
    let (bed, real) = sandbox_beside_a_real_upstream().await;
    let (agent, ann) = (bed.mandated("agent").await, bed.person("ann"));
    let held = agent.pay("practice", 30_000, 1).await;
    assert_eq!(ann.approve(held.id()).await.body["simulated"], true);
    let paid = agent.pay("practice", 30_000, 1).await;
    assert_eq!(
        (paid.state(), &paid.decision()["simulated"]),
        ("succeeded", &json!(true))
    );
    assert!(
        paid.result()["content"][1]["text"]
            .as_str()
            .unwrap()
            .starts_with("SIMULATED")
    );
    assert_eq!(agent.pay("more-practice", 1, 2).await.status, 402);

    let first_real = lango_pay(&agent, "the-real-one", 30_000).await;
    assert_eq!(
        (first_real.codes(), &first_real.decision()["simulated"]),
        (vec!["FIRST_TIME_PAYEE"], &Value::Null)
    );
    let balances = ann.get("/api/budgets").await.body;
    let daily = balances
        .as_array()
        .unwrap()
        .iter()
        .filter(|balance| balance["budget"] == "daily");
    let daily: Value = daily
        .map(|balance| json!([balance["simulated"], balance["spent"]]))
        .collect();
    assert_eq!(daily, json!([[null, "30,000 KES"], [true, "30,000 KES"]]));
    assert_eq!((bed.bank.executions(), real.executions()), (1, 0));
}
