//! Reads a table from CSV, TSV, `.xlsx` or `.xls`, as rows of text.
//!
//! Cells are trimmed, empty rows are left out, and each row keeps the number that its author sees.
//! A workbook's number is written plainly, as `1250.5`, and its date as `2027-01-31` or
//! `2027-01-31 14:05:33`. What the columns mean, and which row holds the headings, is for the
//! caller to say. Reading blocks, so a server does it off its async threads.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{Cursor, Read};
use std::path::Path;

use calamine::{Data, Reader, SheetType, SheetVisible, Xls, XlsOptions, Xlsx};

use super::source::{Source, SourceError};

const MB: usize = 1024 * 1024;
/// The largest file.
pub const MAX_BYTES: usize = 32 * MB;
pub const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// The most that an `.xlsx` file may unpack to, and that the cells of any file may add up to.
const MAX_UNPACKED_BYTES: usize = 128 * MB;
/// The parts of an `.xlsx` file that are held in memory whole, and the most that each unpacks to.
const MAX_PART_BYTES: [(&str, usize); 2] = [("sharedstrings.xml", 32 * MB), ("styles.xml", 4 * MB)];
/// An `.xls` file is held in memory whole. This fits all its 65,536 rows at 30 columns.
const MAX_XLS_CELLS: usize = 2_000_000;
const MAX_COLUMNS: usize = 256;
/// How many rows show which separator is meant.
const SAMPLE_ROWS: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Row {
    /// The row of a workbook, or the line of a text file on which it starts. The first is 1.
    pub number: usize,
    pub cells: Vec<String>,
}

impl Row {
    /// Empty, if the row ends before that column.
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(String::as_str)
    }

    fn is_empty(&self) -> bool {
        let is_filler = |c: char| c == ' ' || SEPARATORS.map(char::from).contains(&c);
        self.iter().all(|cell| cell.chars().all(is_filler))
    }
}

/// Spreadsheets keep a number as text by writing `'0712` or `="0712"`.
pub fn as_typed(cell: &str) -> &str {
    cell.trim_start_matches(['\'', '=']).trim_matches('"')
}

pub struct Sheet {
    name: String,
    content: Content,
    refuses_other_sheets: bool,
}

enum Content {
    Text { text: String, separator: u8 },
    Xlsx(Vec<u8>),
    Xls(Vec<u8>),
}

type Visit<'a> = dyn FnMut(Row) -> Result<(), SourceError> + 'a;

/// The bytes of a file, unless there are more than [`MAX_BYTES`].
pub fn read_file(path: &Path) -> Result<Vec<u8>, SourceError> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| SourceError::new(path.display(), error))?;
    check_size(path.display(), &bytes).map(|()| bytes)
}

fn check_size(name: impl Display, bytes: &[u8]) -> Result<(), SourceError> {
    if bytes.len() > MAX_BYTES {
        let cause = format!("a sheet may be {} MB at most; split it", MAX_BYTES / MB);
        return Err(SourceError::new(name, cause));
    }
    Ok(())
}

impl Sheet {
    /// The format goes by the content, since portals name their CSV files `.xls`.
    pub fn decode(name: String, bytes: Vec<u8>) -> Result<Self, SourceError> {
        check_size(&name, &bytes)?;
        let content = match bytes[..] {
            [b'P', b'K', 3, 4, ..] => Content::Xlsx(bytes),
            [0xD0, 0xCF, 0x11, 0xE0, ..] => Content::Xls(bytes),
            _ => {
                let source = Source::decode(name, &bytes)?;
                return Ok(Self::from(source));
            }
        };
        Ok(Self {
            name,
            content,
            refuses_other_sheets: false,
        })
    }

    /// Takes the separator under which the first rows `score` highest, and on a tie the earliest of
    /// [`SEPARATORS`]. A caller that knows its headings can choose better than the default, which
    /// goes by how many rows have the same number of cells.
    pub fn separated_by<Score: Ord>(mut self, score: impl Fn(&[Row]) -> Score) -> Self {
        if let Content::Text { text, separator } = &mut self.content {
            let best = SEPARATORS.into_iter().rev().max_by_key(|candidate| {
                let sample = records(text, *candidate).take(SAMPLE_ROWS);
                score(&sample.map(|(row, _)| row).collect::<Vec<_>>())
            });
            *separator = best.unwrap_or(*separator);
        }
        self
    }

    /// Of a workbook, only the first visible sheet is read. This refuses one in which another
    /// visible sheet has cells, for a caller to whom a row passed over would matter.
    pub fn refusing_other_sheets(self) -> Self {
        Self {
            refuses_other_sheets: true,
            ..self
        }
    }

    /// A workbook has none.
    pub fn separator(&self) -> Option<u8> {
        match self.content {
            Content::Text { separator, .. } => Some(separator),
            Content::Xlsx(_) | Content::Xls(_) => None,
        }
    }

    /// Every row, unless there are more than `max_rows`.
    pub fn rows(&self, max_rows: usize) -> Result<Vec<Row>, SourceError> {
        let mut rows = Vec::new();
        self.for_each_row(|row| {
            if rows.len() == max_rows {
                let cause = format!("there are more than {max_rows} rows; split the sheet");
                return Err(self.error_on(row.number, cause));
            }
            rows.push(row);
            Ok(())
        })?;
        Ok(rows)
    }

    /// Hands over one row at a time, and keeps none. It stops at the first error of `visit`.
    pub fn for_each_row(
        &self,
        mut visit: impl FnMut(Row) -> Result<(), SourceError>,
    ) -> Result<(), SourceError> {
        // Many cells of a workbook can share one long text, so a small file can make large rows.
        let mut total_bytes = 0;
        let mut visit = |row: Row| {
            let sizes = row.iter().map(|cell| cell.len() + size_of::<String>());
            total_bytes += sizes.sum::<usize>();
            if total_bytes > MAX_UNPACKED_BYTES {
                return Err(self.too_large("its cells", MAX_UNPACKED_BYTES));
            }
            if row.is_empty() { Ok(()) } else { visit(row) }
        };
        match &self.content {
            Content::Text { text, separator } => self.visit_text(text, *separator, &mut visit),
            Content::Xlsx(bytes) => self.visit_xlsx(bytes, &mut visit),
            Content::Xls(bytes) => self.visit_xls(bytes, &mut visit),
        }
    }

    pub fn error(&self, message: impl Display) -> SourceError {
        SourceError::new(&self.name, message)
    }

    pub fn error_on(&self, row: usize, message: impl Display) -> SourceError {
        SourceError {
            line: Some(row),
            ..self.error(message)
        }
    }

    fn visit_text(&self, text: &str, separator: u8, visit: &mut Visit) -> Result<(), SourceError> {
        for (row, written) in records(text, separator) {
            if written.contains('\n') && !written.matches('"').count().is_multiple_of(2) {
                let cause = "a quotation mark is not closed, so the rows below it would be lost";
                return Err(self.error_on(row.number, cause));
            }
            if row.iter().skip(MAX_COLUMNS).any(|cell| !cell.is_empty()) {
                return Err(self.too_wide(row.number));
            }
            visit(row)?;
        }
        Ok(())
    }

    fn visit_xlsx(&self, bytes: &[u8], visit: &mut Visit) -> Result<(), SourceError> {
        self.check_unpacked_size(bytes)?;
        let unreadable = |error| self.unreadable(error);
        let mut workbook = Xlsx::new(Cursor::new(bytes)).map_err(unreadable)?;
        let mut read = None;
        for name in visible_sheets(workbook.sheets_metadata()) {
            let mut cells = workbook.worksheet_cells_reader(&name).map_err(unreadable)?;
            let cells = std::iter::from_fn(|| cells.next_cell().transpose()).map(|cell| {
                let cell = cell.map_err(unreadable)?;
                let (row, column) = cell.get_position();
                let text = text_of(&cell.get_value().clone().into());
                Ok((row as usize, column as usize, text))
            });
            self.visit_cells(&name, &mut read, cells, visit)?;
        }
        Ok(())
    }

    fn visit_xls(&self, bytes: &[u8], visit: &mut Visit) -> Result<(), SourceError> {
        let unreadable = |error| self.unreadable(error);
        let mut options = XlsOptions::default();
        options.max_cells = MAX_XLS_CELLS as _;
        let mut workbook =
            Xls::new_with_options(Cursor::new(bytes), options).map_err(unreadable)?;
        let mut read = None;
        for name in visible_sheets(workbook.sheets_metadata()) {
            let range = workbook.worksheet_range(&name).map_err(unreadable)?;
            let (top, left) = range.start().unwrap_or_default();
            let cells = range.used_cells().map(|(row, column, value)| {
                Ok((top as usize + row, left as usize + column, text_of(value)))
            });
            self.visit_cells(&name, &mut read, cells, visit)?;
        }
        Ok(())
    }

    /// Gathers one sheet's cells into rows. `read` names the sheet whose rows have been visited.
    fn visit_cells(
        &self,
        name: &str,
        read: &mut Option<String>,
        cells: impl Iterator<Item = Result<(usize, usize, String), SourceError>>,
        visit: &mut Visit,
    ) -> Result<(), SourceError> {
        if read.is_some() && !self.refuses_other_sheets {
            return Ok(());
        }
        let mut row = Row::default();
        for cell in cells {
            let (index, column, text) = cell?;
            if text.is_empty() {
                continue;
            }
            if let Some(first) = read {
                let (first, name) = (super::text::quoted(first), super::text::quoted(name));
                return Err(self.error(format!(
                    "both the sheets {first} and {name} have rows; delete or hide all but one"
                )));
            }
            if index + 1 != row.number {
                visit(std::mem::take(&mut row))?;
                row.number = index + 1;
            }
            if column >= MAX_COLUMNS {
                return Err(self.too_wide(row.number));
            }
            if row.cells.len() <= column {
                row.cells.resize(column + 1, String::new());
            }
            row.cells[column] = text;
        }
        if row.number > 0 {
            *read = Some(name.to_owned());
        }
        visit(row)
    }

    /// Unpacks each part and counts its bytes, since the size that an archive declares can be false.
    fn check_unpacked_size(&self, bytes: &[u8]) -> Result<(), SourceError> {
        let mut archive =
            zip::ZipArchive::new(Cursor::new(bytes)).map_err(|error| self.unreadable(error))?;
        let mut total_bytes = 0;
        for index in 0..archive.len() {
            let part = archive
                .by_index(index)
                .map_err(|error| self.unreadable(error))?;
            let name = String::from_utf8_lossy(part.name_raw()).to_lowercase();
            let own_limit = MAX_PART_BYTES.iter().find(|(end, _)| name.ends_with(end));
            let limit = own_limit.map_or(MAX_UNPACKED_BYTES, |(_, limit)| *limit);
            let size = match part.size() {
                declared if declared > limit as u64 => declared,
                _ => std::io::copy(&mut part.take(limit as u64 + 1), &mut std::io::sink())
                    .map_err(|error| self.unreadable(error))?,
            };
            total_bytes = size.saturating_add(total_bytes);
            if size > limit as u64 || total_bytes > MAX_UNPACKED_BYTES as u64 {
                return Err(self.too_large("its unpacked contents", limit));
            }
        }
        Ok(())
    }

    fn too_large(&self, what: &str, limit_bytes: usize) -> SourceError {
        let limit = limit_bytes / MB;
        self.error(format!("{what} are over {limit} MB; split the sheet"))
    }

    fn too_wide(&self, row: usize) -> SourceError {
        self.error_on(row, format!("there are more than {MAX_COLUMNS} columns"))
    }

    fn unreadable(&self, error: impl Display) -> SourceError {
        let cause = super::text::plain(&error.to_string());
        self.error(format!(
            "this workbook cannot be read ({cause}); save it as .xlsx or CSV, with no password"
        ))
    }
}

impl From<Source> for Sheet {
    fn from(Source { name, text }: Source) -> Self {
        let separator = SEPARATORS[0];
        let sheet = Self {
            name,
            content: Content::Text { text, separator },
            refuses_other_sheets: false,
        };
        sheet.separated_by(regularity)
    }
}

/// How many rows have the commonest number of cells, and that number. One cell alone is no sign of
/// a separator.
fn regularity(rows: &[Row]) -> Option<(usize, usize)> {
    let mut by_width = BTreeMap::<usize, usize>::new();
    for row in rows.iter().filter(|row| row.cells.len() > 1) {
        *by_width.entry(row.cells.len()).or_default() += 1;
    }
    by_width.into_iter().map(|(width, n)| (n, width)).max()
}

/// The rows of a text that are not empty, each with the text that it was read from.
fn records(text: &str, separator: u8) -> impl Iterator<Item = (Row, &str)> {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    let mut record = csv::StringRecord::new();
    let all = std::iter::from_fn(move || {
        let start = reader.position().clone();
        // Text in memory, with rows of any length, leaves the reader no way to fail.
        if !reader.read_record(&mut record).ok()? {
            return None;
        }
        let span = text.get(start.byte() as usize..reader.position().byte() as usize)?;
        // The position is that of any empty lines before the row.
        let written = span.trim_start_matches('\n');
        let mut cells = record.iter().map(str::trim);
        let mut row = Row {
            number: start.line() as usize + span.len() - written.len(),
            cells: cells.by_ref().take(MAX_COLUMNS).map(Into::into).collect(),
        };
        // One is enough to show that the row is too wide.
        row.cells
            .extend(cells.find(|cell| !cell.is_empty()).map(Into::into));
        Some((row, written.trim_end_matches('\n')))
    });
    // The second test is for Excel's note of the separator.
    all.filter(|(row, written)| {
        let is_note = row.number == 1 && written.starts_with("sep=") && written.len() <= 5;
        !row.is_empty() && !is_note
    })
}

fn visible_sheets(sheets: &[calamine::Sheet]) -> Vec<String> {
    (sheets.iter())
        .filter(|sheet| sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible)
        .map(|sheet| sheet.name.clone())
        .collect()
}

fn text_of(value: &Data) -> String {
    match value {
        Data::Float(number) => number_text(*number),
        Data::DateTime(time) if time.is_datetime() => {
            let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
            // A time is stored as a fraction of a day, which can fall just short of its second.
            let rounded = jiff::civil::Date::new(year as i16, month as i8, day as i8)
                .and_then(|date| {
                    let time = jiff::civil::Time::new(hour as i8, minute as i8, second as i8, 0)?;
                    let carry = jiff::SignedDuration::from_secs((milli >= 500).into());
                    date.to_datetime(time).checked_add(carry)
                })
                .map(|at| at.strftime("%Y-%m-%d %H:%M:%S").to_string());
            match rounded {
                Ok(text) => text.trim_end_matches(" 00:00:00").to_owned(),
                Err(_) => format!("{year:04}-{month:02}-{day:02}"),
            }
        }
        // Marked, so that a duration cannot pass for an amount.
        Data::DateTime(duration) => format!("{} days", number_text(duration.as_f64())),
        Data::DateTimeIso(text) => text.replacen('T', " ", 1),
        other => other.to_string().trim().to_owned(),
    }
}

/// A number at the 15 digits that spreadsheets keep, so that a sum of 0.1 and 0.2 is `0.3`. A longer
/// one has lost digits, and is written as a spreadsheet shows it, `1.23456789012346E+17`.
fn number_text(number: f64) -> String {
    let scientific = format!("{number:.14E}");
    match scientific.parse::<f64>() {
        Ok(rounded) if rounded.abs() < 1e15 => rounded.to_string(),
        _ => scientific.replace('E', "E+"),
    }
}

#[cfg(test)]
mod tests;
