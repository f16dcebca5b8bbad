//! Edits of the policy folder while the gateway serves.

use std::fs;

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::{Bed, eventually, phone};
use crate::policy::decisions::rule;

pub async fn health(bed: &Bed) -> Value {
    let reply = bed.bearer("").get("/readyz").await;
    assert_eq!(reply.status, 200);
    reply.body["policy"].clone()
}

/// Lets time pass until the gateway has taken notice of an edit.
pub async fn noticed(bed: &Bed) -> Value {
    let before = health(bed).await;
    eventually("a reload", async || {
        bed.advance(1).await;
        health(bed).await != before
    })
    .await;
    health(bed).await
}

fn no_payments(name: &str) -> String {
    rule(name, "block", "input.payment")
}

#[tokio::test]
async fn edited_rules_and_lists_bind_new_calls_and_waiting_ones() {
    let bed = Bed::started().await;
    let (first, agent) = (health(&bed).await, bed.agent("agent"));
    let held = agent.pay("a", 10, 1).await;
    bed.write("policies/blocked_payees.csv", phone(1));
    bed.write(
        "policies/large.rego",
        rule("large", "block", "input.payment.amount_minor > 5000"),
    );
    let second = noticed(&bed).await;

    assert_eq!(
        bed.person("approver").approve(held.id()).await.codes(),
        ["PAYEE_BLOCKED"]
    );
    assert_eq!(
        (agent.pay("b", 51, 2).await.codes(), bed.bank.executions()),
        (vec!["LARGE"], 0)
    );
    let audit = bed.audit().await;
    let cited: Vec<_> = audit
        .iter()
        .filter_map(|record| record["body"].get("policy_revision"))
        .collect();
    assert_eq!(
        cited,
        [&first["revision"], &second["revision"], &second["revision"]]
    );
    let [reload] = &bed.events("policy_reloaded").await[..] else {
        panic!("not one reload")
    };
    let detail = &reload["body"]["detail"];
    assert_eq!(
        (&detail["previous_revision"], &detail["policy_revision"]),
        (&first["revision"], &second["revision"])
    );
    assert_eq!(
        (
            &detail["packages"]["lango.rules.large"],
            &detail["payee_lists"]["blocked_payees"]
        ),
        (&json!("own"), &json!(1))
    );
}

#[tokio::test]
async fn a_broken_edit_keeps_the_last_good_set_until_it_is_mended() {
    let bed = Bed::with(|bed| _ = bed.write("policies/stop.rego", no_payments("stop"))).await;
    let (good, agent) = (health(&bed).await, bed.mandated("agent").await);
    bed.write(
        "policies/reads.rego",
        rule("reads", "block", "not input.payment"),
    );
    bed.write("policies/stop.rego", rule("stop", "block", "input.paymnt"));
    assert_eq!(
        noticed(&bed).await,
        json!({ "revision": good["revision"], "folder": "rejected" })
    );
    assert_eq!(
        (
            agent.pay("a", 10, 1).await.codes(),
            agent.read().await.state()
        ),
        (vec!["STOP"], "succeeded")
    );

    bed.write("policies/stop.rego", no_payments("stop"));
    assert_eq!(noticed(&bed).await["folder"], "loaded");
    assert_eq!(
        (agent.read().await.codes(), bed.bank.executions()),
        (vec!["READS"], 0)
    );
    let [rejection] = &bed.events("policy_rejected").await[..] else {
        panic!("not one rejection")
    };
    assert_eq!(rejection["body"]["detail"]["line"], 2);
    assert!(
        rejection["personal"]["detail"]["cause"]
            .as_str()
            .unwrap()
            .contains("did you mean `payment`?")
    );
}

#[tokio::test]
async fn a_folder_that_vanishes_or_is_emptied_drops_no_protection() {
    for is_made_anew in [false, true] {
        let bed = Bed::with(|bed| _ = bed.write("policies/stop.rego", no_payments("stop"))).await;
        fs::remove_dir_all(bed.dir().join("policies")).unwrap();
        is_made_anew.then(|| bed.write("policies/README.md", ""));
        assert_eq!(noticed(&bed).await["folder"], "rejected");
        assert_eq!(
            (
                bed.mandated("agent").await.pay("a", 10, 1).await.codes(),
                bed.bank.executions()
            ),
            (vec!["STOP"], 0)
        );
    }
}

#[tokio::test]
async fn an_edit_of_several_files_is_never_in_force_by_halves() {
    let bed = Bed::with(|bed| {
        bed.write("policies/old.rego", no_payments("old"));
        bed.write("policies/payees.json", r#"{"blocked_payees": []}"#);
    })
    .await;
    let agent = bed.mandated("agent").await;
    let codes = async || agent.pay("a", 10, 1).await.codes().join(" ");
    fs::remove_file(bed.dir().join("policies/old.rego")).unwrap();
    for _ in 0..4 {
        bed.advance(1).await;
        assert_eq!(join_all((0..4).map(|_| codes())).await, ["OLD"; 4]);
    }
    bed.write("policies/new.rego", no_payments("new"));
    noticed(&bed).await;
    assert_eq!(
        (codes().await, bed.bank.executions()),
        ("NEW".to_owned(), 0)
    );
    let [reload] = &bed.events("policy_reloaded").await[..] else {
        panic!("not one reload")
    };
    assert_eq!(
        reload["body"]["detail"]["removed"],
        json!(["lango.rules.old"])
    );
}

#[tokio::test]
async fn a_rule_that_its_tool_proves_wrong_is_reported_by_the_running_gateway() {
    let mut bed = Bed::new();
    bed.write(
        "policies/memo.rego",
        rule(
            "memo",
            "block",
            "input.tool.name == \"pay\"; input.arguments.notes",
        ),
    );
    bed.spawn(&[]).await;
    eventually("the rejection", async || {
        health(&bed).await["folder"] == "rejected"
    })
    .await;
    let log = bed.process.as_ref().unwrap().output();
    assert!(
        log.lines()
            .any(|line| line.contains("ERROR") && line.contains("memo.rego:2: for the tool pay")),
        "{log}"
    );
}

#[tokio::test]
async fn a_payee_list_that_vanishes_stays_in_force() {
    for (list, listed, code) in [
        ("blocked_payees", 1, "PAYEE_BLOCKED"),
        ("allowed_payees", 2, "PAYEE_NOT_ALLOWED"),
    ] {
        let sheet = format!("policies/{list}.csv");
        let bed = Bed::with(|bed| {
            bed.write(
                "policies/reads.rego",
                rule("reads", "block", "not input.payment"),
            );
            bed.write(&sheet, phone(listed));
        })
        .await;
        let agent = bed.mandated("agent").await;
        fs::remove_file(bed.dir().join(&sheet)).unwrap();
        assert_eq!(noticed(&bed).await["folder"], "rejected");
        assert_eq!(
            (agent.pay("a", 10, 1).await.codes(), bed.bank.executions()),
            (vec![code], 0)
        );

        bed.write(
            &sheet,
            if listed == 1 {
                "payee".to_owned()
            } else {
                phone(1)
            },
        );
        assert_eq!(noticed(&bed).await["folder"], "loaded");
        assert_eq!(
            (agent.pay("b", 10, 1).await.state(), bed.bank.executions()),
            ("succeeded", 1)
        );
    }
}
