//! Every demand is met, by different people who are still members when the call is sent.

use serde_json::json;

use super::{lead, with_teams};
use crate::harness::Bed;

/// Each person approves in turn. Gives the state after each, or the code of the refusal.
async fn votes(bed: &Bed, id: &str, people: &[&str]) -> Vec<String> {
    let mut outcomes = Vec::new();
    for person in people {
        let reply = lead(bed, person).approve(id).await;
        let outcome = reply.body["state"]
            .as_str()
            .or(reply.body["error"].as_str());
        outcomes.push(outcome.unwrap().to_owned());
    }
    outcomes
}

#[tokio::test]
async fn every_demand_is_met_and_a_member_of_two_groups_fills_one_place() {
    const NO: &str = "NOT_AN_APPROVER";
    let bed = with_teams().await;
    let cases: [(&str, &str, &[&str], &[&str]); 7] = [
        (
            "hr-bot",
            "3",
            &["ann", "mia", "dee", "bob", "cy"],
            &["held", NO, NO, "held", "succeeded"],
        ),
        // The team's own approval is needed beside the group's, and one person can give both.
        (
            "hr-bot",
            "1 directors",
            &["dee", "ann"],
            &["held", "succeeded"],
        ),
        (
            "hr-bot",
            "1 directors",
            &["ann", "bob", "dee"],
            &["held", NO, "succeeded"],
        ),
        ("hr-bot", "1 directors", &["cy"], &["succeeded"]),
        // Cy's vote moves to the place that Dee cannot fill, and then to the one that Ann cannot.
        (
            "hr-bot",
            "1 directors, 1 hr-leads",
            &["cy", "cy", "dee"],
            &["held", "ALREADY_VOTED", "succeeded"],
        ),
        (
            "hr-bot",
            "1 directors, 1 hr-leads",
            &["cy", "ann"],
            &["held", "succeeded"],
        ),
        (
            "loner",
            "3, 2 directors",
            &["zed", "mia", "dee", "cy"],
            &["held", NO, "held", "succeeded"],
        ),
    ];
    for (number, (agent, demands, people, expected)) in cases.into_iter().enumerate() {
        let key = number.to_string();
        let held = bed
            .agent(agent)
            .pay_noting(&key, 100, number, demands)
            .await;
        assert_eq!(bed.bank.executions(), number, "{demands}");
        assert_eq!(votes(&bed, held.id(), people).await, expected, "{demands}");
        assert_eq!(bed.bank.executions(), number + 1, "{demands}");
    }
}

#[tokio::test]
async fn nine_approvals_are_nine_people() {
    let bed = with_teams().await;
    let held = bed.agent("loner").pay_noting("a", 100, 1, "9").await;
    assert_eq!(held.decision()["approvals_needed"], 9);
    let people = ["p1", "p2", "p3", "p4", "p5", "p6", "p7", "p8"];
    assert_eq!(votes(&bed, held.id(), &people).await, ["held"; 8]);
    assert_eq!(bed.bank.executions(), 0);
    assert_eq!(votes(&bed, held.id(), &["p9"]).await, ["succeeded"]);
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn an_approved_call_is_held_again_when_a_voter_has_left_the_group() {
    let mut bed = with_teams().await;
    let held = bed.agent("hr-bot").pay_noting("a", 100, 1, "2").await;
    lead(&bed, "ann").post("/api/freeze", json!({})).await;
    assert_eq!(
        votes(&bed, held.id(), &["ann", "bob"]).await,
        ["held", "queued"]
    );

    bed.setup.tables = bed.setup.tables.replace("\"bob\", ", "");
    bed.start().await;
    lead(&bed, "ann").post("/api/unfreeze", json!({})).await;
    bed.advance(1).await;
    let call = bed.payment(held.id()).await;
    assert_eq!(
        (
            &call["state"],
            call["hold"]["votes"].as_array().unwrap().len()
        ),
        (&json!("held"), 1)
    );
    assert_eq!(bed.bank.executions(), 0);
    assert_eq!(
        votes(&bed, held.id(), &["bob", "cy"]).await,
        ["NOT_AN_APPROVER", "succeeded"]
    );
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_group_that_a_rule_names_after_the_hold_is_asked_before_sending() {
    let mut bed = with_teams().await;
    let held = bed.agent("hr-bot").pay("a", 100, 1).await;
    let rule = r#"package lango.rules.board
escalate contains {"code": "BOARD", "message": "HR's.", "approvers": "directors"} if input.agent.team == "hr""#;
    bed.write("policies/board.rego", rule);
    bed.start().await;
    assert_eq!(
        votes(&bed, held.id(), &["dee", "ann"]).await,
        ["NOT_AN_APPROVER", "held"]
    );
    let status = &bed.payment(held.id()).await["quorum_status"];
    assert_eq!(status["waits_for"], json!(["directors"]));
    assert_eq!(bed.bank.executions(), 0);
    assert_eq!(votes(&bed, held.id(), &["dee"]).await, ["succeeded"]);

    let others = bed.agent("ads-bot").pay("b", 100, 2).await;
    assert_eq!(others.codes(), ["APPROVAL_REQUIRED"]);
}

#[tokio::test]
async fn a_quorum_that_cannot_be_met_is_shown_on_its_hold() {
    let bed = with_teams().await;
    for (number, (agent, demands, is_unreachable)) in [
        ("hr-bot", "3", false),
        ("hr-bot", "4", true),
        ("hr-bot", "2 directors, 2 hr-leads", false),
        ("hr-bot", "2 directors, 3 hr-leads", true),
        ("hr-bot", "1 nobodies", true),
        // The requester is one of the two.
        ("dee", "2 directors", true),
    ]
    .into_iter()
    .enumerate()
    {
        let key = number.to_string();
        let held = bed
            .agent(agent)
            .pay_noting(&key, 100, number, demands)
            .await;
        let shown = bed
            .lango_as(&lead(&bed, "ann"), &["holds", "show", held.id()])
            .await;
        assert_eq!(
            shown.ok().contains("too few people"),
            is_unreachable,
            "{demands}"
        );
    }

    // Once people have accounts, a listed name without one cannot vote.
    let held = bed.agent("hr-bot").pay_noting("pair", 100, 9, "2").await;
    let mut ann = bed.first_person("ann").await;
    let page = format!("/console/payments/{}", held.id());
    ann.open(&page)
        .await
        .says("This call cannot get its approvals.");
}
