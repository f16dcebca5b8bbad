//! A change of any file that the configuration refers to is noticed, with no signal.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::{noticed, overall, reloads};
use crate::harness::{Bed, MANIFEST};
use crate::policy::decisions::rule;

#[tokio::test]
async fn the_file_a_profile_and_a_manifest_are_each_watched() {
    let mut bed = Bed::with(|bed| bed.edit_profile(&[])).await;
    let agent = bed.mandated("agent").await;
    bed.setup.tables = overall("700 KES");
    bed.write_config();
    noticed(&bed).await;
    assert_eq!(agent.pay("a", 701, 1).await.status, 402);

    bed.edit_profile(&[("\"250,000 KES\"", "\"500 KES\"")]);
    noticed(&bed).await;
    assert_eq!(agent.pay("b", 501, 1).await.codes(), ["PAYMENT_LIMIT"]);

    fs::remove_file(bed.dir().join("bank.toml")).unwrap();
    assert_eq!(noticed(&bed).await["file"], "rejected");
    bed.write(
        "bank.toml",
        MANIFEST.replace("[tools.balance]", "[tools.other]"),
    );
    assert_eq!(noticed(&bed).await["file"], "loaded");
    assert_eq!(agent.read().await.codes(), ["TOOL_WITHHELD"]);

    let changes = reloads(&bed)
        .await
        .into_iter()
        .map(|mut it| it["changed"].take());
    let expected = [["budgets"], ["profile"], ["upstreams.bank"]];
    assert_eq!(json!(Vec::from_iter(changes)), json!(expected));
}

#[tokio::test]
async fn comments_line_ends_and_a_byte_order_mark_are_no_change() {
    let bed = Bed::started().await;
    let (before, text) = (
        bed.config_health().await,
        fs::read_to_string(bed.write_config()),
    );
    let text = format!("\u{feff}# Reviewed.\n{}", text.unwrap());
    bed.write("lango.toml", text.replace('\n', "\r\n"));
    bed.write("bank.toml", MANIFEST.replace('\n', "\r\n"));
    bed.gateway.as_ref().unwrap().reload().await;
    assert_eq!(bed.config_health().await, before);
    assert!(reloads(&bed).await.is_empty());
}

#[tokio::test]
async fn a_file_that_is_cut_short_for_a_moment_is_not_loaded() {
    let mut bed = Bed::with(|bed| bed.setup.tables = overall("700 KES")).await;
    bed.setup.tables.clear();
    bed.write_config();
    for _ in 0..4 {
        bed.advance(1).await;
        bed.config_health().await;
    }
    bed.setup.tables = overall("800 KES");
    bed.write_config();
    noticed(&bed).await;
    let [only] = &reloads(&bed).await[..] else {
        panic!("not one record");
    };
    assert!(
        only["budgets"]
            .as_array()
            .unwrap()
            .contains(&json!(["overall", "800 KES"]))
    );
}

#[tokio::test]
async fn a_swap_of_a_kubernetes_volume_loads_a_team_and_its_rule_as_one() {
    const RULE: &str = "package lango.rules.hr\n\n\
        block contains {\"code\": \"HR\", \"message\": \"No.\"} if input.agent.team == \"hr\"\n";
    let mut bed = Bed::started().await;
    let at = |name: &str| bed.dir().join(name);
    fs::create_dir(at("..first")).unwrap();
    symlink("..first", at("..data")).unwrap();
    for name in ["lango.toml", "bank.toml", "policies"] {
        fs::rename(at(name), at("..first").join(name)).unwrap();
        symlink(format!("..data/{name}"), at(name)).unwrap();
    }
    bed.start().await;

    let at = |name: &str| bed.dir().join(name);
    let team =
        "[groups]\nleads = ['ann', 'bob']\n[teams.hr]\nagents = ['bot']\napprovers = 'leads'";
    let text = fs::read_to_string(at("lango.toml")).unwrap();
    bed.write("..second/lango.toml", text + team);
    bed.write("..second/bank.toml", MANIFEST);
    bed.write("..second/policies/hr.rego", RULE);
    symlink("..second", at("..data_tmp")).unwrap();
    fs::rename(at("..data_tmp"), at("..data")).unwrap();
    fs::remove_dir_all(at("..first")).unwrap();

    assert_eq!(noticed(&bed).await["file"], "loaded");
    assert_eq!(bed.agent("bot").pay("a", 10, 1).await.codes(), ["HR"]);
    assert!(bed.events("policy_rejected").await.is_empty());
    assert_eq!(bed.events("policy_reloaded").await.len(), 1);
}

#[tokio::test]
async fn a_rule_waits_for_the_team_that_an_edit_of_the_configuration_brings() {
    let mut bed = Bed::with(|bed| bed.setup.tables = format!("# {}", "-".repeat(200))).await;
    // The file becomes shorter, so it waits for five seconds, and the policy for only one.
    bed.setup.tables =
        "[groups]\nleads = ['ann', 'bob']\n[teams.hr]\nagents = ['bot']\napprovers = 'leads'"
            .into();
    bed.write_config();
    bed.write(
        "policies/hr.rego",
        rule("hr", "block", "input.agent.team == \"hr\""),
    );
    assert_eq!(noticed(&bed).await["file"], "loaded");
    assert_eq!(bed.agent("bot").pay("a", 10, 1).await.codes(), ["HR"]);
    assert!(bed.events("policy_rejected").await.is_empty());
}

#[tokio::test]
async fn a_rotated_secret_file_is_used_and_an_emptied_one_is_not() {
    let bed = Bed::with(|bed| {
        bed.write_key("secrets/token", "MARKER-first\n");
        bed.setup.bank += "\nheaders = { Authorization = 'Bearer ${file:secrets/token}' }";
    })
    .await;
    let agent = bed.agent("agent");
    let held = agent.pay("held", 10, 1).await;
    bed.write_key("secrets/token", "");
    assert_eq!(noticed(&bed).await["file"], "rejected");
    agent.read().await;
    bed.write_key("secrets/token", "MARKER-second\n");
    assert_eq!(noticed(&bed).await["file"], "loaded");
    bed.person("ann").approve(held.id()).await;

    let expected = [
        json!(["balance", "Bearer MARKER-first"]),
        json!(["pay", "Bearer MARKER-second"]),
    ];
    assert_eq!(bed.bank.books().callers, expected);
    assert!(!json!(bed.audit().await).to_string().contains("MARKER"));
}
