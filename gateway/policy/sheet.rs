//! Reads a list of payees from CSV, as spreadsheets save it and people type it.
//!
//! A row that is passed over is a payee who is not blocked. So the column is chosen by its heading, and
//! every row below the heading gives a payee or an error. A sheet with no heading has no titles either.

use std::sync::LazyLock;

use csv::{ReaderBuilder, StringRecord, Trim};
use regex::Regex;

use crate::base::source::{Source, SourceError};
use crate::model::payee::{PayeeForms, TypedPayee};

const SEPARATORS: [u8; 3] = [b',', b';', b'\t'];
/// How many rows show which separator is meant.
const SAMPLE_ROWS: usize = 1000;
/// What people call a column of payees.
const PAYEE_WORDS: &str = "payee|recipient|phone|telephone|tel|mobile|cell|msisdn|account|wallet|till|pay ?bill|short ?code";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns below are valid")
}

/// This heading settles which column is meant, whatever the others hold.
static PAYEE_HEADING: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)^payees?$"));
static USUAL_HEADING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"(?i)^((blocked|allowed)[\s_-]*)?(({PAYEE_WORDS}|number|no)s?[\s_./#:-]*)+$"
    ))
});
/// A heading such as `Other phone`, which does not select a column but may have more payees under
/// it.
static RELATED_HEADING: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r"(?i)(^|[^a-z])({PAYEE_WORDS})s?($|[^a-z])")));
/// Most likely a payee, valid or not: a long number in any grouping, or `kind:number`. A date is neither.
static LIKE_A_PAYEE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\d{5}|\d{3}[ .-]\d{3}|\d{2}( \d{2}){3}|\dE\+\d|^[\dO]{7,}$|^0[xX]|^[A-Za-z_]+: ?\S*\d\S*$",
    )
});
/// A long number as a spreadsheet shortens it, or as it writes that out again with zeros.
static ROUNDED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)(^|:)\d([.,]\d+)?E\+\d+$|^[1-9]\d{5,}0{6}$"));

pub fn payees(source: &Source, forms: &PayeeForms) -> Result<Vec<TypedPayee>, SourceError> {
    let mut readings = Vec::new();
    for separator in SEPARATORS.into_iter().rev() {
        readings.push(Sheet {
            source,
            forms,
            rows: rows(source, separator)?,
        });
    }
    // A failed export leaves an empty file, and that must not pass for a list of nobody.
    match readings.into_iter().max_by_key(Sheet::plausibility) {
        Some(sheet) if !sheet.rows.is_empty() => sheet.payees(),
        _ => Err(source.error("it is empty; to list nobody, write just the heading `payee`")),
    }
}

/// The file, as one separator divides it.
struct Sheet<'a> {
    source: &'a Source,
    forms: &'a PayeeForms,
    rows: Vec<StringRecord>,
}

impl Sheet<'_> {
    fn plausibility(&self) -> (usize, bool) {
        let with_payee = self
            .rows
            .iter()
            .take(SAMPLE_ROWS)
            .filter(|row| self.payee_column(row).is_some());
        (with_payee.count(), self.heading().is_some())
    }

    fn payees(&self) -> Result<Vec<TypedPayee>, SourceError> {
        let Some((at, column)) = self.heading() else {
            let first = &self.rows[0];
            let column = self
                .payee_column(first)
                .or_else(|| first.iter().position(|cell| LIKE_A_PAYEE.is_match(cell)));
            let Some(column) = column else {
                let cause = "this row has no payee, and no column is headed `payee` or `phone`; \
                             head the column of phones or accounts `payee`";
                return Err(self.fault(first, cause));
            };
            return self
                .rows
                .iter()
                .map(|row| self.payee_in(row, column, None))
                .collect();
        };
        let (headings, rows) = (&self.rows[at], &self.rows[at + 1..]);
        if rows.is_empty() && !(self.rows.len() == 1 && PAYEE_HEADING.is_match(headings.as_slice()))
        {
            let cause = "no payee stands below this heading; to list nobody, write just the heading `payee`";
            return Err(self.fault(headings, cause));
        }
        rows.iter()
            .map(|row| self.payee_in(row, column, Some(headings)))
            .collect()
    }

    /// The row of headings, and the column that it chooses.
    fn heading(&self) -> Option<(usize, usize)> {
        let mut found = None;
        for (at, row) in self.rows.iter().enumerate() {
            if row.iter().any(|cell| LIKE_A_PAYEE.is_match(cell)) {
                // A title may hold a long number, but not a payee.
                if found.is_some() || self.payee_column(row).is_some() {
                    break;
                }
                continue;
            }
            // A title such as `Blocked payees` reads as a heading too, so the last one counts.
            let headed = |heading: &Regex| row.iter().position(|cell| heading.is_match(cell));
            if let Some(column) = headed(&PAYEE_HEADING).or_else(|| headed(&USUAL_HEADING)) {
                found = Some((at, column));
            }
        }
        found
    }

    fn payee_in(
        &self,
        row: &StringRecord,
        column: usize,
        headings: Option<&StringRecord>,
    ) -> Result<TypedPayee, SourceError> {
        if row
            .iter()
            .any(|cell| cell.lines().skip(1).any(|line| self.holds_payee(line)))
        {
            return Err(self.fault(
                row,
                "a quotation mark is not closed, so the payees below it would be lost",
            ));
        }
        let heading = |column: usize| {
            headings
                .and_then(|headings| headings.get(column))
                .unwrap_or_default()
        };
        let is_another_payee = |(other, cell): (usize, &str)| match heading(other) {
            _ if other == column => false,
            "" => self.holds_payee(cell) || LIKE_A_PAYEE.is_match(cell),
            name if PAYEE_HEADING.is_match(heading(column)) && !PAYEE_HEADING.is_match(name) => {
                false
            }
            name if USUAL_HEADING.is_match(name) || RELATED_HEADING.is_match(name) => {
                LIKE_A_PAYEE.is_match(cell)
            }
            _ => self.holds_payee(cell),
        };
        if row.iter().enumerate().any(is_another_payee) {
            let cause =
                "more than one column holds payees; keep one to a row, in a column headed `payee`";
            return Err(self.fault(row, cause));
        }
        match row.get(column).unwrap_or_default() {
            "" => Err(self.fault(row, "this row has no payee; fill it in, or delete the row")),
            rounded if ROUNDED.is_match(rounded) => {
                let advice =
                    "format the column as text and retype it, with the + of any country code";
                Err(self.fault(
                    row,
                    &format!("the spreadsheet rounded a number to {rounded}; {advice}"),
                ))
            }
            cell => self
                .forms
                .read(as_typed(cell))
                .map_err(|error| self.fault(row, &error.to_string())),
        }
    }

    fn payee_column(&self, row: &StringRecord) -> Option<usize> {
        row.iter()
            .position(|cell| self.forms.parse(as_typed(cell)).is_ok())
    }

    fn holds_payee(&self, text: &str) -> bool {
        text.split(SEPARATORS.map(char::from))
            .any(|part| self.forms.parse(as_typed(part)).is_ok())
    }

    fn fault(&self, row: &StringRecord, cause: &str) -> SourceError {
        SourceError {
            line: line_of(row, self.source),
            ..self.source.error(cause)
        }
    }
}

/// Spreadsheets keep a number as text by writing `'0712` or `="0712"`.
fn as_typed(cell: &str) -> &str {
    cell.trim_start_matches(['\'', '=']).trim_matches('"')
}

/// The line of a row. The csv crate's position points at any empty lines before the row, so skip
/// those.
fn line_of(row: &StringRecord, source: &Source) -> Option<usize> {
    let at = row.position()?;
    let rest = source.text.get(at.byte() as usize..)?;
    Some(at.line() as usize + rest.len() - rest.trim_start_matches('\n').len())
}

fn rows(source: &Source, separator: u8) -> Result<Vec<StringRecord>, SourceError> {
    let mut reader = ReaderBuilder::new();
    reader
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All);
    let rows: Result<Vec<_>, _> = reader
        .from_reader(source.text.as_bytes())
        .into_records()
        .collect();
    let mut rows = rows.map_err(|error| source.error(error))?;
    rows.retain(|row| {
        row.iter()
            .any(|cell| !cell.trim_matches([',', ';', '\t', ' ']).is_empty())
    });
    // Excel's note of the separator.
    if rows
        .first()
        .is_some_and(|row| row.as_slice().trim_end_matches([',', ';']) == "sep=")
    {
        rows.remove(0);
    }
    Ok(rows)
}
