//! The log as CSV, for reading in a spreadsheet.

use std::io::Write;

use serde_json::Value;

use super::{Log, VerificationError, Verified};
use crate::ledger::audit::Record;

/// Each column's name, and the JSON pointer to its value in a record's body.
const BODY_COLUMNS: [(&str, &str); 15] = [
    ("at", "/at"),
    ("event", "/event"),
    ("actor", "/actor"),
    ("call", "/call/id"),
    ("agent", "/call/agent"),
    ("run", "/call/run"),
    ("upstream", "/call/upstream"),
    ("tool", "/call/tool"),
    ("effect", "/call/effect"),
    ("decision", "/decision"),
    ("state", "/state"),
    ("codes", "/codes"),
    ("policy_revision", "/policy_revision"),
    ("detail", "/detail"),
    ("amount", "/call/amount"),
];

#[derive(Default, serde::Deserialize)]
struct Personal {
    #[serde(default)]
    payee: String,
    run: Option<String>,
    tool: Option<String>,
}

impl Log {
    /// Writes every record, and returns the result of verifying the log.
    pub fn export_csv(
        &self,
        mut out: impl Write,
    ) -> anyhow::Result<Result<Verified, VerificationError>> {
        // Without a byte order mark, Excel reads the file in the system code page.
        out.write_all("\u{feff}".as_bytes())?;
        let mut sheet = csv::Writer::from_writer(out);
        let names = BODY_COLUMNS.map(|(name, _)| name);
        sheet.write_record([&["seq"][..], &names, &["currency", "payee", "hash"]].concat())?;
        let verdict = self.inspect(|record| {
            anyhow::Ok(sheet.write_record(row(record)?.iter().map(|cell| escape_formulas(cell)))?)
        })?;
        sheet.flush()?;
        Ok(verdict)
    }
}

fn row(record: Record) -> serde_json::Result<Vec<String>> {
    let mut body: Value = serde_json::from_str(record.body.get())?;
    let personal = record
        .personal
        .and_then(|personal| serde_json::from_str::<Personal>(personal.get()).ok())
        .unwrap_or_default();
    for (pointer, as_written) in [("/call/run", personal.run), ("/call/tool", personal.tool)] {
        if let (Some(pseudonym), Some(as_written)) = (body.pointer_mut(pointer), as_written) {
            *pseudonym = as_written.into();
        }
    }
    let mut cells = vec![record.seq.to_string()];
    cells.extend(
        BODY_COLUMNS.map(|(_, pointer)| body.pointer(pointer).map(text).unwrap_or_default()),
    );
    // Split the amount from its currency, so that a spreadsheet can sum it.
    let money = cells.pop().unwrap_or_default();
    let (amount, currency) = money.split_once(' ').unwrap_or_default();
    cells.extend([
        amount.replace(',', ""),
        currency.to_owned(),
        personal.payee,
        record.hash,
    ]);
    Ok(cells)
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(" "),
        other => other.to_string(),
    }
}

/// Prevents formula injection by inserting `'` wherever a formula could begin. That includes after
/// `;`, which many locales treat as a cell separator.
pub(in crate::evidence) fn escape_formulas(cell: &str) -> String {
    let mut safe = String::with_capacity(cell.len());
    let mut could_begin = true;
    for c in cell.chars() {
        if could_begin && "=+-@＝＋－＠".contains(c) {
            safe.push('\'');
        }
        if c.is_control() {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
        could_begin = matches!(c, ';' | ',') || (could_begin && (c.is_whitespace() || c == '"'));
    }
    safe
}
