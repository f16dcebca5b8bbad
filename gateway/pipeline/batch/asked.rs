//! The rows of a batch as they were asked for, before any is checked.

use rmcp::model::JsonObject;
use serde_json::{Value, json};

use super::ITEMS;
use crate::base::digest::digest;
use crate::base::text::quoted;
use crate::ledger::batches::MAX_ROWS;
use crate::model::reason::{Code, Reason};

const MAX_LABEL_CHARS: usize = 140;
const MEMBERS: [&str; 5] = ["amount", "currency", "payee", "name", "reference"];

#[derive(Clone)]
pub struct AskedRow {
    pub(super) number: u32,
    /// The arguments of `lango_pay` without a key, or why the row has none.
    pub(super) payment: Result<JsonObject, Reason>,
    pub(super) name: Option<String>,
    pub(super) reference: Option<String>,
}

impl AskedRow {
    /// `item` is one of the `items` of `lango_pay_batch`.
    pub(super) fn new(number: u32, item: Result<Value, Reason>) -> Self {
        let (mut name, mut reference) = (None, None);
        let payment = item.and_then(|item| {
            let Value::Object(mut members) = item else {
                return Err(invalid("An item must be an object.".to_owned()));
            };
            if let Some(stray) = members.keys().find(|key| !MEMBERS.contains(&key.as_str())) {
                let (stray, known) = (quoted(stray), MEMBERS.join(", "));
                return Err(invalid(format!(
                    "An item has no {stray}. It takes {known}."
                )));
            }
            name = take_label(&mut members, "name")?;
            reference = take_label(&mut members, "reference")?;
            Ok(members)
        });
        Self {
            number,
            payment,
            name,
            reference,
        }
    }
}

fn invalid(message: String) -> Reason {
    Code::InvalidArguments.because(message)
}

fn take_label(members: &mut JsonObject, name: &str) -> Result<Option<String>, Reason> {
    match members.remove(name) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) if text.chars().count() <= MAX_LABEL_CHARS => {
            Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty()))
        }
        Some(_) => Err(invalid(format!(
            "The {name} must be text of {MAX_LABEL_CHARS} characters at most."
        ))),
    }
}

/// The rows in the arguments of `lango_pay_batch`, from which the key has been taken.
pub(super) fn items(mut arguments: JsonObject) -> Result<Vec<AskedRow>, Reason> {
    let items = arguments.remove(ITEMS);
    if let Some(stray) = arguments.keys().next() {
        let stray = quoted(stray);
        return Err(invalid(format!(
            "This tool has no argument {stray}. It takes items, idempotency_key."
        )));
    }
    match items {
        Some(Value::Array(items)) if (1..=MAX_ROWS).contains(&items.len()) => Ok((1..)
            .zip(items)
            .map(|(number, item)| AskedRow::new(number, Ok(item)))
            .collect()),
        _ => Err(invalid(format!(
            "`items` must be a list of 1 to {MAX_ROWS} payments."
        ))),
    }
}

pub(super) fn digest_of(rows: &[AskedRow]) -> String {
    let part = |row: &AskedRow| json!([row.payment.as_ref().ok(), row.name, row.reference]);
    digest(rows.iter().map(|row| part(row).to_string()))
}
