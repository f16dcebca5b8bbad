//! `lango upstreams add`: lists a server's tools, and drafts what Lango needs to serve it.

use std::fmt::Write as _;
use std::fs;
use std::io::Write as _;

use anyhow::{Context, ensure};
use clap::Args;
use serde_json::json;

use super::Options;
use super::output::{plain_lines, show};
use crate::base::clock::Clock;
use crate::base::shipped;
use crate::base::source::Source;
use crate::server::config::Config;
use crate::upstream::connection::{Listing, Upstream};
use crate::upstream::manifest::Manifest;
use crate::upstream::manifest::draft::{self, toml_text};

#[derive(Args)]
pub struct Add {
    /// What to call it. Agents see its tools as NAME_tool
    name: String,
    /// The server's Streamable HTTP or HTTP+SSE endpoint
    #[arg(
        value_name = "URL",
        required_unless_present = "command",
        conflicts_with = "command"
    )]
    endpoint: Option<String>,
    /// A variable to pass on from this environment; may be repeated
    #[arg(long, value_name = "NAME")]
    env: Vec<String>,
    /// Such as 'Authorization: Bearer ${TOKEN}'; may be repeated
    #[arg(long)]
    header: Vec<String>,
    /// Log in through your browser to list the tools; the login is not kept
    #[arg(long, conflicts_with = "command")]
    login: bool,
    /// The command that starts a stdio server, after `--`
    #[arg(last = true)]
    command: Vec<String>,
}

impl Add {
    /// Calls no tool, and changes no file that exists.
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        let heading = format!("[upstreams.{}]\n", draft::toml_key(&self.name));
        let keys = self.connection_keys()?;
        let trial = Source::new(
            "the draft",
            &format!("profile = \"en-KE\"\n{heading}{keys}"),
        );
        let mut config = Config::parse(trial, &options.config)?;
        if options.config.exists() {
            config = config.with_proxy_of(options.config()?);
        }
        let mut settings = config
            .upstreams(&|name| std::env::var(name).ok())?
            .pop()
            .context("no upstream was drafted")?;
        if self.login {
            super::upstream_login::for_this_command(&mut settings).await?;
        }
        let upstream = Upstream::new(
            settings,
            tokio::sync::broadcast::Sender::new(1),
            Clock::default(),
        );
        let tools = upstream
            .inspect()
            .await
            .context("failed to list the server's tools")?
            .tools;

        let (manifest, unconfirmed, summary) = match shipped_manifest_for(&tools) {
            Some(name) => (
                name.to_owned(),
                Vec::new(),
                format!("Its tools are those of the shipped manifest \"{name}\"."),
            ),
            None => {
                let (text, unconfirmed) = draft::manifest(&tools);
                let written = format!("upstreams/{}.toml", self.name);
                let path = config.path(&written);
                ensure!(
                    !path.exists(),
                    "{} already exists, so nothing was written",
                    path.display()
                );
                fs::create_dir_all(config.path("upstreams"))?;
                fs::File::create_new(&path)?.write_all(text.as_bytes())?;
                let summary = format!(
                    "Wrote {written}. Tools: {}. Guesses, which are withheld until you confirm them there: {}.",
                    tools.len(),
                    unconfirmed.len()
                );
                (written, unconfirmed, summary)
            }
        };
        let table = format!("{heading}manifest = {}\n{keys}", toml_text(&manifest));
        let report =
            json!({ "manifest": manifest, "unconfirmed": unconfirmed, "configuration": table });
        show(options, &report, |_| {
            plain_lines(&format!(
                "# {summary}\n# Add this to {}:\n\n{table}",
                options.config.display()
            ))
        })
    }

    fn connection_keys(&self) -> anyhow::Result<String> {
        let mut keys = match &self.endpoint {
            Some(url) => format!("url = {}\n", toml_text(url)),
            None => format!(
                "command = [{}]\n",
                self.command
                    .iter()
                    .map(|word| toml_text(word))
                    .collect::<Vec<_>>()
                    .join(", ")
            ),
        };
        for name in &self.env {
            ensure!(
                !name.contains('='),
                "--env takes a variable's name; set its value in the environment"
            );
            writeln!(
                keys,
                "env.{} = {}",
                draft::toml_key(name),
                toml_text(&format!("${{{name}}}"))
            )?;
        }
        for header in &self.header {
            let (name, value) = header
                .split_once(':')
                .context("write a header as 'Name: value'")?;
            writeln!(
                keys,
                "headers.{} = {}",
                draft::toml_key(name.trim()),
                toml_text(value.trim())
            )?;
        }
        Ok(keys)
    }
}

fn shipped_manifest_for(tools: &Listing) -> Option<&'static str> {
    let fits = |source: &Source| {
        Manifest::load(source).is_ok_and(|manifest| manifest.tools.keys().eq(tools.keys()))
    };
    shipped::MANIFESTS
        .all()
        .find(|(_, source)| fits(source))
        .map(|(name, _)| name)
}
