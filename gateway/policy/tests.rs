use std::collections::BTreeSet;
use std::path::Path;

use proptest::option::of;
use proptest::prelude::{Strategy, any};
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::parser::UNREAD_BY_SHIPPED;
use super::{Bundle, Policy, testing};
use crate::base::shipped;
use crate::model::money::MAX_AMOUNT_MINOR;
use crate::model::payee::{Country, PayeeForms};
use crate::model::profile::Profile;

#[test]
fn the_shipped_policy_passes_its_tests_and_they_reach_every_line() {
    let report = testing::run(&Bundle::load(None, &Default::default()).unwrap()).unwrap();
    let failures: Vec<_> = report
        .tests
        .iter()
        .filter_map(|test| Some((&test.name, test.failure.as_ref()?)))
        .collect();
    assert!(failures.is_empty(), "{failures:#?}");
    for file in report.coverage {
        assert!(
            file.lines > 0 && file.uncovered_lines.is_empty(),
            "{}: {:?}",
            file.file,
            file.uncovered_lines
        );
    }
}

/// An input as the gateway could build it, with figures at and around the profile's limits.
fn inputs() -> impl Strategy<Value = Value> {
    let amount = || {
        select(vec![
            1,
            999_999,
            1_000_000,
            5_000_000,
            9_999_999,
            10_000_000,
            25_000_000,
            25_000_001,
            100_000_000,
            MAX_AMOUNT_MINOR,
        ])
    };
    let payee = || {
        select(vec![
            "+254700000666",
            "+256700000666",
            "+254712345678",
            "shortcode:400200/A",
            "shortcode:888880/B",
            "address:0xab",
        ])
    };
    let payment = (
        amount(),
        select(vec!["KES", "KES", "NGN", "USDC"]),
        payee(),
        select(vec!["out", "in"]),
    );
    let totals = (
        amount(),
        amount(),
        any::<[bool; 4]>(),
        select(vec![0, 1, 59, 60]),
    );
    let tool = (
        select(vec!["read", "write", "collect", "pay"]),
        of(select(vec!["mpesa", "ussd", "card"])),
        any::<[bool; 2]>(),
    );
    let history = (
        of(select(vec!["held", "unknown"])),
        select(vec![0, 1, 9, 10]),
    );
    let escrow = (select(vec!["capture", "release"]), payee());
    let profiles = ["en-KE", "offline-NG", "usdc"].map(|name| {
        Profile::load(&shipped::PROFILES.name_or_path(name, Path::new("")).unwrap())
            .unwrap()
            .for_policy
    });
    let remark = of(select(vec![
        "twin_in_list",
        "payee_name_changed",
        "payee_name_differs",
    ]));
    (of((payment, totals)), tool, history, of(escrow), of(payee()), remark, select(profiles.to_vec())).prop_map(
        |(money, tool, history, escrow, completed, remark, profile)| {
            let ((effect, rail, [remote, implicit_amount]), (twin, repeats)) = (tool, history);
            let mut input = json!({ "agent": { "id": "a" }, "arguments": {}, "profile": profile, "now": 0 });
            input["tool"] = json!({ "effect": effect, "remote": remote, "implicit_amount": implicit_amount });
            input["history"] = json!({ "repeats": repeats });
            if let Some(((amount, currency, payee, direction), (agent, to_payee, flags, last_minute))) = money {
                let [is_new, is_new_today, was_denied, has_other_twin] = flags;
                input["payment"] =
                    json!({ "amount_minor": amount, "currency": currency, "payee": payee, "direction": direction });
                input["history"] = json!({
                    "repeats": repeats, "agent_today_minor": agent - 1, "payee_today_minor": to_payee - 1,
                    "payee_is_new": is_new, "payments_last_minute": last_minute,
                    "payee_is_new_today": is_new || is_new_today, "payee_was_denied": was_denied,
                    "payee_unreviewed_minor": to_payee.min(agent) - 1,
                });
                has_other_twin.then(|| input["history"]["twin_by_another_agent"] = true.into());
            }
            remark.inspect(|name| input["history"][name] = true.into());
            completed.inspect(|payee| input["completes"] = json!({ "payee": payee, "direction": "out" }));
            rail.inspect(|rail| input["tool"]["rail"] = json!(rail));
            twin.inspect(|state| input["history"]["twin"] = json!({ "id": "1", "state": state }));
            escrow.inspect(|(step, payee)| input["escrow"] = json!({ "step": step, "payee": payee }));
            input
        },
    )
}

#[test]
fn the_shipped_rules_never_error_and_reach_the_interpreter_only_to_fire() {
    let forms = PayeeForms {
        other_homes: Vec::new(),
        home: Some(Country::KE),
        kinds: ["shortcode".to_owned()].into(),
    };
    let (mut runner, inputs, mut seen) = (TestRunner::deterministic(), inputs(), BTreeSet::new());
    for lists in [
        "{}",
        r#"{"allowed_payees": []}"#,
        r#"{"blocked_payees": ["0700000666", "shortcode:400-200", "shortcode:888880/B."]}"#,
        r#"{"blocked_payees": ["+254700000666", "shortcode:400200"], "allowed_payees": ["+254712345678", "shortcode:888880"]}"#,
    ] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("payees.json"), lists).unwrap();
        let policy = Policy::compile(&Bundle::load(Some(folder.path()), &forms).unwrap()).unwrap();
        for _ in 0..1000 {
            let input = to_raw_value(&inputs.new_tree(&mut runner).unwrap().current()).unwrap();
            let whole = regorus::Value::from_json_str(input.get()).unwrap();
            let trimmed = policy.parser.parse(&input).unwrap();
            let interpreted = policy.shipped.interpreter.interpret(&whole).unwrap();
            assert_eq!(policy.evaluate(&trimmed).unwrap(), interpreted, "{input}");
            // Aliases of accounts are found by a comprehension, which the prefilter does not follow.
            let has_account = ["shortcode:", "address:"]
                .iter()
                .any(|kind| input.get().contains(kind));
            if !(has_account && lists.contains("blocked_payees")) {
                let prefilter = policy.shipped.prefilter.as_ref().unwrap();
                let fired = interpreted.iter().map(|found| &found.fired.package);
                let candidates = prefilter.candidate_packages(&trimmed);
                assert_eq!(BTreeSet::from_iter(&candidates), fired.collect(), "{input}");
            }
            seen.extend(
                interpreted
                    .into_iter()
                    .map(|finding| format!("{:?} {:.40}", finding.fired.code, finding.message)),
            );
        }
    }
    let modules = Bundle::load(None, &forms).unwrap().modules;
    let written: usize = modules
        .iter()
        .map(|module| module.source.text.matches("\"code\":").count())
        .sum();
    assert_eq!(seen.len(), written, "some rule never fired: {seen:#?}");
    assert!(
        modules
            .iter()
            .all(|module| UNREAD_BY_SHIPPED.iter().all(|name| !module.mentions(name)))
    );
}
