//! `lango token`.

use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use jiff::Timestamp;
use secrecy::ExposeSecret;

use super::Options;
use super::output::say;
use crate::base::duration;
use crate::base::source::did_you_mean;
use crate::base::text::quoted;
use crate::identity::tokens::{EmbeddedIssuer, Issuance};
use crate::model::caller::Identity;
use crate::model::scope;
use crate::server::config::Config;

#[derive(Args)]
pub struct Token {
    /// The agent's or the person's name
    #[arg(long)]
    subject: String,
    /// Separated by blanks, such as "payments:status payments:quote payments:execute"
    #[arg(long, required = true)]
    scope: Vec<String>,
    /// The person for whom the agent acts, who then cannot approve its calls
    #[arg(long, value_name = "PERSON")]
    on_behalf_of: Option<String>,
    /// How long the token lasts
    #[arg(long, default_value = "24h", value_parser = duration::parse)]
    expires: Duration,
}

impl Token {
    pub fn run(self, options: &Options) -> anyhow::Result<()> {
        let config = options.config()?;
        let scopes: Vec<&str> = scopes_in(&self.scope).collect();
        ensure!(
            !config.has_outside_issuers()
                || !scopes.iter().any(|name| scope::PEOPLE.contains(name)),
            "with an outside issuer set, only it can grant {}",
            scope::PEOPLE.join(", ")
        );
        // A manifest may name scopes of its own, so an unknown one is not refused.
        let own = || scope::AGENT.into_iter().chain(scope::PEOPLE);
        for name in scopes
            .iter()
            .filter(|name| !own().any(|known| known == **name))
        {
            eprintln!(
                "warning: {} is none of Lango's own scopes{}",
                quoted(name),
                did_you_mean(name, own())
            );
        }
        let person = self.on_behalf_of.map(|name| Identity::new(name.trim()));
        ensure!(
            person.as_ref().is_none_or(
                |person| !person.subject().is_empty() && !person.as_str().contains([' ', ','])
            ),
            "--on-behalf-of takes one person's name, as `lango users list` shows it"
        );
        let issuance = Issuance {
            on_behalf_of: person.as_ref(),
            ..Issuance::default()
        };
        say(issuer(&config)?
            .mint_with(
                &self.subject,
                &scopes,
                Timestamp::now(),
                self.expires,
                issuance,
            )?
            .expose_secret())
    }
}

pub fn issuer(config: &Config) -> anyhow::Result<EmbeddedIssuer> {
    ensure!(
        config.has_embedded_issuer(),
        "the embedded issuer is off; get a token from your outside issuer, or set `embedded_issuer = true`"
    );
    config.embedded_issuer()
}

pub fn scopes_in(lists: &[String]) -> impl Iterator<Item = &str> {
    lists
        .iter()
        .flat_map(|list| list.split([' ', ',']))
        .filter(|name| !name.is_empty())
}
