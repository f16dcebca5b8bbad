//! Tables and YAML as data, and folders of the size that a platform team has.

use serde_json::json;

use crate::harness::{Bed, phone};
use crate::policy::decisions::rule;

const OVER_CAP: &str = "row := data.tables.supplier_caps[input.payment.payee]; row.active; \
                        input.payment.amount_minor > row.cap * 100";

fn workbook(rows: &[[&str; 3]]) -> Vec<u8> {
    let mut workbook = rust_xlsxwriter::Workbook::new();
    let sheet = workbook.add_worksheet();
    for (row, cells) in (0..).zip(rows) {
        for (column, cell) in (0..).zip(cells) {
            match cell.parse::<u16>() {
                Ok(number) => sheet.write(row, column, number),
                Err(_) => sheet.write(row, column, *cell),
            }
            .unwrap();
        }
    }
    workbook.save_to_buffer().unwrap()
}

#[tokio::test]
async fn a_table_binds_however_it_was_saved() {
    let rows = [
        ["Payee", "Cap", "Active"],
        ["0712 000 001", "50", "Yes"],
        ["0712000002", "50", "no"],
    ];
    let clean = rows.map(|row| row.join(",")).join("\n");
    let untidy = format!(
        "\u{feff}Caps for June;;\r\n;;\r\n{}\r\n\r\n",
        clean.replace(',', ";").replace('\n', "\r\n")
    );
    for (name, content) in [
        (
            "supplier_caps.csv",
            clean.replace("Yes", "Y").replace("no", "N").into_bytes(),
        ),
        ("supplier_caps.csv", clean.into_bytes()),
        ("Supplier caps.CSV", untidy.into_bytes()),
        ("supplier-caps.xlsx", workbook(&rows)),
    ] {
        let bed = Bed::with(|bed| {
            bed.write(&format!("policies/tables/{name}"), content);
            bed.write("policies/cap.rego", rule("cap", "block", OVER_CAP));
        })
        .await;
        let agent = bed.mandated("agent").await;
        assert_eq!(agent.pay("a", 51, 1).await.codes(), ["CAP"], "{name}");
        agent.pay("b", 50, 1).await;
        agent.pay("c", 51, 2).await;
        assert_eq!(bed.bank.executions(), 2, "{name}");
    }
}

#[tokio::test]
async fn a_table_that_would_not_bind_is_refused_with_its_row() {
    let bed = Bed::new();
    bed.write_config();
    let good = "payee,cap,active\n0712000001,50,yes\n";
    let with = |row: &str| format!("{good}{row}");
    for (table, body, cause) in [
        (
            with("0712000002,\"5,000\",yes"),
            OVER_CAP,
            "caps.csv:3: the column `cap` holds plain numbers",
        ),
        (
            good.replace("50", "KES 50"),
            OVER_CAP,
            "caps.csv:2: the column `cap` holds plain numbers",
        ),
        (good.replace("50", "KES50"), OVER_CAP, "holds plain numbers"),
        (good.replace("50", "50/="), OVER_CAP, "holds plain numbers"),
        (with("0712000002,5,000,yes"), OVER_CAP, "caps.csv:3:"),
        (
            with("0712000002,5,paused"),
            OVER_CAP,
            "caps.csv:3: the column `active` holds the words",
        ),
        (
            with("+254712000001,60,yes"),
            OVER_CAP,
            "caps.csv:3: an earlier row also starts with",
        ),
        (
            with("2.54712E+11,60,yes"),
            OVER_CAP,
            "caps.csv:3: the spreadsheet rounded",
        ),
        (
            with(",60,yes"),
            OVER_CAP,
            "caps.csv:3: this row has no `payee`",
        ),
        ("0712000001,50,yes".to_owned(), OVER_CAP, "is no heading"),
        (String::new(), OVER_CAP, "it is empty"),
        (
            "hr-bot\nops-bot".to_owned(),
            "data.tables.supplier_caps[input.agent.id]",
            "first row must hold the headings",
        ),
        (
            good.replace("payee", "phone"),
            OVER_CAP,
            "is never \"0712000001\"",
        ),
        (
            good.replace("cap", "limit"),
            OVER_CAP,
            "cap.rego:2: `data.tables.supplier_caps[_]` has no `cap`",
        ),
        (
            good.to_owned(),
            "input.payment.payee in data.tables.supplier_caps",
            "to find a row by its first cell",
        ),
        (
            good.to_owned(),
            "input.payment.payee",
            "no rule reads `data.tables.supplier_caps`",
        ),
    ] {
        bed.write("policies/tables/supplier_caps.csv", table);
        bed.write("policies/cap.rego", rule("cap", "block", body));
        bed.lango(&["check"]).await.fails_with(cause);
    }
}

#[tokio::test]
async fn a_payee_list_is_never_taken_for_a_table() {
    let mut bed = Bed::new();
    bed.write_config();
    bed.write("policies/tables/agents.csv", "agent\nnobody");
    bed.write(
        "policies/any.rego",
        rule("any", "block", "data.tables[_][input.agent.id]"),
    );
    for (name, cause) in [
        (
            "blocked_payes.csv",
            "a sheet's name must start with blocked_payees",
        ),
        (
            "tables/Bloked payees 2026.csv",
            "nearly that of the payee list blocked_payees",
        ),
    ] {
        let path = bed.write(&format!("policies/{name}"), "payee\n0712000001");
        bed.lango(&["check"]).await.fails_with(cause);
        std::fs::remove_file(path).unwrap();
    }
    bed.write("policies/tables/blocked_payees.csv", "payee\n0712000001");
    bed.write(
        "policies/blocked_payees.xlsx",
        workbook(&[["Payee", "", ""], ["0712000002", "", ""]]),
    );
    bed.write(
        "policies/payees.yaml",
        "blocked_payees:\r\n  - '0712000003'\r\n",
    );
    bed.start().await;
    let agent = bed.mandated("agent").await;
    for payee in 1..=3 {
        assert_eq!(agent.pay("a", 10, payee).await.codes(), ["PAYEE_BLOCKED"]);
    }
    assert_eq!(bed.bank.executions(), 0);
}

#[tokio::test]
async fn yaml_that_could_be_read_in_two_ways_is_refused() {
    let bed = Bed::new();
    bed.write_config();
    bed.write(
        "policies/open.rego",
        rule("open", "waive_approval", "data.open"),
    );
    for (text, cause) in [
        (
            "# Closed for now.\nopen: off",
            "data.yaml:2: tools differ on what `off` means",
        ),
        (
            "open: [0712000001]",
            "data.yaml:1: tools differ on what `0712000001` means",
        ),
        (
            "open: true\nblocked_payees:\n- +254712000001",
            "data.yaml:3: put each payee",
        ),
        (
            "open: true\nblocked_payee: []",
            "data.yaml:2: unknown list `blocked_payee`",
        ),
        ("open: true\nopen: false", "data.yaml:2:"),
        ("open: true\n---\nopen: false", "holds one mapping"),
        ("", "holds one mapping"),
    ] {
        bed.write("policies/data.yaml", text);
        bed.lango(&["check"]).await.fails_with(cause);
    }
}

#[tokio::test]
async fn very_many_and_very_long_rules_load_and_bind() {
    let bed = Bed::with(|bed| {
        for number in 1..=300 {
            let body = format!("input.payment.amount_minor == {number}00");
            bed.write(
                &format!("policies/r{number}.rego"),
                rule(&format!("r{number}"), "block", &body),
            );
        }
        let payees = json!(Vec::from_iter((100..700).map(phone)));
        let listed = format!("input.payment.payee in {payees}");
        bed.write("policies/listed.rego", rule("listed", "block", &listed));
        let steps = String::from_iter((1..300).map(|n| format!("v{n} := {n}\n")));
        let body = format!("input.payment.amount_minor == 40000\n{steps} v299 == 299");
        bed.write("policies/long.rego", rule("long", "block", &body));
    })
    .await;
    let agent = bed.mandated("agent").await;
    for (amount, payee, code) in [
        (1, 1, "R1"),
        (300, 1, "R300"),
        (301, 699, "LISTED"),
        (400, 1, "LONG"),
    ] {
        assert_eq!(agent.pay("a", amount, payee).await.codes(), [code]);
    }
    assert_eq!(agent.pay("a", 301, 1).await.state(), "succeeded");
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn an_argument_that_would_take_minutes_to_evaluate_blocks_at_once() {
    let bodies = [
        "to_number(input.arguments.note) == 0",
        "units.parse(input.arguments.note) == 0",
        "json.unmarshal(input.arguments.note) == 0",
        "count(numbers.range(0, count(input.arguments.note) * 100000000000)) == 0",
        "bits.lsh(1, count(input.arguments.note) * 100000000) == 0",
        "count(net.cidr_expand(\"fd00::/8\")) == 0",
        "all := numbers.range(0, 30); count(graph.reachable_paths({n: all | some n in all}, [0])) == 0",
    ];
    let bed = Bed::new();
    bed.write_config();
    let noted = r#"{"arguments": {"note": "1e999999999"}}"#;
    let cases = bodies.map(|body| (body, noted));
    for (body, input) in cases.into_iter().chain([(
        "input.arguments.note",
        r#"{"arguments": {"n": 1e999999999}}"#,
    )]) {
        bed.write("policies/costly.rego", rule("costly", "block", body));
        bed.write("input.json", input);
        let explained = bed.lango(&["policy", "eval", "input.json"]).await.ok();
        assert!(
            explained.contains("a number or a result is too large"),
            "{body}: {explained}"
        );
    }
}
