//! A 402 leaves evidence for its run: once, in a folder that no run id can steer, and within bounds.

use std::collections::BTreeMap;
use std::fs;

use crate::evidence::oscal::{Pack, in_run};
use crate::harness::{Bed, Client, eventually};

async fn overspend(agent: &Client) {
    assert_eq!(agent.pay("too-much", 1001, 1).await.status, 402);
}

/// Once nothing more is due: whose run each folder is for, by the folder's name.
async fn folders(bed: &Bed) -> BTreeMap<String, String> {
    let sql = "SELECT id FROM documents WHERE kind = 'run-evidence-due'";
    eventually("the evidence", async || {
        bed.advance(0).await;
        bed.store.sql(sql).is_empty()
    })
    .await;
    let owned = fs::read_dir(bed.dir().join("data/runs"))
        .unwrap()
        .map(Result::unwrap)
        .map(|folder| {
            let owner = fs::read_to_string(folder.path().join("run.txt")).unwrap_or_default();
            (
                folder.file_name().into_string().unwrap(),
                owner.trim().to_owned(),
            )
        });
    owned.collect()
}

#[tokio::test]
async fn a_402_writes_its_runs_evidence_once_across_restarts() {
    let mut bed = Bed::started().await;
    let agent = in_run(&bed.mandated("agent").await, "job-1");
    agent.pay("a", 100, 1).await;
    overspend(&agent).await;
    bed.start().await;
    assert_eq!(
        folders(&bed).await,
        [("job-1".to_owned(), "agent job-1".to_owned())].into()
    );

    let folder = bed.dir().join("data/runs/job-1");
    let pack = Pack::read(&folder);
    assert_eq!(pack.objectives("not-satisfied"), ["budget_kept"]);
    assert_eq!(
        bed.audit().await[pack.cited("budget_kept")[0] - 1]["body"]["codes"][0],
        "BUDGET_EXHAUSTED"
    );
    assert!(
        pack.objectives("satisfied")
            .contains(&"approval_enforced".to_owned())
    );
    assert!(
        !pack.0["assessment-results.json"].contains("audit_enforced"),
        "it did not verify the log"
    );
    assert!(
        pack.0["poam.json"].contains("milestone")
            && pack.0["summary.html"].contains("partial evidence")
    );

    fs::remove_dir_all(folder).unwrap();
    bed.start().await;
    overspend(&in_run(&bed.agent("agent"), "job-1")).await;
    assert!(folders(&bed).await.is_empty());
}

#[tokio::test]
async fn runs_that_could_share_a_folder_get_one_each() {
    let bed = Bed::started().await;
    let (one, two) = (bed.agent("one"), bed.agent("two"));
    for (agent, run) in [
        (&one, "job"),
        (&one, "JOB"),
        (&two, "job"),
        (&one, "c:job"),
        (&one, "c_job"),
        (&one, "job.."),
    ] {
        overspend(&in_run(agent, run)).await;
    }
    two.read().await;
    overspend(&one).await;
    assert_eq!(
        in_run(&one, "../job").pay("a", 1001, 1).await.codes(),
        ["INVALID_REQUEST"]
    );

    let folders = folders(&bed).await;
    let mut owners: Vec<&str> = folders.values().map(String::as_str).collect();
    owners.sort_unstable();
    assert_eq!(
        owners,
        [
            "one @2026-06-01",
            "one JOB",
            "one c:job",
            "one c_job",
            "one job",
            "one job..",
            "two job"
        ]
    );
    assert_eq!(
        folders
            .keys()
            .filter(|name| name.eq_ignore_ascii_case("job"))
            .count(),
        1
    );
    assert!(
        folders
            .keys()
            .all(|name| !name.contains(':') && !name.ends_with('.')),
        "{folders:?}"
    );
    let unnamed = folders
        .keys()
        .find(|name| name.starts_with("2026-06-01~"))
        .unwrap();
    assert!(
        Pack::read(&bed.dir().join("data/runs").join(unnamed)).0["summary.html"]
            .contains("assessed: 1.")
    );
}

#[tokio::test]
async fn a_flood_of_runs_fills_neither_the_disk_nor_another_agents_place() {
    let bed = Bed::started().await;
    for n in 0..490 {
        bed.write(&format!("data/runs/old-{n}/run.txt"), "earlier run");
    }
    bed.write("data/runs/notes/mine.txt", "not Lango's");
    for n in 0..30 {
        overspend(&in_run(&bed.agent("flood"), &format!("run-{n}"))).await;
    }
    overspend(&in_run(&bed.agent("other"), "job")).await;

    let folders = folders(&bed).await;
    assert_eq!(
        folders
            .values()
            .filter(|owner| owner.starts_with("flood "))
            .count(),
        20
    );
    assert_eq!(
        (
            folders.len(),
            folders["job"].as_str(),
            folders["notes"].as_str()
        ),
        (501, "other job", "")
    );
}

#[tokio::test]
async fn evidence_that_could_not_be_written_is_tried_again() {
    let mut bed = Bed::started().await;
    let obstacle = bed.write("data/runs", "a file");
    overspend(&in_run(&bed.agent("agent"), "job")).await;
    bed.advance(0).await;
    bed.start().await;
    fs::remove_file(obstacle).unwrap();
    bed.advance(300).await;
    assert_eq!(folders(&bed).await["job"], "agent job");
}
