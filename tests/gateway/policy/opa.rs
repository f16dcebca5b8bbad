//! Rules that regorus by itself reads more loosely than OPA.

use serde_json::json;

use crate::harness::{Bed, phone};
use crate::policy::decisions::rule;

/// Each statement, and whether OPA 1.17 finds that it holds on a call with no payment.
const STATEMENTS: [(&str, bool); 16] = [
    ("not input.payment.amount_minor > 50000", false),
    ("not input.payment.currency != \"KES\"", false),
    (
        "not input.payment.currency in [\n\"USD\", # Never these.\n\"EUR\",\n]",
        false,
    ),
    ("not startswith(input.payment.payee, \"+1\")", false),
    ("not {\"USD\"}[input.payment.currency]", false),
    ("not (input.payment.amount_minor + 1) * 2 == 4", false),
    ("not [input.payment.currency] == [\"USD\"]", false),
    ("not is_large(amount)", false),
    ("count([1 | not amount > 5]) == 1", false),
    ("not count([1 | not amount > 5]) == 1", true),
    ("every limit in [5] { not amount > limit }", false),
    ("not input.payment", true),
    ("not input.payment.currency == \"USD\"", true),
    ("not amount == 5", true),
    ("not is_large(1)", true),
    ("not object.get(input, \"payment\", {}).payee", true),
];

#[tokio::test]
async fn a_negation_grants_a_waiver_only_where_opa_would() {
    let bed = Bed::new();
    bed.write_config();
    let mut text =
        "package lango.rules.all\namount := input.payment.amount_minor\nis_large(n) if n > 5\n"
            .to_owned();
    for (number, (statement, _)) in STATEMENTS.iter().enumerate() {
        let head =
            format!("waive_approval contains {{\"code\": \"N{number}\", \"message\": \"é\"}} if");
        text.push_str(&format!(
            "{head} {statement}\n{head} {{\n\tinput.now\n\t{statement}\n}}\n"
        ));
    }
    bed.write("policies/all.rego", text);
    bed.write("input.json", "{}");
    let findings = bed
        .lango(&["policy", "eval", "input.json", "--json"])
        .await
        .json()["findings"]
        .clone();
    for (number, (statement, holds)) in STATEMENTS.into_iter().enumerate() {
        let is_found = findings
            .as_array()
            .unwrap()
            .iter()
            .any(|finding| finding["code"] == format!("N{number}"));
        assert_eq!(is_found, holds, "{statement}");
    }
}

#[tokio::test]
async fn a_waiver_for_payments_that_are_not_large_does_not_cover_a_write() {
    let not_large = "not input.payment.amount_minor > 50000";
    for text in [
        rule("petty", "waive_approval", not_large),
        rule("petty", "waive_approval", "small") + &format!("small if {not_large}\n"),
    ] {
        let bed = Bed::with(|bed| _ = bed.write("policies/petty.rego", &text)).await;
        let agent = bed.agent("agent");
        let write = agent
            .call("bank_rename", json!({ "idempotency_key": "rename-once" }))
            .await;
        assert_eq!(
            (write.state(), bed.bank.executions()),
            ("held", 0),
            "{text}"
        );
        assert_eq!(agent.pay("large", 501, 1).await.state(), "held");
        assert_eq!(
            (
                agent.pay("small", 400, 2).await.state(),
                bed.bank.executions()
            ),
            ("succeeded", 1)
        );
    }
}

#[tokio::test]
async fn an_absent_value_never_gets_a_call_past_a_block() {
    let not_listed = "not input.agent.claims.unit in {\"finance\"}";
    for text in [
        rule("unit", "block", not_listed),
        rule("unit", "block", "outsider") + &format!("outsider if {not_listed}\n"),
        rule("unit", "block", "not insider")
            + "insider if not input.agent.claims.unit in {\"sales\"}\n",
    ] {
        let bed = Bed::with(|bed| _ = bed.write("policies/unit.rego", &text)).await;
        let reply = bed.mandated("agent").await.pay("a", 10, 1).await;
        assert_eq!(
            (reply.codes(), bed.bank.executions()),
            (vec!["UNIT"], 0),
            "{text}"
        );
    }
}

#[tokio::test]
async fn an_element_that_gives_no_finding_does_not_undo_the_others() {
    let rules = r#"package lango.rules.watch
block contains {"code": "WATCHED", "message": row.why} if some row in data.rows
block contains {"code": "NAMED", "message": "m"} if "fraud" in reasons
reasons contains data.rows[at].why if "any" == data.rows[at].agent
"#;
    let bed = Bed::with(|bed| {
        bed.write(
            "policies/rows.json",
            r#"{"rows": [{"agent": "any", "why": "fraud"}, {"agent": "any"}]}"#,
        );
        bed.write("policies/watch.rego", rules);
    })
    .await;
    let reply = bed.mandated("agent").await.pay("a", 10, 1).await;
    assert_eq!(
        (reply.codes(), bed.bank.executions()),
        (vec!["NAMED", "WATCHED"], 0)
    );
}

#[tokio::test]
async fn text_outside_ascii_does_not_get_a_call_past_a_block() {
    let bed = Bed::with(|bed| {
        bed.write(
            "policies/form.rego",
            rule(
                "form",
                "block",
                r"not regex.match(`^[\w-]+ \d+$`, input.arguments.note)",
            ),
        );
        bed.write(
            "policies/word.rego",
            rule(
                "word",
                "block",
                "startswith(lower(input.arguments.note), \"gift\")",
            ),
        );
    })
    .await;
    let agent = bed.mandated("agent").await;
    for (number, (note, codes)) in [
        ("rent ١٢", vec!["FORM"]),
        ("GİFT 12", vec!["FORM", "WORD"]),
        ("rent-a 12", vec![]),
    ]
    .into_iter()
    .enumerate()
    {
        let reply = agent
            .pay_with(
                &number.to_string(),
                json!({ "amount": 5, "to": phone(1), "note": note }),
            )
            .await;
        assert_eq!(reply.codes(), codes, "{note}");
    }
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_negation_over_every_element_does_not_load() {
    let bed = Bed::new();
    bed.write_config();
    bed.write(
        "policies/any.rego",
        rule(
            "any",
            "waive_approval",
            "not input.agent.scopes[_] == \"trainee\"",
        ),
    );
    bed.lango(&["check"])
        .await
        .fails_with("any.rego:2: `not` with `[_]` holds if any one element fails");
}
