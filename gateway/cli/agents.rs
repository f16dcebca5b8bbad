//! `lango agents`.

use clap::Subcommand;

use super::Options;
use super::admin::Admin;
use super::output::{or_dash, plain, show, table, time};
use crate::server::api::views::{AgentView, Nothing};

#[derive(Subcommand)]
pub enum Agents {
    /// List the agents that have called, and for whom each acts
    List,
    /// End every token issued to an agent so far, for reads too. Its waiting calls can no longer be sent
    Revoke { name: String },
}

impl Agents {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        let admin = Admin::connect_or_bootstrap(options)?;
        match self {
            Self::List => show(
                options,
                &admin.get::<Vec<_>>(&["agents"], &()).await?[..],
                agents,
            ),
            Self::Revoke { name } => {
                let revoked: Vec<AgentView> = admin
                    .post(&["agents", &name, "revoke"], &Nothing {})
                    .await?;
                if revoked.iter().all(|agent| agent.first_seen_at.is_none()) {
                    eprintln!(
                        "warning: no agent {} has called. Check the name with `lango agents list`.",
                        plain(&name)
                    );
                }
                show(options, &revoked[..], |revoked| {
                    format!(
                        "{}\n\nTokens issued from now on work. If a client's secret leaked, run `lango clients remove`.",
                        agents(revoked)
                    )
                })
            }
        }
    }
}

fn agents(agents: &[AgentView]) -> String {
    let row = |agent: &AgentView| {
        let [first_seen, revoked] =
            [agent.first_seen_at, agent.revoked_at].map(|at| or_dash(at.map(time)));
        [
            agent.name.to_string(),
            or_dash(agent.on_behalf_of.as_ref()),
            first_seen,
            revoked,
        ]
    };
    table(
        ["AGENT", "ACTS FOR", "FIRST SEEN", "TOKENS REVOKED"],
        agents.iter().map(row),
        "No agent has called.",
    )
}
