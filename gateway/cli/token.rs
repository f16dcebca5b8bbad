//! `lango token`.

use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use jiff::Timestamp;
use secrecy::ExposeSecret;

use super::Options;
use super::output::say;
use crate::auth::scope;
use crate::config::parse_duration;

#[derive(Args)]
pub struct Token {
    /// The agent's or the person's name
    #[arg(long)]
    subject: String,
    /// Separated by blanks, such as "payments:status payments:quote payments:execute"
    #[arg(long, required = true)]
    scope: Vec<String>,
    /// How long the token lasts
    #[arg(long, default_value = "24h", value_parser = parse_duration)]
    expires: Duration,
}

impl Token {
    pub fn run(self, options: &Options) -> anyhow::Result<()> {
        let config = options.config()?;
        let scopes: Vec<&str> =
            self.scope.iter().flat_map(|list| list.split([' ', ','])).filter(|it| !it.is_empty()).collect();
        ensure!(config.file.embedded_issuer, "the embedded issuer is off; get a token from your own issuer");
        ensure!(
            config.issuers().is_empty() || !scopes.iter().any(|name| scope::PEOPLE.contains(name)),
            "with an outside issuer set, only it can grant {}",
            scope::PEOPLE.join(", ")
        );
        let issuer = config.embedded_issuer()?;
        say(issuer.mint(&self.subject, &scopes, Timestamp::now(), self.expires)?.expose_secret())
    }
}
