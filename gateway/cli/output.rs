//! Terminal output. Text from agents and upstreams is escaped, so it cannot move the cursor or
//! reorder a line.

use std::io::{self, Write};

use comfy_table::{Table, presets};
use jiff::Timestamp;
use serde::Serialize;

use super::Options;

pub use crate::base::text::{plain, plain_lines};

/// Like `println!`, but a closed pipe is an error instead of a panic.
pub fn say(text: impl std::fmt::Display) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Prints `value` as JSON under `--json`, and otherwise through `render`.
pub fn show<T: Serialize + ?Sized>(
    options: &Options,
    value: &T,
    render: impl FnOnce(&T) -> String,
) -> anyhow::Result<()> {
    say(if options.json {
        serde_json::to_string_pretty(value)?
    } else {
        render(value)
    })
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    if_empty: &str,
) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
    if table.is_empty() {
        return if_empty.to_owned();
    }
    table.set_header(header);
    table
        .column_iter_mut()
        .for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// One `label  value` line for each pair.
pub fn fields(pairs: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let lines: Vec<String> = pairs
        .into_iter()
        .map(|(label, value)| format!("{label:<10} {}", plain(&value)))
        .collect();
    lines.join("\n")
}

pub fn time(at: Timestamp) -> String {
    format!("{at:.0}")
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}
