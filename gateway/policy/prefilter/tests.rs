//! Holds the prefilter to the plain interpreter.

use std::time::{Duration, Instant};

use proptest::collection::vec;
use proptest::prelude::Strategy;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use regorus::{Engine, Value};
use serde_json::json;

use super::Prefilter;
use crate::base::source::Source;
use crate::policy::interpreter::{Interpreter, TIME_LIMIT};
use crate::policy::module::Module;
use crate::policy::{builtins, guards};

const DATA: &str = r#"{
    "caps": {"a": 5, "7": 1}, "words": ["casino", "loan"], "mixed": [false, "x", 0], "none": [],
    "agent_caps_minor": {"a": 5000000}, "banned_words": ["casino"], "suspended_clients": ["old"]
}"#;

/// Each name with its definitions. A package gets those that it mentions, last first.
const HELPERS: [(&str, &str); 26] = [
    ("is_pay", r#"is_pay if input.tool.effect == "pay""#),
    ("limit", "limit := 5"),
    ("disabled", "disabled := false"),
    ("tools", r#"tools := {"pay", "refund"}"#),
    ("table", r#"table := {"a": {"cap": 3}}"#),
    ("given", "given := input.arguments.x"),
    (
        "large",
        "default large := false\nlarge if { is_pay; input.payment.amount_minor > limit }",
    ),
    (
        "either",
        "either if is_pay\neither if lower(input.arguments.x) == \"a\"",
    ),
    (
        "listed",
        "listed if { some item in input.arguments.list; item + 1 > 2 }",
    ),
    (
        "clash",
        "clash := 1 if input.arguments.x\nclash := 2 if input.payment",
    ),
    (
        "tier",
        "tier := 1 if input.payment else := 1 / input.arguments.y",
    ),
    (
        "lenient",
        "default lenient := true\nlenient := false if input.payment",
    ),
    ("double", "double(n) := n * 2"),
    ("upper", "upper(text) := 1 / 0 if text"),
    ("imported", ""),
    ("walk", "walk(n) if n == 7"),
    (
        "found",
        "found(key, place) if place[key]\nfound(key, place) if { is_array(place); key in place }",
    ),
    (
        "known",
        r#"known(word) if found(word, data.words)
known(word) if found(split(word, "a")[0], data.caps)"#,
    ),
    (
        "above",
        "above(n, _) if { some item in input.arguments.list; item > 6 / n }",
    ),
    ("shadowing", "shadowing(limit) if limit > 1"),
    ("matching", "matching(n, n) if true\nmatching(7, m) if m"),
    ("rebinding", "rebinding(n) if { n > 1; some n in [0] }"),
    (
        "fallback",
        "default fallback(_) := true\nfallback(n) if n > 1",
    ),
    ("abs", "abs(n) if n == 7"),
    (
        "chosen",
        r#"default chosen := ["a"]
chosen := input.arguments.x"#,
    ),
    (
        "twice",
        "twice := input.arguments.x\ntwice := input.arguments.y",
    ),
];

/// Statements without variables. Many error on some inputs.
const TESTS: [&str; 77] = [
    "walk(input.arguments.y)",
    "found(input.arguments.x, data.caps)",
    "found(input.arguments.x, input.arguments.list)",
    "found(input.arguments.y, input.arguments.list)",
    "not found(input.arguments.x, input.arguments.y)",
    "not found(input.arguments.x, tools)",
    "known(input.arguments.x)",
    "not known(input.arguments.x)",
    "above(input.arguments.y, input.arguments.x)",
    "shadowing(input.arguments.y)",
    "matching(input.arguments.x, input.arguments.y)",
    "rebinding(input.arguments.y)",
    "fallback(input.arguments.y)",
    "not chosen",
    r#""a" in chosen"#,
    "twice == 7",
    "input.arguments.list[0] == 1",
    "not input.arguments.list[1.5]",
    "data.caps[7] == 1",
    r#"trim_left(input.arguments.x, "c") == "asino""#,
    r#"base64.decode(input.arguments.x) == "a""#,
    r#"glob.match("c*", [], input.arguments.x)"#,
    "count(numbers.range(0, input.arguments.y)) > 1",
    "count(array.flatten(input.arguments.list)) > 1",
    r#"is_pay with input.tool.effect as "pay""#,
    "not given > 5 with input.arguments.x as input.arguments.y",
    r#"data.caps.a == 7 with data.caps as {"a": input.arguments.y}"#,
    "input.payment",
    "not input.payment",
    "input.payment.amount_minor > 5",
    "not input.payment.amount_minor > 5",
    "input.payment.amount_minor > data.caps[input.agent.id]",
    r#"input.tool.name == "pay""#,
    r#"input["tool"].name != "pay""#,
    r#"input.tool.name = "status""#,
    r#"input.tool.effect in {"pay", "write"}"#,
    "input.tool.name in tools",
    "not input.arguments.x in data.words",
    "input.arguments.x in data.caps",
    "input.arguments.x in input.arguments.list",
    "input.arguments.x",
    "not input.arguments.x",
    "input.arguments.x < input.arguments.y",
    "input.arguments.x + input.payment.amount_minor > 7",
    "input.arguments.x - input.arguments.y == 0",
    "10 / input.arguments.y > 1",
    "input.arguments.x % input.arguments.y == 0",
    "data.caps[input.arguments.x]",
    "tools[input.arguments.x]",
    "table[input.agent.id].cap > input.arguments.y",
    r#"lower(input.arguments.x) == "a""#,
    r#"upper(input.arguments.x) == "A""#,
    r#"lower(input.arguments.x, "a")"#,
    "input.payment.amount_minor > count(input.arguments.x)",
    "is_array([input.payment, abs(input.arguments.x)])",
    "to_number(input.arguments.x) > 1",
    r#"not startswith(input.arguments.x, "a")"#,
    r#"regex.match(`^\d+$`, object.get(input.arguments, "x", ""))"#,
    r#"regex.match(input.arguments.x, "a")"#,
    "is_pay",
    "not is_pay",
    "disabled",
    "given",
    "given == null",
    "large",
    "large == false",
    "either",
    "not listed",
    "listed",
    "clash == 3",
    "tier == 2",
    "lenient",
    "double(input.arguments.x) > 4",
    "imported.amount_minor > 5",
    "data.library.risky",
    "input.arguments.list[_] == 1",
    "every item in input.arguments.list { item > 0 }",
];
/// `$` stands for the new variable, and `@` for the one before it.
const DECLARATIONS: [&str; 18] = [
    "$ := @",
    "[$, _] := [@, @]",
    "$ := @ + 1",
    "some $ in @",
    "$ := input.arguments.x",
    "$ := input.payment.amount_minor",
    "$ := lower(input.arguments.x)",
    "$ := 6 / input.arguments.y",
    "$ := [item | some item in input.arguments.list]",
    "[$, _] := input.arguments.list",
    r#"[$, _, _] := time.clock([input.arguments.y, "Africa/Nairobi"])"#,
    "some $ in input.arguments.list",
    "some $ in data.mixed",
    "some $ in data.none",
    "some $ in data.caps",
    "some $, _ in data.caps",
    "$ = input.arguments.y",
    "input.arguments.list[$]",
];
/// `$` stands for a declared variable.
const USES: [&str; 10] = [
    "known($)",
    "$",
    "not $",
    "$ > 5",
    "$ + 1 > 2",
    "$ == input.payment.amount_minor",
    "contains(input.arguments.x, $)",
    "data.caps[$]",
    "$.key",
    "not $ in data.words",
];

/// A body of up to five statements. The scheduler orders variables by name, so names vary.
fn bodies() -> impl Strategy<Value = String> {
    let statement = (
        0..5,
        select(&TESTS[..]),
        select(&DECLARATIONS[..]),
        select(&USES[..]),
        select(&["a", "m", "z", "limit"][..]),
    );
    vec(statement, 1..6).prop_map(|choices| {
        let mut declared = Vec::new();
        let mut lines = Vec::new();
        for (kind, test, declaration, usage, name) in choices {
            lines.push(match (kind, declared.last()) {
                (0 | 1, _) if !declared.contains(&name) => {
                    let previous = declared.last().copied().unwrap_or("input.arguments.y");
                    declared.push(name);
                    declaration.replace('$', name).replace('@', previous)
                }
                (0..=3, Some(name)) => usage.replace('$', name),
                _ => test.to_owned(),
            });
        }
        lines.join("\n")
    })
}

/// The rules of one package.
fn packages() -> impl Strategy<Value = String> {
    let rule = select(&["block", "block", "escalate", "waive_approval"][..]);
    let message = select(&[r#""m""#, r#""m""#, r#""m""#, "input.arguments.x"][..]);
    vec((rule, message, bodies()), 1..3).prop_map(|definitions| {
        let mut text = String::new();
        for (number, (rule, message, body)) in definitions.into_iter().enumerate() {
            let finding = format!(r#"{{"code": "C{number}", "message": {message}}}"#);
            text += &format!("{rule} contains {finding} if {{\n{body}\n}}\n");
        }
        for (name, definitions) in HELPERS.iter().rev() {
            if text.contains(name) {
                text += &format!("{definitions}\n");
            }
        }
        format!("import input.payment as imported\n{text}")
    })
}

fn inputs() -> impl Strategy<Value = Value> {
    // `None` is an absent member.
    let among = |values: serde_json::Value| {
        let values = values.as_array().unwrap().iter().cloned().map(Some);
        select(values.chain([None, None]).collect::<Vec<_>>())
    };
    let members = (
        among(json!([{"amount_minor": 1}, {"amount_minor": 6}])),
        among(json!([
            "a",
            "A",
            "casino",
            "pay",
            "12",
            "(",
            7,
            0,
            1.5,
            false,
            null,
            [1]
        ])),
        among(json!([0, 1, 7, "a"])),
        among(json!([[], [1, 2], [0, "a"], [{"key": false}], {"k": 3}, "text"])),
        select(&[("pay", "pay"), ("status", "read"), ("refund", "write")][..]),
        select(&["a", "b"][..]),
    );
    members.prop_map(|(payment, x, y, list, (name, effect), agent)| {
        let tool = json!({ "name": name, "effect": effect });
        let mut input = json!({ "agent": { "id": agent }, "tool": tool, "arguments": {} });
        if let Some(payment) = payment {
            input["payment"] = payment;
        }
        for (name, value) in [("x", x), ("y", y), ("list", list)] {
            if let Some(value) = value {
                input["arguments"][name] = value;
            }
        }
        input.into()
    })
}

/// Compiles modules with their guards but without the lints, which refuse many faulty rules.
fn compile(texts: &[String]) -> anyhow::Result<(Interpreter, Option<Prefilter>)> {
    let mut modules = Vec::new();
    for (number, text) in texts.iter().enumerate() {
        modules.push(Module::parse(Source {
            name: format!("{number}.rego"),
            text: text.clone(),
        })?);
    }
    guards::add(&mut modules)?;
    let mut engine = Engine::new();
    builtins::replace(&mut engine)?;
    engine.add_data(Value::from_json_str(DATA)?)?;
    let mut names = Vec::new();
    for module in &modules {
        module.add_to(&mut engine)?;
        names.extend(
            module
                .decision_rules()
                .map(|rule| (module.package.clone(), rule)),
        );
    }
    let plain = Interpreter::compile(engine.clone(), names.clone(), TIME_LIMIT)?;
    Ok((plain, Prefilter::compile(engine, &modules, &names)?))
}

impl Prefilter {
    pub fn candidate_packages(&self, input: &Value) -> Vec<String> {
        let rules = self.candidates(input, Instant::now() + Duration::from_secs(60));
        rules.iter().map(|rule| rule.package.clone()).collect()
    }
}

#[test]
fn generated_rules_give_the_same_findings_and_errors_as_in_the_plain_interpreter() {
    let mut runner = TestRunner::deterministic();
    let (policies, inputs) = (vec(packages(), 1..4), inputs());
    let (mut all_skipped, mut some_skipped, mut errors) = (0, 0, 0);
    for _ in 0..400 {
        let packages = policies.new_tree(&mut runner).unwrap().current();
        let mut texts = vec!["package library\nrisky if 1 / input.arguments.y > 0".to_owned()];
        for (number, rules) in packages.iter().enumerate() {
            texts.push(format!("package lango.rules.p{number}\n{rules}"));
        }
        // Some do not load, such as those that use a variable before declaring it.
        let Ok((plain, prefilter)) = compile(&texts) else {
            continue;
        };
        let prefilter = prefilter.unwrap();
        for _ in 0..20 {
            let input = inputs.new_tree(&mut runner).unwrap().current();
            let expected = plain.interpret(&input);
            errors += usize::from(expected.is_err());
            let Some(findings) = prefilter.findings(&input) else {
                continue;
            };
            assert_eq!(
                Ok(&findings),
                expected.as_ref().map_err(ToString::to_string),
                "{}\n{input}",
                texts.join("\n")
            );
            match prefilter.candidate_packages(&input).len() {
                0 => all_skipped += 1,
                count if count < prefilter.rules.len() && !findings.is_empty() => some_skipped += 1,
                _ => {}
            }
        }
    }
    assert!(
        all_skipped > 250 && some_skipped > 50 && errors > 250,
        "{all_skipped} {some_skipped} {errors}"
    );
}

fn blocking_if(package: &str, body: &str) -> String {
    let finding = r#"{"code": "C", "message": "m"}"#;
    format!("package lango.rules.{package}\nblock contains {finding} if {{ {body} }}")
}

#[test]
fn a_rule_is_not_skipped_when_a_later_statement_runs_first_and_errors() {
    let input = json!({ "arguments": { "x": 1, "y": 0 } }).into();
    for body in [
        "z := input.arguments.x; a := z; a > 5; 1 / input.arguments.y > 0",
        "z := input.arguments.x; a := [z]; a == [5]; 1 / input.arguments.y > 0",
    ] {
        let (plain, prefilter) = compile(&[blocking_if("p", body)]).unwrap();
        assert!(plain.interpret(&input).is_err(), "{body}");
        assert_eq!(prefilter.unwrap().findings(&input), None, "{body}");
    }
}

#[test]
fn packages_that_may_depend_on_each_other_are_not_filtered() {
    let is_filtered = |package, body| {
        let texts = [
            blocking_if("p", "input.payment"),
            blocking_if(package, body),
        ];
        compile(&texts).unwrap().1.is_some()
    };
    assert!(is_filtered("q", r#"input.arguments.data == "data""#));
    assert!(is_filtered("p.q", "data.caps.a"));
    assert!(!is_filtered("q", "count(data.lango.rules.p.block) == 0"));
    assert!(!is_filtered("q", r#"data["lango"].rules.p.block"#));
    assert!(!is_filtered("p.payment", "data.caps.a"));
}

#[test]
fn ordinary_calls_reach_the_interpreter_only_for_the_benchmark_rules_that_fire() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/benchmark/rules");
    let texts: Vec<String> = std::fs::read_dir(folder)
        .unwrap()
        .map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap())
        .collect();
    let (plain, prefilter) = compile(&texts).unwrap();
    let prefilter = prefilter.unwrap();
    let mut call = json!({
        "agent": { "id": "a", "client": "new" },
        "tool": { "name": "status", "effect": "read" },
        "arguments": { "reference": "R-1" },
        "profile": { "time_zone": "Africa/Nairobi" },
        "now": 0,
    });
    assert!(
        prefilter
            .candidate_packages(&call.clone().into())
            .is_empty()
    );

    call["tool"] = json!({ "name": "pay", "effect": "pay" });
    call["arguments"] = json!({ "note": "Invoice 1" });
    call["history"] = json!({ "payee_is_new": true, "payee_today_minor": 0 });
    call["payment"] = json!({
        "amount_minor": 100, "currency": "KES", "payee": "+254712345678", "direction": "out",
    });
    assert!(
        prefilter
            .candidate_packages(&call.clone().into())
            .is_empty()
    );

    call["arguments"]["note"] = json!("Invoice 1, Casino");
    let input = call.into();
    assert_eq!(
        prefilter.candidate_packages(&input),
        ["lango.rules.banned_purpose"]
    );
    assert_eq!(plain.interpret(&input).unwrap().len(), 1);
}
