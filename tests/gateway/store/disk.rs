//! Reads cannot fill the disk, a filling disk is reported, and people can still act on a full one.

use serde_json::json;

use crate::harness::{Bed, Receiver, Store};

fn logged_bytes(bed: &Bed) -> usize {
    bed.store
        .plain_sql("SELECT body || coalesce(personal, '') FROM audit")
        .concat()
        .len()
}

#[tokio::test]
async fn reads_of_a_megabyte_add_little_to_the_store() {
    let mut bed = Bed::started().await;
    let reader = bed.holder_of("reader", "payments:status");
    for _ in 0..10 {
        assert_eq!(
            reader
                .call("bank_balance", json!({ "note": "x".repeat(1_000_000) }))
                .await
                .state(),
            "succeeded"
        );
        bed.bank.books().requests.clear();
    }
    reader.read().await;
    let reads = bed.events("read").await;
    assert_eq!((reads.len(), bed.bank.reads()), (11, 11));
    assert!(logged_bytes(&bed) < 50_000, "{}", logged_bytes(&bed));
    let kept = &reads[0]["personal"]["detail"]["long_input"];
    assert!(
        kept["bytes"].as_u64().unwrap() > 1_000_000
            && kept["start"].as_str().unwrap().contains("xxx")
    );
    bed.stop().await;
    bed.lango(&["audit", "verify"]).await.ok();
    bed.lango(&["policy", "replay", "--candidate", "policies"])
        .await
        .ok();
}

#[tokio::test]
async fn reads_past_an_agents_daily_part_of_the_log_are_served_and_only_counted() {
    let mut bed =
        Bed::with(|bed| bed.setup.tables = "[disk]\nreads_mb_per_day = 1".to_owned()).await;
    let agent = bed.agent("agent");
    for _ in 0..200 {
        assert_eq!(
            agent
                .call("bank_balance", json!({ "note": "x".repeat(5000) }))
                .await
                .state(),
            "succeeded"
        );
    }
    let recorded = bed.events("read").await.len();
    assert!(recorded < 200 && logged_bytes(&bed) < 1 << 20, "{recorded}");
    bed.agent("other").read().await;
    bed.advance(24 * 3600).await;
    agent.read().await;
    bed.stop().await;
    let counts = bed.events("turned_away").await;
    let counted: u64 = counts
        .iter()
        .map(|record| record["body"]["detail"]["count"].as_u64().unwrap())
        .sum();
    assert_eq!(
        (bed.events("read").await.len(), counted as usize),
        (recorded + 2, 200 - recorded)
    );
}

#[tokio::test]
async fn a_filling_disk_is_reported_and_a_full_one_refuses_agents_but_takes_a_freeze() {
    let (mut bed, receiver) = (Bed::on(Store::sqlite), Receiver::start().await);
    let disk = rustix::fs::statvfs(bed.dir()).unwrap();
    let free_mb = (disk.f_bavail * disk.f_frsize) >> 20;
    let keeping = |mb: u64| {
        format!(
            "[notify.team]\nslack = \"{}\"\n[disk]\nkeep_free_mb = {mb}",
            receiver.url
        )
    };
    bed.setup.tables = keeping(free_mb / 4);
    bed.start().await;
    assert_eq!(
        bed.mandated("agent").await.pay("a", 10, 1).await.state(),
        "succeeded"
    );
    assert_eq!(bed.bearer("").get("/readyz").await.body["disk"], "filling");
    assert!(receiver.at_least(1).await[0].1.contains("is filling up"));

    bed.setup.tables = keeping(free_mb * 4);
    bed.start().await;
    let (payment, read) = (
        bed.agent("agent").pay("b", 20, 2).await,
        bed.agent("agent").read().await,
    );
    assert_eq!(
        [payment.codes(), read.codes()],
        [["LEDGER_UNAVAILABLE"], ["LEDGER_UNAVAILABLE"]]
    );
    assert!(payment.text().contains("disk is nearly full"));
    bed.lango_as(&bed.person("ann"), &["freeze"]).await.ok();

    bed.setup.tables.clear();
    bed.start().await;
    assert_eq!(
        (
            bed.agent("agent").pay("b", 20, 2).await.codes(),
            bed.bank.executions()
        ),
        (vec!["FROZEN"], 1)
    );
}
