//! Refusals and repeats cannot fill the disk, and none goes uncounted.

use serde_json::json;

use crate::evidence::oscal::{Pack, in_run};
use crate::harness::Bed;

const DAY: u64 = 24 * 3600;

fn stored(bed: &Bed) -> Vec<String> {
    let count = |table| {
        bed.store
            .sql(&format!("SELECT CAST(count(*) AS TEXT) FROM {table}"))
            .concat()
    };
    ["audit WHERE body NOT LIKE '%turned_away%'", "cut_offs"]
        .map(count)
        .into()
}

/// Takes each allowance that was drawn on to its end, without the 16 MiB that it would take.
fn spend_allowances(bed: &Bed) {
    bed.store
        .sql("UPDATE counters SET amount = 16777216 WHERE name LIKE 'allowance %'");
}

async fn counted(bed: &Bed, agent: &str, cause: &str) -> u64 {
    bed.advance(60).await;
    let records = bed.events("turned_away").await;
    let details = records.iter().map(|record| &record["body"]["detail"]);
    details
        .filter(|it| it["agent"] == agent && it["cause"] == cause)
        .map(|it| it["count"].as_u64().unwrap())
        .sum()
}

#[tokio::test]
async fn large_refusals_are_recorded_up_to_a_daily_allowance_and_then_counted() {
    let rule = "package lango.rules.no\n\nblock contains {\"code\": \"NO\", \"message\": \"No.\"} if input.tool.name == \"balance\"\n";
    let mut bed = Bed::with(|bed| _ = bed.write("policies/no.rego", rule)).await;
    let refuse = async |bed: &Bed, agent: &str, bytes: usize| {
        assert_eq!(
            bed.agent(agent)
                .call("bank_balance", json!({ "note": "x".repeat(bytes) }))
                .await
                .codes(),
            ["NO"]
        );
    };
    let recorded = |bed: &Bed| {
        bed.store
            .plain_sql("SELECT hash FROM audit WHERE body LIKE '%\"refused\"%'")
            .len()
    };
    for _ in 0..18 {
        refuse(&bed, "flooder", 1_000_000).await;
    }
    bed.start().await;
    refuse(&bed, "flooder", 1).await;
    assert_eq!(recorded(&bed), 17);
    refuse(&bed, "other", 1).await;
    bed.advance(DAY).await;
    refuse(&bed, "flooder", 1).await;
    assert_eq!((recorded(&bed), bed.bank.reads()), (19, 0));
    let counts = bed
        .store
        .plain_sql("SELECT body FROM audit WHERE body LIKE '%turned_away%'")
        .concat();
    assert!(
        counts.contains(r#"{"agent":"flooder","cause":"NO","count":2}"#),
        "{counts}"
    );
}

#[tokio::test]
async fn repeats_and_admin_refusals_stop_growing_the_store_but_payments_are_still_recorded() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    let pester = async || {
        assert_eq!(agent.pay("a", 10, 1).await.decision()["replayed"], true);
        assert_eq!(agent.get("/api/holds").await.status, 403);
        assert_eq!(agent.raw("[]").await.status, 400);
    };
    agent.pay("a", 10, 1).await;
    pester().await;
    spend_allowances(&bed);
    let before = stored(&bed);
    for _ in 0..3 {
        pester().await;
    }
    assert_eq!(stored(&bed), before);
    for cause in ["REPLAYED", "INSUFFICIENT_SCOPE", "INVALID_REQUEST"] {
        assert_eq!(counted(&bed, "agent", cause).await, 3, "{cause}");
    }
    agent.pay("b", 10, 2).await;
    assert_eq!(
        (bed.events("dispatched").await.len(), bed.bank.executions()),
        (2, 2)
    );
    bed.lango(&["audit", "verify"]).await.ok();
}

#[tokio::test]
async fn invented_runs_stop_growing_the_store_but_a_run_that_has_spent_is_still_cut_off() {
    let per_run =
        "[[budgets]]\nname = \"each\"\nper = \"run\"\nwindow = \"total\"\nlimit = \"100 KES\"";
    let bed = Bed::with(|bed| bed.setup.tables = per_run.to_owned()).await;
    let agent = bed.mandated("agent").await;
    let pay = async |run: &str, key: &str, amount| {
        agent
            .with_header("lango-run", run)
            .pay(key, amount, 1)
            .await
            .status
    };
    assert_eq!(pay("first", "a", 101).await, 402);
    spend_allowances(&bed);
    let before = stored(&bed);
    for n in 0..5 {
        assert_eq!(pay(&format!("invented-{n}"), "a", 101).await, 402);
    }
    assert_eq!(
        (
            stored(&bed),
            counted(&bed, "agent", "BUDGET_EXHAUSTED").await
        ),
        (before, 5)
    );
    assert_eq!(
        [
            pay("real", "b", 60).await,
            pay("real", "c", 50).await,
            pay("real", "d", 1).await
        ],
        [200, 402, 402]
    );
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_breach_that_was_only_counted_is_still_a_finding() {
    let mut bed = Bed::started().await;
    let agent = in_run(&bed.mandated("agent").await, "job");
    assert_eq!(
        [
            agent.pay("a", 10, 1).await.state(),
            agent.pay("b", 0, 1).await.state()
        ],
        ["succeeded", "blocked"]
    );
    spend_allowances(&bed);
    assert_eq!(agent.pay("c", 300_000, 2).await.codes()[0], "PAYMENT_LIMIT");
    assert_eq!(counted(&bed, "agent", "PAYMENT_LIMIT").await, 1);
    bed.stop().await;
    assert_eq!(
        Pack::export(&bed, &[]).await.objectives("not-satisfied"),
        ["limit_kept"]
    );
    assert!(Pack::export(&bed, &["--run", "job"]).await.0["summary.html"].contains("only counted"));
}
