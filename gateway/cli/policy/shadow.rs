//! `lango policy shadow`.

use anyhow::{Context, bail, ensure};
use clap::Args;

use super::differences;
use crate::cli::Options;
use crate::cli::admin::Admin;
use crate::cli::output::{plain, show, table, time};
use crate::server::api::shadow::{ShadowQuery, ShadowView};

#[derive(Args)]
#[command(after_help = differences::EXIT_CODES)]
pub struct Shadow {
    /// An earlier revision of the shadow policy, or another node's
    #[arg(long)]
    revision: Option<String>,
}

impl Shadow {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        let query = ShadowQuery {
            revision: self.revision,
        };
        let admin = Admin::connect(options)?;
        let view: ShadowView = admin.get(&["policy", "shadow"], &query).await?;
        show(options, &view, render)?;
        if query.revision.is_none() {
            ensure!(view.is_configured, "the gateway has no `shadow_policies`");
            // The figures are then about other rules than those that would be promoted.
            if let Some(problem) = &view.problem {
                bail!("the latest shadow policy is not loaded: {}", plain(problem));
            }
        }
        let compared = view.results.filter(|results| results.differences.calls > 0);
        let compared = compared.context("no call has been compared yet")?;
        differences::exit_if_changed(&compared.differences);
        Ok(())
    }
}

fn render(view: &ShadowView) -> String {
    let mut text = format!("Revision {} is in force.", view.revision_in_force);
    if view.loaded_revision.as_ref() == Some(&view.revision_in_force) {
        text += " The shadow policy is the same.";
    }
    if let Some(results) = &view.results {
        text += &format!(
            "\nShadow revision {}, from {} to {}. Calls compared: {}; dropped: {}; waiting: {}.\n",
            results.revision,
            time(results.first_at),
            time(results.last_at),
            results.differences.calls,
            results.dropped,
            view.waiting,
        );
        if !view.covers_all_teams {
            text += "Other teams' calls are left out.\n";
        }
        text += &differences::render(&results.differences);
    }
    if !view.other_revisions.is_empty() {
        let rows = view.other_revisions.iter().map(|other| {
            [
                other.revision.clone(),
                time(other.last_at),
                other.calls.to_string(),
                other.changed_calls.to_string(),
            ]
        });
        let headings = ["OTHER REVISION", "LAST CALL", "CALLS", "WOULD CHANGE"];
        text += &format!("\n\n{}", table(headings, rows, ""));
    }
    text
}
