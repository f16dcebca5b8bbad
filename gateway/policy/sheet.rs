//! Reads a list of payees from CSV, as spreadsheets save it and people type it.

use std::sync::LazyLock;

use csv::{ReaderBuilder, StringRecord, Trim};
use regex::Regex;

use crate::payee::{Payee, PayeeForms};
use crate::source::{Source, SourceError};

const SEPARATORS: [u8; 3] = [b',', b';', b'\t'];
/// How many rows show which separator is meant.
const SAMPLE_ROWS: usize = 1000;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns below are valid")
}

static PAYEE_HEADING: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)^payees?$"));
/// Most likely a payee, valid or not: a long number in any grouping, or `kind:number`. A date is neither.
static LIKE_A_PAYEE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"\d{5}|\d{3}[ .-]\d{3}|\d{2}( \d{2}){3}|^\+?\d+$|^[\dO]{7,}$|^0[xX]|^[A-Za-z_]+: ?\S*\d\S*$")
});

pub fn payees(source: &Source, forms: &PayeeForms) -> Result<Vec<Payee>, SourceError> {
    let parse = |cell: &str| forms.parse(cell.trim_start_matches('\''));
    let has_payee = |row: &&StringRecord| row.iter().any(|cell| parse(cell).is_ok());
    let readings = SEPARATORS.iter().rev().map(|separator| rows(source, *separator)).collect::<Result<Vec<_>, _>>()?;
    let rows = readings.into_iter().max_by_key(|rows| rows.iter().take(SAMPLE_ROWS).filter(has_payee).count());
    // A failed export leaves an empty file, and that must not pass for a list of nobody.
    let rows = rows.filter(|rows| !rows.is_empty());
    let rows = rows.ok_or_else(|| source.error("it is empty; to list nobody, write just the heading `payee`"))?;
    let fault = |row: &StringRecord, cause: &str| SourceError { line: line_of(row, source), ..source.error(cause) };

    let first = rows.iter().position(|row| has_payee(&row)).unwrap_or(rows.len());
    let headed = |(at, row): (usize, &StringRecord)| Some((at, row.iter().position(|it| PAYEE_HEADING.is_match(it))?));
    let heading = rows[..first].iter().enumerate().rev().find_map(headed);
    let (start, column) = match heading {
        Some((at, column)) => (at + 1, column),
        // Titles and other headings end where anything like a payee starts.
        None => (
            rows[..first].iter().position(|row| row.iter().any(|it| LIKE_A_PAYEE.is_match(it))).unwrap_or(first),
            rows.get(first).and_then(|row| row.iter().position(|cell| parse(cell).is_ok())).unwrap_or(0),
        ),
    };
    // Only a column with another heading, beside one headed `payee`, is known not to be part of the list.
    let is_set_aside = |other: usize| {
        heading.and_then(|(at, _)| rows[at].get(other)).is_some_and(|it| !it.is_empty() && !PAYEE_HEADING.is_match(it))
    };
    let read = |row: &StringRecord| {
        let holds_payee = |text: &str| text.split(SEPARATORS.map(char::from)).any(|part| parse(part).is_ok());
        if row.iter().any(|cell| cell.lines().skip(1).any(holds_payee)) {
            return Err(fault(row, "a quotation mark is not closed, so the payees below it would be lost"));
        }
        if row.iter().enumerate().any(|(other, cell)| other != column && !is_set_aside(other) && holds_payee(cell)) {
            return Err(fault(row, "more than one column holds payees; keep one to a row, in a column headed `payee`"));
        }
        match row.get(column).unwrap_or_default() {
            "" => Err(fault(row, "this row has no payee; fill it in, or delete the row")),
            rounded if rounded.contains("E+") && rounded.starts_with(|c: char| c.is_ascii_digit()) => Err(fault(
                row,
                &format!("the spreadsheet rounded a number to {rounded}; format it as text and retype it"),
            )),
            cell => parse(cell).map_err(|error| fault(row, &error.to_string())),
        }
    };
    rows[start..].iter().map(read).collect()
}

/// A record's own position counts the empty lines before it as its own.
fn line_of(row: &StringRecord, source: &Source) -> Option<usize> {
    let at = row.position()?;
    let rest = source.text.get(at.byte() as usize..)?;
    Some(at.line() as usize + rest.len() - rest.trim_start_matches('\n').len())
}

fn rows(source: &Source, separator: u8) -> Result<Vec<StringRecord>, SourceError> {
    let mut reader = ReaderBuilder::new();
    reader.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    let rows: Result<Vec<_>, _> = reader.from_reader(source.text.as_bytes()).into_records().collect();
    let mut rows = rows.map_err(|error| source.error(error))?;
    rows.retain(|row| row.iter().any(|cell| !cell.trim_matches([',', ';', '\t', ' ']).is_empty()));
    Ok(rows)
}
