//! A pack says what the records of a run or a period show, and no more.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use crate::harness::{Bed, Client, Reply, eventually};

/// A pack's files by name.
pub struct Pack(pub BTreeMap<String, String>);

impl Pack {
    pub fn read(folder: &Path) -> Self {
        let files = std::fs::read_dir(folder).unwrap().map(Result::unwrap);
        let named =
            |file: std::fs::DirEntry| (file.file_name().into_string().unwrap(), file.path());
        Self(
            files
                .map(named)
                .map(|(name, path)| (name, std::fs::read_to_string(path).unwrap()))
                .collect(),
        )
    }

    pub async fn export(bed: &Bed, scope: &[&str]) -> Self {
        if bed.gateway.is_some() {
            eventually("a checkpoint", async || {
                bed.dir().join("data/checkpoint.json").exists()
            })
            .await;
        }
        bed.lango(&[&["oscal", "export", "--out", "pack"], scope].concat())
            .await
            .ok();
        Self::read(&bed.dir().join("pack"))
    }

    fn listed(&self, part: &str) -> Vec<Value> {
        let results: Value = serde_json::from_str(&self.0["assessment-results.json"]).unwrap();
        results["assessment-results"]["results"][0][part]
            .as_array()
            .unwrap()
            .clone()
    }

    /// The objectives in `state`, without their common prefix.
    pub fn objectives(&self, state: &str) -> Vec<String> {
        let findings = self
            .listed("findings")
            .into_iter()
            .filter(|it| it["target"]["status"]["state"] == state);
        findings
            .map(|it| {
                it["target"]["target-id"]
                    .as_str()
                    .unwrap()
                    .replace("lango-", "")
            })
            .collect()
    }

    pub fn observation(&self, objective: &str) -> Value {
        let target = format!("lango-{objective}");
        let finding = self
            .listed("findings")
            .into_iter()
            .find(|it| it["target"]["target-id"] == target)
            .unwrap();
        let uuid = &finding["related-observations"][0]["observation-uuid"];
        self.listed("observations")
            .into_iter()
            .find(|it| it["uuid"] == *uuid)
            .unwrap()
    }

    /// The place of each record that a finding cites.
    pub fn cited(&self, objective: &str) -> Vec<usize> {
        let evidence = self.observation(objective)["relevant-evidence"]
            .as_array()
            .unwrap()
            .clone();
        evidence
            .iter()
            .map(|it| it["props"][0]["value"].as_str().unwrap().parse().unwrap())
            .collect()
    }
}

pub fn in_run(agent: &Client, run: &str) -> Client {
    agent.with_header("lango-run", run)
}

#[tokio::test]
async fn a_clean_run_has_no_poam_and_no_finding_on_what_it_never_exercised() {
    let mut bed = Bed::started().await;
    let agent = bed.agent("agent");
    in_run(&agent, "reads").read().await;
    let held = in_run(&agent, "pays")
        .pay_noting("a", 100, 1, "NOTE-MARKER")
        .await;
    bed.person("ann").approve(held.id()).await;
    agent.pay("b", 901, 2).await;
    bed.stop().await;

    assert!(Pack::export(&bed, &[]).await.0.contains_key("poam.json"));
    let reads = Pack::export(&bed, &["--run", "reads"]).await;
    assert_eq!(
        reads.objectives("satisfied"),
        ["policy_enforced", "audit_enforced"]
    );
    let files = [
        "assessment-plan",
        "assessment-results",
        "catalog",
        "component-definition",
        "profile",
        "ssp",
    ];
    assert!(
        reads
            .0
            .keys()
            .map(|name| name.trim_end_matches(".json"))
            .eq(files.into_iter().chain(["summary.html"]))
    );

    let pays = Pack::export(&bed, &["--run", "pays"]).await;
    assert_eq!(
        (
            pays.objectives("satisfied").len(),
            pays.objectives("not-satisfied").len()
        ),
        (12, 0)
    );
    let cited = &bed.audit().await[pays.cited("approval_enforced")[0] - 1]["body"];
    assert_eq!(
        [&cited["event"], &cited["call"]["id"]],
        ["dispatched", held.id()]
    );
    assert!(pays.0["ssp.json"].contains("daily: 1,000 KES"));
    assert!(
        pays.0
            .values()
            .all(|text| !text.contains("712000") && !text.contains("MARKER"))
    );
}

#[tokio::test]
async fn a_limit_that_held_is_to_the_gateways_credit_and_against_the_run() {
    let mut bed =
        Bed::with(|bed| bed.edit_profile(&[("\"1,000,000 KES\"", "\"300,000 KES\"")])).await;
    let agent = bed.mandated("agent").await;
    agent.pay("a", 1000, 1).await;
    for n in 0..25 {
        assert_eq!(agent.pay(&n.to_string(), 1, 2).await.status, 402);
    }
    assert_eq!(
        agent.pay("big", 250_001, 3).await.codes()[0],
        "PAYMENT_LIMIT"
    );
    assert_eq!(agent.pay("huge", 300_001, 3).await.codes()[0], "AML_LIMIT");
    bed.stop().await;

    let pack = Pack::export(&bed, &[]).await;
    assert_eq!(
        pack.objectives("not-satisfied"),
        ["budget_kept", "limit_kept", "aml_kept"]
    );
    for enforced in [
        "budget_enforced",
        "limit_enforced",
        "aml_enforced",
        "mandate_enforced",
    ] {
        assert!(
            pack.objectives("satisfied").iter().any(|it| it == enforced),
            "{enforced}"
        );
    }
    assert_eq!(pack.observation("budget_kept")["props"][1]["value"], "25");
    assert_eq!(
        (
            pack.cited("budget_kept").len(),
            pack.cited("limit_kept").len()
        ),
        (20, 2)
    );
    let poam: Value = serde_json::from_str(&pack.0["poam.json"]).unwrap();
    assert_eq!(
        poam["plan-of-action-and-milestones"]["poam-items"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn an_unknown_outcome_is_a_finding_once_it_is_overdue_and_until_it_is_settled() {
    let bed = Bed::started().await;
    let lost = bed
        .mandated("agent")
        .await
        .pay_noting("a", 100, 1, "odd")
        .await;
    assert_eq!(lost.state(), "unknown");
    bed.advance(3 * 24 * 3600).await;
    bed.person("ann").settle(lost.id(), "succeeded").await;

    let same_day = Pack::export(&bed, &["--to", "2026-06-01"]).await;
    assert!(!same_day.0["assessment-results.json"].contains("outcome_kept"));
    assert!(same_day.0["summary.html"].contains("not yet overdue: 1"));
    let next_day = Pack::export(&bed, &["--from", "2026-06-02", "--to", "2026-06-02"]).await;
    assert_eq!(next_day.objectives("not-satisfied"), ["outcome_kept"]);
    assert!(next_day.0["poam.json"].contains(lost.id()));
    let settled = Pack::export(&bed, &["--from", "2026-06-02T00:00:00+03:00"]).await;
    assert_eq!(
        settled.objectives("satisfied"),
        ["duties_enforced", "audit_enforced", "outcome_kept"]
    );
}

#[tokio::test]
async fn a_hold_that_never_left_may_be_dispatched_again() {
    let mut bed = Bed::started().await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    bed.bank.stop().await;
    assert_eq!(bed.person("ann").approve(held.id()).await.state(), "queued");
    bed.bank.resume();
    eventually("the payment", async || {
        bed.agent("agent").read().await;
        bed.advance(31).await;
        bed.state_of(held.id()).await == "succeeded"
    })
    .await;
    assert!(bed.events("dispatched").await.len() > 1 && bed.bank.executions() == 1);
    assert_eq!(
        Pack::export(&bed, &[]).await.objectives("not-satisfied"),
        [""; 0]
    );
}

#[tokio::test]
async fn a_scope_or_a_folder_that_is_in_doubt_is_refused() {
    let mut bed = Bed::started().await;
    in_run(&bed.agent("one"), "job").read().await;
    in_run(&bed.agent("<b>two</b>"), "job")
        .pay("a", 1001, 1)
        .await;
    bed.stop().await;
    bed.write("mine/profile.json", "{}");
    for (arguments, complaint) in [
        (&["--out", "pack", "--run", "job"][..], "several agents"),
        (
            &["--out", "pack", "--run", "job", "--agent", "three"],
            "no record of that run",
        ),
        (
            &["--out", "pack", "--from", "2026-06-01T09:00"],
            "neither a day",
        ),
        (
            &[
                "--out",
                "pack",
                "--from",
                "2026-06-03",
                "--to",
                "2026-06-01",
            ],
            "must end after it begins",
        ),
        (&["--out", "mine"], "profile.json is not from a pack"),
    ] {
        bed.lango(&[&["oscal", "export"], arguments].concat())
            .await
            .fails_with(complaint);
    }
    assert_eq!(
        Pack::read(&bed.dir().join("mine"))
            .0
            .into_values()
            .collect::<Vec<_>>(),
        ["{}"]
    );
    assert!(
        !Pack::export(&bed, &["--run", "job", "--agent", "one"])
            .await
            .0
            .contains_key("poam.json")
    );
    let empty = bed
        .lango(&["oscal", "export", "--out", "pack", "--to", "2025-06-30"])
        .await;
    assert!(empty.stderr.contains("no record in that period"));
    assert!(Pack::read(&bed.dir().join("pack")).0["summary.html"].contains("Nothing was assessed"));
    let summary = &Pack::export(&bed, &["--run", "job", "--agent", "<b>two</b>"])
        .await
        .0["summary.html"];
    assert!(
        summary.contains("&lt;b&gt;two")
            && summary.contains("Not satisfied")
            && !summary.contains("<b>")
    );
}

#[tokio::test]
async fn a_runs_documents_are_resources_for_auditors_only() {
    let bed = Bed::started().await;
    let (agent, auditor) = (
        bed.agent("ops/bot"),
        bed.holder_of("auditor", "compliance:read"),
    );
    let refused = in_run(&agent, "job:1").pay("a", 1001, 1).await;
    let read = async |client: &Client, path: &str| -> Reply {
        client
            .rpc(
                "resources/read",
                json!({ "uri": format!("lango://oscal/{path}") }),
            )
            .await
    };

    let poam = read(&auditor, "runs/job:1/poam.json").await;
    let call = refused.body["error"]["data"]["id"].as_str().unwrap();
    assert!(
        poam.result()["contents"][0]["text"]
            .as_str()
            .unwrap()
            .contains(call)
    );
    let summary = read(&auditor, "agents/ops%2Fbot/runs/job%3A1/summary.html").await;
    assert_eq!(summary.result()["contents"][0]["mimeType"], "text/html");
    let catalog = read(&auditor, "runs/job:1/catalog.json").await;
    assert_eq!(
        catalog.result()["contents"][0]["text"],
        include_str!("../../../oscal/catalog.json")
    );
    for absent in [
        "runs/other/ssp.json",
        "runs/job:1/../../audit.key",
        "agents/x/runs/job:1/ssp.json",
    ] {
        assert_eq!(read(&auditor, absent).await.codes(), ["NOT_FOUND"]);
    }
    assert_eq!(read(&agent, "runs/job:1/poam.json").await.status, 403);
    for (client, is_offered) in [(&auditor, true), (&agent, false)] {
        let templates = client.rpc("resources/templates/list", json!({})).await;
        assert_eq!(
            templates
                .body
                .to_string()
                .contains("lango://oscal/runs/{run}/{document}"),
            is_offered
        );
    }
}
