//! A ledger that went back, by a restore or a failover, pays nothing twice and claims nothing that it cannot know.

use futures_util::future::join_all;
use serde_json::json;

use crate::evidence::oscal::Pack;
use crate::harness::{Bed, PASSWORD, Receiver, Store, eventually};

/// In seconds. Until then, a key that the ledger does not know is held.
const AFTER_RESTORE: u64 = 7 * 24 * 3600;

/// Puts the backup in `folder` in place of the store, as the manual says.
async fn restore(bed: &mut Bed, folder: &str) {
    bed.stop().await;
    std::fs::remove_dir_all(bed.dir().join("data")).unwrap();
    std::fs::rename(bed.dir().join(folder), bed.dir().join("data")).unwrap();
    if bed.store.is_postgres() {
        bed.store = Store::postgres(bed.dir());
        bed.write_config();
        assert!(bed.lango(&["store", "copy"]).await.ok().contains("frozen"));
    }
}

#[tokio::test]
async fn a_backup_taken_while_serving_restores_frozen_with_its_keys_and_chain() {
    let mut bed = Bed::started().await;
    let (agent, busy) = (bed.mandated("agent").await, bed.mandated("busy").await);
    assert_eq!(agent.pay("paid", 600, 1).await.state(), "succeeded");
    let load = join_all((0..30).map(async |n| busy.pay(&n.to_string(), 1, n).await));
    let (backup, _) = tokio::join!(
        bed.lango(&["store", "backup", "kept/monday", "--json"]),
        load
    );
    let records = backup.json()["audit"]["seq"].clone();
    bed.lango(&["store", "backup", "kept/monday"])
        .await
        .fails_with("already exists");

    restore(&mut bed, "kept/monday").await;
    assert_eq!(
        bed.lango(&["audit", "verify", "--json"]).await.json()["records"],
        records
    );
    bed.start().await;
    let agent = bed.bearer(&agent.token);
    assert_eq!(agent.pay("early", 1, 9).await.codes(), ["FROZEN"]);
    bed.lango_as(&bed.person("ann"), &["unfreeze"]).await.ok();
    assert_eq!(agent.pay("paid", 600, 1).await.decision()["replayed"], true);
    assert_eq!(agent.pay("over", 401, 3).await.status, 402);
    bed.advance(AFTER_RESTORE).await;
    assert_eq!(
        bed.mandated("agent").await.pay("new", 400, 4).await.state(),
        "succeeded"
    );
    assert_eq!(bed.bank.executions(), 32);
    bed.lango(&["audit", "verify"]).await.ok();

    std::fs::remove_file(bed.dir().join("data/audit.key")).unwrap();
    bed.lango(&["store", "backup", "keyless"])
        .await
        .fails_with("no audit key");
}

#[tokio::test]
async fn a_restored_ledger_trusts_no_hold_or_mandate_and_never_says_that_no_money_moved() {
    let receiver = Receiver::start().await;
    let mut bed = Bed::started().await;
    let (agent, other) = (bed.mandated("agent").await, bed.agent("other"));
    let held = other.pay("held", 100, 2).await;
    bed.lango(&["store", "backup", "kept"]).await.ok();
    assert_eq!(agent.pay("lost", 50, 1).await.state(), "succeeded");
    assert_eq!(
        bed.person("ann").approve(held.id()).await.state(),
        "succeeded"
    );

    restore(&mut bed, "kept").await;
    bed.setup.tables = format!("[notify.team]\nslack = \"{}\"", receiver.url);
    bed.start().await;
    let (agent, other, ann) = (bed.agent("agent"), bed.agent("other"), bed.person("ann"));
    // A person's own freeze must not hide why the first is there.
    ann.post("/api/freeze", json!({})).await;
    let status = agent
        .call(
            "lango_status",
            json!({ "idempotency_key": "test-key-lost" }),
        )
        .await;
    let (lost, was_held) = (
        agent.pay("lost", 50, 1).await,
        other.pay("held", 100, 2).await,
    );
    assert_eq!(
        [status.state(), lost.state(), was_held.state()],
        ["unknown", "blocked", "unknown"]
    );
    assert!(
        lost.text().contains("says nothing of earlier calls"),
        "{}",
        lost.text()
    );
    let terms = json!({ "agent": "agent", "total": "9 KES", "per_call": "9 KES", "expires": "1d" });
    assert_eq!(
        ann.post("/api/mandates", terms).await.codes(),
        ["WRONG_STATE"]
    );
    eventually("the message", async || {
        bed.advance(1).await;
        receiver
            .at_least(1)
            .await
            .iter()
            .any(|(_, body)| body.contains("went back to an earlier copy"))
    })
    .await;

    ann.post("/api/unfreeze", json!({})).await;
    assert_eq!(ann.approve(held.id()).await.codes(), ["WRONG_STATE"]);
    assert_eq!(
        ann.settle(held.id(), "succeeded").await.state(),
        "succeeded"
    );
    assert_eq!(agent.pay("lost", 50, 1).await.state(), "held");
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (2, "100 KES")
    );
    assert_eq!(
        Pack::export(&bed, &[]).await.objectives("not-satisfied"),
        ["audit_enforced"]
    );
}

#[tokio::test]
async fn a_restore_brings_back_no_sign_in_and_no_link() {
    let mut bed = Bed::started().await;
    let ann = bed.first_person("ann").await;
    let invited = ann
        .client(&bed)
        .post("/api/users", json!({ "name": "bob" }))
        .await;
    bed.lango(&["store", "backup", "kept"]).await.ok();
    restore(&mut bed, "kept").await;
    bed.start().await;
    assert_eq!(
        ann.client(&bed)
            .post("/api/unfreeze", json!({}))
            .await
            .status,
        401
    );
    let mut browser = bed.browser();
    browser
        .open(invited.body["link"].as_str().unwrap())
        .await
        .says("This link was used");
    browser.sign_in("ann", PASSWORD, "").await;
    browser
        .open("/console/freeze")
        .await
        .says("could pay again what it has lost");
}

#[tokio::test]
async fn a_store_that_is_marked_as_restored_sends_no_queued_call() {
    let mut bed = Bed::started().await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    bed.bank.stop().await;
    assert_eq!(bed.person("ann").approve(held.id()).await.state(), "queued");
    bed.stop().await;
    bed.bank.resume();
    bed.lango(&["store", "mark-restored"]).await.ok();
    bed.start().await;
    bed.advance(60).await;
    assert_eq!(
        (
            bed.state_of(held.id()).await.as_str(),
            bed.bank.executions()
        ),
        ("unknown", 0)
    );
}

/// Leaves the store as a copy from before the payment with the key `lost` would be.
fn forget_payment(bed: &Bed) {
    bed.store
        .sql("DELETE FROM audit WHERE seq >= (SELECT min(seq) FROM audit WHERE call IS NOT NULL)");
    bed.store
        .sql("DELETE FROM calls WHERE key = 'test-key-lost'");
}

async fn check_frozen_until_a_person_says(bed: &Bed) {
    assert_eq!(
        (
            bed.agent("agent").pay("lost", 100, 1).await.codes(),
            bed.bank.executions()
        ),
        (vec!["FROZEN"], 1)
    );
    assert_eq!(
        bed.person("ann").get("/api/freezes").await.body[0]["by"],
        "Lango's rollback check"
    );
    bed.lango_as(&bed.person("ann"), &["unfreeze"]).await.ok();
    bed.advance(AFTER_RESTORE).await;
    assert_eq!(
        bed.mandated("agent").await.pay("new", 50, 2).await.state(),
        "succeeded"
    );
}

#[tokio::test]
async fn a_store_that_was_put_back_by_other_tools_starts_frozen() {
    let mut bed = Bed::started().await;
    bed.mandated("agent").await.pay("lost", 100, 1).await;
    bed.stop().await;
    forget_payment(&bed);
    bed.start().await;
    check_frozen_until_a_person_says(&bed).await;
    let stopped = bed.gateway.take().unwrap().stop().await;
    assert!(format!("{stopped:?}").contains("no longer matches checkpoint.json"));
    bed.start().await;
    assert_eq!(
        bed.agent("agent").pay("later", 60, 3).await.state(),
        "succeeded",
        "the same loss froze it again"
    );

    bed.gateway.take().unwrap().stop().await.unwrap_err();
    bed.store
        .sql("DELETE FROM audit WHERE seq = (SELECT max(seq) FROM audit)");
    bed.start().await;
    assert_eq!(
        bed.agent("agent").pay("last", 70, 4).await.codes(),
        ["FROZEN"],
        "a second loss went unnoticed"
    );
}

#[tokio::test]
async fn a_call_in_flight_when_the_store_goes_back_is_recorded_all_the_same() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    tokio::join!(agent.pay_noting("lost", 100, 1, "slow"), async {
        eventually("the call", async || bed.bank.executions() == 1).await;
        forget_payment(&bed);
        bed.store.sql("DELETE FROM mandates");
        bed.store.sql("UPDATE balances SET spent = 0");
        bed.bank.release();
    });
    eventually("the outcome", async || {
        agent.pay_noting("lost", 100, 1, "slow").await.state() == "succeeded"
    })
    .await;
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (1, "100 KES")
    );
}

#[tokio::test]
async fn an_outcome_is_kept_when_the_store_goes_back_to_before_the_approval() {
    let bed = Bed::started().await;
    let (held, ann) = (
        bed.agent("agent").pay_noting("lost", 100, 1, "slow").await,
        bed.person("ann"),
    );
    let as_held = bed.store.sql(&format!(
        "SELECT dictionary || ' ' || {} FROM calls",
        bed.store.hex_of("body")
    ));
    let (dictionary, body) = as_held[0].split_once(' ').unwrap();
    let (approved, ()) = tokio::join!(ann.approve(held.id()), async {
        eventually("the call", async || bed.bank.executions() == 1).await;
        bed.store.sql(&format!(
            "UPDATE calls SET state = 'held', dictionary = {dictionary}, body = {}",
            bed.store.bytes_literal(body)
        ));
        bed.store.plain_sql(
            "DELETE FROM audit WHERE seq >= (SELECT min(seq) FROM audit WHERE body LIKE '%voted%')",
        );
        bed.bank.release();
    });
    assert_eq!(
        (approved.state(), &approved.body["reference"]),
        ("succeeded", &json!("R1"))
    );
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_with_another_ledgers_folder_does_not_start_and_harms_nothing() {
    let (mut staging, mut production) = (Bed::on_postgres(), Bed::on_postgres());
    staging.start().await;
    staging.stop().await;
    production.start().await;
    let agent = production.mandated("agent").await;
    staging.write(
        "moved.toml",
        format!(
            "profile = \"en-KE\"\nlisten = \"127.0.0.1:0\"\n{}",
            production.store.setting()
        ),
    );
    staging
        .lango(&["serve", "--config", "moved.toml"])
        .await
        .fails_with("belongs to another ledger");
    assert_eq!(agent.pay("a", 10, 1).await.state(), "succeeded");
}

#[tokio::test]
async fn a_store_that_was_put_back_under_an_open_connection_freezes_before_the_next_payment() {
    let bed = Bed::started().await;
    bed.mandated("agent").await.pay("lost", 100, 1).await;
    forget_payment(&bed);
    check_frozen_until_a_person_says(&bed).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_misses_a_dead_nodes_payment_after_a_failover_to_a_standby_that_was_behind() {
    let mut bed = Bed::on_postgres();
    bed.start().await;
    let node = bed.node().start(&bed.clock).await;
    bed.mandated("agent")
        .await
        .at(&node)
        .pay("lost", 100, 1)
        .await;
    node.gateway.unwrap().stop().await.unwrap();
    bed.advance(1).await;
    forget_payment(&bed);
    // This ends every connection.
    bed.store.set_writable(true);
    eventually("the store", async || {
        bed.agent("agent").get("/readyz").await.status == 200
    })
    .await;
    check_frozen_until_a_person_says(&bed).await;
}

#[tokio::test]
async fn after_a_restore_and_its_unfreeze_a_lost_key_is_held_with_a_warning_whatever_the_mandates_say()
 {
    let mut bed = Bed::started().await;
    bed.lango(&["store", "backup", "kept"]).await.ok();
    assert_eq!(
        bed.mandated("agent").await.pay("lost", 50, 1).await.state(),
        "succeeded"
    );
    restore(&mut bed, "kept").await;
    bed.start().await;
    bed.person("ann").post("/api/unfreeze", json!({})).await;
    bed.advance(6 * 24 * 3600).await;

    let agent = bed.mandated("agent").await;
    assert_eq!(
        agent
            .call(
                "lango_status",
                json!({ "idempotency_key": "test-key-lost" })
            )
            .await
            .state(),
        "unknown"
    );
    let held = agent.pay("lost", 50, 1).await;
    assert_eq!(
        (held.state(), held.codes()),
        ("held", vec!["APPROVAL_REQUIRED", "KEY_MAY_BE_LOST"])
    );
    bed.advance(24 * 3600).await;
    let expired = agent.pay("lost", 50, 1).await;
    for text in [held.text(), expired.text()] {
        assert!(
            text.contains("may have been paid") && !text.to_lowercase().contains("no money"),
            "{text}"
        );
    }
    assert_eq!((expired.state(), bed.bank.executions()), ("expired", 1));
}
