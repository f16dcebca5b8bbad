//! `lango policy`.

use anyhow::ensure;
use clap::Subcommand;

use super::Options;
use super::output::{plain_lines, show};
use crate::policy::{Policy, testing};

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// Run the `test_` rules of the shipped and your own `_test.rego` files
    Test,
}

impl PolicyCommand {
    pub fn run(self, options: &Options) -> anyhow::Result<()> {
        let Self::Test = self;
        let config = options.config()?;
        let bundle = config.bundle(&config.payee_forms(&config.profile()?)?)?;
        Policy::compile(&bundle)?;
        let results = testing::run(&bundle)?;
        let failures = results.iter().filter_map(|it| Some(format!("FAIL {}: {}\n", it.name, it.failure.as_ref()?)));
        let failures: Vec<String> = failures.collect();
        let summary = format!("{} passed, {} failed", results.len() - failures.len(), failures.len());
        show(options, &results, |_| plain_lines(&format!("{}{summary}", failures.concat())))?;
        ensure!(failures.is_empty(), "the policy's tests fail");
        Ok(())
    }
}
