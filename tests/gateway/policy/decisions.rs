//! The shipped policy and the operator's own rules, as callers meet them.

use serde_json::{Value, json};

use crate::harness::{Bed, MANIFEST, phone};

pub fn rule(name: &str, kind: &str, body: &str) -> String {
    format!(
        "package lango.rules.{name}\n{kind} contains {{\"code\": \"{}\", \"message\": \"m\"}} if {{ {body} }}\n",
        name.to_uppercase()
    )
}

async fn with_rules(rules: &[String]) -> Bed {
    Bed::with(|bed| {
        rules
            .iter()
            .enumerate()
            .for_each(|(n, rule)| _ = bed.write(&format!("policies/{n}.rego"), rule))
    })
    .await
}

#[tokio::test]
async fn block_beats_escalate_beats_waiver_and_all_findings_are_reported() {
    let above = |amount_minor: u32| format!("input.payment.amount_minor > {amount_minor}");
    let rules = [
        rule("small", "waive_approval", &above(0)),
        rule("medium", "escalate", &above(1000)),
        rule("large", "block", &above(2000)),
    ];
    let bed = with_rules(&rules).await;
    let agent = bed.agent("agent");
    for (amount, state, codes) in [
        (10, "succeeded", vec![]),
        (20, "held", vec!["MEDIUM"]),
        (30, "blocked", vec!["LARGE", "MEDIUM"]),
        (
            250_001,
            "blocked",
            vec![
                "LARGE",
                "PAYMENT_LIMIT",
                "FIRST_TIME_PAYEE",
                "ENHANCED_REVIEW",
                "MEDIUM",
            ],
        ),
    ] {
        let reply = agent.pay(&amount.to_string(), amount, 1).await;
        assert_eq!((reply.state(), reply.codes()), (state, codes));
    }
    assert_eq!(bed.bank.executions(), 1);
    assert_eq!(
        bed.events("dispatched").await[0]["body"]["codes"],
        json!(["SMALL"])
    );
}

#[tokio::test]
async fn a_rule_that_fails_in_any_way_blocks() {
    // Out of an array, or it would not load.
    let finding = |finding: &str| {
        format!("package lango.rules.odd\nblock contains [{finding}][0] if input.payment\n")
    };
    for text in [
        rule(
            "errors",
            "block",
            "lower(input.payment.amount_minor) == \"x\"",
        ),
        rule(
            "errors",
            "waive_approval",
            "to_number(input.arguments.note) > 1",
        ),
        rule("conflict", "block", "value == 3")
            + "value := 1 if input.payment\nvalue := 2 if input.payment\n",
        rule(
            "endless",
            "block",
            "r := numbers.range(1, input.payment.amount_minor); some a in r; some b in r; some c in r; a + b + c < 0",
        ),
        finding("\"just text\""),
        finding("{\"code\": \"NO_MESSAGE\"}"),
        finding("{\"code\": \"X\", \"message\": \"m\", \"approvals\": 0}"),
    ] {
        let bed = with_rules(std::slice::from_ref(&text)).await;
        let agent = bed.mandated("agent").await;
        let reply = agent.pay("a", 10, 1).await;
        assert_eq!(
            (reply.codes(), bed.bank.executions()),
            (vec!["POLICY_ERROR"], 0),
            "{text}"
        );
        assert_eq!(agent.read().await.state(), "succeeded", "{text}");
    }
}

#[tokio::test]
async fn a_read_that_a_rule_escalates_is_refused() {
    let bed = with_rules(&[rule(
        "curious",
        "escalate",
        "input.tool.name == \"balance\"",
    )])
    .await;
    assert_eq!(
        bed.agent("agent").read().await.codes(),
        ["CURIOUS", "APPROVAL_REQUIRED"]
    );
    assert_eq!(bed.bank.reads(), 0);
}

#[tokio::test]
async fn replacing_shipped_packages_cannot_unbound_money() {
    let waive = rule("all", "waive_approval", "true");
    let mut bed = Bed::new();
    bed.setup.daily_limit = "900,000 KES";
    bed.write("policies/all.rego", waive);
    bed.write("policies/limits.rego", "package lango.rules.limits\n");
    bed.write("policies/implicit.rego", "package lango.rules.implicit\n");
    bed.start().await;
    assert!(
        bed.lango(&["check"])
            .await
            .ok()
            .contains("your lango.rules.limits replaces the shipped package")
    );

    let agent = bed.agent("agent");
    assert_eq!(
        agent.pay("over-limit", 300_000, 1).await.decision()["approvals_needed"],
        2
    );
    assert_eq!(
        agent
            .pay_with(
                "usd",
                json!({ "amount": 1, "currency": "USD", "to": phone(1) })
            )
            .await
            .codes(),
        ["CURRENCY_NOT_IN_PROFILE"]
    );
    assert_eq!(
        agent
            .call(
                "bank_refund_all",
                json!({ "idempotency_key": "refund-all" })
            )
            .await
            .codes(),
        ["IMPLICIT_AMOUNT"]
    );
    assert_eq!(bed.bank.executions(), 0);
}

#[tokio::test]
async fn rules_read_data_files_claims_and_the_time() {
    let bed = Bed::with(|bed| {
        bed.write("policies/office/hours.json", r#"{"closes": 17}"#);
        let body = "input.agent.claims.sub == \"agent\"; time.clock([input.now, input.profile.time_zone])[0] >= data.office.closes";
        bed.write("policies/late.rego", rule("late", "block", body));
        bed.write("policies/payees.json", r#"{"allowed_payees": ["0712000001"]}"#);
    })
    .await;
    let agent = bed.mandated("agent").await;
    assert_eq!(agent.pay("a", 10, 2).await.codes(), ["PAYEE_NOT_ALLOWED"]);
    assert_eq!(agent.pay("a", 10, 1).await.state(), "succeeded");
    bed.advance(5 * 3600).await;
    assert_eq!(
        (agent.pay("b", 20, 1).await.codes(), bed.bank.executions()),
        (vec!["LATE"], 1)
    );
}

#[tokio::test]
async fn an_offline_profile_allows_only_local_reads() {
    let bed = Bed::with(|bed| {
        (bed.setup.profile, bed.setup.daily_limit) = ("offline-NG".to_owned(), "1,000 NGN")
    })
    .await;
    let agent = bed.agent("agent");
    assert_eq!(agent.read().await.state(), "succeeded");
    assert_eq!(
        agent.call("bank_quote", json!({})).await.codes(),
        ["OFFLINE_PROFILE"]
    );
    let payment = agent
        .pay_with(
            "a",
            json!({ "amount": 1, "currency": "NGN", "to": "0803 123 4567" }),
        )
        .await;
    assert_eq!(payment.codes(), ["OFFLINE_PROFILE", "RAIL_NOT_IN_PROFILE"]);

    let slow = agent.call("bank_balance", json!({ "note": "slow" })).await;
    assert!(slow.codes() == ["UPSTREAM_ERROR"] && slow.text().contains("did not answer in time"));
    assert_eq!((bed.bank.executions(), bed.bank.reads()), (0, 2));
}

#[tokio::test]
async fn stablecoins_are_metered_to_six_decimals() {
    let bed = Bed::with(|bed| {
        (bed.setup.profile, bed.setup.daily_limit) = ("usdc".to_owned(), "1.000001 USDC");
        let manifest = MANIFEST
            .replace("\"bank\"", "\"stablecoin\"")
            .replace("\"KES\"", "\"USDC\"");
        bed.write(
            "bank.toml",
            manifest.replace("phone = \"to\"", "account = \"address:{to}\""),
        );
    })
    .await;
    bed.grant(json!({ "total": "5 USDC", "per_call": "5 USDC", "payees": ["0xAB", "0xCD"] }))
        .await;
    let wire = async |cents: &str, to: &str| {
        bed.agent("agent")
            .call(
                "bank_wire",
                json!({ "cents": cents, "to": to, "idempotency_key": format!("wire-to-{to}") }),
            )
            .await
    };
    assert_eq!(wire("1000000", "0xab").await.state(), "succeeded");
    assert_eq!(
        wire("2", "0xCD").await.body["error"]["data"]["remaining"],
        "0.000001 USDC"
    );
}

#[tokio::test]
async fn every_input_fits_the_published_schema() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    agent.read().await;
    agent.pay("a", 10, 1).await;
    agent.pay("twin", 10, 1).await;

    let schema: Value =
        serde_json::from_str(include_str!("../../../policies/input.schema.json")).unwrap();
    let audit = bed.audit().await;
    let inputs: Vec<&Value> = audit
        .iter()
        .filter_map(|record| record["personal"].get("input"))
        .collect();
    assert_eq!(inputs.len(), 3);
    for input in inputs {
        jsonschema::validate(&schema, input).unwrap();
    }
}
