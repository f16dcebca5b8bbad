//! `lango oscal`.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, Subcommand};
use jiff::Timestamp;
use serde_json::json;

use super::Options;
use super::audit::log_of;
use super::output::{plain, show, table};
use crate::evidence::oscal::{Pack, Scope};
use crate::model::caller::Identity;
use crate::model::run::RunId;

#[derive(Subcommand)]
pub enum Oscal {
    /// Write the assessment of a run or a period, by default of the whole log
    Export(Export),
}

#[derive(Args)]
pub struct Export {
    /// The folder to write; an earlier pack in it is replaced
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[arg(long, value_name = "ID", conflicts_with_all = ["from", "to"], value_parser = run_id)]
    run: Option<RunId>,
    /// Whose run, if several agents used its id
    #[arg(long, requires = "run")]
    agent: Option<String>,
    /// The first day, in the profile's time zone, or an instant such as 2026-06-01T09:00:00Z
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// The last day, or the instant at which the period ends
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
}

fn run_id(text: &str) -> Result<RunId, String> {
    RunId::parse(text).map_err(|reason| reason.message)
}

impl Oscal {
    pub fn run(self, options: &Options) -> anyhow::Result<()> {
        let Self::Export(Export {
            out,
            run,
            agent,
            from,
            to,
        }) = self;
        let config = options.config()?;
        let scope = match run {
            Some(run) => Scope::Run {
                run,
                agent: agent.map(Identity::new),
            },
            None => Scope::period(from.as_deref(), to.as_deref(), &config.profile()?.time_zone)?,
        };
        let pack = Pack::build(&log_of(&config)?, scope, Timestamp::now())?;
        pack.write_to(&out)
            .with_context(|| format!("cannot write {}", out.display()))?;
        if pack.records == 0 {
            eprintln!("warning: the audit log has no record in that period");
        }

        let report = json!({ "out": out, "files": Vec::from_iter(pack.files.keys()), "findings": pack.findings });
        show(options, &report, |_| {
            let rows = pack
                .findings
                .iter()
                .map(|(objective, state)| [objective.to_string(), state.to_string()]);
            let summary = plain(&out.join("summary.html").display().to_string());
            format!(
                "{}\nWrote {} files. Start with {summary}.",
                table(["OBJECTIVE", "FINDING"], rows, ""),
                pack.files.len()
            )
        })
    }
}
