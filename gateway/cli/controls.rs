//! `lango mandates`, `lango budgets`, `lango freeze` and `lango unfreeze`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use uuid::Uuid;

use super::Options;
use super::admin::Admin;
use super::output::{or_dash, plain, show, table, time};
use super::payees::payee_file;
use super::proof::ProofArgs;
use crate::ledger::Balance;
use crate::model::caller::Identity;
use crate::model::mandate::Period;
use crate::model::money::Money;
use crate::server::api::views::{FreezeTarget, FreezeView, MandateView, NewMandate, Nothing};

/// `--json` lists them all.
const MAX_PAYEES_LISTED: usize = 5;

#[derive(Args)]
pub struct MandateArgs {
    #[arg(long)]
    agent: String,
    /// Such as "9,000 KES"
    #[arg(long)]
    total: Money,
    /// Start the total afresh each calendar week or month
    #[arg(long, value_name = "week|month")]
    every: Option<Period>,
    #[arg(long)]
    per_call: Money,
    /// Ask a person anyway above this amount
    #[arg(long)]
    ask_above: Option<Money>,
    /// How long it lasts, such as 7d
    #[arg(long)]
    expires: String,
    /// Only this payee; may be repeated
    #[arg(long = "payee")]
    payees: Vec<String>,
    /// Only the payees in this CSV or Excel sheet, and any given by --payee
    #[arg(long = "payee-file", value_name = "FILE")]
    file: Option<PathBuf>,
    /// Only this tool, named as agents see it; may be repeated
    #[arg(long = "tool")]
    tools: Vec<String>,
    #[command(flatten)]
    proof: ProofArgs,
}

#[derive(Subcommand)]
pub enum Mandates {
    /// Let an agent pay within limits without a person being asked each time
    Create(Box<MandateArgs>),
    /// List mandates, newest first
    List,
    /// End a mandate now
    Revoke { id: Uuid },
}

impl Mandates {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        let admin = Admin::connect(options)?;
        let mandate: MandateView = match self {
            Self::List => {
                return show(
                    options,
                    &admin.get::<Vec<_>>(&["mandates"], &()).await?[..],
                    mandates,
                );
            }
            Self::Revoke { id } => {
                admin
                    .post(&["mandates", &id.to_string(), "revoke"], &Nothing {})
                    .await?
            }
            Self::Create(args) => {
                let MandateArgs {
                    agent,
                    total,
                    per_call,
                    ask_above,
                    expires,
                    every,
                    payees,
                    file,
                    tools,
                    proof,
                } = *args;
                let payee_file = file.as_deref().map(payee_file).transpose()?;
                let proof = proof.offered()?;
                let new = NewMandate {
                    agent: Identity::new(agent),
                    total,
                    per_call,
                    ask_above,
                    expires,
                    every,
                    payees,
                    payee_file,
                    tools,
                    newest_seen: None,
                    proof,
                };
                admin.post(&["mandates"], &new).await?
            }
        };
        show(options, &mandate, |mandate| {
            mandates(std::slice::from_ref(mandate))
        })
    }
}

fn warn(warning: &str) {
    eprintln!("warning: {}", plain(warning));
}

fn mandates(mandates: &[MandateView]) -> String {
    mandates
        .iter()
        .filter_map(|mandate| mandate.warning.as_deref())
        .for_each(warn);
    let or = |list: &[String], otherwise: &str| {
        if list.is_empty() {
            otherwise.to_owned()
        } else {
            list.join(",")
        }
    };
    let row = |mandate: &MandateView| {
        let each = mandate
            .every
            .map_or(String::new(), |period| format!(" a {period}"));
        [
            mandate.id.to_string(),
            mandate.state.clone(),
            mandate.names.of(&mandate.agent).to_owned(),
            or_dash(
                mandate
                    .remaining
                    .zip(mandate.total)
                    .map(|(remaining, total)| format!("{remaining} of {total}{each}")),
            ),
            or_dash(mandate.per_call),
            or_dash(mandate.ask_above),
            match mandate.payees.len() {
                ..=MAX_PAYEES_LISTED => or(&mandate.payees, "any"),
                count => format!("{count} payees"),
            },
            or(&mandate.tools, "any that pays"),
            time(mandate.expires_at),
        ]
    };
    let header = [
        "ID",
        "STATE",
        "AGENT",
        "LEFT",
        "PER CALL",
        "ASK ABOVE",
        "PAYEES",
        "TOOLS",
        "EXPIRES",
    ];
    table(header, mandates.iter().map(row), "No mandates.")
}

pub async fn budgets(options: &Options) -> anyhow::Result<()> {
    let balances: Vec<Balance> = Admin::connect(options)?.get(&["budgets"], &()).await?;
    let row = |balance: &Balance| {
        [
            if balance.simulated {
                format!("{} (simulated)", balance.budget)
            } else {
                balance.budget.clone()
            },
            format!("{}, {}", balance.per, balance.window),
            or_dash(balance.holder.as_ref()),
            balance.spent.clone(),
            balance.remaining.clone(),
            balance.limit.clone(),
            or_dash(balance.resets_at.map(time)),
        ]
    };
    let header = [
        "BUDGET", "PER", "HOLDER", "SPENT", "LEFT", "LIMIT", "RESETS",
    ];
    show(options, &balances, |balances| {
        table(header, balances.iter().map(row), "No budgets.")
    })
}

/// `action` is `freeze` or `unfreeze`. Either prints what is frozen afterwards.
pub async fn set_freeze(
    options: &Options,
    action: &str,
    target: &FreezeTarget,
) -> anyhow::Result<()> {
    let admin = Admin::connect(options)?;
    let freezes: Vec<FreezeView> = admin.post(&[action], target).await?;
    freezes
        .iter()
        .filter_map(|view| view.warning.as_deref())
        .for_each(warn);
    let row = |FreezeView { freeze, names, .. }: &FreezeView| {
        [
            freeze.target.to_string(),
            names.of(&freeze.by).to_owned(),
            time(freeze.at),
        ]
    };
    show(options, &freezes, |freezes| {
        table(
            ["FROZEN", "BY", "SINCE"],
            freezes.iter().map(row),
            "Nothing is frozen.",
        )
    })
}
