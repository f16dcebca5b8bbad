//! The totals of the week and the month.

use crate::harness::{Bed, Client, phone};
use crate::store::retention::{erase, everything};

const DAY: u64 = 24 * 3600;
/// Blocks a payment of 1 KES, and tells the totals in KES.
pub const TELLING: &str = r#"package lango.rules.telling
block contains {"code": "TOTALS", "message": sprintf("%v", [[(total / 100) | some total in totals]])} if {
    input.payment.amount_minor == 100
    totals := [
        input.history.agent_today_minor, input.history.agent_week_minor, input.history.agent_month_minor,
        input.history.payee_today_minor, input.history.payee_week_minor, input.history.payee_month_minor,
    ]
}"#;

/// The agent's day, week and month, and then the payee's.
pub async fn totals(agent: &Client, payee: usize) -> String {
    let reply = agent.pay("probe", 1, payee).await;
    let reasons = reply.decision()["reasons"].as_array().unwrap();
    let told = reasons.iter().find(|reason| reason["code"] == "TOTALS");
    told.unwrap()["message"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_rule_added_in_the_middle_of_the_month_sees_all_of_it() {
    let mut bed = Bed::started().await;
    let (agent, other) = (bed.mandated("agent").await, bed.mandated("other").await);
    agent.pay("a", 2, 1).await;
    bed.advance(21 * DAY).await;
    agent.pay("b", 10, 1).await;
    agent.pay("c", 20, 2).await;
    other.pay("d", 100, 1).await;
    assert_eq!(
        agent.pay_noting("e", 400, 1, "decline").await.state(),
        "failed"
    );
    bed.advance(4 * DAY).await;
    agent.pay("f", 5, 1).await;
    // Erasure prunes the counters before it returns.
    let prune = ["audit", "erase", "--before", "2026-01-01T00:00:00Z"];
    bed.lango_as(&bed.person("ann"), &prune).await.ok();
    assert!(!everything(&bed).contains("month_minor"));

    bed.write("policies/telling.rego", TELLING);
    let replayed = bed
        .lango(&["policy", "replay", "--candidate", "policies", "--json"])
        .await
        .json();
    assert_eq!(replayed["without_period_totals"], 6);
    bed.start().await;
    let agent = bed.agent("agent");
    assert_eq!(totals(&agent, 1).await, "[5, 35, 37, 5, 115, 117]");
    bed.advance(3 * DAY).await;
    agent.pay("g", 7, 1).await;
    // Wednesday 1 July, a second after midnight in Nairobi.
    bed.advance(DAY + 12 * 3600 + 1).await;
    assert_eq!(totals(&agent, 1).await, "[0, 7, 0, 0, 7, 0]");
}

#[tokio::test]
async fn a_monthly_cap_counts_holds_but_not_the_one_that_is_being_sent() {
    let over = "history := input.history; history[concat(\"_\", [\"payee\", \"month\", \"minor\"])] + input.payment.amount_minor > 50000";
    let rule = crate::policy::decisions::rule("cap", "block", over);
    let bed = Bed::with(|bed| _ = bed.write("policies/cap.rego", rule)).await;
    let held = bed.agent("agent").pay("a", 500, 1).await;
    assert!(
        bed.agent("other")
            .pay("b", 2, 1)
            .await
            .codes()
            .contains(&"CAP")
    );
    assert_eq!(
        bed.person("ann").approve(held.id()).await.state(),
        "succeeded"
    );
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn erasure_keeps_a_payee_until_the_month_that_a_rule_reads_is_over() {
    let bed = Bed::with(|bed| _ = bed.write("policies/telling.rego", TELLING)).await;
    let agent = bed.mandated("agent").await;
    agent.pay("a", 300, 1).await;
    bed.advance(10 * DAY).await;
    erase(&bed).await;
    assert_eq!(totals(&agent, 1).await, "[0, 0, 300, 0, 0, 300]");
    bed.advance(21 * DAY).await;
    erase(&bed).await;
    assert!(!everything(&bed).contains(&phone(1)));
}
