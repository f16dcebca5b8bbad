//! `lango upstreams`: health, withheld tools and changes to pinned definitions.

use anyhow::{anyhow, ensure};
use clap::Subcommand;

use super::Options;
use super::admin::Admin;
use super::draft::Add;
use super::output::{plain, say, show, table};
use super::proof::ProofArgs;
use super::upstream_login::{self, Login};
use crate::ledger::retire_upstream;
use crate::server::api::views::Acceptance;
use crate::upstream::catalog::{Difference, UpstreamReport};

#[derive(Subcommand)]
pub enum Upstreams {
    /// Connect to a server, and draft its manifest and configuration for review
    Add(Add),
    /// Show each upstream's health, and the tools that are withheld
    List,
    /// Show how the tools that upstreams now list differ from those pinned
    Diff { name: Option<String> },
    /// Pin an upstream's tools as it now lists them
    Accept {
        /// May be left out when only one upstream has changed
        name: Option<String>,
        /// Accept only if the differences are still those that `diff` showed under this digest
        #[arg(long)]
        digest: Option<String>,
    },
    /// Log the gateway in to a hosted upstream, through your browser
    Login(Login),
    /// Delete an upstream's login
    Logout {
        name: String,
        #[command(flatten)]
        proof: ProofArgs,
    },
    /// Say that an upstream which has left the configuration is gone, and was not renamed
    Retire { name: String },
}

impl Upstreams {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        let reports = async || {
            Admin::connect(options)?
                .get::<Vec<UpstreamReport>>(&["upstreams"], &())
                .await
        };
        match self {
            Self::Add(add) => add.run(options).await,
            Self::Login(login) => login.run(options).await,
            Self::Logout { name, proof } => upstream_login::logout(options, &name, proof).await,
            Self::Retire { name } => retire(options, name).await,
            Self::List => show(options, &reports().await?[..], health),
            Self::Diff { name } => show(
                options,
                &changed(reports().await?, name.as_deref())?[..],
                diffs,
            ),
            Self::Accept { name, digest } => {
                let changed = changed(reports().await?, name.as_deref())?;
                ensure!(
                    changed.len() <= 1,
                    "several upstreams have changed; name the one to accept"
                );
                let Some(report) = changed.first() else {
                    return show(options, &changed[..], diffs);
                };
                let admin = Admin::connect(options)?;
                let acceptance = Acceptance {
                    digest: digest.unwrap_or_else(|| report.digest.clone()),
                };
                let accepted: Vec<Difference> = admin
                    .post(&["upstreams", &report.name, "accept"], &acceptance)
                    .await?;
                show(options, &accepted, |accepted| {
                    format!("{}Accepted.", accepted.iter().map(diff).collect::<String>())
                })
            }
        }
    }
}

/// Writes to the store directly, since the gateway may refuse to start until this is done.
async fn retire(options: &Options, name: String) -> anyhow::Result<()> {
    let config = options.config()?;
    ensure!(
        !config.has_upstream(&name),
        "upstream {name} is still configured; remove its table first"
    );
    let store = config.store()?.open()?;
    let retired = name.clone();
    let outcome = store
        .transact(move |tx| retire_upstream(tx, &retired, jiff::Timestamp::now()))
        .await;
    store.close().await;
    outcome?.map_err(|reason| anyhow!(reason.message))?;
    say(format!(
        "Upstream {name} is retired. Its calls stay in the ledger."
    ))
}

fn changed(
    mut reports: Vec<UpstreamReport>,
    name: Option<&str>,
) -> anyhow::Result<Vec<UpstreamReport>> {
    if let Some(name) = name {
        reports.retain(|report| report.name == name);
        ensure!(!reports.is_empty(), "there is no upstream {name:?}");
    }
    reports.retain(|report| !report.differences.is_empty());
    Ok(reports)
}

fn health(reports: &[UpstreamReport]) -> String {
    let row = |report: &UpstreamReport| {
        let health = report
            .problem
            .as_ref()
            .map_or("up".to_owned(), |problem| problem.clone());
        [
            report.name.clone(),
            report.tools_served.to_string(),
            report.withheld.len().to_string(),
            health,
        ]
    };
    let withheld = reports.iter().flat_map(|report| &report.withheld);
    let withheld = withheld.map(|tool| {
        [
            tool.upstream.clone(),
            tool.tool.clone(),
            tool.reason.clone(),
        ]
    });
    let upstreams = table(
        ["UPSTREAM", "SERVED", "WITHHELD", "HEALTH"],
        reports.iter().map(row),
        "No upstreams.",
    );
    format!(
        "{upstreams}\n\n{}",
        table(
            ["UPSTREAM", "WITHHELD TOOL", "WHY"],
            withheld,
            "No tool is withheld."
        )
    )
}

fn diffs(reports: &[UpstreamReport]) -> String {
    let section = |report: &UpstreamReport| {
        let differences: String = report.differences.iter().map(diff).collect();
        format!(
            "{differences}To accept exactly this: lango upstreams accept {} --digest {}",
            report.name, report.digest
        )
    };
    let sections: Vec<String> = reports.iter().map(section).collect();
    if sections.is_empty() {
        "Every connected upstream matches its pins.".to_owned()
    } else {
        sections.join("\n\n")
    }
}

fn diff(difference: &Difference) -> String {
    let heading = format!(
        "{}: {} is {}",
        difference.upstream, difference.tool, difference.change
    );
    let lines = difference
        .lines()
        .into_iter()
        .map(|(is_live, line)| format!("  {} {line}", if is_live { '+' } else { '-' }));
    [heading]
        .into_iter()
        .chain(lines)
        .map(|line| plain(&line) + "\n")
        .collect()
}
