//! A team's own budgets and market.

use serde_json::json;

use super::{TEAMS, lead};
use crate::harness::{Bed, MANIFEST};

fn budget(name: &str, per: &str, limit: &str, more: &str) -> String {
    format!(
        "[[budgets]]\nname = \"{name}\"\nper = \"{per}\"\nwindow = \"day\"\nlimit = \"{limit}\"\n{more}\n"
    )
}

#[tokio::test]
async fn a_teams_agents_share_a_budget_that_counts_what_they_spent_before_it() {
    let mut bed = Bed::started().await;
    bed.agent("payroll-bot").pay("before", 200, 1).await;
    bed.setup.tables = format!("{TEAMS}{}", budget("shared", "team", "500 KES", ""));
    bed.start().await;
    assert_eq!(bed.agent("hr-1").pay("a", 300, 2).await.state(), "held");
    assert_eq!(bed.agent("hr-2").pay("a", 1, 3).await.status, 402);
    assert_eq!(bed.agent("ads-bot").pay("a", 500, 4).await.state(), "held");
    assert_eq!(bed.agent("loner").pay("a", 900, 5).await.state(), "held");

    // Replacing an agent does not refill its team's budget.
    bed.setup.tables = bed.setup.tables.replace("hr-*", "people-*");
    bed.start().await;
    assert_eq!(bed.agent("people-1").pay("a", 1, 6).await.status, 402);
    let balances = lead(&bed, "ann").get("/api/budgets").await.body;
    let mut shared = balances.as_array().unwrap().clone();
    shared.retain(|balance| balance["budget"] == "shared");
    assert_eq!(
        (shared.len(), &shared[0]["holder"], &shared[0]["spent"]),
        (1, &json!("hr"), &json!("500 KES"))
    );
}

#[tokio::test]
async fn a_budget_for_one_team_binds_no_other() {
    let narrowed = budget("each", "agent", "100 KES", "team = \"marketing\"");
    let bed = Bed::with(|bed| bed.setup.tables = format!("{TEAMS}{narrowed}")).await;
    assert_eq!(bed.agent("ads-bot").pay("a", 101, 1).await.status, 402);
    assert_eq!(bed.agent("hr-bot").pay("a", 101, 2).await.state(), "held");
}

#[tokio::test]
async fn kenya_and_nigeria_run_in_one_gateway() {
    let bed = Bed::with(|bed| {
        let url = bed.bank.url();
        bed.write("naira.toml", MANIFEST.replace("KES", "NGN"));
        bed.setup.tables = format!(
            "{TEAMS}profile = \"en-NG\"\n[upstreams.lagos]\nurl = \"{url}\"\nmanifest = \"naira.toml\"\n{}",
            budget("naira", "agent", "400,000 NGN", "")
        );
    })
    .await;
    let pay = async |agent: &str, key: &str, amount: u64| {
        let key = format!("test-key-{key}");
        let arguments =
            json!({ "cents": amount * 100, "to": "0803 123 4567", "idempotency_key": key });
        bed.agent(agent).call("lagos_wire", arguments).await
    };
    // Above Kenya's limit for one payment, and to a number without a country code.
    let held = pay("ads-bot", "a", 400_000).await;
    assert_eq!(held.state(), "held", "{held:?}");
    lead(&bed, "mia").approve(held.id()).await;
    let sent = lead(&bed, "max").approve(held.id()).await;
    assert_eq!(
        (sent.state(), &sent.body["payee"]),
        ("succeeded", &json!("+2348031234567"))
    );
    assert_eq!(pay("hr-bot", "a", 100).await.state(), "blocked");
    let shillings = bed.agent("ads-bot").pay("b", 100, 1).await;
    assert!(
        shillings.codes().contains(&"CURRENCY_NOT_IN_PROFILE"),
        "{shillings:?}"
    );
    assert_eq!(bed.bank.executions(), 1);

    // Midnight in Nairobi is two hours before midnight in Lagos.
    bed.advance(13 * 3600).await;
    let refused = pay("ads-bot", "c", 1).await;
    assert_eq!(
        refused.body["error"]["data"]["resets_at"],
        "2026-06-01T23:00:00Z"
    );
    bed.advance(3600).await;
    assert_eq!(pay("ads-bot", "c", 1).await.state(), "held");

    let read = json!({ "uri": "lango://profile" });
    let profile = bed.agent("ads-bot").rpc("resources/read", read).await;
    assert!(profile.result().to_string().contains("Africa/Lagos"));
}
