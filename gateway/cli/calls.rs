//! `lango holds` and `lango payments`.

use clap::Subcommand;
use uuid::Uuid;

use super::Options;
use super::admin::Admin;
use super::export::Export;
use super::output::{fields, or_dash, show, table, time};
use super::proof::{ProofArgs, read_secret};
use super::search::{self, Filters};
use crate::evidence::payments::GroupBy;
use crate::ledger::SecretArguments;
use crate::ledger::payees::names::PayeeName;
use crate::model::caller::Identity;
use crate::model::effect::Effect;
use crate::model::money::Money;
use crate::model::reason::Reason;
use crate::model::state::State;
use crate::server::api::selection::{ApprovedMany, Selected, Selection};
use crate::server::api::settlement::{RefusedCall, SettledMany, SettlingMany};
use crate::server::api::views::{
    Approval, CallQuery, CallView, Denial, Ended, LikePayment, Settling,
};

const PAGE: u32 = 500;

#[derive(Subcommand)]
pub enum Holds {
    /// List the calls that wait for approval, oldest first
    List {
        #[arg(long)]
        agent: Option<String>,
        #[arg(long)]
        team: Option<String>,
    },
    /// Show exactly what a call would send
    Show { id: Uuid },
    /// Approve calls, with one proof. The last approval of each sends it
    Approve {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<Uuid>,
        /// A secret argument that the call waits for. Its value is read from standard input
        #[arg(long, value_name = "NAME")]
        secret: Vec<String>,
        /// Approve only if the call has the digest that `show` printed. Give one for each ID
        #[arg(long)]
        digest: Vec<String>,
        #[command(flatten)]
        proof: ProofArgs,
    },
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
        #[command(flatten)]
        filters: Filters,
        /// Whatever `lango payments search` takes
        #[arg(long)]
        search: Option<String>,
        #[arg(long, default_value_t = 100)]
        limit: usize,
    },
    /// Find calls and refused attempts, newest first
    Search {
        /// A phone, paybill, receipt, reference, idempotency key, run, agent or id
        text: Option<String>,
        #[command(flatten)]
        filters: Filters,
        #[arg(long, default_value_t = 100)]
        limit: usize,
    },
    /// Write one row for each payment, as CSV or Excel
    Export(Export),
    /// Add payments up, as budgets count them
    Totals {
        #[arg(long, default_value = "agent")]
        by: GroupBy,
        #[command(flatten)]
        filters: Filters,
    },
    /// Show one call, with the upstream's answer, or one refused attempt
    Show { id: Uuid },
    /// Record how a pending or unknown call ended, or that a success was reversed
    Settle {
        /// Several calls take one proof, and must each be pending or unknown
        #[arg(required = true, value_name = "ID")]
        ids: Vec<Uuid>,
        /// `failed` and `reversed` give the money back to its budgets
        #[arg(long = "as")]
        ended: Ended,
        /// For an escrow or an `upto` payment: what the payee took, such as "30 USDC". The rest is
        /// given back
        #[arg(long)]
        paid: Option<Money>,
        /// What you checked
        #[arg(long)]
        note: String,
        /// Where others can see it too, such as a receipt number or a line of a statement
        #[arg(long)]
        evidence: Option<String>,
        /// Give the money back although the upstream may still answer that it paid
        #[arg(long)]
        answer_may_come: bool,
        #[command(flatten)]
        proof: ProofArgs,
    },
}

/// Why an approval did not end in a payment. Each has its own exit status, so `approve && …` can be trusted.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Unpaid {
    #[error("the call failed, and no money moved")]
    Failed = 3,
    #[error("the call was sent and its outcome is unknown; do not pay it again")]
    Unknown = 4,
    #[error("the call is held again, and was not sent; read why before you approve it anew")]
    HeldAgain = 5,
    #[error("the approval is counted; the call needs another person's, and was not sent")]
    NeedsAnother = 6,
    #[error("the call is approved and waits to be sent")]
    Queued = 7,
    #[error("the call was blocked when checked again, and was not sent")]
    Blocked = 8,
}

impl Unpaid {
    fn of(call: &CallView) -> Option<Self> {
        Some(match call.state {
            State::Succeeded | State::Pending | State::Completed => return None,
            State::Failed | State::Reversed => Self::Failed,
            State::Unknown | State::Dispatched => Self::Unknown,
            State::Held if call.hold.as_ref().is_some_and(|hold| hold.votes.is_empty()) => {
                Self::HeldAgain
            }
            State::Held => Self::NeedsAnother,
            // A batch is always sent after its approval has been answered.
            State::Queued if call.batch.is_some() => return None,
            State::Queued => Self::Queued,
            State::Blocked | State::Denied | State::Expired | State::Cancelled => Self::Blocked,
        })
    }
}

impl Holds {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        let admin = Admin::connect(options)?;
        let call: CallView = match self {
            Self::List { agent, team } => {
                let query = CallQuery {
                    agent: agent.map(Identity::new),
                    team,
                    ..CallQuery::default()
                };
                let mut calls = list(&admin, "holds", query, usize::MAX).await?;
                calls.reverse();
                return show(options, &calls[..], holds);
            }
            Self::Show { id } => admin.get(&["holds", &id.to_string()], &()).await?,
            Self::Deny { id, note } => {
                admin
                    .post(&["holds", &id.to_string(), "deny"], &Denial { note })
                    .await?
            }
            Self::Approve {
                ids,
                secret,
                mut digest,
                proof,
            } => {
                anyhow::ensure!(
                    digest.is_empty() || digest.len() == ids.len(),
                    "give one --digest for each ID, in the same order"
                );
                let [id] = ids[..] else {
                    anyhow::ensure!(
                        secret.is_empty(),
                        "a call that waits for a secret is approved by itself"
                    );
                    return approve_many(&admin, options, ids, digest, proof).await;
                };
                let approval = Approval {
                    secrets: read_secrets(secret)?,
                    proof: proof.offered()?,
                    digest: digest.pop(),
                    checklist: false,
                };
                let call = approve(&admin, id, &approval).await?;
                show(options, &call, details)?;
                return Unpaid::of(&call).map_or(Ok(()), |unpaid| Err(unpaid.into()));
            }
        };
        show(options, &call, details)
    }
}

impl Payments {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        let admin = Admin::connect(options)?;
        let call: CallView = match self {
            Self::Search {
                text,
                filters,
                limit,
            } => {
                return search::payments(options, &admin, filters.query(text), limit).await;
            }
            Self::Export(export) => return export.run(options, &admin).await,
            Self::Totals { by, filters } => {
                return search::totals(options, &admin, by, filters.query(None)).await;
            }
            Self::List {
                filters,
                search,
                limit,
            } => {
                let filter = filters.query(search);
                let calls = list(&admin, "payments", filter, limit.saturating_add(1)).await?;
                if calls.len() > limit {
                    eprintln!("Showing the newest {limit}; raise --limit for more.");
                }
                return show(options, &calls[..limit.min(calls.len())], payments);
            }
            Self::Show { id } => match admin.get(&["payments", &id.to_string()], &()).await {
                Ok(call) => call,
                Err(error) => return search::show_attempt(options, &admin, id, error).await,
            },
            Self::Settle {
                ids,
                ended,
                paid,
                note,
                evidence,
                answer_may_come,
                proof,
            } => {
                let settling = Settling {
                    ended,
                    paid,
                    note,
                    evidence,
                    answer_may_come,
                    proof: proof.offered()?,
                };
                let [id] = ids[..] else {
                    let many = SettlingMany {
                        ids: ids.into_iter().collect(),
                        settlement: settling,
                    };
                    return show_settled(
                        options,
                        &admin.post(&["payments", "settle"], &many).await?,
                    );
                };
                admin
                    .post(&["payments", &id.to_string(), "settle"], &settling)
                    .await?
            }
        };
        show(options, &call, details)
    }
}

/// Approves a hold. If that is refused and a secret argument is missing, the error says how to
/// supply it.
async fn approve(admin: &Admin, id: Uuid, approval: &Approval) -> anyhow::Result<CallView> {
    let refusal = match admin
        .post(&["holds", &id.to_string(), "approve"], approval)
        .await
    {
        Ok(call) => return Ok(call),
        Err(refusal) => refusal,
    };
    let call = admin
        .get::<CallView>(&["holds", &id.to_string()], &())
        .await;
    let mut missing = call.iter().flat_map(|call| &call.missing_secrets);
    Err(
        match missing.find(|name| !approval.secrets.0.contains_key(*name)) {
            Some(name) => {
                anyhow::anyhow!("{refusal} Add `--secret {name}`, and type it when asked.")
            }
            None => refusal,
        },
    )
}

/// Fails if any call was refused, so that a script notices.
pub(super) fn show_settled(options: &Options, done: &SettledMany) -> anyhow::Result<()> {
    show(options, done, |done| {
        let row = |call: &RefusedCall| [call.id.to_string(), call.reason.message.clone()];
        let refused = table(["NOT SETTLED", "WHY"], done.refused.iter().map(row), "");
        format!("Settled: {}.\n{refused}", done.settled.len())
            .trim_end()
            .to_owned()
    })?;
    anyhow::ensure!(
        done.refused.is_empty(),
        "{} could not be settled",
        done.refused.len()
    );
    Ok(())
}

/// Fails if any call was refused, or else with the status of the call that most needs attention.
async fn approve_many(
    admin: &Admin,
    options: &Options,
    ids: Vec<Uuid>,
    digests: Vec<String>,
    proof: ProofArgs,
) -> anyhow::Result<()> {
    let mut digests = digests.into_iter();
    let selected = |id| Selected {
        id,
        digest: digests.next(),
    };
    let selection = Selection {
        calls: ids.into_iter().map(selected).collect(),
        proof: proof.offered()?,
        checklist: false,
    };
    let done: ApprovedMany = admin.post(&["holds", "approve"], &selection).await?;
    show(options, &done, |done| payments(&done.approved))?;
    for refused in &done.refused {
        let Reason { code, message } = &refused.reason;
        eprintln!("{}: {} ({code})", refused.id, super::output::plain(message));
    }
    let count = done.refused.len();
    anyhow::ensure!(
        count == 0,
        "{count} of {} were not approved",
        selection.calls.len()
    );
    let unpaid = done.approved.iter().filter_map(Unpaid::of);
    match unpaid.min_by_key(|unpaid| (!matches!(unpaid, Unpaid::Unknown), *unpaid as u8)) {
        Some(unpaid) => Err(anyhow::Error::new(unpaid).context("for at least one of them")),
        None => Ok(()),
    }
}

fn read_secrets(names: Vec<String>) -> anyhow::Result<SecretArguments> {
    let read = |name: String| read_secret(&name).map(|value| (name, value.into()));
    Ok(SecretArguments(
        names.into_iter().map(read).collect::<Result<_, _>>()?,
    ))
}

async fn list(
    admin: &Admin,
    path: &str,
    mut filter: CallQuery,
    wanted: usize,
) -> anyhow::Result<Vec<CallView>> {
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

fn amount(call: &CallView) -> String {
    search::amount(call.amount, call.effect == Effect::Collect, call.simulated)
}

fn holds(calls: &[CallView]) -> String {
    let row = |call: &CallView| {
        let hold = call.hold.as_ref();
        let codes = hold.map(|hold| {
            hold.reasons
                .iter()
                .map(|reason| reason.code.as_str())
                .collect::<Vec<_>>()
                .join(",")
        });
        [
            call.id.to_string(),
            call.names.of(&call.agent).to_owned(),
            call.tool.clone(),
            amount(call),
            or_dash(call.payee.as_ref()),
            or_dash(hold.map(|hold| format!("{}/{}", hold.votes.len(), hold.approvals_needed))),
            or_dash(hold.map(|hold| time(hold.expires_at))),
            or_dash(codes),
        ]
    };
    table(
        [
            "ID", "AGENT", "TOOL", "AMOUNT", "PAYEE", "VOTES", "EXPIRES", "WHY",
        ],
        calls.iter().map(row),
        "No call is waiting.",
    )
}

pub(super) fn payments(calls: &[CallView]) -> String {
    let row = |call: &CallView| {
        let (amount, payee) = (amount(call), or_dash(call.payee.as_ref()));
        [
            call.id.to_string(),
            time(call.created_at),
            call.state.to_string(),
            call.names.of(&call.agent).to_owned(),
            match &call.row_of {
                Some(row_of) => format!("{} (row {} of a batch)", call.tool, row_of.number),
                None => call.tool.clone(),
            },
            amount,
            payee,
        ]
    };
    table(
        ["ID", "ASKED", "STATE", "AGENT", "TOOL", "AMOUNT", "PAYEE"],
        calls.iter().map(row),
        "No calls.",
    )
}

fn whose(name: &PayeeName) -> String {
    let mut parts = vec![match name.registered.as_ref().zip(name.as_of) {
        Some((registered, at)) => format!("{registered}, as registered at {}", time(at)),
        None => "not checked with the provider".to_owned(),
    }];
    parts.extend(
        name.former
            .iter()
            .map(|former| format!("CHANGED from {former}")),
    );
    let given = if name.differs {
        "DIFFERS: given"
    } else {
        "given"
    };
    parts.extend(
        name.stated
            .iter()
            .map(|stated| format!("{given} as {stated}")),
    );
    parts.join("; ")
}

pub(super) fn details(call: &CallView) -> String {
    let explained = |reason: &Reason| format!("{}: {}", reason.code, reason.message);
    let mut lines = vec![
        ("id", call.id.to_string()),
        ("state", call.state.to_string()),
        ("agent", call.agent.to_string()),
        (
            "tool",
            format!("{} ({}, on {})", call.tool, call.effect, call.upstream),
        ),
    ];
    lines.extend(
        call.names
            .get(&call.agent)
            .map(|name| ("name", name.to_owned())),
    );
    lines.extend(
        call.on_behalf_of
            .as_ref()
            .map(|person| ("for", call.names.of(person).to_owned())),
    );
    lines.extend(call.team.clone().map(|team| ("team", team)));
    lines.extend(call.rail.clone().map(|rail| ("rail", rail)));
    lines.extend(
        call.escrow_step
            .map(|(step, of)| ("escrow", format!("{step}, of call {of}"))),
    );
    lines.extend((call.amount.is_some() || call.simulated).then(|| ("amount", amount(call))));
    lines.extend(call.returned.map(|amount| ("returned", amount.to_string())));
    lines.extend(call.asset.clone().map(|asset| ("asset", asset)));
    lines.extend(call.payee.clone().map(|payee| ("payee", payee)));
    lines.extend(
        call.payee_name
            .as_ref()
            .map(|name| ("account of", whose(name))),
    );
    lines.extend(call.fee.map(|fee| ("of which fees", fee.to_string())));
    lines.extend(super::batches::fields(call));
    lines.extend(call.case.clone().map(|case| ("case", case)));
    lines.extend(call.completes.map(|id| ("completes", format!("call {id}"))));
    for (item, number) in call.items.iter().zip(1..) {
        lines.push(("item", format!("{number}: {}, {}", item.amount, item.payee)));
        lines.extend(
            item.payee_name
                .as_ref()
                .map(|name| ("account of", whose(name))),
        );
    }
    lines.extend(
        call.arguments
            .iter()
            .map(|(name, value)| ("argument", format!("{name} = {value}"))),
    );
    lines.extend(
        call.missing_secrets
            .iter()
            .map(|name| ("waits for", format!("--secret {name}"))),
    );
    lines.extend(
        call.run
            .as_ref()
            .map(|run| ("run", run.as_str().to_owned())),
    );
    lines.push(("asked", time(call.created_at)));
    lines.extend(call.mandate.map(|mandate| ("mandate", mandate.to_string())));
    let held_for = call.hold.as_ref().map_or(&[][..], |hold| &hold.reasons);
    lines.extend(
        held_for
            .iter()
            .map(|reason| ("held for", explained(reason))),
    );
    if let Some(hold) = &call.hold {
        let voters: String = hold
            .votes
            .iter()
            .map(|vote| format!(", {} by {}", call.names.of(&vote.by), vote.proof.method))
            .collect();
        lines.push((
            "approvals",
            format!("{} of {}{voters}", hold.votes.len(), hold.approvals_needed),
        ));
        if let Some(status) = &call.quorum_status {
            let groups = status.waits_for.iter();
            lines.extend(groups.map(|group| ("waits for", group.clone())));
            let warning = "too few people may approve it, so it can only be denied or expire";
            lines.extend(
                status
                    .is_unreachable
                    .then(|| ("warning", warning.to_owned())),
            );
        }
        lines.push(("digest", call.digest.clone()));
        lines.extend(
            call.state
                .is_waiting()
                .then(|| ("expires", time(hold.expires_at))),
        );
    }
    let deferral = call.deferral.filter(|_| call.state.is_waiting());
    lines.extend(deferral.map(|deferral| ("deferred until", time(deferral.until))));
    lines.extend(
        call.reasons
            .iter()
            .filter(|reason| !held_for.contains(reason))
            .map(|reason| ("reason", explained(reason))),
    );
    lines.extend(call.frozen.as_ref().map(|target| {
        (
            "frozen",
            format!("{target}; once approved, it waits for the unfreeze"),
        )
    }));
    let like = |other: &LikePayment| {
        format!(
            "{} by {} at {}: {}",
            other.id,
            other.agent,
            time(other.created_at),
            other.state
        )
    };
    lines.extend(call.like.iter().map(|other| ("like", like(other))));
    lines.extend(call.answer_awaited_until.map(|at| {
        (
            "listening",
            format!("for a late answer, until {}", time(at)),
        )
    }));
    let provider = &call.provider;
    let known = [
        ("key", call.key.clone()),
        ("reference", call.reference.clone()),
        ("receipt", provider.receipt.clone()),
        ("registered name", provider.registered_name.clone()),
        ("provider's fee", provider.fee.map(String::from)),
        (
            "provider says",
            provider.failure.as_ref().map(ToString::to_string),
        ),
    ];
    lines.extend(
        known
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    let answer = call
        .result
        .iter()
        .flat_map(|result| &result.content)
        .filter_map(|block| block.as_text());
    lines.extend(answer.map(|block| ("answer", block.text.clone())));
    lines.extend(call.next_check_at.map(|at| ("next check", time(at))));
    if let Some(settlement) = &call.settlement {
        let by = settlement.by.as_ref().map_or_else(
            || settlement.source.to_string(),
            |by| call.names.of(by).to_owned(),
        );
        lines.push(("settled", format!("by {by} at {}", time(settlement.at))));
        lines.extend(settlement.note.clone().map(|note| ("note", note)));
        lines.extend(
            settlement
                .evidence
                .clone()
                .map(|evidence| ("evidence", evidence)),
        );
    }
    fields(lines)
}
