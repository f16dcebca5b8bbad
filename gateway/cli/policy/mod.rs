//! `lango policy`. These commands read files and the store, and work whether or not the gateway runs.

mod explain;
mod replay;

use std::path::{Path, PathBuf};

use anyhow::ensure;
use clap::{Args, Subcommand};

use super::Options;
use super::output::{plain, plain_lines, show, table};
use crate::base::source::SourceError;
use crate::policy::testing::{self, TestReport};
use crate::policy::{Bundle, Policy};
use crate::server::config::Config;
use crate::upstream::catalog::signatures::pinned_signatures;
use crate::upstream::connection::UpstreamSettings;

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// Run the shipped and your own `test_` rules, and show which lines they reach
    Test(Test),
    /// Explain one call: each finding with its rule, file and line
    Eval(explain::Explain),
    /// Decide the recorded calls again under other rules, and show what would change
    Replay(replay::Replay),
}

#[derive(Args)]
pub struct Test {
    /// Test this folder instead of the configured one
    #[arg(long, value_name = "DIR")]
    policies: Option<PathBuf>,
    /// Fail if the tests reach less of any file of yours
    #[arg(long, value_name = "PERCENT", default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=100))]
    min_coverage: u8,
}

impl PolicyCommand {
    pub fn run(self, options: &Options) -> anyhow::Result<()> {
        let config = options.config()?;
        match self {
            Self::Test(test) => test.run(&config, options),
            Self::Eval(explain) => explain.run(&config, options),
            Self::Replay(replay) => replay.run(&config, options),
        }
    }
}

/// Resolves upstream settings with placeholders for unset variables, since nothing connects here.
/// The placeholder is tried as a URL first, and then as a number.
fn upstreams(config: &Config) -> Result<Vec<UpstreamSettings>, SourceError> {
    let or = |stand_in: &str| {
        config.upstreams(&|name| Some(std::env::var(name).unwrap_or_else(|_| stand_in.to_owned())))
    };
    or("https://unset.invalid").or_else(|_| or("1"))
}

/// Loads the configured policy, or the one in `folder`, with the same checks as a gateway.
fn load(config: &Config, folder: Option<&Path>) -> anyhow::Result<(Bundle, Policy)> {
    let bundle = crate::cli::trajectories::policy_of(config, folder)?;
    bundle.check_teams(&config.teams()?)?;
    let bundle = bundle.checked_against(&pinned_signatures(
        &config.store()?,
        &upstreams(config).unwrap_or_default(),
    ))?;
    bundle
        .warnings
        .iter()
        .for_each(|warning| eprintln!("warning: {}", plain(warning)));
    let policy = Policy::compile(&bundle)?;
    Ok((bundle, policy))
}

impl Test {
    fn run(self, config: &Config, options: &Options) -> anyhow::Result<()> {
        let report = testing::run(&load(config, self.policies.as_deref())?.0)?;
        show(options, &report, test_report)?;
        ensure!(report.failed == 0, "the policy's tests fail");
        ensure!(
            !report.untested,
            "your rules have no tests; add `test_` rules in a file named like my_rule_test.rego"
        );
        for file in report.coverage.iter().filter(|file| !file.shipped) {
            let (reached, least) = (file.covered_pct, self.min_coverage);
            ensure!(
                reached >= least.into(),
                "the tests reach {reached}% of {}, and not {least}%",
                file.file
            );
        }
        Ok(())
    }
}

fn test_report(report: &TestReport) -> String {
    let coverage = report.coverage.iter().map(|file| {
        let runs = file
            .uncovered_lines
            .chunk_by(|line, next| line + 1 == *next)
            .map(|run| match run {
                [first, .., last] => format!("{first}-{last}"),
                only => only.iter().map(u32::to_string).collect(),
            });
        [
            file.file.clone(),
            format!("{}%", file.covered_pct),
            runs.collect::<Vec<_>>().join(", "),
        ]
    });
    let failures = report.tests.iter().filter_map(|test| {
        Some(format!(
            "FAIL {} ({}:{}): {}\n",
            test.name,
            test.file,
            test.line,
            test.failure.as_ref()?
        ))
    });
    let own = report.tests.iter().filter(|test| !test.shipped).count();
    plain_lines(&format!(
        "{}\n\n{}{} shipped tests and {own} of yours: {} passed, {} failed",
        table(["FILE", "COVERED", "LINES NOT REACHED"], coverage, ""),
        failures.collect::<String>(),
        report.tests.len() - own,
        report.passed,
        report.failed
    ))
}
