//! What both stores must do alike, and moving from one to the other.

use futures_util::future::join_all;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::harness::{Bed, Client, PASSWORD, Store, eventually, structured};

/// A payment with the key `paid`, and a hold, whose id this returns.
async fn make_history(bed: &Bed) -> String {
    assert_eq!(
        bed.mandated("agent")
            .await
            .pay("paid", 600, 1)
            .await
            .state(),
        "succeeded"
    );
    bed.agent("other").pay("held", 100, 2).await.id().to_owned()
}

/// `agent` and `ann` hold tokens from before.
async fn check_history(bed: &Bed, held: &str, agent: &Client, ann: &Client) {
    let (agent, ann, before) = (
        bed.bearer(&agent.token),
        bed.bearer(&ann.token),
        bed.bank.executions(),
    );
    assert_eq!(agent.pay("paid", 600, 1).await.decision()["replayed"], true);
    assert_eq!(agent.pay("over", 401, 3).await.status, 402);
    assert_eq!(agent.pay("new", 400, 4).await.state(), "succeeded");
    assert_eq!(ann.approve(held).await.state(), "succeeded");
    assert_eq!(bed.bank.executions(), before + 2);
    bed.lango(&["audit", "verify"]).await.ok();
}

#[tokio::test]
async fn text_from_agents_and_upstreams_is_kept_whatever_it_holds() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    // Random, so that no index can hold it by compressing it.
    let long: String = (0..300)
        .map(|_| Uuid::new_v4().simple().to_string())
        .collect();
    for (n, text) in ["a\0", "a\u{1}\u{1}", "a", "é'\"\\?1", &long]
        .into_iter()
        .enumerate()
    {
        bed.bank.script(
            "pay",
            structured(json!({ "status": "paid", "reference": text })),
        );
        let paid = agent.pay(&n.to_string(), 1, n).await;
        assert_eq!(
            (paid.state(), &bed.payment(paid.id()).await["reference"]),
            ("succeeded", &json!(text))
        );
    }
    assert_eq!(
        bed.person("ann").get("/api/payments?search=%00").await.body,
        json!([])
    );
    bed.lango(&["audit", "verify"]).await.ok();
}

#[tokio::test]
async fn a_write_that_the_store_refuses_fails_its_own_call_and_no_other() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    // The second call to one payee now fails at its insert, after its entry and its balances.
    bed.store
        .sql("CREATE UNIQUE INDEX one_each ON calls (payee)");
    // The first refused write fails its whole batch. After that, each call is written by itself.
    assert_eq!(agent.pay("first", 1, 99).await.state(), "succeeded");
    assert_eq!(
        agent.pay("second", 2, 99).await.codes(),
        ["LEDGER_UNAVAILABLE"]
    );
    eventually("the store's return", async || {
        agent.read().await.state() == "succeeded"
    })
    .await;
    let replies =
        join_all((0..20).map(async |n| agent.pay(&n.to_string(), 10 + n as u64 % 2, n / 2).await))
            .await;
    assert_eq!(
        replies
            .iter()
            .filter(|reply| reply.codes() == ["LEDGER_UNAVAILABLE"])
            .count(),
        10
    );
    let paid: u64 = bed
        .bank
        .calls_of("pay")
        .iter()
        .map(|it| it["amount"].as_u64().unwrap())
        .sum();
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await),
        (11, format!("{paid} KES"))
    );
}

#[tokio::test]
async fn a_sqlite_store_of_the_first_format_opens_whole() {
    let mut bed = Bed::on(Store::sqlite);
    let file = rusqlite::Connection::open(bed.write("data/lango.db", "")).unwrap();
    file.execute_batch(include_str!("../fixtures/stores/format-1.sql"))
        .unwrap();
    drop(file);
    bed.start().await;
    let (agent, mut ann) = (bed.agent("agent"), bed.browser());
    ann.open("/console").await;
    ann.sign_in("ann", PASSWORD, "").await.says("Overview");
    let ann = ann.client(&bed);

    assert_eq!(agent.pay("paid", 600, 1).await.decision()["replayed"], true);
    assert_eq!(
        ann.settle(
            agent.pay_noting("unknown", 100, 2, "odd").await.id(),
            "failed"
        )
        .await
        .state(),
        "failed"
    );
    assert_eq!(agent.pay("over", 401, 4).await.status, 402);
    assert_eq!(agent.pay("new", 400, 4).await.state(), "succeeded");
    let held = ann.get("/api/holds").await.body[0]["id"].clone();
    assert_eq!(
        ann.approve(held.as_str().unwrap()).await.state(),
        "succeeded"
    );
    assert_eq!(bed.agent("rogue").pay("a", 1, 5).await.codes(), ["FROZEN"]);
    assert_eq!(
        (
            &ann.get("/api/clients").await.body[0]["owner"],
            bed.bank.executions()
        ),
        (&json!("ann"), 2)
    );
    bed.stop().await;
    bed.lango(&["audit", "verify"]).await.ok();
    bed.lango(&["policy", "replay", "--candidate", "policies"])
        .await
        .ok();
}

/// An export without its checkpoint, which is signed anew each time.
async fn records(bed: &Bed) -> Vec<Value> {
    let mut records = bed.audit().await;
    records.last_mut().unwrap()["checkpoint"].take();
    records
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_deployment_moves_to_postgresql_whole_and_cannot_be_served_from_where_it_was() {
    let mut bed = Bed::on(Store::sqlite);
    bed.start().await;
    let (held, agent, ann) = (
        make_history(&bed).await,
        bed.agent("agent"),
        bed.person("ann"),
    );
    bed.lango(&["store", "copy"])
        .await
        .fails_with("set `store`");

    bed.store = Store::postgres(bed.dir());
    bed.write_config();
    bed.lango(&["store", "copy"])
        .await
        .fails_with("another Lango is already using");
    bed.lango(&["serve"]).await.fails_with("lango store copy");
    bed.stop().await;
    let source = Store::sqlite(bed.dir());
    let target = std::mem::replace(&mut bed.store, source);
    bed.write_config();
    let export = records(&bed).await;

    let mut in_use = Bed::on_postgres();
    in_use.start().await;
    bed.write(
        "in-use.toml",
        format!("profile = \"en-KE\"\n{}", in_use.store.setting()),
    );
    bed.lango(&["store", "copy", "--config", "in-use.toml"])
        .await
        .fails_with("is not empty");

    bed.write(
        "target.toml",
        format!("profile = \"en-KE\"\n{}", target.setting()),
    );
    assert_eq!(
        bed.lango(&["store", "copy", "--config", "target.toml", "--json"])
            .await
            .json()["frozen"],
        false
    );
    bed.lango(&["serve"])
        .await
        .fails_with("serving it could pay twice");
    bed.lango(&["store", "backup", "stale"])
        .await
        .fails_with("was moved to");
    bed.store = target;
    bed.write_config();
    assert_eq!(records(&bed).await, export);
    bed.start().await;
    check_history(&bed, &held, &agent, &ann).await;

    let second = Store::postgres(bed.dir());
    bed.write(
        "target.toml",
        format!("profile = \"en-KE\"\n{}", second.setting()),
    );
    assert_eq!(
        bed.lango(&["store", "copy", "--config", "target.toml", "--json"])
            .await
            .json()["frozen"],
        true
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_copy_that_differs_from_its_source_is_not_kept() {
    let mut bed = Bed::on(Store::sqlite);
    bed.start().await;
    make_history(&bed).await;
    bed.stop().await;
    let target = Store::postgres(bed.dir());
    bed.write(
        "target.toml",
        format!("profile = \"en-KE\"\n{}", target.setting()),
    );
    bed.write(
        "tables.toml",
        format!("profile = \"en-KE\"\ndata = \"none\"\n{}", target.setting()),
    );
    bed.lango(&[
        "token",
        "--config",
        "tables.toml",
        "--subject",
        "a",
        "--scope",
        "b",
    ])
    .await
    .ok();
    target.sql("DELETE FROM documents");
    target.sql("CREATE FUNCTION halve() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.spent = NEW.spent / 2; RETURN NEW; END'");
    target.sql(
        "CREATE TRIGGER halve BEFORE INSERT ON balances FOR EACH ROW EXECUTE FUNCTION halve()",
    );

    bed.lango(&["store", "copy", "--config", "target.toml"])
        .await
        .fails_with("table balances differs");
    assert!(target.sql("SELECT state FROM calls").is_empty());
    bed.start().await;
}
