//! Prints where two policies differ, for `lango policy replay` and `lango policy shadow`.

use crate::cli::output::{or_dash, table};
use crate::evidence::comparison::Differences;

/// 1 is any failure, and 2 a wrong command line.
const EXIT_CHANGED: i32 = 3;
pub const EXIT_CODES: &str =
    "Exits with 0 if no decision would change, 3 if any would, and 1 if it could not tell.";

pub fn exit_if_changed(differences: &Differences) {
    if differences.changed.calls > 0 {
        std::process::exit(EXIT_CHANGED);
    }
}

/// Each part starts with an empty line.
pub fn render(differences: &Differences) -> String {
    let Differences {
        changed,
        findings_only,
        ..
    } = differences;
    let mut text = String::new();
    if !differences.by_rule.is_empty() {
        let by_rule = differences.by_rule.iter().map(|row| {
            [
                row.rule(),
                row.code(),
                row.firing.to_string(),
                row.sum.calls.to_string(),
                or_dash(row.sum.money()),
                or_dash(row.sum.examples.first()),
            ]
        });
        let headings = ["RULE", "CODE", "FIRING", "CALLS", "MONEY", "EXAMPLE"];
        text += &format!("\n{}\n", table(headings, by_rule, ""));
    }
    if *findings_only > 0 {
        text += &format!(
            "\nCalls that would keep their decision, with other findings: {findings_only}.\n"
        );
    }
    if changed.calls == 0 {
        return format!("{text}\nNo decision would change.");
    }
    let by_decision = differences.by_decision.iter().map(|row| {
        [
            row.from.to_string(),
            row.to.to_string(),
            row.sum.calls.to_string(),
            or_dash(row.sum.money()),
        ]
    });
    let total = [
        String::from("total"),
        String::new(),
        changed.calls.to_string(),
        or_dash(changed.money()),
    ];
    let headings = ["DECISION", "WOULD BE", "CALLS", "MONEY"];
    format!(
        "{text}\n{}",
        table(headings, by_decision.chain([total]), "")
    )
}
