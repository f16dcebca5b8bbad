//! A statement's file as lines of money, read by the first layout whose headings it has.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::balance::Balances;
use super::layout::{Layout, normalized};
use super::table::Table;
use crate::base::sheet::{Row, Sheet};
use crate::base::source::SourceError;
use crate::base::text::quoted;
use crate::model::money::Money;

const MAX_TITLE_ROWS: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Payment,
    Expected,
    Reversal,
    Fee,
    Failed,
    Open,
}

impl Kind {
    pub fn moved_money(self) -> bool {
        !matches!(self, Self::Failed | Self::Open)
    }

    /// Whether it is a completed movement that a call could have asked for.
    pub fn is_transfer(self) -> bool {
        self.moved_money() && self != Self::Fee
    }
}

/// One movement of money. A row with a fee in a column, or with the status `reversed`, makes several.
#[derive(Clone, Debug)]
pub(super) struct Line {
    pub row: usize,
    pub kind: Kind,
    pub id: Box<str>,
    /// The id of the payment that it reverses, or that it is the fee of. It may be empty.
    pub linked: Box<str>,
    pub at: Timestamp,
    pub initiated_at: Timestamp,
    pub amount: Money,
    pub incoming: bool,
    /// What the payer was asked for, or 0.
    pub requested_minor: i64,
    pub party: Box<str>,
    pub details: Box<str>,
}

pub struct StatementFile {
    pub(super) name: String,
    pub(super) sha256: String,
    pub(super) layout: Arc<Layout>,
    pub(super) zone: TimeZone,
    pub(super) rows: usize,
    /// In the order of their times.
    pub(super) lines: Vec<Line>,
    pub(super) from: Timestamp,
    pub(super) to: Timestamp,
    /// How much later than it says a row may have happened: a day, if the file has only dates.
    pub(super) time_resolution: SignedDuration,
    pub(super) balances: Option<Balances>,
}

impl StatementFile {
    /// `zone` is for a layout that names none. This blocks its thread.
    pub fn read(
        name: String,
        bytes: Vec<u8>,
        layouts: &[Arc<Layout>],
        zone: &TimeZone,
    ) -> Result<Self, SourceError> {
        if bytes.starts_with(b"%PDF") {
            return Err(SourceError::new(
                name,
                "a PDF cannot be read; export the statement as CSV or Excel",
            ));
        }
        let sha256 = hex::encode(digest(&SHA256, &bytes));
        let sheet = Sheet::decode(name.clone(), bytes)?.separated_by(|rows| {
            closest(layouts, rows).map(|(_, _, missing)| std::cmp::Reverse(missing.len()))
        });
        let (mut title, mut table) = (Vec::new(), None::<Table>);
        sheet.for_each_row(|row| {
            if let Some(table) = &mut table {
                return table
                    .add(&row)
                    .map_err(|cause| sheet.error_on(row.number, cause));
            }
            match layouts
                .iter()
                .find(|layout| missing_headings(layout, &row).is_empty())
            {
                Some(layout) => {
                    let found = Table::new(layout, &row, zone);
                    table = Some(found.map_err(|cause| sheet.error_on(row.number, cause))?);
                }
                None if title.len() < MAX_TITLE_ROWS => title.push(row),
                None => return Err(no_headings(&sheet, layouts, &title)),
            }
            Ok(())
        })?;
        let table = table.ok_or_else(|| no_headings(&sheet, layouts, &title))?;
        table.finish(&sheet, &title, name, sha256)
    }
}

fn missing_headings<'a>(layout: &'a Layout, row: &Row) -> Vec<&'a str> {
    let present: Vec<String> = row.iter().map(normalized).collect();
    let required = layout
        .columns
        .iter()
        .filter(|(column, _)| !column.is_optional());
    let headings = required.map(|(_, heading)| heading.as_str());
    headings
        .filter(|heading| !present.contains(&normalized(heading)))
        .collect()
}

/// The layout and the row that come nearest to each other, and the headings that the row lacks.
fn closest<'a>(
    layouts: &'a [Arc<Layout>],
    rows: &[Row],
) -> Option<(&'a Layout, usize, Vec<&'a str>)> {
    let pairs = rows.iter().take(MAX_TITLE_ROWS + 1).flat_map(|row| {
        let layouts = layouts.iter();
        layouts.map(move |layout| (&**layout, row.number, missing_headings(layout, row)))
    });
    pairs
        .filter(|(layout, _, missing)| {
            missing.len() < missing_headings(layout, &Row::default()).len()
        })
        .min_by_key(|(_, _, missing)| missing.len())
}

fn no_headings(sheet: &Sheet, layouts: &[Arc<Layout>], rows: &[Row]) -> SourceError {
    let Some((layout, row, missing)) = closest(layouts, rows) else {
        let names = Vec::from_iter(layouts.iter().map(|layout| layout.name.as_str())).join(", ");
        return sheet.error(format!(
            "no row has the headings of a known layout ({names})"
        ));
    };
    let missing = Vec::from_iter(missing.into_iter().map(quoted)).join(", ");
    sheet.error_on(
        row,
        format!("no layout fits this file; the nearest, {}, needs the headings {missing}. Add your own in `statement_layouts`", layout.name),
    )
}
