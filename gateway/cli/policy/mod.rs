//! `lango policy`. But for `shadow`, these commands read files and the store, and work whether or not the gateway runs.

mod differences;
mod explain;
mod replay;
mod shadow;

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use clap::{Args, Subcommand};

use super::Options;
use super::output::{plain, plain_lines, show, table};
use crate::base::source::SourceError;
use crate::policy::testing::{self, TestReport};
use crate::policy::{Bundle, Fallback, Policy, Verification};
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
    /// Show where a running gateway's shadow policy would decide otherwise
    Shadow(shadow::Shadow),
}

/// The policy that a command works on. By default it is the configured one.
#[derive(Args)]
pub struct Which {
    /// Use this folder or OPA bundle instead of the configured policy
    #[arg(long, value_name = "PATH")]
    policies: Option<PathBuf>,
    /// Use `shadow_policies` instead
    #[arg(long, conflicts_with = "policies")]
    shadow: bool,
}

#[derive(Args)]
pub struct Test {
    #[command(flatten)]
    which: Which,
    /// Fail if the tests reach less of any file of yours
    #[arg(long, value_name = "PERCENT", default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=100))]
    min_coverage: u8,
}

impl PolicyCommand {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        match self {
            Self::Test(test) => test.run(&options.config()?, options),
            Self::Eval(explain) => explain.run(&options.config()?, options),
            Self::Replay(replay) => replay.run(&options.config()?, options),
            Self::Shadow(shadow) => shadow.run(options).await,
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

impl Which {
    pub const SHADOW: Self = Self {
        policies: None,
        shadow: true,
    };

    /// Loads it with the same checks as a gateway.
    pub fn load(&self, config: &Config) -> anyhow::Result<(Bundle, Policy)> {
        let environment = |name: &str| std::env::var(name).ok();
        let (forms, teams) = (config.payee_forms(&config.profile()?)?, config.teams()?);
        let tools = pinned_signatures(&config.store()?, &upstreams(config).unwrap_or_default());
        let accept = |bundle: Bundle| bundle.compiled_for(&teams, &tools);
        let (bundle, policy) = if let Some(path) = &self.policies {
            let source = config.trial_source(path)?;
            if matches!(source.verification(), Some(Verification::Skipped)) {
                eprintln!(
                    "warning: no signature was checked, since `policies` has no `public_keys`"
                );
            }
            source.load(&forms, None, accept)?
        } else if self.shadow {
            let source = config.shadow_source(&environment)?;
            let source = source.context("the configuration has no `shadow_policies`")?;
            source.load(&forms, None, accept)?
        } else {
            config.load_policy(&environment, &forms, accept)?
        };
        refuse_if_rejected(&bundle)?;
        let fallback = bundle.fallback.iter().map(Fallback::to_string);
        for warning in fallback.chain(bundle.warnings.iter().cloned()) {
            eprintln!("warning: {}", plain(&warning));
        }
        Ok((bundle, policy))
    }
}

/// A gateway would go on with its last good bundle, but a check must not pass on that one while the
/// server's is broken.
pub fn refuse_if_rejected(bundle: &Bundle) -> anyhow::Result<()> {
    if let Some(Fallback::Rejected(error)) = &bundle.fallback {
        bail!("{error}");
    }
    Ok(())
}

impl Test {
    fn run(self, config: &Config, options: &Options) -> anyhow::Result<()> {
        let report = testing::run(&self.which.load(config)?.0)?;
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
