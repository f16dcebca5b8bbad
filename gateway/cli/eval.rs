//! `lango eval`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::ensure;
use clap::{Args, Subcommand};

use super::Options;
use super::output::{plain, say, show, table};
use super::trajectories::{self, EvalReport, Outcome, Policies, sample};
use crate::base::source::Source;
use crate::policy::Policy;
use crate::server::config::Config;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Eval {
    #[command(subcommand)]
    command: Option<Sampling>,
    /// YAML files, or folders of them [default: the shipped trajectories]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Run them under the rules and lists in this folder or OPA bundle
    #[arg(long, value_name = "PATH")]
    policies: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Sampling {
    /// Turn the newest recorded runs into trajectories, without their payees, names, keys or text
    Sample {
        /// The folder to add them to
        #[arg(long, value_name = "DIR", default_value = "trajectories")]
        out: PathBuf,
        /// Only the run with this id
        #[arg(long, value_name = "ID")]
        run: Option<String>,
        /// How many runs at most
        #[arg(long, default_value = "20")]
        limit: NonZeroUsize,
    },
}

impl Eval {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        if let Some(Sampling::Sample { out, run, limit }) = self.command {
            let samples = sample::write(&options.config, &out, run.as_deref(), limit.get()).await?;
            if samples.runs_left_out > 0 {
                eprintln!(
                    "Runs left out, as erased or with no payment or read to retell: {}",
                    samples.runs_left_out
                );
            }
            return show(options, &samples.written, |sampled| {
                let row = |sampled: &sample::Sampled| {
                    [
                        sampled.file.clone(),
                        sampled.steps.to_string(),
                        sampled.calls_left_out.to_string(),
                        sampled.steps_adjusted.to_string(),
                    ]
                };
                table(
                    ["FILE", "STEPS", "CALLS LEFT OUT", "STEPS UNLIKE THE RECORD"],
                    sampled.iter().map(row),
                    "",
                )
            });
        }
        let policies = match &self.policies {
            Some(folder) => {
                let bundle = trajectories::policy_of(&config_or_default(options)?, Some(folder))?;
                Policy::compile(&bundle)?;
                Policies::only(bundle)
            }
            None => Policies::default(),
        };
        let print_outcome = |outcome: &Outcome| {
            if options.json {
                Ok(())
            } else {
                say(line(outcome))
            }
        };
        let report =
            trajectories::run(&trajectories::find(&self.paths)?, policies, print_outcome).await?;
        show(
            options,
            &report,
            |EvalReport {
                 n,
                 success_rate_pct,
                 p50_latency_ms,
                 median_cost_usd,
                 ..
             }| {
                format!(
                    "\nn                 {n}\nsuccess_rate_pct  {success_rate_pct}\n\
                 p50_latency_ms    {p50_latency_ms}\nmedian_cost_usd   {median_cost_usd}"
                )
            },
        )?;
        ensure!(
            report.passed == report.n,
            "{} of {} trajectories fail",
            report.n - report.passed,
            report.n
        );
        Ok(())
    }
}

/// The configuration gives the country for phone numbers in payee lists. Without one, each number
/// needs its country code.
fn config_or_default(options: &Options) -> anyhow::Result<Config> {
    if options.config.exists() {
        return options.config();
    }
    Ok(Config::parse(
        Source::new("(default)", "profile = \"usdc\""),
        &options.config,
    )?)
}

fn line(outcome: &Outcome) -> String {
    if outcome.passed {
        return format!("ok    {}", plain(&outcome.name));
    }
    let failures = outcome
        .failures
        .iter()
        .map(|failure| format!("\n      {}", plain(failure)));
    format!(
        "FAIL  {} ({}){}",
        plain(&outcome.name),
        plain(&outcome.file),
        failures.collect::<String>()
    )
}
