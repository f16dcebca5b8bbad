//! A team, a group or a quorum that could bind nothing does not load.

use lango::server::config::Config;

use super::{TEAMS, with_teams};
use crate::harness::Bed;

fn fault(bed: &Bed) -> String {
    let loaded = Config::read(&bed.write_config()).and_then(|config| config.resolve(&|_| None));
    loaded
        .err()
        .map(|error| error.to_string())
        .unwrap_or_default()
}

#[tokio::test]
async fn a_setting_that_would_bind_nothing_is_refused_with_its_cause() {
    let mut bed = Bed::new();
    let budget = "[[budgets]]\nname = \"b\"\nwindow = \"day\"\nlimit = \"5 KES\"\n";
    let edited = |old: &str, new: &str| TEAMS.replace(old, new);
    for (tables, cause) in [
        (
            edited("= \"hr-leads\"", "= \"hr-lead\""),
            "no group `hr-lead`",
        ),
        (edited("\"mia\", \"max\"", ""), "group marketers has nobody"),
        (edited("\"mia\", \"max\"", "\"mia, max\""), "names nobody"),
        (
            edited("\"mia\"", "\"https://id.example#mia\""),
            "not among [[issuers]]",
        ),
        (edited("\"ads-bot\"", ""), "team marketing has no agents"),
        (edited("ads-bot", "HR-ads"), "only one team"),
        (edited("ads-bot", "*-bot"), "only one team"),
        (edited("ads-bot", "a*b*"), "at most one `*`"),
        (
            format!("{TEAMS}notify = [\"slack\"]"),
            "no [notify] channel `slack`",
        ),
        (format!("{TEAMS}profile = \"en-XX\""), "en-XX"),
        (format!("{budget}per = \"team\""), "no team could spend KES"),
        (
            format!("{TEAMS}{budget}per = \"all\"\nteam = \"HR\""),
            "no team `HR`",
        ),
        (
            format!("{TEAMS}{budget}per = \"all\"\nteam = \"hr\"\nagent = \"ads-bot\""),
            "not in team hr",
        ),
        (
            format!("{TEAMS}profile = \"en-NG\"\n{budget}per = \"all\"\nteam = \"marketing\""),
            "profile en-NG allows no payment in KES",
        ),
    ] {
        bed.setup.tables = tables;
        let fault = fault(&bed);
        assert!(fault.contains(cause), "expected {cause:?} in {fault:?}");
    }
    bed.setup.tables = edited("ads-bot", "*");
    assert_eq!(fault(&bed), "");

    // In Uganda the same digits are someone else's phone.
    bed.setup.tables = format!("{TEAMS}profile = \"en-UG\"");
    bed.write(
        "policies/payees.json",
        r#"{"blocked_payees": ["0772 123456"]}"#,
    );
    assert!(
        fault(&bed).contains("+254772123456 or +256772123456"),
        "{}",
        fault(&bed)
    );
}

#[tokio::test]
async fn a_rule_that_could_never_be_met_or_never_fire_is_refused_at_start_and_at_reload() {
    let rule = |members: &str, team: &str| {
        format!(
            "package lango.rules.board\nescalate contains {{\"code\": \"B\", \"message\": \"m\", {members}}} if input.agent.team == \"{team}\"\n"
        )
    };
    let bed = with_teams().await;
    for (members, team, cause) in [
        (
            r#""approvers": "director""#,
            "hr",
            "board.rego:2: the configuration has no group `director`",
        ),
        (r#""approvals": 10"#, "hr", "1 to 9"),
        (
            r#""approvers": ["directors"]"#,
            "hr",
            "the name of one group",
        ),
        (r#""approvals": 2"#, "HR", "no team `HR`"),
        (
            r#""approvals": 3, "approvers": "directors""#,
            "hr",
            "which has only 2",
        ),
    ] {
        bed.write("policies/board.rego", rule(members, team));
        let fault = fault(&bed);
        assert!(fault.contains(cause), "expected {cause:?} in {fault:?}");
    }
    crate::harness::eventually("the rejection", async || {
        bed.advance(2).await;
        !bed.events("policy_rejected").await.is_empty()
    })
    .await;
    assert_eq!(
        bed.agent("hr-bot").pay("a", 100, 1).await.codes(),
        ["APPROVAL_REQUIRED"]
    );
}
