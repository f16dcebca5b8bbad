//! Reads a sheet in the `tables` folder as data: an object of rows, by their first cells.
//!
//! Rego orders every number before every text, and counts the text `no` as true. A cell of the wrong
//! type would so switch a rule off without an error. Each column therefore gets one type, and a
//! column that is partly of a type is refused.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use super::sheet::rounding_fault;
use crate::base::sheet::{Row, Sheet, as_typed};
use crate::base::source::SourceError;
use crate::base::text::quoted;
use crate::model::money::Currency;
use crate::model::payee::PayeeForms;

/// The folder, and so the member of `data`.
pub(super) const TABLES: &str = "tables";
const MAX_ROWS: usize = 100_000;
/// At the end of a heading, it keeps the column as it is written.
const AS_TEXT: &str = "(text)";

static NUMBER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?$").expect("it is valid"));
/// A number as people and spreadsheets dress it: `5,000`, `5 000`, `0,5`, `5%`, `$5`, `KES 5000`,
/// `5000/=`, `5k`.
static FORMATTED_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    let digits = r"-?[0-9][0-9.,'\s]*";
    let grouped = r"-?[1-9][0-9]{0,2}([,.'\s][0-9]{3})+([.,][0-9]+)?|-?[0-9]+,[0-9]+";
    let unit = r"(\p{Sc}|[A-Z]{3,4}\s|(?i:ksh)\.?)";
    let pattern = format!(
        r"^({grouped}|{unit}\s*{digits}|{digits}(%|/[=-]|[kKmM]|\p{{Sc}}|\s[A-Z]{{3,4}})|[0-9.]+E\+[0-9]+)$"
    );
    Regex::new(&pattern).expect("it is valid")
});

pub(super) struct Table {
    pub columns: Vec<String>,
    pub rows: Map<String, Value>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    Number,
    MinorUnits,
    Boolean,
    Payee,
    Currency,
}

/// A file's name or a heading as Rego can write it: `Monthly cap` is `monthly_cap`.
pub(super) fn identifier(written: &str) -> String {
    let words = written.split(|character: char| !character.is_alphanumeric());
    let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
    words.join("_").to_lowercase()
}

impl Table {
    pub fn read(sheet: Sheet, forms: &PayeeForms) -> Result<Self, SourceError> {
        let sheet = sheet.refusing_other_sheets();
        let all = sheet.rows(MAX_ROWS)?;
        // A title has one cell, and stands above wider rows.
        let is_wide = |row: &Row| row.iter().filter(|cell| !cell.is_empty()).count() > 1;
        let [headings, rows @ ..] = &all[all.iter().position(is_wide).unwrap_or(0)..] else {
            return Err(sheet.error("it is empty; a table with no rows still has its headings"));
        };
        let columns =
            columns(headings, rows).map_err(|cause| sheet.error_on(headings.number, cause))?;
        let mut by_key = Map::new();
        for row in rows {
            let fault = |cause: String| sheet.error_on(row.number, cause);
            let (key, members) = read_row(row, &columns, forms).map_err(fault)?;
            if by_key.insert(key.clone(), members.into()).is_some() {
                return Err(fault(format!(
                    "an earlier row also starts with {}; rows go by their first cells, \
                     so merge the two, or number the rows in a new first column",
                    quoted(&key)
                )));
            }
        }
        Ok(Self {
            columns: columns.into_iter().map(|column| column.name).collect(),
            rows: by_key,
        })
    }
}

struct Column {
    index: usize,
    name: String,
    kind: Kind,
}

fn columns(headings: &Row, rows: &[Row]) -> Result<Vec<Column>, String> {
    let mut columns = Vec::<Column>::new();
    for (index, heading) in headings
        .iter()
        .enumerate()
        .filter(|(_, cell)| !cell.is_empty())
    {
        let heading = heading.to_lowercase();
        let name = identifier(heading.trim_end_matches(AS_TEXT));
        if !name.starts_with(char::is_alphabetic) {
            return Err(format!(
                "{} is no heading; the first row names the columns, each starting with a letter",
                quoted(headings.cell(index))
            ));
        }
        if columns.iter().any(|column| column.name == name) {
            return Err(format!("two columns are headed `{name}`"));
        }
        let cells = || rows.iter().map(|row| row.cell(index));
        let kind = match name.rsplit('_').next() {
            _ if heading.ends_with(AS_TEXT) => Kind::Text,
            Some("payee" | "payees") => Kind::Payee,
            Some("currency") => Kind::Currency,
            // The keys of an object are text.
            _ if columns.is_empty() => Kind::Text,
            Some("minor") => Kind::MinorUnits,
            _ if cells().any(is_like_a_number) => Kind::Number,
            // One letter could be a grade or a code, so `Y` and `N` count only if there is nothing else.
            _ if cells().any(|cell| cell.len() > 1 && boolean(cell).is_some())
                || cells().all(|cell| cell.is_empty() || boolean(cell).is_some()) =>
            {
                Kind::Boolean
            }
            _ => Kind::Text,
        };
        columns.push(Column { index, name, kind });
    }
    Ok(columns)
}

fn is_like_a_number(cell: &str) -> bool {
    let digits = cell.trim_matches(|character: char| character.is_ascii_alphabetic());
    let has_currency = cell
        .replace(digits, "")
        .to_uppercase()
        .parse::<Currency>()
        .is_ok();
    let is_number = |text: &str| NUMBER.is_match(text) || FORMATTED_NUMBER.is_match(text);
    is_number(cell) || (has_currency && is_number(digits.trim()))
}

fn boolean(cell: &str) -> Option<bool> {
    match cell.to_ascii_lowercase().as_str() {
        "true" | "yes" | "y" => Some(true),
        "false" | "no" | "n" => Some(false),
        _ => None,
    }
}

/// The row's key, and a member for each cell that is not empty.
fn read_row(
    row: &Row,
    columns: &[Column],
    forms: &PayeeForms,
) -> Result<(String, Map<String, Value>), String> {
    let mut members = Map::new();
    for (index, cell) in row.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
        let Some(column) = columns.iter().find(|column| column.index == index) else {
            return Err(format!(
                "{} stands under no heading; give its column one, or put quotes around a cell that has a comma",
                quoted(cell)
            ));
        };
        members.insert(column.name.clone(), column.read(cell, forms)?);
    }
    let first = columns.first().map_or("", |column| &column.name);
    match members.get(first).and_then(Value::as_str) {
        Some(key) => Ok((key.to_owned(), members)),
        None => Err(format!(
            "this row has no `{first}`; fill it in, or delete the row"
        )),
    }
}

impl Column {
    fn read(&self, cell: &str, forms: &PayeeForms) -> Result<Value, String> {
        let name = &self.name;
        let mismatch = |wanted: &str| {
            format!(
                "the column `{name}` holds {wanted}, and {} is not one; retype it, or end the heading with {AS_TEXT}",
                quoted(cell)
            )
        };
        let number = |text: &str| {
            text.parse()
                .ok()
                .filter(|_| NUMBER.is_match(text))
                .map(Value::Number)
        };
        match self.kind {
            Kind::Text => Ok(cell.into()),
            Kind::Number => {
                number(cell).ok_or_else(|| mismatch("plain numbers such as 5000 or 0.5"))
            }
            Kind::MinorUnits => (number(cell).filter(|_| !cell.contains('.')))
                .ok_or_else(|| mismatch("whole numbers of minor units such as 500000")),
            Kind::Boolean => (boolean(cell).map(Value::from))
                .ok_or_else(|| mismatch("the words true, false, yes or no")),
            Kind::Currency => (cell.to_uppercase().parse::<Currency>())
                .map(|currency| currency.code().into())
                .map_err(|_| mismatch("currencies such as KES")),
            Kind::Payee => match (rounding_fault(cell), forms.read(as_typed(cell))) {
                (Some(cause), _) => Err(cause),
                (None, Ok(typed)) => Ok(typed.payee.as_str().into()),
                (None, Err(error)) => Err(error.to_string()),
            },
        }
    }
}
