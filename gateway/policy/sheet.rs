//! Reads a list of payees from a sheet, as spreadsheets save it and people type it.
//!
//! A row that is passed over is a payee who is not blocked. So the column is chosen by its heading, and
//! every row below the heading gives a payee or an error. A sheet with no heading has no titles either.

use std::sync::LazyLock;

use regex::Regex;

use crate::base::sheet::{Row, SEPARATORS, Sheet, as_typed};
use crate::base::source::SourceError;
use crate::model::payee::{PayeeForms, TypedPayee};

/// What people call a column of payees.
const PAYEE_WORDS: &str = "payee|recipient|phone|telephone|tel|mobile|cell|msisdn|account|wallet|till|pay ?bill|short ?code";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns below are valid")
}

static TOTAL: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)^\W*(grand\W+)?totals?\W*$"));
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

pub fn payees_in(sheet: Sheet, forms: &PayeeForms) -> Result<Vec<TypedPayee>, SourceError> {
    let sheet = sheet.refusing_other_sheets();
    let sheet = sheet.separated_by(|rows| List { forms, rows }.plausibility());
    let rows = &sheet.rows(usize::MAX)?;
    // A failed export leaves an empty file, and that must not pass for a list of nobody.
    if rows.is_empty() {
        return Err(sheet.error("it is empty; to list nobody, write just the heading `payee`"));
    }
    let payees = List { forms, rows }.payees();
    payees.map_err(|(row, cause)| sheet.error_on(row, cause))
}

/// What is wrong with a payee that a spreadsheet took for a number, if anything.
pub fn rounding_fault(cell: &str) -> Option<String> {
    let advice = "format the column as text and retype it, with the + of any country code";
    let cause = || format!("the spreadsheet rounded a number to {cell}; {advice}");
    ROUNDED.is_match(cell).then(cause)
}

/// Splits off a last row that is labelled as a total, and has nothing else in the payees' `column`.
pub fn without_total(rows: &[Row], column: usize) -> (&[Row], Option<&Row>) {
    let is_label = |cell: &str| TOTAL.is_match(cell);
    let is_no_payee = |cell: &str| is_label(cell) || !cell.contains(char::is_alphanumeric);
    match rows.split_last() {
        Some((last, others)) if last.iter().any(is_label) && is_no_payee(last.cell(column)) => {
            (others, Some(last))
        }
        _ => (rows, None),
    }
}

/// The number of a row, and what is wrong with it.
type Fault = (usize, String);

fn fault(row: &Row, cause: &str) -> Fault {
    (row.number, cause.to_owned())
}

/// The file, as one separator divides it.
struct List<'a> {
    forms: &'a PayeeForms,
    rows: &'a [Row],
}

impl List<'_> {
    fn plausibility(&self) -> (usize, bool) {
        let with_payee = self
            .rows
            .iter()
            .filter(|row| self.payee_column(row).is_some());
        (with_payee.count(), self.heading().is_some())
    }

    fn payees(&self) -> Result<Vec<TypedPayee>, Fault> {
        let Some((at, column)) = self.heading() else {
            let first = &self.rows[0];
            let column = self
                .payee_column(first)
                .or_else(|| first.iter().position(|cell| LIKE_A_PAYEE.is_match(cell)));
            let Some(column) = column else {
                let cause = "this row has no payee, and no column is headed `payee` or `phone`; \
                             head the column of phones or accounts `payee`";
                return Err(fault(first, cause));
            };
            return self
                .rows
                .iter()
                .map(|row| self.payee_in(row, column, None))
                .collect();
        };
        let (headings, rows) = (
            &self.rows[at],
            without_total(&self.rows[at + 1..], column).0,
        );
        if rows.is_empty()
            && !(self.rows.len() == 1 && PAYEE_HEADING.is_match(&headings.cells.concat()))
        {
            let cause = "no payee stands below this heading; to list nobody, write just the heading `payee`";
            return Err(fault(headings, cause));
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
        row: &Row,
        column: usize,
        headings: Option<&Row>,
    ) -> Result<TypedPayee, Fault> {
        if row
            .iter()
            .any(|cell| cell.lines().skip(1).any(|line| self.holds_payee(line)))
        {
            return Err(fault(
                row,
                "a quotation mark is not closed, so the payees below it would be lost",
            ));
        }
        let heading = |column: usize| {
            headings
                .map(|headings| headings.cell(column))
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
            return Err(fault(row, cause));
        }
        let cell = row.cell(column);
        if cell.is_empty() {
            return Err(fault(
                row,
                "this row has no payee; fill it in, or delete the row",
            ));
        }
        if let Some(cause) = rounding_fault(cell) {
            return Err(fault(row, &cause));
        }
        let payee = self.forms.read(as_typed(cell));
        payee.map_err(|error| fault(row, &error.to_string()))
    }

    fn payee_column(&self, row: &Row) -> Option<usize> {
        row.iter()
            .position(|cell| self.forms.parse(as_typed(cell)).is_ok())
    }

    fn holds_payee(&self, text: &str) -> bool {
        text.split(SEPARATORS.map(char::from))
            .any(|part| self.forms.parse(as_typed(part)).is_ok())
    }
}
