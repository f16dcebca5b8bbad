//! `lango payments export`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum};
use tempfile::NamedTempFile;

use super::Options;
use super::admin::Admin;
use super::search::Filters;
use crate::base::progress;
use crate::evidence::payments::{ExcelSheet, ExportFormat, row_from_json};
use crate::server::api::MOST_CALLS_HEADER;
use crate::server::api::views::CallQuery;

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    filters: Filters,
    /// Only the payments that this search finds
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// The file to write, in place of standard output. It appears only once it is whole
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// By default, that of the file's extension, or else csv
    #[arg(long)]
    format: Option<ExportFormat>,
}

impl Export {
    pub async fn run(self, options: &Options, admin: &Admin) -> anyhow::Result<()> {
        let extension = self
            .out
            .as_ref()
            .and_then(|path| path.extension()?.to_str());
        let format = (self.format)
            .or(extension.and_then(|name| ExportFormat::from_str(name, true).ok()))
            .unwrap_or(if options.json {
                ExportFormat::Jsonl
            } else {
                ExportFormat::Csv
            });
        let query = self.filters.query(self.search);
        let Some(path) = &self.out else {
            ensure!(
                format != ExportFormat::Xlsx,
                "a workbook needs a file; add --out payments.xlsx"
            );
            let print = |lines: &[u8]| Ok(io::stdout().write_all(lines)?);
            return download(admin, format, &query, print).await.map(drop);
        };
        // The finished file is renamed into place, which would replace a device or a pipe.
        ensure!(
            path.is_file() || !path.exists(),
            "{} is not a file",
            path.display()
        );
        let cannot_write = || format!("cannot write {}", path.display());
        let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty());
        let dir = dir.unwrap_or(Path::new("."));
        let mut file = NamedTempFile::new_in(dir).with_context(cannot_write)?;
        let rows = if format == ExportFormat::Xlsx {
            // Built here, so that its size costs the gateway nothing.
            let mut sheet = ExcelSheet::new(dir).with_context(cannot_write)?;
            let add = |lines: &[u8]| {
                let mut lines = lines.split_inclusive(|byte| *byte == b'\n');
                Ok(lines.try_for_each(|line| sheet.add(row_from_json(line)?))?)
            };
            let rows = download(admin, ExportFormat::Jsonl, &query, add).await?;
            sheet.save(&mut file).with_context(cannot_write)?;
            rows
        } else {
            let write = |lines: &[u8]| file.write_all(lines).with_context(cannot_write);
            download(admin, format, &query, write).await?
        };
        file.persist(path).with_context(cannot_write)?;
        let noun = if rows == 1 { "payment" } else { "payments" };
        eprintln!("Wrote {rows} {noun} to {}.", path.display());
        Ok(())
    }
}

/// Hands whole lines to `take` as they come, and returns the number of rows.
async fn download(
    admin: &Admin,
    format: ExportFormat,
    query: &CallQuery,
    mut take: impl FnMut(&[u8]) -> anyhow::Result<()>,
) -> anyhow::Result<u64> {
    let mut response = admin
        .download(&["exports", &format.to_string()], query)
        .await?;
    let most_calls = response.headers().get(MOST_CALLS_HEADER);
    let most_calls = most_calls.and_then(|count| count.to_str().ok()?.parse().ok());
    let bar = progress::bar(
        most_calls.context("that is no export of Lango's; check --url")?,
        "payments",
    );
    let (mut pending, mut lines) = (Vec::new(), 0_u64);
    while let Some(chunk) =
        (response.chunk().await).context("the export broke off, and is not complete")?
    {
        pending.extend_from_slice(&chunk);
        let Some(last) = pending.iter().rposition(|byte| *byte == b'\n') else {
            continue;
        };
        take(&pending[..=last])?;
        lines += pending.drain(..=last).filter(|byte| *byte == b'\n').count() as u64;
        bar.set_position(lines);
    }
    Ok(lines.saturating_sub((format == ExportFormat::Csv).into()))
}
