//! Reads the rows of a batch from a sheet, as people make them.
//!
//! A misread cell is a wrong payment. So columns are chosen only by headings that can mean one
//! thing, and every row below the headings gives a payment or a fault.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use super::AskedRow;
use crate::base::sheet::{Row, Sheet, as_typed};
use crate::base::source::SourceError;
use crate::base::text::quoted;
use crate::ledger::batches::{MAX_ROW_NUMBER, MAX_ROWS};
use crate::model::money::{Currency, Money, Unit};
use crate::model::payee::PayeeForms;
use crate::model::reason::{Code, Reason};
use crate::policy::sheet::{rounding_fault, without_total};

/// Room for titles, the headings and a total.
const MAX_OTHER_ROWS: usize = 50;

macro_rules! patterns {
    ($($(#[$doc:meta])* $name:ident = $text:literal;)*) => {
        $($(#[$doc])* static $name: LazyLock<Regex> =
            LazyLock::new(|| Regex::new($text).expect("the pattern is valid"));)*
    };
}

// Headings are matched as lower-case words with single blanks.
patterns! {
    /// `Account` is not among these, since an account's number can read as a phone.
    PAYEE = r"^(payee|((mobile|cell) )?phone|telephone|tel|mobile|msisdn)( ?(number|no))?$";
    /// With the currency, if the heading names one.
    AMOUNT = r"^(?:amount|net ?(?:pay|amount|salary)|net)(?: (?:in )?([a-z]{3,4}))?$";
    CURRENCY = r"^(currency( code)?|curr?|ccy)$";
    NAME = r"^((full|payee|employee|staff|recipient) ?)?names?$";
    REFERENCE = r"^(reference|ref)( (number|no))?$";
    SHORTENED = r"(?i)\dE[+-]\d";
    DECIMAL_COMMA = r"^(\d+|\d{1,3}([.\s]\d{3})+),\d{1,2}$";
    /// The two cells that an amount such as `1,500` is split into, if it is not quoted.
    SPLIT_AMOUNT = r"^([A-Za-z]{3} ?)?\d{1,3},\d{3}(\.\d+)?( ?[A-Za-z]{3})?$";
}

fn words(cell: &str) -> String {
    let lower = cell.to_lowercase();
    let words = lower.split(|c: char| !c.is_alphanumeric());
    Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ")
}

fn headed(row: &Row, heading: &Regex) -> Vec<usize> {
    let columns = 0..row.cells.len();
    Vec::from_iter(columns.filter(|column| heading.is_match(&words(row.cell(*column)))))
}

fn is_headings(row: &Row) -> bool {
    !headed(row, &PAYEE).is_empty() && !headed(row, &AMOUNT).is_empty()
}

struct Columns {
    payee: usize,
    amount: usize,
    currency: Option<usize>,
    name: Option<usize>,
    reference: Option<usize>,
    /// The currency that the amount's heading names.
    headed_currency: Option<Currency>,
    count: usize,
}

impl Columns {
    fn of(row: &Row) -> Result<Self, String> {
        let only = |heading: &Regex, what: &str| match headed(row, heading)[..] {
            [first, second, ..] => Err(format!(
                "both {} and {} could be the {what}; rename or delete one",
                quoted(row.cell(first)),
                quoted(row.cell(second))
            )),
            ref one => Ok(one.first().copied()),
        };
        let amount = only(&AMOUNT, "amount")?.unwrap_or_default();
        let heading = words(row.cell(amount));
        let code = AMOUNT.captures(&heading).and_then(|found| found.get(1));
        let headed_currency = code.map(|code| code.as_str().to_uppercase().parse::<Currency>());
        let unknown = |_| {
            let heading = quoted(row.cell(amount));
            format!("{heading} names no currency's code; head the column `amount`")
        };
        Ok(Self {
            payee: only(&PAYEE, "payee")?.unwrap_or_default(),
            amount,
            currency: only(&CURRENCY, "currency")?,
            name: only(&NAME, "name")?,
            reference: only(&REFERENCE, "reference")?,
            headed_currency: headed_currency.transpose().map_err(unknown)?,
            count: row.cells.len(),
        })
    }

    fn amount_and_next(&self, row: &Row) -> String {
        format!("{},{}", row.cell(self.amount), row.cell(self.amount + 1))
    }
}

struct Reader<'a> {
    columns: Columns,
    separator: Option<u8>,
    /// Of an amount that names none.
    currency: Currency,
    forms: &'a PayeeForms,
    /// The column after the amount has a number in every row, and in some row that cannot be the
    /// amount's last digits. So a number there is its own.
    has_numbers_after_amount: bool,
}

/// `currency` is that of an amount for which the sheet names none.
pub fn read(
    name: String,
    bytes: Vec<u8>,
    currency: Currency,
    forms: &PayeeForms,
) -> Result<Vec<AskedRow>, SourceError> {
    let sheet = Sheet::decode(name, bytes)?.refusing_other_sheets();
    let sheet = sheet.separated_by(|rows| rows.iter().take(MAX_OTHER_ROWS).any(is_headings));
    let too_many = || format!("a batch has {MAX_ROWS} rows at most; split the sheet");
    let mut all = Vec::new();
    sheet.for_each_row(|row| {
        if all.len() == MAX_ROWS + MAX_OTHER_ROWS || row.number > MAX_ROW_NUMBER as usize {
            return Err(sheet.error_on(row.number, too_many()));
        }
        all.push(row);
        Ok(())
    })?;
    let Some(at) = all.iter().take(MAX_OTHER_ROWS).position(is_headings) else {
        return Err(sheet.error(
            "no row has the headings; head one column `payee` or `phone`, and another `amount`",
        ));
    };
    let (titles, headings, rows) = (&all[..at], &all[at], &all[at + 1..]);
    let columns = Columns::of(headings).map_err(|cause| sheet.error_on(headings.number, cause))?;
    let has_payee = |row: &&Row| forms.parse(as_typed(row.cell(columns.payee))).is_ok();
    if let Some(row) = titles.iter().find(has_payee) {
        let cause = "this row has a payee, but stands above the headings";
        return Err(sheet.error_on(row.number, cause));
    }
    let (rows, total) = without_total(rows, columns.payee);
    if rows.is_empty() {
        return Err(sheet.error_on(headings.number, "no payment stands below these headings"));
    }
    if let Some(row) = rows.get(MAX_ROWS) {
        return Err(sheet.error_on(row.number, too_many()));
    }
    let is_number = |cell: &str| !cell.is_empty() && cell.bytes().all(|c| c.is_ascii_digit());
    let reader = Reader {
        has_numbers_after_amount: rows.len() > 1
            && (rows.iter()).all(|row| is_number(row.cell(columns.amount + 1)))
            && (rows.iter()).all(|row| row.cells.len() == columns.count)
            && !(rows.iter()).all(|row| SPLIT_AMOUNT.is_match(&columns.amount_and_next(row))),
        columns,
        separator: sheet.separator(),
        currency,
        forms,
    };
    let asked = |row: &Row| AskedRow::new(row.number as u32, reader.item(row));
    let mut asked: Vec<_> = rows.iter().map(asked).collect();
    if let Some(total) = total
        && let Some(fault) = reader.fault_in_total(total, rows)
    {
        asked.push(AskedRow::new(total.number as u32, Err(fault)));
    }
    Ok(asked)
}

impl Reader<'_> {
    fn item(&self, row: &Row) -> Result<Value, Reason> {
        self.check_cells(row)?;
        let payee = as_typed(row.cell(self.columns.payee));
        if payee.is_empty() {
            return Err(Code::InvalidPayee.because("It has no payee."));
        }
        if let Some(cause) = rounding_fault(payee) {
            return Err(Code::InvalidPayee.because(format!("The payee is not valid: {cause}.")));
        }
        let amount = self.amount(row)?;
        let label = |column: Option<usize>| column.map(|column| row.cell(column));
        Ok(json!({
            "amount": amount.to_argument(Unit::Major),
            "currency": amount.currency.code(),
            "payee": payee,
            "name": label(self.columns.name),
            "reference": label(self.columns.reference),
        }))
    }

    /// In a text file, a stray separator or quotation mark moves cells or swallows rows.
    fn check_cells(&self, row: &Row) -> Result<(), Reason> {
        let Some(separator) = self.separator.map(char::from) else {
            return Ok(());
        };
        let (joined, count) = (self.columns.amount_and_next(row), self.columns.count);
        let later_lines = row.iter().flat_map(|cell| cell.lines().skip(1));
        let mut swallowed = later_lines.flat_map(|line| line.split(separator));
        let cause = if swallowed.any(|part| self.forms.parse(as_typed(part)).is_ok()) {
            "A quotation mark is not closed, so the rows below it would be lost.".to_owned()
        } else if separator == ','
            && !self.has_numbers_after_amount
            && SPLIT_AMOUNT.is_match(&joined)
        {
            format!(
                "{} may be one amount or two cells. Write the amount with decimals and without commas.",
                quoted(&joined)
            )
        } else if row.iter().skip(count).any(|cell| !cell.is_empty()) {
            format!(
                "It has more cells than there are headings. Quote any that holds {separator:?}."
            )
        } else {
            return Ok(());
        };
        Err(Code::InvalidArguments.because(cause))
    }

    fn amount(&self, row: &Row) -> Result<Money, Reason> {
        let invalid = |cause: String| {
            Code::InvalidAmount.because(format!("The amount is not valid: {cause}."))
        };
        let cell = as_typed(row.cell(self.columns.amount));
        if cell.is_empty() {
            return Err(Code::InvalidAmount.because("It has no amount."));
        }
        if SHORTENED.is_match(cell) {
            let cell = quoted(cell);
            return Err(invalid(format!(
                "{cell} may have been rounded; format the column as a number"
            )));
        }
        let in_column = self.columns.currency.map(|column| row.cell(column));
        let in_column = (in_column.filter(|code| !code.is_empty()))
            .map(|code| code.to_uppercase().parse::<Currency>())
            .transpose()
            .map_err(|error| {
                Code::InvalidCurrency.because(format!("The currency is not valid: {error}."))
            })?;
        let named = [in_column, self.columns.headed_currency];
        let currency = named.into_iter().flatten().next().unwrap_or(self.currency);
        // Spreadsheets separate by semicolons or tabs where the comma marks decimals.
        let has_decimal_commas = self.separator.is_some_and(|separator| separator != b',');
        let may_mark_decimals = (cell.contains(',') && currency.decimals() >= 3)
            || (SPLIT_AMOUNT.is_match(cell) && !cell.contains('.'));
        let written = if has_decimal_commas && DECIMAL_COMMA.is_match(cell) {
            cell.replace('.', "").replace(',', ".")
        } else if has_decimal_commas && may_mark_decimals {
            return Err(invalid(format!(
                "the comma in {} could mark decimals; write it with decimals, or with no comma",
                quoted(cell)
            )));
        } else {
            cell.to_uppercase()
        };
        let amount = match written.contains(|c: char| c.is_ascii_alphabetic()) {
            true => written.parse::<Money>(),
            false => format!("{written} {currency}").parse(),
        };
        let amount = amount.map_err(|error| invalid(error.to_string()))?;
        if named
            .into_iter()
            .flatten()
            .any(|named| named != amount.currency)
        {
            return Err(Code::InvalidCurrency.because("It names two different currencies."));
        }
        Ok(amount)
    }

    /// A total that is not the sum of the rows shows that some row is not as its author thinks.
    fn fault_in_total(&self, total: &Row, rows: &[Row]) -> Option<Reason> {
        if total.cell(self.columns.amount).is_empty() {
            return None;
        }
        let amounts: Result<Vec<Money>, _> = rows.iter().map(|row| self.amount(row)).collect();
        let amounts = amounts.ok()?;
        let sum = Money {
            amount_minor: (amounts.iter())
                .fold(0, |sum, amount| sum.saturating_add(amount.amount_minor)),
            ..*amounts.first()?
        };
        match self.amount(total) {
            Ok(stated) if stated.amount_minor == sum.amount_minor => None,
            Ok(_) => Some(Code::InvalidAmount.because(format!(
                "The rows above add up to {sum}, not to this total."
            ))),
            Err(reason) => Some(reason),
        }
    }
}
