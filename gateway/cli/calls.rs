//! `lango holds` and `lango payments`.

use anyhow::ensure;
use clap::Subcommand;
use uuid::Uuid;

use super::Options;
use super::admin::Admin;
use super::output::{fields, or_dash, show, table, time};
use crate::api::views::{CallView, Denial, Ended, Settling};
use crate::auth::Identity;
use crate::ledger::CallFilter;
use crate::reason::Reason;
use crate::state::State;

const PAGE: u32 = 500;

#[derive(Subcommand)]
pub enum Holds {
    /// List the calls that wait for approval, newest first
    List,
    /// Show exactly what a call would send
    Show { id: Uuid },
    /// Approve a call. The last approval sends it
    Approve { id: Uuid },
    /// Deny a call, which frees its money
    Deny {
        id: Uuid,
        /// Shown to the agent
        #[arg(long, default_value = "")]
        note: String,
    },
}

#[derive(Subcommand)]
pub enum Payments {
    /// List side-effect calls, newest first
    List {
        #[arg(long)]
        state: Option<State>,
        #[arg(long)]
        agent: Option<String>,
        #[arg(long, default_value_t = 100)]
        limit: usize,
    },
    /// Show one call, with the upstream's answer
    Show { id: Uuid },
    /// Record how a pending or unknown call ended, once you have checked with the provider
    Settle {
        id: Uuid,
        /// `failed` gives the money back to its budgets
        #[arg(long = "as")]
        ended: Ended,
        /// What you checked
        #[arg(long)]
        note: String,
    },
}

impl Holds {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        let admin = Admin::connect(options)?;
        let call: CallView = match self {
            Self::List => {
                return show(options, &list(&admin, "holds", CallFilter::default(), usize::MAX).await?[..], holds);
            }
            Self::Show { id } => admin.get(&["holds", &id.to_string()], &()).await?,
            Self::Deny { id, note } => admin.post(&["holds", &id.to_string(), "deny"], &Denial { note }).await?,
            Self::Approve { id } => {
                let call: CallView = admin.post(&["holds", &id.to_string(), "approve"], &()).await?;
                show(options, &call, details)?;
                ensure!(call.state != State::Blocked, "the call was blocked when checked again, and was not sent");
                return Ok(());
            }
        };
        show(options, &call, details)
    }
}

impl Payments {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        let admin = Admin::connect(options)?;
        let call: CallView = match self {
            Self::List { state, agent, limit } => {
                let filter = CallFilter { state, agent: agent.map(Identity::new), ..CallFilter::default() };
                let calls = list(&admin, "payments", filter, limit.saturating_add(1)).await?;
                if calls.len() > limit {
                    eprintln!("Showing the newest {limit}; raise --limit for more.");
                }
                return show(options, &calls[..limit.min(calls.len())], payments);
            }
            Self::Show { id } => admin.get(&["payments", &id.to_string()], &()).await?,
            Self::Settle { id, ended, note } => {
                admin.post(&["payments", &id.to_string(), "settle"], &Settling { ended, note }).await?
            }
        };
        show(options, &call, details)
    }
}

async fn list(admin: &Admin, path: &str, mut filter: CallFilter, wanted: usize) -> anyhow::Result<Vec<CallView>> {
    let mut calls = Vec::new();
    filter.limit = Some(PAGE);
    loop {
        let page: Vec<CallView> = admin.get(&[path], &filter).await?;
        let is_last = page.len() < PAGE as usize;
        calls.extend(page);
        if is_last || calls.len() >= wanted {
            return Ok(calls);
        }
        filter.before = calls.last().map(|call| call.id);
    }
}

fn holds(calls: &[CallView]) -> String {
    let row = |call: &CallView| {
        let hold = call.hold.as_ref();
        let codes =
            hold.map(|hold| hold.reasons.iter().map(|reason| reason.code.as_str()).collect::<Vec<_>>().join(","));
        [
            call.id.to_string(),
            call.agent.to_string(),
            call.tool.clone(),
            or_dash(call.amount),
            or_dash(call.payee.as_ref()),
            or_dash(hold.map(|hold| format!("{}/{}", hold.votes.len(), hold.approvals_needed))),
            or_dash(hold.map(|hold| time(hold.expires_at))),
            or_dash(codes),
        ]
    };
    table(
        ["ID", "AGENT", "TOOL", "AMOUNT", "PAYEE", "VOTES", "EXPIRES", "WHY"],
        calls.iter().map(row),
        "No call is waiting.",
    )
}

fn payments(calls: &[CallView]) -> String {
    let row = |call: &CallView| {
        let (amount, payee) = (or_dash(call.amount), or_dash(call.payee.as_ref()));
        [
            call.id.to_string(),
            time(call.created_at),
            call.state.to_string(),
            call.agent.to_string(),
            call.tool.clone(),
            amount,
            payee,
        ]
    };
    table(["ID", "ASKED", "STATE", "AGENT", "TOOL", "AMOUNT", "PAYEE"], calls.iter().map(row), "No calls.")
}

fn details(call: &CallView) -> String {
    let explained = |reason: &Reason| format!("{}: {}", reason.code, reason.message);
    let mut lines = vec![
        ("id", call.id.to_string()),
        ("state", call.state.to_string()),
        ("agent", call.agent.to_string()),
        ("tool", format!("{} ({}, on {})", call.tool, call.effect, call.upstream)),
    ];
    lines.extend(call.amount.map(|amount| ("amount", amount.to_string())));
    lines.extend(call.payee.clone().map(|payee| ("payee", payee)));
    lines.extend(call.arguments.iter().map(|(name, value)| ("argument", format!("{name} = {value}"))));
    lines.extend(call.run.as_ref().map(|run| ("run", run.as_str().to_owned())));
    lines.push(("asked", time(call.created_at)));
    lines.extend(call.mandate.map(|mandate| ("mandate", mandate.to_string())));
    let held_for = call.hold.as_ref().map_or(&[][..], |hold| &hold.reasons);
    lines.extend(held_for.iter().map(|reason| ("held for", explained(reason))));
    if let Some(hold) = &call.hold {
        let voters: String = hold.votes.iter().map(|vote| format!(", {}", vote.by)).collect();
        lines.push(("approvals", format!("{} of {}{voters}", hold.votes.len(), hold.approvals_needed)));
        lines.extend(call.state.is_waiting().then(|| ("expires", time(hold.expires_at))));
    }
    lines.extend(call.reasons.iter().filter(|it| !held_for.contains(it)).map(|reason| ("reason", explained(reason))));
    lines.extend(call.reference.clone().map(|reference| ("reference", reference)));
    let answer = call.result.iter().flat_map(|result| &result.content).filter_map(|block| block.as_text());
    lines.extend(answer.map(|block| ("answer", block.text.clone())));
    lines.extend(
        call.settlement.as_ref().map(|it| ("settled", format!("by {} at {}: {}", it.by, time(it.at), it.note))),
    );
    fields(lines)
}
