//! `lango statements`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use clap::Subcommand;
use serde::Serialize;
use uuid::Uuid;

use super::Options;
use super::admin::Admin;
use super::calls::show_settled;
use super::output::{fields, or_dash, show, table};
use super::proof::ProofArgs;
use crate::base::{progress, sheet};
use crate::ledger::statements::{Item, Section, Statement, Total, sum_text};
use crate::server::api::statements::{Confirming, ItemQuery, StatementUpload, StatementView};

const POLL_EVERY: Duration = Duration::from_millis(100);
/// How many items of each section a report prints.
const FIRST_ITEMS: usize = 20;

#[derive(Subcommand)]
pub enum Statements {
    /// Reconcile a provider's statement against the ledger. No call changes until you confirm it
    Import {
        /// CSV, xls or xlsx
        file: PathBuf,
        /// Whose payments it lists. Repeat this if several upstreams use the account
        #[arg(long, required = true, value_name = "NAME")]
        upstream: Vec<String>,
    },
    /// List the statements that were imported, the latest period first
    List,
    /// Show a statement's report
    Show {
        id: Uuid,
        /// List every item of one section
        #[arg(long)]
        section: Option<Section>,
    },
    /// Settle calls as a statement proposes, and give calls their receipts and fees
    Confirm {
        id: Uuid,
        /// Confirm only if the report has the revision that `show` printed
        #[arg(long)]
        revision: Option<String>,
        #[command(flatten)]
        proof: ProofArgs,
    },
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    statement: Statement,
    /// The first page of each section that needs a person.
    items: BTreeMap<Section, Vec<Item>>,
}

impl Statements {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        let admin = Admin::connect(options)?;
        match self {
            Self::Import { file, upstream } => {
                let statement = import(&admin, &file, &upstream).await?;
                show(options, &with_items(&admin, statement).await?, report)
            }
            Self::List => {
                let statements: Vec<Statement> = admin.get(&["statements"], &()).await?;
                show(options, &statements[..], list)
            }
            Self::Show { id, section } => {
                let view: StatementView = admin.get(&["statements", &id.to_string()], &()).await?;
                let cause = view
                    .failure
                    .unwrap_or("It is still being imported.".to_owned());
                let statement = view.report.context(cause)?;
                let Some(section) = section else {
                    return show(options, &with_items(&admin, statement).await?, report);
                };
                let mut items = Vec::new();
                for page in 0..statement.pages(section) {
                    items.extend(page_of(&admin, id, ItemQuery { section, page }).await?);
                }
                show(options, &items[..], |items| item_table(&statement, items))
            }
            Self::Confirm {
                id,
                revision,
                proof,
            } => {
                let confirming = Confirming {
                    revision,
                    proof: proof.offered()?,
                };
                show_settled(
                    options,
                    &admin
                        .post(&["statements", &id.to_string(), "confirm"], &confirming)
                        .await?,
                )
            }
        }
    }
}

pub(super) async fn import(
    admin: &Admin,
    file: &Path,
    upstreams: &[String],
) -> anyhow::Result<Statement> {
    let query = StatementUpload {
        upstream: upstreams.join(","),
        name: file
            .file_name()
            .map(|name| name.to_string_lossy().into_owned()),
    };
    let bytes = sheet::read_file(file)?;
    let bar = progress::bar(100, "percent");
    bar.tick();
    let mut view: StatementView = admin.upload(&["statements"], &query, bytes).await?;
    while let Some(percent) = view.percent {
        bar.set_position(percent.into());
        tokio::time::sleep(POLL_EVERY).await;
        view = admin
            .get(&["statements", &view.id.to_string()], &())
            .await?;
    }
    if let Some(failure) = view.failure {
        bail!(failure);
    }
    view.report.context("the import left no report")
}

async fn page_of(admin: &Admin, id: Uuid, query: ItemQuery) -> anyhow::Result<Vec<Item>> {
    admin
        .get(&["statements", &id.to_string(), "items"], &query)
        .await
}

async fn with_items(admin: &Admin, statement: Statement) -> anyhow::Result<Report> {
    let mut items = BTreeMap::new();
    for &section in statement
        .sections
        .keys()
        .filter(|section| section.needs_a_person())
    {
        items.insert(
            section,
            page_of(admin, statement.id, ItemQuery { section, page: 0 }).await?,
        );
    }
    Ok(Report { statement, items })
}

fn list(statements: &[Statement]) -> String {
    let row = |statement: &Statement| {
        [
            statement.id.to_string(),
            statement.name.clone(),
            statement.upstreams.join(","),
            statement.period_text(),
            statement.total.count.to_string(),
            Section::DISCREPANCIES
                .map(|section| statement.count(section))
                .iter()
                .sum::<usize>()
                .to_string(),
            if statement.awaits_confirmation() {
                "yes"
            } else {
                "-"
            }
            .to_owned(),
        ]
    };
    let header = [
        "ID",
        "FILE",
        "UPSTREAM",
        "PERIOD",
        "ROWS",
        "DISCREPANCIES",
        "TO CONFIRM",
    ];
    table(
        header,
        statements.iter().map(row),
        "No statement has been imported.",
    )
}

fn report(Report { statement, items }: &Report) -> String {
    let id = statement.id;
    let balance = match &statement.balances {
        Some([opening, closing]) => format!("{opening} to {closing}"),
        None => "none in this layout, so a row that was removed would not show".to_owned(),
    };
    let mut about = vec![
        ("id", id.to_string()),
        (
            "file",
            format!("{} ({} layout)", statement.name, statement.layout),
        ),
        ("sha256", statement.sha256.clone()),
        ("upstream", statement.upstreams.join(", ")),
        (
            "period",
            format!("{}, {}", statement.period_text(), statement.time_zone),
        ),
        ("balance", balance),
    ];
    about.extend((statement.confirmation.as_ref()).map(|confirmed| {
        (
            "confirmed",
            format!("by {} at {}", confirmed.by, statement.local(confirmed.at)),
        )
    }));
    let row = |(name, total): (&str, &Total)| {
        [
            name.to_owned(),
            total.count.to_string(),
            sum_text(&total.paid_in),
            sum_text(&total.paid_out),
        ]
    };
    let totals = statement
        .totals()
        .into_iter()
        .map(|(section, total)| (section.map_or("All rows", Section::title), total));
    let mut blocks = vec![
        fields(about),
        table(["", "COUNT", "PAID IN", "PAID OUT"], totals.map(row), ""),
    ];
    for (section, items) in items {
        let first = &items[..items.len().min(FIRST_ITEMS)];
        let mut block = format!("{}\n{}", section.title(), item_table(statement, first));
        if let more @ 1.. = statement.count(*section) - first.len() {
            block += &format!("\nand {more} more: lango statements show {id} --section {section}");
        }
        blocks.push(block);
    }
    if statement.awaits_confirmation() {
        let (what, revision) = (statement.confirmation_text(), &statement.revision);
        blocks.push(format!(
            "{what}\nlango statements confirm {id} --revision {revision}"
        ));
    }
    blocks.join("\n\n")
}

fn item_table(statement: &Statement, items: &[Item]) -> String {
    let row = |item: &Item| {
        let mut words = Vec::from_iter(item.party.iter().chain(&item.details).cloned());
        words.extend(item.state.map(|state| match item.settle_as {
            Some(ending) => format!("{state} to {ending}"),
            None => state.to_string(),
        }));
        words.extend(item.matched_by.map(|by| format!("by {by}")));
        words.extend(item.note.clone());
        let calls = Vec::from_iter(
            item.call
                .iter()
                .chain(&item.candidates)
                .map(Uuid::to_string),
        );
        [
            or_dash(item.row),
            statement.local(item.at),
            or_dash(item.id.as_ref()),
            format!(
                "{} {}",
                item.amount,
                if item.incoming { "in" } else { "out" }
            ),
            or_dash(Some(calls.join(" ")).filter(|calls| !calls.is_empty())),
            words.join("; "),
        ]
    };
    table(
        ["ROW", "TIME", "ID", "AMOUNT", "CALL", "WHAT IT IS"],
        items.iter().map(row),
        "None.",
    )
}
