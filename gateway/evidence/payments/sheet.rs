//! Writes rows of payments as CSV, JSON Lines or an Excel workbook.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use rust_xlsxwriter::{ExcelDateTime, Format, Workbook, XlsxError};
use serde::{Deserialize, Serialize};

use crate::evidence::audit::escape_formulas;

/// The most that a cell of Excel holds.
const MAX_CELL_CHARS: usize = 32_767;
/// A sheet has 1,048,576 rows, and the first is its heading.
const ROWS_PER_SHEET: u32 = 1_048_575;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CellKind {
    Text,
    /// A plain decimal that Lango wrote.
    Number,
    /// Such as `2026-06-01 12:00:00`.
    Time,
}

/// Each column's name, its kind, and its width in Excel. `docs/reference/books.md` explains them.
pub const COLUMNS: [(&str, CellKind, u8); 28] = [
    ("time", CellKind::Time, 19),
    ("time_zone", CellKind::Text, 15),
    ("direction", CellKind::Text, 9),
    ("state", CellKind::Text, 11),
    ("amount", CellKind::Number, 14),
    ("currency", CellKind::Text, 9),
    ("counted_out", CellKind::Number, 14),
    ("counted_in", CellKind::Number, 14),
    ("fee", CellKind::Number, 10),
    ("fee_currency", CellKind::Text, 12),
    ("payee", CellKind::Text, 18),
    ("registered_name", CellKind::Text, 18),
    ("key", CellKind::Text, 24),
    ("reference", CellKind::Text, 24),
    ("receipt", CellKind::Text, 14),
    ("agent", CellKind::Text, 16),
    ("team", CellKind::Text, 12),
    ("approvers", CellKind::Text, 16),
    ("mandate", CellKind::Text, 38),
    ("upstream", CellKind::Text, 12),
    ("tool", CellKind::Text, 18),
    ("run", CellKind::Text, 16),
    ("failure", CellKind::Text, 24),
    ("simulated", CellKind::Text, 10),
    ("id", CellKind::Text, 38),
    ("item", CellKind::Number, 6),
    ("batch", CellKind::Text, 38),
    ("row_reference", CellKind::Text, 16),
];

/// In the order of [`COLUMNS`]. An empty cell has no value.
pub type Row = [String; COLUMNS.len()];

#[derive(Debug, thiserror::Error)]
pub enum SheetError {
    #[error(transparent)]
    Csv(#[from] csv::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Excel(#[from] XlsxError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ExportFormat {
    Csv,
    /// An Excel workbook
    Xlsx,
    /// One JSON object on each line
    Jsonl,
}

impl ExportFormat {
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Csv => "text/csv; charset=utf-8",
            Self::Xlsx => "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
            Self::Jsonl => "application/jsonl",
        }
    }

    /// What a file of lines starts with.
    pub fn heading(self) -> Vec<u8> {
        if self != Self::Csv {
            return Vec::new();
        }
        // Without a byte order mark, Excel reads the file in the system code page.
        let names = COLUMNS.map(|(name, ..)| name).join(",");
        format!("\u{feff}{names}\n").into_bytes()
    }

    /// One line for each row. No cell has a line break left in it.
    pub fn lines(self, rows: &[Row]) -> Result<Vec<u8>, SheetError> {
        let mut bytes = Vec::new();
        if self == Self::Csv {
            let mut sheet = csv::Writer::from_writer(&mut bytes);
            for row in rows {
                for (cell, (_, kind, _)) in row.iter().zip(COLUMNS) {
                    match kind {
                        CellKind::Text => sheet.write_field(escape_formulas(cell))?,
                        CellKind::Number | CellKind::Time => sheet.write_field(cell)?,
                    }
                }
                sheet.write_record(None::<&[u8]>)?;
            }
            sheet.flush()?;
        } else {
            for row in rows {
                let cells = COLUMNS.iter().map(|(name, ..)| name).zip(row);
                let filled: BTreeMap<_, _> = cells.filter(|(_, cell)| !cell.is_empty()).collect();
                serde_json::to_writer(&mut bytes, &filled)?;
                bytes.push(b'\n');
            }
        }
        Ok(bytes)
    }
}

/// Reads one line of JSON Lines back.
pub fn row_from_json(line: &[u8]) -> Result<Row, SheetError> {
    let mut cells: BTreeMap<&str, String> = serde_json::from_slice(line)?;
    Ok(COLUMNS.map(|(name, ..)| cells.remove(name).unwrap_or_default()))
}

/// A workbook whose rows go to a temporary file as they are added, so its memory stays constant.
pub struct ExcelSheet {
    workbook: Workbook,
    time_format: Format,
    money_format: Format,
    sheets: usize,
    /// In the last sheet.
    rows: u32,
}

impl ExcelSheet {
    pub fn new(temporary_dir: &Path) -> Result<Self, SheetError> {
        let mut workbook = Workbook::new();
        workbook.set_tempdir(temporary_dir)?;
        let mut sheet = Self {
            workbook,
            time_format: Format::new().set_num_format("yyyy-mm-dd hh:mm:ss"),
            money_format: Format::new().set_num_format("#,##0.00####"),
            sheets: 0,
            rows: 0,
        };
        sheet.start_sheet()?;
        Ok(sheet)
    }

    fn start_sheet(&mut self) -> Result<(), XlsxError> {
        (self.sheets, self.rows) = (self.sheets + 1, 0);
        let sheet = self.workbook.add_worksheet_with_constant_memory()?;
        sheet.set_name(match self.sheets {
            1 => "Payments".to_owned(),
            number => format!("Payments {number}"),
        })?;
        sheet.set_freeze_panes(1, 0)?;
        let bold = Format::new().set_bold();
        for (column, (name, _, width)) in (0..).zip(COLUMNS) {
            sheet.set_column_width(column, width)?;
            sheet.write_string_with_format(0, column, name, &bold)?;
        }
        Ok(())
    }

    /// Text is written as a string, which a spreadsheet never takes for a formula or a number.
    pub fn add(&mut self, row: Row) -> Result<(), SheetError> {
        if self.rows == ROWS_PER_SHEET {
            self.start_sheet()?;
        }
        self.rows += 1;
        let (sheet, at) = (
            self.workbook.worksheet_from_index(self.sheets - 1)?,
            self.rows,
        );
        for (column, (mut cell, (name, kind, _))) in (0..).zip(row.into_iter().zip(COLUMNS)) {
            if cell.is_empty() {
                continue;
            }
            // An amount has at most 15 digits, all of which a double keeps.
            let number = (kind == CellKind::Number).then(|| cell.parse::<f64>().ok());
            match number.flatten() {
                Some(number) if name == "item" => sheet.write_number(at, column, number)?,
                Some(number) => {
                    sheet.write_number_with_format(at, column, number, &self.money_format)?
                }
                None if kind == CellKind::Time => {
                    let time = ExcelDateTime::parse_from_str(&cell)?;
                    sheet.write_datetime_with_format(at, column, time, &self.time_format)?
                }
                None => {
                    cell.truncate(cell.floor_char_boundary(MAX_CELL_CHARS));
                    sheet.write_string(at, column, cell)?
                }
            };
        }
        Ok(())
    }

    pub fn save(mut self, out: impl Write + Send) -> Result<(), SheetError> {
        Ok(self.workbook.save_to_writer(out)?)
    }
}
