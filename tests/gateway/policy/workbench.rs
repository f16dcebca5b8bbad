//! `lango policy test`, `eval` and `replay`.

use std::fs::File;

use serde_json::{Value, json};

use crate::harness::{Bed, command, eventually, lango, phone};
use crate::policy::decisions::rule;

const TIERS: &str = r#"package lango.rules.tiers

escalate contains {"code": "TIER", "message": "Medium."} if {
	input.payment.amount_minor > 10000
}

escalate contains {"code": "TIER", "message": "Large.", "approvals": 2} if {
	input.payment.amount_minor > 50000
	input.payment.direction == "out"
}

waive_approval contains {"code": "PETTY", "message": ""} if input.payment.amount_minor < 500
"#;

#[tokio::test]
async fn tests_report_the_lines_they_miss_and_untested_rules_fail() {
    let bed = Bed::new();
    bed.write_config();
    assert!(
        bed.lango(&["policy", "test"])
            .await
            .ok()
            .contains("0 of yours")
    );
    bed.write("policies/tiers.rego", TIERS);
    bed.lango(&["policy", "test"])
        .await
        .fails_with("your rules have no tests");

    bed.write(
        "policies/untouched.rego",
        rule("untouched", "block", "input.payment"),
    );
    let test = "test_medium if count(data.lango.rules.tiers.escalate) == 1 with input.payment.amount_minor as 10001\n";
    bed.write(
        "policies/tiers_test.rego",
        format!("package tiers_test\n{test}"),
    );
    let report = bed.lango(&["policy", "test", "--json"]).await.json();
    let own = report["coverage"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|file| file["shipped"] == false);
    let own: Vec<_> = own
        .map(|file| json!([file["covered_pct"], file["uncovered_lines"]]))
        .collect();
    assert_eq!(own, [json!([50, [7, 9, 12]]), json!([0, [2]])]);
    bed.lango(&["policy", "test", "--min-coverage", "50"])
        .await
        .fails_with("0% of");

    bed.write(
        "policies/tiers_test.rego",
        format!("package tiers_test\n{test}test_medium if false\n"),
    );
    assert!(
        bed.lango(&["policy", "test"])
            .await
            .stdout
            .contains("another test has this name")
    );
}

/// Each finding as `CODE file:line`.
fn places(explained: &Value) -> Vec<String> {
    let place = |it: &Value| {
        format!(
            "{} {}:{}",
            it["code"].as_str().unwrap(),
            it["file"].as_str().unwrap().rsplit('/').next().unwrap(),
            it["line"]
        )
    };
    explained["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(place)
        .collect()
}

#[tokio::test]
async fn a_call_is_explained_alike_from_its_record_its_arguments_and_its_input() {
    let bed = Bed::with(|bed| _ = bed.write("policies/tiers.rego", TIERS)).await;
    let refused = bed.agent("agent").pay("a", 250_001, 1).await;
    let recorded = bed
        .lango(&["policy", "eval", "--call", refused.id(), "--json"])
        .await
        .json();
    let expected = [
        "FIRST_TIME_PAYEE aml.rego:42",
        "PAYMENT_LIMIT limits.rego:13",
        "ENHANCED_REVIEW limits.rego:19",
        "TIER tiers.rego:7",
        "TIER tiers.rego:3",
    ];
    assert_eq!(
        (places(&recorded), &recorded["decision"]),
        (expected.map(String::from).to_vec(), &json!("block"))
    );

    let arguments =
        json!({ "amount": 250_001, "to": "0712 000 001", "note": "ordinary" }).to_string();
    let imagined = bed
        .lango(&[
            "policy",
            "eval",
            "--tool",
            "bank_pay",
            "--arguments",
            &arguments,
            "--json",
        ])
        .await
        .json();
    for part in ["tool", "arguments", "payment", "history", "profile"] {
        assert_eq!(imagined["input"][part], recorded["input"][part], "{part}");
    }
    let file = bed.write("input.json", imagined["input"].to_string());
    let piped = command(bed.dir(), &["policy", "eval", "-"], &[])
        .stdin(File::open(file).unwrap())
        .output()
        .await
        .unwrap();
    let text = String::from_utf8(piped.stdout).unwrap();
    assert!(
        text.contains("lango.rules.tiers.escalate") && text.contains("tiers.rego:7"),
        "{text}"
    );

    bed.write(
        "input.json",
        r#"{"payment": {"amount_minor": 1, "currency": "KES"}}"#,
    );
    assert_eq!(
        bed.lango(&["policy", "eval", "input.json", "--json"])
            .await
            .json()["decision"],
        "waive_approval"
    );
    bed.write("input.json", r#"{"payment": {"amount": 1}}"#);
    bed.lango(&["policy", "eval", "input.json"])
        .await
        .fails_with("at input.payment");
    bed.lango(&["policy", "eval", "--tool", "bank_pay", "--arguments", "{}"])
        .await
        .fails_with("refused before the policy");
}

#[tokio::test]
async fn the_starter_can_be_tested_and_explained_before_it_has_ever_run() {
    let folder = tempfile::tempdir().unwrap();
    lango(folder.path(), &["init"], &[]).await.ok();
    lango(
        folder.path(),
        &["policy", "test", "--min-coverage", "100"],
        &[],
    )
    .await
    .ok();
    let arguments = [
        "policy",
        "eval",
        "--tool",
        "sandbox_pay",
        "--arguments",
        r#"{"amount": 5, "payee": "0700000666"}"#,
    ];
    assert!(
        lango(folder.path(), &arguments, &[])
            .await
            .ok()
            .contains("PAYEE_BLOCKED")
    );
}

/// The exit code and the report.
async fn replay(bed: &Bed, arguments: &[&str]) -> (i32, Value) {
    let arguments = [&["policy", "replay", "--json", "--candidate"], arguments].concat();
    let output = command(bed.dir(), &arguments, &[]).output().await.unwrap();
    (
        output.status.code().unwrap(),
        serde_json::from_slice(&output.stdout).unwrap_or_default(),
    )
}

/// Eight calls that the policy judges, one of them twice, and one that it never sees.
async fn with_every_kind_of_record() -> Bed {
    let bed = Bed::with(|bed| {
        bed.write("policies/tiers.rego", TIERS);
        bed.write("policies/blocked_payees.csv", phone(9));
    })
    .await;
    let (agent, person) = (bed.agent("agent"), bed.person("approver"));
    assert_eq!(
        (
            agent.read().await.state(),
            agent.pay("waived", 1, 1).await.state()
        ),
        ("succeeded", "succeeded")
    );
    assert_eq!(
        person
            .approve(agent.pay("approved", 200, 2).await.id())
            .await
            .state(),
        "succeeded"
    );
    assert_eq!(agent.pay("waiting", 300, 3).await.state(), "held");
    assert_eq!(agent.pay("over-budget", 900, 4).await.status, 402);
    assert_eq!(agent.pay("listed", 20, 9).await.codes(), ["PAYEE_BLOCKED"]);
    assert_eq!(agent.pay("invalid", 0, 1).await.codes(), ["INVALID_AMOUNT"]);
    assert_eq!(
        bed.mandated("trusted")
            .await
            .pay("mandated", 50, 5)
            .await
            .state(),
        "succeeded"
    );
    person.post("/api/freeze", json!({})).await;
    assert_eq!(agent.pay("frozen", 2, 6).await.codes(), ["FROZEN"]);
    bed
}

#[tokio::test]
async fn replay_finds_nothing_in_the_same_policy_and_counts_each_changed_call_once() {
    let bed = with_every_kind_of_record().await;
    let (code, same) = replay(&bed, &["policies", "--as-recorded"]).await;
    assert_eq!(
        (code, &same["calls"], &same["decisions"], &same["by_rule"]),
        (0, &json!(8), &json!(9), &json!([]))
    );

    bed.write("next/tiers.rego", TIERS);
    bed.write(
        "next/cap.rego",
        rule("cap", "block", "input.payment.amount_minor >= 20000"),
    );
    let (code, next) = replay(&bed, &["next"]).await;
    let rows = |table: &str, columns: [&str; 2]| -> Vec<Value> {
        let row = |row: &Value| {
            json!([
                row[columns[0]],
                row[columns[1]],
                row["calls"],
                row["paid_minor"]["KES"]
            ])
        };
        next[table].as_array().unwrap().iter().map(row).collect()
    };
    assert_eq!(
        (
            code,
            &next["changed"]["calls"],
            &next["changed"]["paid_minor"]
        ),
        (3, &json!(4), &json!({ "KES": 142_000 }))
    );
    assert_eq!(
        rows("by_rule", ["code", "firing"]),
        [
            json!(["CAP", "starts", 3, 140_000]),
            json!(["PAYEE_BLOCKED", "stops", 1, 2000])
        ]
    );
    assert_eq!(
        rows("by_decision", ["from", "to"]),
        [
            json!(["escalate", "block", 2, 50_000]),
            json!(["escalate_to_two", "block", 1, 90_000]),
            json!(["block", "allow", 1, 2000]),
        ]
    );
    assert!(
        bed.lango(&["policy", "replay", "--candidate", "next"])
            .await
            .stdout
            .contains("1,420 KES")
    );

    bed.write("next/cap.rego", rule("cap", "block", "input.paymnt"));
    assert_eq!(
        (
            replay(&bed, &["next"]).await.0,
            replay(&bed, &["nowhere"]).await.0
        ),
        (1, 1)
    );
}

#[tokio::test]
async fn replay_compares_with_the_policy_in_force_and_skips_what_was_erased() {
    let mut bed = with_every_kind_of_record().await;
    bed.stop().await;
    // Edited in place, as in a checkout: no gateway has run this yet.
    bed.write("policies/blocked_payees.csv", "payee");
    let (code, edited) = replay(&bed, &["policies"]).await;
    assert_eq!(
        (
            code,
            &edited["changed"]["calls"],
            &edited["baseline_revision"]
        ),
        (3, &json!(1), &json!(null))
    );

    bed.start().await;
    bed.agent("agent").read().await;
    bed.stop().await;
    let (code, same) = replay(&bed, &["policies"]).await;
    assert_eq!(
        (
            code,
            &same["already_different"],
            same["revisions"].as_object().unwrap().len()
        ),
        (0, &json!(1), 2)
    );
    assert_eq!(replay(&bed, &["policies", "--as-recorded"]).await.0, 3);
    bed.write("back/tiers.rego", TIERS);
    bed.write("back/blocked_payees.csv", phone(9));
    assert_eq!(
        replay(&bed, &["back"]).await.1["by_decision"][0]["to"],
        "block"
    );

    bed.store
        .plain_sql("UPDATE audit SET personal = NULL WHERE body LIKE '%PAYEE_BLOCKED%'");
    let (code, erased) = replay(&bed, &["back"]).await;
    assert_eq!(
        (code, &erased["skipped"], &erased["calls"]),
        (0, &json!(1), &json!(8))
    );
    bed.store.sql("UPDATE audit SET personal = NULL");
    assert_eq!(replay(&bed, &["back"]).await.0, 1);
}

#[tokio::test]
async fn replay_counts_a_read_as_changed_only_if_it_would_be_treated_otherwise() {
    let bed = Bed::started().await;
    bed.agent("agent").read().await;
    eventually("the record", async || !bed.events("read").await.is_empty()).await;
    for (set, code, to) in [
        ("waive_approval", 0, json!(null)),
        ("escalate", 3, json!("block")),
    ] {
        let rule = format!(
            "package lango.rules.r\n{set} contains {{\"code\": \"R\", \"message\": \"m\"}} if input.tool"
        );
        bed.write("candidate/r.rego", rule);
        let (status, report) = replay(&bed, &["candidate"]).await;
        assert_eq!(
            (status, &report["by_decision"][0]["to"]),
            (code, &to),
            "{report}"
        );
    }
}
