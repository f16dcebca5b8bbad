//! A store that the first release wrote opens whole: with its keys, holds, votes, secrets and stopped runs.

use std::process::Stdio;

use lango::clock::Clock;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::evidence::oscal::in_run;
use crate::harness::{AGENT_SCOPES, Bed, Client, PASSWORD, Store, eventually, phone};
use crate::ledger::callbacks::add_routes;
use crate::ledger::provider_details::paid_out;
use crate::ledger::reconfiguration::refusal_to_start;
use crate::store::retention::everything;

/// Ann's authenticator.
const SEED: &str = "SEEDMARKERSEEDMARKERSEEDMARKER22";

fn prepare(bed: &mut Bed) {
    bed.clock = Clock::stopped_at("2027-01-01T06:00:00Z".parse().unwrap());
    bed.setup.daily_limit = "200,000 KES";
    bed.setup.tables =
        "[[budgets]]\nname = \"each\"\nper = \"run\"\nwindow = \"total\"\nlimit = \"150,000 KES\""
            .into();
}

fn on_sqlite() -> Bed {
    let mut bed = Bed::on(Store::sqlite);
    let file = rusqlite::Connection::open(bed.write("data/lango.db", "")).unwrap();
    file.execute_batch(include_str!("../fixtures/stores/format-1-secrets.sql"))
        .unwrap();
    prepare(&mut bed);
    bed
}

async fn signed_in_ann(bed: &Bed) -> Client {
    let mut ann = bed.browser();
    ann.open("/console").await;
    ann.sign_in("ann", PASSWORD, &bed.code(SEED))
        .await
        .says("Overview");
    ann.client(bed)
}

async fn check_history(bed: &mut Bed) {
    bed.start().await;
    assert!(
        !everything(bed).contains("MARKER"),
        "a secret is still in the clear"
    );
    let agent = bed.agent("agent");
    assert_eq!(agent.pay("paid", 600, 1).await.decision()["replayed"], true);
    assert_eq!(
        in_run(&agent, "job-0799000222")
            .pay("cut-off", 1, 5)
            .await
            .status,
        402
    );
    let run = in_run(&agent, "job-0799000111");
    assert_eq!(run.pay("new", 400, 6).await.state(), "succeeded");
    let record = run
        .rpc(
            "resources/read",
            json!({ "uri": "lango://runs/job-0799000111" }),
        )
        .await;
    assert!(
        record.result().to_string().contains("600 KES"),
        "{record:?}"
    );
    assert_eq!(
        run.pay("over", 149_001, 7).await.body["error"]["data"]["remaining"],
        "149,000 KES"
    );

    let ann = signed_in_ann(bed).await;
    let held = ann.get("/api/holds").await.body[0].clone();
    assert_eq!(held["hold"]["votes"][0]["by"], "bob");
    bed.advance(30).await;
    let approval = json!({ "checklist": true, "proof": { "totp": bed.code(SEED) } });
    let approved = ann
        .post(
            &format!("/api/holds/{}/approve", held["id"].as_str().unwrap()),
            approval,
        )
        .await;
    assert_eq!((approved.state(), bed.bank.executions()), ("succeeded", 2));
    let sent = bed.bank.calls_of("pay").pop().unwrap();
    assert_eq!(
        (&sent["pin"], &sent["to"]),
        (&json!("PIN-MARKER"), &json!(phone(4)))
    );
    bed.stop().await;
    bed.lango(&["audit", "verify"]).await.ok();
}

#[tokio::test]
async fn a_first_format_store_on_sqlite_keeps_its_votes_and_has_its_secrets_encrypted() {
    let mut bed = on_sqlite();
    bed.write_config();
    bed.write("data/audit.key", "");
    bed.lango(&["store", "backup", "early"])
        .await
        .fails_with("with the Lango that wrote it");
    std::fs::remove_file(bed.dir().join("data/audit.key")).unwrap();
    check_history(&mut bed).await;
}

#[tokio::test]
async fn a_token_payment_from_before_the_upgrade_leaves_its_payee_new() {
    let mut bed = on_sqlite();
    bed.start().await;
    assert!(
        bed.agent("agent")
            .pay("large", 40_000, 1)
            .await
            .codes()
            .contains(&"FIRST_TIME_PAYEE")
    );
}

#[tokio::test]
async fn votes_outlast_a_rename_that_is_declared_only_after_the_upgrade() {
    let mut bed = on_sqlite();
    bed.setup.upstream = "equity";
    bed.setup.bank += "\nprefix = 'bank'";
    assert!(refusal_to_start(&mut bed).await.contains("renamed_from"));
    bed.setup.bank += "\nrenamed_from = 'bank'";
    check_history(&mut bed).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_first_format_store_on_postgresql_keeps_its_votes_and_tokens_and_has_its_secrets_encrypted()
 {
    let mut bed = Bed::on_postgres();
    bed.store.sql(include_str!(
        "../fixtures/stores/format-1-secrets.postgres.sql"
    ));
    prepare(&mut bed);
    let issuer_key = bed
        .store
        .sql("SELECT body FROM documents WHERE id = 'issuer.key'")
        .concat();
    let earlier = Bed::on(Store::sqlite);
    earlier.write_key("data/issuer.key", hex::decode(&issuer_key).unwrap());
    let token = earlier.token(
        "agent",
        AGENT_SCOPES,
        bed.clock.now(),
        std::time::Duration::from_secs(3600),
    );

    check_history(&mut bed).await;
    bed.start().await;
    assert_eq!(bed.bearer(&token).read().await.state(), "succeeded");
    assert!(!everything(&bed).contains(&issuer_key));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_first_format_store_moves_to_postgresql_before_it_is_ever_served() {
    let mut bed = on_sqlite();
    bed.store = Store::postgres(bed.dir());
    bed.write_config();
    bed.lango(&["store", "copy"]).await.ok();
    check_history(&mut bed).await;
}

/// Starts on the first format's store, after replacing `old` in the call with the key `paid`, and
/// returns that call.
async fn upgraded_with(old: &str, new: &str) -> serde_json::Value {
    let mut bed = on_sqlite();
    let file = rusqlite::Connection::open(bed.dir().join("data/lango.db")).unwrap();
    let change = "UPDATE calls SET body = replace(body, ?1, ?2) WHERE body LIKE '%test-key-paid%'";
    assert_eq!(file.execute(change, [old, new]).unwrap(), 1);
    drop(file);
    bed.start().await;
    let paid = signed_in_ann(&bed)
        .await
        .get("/api/payments?search=test-key-paid")
        .await;
    paid.body[0].clone()
}

#[tokio::test]
async fn a_test_asset_makes_an_old_read_simulated_but_not_an_old_write_on_a_real_server() {
    let asset = "eip155:84532/erc20:0x036cbd53842c5426634e7929541ec2318f3dcf7e";
    for is_read in [true, false] {
        let terms =
            json!({ "asset": asset, "nonce": "n", "valid_before": 1, "is_keyless": is_read });
        let call = upgraded_with("\"x402\":null", &format!("\"x402\":{terms}")).await;
        assert_eq!(
            (&call["asset"], &call["simulated"]),
            (&json!(asset), &json!(is_read))
        );
    }
}

#[tokio::test]
async fn an_escrow_that_was_open_before_the_upgrade_is_polled() {
    let open = r#""escrow":{"id":"h1","disputes":[],"captures":{},"captured_minor":0,"returned_minor":0}}"#;
    let call = upgraded_with(r#""escrow":null}"#, open).await;
    assert!(call["next_check_at"].is_string(), "{call}");
}

#[tokio::test]
async fn receipts_are_recovered_from_the_first_formats_callbacks() {
    let mut bed = on_sqlite();
    let id = "01a2cfba-56c1-75b5-850e-5881dacfc0e6";
    let report = json!({
        "source": "callback", "state": "succeeded", "is_proof": false, "evidence": "callback",
        "figures": { "amount": ["600", "major"], "currency": null },
    });
    let callback = json!({
        "id": id, "route": "daraja", "upstream": "bank", "received_at": "2027-01-01T05:31:00Z", "method": "POST",
        "body": paid_out("OLD505", 600, "SBJ7TLTQA2").to_string(),
        "notice": { "references": ["OLD505"], "direction": "out", "report": report },
        "fate": "matched", "call": id, "repeats": 0, "match_at": null, "relay": null,
    });
    bed.store.sql(&format!(
        "INSERT INTO callbacks (likeness, body) VALUES ('old', '{callback}')"
    ));
    add_routes(&mut bed);
    bed.start().await;
    let ann = signed_in_ann(&bed).await;
    eventually("the receipt", async || {
        ann.get("/api/payments?search=SBJ7TLTQA2").await.body[0]["id"] == id
    })
    .await;
}

/// Kills `lango serve` once it has begun to convert the rows.
async fn kill_during_upgrade(bed: &mut Bed, format: &str) {
    // Entries of no money, which make the conversion long enough to interrupt.
    bed.store.sql(
        r#"INSERT INTO entries (body) SELECT replace(body, '"amount":60000', '"amount":0')
           FROM entries, (WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20000) SELECT i FROM n) AS many
           WHERE body LIKE '%"amount":60000,%'"#,
    );
    let count = |bed: &Bed| bed.store.sql("SELECT CAST(count(*) AS TEXT) FROM entries");
    let entries = count(bed);
    bed.write_config();
    let mut serve = tokio::process::Command::new(env!("CARGO_BIN_EXE_lango"))
        .arg("serve")
        .current_dir(bed.dir())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut log = BufReader::new(serve.stderr.take().unwrap()).lines();
    while !log
        .next_line()
        .await
        .unwrap()
        .unwrap()
        .contains("converting the store")
    {}
    serve.kill().await.unwrap();
    assert_eq!(
        (bed.store.sql(format), count(bed)),
        (vec!["1".to_owned()], entries.clone())
    );
    bed.start().await;
    assert_eq!(
        (bed.store.sql(format), count(bed)),
        (vec!["2".to_owned()], entries)
    );
    bed.stop().await;
    check_history(bed).await;
}

#[tokio::test]
async fn an_upgrade_of_sqlite_that_is_killed_changes_nothing_and_can_be_run_again() {
    kill_during_upgrade(
        &mut on_sqlite(),
        "SELECT CAST(user_version AS TEXT) FROM pragma_user_version",
    )
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_upgrade_on_a_server_that_is_killed_changes_nothing_and_can_be_run_again() {
    let mut bed = Bed::on_postgres();
    bed.store.sql(include_str!(
        "../fixtures/stores/format-1-secrets.postgres.sql"
    ));
    prepare(&mut bed);
    kill_during_upgrade(&mut bed, "SELECT version FROM store_format").await;
}

#[tokio::test]
async fn the_month_of_a_first_format_store_is_counted_once_whether_or_not_it_was_pruned() {
    use crate::policy::periods::{TELLING, totals};
    let mut bed = on_sqlite();
    let file = rusqlite::Connection::open(bed.dir().join("data/lango.db")).unwrap();
    file.execute_batch("DELETE FROM counters WHERE name LIKE 'out KES payee %'")
        .unwrap();
    drop(file);
    bed.clock = Clock::stopped_at("2027-01-20T06:00:00Z".parse().unwrap());
    bed.write("policies/telling.rego", TELLING);
    bed.start().await;
    assert_eq!(
        totals(&bed.agent("agent"), 1).await,
        "[0, 0, 610, 0, 0, 600]"
    );
}
