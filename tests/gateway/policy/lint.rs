//! Rules that could never fire do not load, and every other rule does.

use lango::server::config::Config;
use serde_json::json;

use crate::harness::Bed;

const BLOCK: &str = r#"block contains {"code": "X", "message": "m"} if"#;

/// Loads `text` from line 2 of a rule file, with `BLOCK` written out. Gives the refusal, if any.
fn refusal(bed: &Bed, text: &str) -> Option<String> {
    bed.write(
        "policies/mine.rego",
        format!(
            "package lango.rules.mine\n{}\n",
            text.replace("BLOCK", BLOCK)
        ),
    );
    Config::read(&bed.write_config())
        .unwrap()
        .resolve(&|_| None)
        .err()
        .map(|error| error.to_string())
}

#[track_caller]
fn assert_refused(bed: &Bed, cases: &[(&str, usize, &str)]) {
    for (text, line, cause) in cases {
        let refusal = refusal(bed, text).unwrap_or_else(|| panic!("it loads: {text}"));
        assert!(
            refusal.contains(&format!("mine.rego:{line}: ")) && refusal.contains(cause),
            "{text}\n{refusal}"
        );
    }
}

#[tokio::test]
async fn a_misspelt_field_of_input_stops_the_gateway_from_starting() {
    let bed = Bed::new();
    refusal(
        &bed,
        "BLOCK {\n\tinput.payment.currency == \"KES\"\n\tinput.payment.amount_minr > 100\n}",
    );
    for command in ["serve", "check"] {
        let cause =
            "mine.rego:4: `input.payment` has no `amount_minr`; did you mean `amount_minor`?";
        bed.lango(&[command]).await.fails_with(cause);
    }
}

#[tokio::test]
async fn a_file_cannot_reach_into_another_package_or_a_payee_list() {
    let bed = Bed::new();
    bed.write_config();
    for (text, cause) in [
        (
            "package blocked_payees\nfirst := 1",
            ":1: `data.blocked_payees` is Lango's own",
        ),
        (
            "package lango.entry\nfindings := []",
            ":1: `data.lango.entry` is Lango's own",
        ),
        (
            "package lango.rules.limits.within_limit\nBLOCK true",
            ":1: `data.lango.rules.limits.within_limit` is",
        ),
        (
            "package lango.rules\nlimits.within_limit := true",
            ":1: a package needs a name of its own",
        ),
        (
            "package lango\nrules.limits.BLOCK true",
            ":2: `rules.limits.block` is never consulted",
        ),
        (
            "package lango.rules.mine\nBLOCK true\ninner.BLOCK true",
            ":3: `inner.block` is never consulted",
        ),
    ] {
        bed.write("policies/mine.rego", text.replace("BLOCK", BLOCK));
        bed.lango(&["check"])
            .await
            .fails_with(&format!("mine.rego{cause}"));
    }
}

#[tokio::test]
async fn a_field_that_cannot_exist_is_found_under_any_name() {
    let bed = Bed::new();
    bed.write(
        "policies/lib.rego",
        "package lib\npayment := input.payment\n",
    );
    assert_refused(
        &bed,
        &[
            ("BLOCK input.paymnt", 2, "did you mean `payment`?"),
            (
                "BLOCK not input[\"payment\"][\"payeee\"]",
                2,
                "did you mean `payee`?",
            ),
            (
                "import input.payment as p\nBLOCK p.amount > 1",
                3,
                "did you mean `amount_minor`?",
            ),
            (
                "import input.tool\nBLOCK tool.nmae",
                3,
                "did you mean `name`?",
            ),
            (
                "BLOCK {\np := input.payment\nq = p\nq.amont\n}",
                5,
                "has no `amont`",
            ),
            (
                "figures := input.profile.limits[input.payment.currency]\nBLOCK figures.per_payment > 1",
                3,
                "`per_payment_minor`",
            ),
            (
                "import data.lib\nBLOCK lib.payment.payer",
                3,
                "has no `payer`",
            ),
            (
                "BLOCK object.get(input, [\"history\", \"repeat\"], 0) > 1",
                2,
                "did you mean `repeats`?",
            ),
            (
                "BLOCK object.get(input, \"mandate\", {}).total",
                2,
                "did you mean `total_minor`?",
            ),
            (
                "BLOCK { every l in input.profile.limits { l.ceiling } }",
                2,
                "has no `ceiling`",
            ),
            (
                "BLOCK count([1 | input.agent.name]) > 0",
                2,
                "`input.agent` has no `name`",
            ),
            (
                "BLOCK input.agent.scopes[\"payments:execute\"]",
                2,
                "nor any other named member",
            ),
            (
                "block contains {\"code\": \"X\", \"message\": input.tool.title}",
                2,
                "has no `title`",
            ),
            (
                "BLOCK input.tool.effect == \"payout\"",
                2,
                "did you mean `pay`?",
            ),
            (
                "BLOCK \"outgoing\" != input.payment.direction",
                2,
                "only out, in",
            ),
            (
                "moving := {\"pay\", \"colect\"}\nBLOCK input.tool.effect in moving",
                3,
                "did you mean `collect`?",
            ),
            (
                "BLOCK input.payment.amount_minor > \"100\"",
                2,
                "of type integer",
            ),
            ("BLOCK input.payment.currency == \"kes\"", 2, "in capitals"),
            ("BLOCK input.payment.payee == \"0712345678\"", 2, "E.164"),
            (
                "BLOCK input.payment.payee in {\"+254722000111\", \"0712345678\"}",
                2,
                "never \"0712345678\"",
            ),
            (
                "BLOCK input.payment.payee == \"+2540712345678\"",
                2,
                "E.164",
            ),
            (
                "BLOCK input.payment.payee == \"shortcode:400200/inv\"",
                2,
                "kind:ACCOUNT",
            ),
            (
                "BLOCK input.payment.currency in {\"KES\", \"KSH\"}",
                2,
                "never \"KSH\"",
            ),
            (
                "BLOCK input.payment.amount_minor in {100, \"200\"}",
                2,
                "of type integer",
            ),
            (
                "BLOCK input.payment.payee == \"till:5123456\"",
                2,
                "no manifest pays",
            ),
            (
                "BLOCK object.get(input.payment, \"currency\", \"\") == \"kes\"",
                2,
                "in capitals",
            ),
            (
                "large(p) if p.amount > 1\nBLOCK large(input.payment)",
                2,
                "did you mean `amount_minor`?",
            ),
            (
                "odd(p) if p.amount_minor > 1\nodd(p) if p.payer\nBLOCK odd(input.payment)",
                3,
                "has no `payer`",
            ),
            (
                "is(a, b) if a == b\nBLOCK is(input.tool.effect, \"payout\")",
                2,
                "did you mean `pay`?",
            ),
            (
                "same(x) := x\nBLOCK same(input.payment).payer",
                3,
                "has no `payer`",
            ),
            (
                "caps := {\"0711000002\": 5}\nBLOCK caps[input.payment.payee] < 9",
                3,
                "never \"0711000002\"",
            ),
            (
                "BLOCK { some c in [\"KES\", \"ugx\"]; c == input.payment.currency }",
                2,
                "never \"ugx\"",
            ),
            (
                "BLOCK input.profile.limits.kes.per_payment_minor > 1",
                2,
                "has no `kes`",
            ),
        ],
    );
}

#[tokio::test]
async fn a_rule_that_reads_data_which_is_not_there_does_not_load() {
    let bed = Bed::new();
    bed.write(
        "policies/caps.json",
        r#"{"caps": {"payroll": 5, "a.b": {"c": 1}}}"#,
    );
    bed.write(
        "policies/lib.rego",
        "package lib.helpers\ncap := data.caps.payroll\n",
    );
    bed.write(
        "policies/lib_test.rego",
        "package lib.helpers\nonly_in_tests := true\n",
    );
    assert_refused(
        &bed,
        &[
            (
                "BLOCK input.payment.payee in data.sanctions",
                2,
                "`data` has no `sanctions`",
            ),
            (
                "BLOCK input.payment.payee in data.blocked_payee",
                2,
                "did you mean `blocked_payees`?",
            ),
            (
                "import data.lib.helprs\nBLOCK helprs.cap",
                2,
                "did you mean `helpers`?",
            ),
            (
                "import data.lango.rules.limits\nBLOCK limits.figure.x",
                3,
                "did you mean `figures`?",
            ),
            (
                "BLOCK data.lib.helpers.only_in_tests",
                2,
                "has no `only_in_tests`",
            ),
            (
                "caps := data.caps\nBLOCK caps.payrol > 1",
                3,
                "`data.caps` has no `payrol`; did you mean `payroll`?",
            ),
            (
                "BLOCK object.get(data.cap, \"payroll\", 0) > 1",
                2,
                "did you mean `caps`?",
            ),
        ],
    );
    bed.write("policies/old.rego", "package old\ndeny contains 1\n");
    let valid = r#"BLOCK { data.lib.helpers.cap > data.caps["a.b"].c; data.caps[input.agent.id] }
BLOCK { data.allowed_payees["+254712345678"]; data.lango.rules.limits.figures }
BLOCK object.get(data.caps, ["sanctions", "names"], []) != []
# Used by its name alone.
BLOCK object.get(data.old, "deny", []) == []
caps := data.caps
BLOCK caps.payroll > 1"#;
    assert_eq!(refusal(&bed, valid), None);
}

#[tokio::test]
async fn a_misnamed_decision_is_not_excused_by_a_word_that_stands_elsewhere() {
    let bed = Bed::new();
    let finding = r#"{"code": "X", "message": "m"}"#;
    for (name, text) in [
        (
            "blocked_payees",
            format!("blocked_payees contains {finding} if input.payment"),
        ),
        (
            "deny",
            format!("deny contains {finding} if input.agent.id == \"deny\""),
        ),
        (
            "escalates",
            format!("escalates[{finding}] if input.payment\nBLOCK input.mandate"),
        ),
    ] {
        assert_refused(
            &bed,
            &[(&text, 2, &format!("nothing uses the rule `{name}`"))],
        );
    }
    bed.write("policies/blocked_payees", "0712345678\n");
    assert!(refusal(&bed, "").unwrap().contains("tables from .csv"));
}

#[tokio::test]
async fn a_malformed_finding_does_not_load() {
    assert_refused(
        &Bed::new(),
        &[
            (
                "block contains \"too much\" if input.payment",
                2,
                "a finding is an object",
            ),
            (
                "block contains text if {\ntext := sprintf(\"%v\", [input.now])\n}",
                3,
                "a finding is an object",
            ),
            ("block contains {\"code\": \"X\"}", 2, "needs a `message`"),
            (
                "block contains {\"code\": \"\", \"message\": \"m\"}",
                2,
                "not empty",
            ),
            (
                "block contains it if {\nit := {\"code\": \"X\", \"mesage\": \"m\"}\n}",
                3,
                "did you mean `message`?",
            ),
            (
                "escalate contains {\"code\": \"X\", \"message\": \"m\", \"approvals\": 10}",
                2,
                "1 to 9",
            ),
        ],
    );
}

#[tokio::test]
async fn valid_rules_load_however_they_reuse_names() {
    let valid = r#"import rego.v1
import input.tool
p := input.payment
either := input.payment if input.payment
either := input.mandate if not input.payment
fallback := input.payment if input.payment.direction == "in" else := {"other": 1}
label(p) := p.label
BLOCK { some q in [{"x": 1}]; q.x == 1; label(q) }
BLOCK { p := {"y": 1}; p.y == 2 }
BLOCK { [p, _] := [{"z": 1}, 2]; p.z == 2 }
BLOCK { every p in input.arguments.items { p.price > 1 } }
BLOCK { count({p | p := input.arguments.items[_]; p.sku}) > 1; p.payee }
BLOCK { either.total_minor > 1; fallback.other }
BLOCK object.get(input, "payment", {"none": true}).none
BLOCK object.get(input, ["escrow", "step"], "none") == "none"
BLOCK { some field in ["payment", "escrow"]; input[field].step }
BLOCK { input.agent.claims.org.unit == 7; input.profile.id_formats.nin; input.input_responses.form.action }
BLOCK { input.payment != null; tool.rail != ""; tool.remote == false; input.payment.amount_minor > 1.5 }
BLOCK { input.payment.payee in {"+254712345678", "shortcode:7/A-1"}; input.agent.scopes[0] == "x"; tool.effect > "a" }
BLOCK { input.profile.limits.KES.per_payment_minor > 1; input.history.twin.state == "unknown" }
escalate contains {"code": code, "message": concat(" ", ["a"]), "approvals": n} if { code := upper(tool.name); n := 1 + 1 }
escalate contains object.union({"code": "X"}, {"message": "m"})"#;
    assert_eq!(refusal(&Bed::new(), valid), None);
}

#[tokio::test]
async fn arguments_are_checked_once_their_tools_are_pinned() {
    let mut bed = Bed::new();
    let of_wire = "BLOCK {\ninput.arguments.amount > 1\ninput.tool.name == \"wire\"\n}";
    assert_eq!(refusal(&bed, of_wire), None);
    refusal(&bed, "");
    bed.start().await;
    bed.stop().await;
    assert_refused(
        &bed,
        &[
            (
                of_wire,
                3,
                "for the tool wire, `input.arguments` has no `amount`",
            ),
            (
                "args := input.arguments\nBLOCK { input.tool.name in {\"pay\", \"wire\"}; args.memo }",
                3,
                "has no `memo`",
            ),
            (
                "BLOCK { input.tool.upstream == \"bank\"; input.arguments.memo }",
                2,
                "has no `memo`",
            ),
            (
                "BLOCK { input.tool.name == \"pay\"; input.arguments.amount > \"100\" }",
                2,
                "decides nothing",
            ),
            (
                "BLOCK input.arguments.amout > 1",
                2,
                "did you mean `amount`?",
            ),
            (
                "BLOCK input.tool.name == \"bank_pay\"",
                2,
                "did you mean `pay`?",
            ),
            (
                "BLOCK input.tool.name == \"Wire\"",
                2,
                "did you mean `wire`?",
            ),
            (
                "BLOCK input.tool.upstream == \"treasury\"",
                2,
                "there is no upstream `treasury`",
            ),
            (
                "large(arguments) if arguments.amout > 1\nBLOCK large(input.arguments)",
                2,
                "did you mean `amount`?",
            ),
        ],
    );

    let for_other_tools = r#"BLOCK { input.tool.name == "payout"; input.arguments.amout }
BLOCK { input.tool.name != "pay"; input.arguments.cents }
BLOCK { not input.tool.name == "pay"; input.arguments.cents }
BLOCK { input.tool.name == "resources/read"; input.arguments.uri }
BLOCK input.arguments.iban"#;
    assert_eq!(refusal(&bed, for_other_tools), None);
    let warnings = bed.lango(&["check", "--json"]).await.json()["warnings"].clone();
    let [tool, argument] = [0, 1].map(|index| warnings[index].as_str().unwrap());
    assert!(
        tool.contains("mine.rego:2: there is no tool `payout`"),
        "{warnings}"
    );
    assert!(
        argument.contains("mine.rego:6: ")
            && argument.contains("`iban`")
            && warnings[2] == json!(null),
        "{warnings}"
    );

    // Without a manifest, a tool takes whatever its own schema does not rule out.
    bed.setup.bank = String::new();
    assert_eq!(refusal(&bed, of_wire), None);
}

#[tokio::test]
async fn a_key_or_value_of_a_data_file_that_can_never_match_does_not_load() {
    let mut bed = Bed::new();
    let over_cap = "BLOCK input.payment.amount_minor > data.caps[input.payment.payee]";
    let local = "never \"0711000002\"";
    for (caps, text, cause) in [
        (json!({ "0711000002": 500 }), over_cap, local),
        (
            json!({ "+254711000002": "500" }),
            over_cap,
            "decides nothing",
        ),
        (
            json!({ "0711000002": 500 }),
            "BLOCK object.get(data.caps, input.payment.payee, 0) > 1",
            local,
        ),
        (
            json!({ "0711000002": 500 }),
            "BLOCK { some who, _ in data.caps; who == input.payment.payee }",
            local,
        ),
        (
            json!({ "a": { "0711000002": 5 } }),
            "BLOCK data.caps[input.agent.id][input.payment.payee]",
            local,
        ),
        (
            json!(["0711000002"]),
            "BLOCK input.payment.payee in data.caps",
            local,
        ),
        (
            json!([{ "to": "0711000002" }]),
            "BLOCK { some row in data.caps; row.to == input.payment.payee }",
            local,
        ),
        (
            json!(["+254711000002"]),
            "BLOCK data.caps[input.payment.payee]",
            "decides nothing",
        ),
        (
            json!({ "+254711000002": 5 }),
            "BLOCK input.payment.payee in data.caps",
            "decides nothing",
        ),
        (
            json!({ "kes": 500 }),
            "BLOCK data.caps[input.payment.currency]",
            "never \"kes\"",
        ),
    ] {
        bed.write("policies/caps.json", json!({ "caps": caps }).to_string());
        assert_refused(&bed, &[(text, 2, cause), (text, 2, "caps.json")]);
    }

    let data = json!({
        "caps": { "+254712000001": 500, "default": 900 },
        "watched": [{ "value": "night-bot" }, { "value": "+254712000009" }],
        "vips": ["+254712000008"],
    });
    bed.write("policies/caps.json", data.to_string());
    let valid = r#"BLOCK input.payment.amount_minor > object.get(data.caps, input.payment.payee, data.caps["default"])
BLOCK data.watched[_].value == input.agent.id
BLOCK data.watched[_].value == input.payment.payee
has(list, payee) if list[payee]
has(list, payee) if payee in list
BLOCK has(data.vips, input.payment.payee)
size(terms) := terms.amount_minor
size(terms) := terms.total_minor
BLOCK size(input.payment) > size(input.mandate)"#;
    assert_eq!(refusal(&bed, valid), None);
    bed.start().await;
    let agent = bed.mandated("agent").await;
    assert_eq!(agent.pay("capped", 6, 1).await.codes(), ["X"]);
    assert_eq!(
        (
            agent.pay("other", 6, 2).await.state(),
            bed.bank.executions()
        ),
        ("succeeded", 1)
    );
}

#[tokio::test]
async fn a_rule_that_is_never_evaluated_or_switches_others_off_does_not_load() {
    let bed = Bed::new();
    bed.write_config();
    bed.write("policies/blocked_payees.csv", "0712000001");
    for (name, text, cause) in [
        (
            "a.rego",
            "package payments\nrefuse if input.payment",
            "a.rego:1: no rule uses the package `payments`",
        ),
        (
            "a.rego",
            "package lango.rules.a\nBLOCK false\nblok if input.payment",
            "a.rego:3: nothing uses the rule",
        ),
        (
            "card_test.rego",
            "package lango.rules.cards\ndeny contains 1",
            "card_test.rego:2: nothing uses the rule",
        ),
        (
            "a.rego",
            "package lango.rules.limits\nBLOCK false",
            "a.rego:1: this package has the name of a shipped",
        ),
        (
            "a.rego",
            "package lango.rules.payees",
            "blocked_payees.csv: no rule reads `data.blocked_payees`",
        ),
    ] {
        let path = bed.write(&format!("policies/{name}"), text.replace("BLOCK", BLOCK));
        bed.lango(&["check"]).await.fails_with(cause);
        std::fs::remove_file(path).unwrap();
    }
    bed.write(
        "policies/limits.rego",
        include_str!("../../../policies/lango/rules/limits/limits.rego"),
    );
    bed.write(
        "policies/lib.rego",
        "package lib.money\nis_large(payment) if payment.amount_minor > 1",
    );
    for call in [
        "BLOCK data.lib.money.is_large(input.payment)",
        "import data.lib\nBLOCK lib.money.is_large(input.payment)",
    ] {
        assert_eq!(refusal(&bed, call), None);
    }
}

#[tokio::test]
async fn a_cap_that_is_written_as_text_does_not_load_however_the_amount_is_computed() {
    let bed = Bed::new();
    let day = "input.history.agent_today_minor + input.payment.amount_minor";
    let rules = [
        "BLOCK input.payment.amount_minor > data.caps[input.agent.id]".to_owned(),
        format!("BLOCK {day} > data.caps[input.agent.id]"),
        format!("BLOCK {{ spent := {day}; data.caps.ops <= spent }}"),
        format!("spent := {day}\nBLOCK spent > object.get(data.caps, input.agent.id, 0)"),
        "over(a, b) if a > b\nBLOCK over(count(input.arguments), data.caps.ops)".to_owned(),
        "BLOCK to_number(input.arguments.amount) > data.caps.ops".to_owned(),
    ];
    for rule in &rules {
        bed.write("policies/data.yaml", "caps:\n  ops: 1000\n");
        assert_eq!(refusal(&bed, rule), None, "{rule}");
        for text in ["\"1000\"", "1,000", "\"\""] {
            bed.write("policies/data.yaml", format!("caps:\n  ops: {text}\n"));
            let refusal = refusal(&bed, rule).unwrap_or_else(|| panic!("{text} loads in {rule}"));
            assert!(
                refusal.contains("decides nothing") && refusal.contains("data.yaml"),
                "{refusal}"
            );
        }
    }
}

#[tokio::test]
async fn a_function_with_definitions_in_two_files_does_not_load() {
    let bed = Bed::new();
    let rule = "BLOCK risky(input.payment)\nrisky(p) if p.amount_minor > 5000";
    let another = "risky(p) if p.direction == \"out\"";
    assert_eq!(refusal(&bed, &format!("{rule}\n{another}")), None);
    bed.write(
        "policies/a.rego",
        format!("package lango.rules.mine\n{another}"),
    );
    assert_refused(&bed, &[(rule, 3, "put all of its definitions in one file")]);
}
