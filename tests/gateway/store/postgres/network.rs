//! A node whose connection to its store breaks at the worst moment.

use serde_json::json;

use crate::harness::{Bed, Break, Cable, Client, Node, eventually};

/// Only the node is behind the cable. The bed's own gateway sees the store as it is.
async fn cabled() -> (Bed, Node, Cable) {
    let mut bed = Bed::on_postgres();
    bed.start().await;
    let (node, url) = (bed.node(), bed.store.url().unwrap());
    let cable = Cable::to(&url);
    node.edit_config(&url, &cable.url);
    let node = node.start(&bed.clock).await;
    (bed, node, cable)
}

async fn mend(cable: &Cable, client: &Client) {
    cable.mend();
    eventually("readiness", async || {
        client.get("/readyz").await.status == 200
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_payment_whose_admission_went_unacknowledged_is_not_sent_and_gives_its_money_back() {
    let (bed, node, cable) = cabled().await;
    let agent = bed.mandated("agent").await.at(&node);
    cable.break_at("\"event\":\"dispatched\"", Break::AfterCommit);
    assert_eq!(agent.pay("a", 100, 1).await.codes(), ["LEDGER_UNAVAILABLE"]);
    assert_eq!(bed.spent("daily").await, "100 KES");

    mend(&cable, &agent).await;
    eventually("the failure", async || {
        agent.pay("a", 100, 1).await.state() == "failed"
    })
    .await;
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (0, "0 KES")
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_outcome_that_went_unacknowledged_is_not_recorded_again_over_a_later_settlement() {
    let (bed, mut node, cable) = cabled().await;
    let agent = bed.mandated("agent").await.at(&node);
    cable.break_at("\"event\":\"outcome\"", Break::AfterCommit);
    let reply = agent.pay_noting("a", 100, 1, "pending").await;
    assert_eq!(
        (reply.state(), bed.state_of(reply.id()).await.as_str()),
        ("dispatched", "pending")
    );
    bed.person("ann").settle(reply.id(), "failed").await;

    mend(&cable, &agent).await;
    // An attempt that rightly does nothing leaves nothing to wait for, so this outlasts two of them.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    node.gateway.take().unwrap().stop().await.unwrap();
    assert_eq!(
        (
            bed.state_of(reply.id()).await.as_str(),
            bed.events("outcome").await.len()
        ),
        ("failed", 1)
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_read_whose_record_went_unacknowledged_is_recorded_once() {
    let (bed, node, cable) = cabled().await;
    let agent = bed.agent("agent").at(&node);
    cable.break_at("\"event\":\"read\"", Break::AfterCommit);
    agent.read().await;
    eventually("the break", async || {
        cable.is_broken() && agent.get("/readyz").await.status == 503
    })
    .await;
    assert_eq!(agent.read().await.codes(), ["LEDGER_UNAVAILABLE"]);
    mend(&cable, &agent).await;
    assert_eq!((bed.bank.reads(), bed.events("read").await.len()), (1, 1));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_falls_silent_in_its_turn_holds_up_neither_the_others_nor_its_own_callers_for_good()
 {
    let (bed, node, cable) = cabled().await;
    let (agent, cut_off) = (bed.mandated("agent").await, bed.agent("agent").at(&node));
    cable.break_at("\"event\":\"dispatched\"", Break::SilentBeforeCommit);
    let (stranded, ()) = tokio::join!(cut_off.pay("a", 100, 1), async {
        eventually("the silence", async || cable.is_broken()).await;
        eventually("the other node", async || {
            agent.pay("a", 100, 1).await.state() == "succeeded"
        })
        .await;
    });
    assert_eq!(
        [stranded.codes(), cut_off.pay("b", 100, 2).await.codes()],
        [["LEDGER_UNAVAILABLE"]; 2]
    );

    mend(&cable, &cut_off).await;
    assert_eq!(
        (
            cut_off.pay("a", 100, 1).await.state(),
            bed.bank.executions()
        ),
        ("succeeded", 1)
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_person_whose_act_went_unacknowledged_is_not_told_to_repeat_it() {
    let (bed, node, cable) = cabled().await;
    cable.break_at("\"event\":\"mandate_created\"", Break::AfterCommit);
    let terms = json!({ "agent": "agent", "total": "9 KES", "per_call": "9 KES", "expires": "1d" });
    let reply = bed
        .person("ann")
        .at(&node)
        .post("/api/mandates", terms)
        .await;
    assert!(
        reply.status == 503 && reply.body.to_string().contains("may have taken effect"),
        "{reply:?}"
    );
    assert_eq!(
        bed.person("ann").get("/api/mandates").await.body[0]["state"],
        "active"
    );
}
