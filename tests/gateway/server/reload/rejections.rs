//! An edit that cannot be loaded changes nothing, and says so everywhere.

use serde_json::json;

use super::{noticed, overall, reloads};
use crate::harness::{Bed, phone};

async fn metrics(bed: &Bed) -> String {
    let anonymous = bed.bearer("");
    let reply = anonymous.http.get(format!("{}/metrics", anonymous.base));
    reply.send().await.unwrap().text().await.unwrap()
}

#[tokio::test]
async fn a_broken_edit_keeps_the_last_good_configuration_loudly_until_it_is_undone() {
    let mut bed = Bed::started().await;
    let (agent, good) = (bed.mandated("agent").await, bed.config_health().await);
    bed.setup.daily_limit = "9,000 KES";
    bed.setup.tables = overall("5 KES").replace("window", "widnow");
    for _ in 0..2 {
        assert_eq!(bed.reload().await, "rejected");
    }
    assert_eq!(bed.config_health().await["revision"], good["revision"]);
    assert_eq!(agent.pay("over", 1001, 1).await.status, 402);
    assert_eq!(agent.pay("fits", 1000, 1).await.state(), "succeeded");

    let without_url = bed.lango(&["freeze"]).await;
    without_url.fails_with("pass --url");
    assert!(
        metrics(&bed)
            .await
            .contains("lango_config_last_reload_successful 0")
    );
    let nodes = bed.lango_as(&bed.person("ann"), &["nodes"]).await;
    nodes.fails_with("did you mean `window`");
    let auditor = bed.holder_of("eve", "compliance:read");
    let audited = &auditor.get("/api/nodes").await.body[0];
    assert!(audited["config_file"] == "rejected" && audited["config_problem"].is_null());
    let mut ann = bed.first_person("ann").await;
    for page in ["/console", "/console/configuration"] {
        ann.open(page).await.says("is not in force").says("widnow");
    }

    (bed.setup.daily_limit, bed.setup.tables) = ("1,000 KES", String::new());
    assert_eq!(bed.reload().await, "loaded");
    let [record] = &bed.events("config_rejected").await[..] else {
        panic!("not one record");
    };
    assert!(record["body"]["detail"]["line"].is_number(), "{record}");
    assert_eq!(reloads(&bed).await[0]["changed"], json!([]));
    assert!(
        metrics(&bed)
            .await
            .contains("lango_config_last_reload_successful 1")
    );
    assert!(!ann.open("/console").await.html.contains("is not in force"));
    bed.lango_as(&ann.client(&bed), &["nodes"]).await.ok();
}

#[tokio::test]
async fn a_setting_that_needs_a_restart_is_named_and_holds_back_the_rest() {
    let mut bed = Bed::started().await;
    bed.setup.daily_limit = "9,000 KES";
    bed.setup.top = "allowed_origins = ['https://app.example']\n\
                     agent_limits = { calls_at_once = 5 }"
        .to_owned();
    assert_eq!(bed.reload().await, "needs_restart");
    let record = &bed.events("config_rejected").await[0]["body"]["detail"];
    assert_eq!(
        record["needs_restart"],
        json!(["agent_limits", "allowed_origins"])
    );
    let nodes = bed.lango_as(&bed.person("ann"), &["nodes"]).await;
    nodes.fails_with("agent_limits, allowed_origins needs a restart");
    assert_eq!(
        bed.mandated("agent").await.pay("a", 1001, 1).await.status,
        402
    );

    bed.start().await;
    assert_eq!(bed.config_health().await["file"], "loaded");
    assert_eq!(
        bed.agent("agent").pay("a", 1001, 1).await.state(),
        "succeeded"
    );
}

#[tokio::test]
async fn what_a_start_refuses_of_the_store_a_reload_refuses_and_changes_nothing() {
    let mut bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    agent.pay("paid", 600, 1).await;
    let meters_before = bed.store.sql("SELECT CAST(count(*) AS TEXT) FROM meters");

    (bed.setup.upstream, bed.setup.tables) = ("equity", overall("5 KES"));
    assert_eq!(bed.reload().await, "rejected");
    let nodes = bed.lango_as(&bed.person("ann"), &["nodes"]).await;
    nodes.fails_with("upstream bank has left the configuration, and equity is new");
    bed.setup.bank += "\nrenamed_from = 'bank'";
    assert_eq!(bed.reload().await, "needs_restart");

    let meters = bed.store.sql("SELECT CAST(count(*) AS TEXT) FROM meters");
    assert_eq!(
        (meters, bed.bank.asked("initialize").len()),
        (meters_before, 1)
    );
    assert_eq!(agent.pay("fits", 400, 2).await.state(), "succeeded");
    assert!(reloads(&bed).await.is_empty());

    // Once the rename is done, `renamed_from` may stay in the file.
    bed.start().await;
    bed.setup.tables.clear();
    assert_eq!(bed.reload().await, "loaded");
}

#[tokio::test]
async fn a_reload_does_not_load_a_policy_that_would_be_refused_by_itself() {
    let mut bed = Bed::with(|bed| {
        bed.write("policies/blocked_payees.csv", phone(1));
    })
    .await;
    let agent = bed.mandated("agent").await;
    std::fs::remove_file(bed.dir().join("policies/blocked_payees.csv")).unwrap();
    bed.setup.daily_limit = "2,000 KES";
    assert_eq!(bed.reload().await, "rejected");
    assert_eq!(agent.pay("a", 10, 1).await.codes(), ["PAYEE_BLOCKED"]);

    // Mending the policy is enough, with no further edit of the configuration.
    bed.write("policies/blocked_payees.csv", phone(2));
    assert_eq!(noticed(&bed).await["file"], "loaded");
    assert_eq!(agent.pay("b", 1500, 1).await.state(), "succeeded");
    assert_eq!(agent.pay("c", 10, 2).await.codes(), ["PAYEE_BLOCKED"]);
    assert_eq!(bed.events("policy_reloaded").await.len(), 1);
}
