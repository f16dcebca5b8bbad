//! `lango eval`: the shipped trajectories, one's own, and those sampled from the audit log.

use serde_json::{Value, json};

use crate::harness::{Bed, lango, phone};
use crate::policy::decisions::rule;

const APPROVAL: &str = include_str!("../../golden/approval.yaml");

#[tokio::test]
async fn the_shipped_trajectories_pass_without_any_configuration() {
    let folder = tempfile::tempdir().unwrap();
    let report = lango(folder.path(), &["eval", "--json"], &[]).await.json();
    assert!(
        report["n"].as_u64().unwrap() >= 20 && report["success_rate_pct"] == 100,
        "{report}"
    );
    assert!(report["p50_latency_ms"].is_number() && report["median_cost_usd"].as_f64() > Some(0.0));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn each_kind_of_wrong_expectation_fails_its_trajectory() {
    let bed = Bed::new();
    let wrongs = [
        (
            "decision: escalate",
            "decision: allow",
            r#"step 1: expected decision "allow", got "escalate""#,
        ),
        (
            "state: held",
            "state: queued",
            r#"step 1: expected state "queued", got "held""#,
        ),
        (
            "[APPROVAL_REQUIRED]",
            "[]",
            r#"step 1: expected codes [], got ["APPROVAL_REQUIRED"]"#,
        ),
        (
            ", executions: 1",
            "",
            "step 3: expected executions 0, got 1",
        ),
    ];
    let documents = wrongs.map(|(right, wrong, _)| APPROVAL.replacen(right, wrong, 1));
    bed.write(
        "mine/all.yaml",
        format!("{}---\n{APPROVAL}", documents.join("---\n")),
    );
    let ran = bed.lango(&["eval", "mine", "--json"]).await;
    ran.fails_with("4 of 5 trajectories fail");
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    for (index, (_, _, failure)) in wrongs.iter().enumerate() {
        assert_eq!(report["trajectories"][index]["failures"], json!([failure]));
    }
    assert_eq!(
        (
            report["success_rate_pct"].to_string(),
            report["median_cost_usd"].to_string()
        ),
        ("20".into(), "0.002".into())
    );
}

#[tokio::test]
async fn a_trajectory_that_could_not_fail_is_refused() {
    let bed = Bed::new();
    bed.lango(&["eval", "policies"])
        .await
        .fails_with("there is no trajectory");
    for (text, cause) in [
        (
            APPROVAL.replacen("expect:", "expects:", 1),
            "mine.yaml:6: unknown field `expects`",
        ),
        (
            APPROVAL.replacen("codes:", "code:", 1),
            "did you mean `codes`?",
        ),
        (
            APPROVAL.replacen("approve: rent", "approve: rnet", 1),
            "step 2: no earlier call",
        ),
        (APPROVAL.replace('"', ""), "put the payee in quotes"),
        (
            "name: n\nsteps:\n  - call: sandbox_balance\n".to_owned(),
            "say what to `expect`",
        ),
        ("name: n\nsteps: []\n".to_owned(), "could not fail"),
        ("# nothing\n".to_owned(), "holds no trajectory"),
    ] {
        bed.write("mine.yaml", text);
        bed.lango(&["eval", "mine.yaml"]).await.fails_with(cause);
    }
}

#[tokio::test]
async fn trajectories_run_under_the_operators_own_policies() {
    let bed = Bed::new();
    bed.write_config();
    bed.write("approval.yaml", APPROVAL);
    bed.write(
        "policies/payees.json",
        r#"{"blocked_payees": ["0712 345 678"]}"#,
    );
    bed.lango(&["eval", "approval.yaml"]).await.ok();
    let ran = bed
        .lango(&["eval", "approval.yaml", "--policies", "policies"])
        .await;
    assert!(
        !ran.succeeded && ran.stdout.contains(r#"got ["PAYEE_BLOCKED"]"#),
        "{ran:?}"
    );
}

#[tokio::test]
async fn sampled_runs_keep_their_course_and_nothing_personal() {
    let bed = Bed::with(|bed| {
        bed.setup.daily_limit = "30,000 KES";
        bed.write("policies/blocked_payees.csv", phone(9));
        bed.write(
            "policies/odd.rego",
            rule("odd", "block", "input.payment.amount_minor == 1300"),
        );
        bed.write(
            "policies/noted.rego",
            rule("noted", "block", "input.arguments.note == \"Wanjiru\""),
        );
    })
    .await;
    let (person, agent) = (
        bed.person("Kamau"),
        bed.agent("Otieno").with_header("lango-run", "Njeri"),
    );
    let other = bed.mandated("Achieng").await;
    other.pay("Mwangi", 10, 1).await;
    assert_eq!(
        other.pay_noting("noted", 11, 1, "Wanjiru").await.codes(),
        ["NOTED"]
    );
    other
        .call("bank_rename", json!({ "idempotency_key": "Mwangi-rename" }))
        .await;

    agent.read().await;
    person
        .approve(
            agent
                .pay_noting("Mwangi-1", 15_000, 1, "Mwangi's rent")
                .await
                .id(),
        )
        .await;
    agent
        .pay_noting("Mwangi-1", 15_000, 1, "Mwangi's rent")
        .await;
    person.deny(agent.pay("Mwangi-2", 20, 2).await.id()).await;
    agent
        .call(
            "lango_cancel",
            json!({ "id": agent.pay("Mwangi-3", 30, 3).await.id() }),
        )
        .await;
    bed.advance(90).await;
    bed.grant(json!({ "agent": "Otieno" })).await;
    assert_eq!(
        agent.pay_noting("Mwangi-4", 40, 4, "decline").await.state(),
        "failed"
    );
    let paid = agent
        .pay_with("Mwangi-5", json!({ "amount": 50.25, "to": phone(5) }))
        .await;
    person.settle(paid.id(), "reversed").await;
    assert_eq!(
        (
            agent.pay("Mwangi-6", 60, 9).await.codes(),
            agent.pay("odd", 13, 5).await.codes()
        ),
        (vec!["PAYEE_BLOCKED"], vec!["ODD"])
    );
    assert_eq!(agent.pay("Mwangi-7", 16_000, 1).await.status, 402);
    person.post("/api/freeze", json!({})).await;
    assert_eq!(agent.pay("Mwangi-8", 80, 8).await.codes(), ["FROZEN"]);
    bed.agent("Wafula")
        .call("bank_rename", json!({ "idempotency_key": "only-a-write" }))
        .await;

    let ran = bed
        .lango(&["eval", "sample", "--out", "sampled", "--json"])
        .await;
    assert!(
        ran.stderr.contains("no payment or read to retell: 1"),
        "{}",
        ran.stderr
    );
    let sampled = ran.json();
    let [day, run] = [1, 2].map(|n| {
        std::fs::read_to_string(bed.dir().join(format!("sampled/run-00{n}.yaml"))).unwrap()
    });
    let figures = |n: usize| json!([sampled[n]["calls_left_out"], sampled[n]["steps_adjusted"]]);
    assert_eq!(
        (figures(0), figures(1)),
        (json!([1, 1]), json!([0, 0])),
        "{day}\n{run}"
    );
    assert!(day.contains("Recorded as blocked, NOTED."));
    for kept in [
        "50.25",
        "reversed",
        "approve:",
        "denied",
        "cancelled",
        "decline",
        "replayed",
        "ODD",
        "BUDGET_EXHAUSTED",
        "FROZEN",
    ] {
        assert!(run.contains(kept), "{kept} is not in {run}");
    }
    for personal in [
        "Kamau", "Otieno", "Njeri", "Achieng", "Mwangi", "Wanjiru", "Not ours", "712000",
    ] {
        assert!(
            !day.contains(personal) && !run.contains(personal),
            "{personal}"
        );
    }
    assert_eq!(
        bed.lango(&["eval", "sampled", "--json"]).await.json()["passed"],
        2
    );
    std::fs::remove_file(bed.dir().join("policies/odd.rego")).unwrap();
    bed.lango(&["eval", "sampled"])
        .await
        .fails_with("1 of 2 trajectories fail");
}
