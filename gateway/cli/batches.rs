//! `lango batches`. A batch is approved and denied as any hold is, with `lango holds`.

use std::path::PathBuf;

use clap::Subcommand;
use serde::Serialize;
use uuid::Uuid;

use super::Options;
use super::admin::Admin;
use super::calls::{details, payments};
use super::output::{or_dash, show, table};
use crate::base::sheet::read_file;
use crate::ledger::batches::RowFilter;
use crate::server::api::views::{
    CallView, NewBatch, Nothing, RowQuery, RowView, RowsView, Striking,
};

const PAGE: u32 = 1000;

#[derive(Subcommand)]
pub enum Batches {
    /// Check a CSV or Excel sheet of payments, and hold it for someone else's approval
    Create {
        file: PathBuf,
        /// A repeat under the same key returns the first batch. By default each upload is new
        #[arg(long)]
        key: Option<String>,
        /// Whose batch it is, if you are in several teams
        #[arg(long)]
        team: Option<String>,
    },
    /// List the newest batches
    List,
    /// Show a batch and where each of its rows stands
    Show {
        id: Uuid,
        #[arg(long, default_value = "all")]
        rows: RowFilter,
    },
    /// Take rows out of a held batch. The approvals so far no longer count
    Strike {
        id: Uuid,
        #[arg(required = true, value_name = "ROW", value_delimiter = ',')]
        rows: Vec<u32>,
    },
    /// Withdraw what has not been sent of a batch that you uploaded
    Cancel { id: Uuid },
}

#[derive(Serialize)]
struct WithRows {
    #[serde(flatten)]
    call: CallView,
    #[serde(flatten)]
    rows: RowsView,
}

impl Batches {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        let admin = Admin::connect(options)?;
        let call: CallView = match self {
            Self::Create { file, key, team } => {
                let new = NewBatch {
                    name: Some(file.display().to_string()),
                    idempotency_key: key.unwrap_or_else(|| Uuid::new_v4().to_string()),
                    team,
                };
                let held: CallView = admin.upload(&["batches"], &new, read_file(&file)?).await?;
                // Only a call's own view says whether enough people can approve it.
                admin.get(&["payments", &held.id.to_string()], &()).await?
            }
            Self::List => {
                let batches: Vec<CallView> = admin.get(&["batches"], &()).await?;
                return show(options, &batches[..], payments);
            }
            Self::Show { id, rows } => {
                let batch = WithRows {
                    rows: all_rows(&admin, id, rows).await?,
                    call: admin.get(&["payments", &id.to_string()], &()).await?,
                };
                return show(options, &batch, with_rows);
            }
            Self::Strike { id, rows } => {
                let rows = rows.into_iter().collect();
                let path = ["batches", &id.to_string(), "strike"];
                admin.post(&path, &Striking { rows }).await?
            }
            Self::Cancel { id } => {
                let path = ["batches", &id.to_string(), "cancel"];
                admin.post(&path, &Nothing {}).await?
            }
        };
        show(options, &call, details)
    }
}

async fn all_rows(admin: &Admin, id: Uuid, show: RowFilter) -> anyhow::Result<RowsView> {
    let (mut rows, mut after) = (Vec::new(), 0);
    loop {
        let limit = Some(PAGE);
        let query = RowQuery { show, after, limit };
        let path = ["batches", &id.to_string(), "rows"];
        let mut page: RowsView = admin.get(&path, &query).await?;
        rows.append(&mut page.rows);
        match page.next {
            Some(next) => after = next,
            None => return Ok(RowsView { rows, ..page }),
        }
    }
}

fn with_rows(WithRows { call, rows }: &WithRows) -> String {
    let line = |row: &RowView| {
        let codes = row.reasons.iter().chain(&row.notes);
        let mut remarks = row.remarks();
        remarks.extend(codes.map(|reason| reason.code.to_string()));
        [
            row.number.to_string(),
            row.state.clone(),
            row.amount.to_string(),
            row.payee.clone(),
            or_dash(row.name.as_ref()),
            or_dash(row.reference.as_ref()),
            remarks.join(", "),
        ]
    };
    let headings = [
        "ROW",
        "STATE",
        "AMOUNT",
        "PAYEE",
        "NAME",
        "REFERENCE",
        "REMARKS",
    ];
    let counts = rows.counts.iter().map(|(state, n)| format!("{n} {state}"));
    format!(
        "{}\n\n{}\n\n{}",
        details(call),
        table(headings, rows.rows.iter().map(line), "No such rows."),
        Vec::from_iter(counts).join(", ")
    )
}

/// The lines that a batch, or a row of one, adds to the details of its call.
pub(super) fn fields(call: &CallView) -> Vec<(&'static str, String)> {
    let row_of = call.row_of.iter();
    let mut lines: Vec<_> = row_of
        .map(|row| ("batch", format!("{}, row {}", row.batch, row.number)))
        .collect();
    if let Some(batch) = &call.batch {
        lines.push(("rows", format!("see `lango batches show {}`", call.id)));
        lines.push(("struck out", batch.struck.to_string()));
        lines.push(("new payees", batch.new_payees.to_string()));
        lines.extend(batch.comparison.iter().map(|last| {
            let changes = format!(
                "{}, of {}: {} added, {} changed, {} left out, {} the same",
                last.batch, last.total, last.added, last.changed, last.missing, last.unchanged
            );
            ("last batch", changes)
        }));
    }
    lines
}
