//! Several nodes on one store behave as one gateway, whichever of them a request reaches.

use std::time::Duration;

use futures_util::future::join_all;
use lango::clock::{Clock, after};
use serde_json::json;

use crate::harness::{AGENT_SCOPES, Bed, Node, Upstream, eventually, lango, structured};

/// The second node's clock is three seconds ahead.
async fn two_nodes() -> (Bed, Node) {
    let mut bed = Bed::on_postgres();
    bed.start().await;
    let node = bed
        .node()
        .start(&Clock::stopped_at(after(
            bed.clock.now(),
            Duration::from_secs(3),
        )))
        .await;
    (bed, node)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nodes_that_start_at_once_on_an_empty_database_share_keys_and_pins() {
    let bed = Bed::on_postgres();
    let mut nodes = [bed.node(), bed.node(), bed.node()];
    nodes[2].edit_config(
        "profile =",
        &format!("data = {:?}\nprofile =", nodes[1].dir().join("data")),
    );
    let mint = ["token", "--subject", "agent", "--scope", AGENT_SCOPES];
    let folders = nodes.each_ref().map(|node| node.dir().to_owned());
    let (early, _) = tokio::join!(
        lango(&folders[0], &mint, &[]),
        join_all(nodes.iter_mut().map(Node::spawn))
    );
    for token in [early.ok(), lango(&folders[1], &mint, &[]).await.ok()] {
        for node in &nodes {
            assert_eq!(
                bed.bearer(token.trim()).at(node).read().await.state(),
                "succeeded"
            );
        }
    }
    for node in &mut nodes {
        let process = node.process.as_mut().unwrap();
        process.terminate().await;
        assert!(process.exit().await.success(), "{}", process.output());
        lango(node.dir(), &["audit", "verify"], &[]).await.ok();
    }
    assert_eq!(
        (
            bed.events("started").await.len(),
            bed.events("pinned").await.len()
        ),
        (3, 1)
    );

    let audit_keys =
        [0, 1].map(|n| hex::encode(std::fs::read(folders[n].join("data/audit.key")).unwrap()));
    assert_ne!(audit_keys[0], audit_keys[1]);
    assert!(
        !bed.store
            .sql("SELECT body FROM documents")
            .iter()
            .any(|body| audit_keys.contains(body))
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_read_that_asks_for_input_on_one_node_goes_on_at_another() {
    let mut bed = Bed::on_postgres();
    bed.bank.books().is_modern = true;
    bed.start().await;
    let (node, agent) = (bed.node().start(&bed.clock).await, bed.agent("agent"));
    bed.bank.script(
        "balance",
        json!({ "resultType": "input_required", "requestState": "theirs" }),
    );
    let asked = agent
        .modern("tools/call", json!({ "name": "bank_balance" }))
        .await;
    bed.bank.books().scripted.clear();
    let again = json!({ "name": "bank_balance", "requestState": asked.result()["requestState"].as_str().unwrap() });
    assert_eq!(
        agent.at(&node).modern("tools/call", again).await.state(),
        "succeeded"
    );
    assert_eq!(bed.bank.asked("tools/call")[1]["requestState"], "theirs");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn keys_sent_to_both_nodes_at_once_pay_once_and_fill_one_budget() {
    let (bed, node) = two_nodes().await;
    let agents = [bed.mandated("agent").await, bed.agent("agent").at(&node)];
    let replies =
        join_all((0..40).map(async |n| agents[n % 2].pay(&(n / 2).to_string(), 100, n / 2).await))
            .await;
    assert_eq!(
        replies.iter().filter(|reply| reply.status == 402).count(),
        20
    );
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (10, "1,000 KES")
    );

    bed.person("ann").post("/api/freeze", json!({})).await;
    assert_eq!(agents[1].pay("frozen", 1, 99).await.codes(), ["FROZEN"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn holds_that_both_nodes_resume_are_sent_once() {
    let (bed, node) = two_nodes().await;
    let (agent, ann) = (bed.agent("agent"), bed.person("ann"));
    for n in 0..10 {
        let held = agent.at(&node).pay(&n.to_string(), 10, n).await;
        let elsewhere = ann.at(&node);
        let (here, there, ..) = tokio::join!(
            ann.approve(held.id()),
            elsewhere.approve(held.id()),
            node.sweep(),
            bed.advance(0)
        );
        assert!((here.status == 200) != (there.status == 200));
        bed.until_state(held.id(), "succeeded").await;
    }
    assert_eq!(
        (bed.bank.executions(), bed.events("dispatched").await.len()),
        (10, 10)
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_starting_node_leaves_a_call_in_flight_alone() {
    let mut bed = Bed::on_postgres();
    bed.start().await;
    let agent = bed.mandated("agent").await;
    let (reply, ()) = tokio::join!(agent.pay_noting("a", 100, 1, "slow"), async {
        eventually("the execution", async || bed.bank.executions() == 1).await;
        let node = bed.node().start(&bed.clock).await;
        node.sweep().await;
        assert_eq!(
            agent
                .at(&node)
                .pay_noting("a", 100, 1, "slow")
                .await
                .state(),
            "dispatched"
        );
        bed.bank.release();
    });
    assert_eq!(
        (
            reply.state(),
            bed.bank.executions(),
            bed.events("outcome").await.len()
        ),
        ("succeeded", 1, 1)
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_counts_what_another_spends_under_other_budgets_and_another_time_zone() {
    let mut bed = Bed::on_postgres();
    bed.start().await;
    let agent = bed.mandated("agent").await;
    agent.pay("a", 300, 1).await;
    bed.edit_profile(&[("Africa/Nairobi", "Africa/Lagos")]);
    let changed = bed.node();
    changed.edit_config("window = \"day\"", "window = \"week\"");
    let changed = agent.at(&changed.start(&bed.clock).await);

    assert_eq!(changed.pay("b", 300, 2).await.state(), "succeeded");
    assert_eq!(agent.pay("c", 401, 3).await.status, 402);
    assert_eq!(agent.pay("d", 200, 4).await.state(), "succeeded");
    assert_eq!(changed.pay("e", 201, 5).await.status, 402);
    assert_eq!(changed.pay("f", 200, 6).await.state(), "succeeded");
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (4, "1,000 KES")
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_changed_tool_is_withheld_on_every_node_until_it_is_accepted_on_one() {
    let mut bed = Bed::on_postgres();
    bed.start().await;
    bed.bank
        .books()
        .tools
        .iter_mut()
        .for_each(|tool| tool["description"] = "Changed.".into());
    bed.start().await;
    let node = bed.node().start(&bed.clock).await;
    let agent = bed.agent("agent").at(&node);
    assert_eq!(agent.read().await.codes(), ["TOOL_WITHHELD"]);
    bed.lango_as(&bed.person("ann"), &["upstreams", "accept"])
        .await
        .ok();
    eventually("the tool", async || {
        agent.read().await.state() == "succeeded"
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_cannot_reach_an_upstream_leaves_its_status_questions_to_one_that_can() {
    let mut bed = Bed::on_postgres();
    bed.add_status_tool();
    bed.start().await;
    let pending = bed
        .mandated("agent")
        .await
        .pay_noting("a", 100, 1, "pending")
        .await;
    let (node, mut gone) = (bed.node(), Upstream::start());
    gone.stop().await;
    node.edit_config(&bed.bank.url(), &gone.url());
    let node = node
        .start(&Clock::stopped_at(after(
            bed.clock.now(),
            Duration::from_secs(6),
        )))
        .await;
    node.sweep().await;
    bed.bank
        .script("status", structured(json!({ "status": "declined" })));
    bed.advance(6).await;
    bed.until_state(pending.id(), "failed").await;
}
