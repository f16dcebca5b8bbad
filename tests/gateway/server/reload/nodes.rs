//! Nodes that share a store, and reload one at a time.

use serde_json::{Value, json};

use super::overall;
use crate::harness::{Bed, Break, Cable, eventually, phone};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nodes_that_differ_are_shown_and_count_each_others_spending_meanwhile() {
    let mut bed = Bed::on_postgres();
    bed.start().await;
    let mut node = bed.node().start(&bed.clock).await;
    let (agent, ann) = (bed.mandated("agent").await, bed.person("ann"));
    let until_other = async |bed: &Bed, differs_in: Value| {
        eventually("the other node's record", async || {
            bed.advance(1).await;
            ann.get("/api/nodes").await.body[1]["differs_in"] == differs_in
        })
        .await;
    };
    until_other(&bed, json!([])).await;
    assert_eq!(bed.lango_as(&ann, &["nodes"]).await.ok().lines().count(), 3);

    bed.setup.tables = overall("700 KES");
    bed.write("policies/blocked_payees.csv", phone(9));
    assert_eq!(bed.reload().await, "loaded");
    until_other(&bed, json!(["budgets", "policy"])).await;
    let listed = bed.lango_as(&ann, &["nodes"]).await;
    listed.fails_with("differs from this node in budgets, policy");
    assert_eq!(
        agent.at(&node).pay("there", 600, 1).await.state(),
        "succeeded"
    );
    assert_eq!(agent.pay("here", 101, 2).await.status, 402);

    for name in ["lango.toml", "policies/blocked_payees.csv"] {
        std::fs::copy(bed.dir().join(name), node.dir().join(name)).unwrap();
    }
    node.gateway.as_ref().unwrap().reload().await;
    until_other(&bed, json!([])).await;
    assert_eq!(agent.at(&node).pay("here", 101, 2).await.status, 402);

    node.edit_config("700 KES", "seven hundred");
    node.gateway.as_ref().unwrap().reload().await;
    node.sweep().await;
    let mut browser = bed.first_person("ann").await;
    browser.open("/console").await.says("is not in force");
    node.gateway.take().unwrap().stop().await.unwrap();
    let nodes = browser.client(&bed).get("/api/nodes").await.body;
    assert_eq!(nodes.as_array().unwrap().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_reload_whose_commit_is_not_acknowledged_leaves_a_budget_binding_and_is_tried_again() {
    let mut bed = Bed::on_postgres();
    bed.start().await;
    let agent = bed.mandated("agent").await;
    let (url, node) = (bed.store.url().unwrap(), bed.node());
    bed.stop().await;
    let cable = Cable::to(&url);
    node.edit_config(&url, &cable.url);
    let node = node.start(&bed.clock).await;
    let agent = agent.at(&node);
    assert_eq!(agent.pay("paid", 600, 1).await.state(), "succeeded");

    node.edit_config("window = \"day\"", "window = \"month\"");
    cable.break_at("INTO meters", Break::AfterCommit);
    let health = async || agent.get("/readyz").await;
    let before = health().await.body["config"].take();
    node.gateway.as_ref().unwrap().reload().await;
    assert!(cable.is_broken());
    cable.mend();
    eventually("the store", async || health().await.status == 200).await;
    assert_eq!(health().await.body["config"], before);
    assert_eq!(agent.pay("over", 401, 2).await.status, 402);
    assert_eq!(agent.pay("fits", 300, 2).await.state(), "succeeded");

    eventually("the reload", async || {
        bed.clock.advance(std::time::Duration::from_secs(1));
        node.sweep().await;
        health().await.body["config"] != before
    })
    .await;
    assert_eq!(agent.pay("over", 101, 3).await.status, 402);
    assert_eq!(bed.bank.executions(), 2);
}

#[tokio::test]
async fn nodes_fails_until_an_edit_is_in_force_and_a_signal_loads_the_policy_too() {
    let mut bed = Bed::started().await;
    let (agent, ann) = (bed.mandated("agent").await, bed.person("ann"));
    let signal = async |bed: &Bed| bed.gateway.as_ref().unwrap().reload().await;
    bed.lango_as(&ann, &["nodes"]).await.ok();

    bed.write("policies/blocked_payees.csv", phone(9));
    bed.lango_as(&ann, &["nodes"])
        .await
        .fails_with("is not loaded yet");
    signal(&bed).await;
    assert_eq!(agent.pay("a", 1, 9).await.codes(), ["PAYEE_BLOCKED"]);
    bed.lango_as(&ann, &["nodes"]).await.ok();

    bed.setup.tables = overall("10 KES");
    bed.write_config();
    bed.lango_as(&ann, &["nodes"])
        .await
        .fails_with("is not loaded yet");
    signal(&bed).await;
    bed.lango_as(&ann, &["nodes"]).await.ok();
    assert_eq!(agent.pay("b", 11, 1).await.status, 402);

    bed.write("policies/broken.rego", "package");
    signal(&bed).await;
    bed.lango_as(&ann, &["nodes"])
        .await
        .fails_with("does not load");
    assert_eq!(bed.bank.executions(), 0);
}
