//! Personal data is erased, the chain still verifies, and no promise is the weaker for it.

use std::time::Duration;

use aws_lc_rs::hmac;
use lango::clock::Clock;
use serde_json::{Value, json};

use crate::evidence::oscal_faults::digest_of;
use crate::harness::{Bed, Receiver, eventually, phone, structured};

const DAY: u64 = 24 * 3600;
const PAYSTACK: &str =
    "[callbacks.paystack]\nformat = \"paystack\"\nupstream = \"bank\"\nsecret = \"test-secret\"\n";

fn budget(name: &str, per: &str, window: &str) -> String {
    format!(
        "[[budgets]]\nname = \"{name}\"\nper = \"{per}\"\nwindow = \"{window}\"\nlimit = \"500 KES\"\n"
    )
}

pub async fn erase(bed: &Bed) -> Value {
    bed.advance(1).await;
    let before = bed.clock.now().to_string();
    bed.lango_as(
        &bed.person("ann"),
        &["audit", "erase", "--before", &before, "--json"],
    )
    .await
    .json()
}

async fn call_back(bed: &Bed, event: &str) {
    let data = json!({ "transfer_code": "R1", "amount": 10_000, "currency": "KES", "name": "NAME-MARKER" });
    let body = json!({ "event": event, "data": data }).to_string();
    let signature = hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA512, b"test-secret"),
        body.as_bytes(),
    );
    let provider = bed
        .bearer("")
        .with_header("x-paystack-signature", &hex::encode(signature));
    let request = provider
        .http
        .post(format!("{}/callbacks/paystack", provider.base))
        .body(body);
    assert_eq!(provider.send(request).await.status, 200);
    bed.advance(0).await;
}

/// All the text that the store holds. For SQLite, that is every byte of its files.
pub fn everything(bed: &Bed) -> String {
    bed.store.unpacked_text() + &as_stored(bed)
}

fn as_stored(bed: &Bed) -> String {
    if bed.store.is_postgres() {
        let tables = bed
            .store
            .sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'");
        return tables
            .iter()
            .flat_map(|table| bed.store.sql(&format!("SELECT it::text FROM {table} it")))
            .collect();
    }
    // Another process reads them, because closing a file here would drop the gateway's locks on it.
    let files = std::process::Command::new("cat")
        .args(["lango.db", "lango.db-wal"])
        .current_dir(bed.dir().join("data"))
        .output();
    String::from_utf8_lossy(&files.unwrap().stdout).into_owned()
}

#[tokio::test]
async fn erased_text_is_gone_from_the_store_and_the_chain_verifies() {
    let mut bed = Bed::with(|bed| {
        bed.setup.tables = PAYSTACK.to_owned() + &budget("each", "payee", "week");
        bed.edit_profile(&[(
            "\"max_payments_per_minute\": 60",
            "\"max_payments_per_minute\": 999",
        )]);
    })
    .await;
    bed.grant(json!({ "payees": (0..100).map(phone).collect::<Vec<_>>() }))
        .await;
    let agent = bed.agent("agent");
    let pending = agent.pay_noting("pending", 100, 0, "pending").await;
    call_back(&bed, "transfer.success").await;
    bed.bank.script(
        "pay",
        structured(json!({ "status": "paid", "name": "RESULT-MARKER" })),
    );
    for n in 1..80 {
        let paid = agent
            .pay_noting(&n.to_string(), 1, n, &"NOTE-MARKER ".repeat(n * n / 8 + 1))
            .await;
        assert_eq!(paid.state(), "succeeded");
    }
    let (ann, held) = (bed.person("ann"), agent.pay("held", 1, 200).await);
    ann.post(
        &format!("/api/holds/{}/deny", held.id()),
        json!({ "note": "DENIAL-MARKER" }),
    )
    .await;
    ann.post(
        &format!("/api/payments/{}/settle", pending.id()),
        json!({ "as": "reversed", "note": "WORD-MARKER" }),
    )
    .await;
    agent.pay("refused", 5000, 201).await;
    agent
        .call("bank_balance", json!({ "note": "READ-MARKER" }))
        .await;
    bed.advance(31 * DAY).await;
    let before = everything(&bed);
    for part in ["NAME", "RESULT", "NOTE", "DENIAL", "WORD", "READ"] {
        assert!(before.contains(&format!("{part}-MARKER")), "{part}");
    }

    let erased = erase(&bed).await;
    assert_eq!(
        [&erased["calls"], &erased["callbacks"], &erased["mandates"]],
        [81, 1, 1]
    );
    // SQLite may keep stray copies of a few rows until it is compacted.
    let traces = |text: &str| text.matches("MARKER").count() + text.matches("+254712").count();
    assert!(
        traces(&everything(&bed))
            <= if bed.store.is_postgres() {
                0
            } else {
                traces(&before) / 1000
            }
    );
    assert_eq!(
        bed.lango(&["audit", "verify", "--json"]).await.json()["erased"],
        erased["records"]
    );
    assert_eq!(
        erase(&bed).await,
        json!({ "records": 0, "calls": 0, "entries": 0, "callbacks": 0, "mandates": 0 })
    );
    let records = bed.events("erased").await;
    assert_eq!(
        (records.len(), &records[0]["body"]["actor"]),
        (1, &json!("ann"))
    );
    assert_eq!(bed.payment(held.id()).await["state"], "denied");
    bed.lango(&["oscal", "export", "--out", "pack"]).await.ok();

    if !bed.store.is_postgres() {
        bed.lango(&["store", "compact"])
            .await
            .fails_with("already using");
        bed.stop().await;
        bed.lango(&["store", "compact"]).await.ok();
        assert!(everything(&bed).contains(held.id()) && traces(&everything(&bed)) == 0);
        bed.lango(&["audit", "verify"]).await.ok();
    }
}

#[tokio::test]
async fn an_erased_key_cannot_pay_again_and_totals_survive_a_rebuild_and_a_late_reversal() {
    let mut bed =
        Bed::with(|bed| bed.setup.tables = PAYSTACK.to_owned() + &budget("ever", "agent", "total"))
            .await;
    bed.grant(json!({ "total": "900 KES", "per_call": "900 KES", "expires": "90d" }))
        .await;
    let first = bed.agent("agent").pay_noting("a", 100, 1, "pending").await;
    call_back(&bed, "transfer.success").await;
    bed.agent("agent").pay("b", 300, 2).await;
    bed.advance(2 * DAY).await;
    assert_eq!(erase(&bed).await["calls"], 2);

    let repeated = bed.agent("agent").pay("b", 300, 2).await;
    assert!(
        repeated.codes() == ["IDEMPOTENCY_CONFLICT"] && repeated.text().contains("erased"),
        "{repeated:?}"
    );
    bed.setup.tables += &budget("rebuilt", "all", "total");
    bed.start().await;
    assert_eq!(
        [bed.spent("ever").await, bed.spent("rebuilt").await],
        ["400 KES", "400 KES"]
    );
    assert_eq!(bed.agent("agent").pay("c", 101, 3).await.status, 402);

    call_back(&bed, "transfer.reversed").await;
    assert_eq!(
        [bed.state_of(first.id()).await, bed.spent("rebuilt").await],
        ["reversed", "300 KES"]
    );
    assert_eq!(
        bed.person("ann").get("/api/mandates").await.body[0]["remaining"],
        "600 KES"
    );
    bed.advance(DAY).await;
    assert_eq!(
        (&erase(&bed).await["calls"], bed.bank.executions()),
        (&json!(1), 2)
    );
}

#[tokio::test]
async fn erasure_leaves_no_phone_in_a_key_a_run_id_or_a_tools_name_and_both_still_bind() {
    let mut bed = Bed::with(|bed| bed.setup.tables = budget("each", "run", "total")).await;
    let in_run = |bed: &Bed, run: &str| bed.agent("agent").with_header("lango-run", run);
    bed.mandated("agent").await;
    let paid = in_run(&bed, "refund-0799000111")
        .pay("0799000222", 300, 1)
        .await;
    assert_eq!(
        in_run(&bed, "254799000333")
            .pay("stopped", 501, 2)
            .await
            .status,
        402
    );
    in_run(&bed, "lookup:0799-000-444").read().await;
    bed.agent("agent")
        .call("pay +254 799 000 555", json!({}))
        .await;
    let phones = [
        "799000111",
        "799000222",
        "799000333",
        "799-000-444",
        "799 000 555",
    ];
    bed.advance(2 * DAY).await;
    assert!(phones.iter().all(|phone| everything(&bed).contains(phone)));
    eventually("the run's evidence", async || {
        bed.store
            .sql("SELECT id FROM documents WHERE kind LIKE '%-due'")
            .is_empty()
    })
    .await;

    erase(&bed).await;
    bed.stop().await;
    if !bed.store.is_postgres() {
        bed.lango(&["store", "compact"]).await.ok();
    }
    let mut left = everything(&bed);
    for file in walkdir::WalkDir::new(bed.dir().join("data/runs"))
        .into_iter()
        .map(Result::unwrap)
    {
        left += &format!(
            "{:?} {:?}",
            file.path(),
            std::fs::read_to_string(file.path())
        );
    }
    assert_eq!(phones.iter().find(|phone| left.contains(*phone)), None);
    bed.lango(&["audit", "verify"]).await.ok();
    bed.lango(&[
        "oscal",
        "export",
        "--run",
        "refund-0799000111",
        "--out",
        "pack",
    ])
    .await
    .ok();

    bed.start().await;
    let repeated = bed.agent("agent").pay("0799000222", 300, 1).await;
    assert!(
        repeated.codes() == ["IDEMPOTENCY_CONFLICT"] && repeated.text().contains(paid.id()),
        "{repeated:?}"
    );
    assert_eq!(
        in_run(&bed, "refund-0799000111")
            .pay("more", 201, 3)
            .await
            .status,
        402
    );
    assert_eq!(
        in_run(&bed, "254799000333").pay("again", 1, 4).await.status,
        402
    );
    assert_eq!(
        in_run(&bed, "refund-0799000112")
            .pay("other", 201, 5)
            .await
            .state(),
        "succeeded"
    );
    assert_eq!(bed.bank.executions(), 2);
}

#[tokio::test]
async fn no_digest_that_stays_can_confirm_a_guess_at_what_was_erased() {
    let bed = Bed::with(|bed| bed.setup.tables = PAYSTACK.to_owned()).await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    bed.person("ann").approve(held.id()).await;
    call_back(&bed, "customer.updated").await;
    let member = |table: &str, path: &str| {
        let body: Value =
            serde_json::from_str(&bed.store.plain_sql(&format!("SELECT body FROM {table}"))[0])
                .unwrap();
        body.pointer(path).unwrap().as_str().unwrap().to_owned()
    };
    let mut telling = bed
        .store
        .plain_sql("SELECT fingerprint FROM calls UNION SELECT fingerprint FROM callbacks");
    telling.extend([
        member("calls", "/intent/salt"),
        digest_of(&[&member("callbacks", "/body")]),
    ]);
    let remaining = || {
        let rows =
            ["calls", "callbacks"].map(|table| format!("SELECT fingerprint || body FROM {table}"));
        let audit = "SELECT body || coalesce(personal, '') FROM audit";
        let text = bed
            .store
            .plain_sql(&format!("{} UNION {audit}", rows.join(" UNION ")))
            .concat();
        telling.iter().filter(|it| text.contains(*it)).count()
    };
    bed.advance(31 * DAY).await;
    assert_eq!(remaining(), 4);
    erase(&bed).await;
    assert_eq!(remaining(), 0);
}

#[tokio::test]
async fn a_payee_stays_for_as_long_as_a_budget_counts_by_it() {
    for (window, stays) in [("month", false), ("total", true)] {
        let mut bed = Bed::with(|bed| bed.setup.tables = budget("each", "payee", window)).await;
        bed.mandated("agent")
            .await
            .pay_noting("a", 400, 1, "NOTE-MARKER")
            .await;
        bed.advance(2 * DAY).await;
        erase(&bed).await;
        assert!(!everything(&bed).contains("MARKER"));
        bed.store.sql("DELETE FROM balances");
        bed.store.sql("DELETE FROM meters");
        bed.start().await;
        assert_eq!(bed.agent("agent").pay("b", 101, 1).await.status, 402);
        bed.advance(31 * DAY).await;
        erase(&bed).await;
        assert_eq!(
            (everything(&bed).contains(&phone(1)), bed.bank.executions()),
            (stays, 1)
        );
    }
}

#[tokio::test]
async fn the_retention_period_erases_by_itself_and_spares_what_is_open_or_new() {
    let bed = Bed::with(|bed| {
        bed.setup.top = "keep_personal_data = \"10d\"\nhold_expiry = \"30d\"".to_owned()
    })
    .await;
    let agent = bed.mandated("agent").await;
    agent.pay("done", 10, 1).await;
    let pending = agent.pay_noting("pending", 10, 2, "pending").await;
    let held = bed.agent("other").pay("held", 10, 3).await;
    assert_eq!(
        agent.pay_noting("unknown", 10, 4, "odd").await.state(),
        "unknown"
    );
    bed.advance(5 * DAY).await;
    agent.pay("new", 10, 5).await;
    bed.advance(6 * DAY).await;

    eventually("the erasure", async || {
        !everything(&bed).contains(&phone(1))
    })
    .await;
    let log = json!(bed.audit().await).to_string();
    assert!((2..=5).all(|n| log.contains(&phone(n))));
    bed.lango(&["audit", "verify"]).await.ok();
    bed.store.plain_sql(&format!(
        "UPDATE audit SET personal = NULL WHERE body LIKE '%{}%'",
        pending.id()
    ));
    bed.lango(&["audit", "verify"])
        .await
        .fails_with("its personal part is gone");
    assert_eq!(
        agent.pay_noting("pending", 10, 2, "pending").await.id(),
        pending.id()
    );
    assert_eq!(
        bed.person("ann").approve(held.id()).await.state(),
        "succeeded"
    );
    assert_eq!(
        bed.bank.books().executed.last().unwrap()["arguments"]["to"],
        phone(3)
    );
}

#[tokio::test]
async fn an_open_escrow_is_left_alone() {
    let (bed, hold) = crate::ledger::escrow::opened().await;
    bed.advance(2 * DAY).await;
    assert_eq!(
        (
            &erase(&bed).await["calls"],
            &bed.payment(&hold).await["arguments"]["amount"]
        ),
        (&json!(0), &json!("•••000"))
    );
}

#[tokio::test]
async fn by_default_only_what_is_stale_is_pruned() {
    let receiver = Receiver::start().await;
    let channel = format!(
        "[notify.ops]\nwebhook = \"{}\"\nsecret = \"whsec_{}\"\n",
        receiver.url,
        "A".repeat(44)
    );
    let bed = Bed::with(|bed| bed.setup.tables = channel).await;
    bed.mandated("agent")
        .await
        .pay_noting("a", 10, 1, "NOTE-MARKER")
        .await;
    bed.agent("other").pay("held", 10, 2).await;
    receiver.at_least(1).await;
    bed.advance(4 * DAY).await;
    eventually("the alert's end", async || {
        bed.store
            .sql("SELECT id FROM outbox WHERE due_at > 0")
            .is_empty()
    })
    .await;
    bed.advance(4000 * DAY).await;
    eventually("the pruning", async || {
        bed.store.sql("SELECT id FROM outbox").is_empty()
    })
    .await;
    // The totals outlast the round that pruned the outbox.
    eventually("the pruning of totals", async || {
        bed.store.sql("SELECT name FROM counters") == [format!("payee {} paid", phone(1))]
    })
    .await;
    assert!(everything(&bed).contains("NOTE-MARKER") && bed.events("erased").await.is_empty());
}

#[tokio::test]
async fn erasing_takes_an_administrator_and_a_time_that_has_passed() {
    let mut bed = Bed::started().await;
    let (auditor, ann) = (bed.holder_of("al", "compliance:read"), bed.person("ann"));
    for (person, before, cause) in [
        (&auditor, "2026-01-01", "admin:budget"),
        (&ann, "2026-06-02", "future"),
        (&ann, "1/6/2026", "such as 2026-06-01"),
    ] {
        bed.lango_as(person, &["audit", "erase", "--before", before])
            .await
            .fails_with(cause);
    }
    bed.advance(DAY).await;
    bed.lango_as(&ann, &["audit", "erase", "--before", "2026-06-02"])
        .await
        .fails_with("PROOF_REQUIRED");
    assert!(bed.events("erased").await.is_empty());
    bed.setup.top = "keep_personal_data = \"18m\"".to_owned();
    bed.write_config();
    bed.lango(&["check"]).await.fails_with("a day or more");
}

#[tokio::test]
async fn a_record_from_a_clock_that_ran_ahead_does_not_shield_those_after_it() {
    let mut bed = Bed::started().await;
    let right = bed.clock.clone();
    bed.clock = Clock::stopped_at(right.now() + Duration::from_secs(4000 * DAY));
    bed.start().await;
    bed.stop().await;
    bed.clock = right;
    bed.start().await;
    for _ in 0..70 {
        bed.agent("agent")
            .call("bank_balance", json!({ "note": "READ-MARKER" }))
            .await;
    }
    erase(&bed).await;
    assert!(!json!(bed.audit().await).to_string().contains("READ-MARKER"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_starts_without_anothers_budget_spares_the_payees_that_it_counts() {
    let mut bed = Bed::on_postgres();
    let with_budget = budget("each", "payee", "month");
    bed.setup.tables.clone_from(&with_budget);
    bed.start().await;
    bed.mandated("agent").await.pay("a", 400, 1).await;
    bed.advance(2 * DAY).await;
    bed.setup.tables.clear();
    bed.start().await;
    assert_eq!(erase(&bed).await["calls"], 1);
    bed.setup.tables = with_budget;
    bed.start().await;
    assert_eq!(bed.agent("agent").pay("b", 101, 1).await.status, 402);
}
