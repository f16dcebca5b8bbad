//! Reads a list of payees from CSV, as spreadsheets save it and people type it.

use std::sync::LazyLock;

use csv::{ReaderBuilder, StringRecord, Trim};
use regex::Regex;

use crate::payee::{Payee, PayeeForms};
use crate::source::{Source, SourceError};

const SEPARATORS: [u8; 3] = [b',', b';', b'\t'];
/// How many rows show which separator and column are meant.
const SAMPLE_ROWS: usize = 1000;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns below are valid")
}

static PAYEE_HEADING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)^(payees?|phones?( ?_?(numbers?|no\.?))?|msisdn|mobile( numbers?)?)$"));
/// What was meant as a payee, valid or not: digits without a word, one word with digits, or `kind:number`.
static MEANT_AS_PAYEE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(\P{L}*\d\P{L}*|\S*\d\S*\d\S*|[A-Za-z_]+:\S+|[A-Za-z_]+: \d\S*)$"));

pub(super) fn payees(source: &Source, forms: &PayeeForms) -> Result<Vec<Payee>, SourceError> {
    let is_payee = |cell: &str| forms.parse(cell.trim_start_matches('\'')).is_ok();
    let readings = SEPARATORS.iter().rev().map(|separator| rows(source, *separator)).collect::<Result<Vec<_>, _>>()?;
    let rows = readings
        .into_iter()
        .max_by_key(|rows| rows.iter().take(SAMPLE_ROWS).filter(|row| row.iter().any(is_payee)).count());
    // A failed export leaves an empty file, and that must not pass for a list of nobody.
    let rows = rows.filter(|rows| !rows.is_empty());
    let rows = rows.ok_or_else(|| source.error("it is empty; to list nobody, write just the heading `payee`"))?;
    let fault = |row: &StringRecord, cause: String| SourceError {
        // A record's own line number counts the empty lines before it as its own.
        line: row.position().map(|at| {
            let rest = source.text.get(at.byte() as usize..).unwrap_or_default();
            at.line() as usize + rest.len() - rest.trim_start_matches('\n').len()
        }),
        ..source.error(cause)
    };
    if let Some(row) = rows
        .iter()
        .find(|row| row.iter().any(|cell| cell.lines().skip(1).any(|it| it.split([',', ';', '\t']).any(is_payee))))
    {
        return Err(fault(row, "a quotation mark is not closed, so the payees below it would be lost".to_owned()));
    }

    let first = rows.iter().position(|row| row.iter().any(is_payee)).unwrap_or(rows.len());
    let heading = rows[..first].iter().rposition(|row| row.iter().any(|cell| PAYEE_HEADING.is_match(cell)));
    let columns: Vec<usize> = match heading {
        Some(at) => {
            rows[at].iter().enumerate().filter(|(_, it)| PAYEE_HEADING.is_match(it)).map(|(at, _)| at).collect()
        }
        None => (0..rows.iter().map(StringRecord::len).max().unwrap_or(0))
            .filter(|column| rows[first..].iter().take(SAMPLE_ROWS).any(|row| row.get(*column).is_some_and(is_payee)))
            .collect(),
    };
    let column = match columns[..] {
        [] => 0,
        [column] => column,
        _ => return Err(source.error("more than one column could hold the payees; head exactly one of them `payee`")),
    };
    let cell = |row: &StringRecord| row.get(column).unwrap_or_default().to_owned();
    // Without a heading to go by, titles end at the first row that was meant as a payee.
    let untitled = || rows.iter().position(|row| MEANT_AS_PAYEE.is_match(&cell(row))).unwrap_or(first).min(first);
    let start = heading.map_or_else(untitled, |at| at + 1);
    let has_data = |row: &&StringRecord| row.iter().any(|cell| MEANT_AS_PAYEE.is_match(cell));
    if let Some(row) = rows.iter().find(has_data).filter(|_| start == rows.len() && heading.is_none()) {
        return Err(fault(row, "no column holds a payee; head the one that should `payee`".to_owned()));
    }
    let read = |row: &StringRecord| match cell(row) {
        empty if empty.is_empty() => Err(fault(row, "this row has no payee; fill it in, or delete the row".to_owned())),
        rounded if rounded.contains("E+") && rounded.starts_with(|c: char| c.is_ascii_digit()) => Err(fault(
            row,
            format!("the spreadsheet rounded a number to {rounded}; format the column as text and retype it"),
        )),
        cell => forms.parse(cell.trim_start_matches('\'')).map_err(|error| fault(row, error.to_string())),
    };
    rows[start..].iter().map(read).collect()
}

fn rows(source: &Source, separator: u8) -> Result<Vec<StringRecord>, SourceError> {
    let mut reader = ReaderBuilder::new();
    reader.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    let rows: Result<Vec<_>, _> = reader.from_reader(source.text.as_bytes()).into_records().collect();
    let mut rows = rows.map_err(|error| source.error(error))?;
    rows.retain(|row| row.iter().any(|cell| !cell.trim_matches([',', ';', '\t', ' ']).is_empty()));
    Ok(rows)
}
