//! A shadow policy decides live calls, and changes none of them.

use serde_json::{Value, json};

use crate::harness::{Bed, Client, eventually, phone};
use crate::ledger::teams::{lead, with_teams};
use crate::policy::decisions::rule;
use crate::policy::reload::{health, noticed};

const SETTING: &str = "shadow_policies = \"next\"";

fn over_fifty() -> String {
    rule("large", "block", "input.payment.amount_minor > 5000")
}

async fn start_with_shadow(bed: &mut Bed, rules: &str) {
    bed.setup.top = SETTING.to_owned();
    bed.write("next/rules.rego", rules);
    restart(bed).await;
}

async fn restart(bed: &mut Bed) {
    bed.start().await;
    eventually("the shadow's first load", async || {
        bed.advance(0).await;
        health(bed).await["shadow"]["folder"] != "loading"
    })
    .await;
}

async fn with_shadow(rules: &str) -> Bed {
    let mut bed = Bed::new();
    start_with_shadow(&mut bed, rules).await;
    bed
}

async fn view(person: &Client) -> Value {
    let reply = person.get("/api/policy/shadow").await;
    assert_eq!(reply.status, 200, "{reply:?}");
    reply.body
}

/// The results, once so many calls have been compared.
async fn compared(bed: &Bed, calls: u64) -> Value {
    let results = async || view(&bed.person("ann")).await["results"].clone();
    eventually("the comparison", async || {
        bed.advance(0).await;
        results().await["calls"].as_u64() >= Some(calls)
    })
    .await;
    let results = results().await;
    assert_eq!(results["calls"], calls);
    results
}

#[tokio::test]
async fn it_reports_what_replay_does_and_enforces_nothing() {
    let mut bed = Bed::new();
    bed.write("policies/blocked_payees.csv", phone(9));
    bed.write(
        "next/reads.rego",
        rule("reads", "escalate", "not input.payment"),
    );
    start_with_shadow(&mut bed, &over_fifty()).await;
    let agent = bed.mandated("agent").await;
    let preview = json!({ "tool": "bank_pay", "arguments": { "amount": 80, "to": phone(5) } });
    agent.call("lango_preview", preview).await;
    let large = agent.pay("a", 60, 1).await;
    let others = [
        agent.pay("a", 60, 1).await,
        agent.pay("b", 70, 2).await,
        agent.pay("c", 10, 3).await,
        agent.read().await,
    ];
    assert!(others.iter().all(|reply| reply.state() == "succeeded"));
    assert_eq!(agent.pay("d", 20, 9).await.codes(), ["PAYEE_BLOCKED"]);
    assert_eq!((large.state(), bed.bank.executions()), ("succeeded", 3));

    // Neither the preview nor the repeat counts.
    let results = compared(&bed, 5).await;
    let row = |row: &Value| json!([row["code"], row["firing"], row["calls"], row["paid_minor"]]);
    assert_eq!(
        Value::from_iter(results["by_rule"].as_array().unwrap().iter().map(row)),
        json!([
            ["LARGE", "starts", 2, { "KES": 13000 }],
            ["PAYEE_BLOCKED", "stops", 1, { "KES": 2000 }],
            ["READS", "starts", 1, {}],
        ])
    );
    let replayed = bed.lango(&["--json", "policy", "replay", "--shadow"]).await;
    let replayed: Value = serde_json::from_str(&replayed.stdout).unwrap();
    for part in [
        "calls",
        "changed",
        "findings_only",
        "by_decision",
        "by_rule",
    ] {
        assert_eq!(results[part], replayed[part], "{part}");
    }

    let shown = bed
        .lango_as(&bed.person("ann"), &["policy", "shadow"])
        .await;
    assert_eq!(shown.status, Some(3), "{shown:?}");
    for words in ["Calls compared: 5; dropped: 0", "130 KES", large.id()] {
        assert!(shown.stdout.contains(words), "{shown:?}");
    }
    let explain = ["policy", "eval", "--shadow", "--call", large.id()];
    assert!(bed.lango(&explain).await.ok().contains("LARGE"));

    let mut ann = bed.first_person("ann").await;
    ann.open("/console/policy")
        .await
        .says("/console/policy/shadow");
    let example = format!("/console/payments/{}", large.id());
    let page = ann.open("/console/policy/shadow").await;
    page.says("LARGE").says("130 KES").says(&example);
    for row in results["by_rule"].as_array().unwrap() {
        let id = row["examples"][0].as_str().unwrap();
        assert_eq!(
            ann.open(&format!("/console/payments/{id}")).await.status,
            200
        );
    }
}

#[tokio::test]
async fn a_waiver_in_the_shadow_lets_nothing_through_and_a_hold_counts_once_across_a_restart() {
    let mut bed = with_shadow(&rule("small", "waive_approval", "input.payment")).await;
    let held = bed.agent("agent").pay("a", 10, 1).await;
    assert_eq!((held.state(), bed.bank.executions()), ("held", 0));
    // The stop compares what is still queued.
    restart(&mut bed).await;
    assert_eq!(
        compared(&bed, 1).await["by_decision"][0]["to"],
        "waive_approval"
    );

    assert_eq!(
        bed.person("ann").approve(held.id()).await.state(),
        "succeeded"
    );
    bed.agent("agent").pay("b", 5, 2).await;
    let results = compared(&bed, 2).await;
    assert_eq!(results["changed"]["paid_minor"], json!({ "KES": 1500 }));
    assert_eq!(
        (&results["by_rule"][0]["calls"], bed.bank.executions()),
        (&json!(2), 1)
    );
}

#[tokio::test]
async fn a_broken_shadow_stops_no_start_and_each_revision_has_its_own_results() {
    let bed = with_shadow(&rule("large", "block", "input.paymnt")).await;
    let (agent, ann) = (bed.mandated("agent").await, bed.person("ann"));
    assert_eq!(agent.pay("a", 60, 1).await.state(), "succeeded");
    let policy = health(&bed).await;
    assert_eq!(
        (&policy["folder"], &policy["shadow"]["folder"]),
        (&json!("loaded"), &json!("rejected"))
    );
    bed.lango(&["check"]).await.fails_with("rules.rego:2");
    bed.lango_as(&ann, &["policy", "shadow"])
        .await
        .fails_with("did you mean `payment`?");
    let for_auditor = view(&bed.holder_of("aud", "compliance:read")).await;
    assert!(
        for_auditor["problem"]
            .as_str()
            .unwrap()
            .ends_with("rules.rego.")
    );

    bed.write("next/rules.rego", over_fifty());
    let first = noticed(&bed).await["shadow"]["revision"].clone();
    assert_eq!(compared(&bed, 1).await["changed"]["calls"], 1);

    // An error while deciding is reported as the block that it would be.
    bed.write(
        "next/rules.rego",
        rule("broken", "block", "input.payment.amount_minor / 0 > 1000"),
    );
    assert_eq!(noticed(&bed).await["revision"], policy["revision"]);
    assert_eq!(
        (agent.pay("b", 10, 2).await.state(), bed.bank.executions()),
        ("succeeded", 2)
    );
    assert_eq!(
        compared(&bed, 1).await["by_rule"][0]["code"],
        "POLICY_ERROR"
    );
    assert_eq!(view(&ann).await["other_revisions"][0]["revision"], first);
    let earlier = ["policy", "shadow", "--revision", first.as_str().unwrap()];
    assert!(bed.lango_as(&ann, &earlier).await.stdout.contains("LARGE"));
    let mut counts = Vec::new();
    for kind in ["shadow_rejected", "shadow_loaded", "policy_reloaded"] {
        counts.push(bed.events(kind).await.len());
    }
    assert_eq!(counts, [1, 2, 0]);
}

#[tokio::test]
async fn calls_that_find_the_queue_full_go_on_and_are_counted() {
    // Nothing leaves the queue until the shadow has loaded.
    let bed = with_shadow("package").await;
    let (agent, note) = (bed.mandated("agent").await, "x".repeat(900_000));
    for number in 0..12 {
        let paid = agent
            .pay_noting(&number.to_string(), 60, number, &note)
            .await;
        assert_eq!(paid.state(), "succeeded");
    }
    assert_eq!(
        (
            &view(&bed.person("ann")).await["waiting"],
            bed.bank.executions()
        ),
        (&json!(9), 12)
    );

    bed.write("next/rules.rego", over_fifty());
    noticed(&bed).await;
    assert_eq!(compared(&bed, 9).await["dropped"], 3);
    let shown = bed
        .lango_as(&bed.person("ann"), &["policy", "shadow"])
        .await;
    assert!(shown.stdout.contains("dropped: 3"), "{shown:?}");
}

#[tokio::test]
async fn people_see_their_own_teams_differences_and_no_payee() {
    let mut bed = with_teams().await;
    let names_the_payee = r#"package lango.rules.named
block contains {"code": concat(" ", ["TO", input.payment.payee]), "message": input.payment.payee} if input.payment"#;
    start_with_shadow(&mut bed, names_the_payee).await;
    let salary = bed.agent("payroll-bot").pay("salary", 700, 1).await;
    bed.agent("ads-bot").pay("advert", 20, 2).await;
    bed.agent("loner").pay("open", 3, 3).await;

    let all = compared(&bed, 3).await;
    assert_eq!(all["changed"]["paid_minor"]["KES"], 72300);
    assert!(!all.to_string().contains(&phone(1)[4..]), "{all}");
    for (name, paid_minor, sees_salary) in [("bob", 70300, true), ("mia", 2300, false)] {
        let shown = view(&lead(&bed, name)).await;
        assert_eq!(shown["results"]["changed"]["paid_minor"]["KES"], paid_minor);
        assert_eq!(shown.to_string().contains(salary.id()), sees_salary);
        assert_eq!(shown["covers_all_teams"], false);
    }
}

#[tokio::test]
async fn a_shadow_comes_and_goes_with_the_configuration_and_no_queued_call_is_lost() {
    let mut bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    bed.write("next/rules.rego", over_fifty());
    // The later payments are still queued when the configuration changes.
    for (number, shadow) in ["none-yet", "none-yet", "next"].into_iter().enumerate() {
        agent.pay(&number.to_string(), 60, number).await;
        bed.setup.top = format!("shadow_policies = \"{shadow}\"");
        bed.write_config();
        bed.gateway.as_ref().unwrap().reload().await;
    }
    assert_eq!(compared(&bed, 2).await["changed"]["calls"], 2);

    bed.setup.top.clear();
    bed.write_config();
    bed.gateway.as_ref().unwrap().reload().await;
    let after = view(&bed.person("ann")).await;
    assert_eq!(after["is_configured"], false);
    assert_eq!(
        (&after["other_revisions"][0]["calls"], bed.bank.executions()),
        (&json!(2), 3)
    );
}

#[tokio::test]
async fn a_total_that_only_the_shadow_reads_is_there_for_it() {
    let bed = with_shadow(&rule(
        "month",
        "block",
        "input.history.agent_month_minor >= 6000",
    ))
    .await;
    let agent = bed.mandated("agent").await;
    agent.pay("a", 60, 1).await;
    let second = agent.pay("b", 5, 2).await;
    assert_eq!(
        compared(&bed, 2).await["changed"]["examples"],
        json!([second.id()])
    );
    assert_eq!(bed.bank.executions(), 2);
}

#[tokio::test]
async fn a_shadow_folder_that_would_be_enforced_is_refused() {
    let mut bed = Bed::new();
    std::os::unix::fs::symlink("policies/next", bed.dir().join("link")).unwrap();
    bed.write("policies/next/rules.rego", over_fifty());
    for path in ["policies/next", "policies/later", "link"] {
        bed.setup.top = format!("shadow_policies = \"{path}\"");
        bed.write_config();
        bed.lango(&["check"])
            .await
            .fails_with("its rules would be enforced");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nodes_add_to_the_same_results_and_count_a_hold_once() {
    let mut bed = Bed::on_postgres();
    start_with_shadow(&mut bed, &over_fifty()).await;
    let node = bed.node();
    std::fs::create_dir(node.dir().join("next")).unwrap();
    std::fs::write(node.dir().join("next/rules.rego"), over_fifty()).unwrap();
    let node = node.start(&bed.clock).await;

    let held = bed.agent("agent").pay("a", 60, 1).await;
    let ann = bed.person("ann").at(&node);
    assert_eq!(ann.approve(held.id()).await.state(), "succeeded");
    bed.agent("agent").at(&node).pay("b", 70, 2).await;
    bed.agent("agent").pay("c", 80, 3).await;
    let results = compared(&bed, 3).await;
    assert_eq!(results["changed"]["paid_minor"]["KES"], 21000);
    assert_eq!(
        (&view(&ann).await["results"], bed.bank.executions()),
        (&results, 1)
    );
}
