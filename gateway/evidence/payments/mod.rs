//! The books: one row for each payment, as a spreadsheet, and their totals.

mod sheet;
mod totals;

pub use sheet::{ExcelSheet, ExportFormat, Row, row_from_json};
pub use totals::{GroupBy, Sums, Totals};
