//! `lango policy eval`.

use crate::model::reason::Reason;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use clap::{ArgGroup, Args};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value};
use tokio::sync::broadcast;
use uuid::Uuid;

use super::{Which, upstreams};
use crate::base::clock::Clock;
use crate::base::source::{Source, did_you_mean};
use crate::cli::Options;
use crate::cli::output::{fields, show};
use crate::ledger::audit::{Body, Inputs};
use crate::model::caller::{Caller, Identity};
use crate::model::scope;
use crate::policy::explain::{Explanation, Traced, at_time, completed, explain};
use crate::policy::{Input, PolicyDecision, ToolInput};
use crate::server::config::Config;
use crate::upstream::catalog::signatures::pinned_tools;
use crate::upstream::catalog::{KEY_ARGUMENT, Tool};
use crate::upstream::connection::Upstream;

#[derive(Args)]
#[command(group(ArgGroup::new("subject").required(true).args(["input", "call", "tool"])))]
pub struct Explain {
    /// A policy input as JSON, or - for standard input
    #[arg(value_name = "FILE")]
    input: Option<PathBuf>,
    /// A recorded call, as it was last evaluated
    #[arg(long, value_name = "ID")]
    call: Option<Uuid>,
    /// A tool as agents name it. The call is taken as the first ever, under no mandate
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// The tool's arguments
    #[arg(long, value_name = "JSON", default_value = "{}", conflicts_with_all = ["input", "call"])]
    arguments: String,
    /// The agent that calls the tool
    #[arg(long, value_name = "NAME", default_value = "agent", conflicts_with_all = ["input", "call"])]
    agent: String,
    /// Decide as at this time: 2027-01-08T17:01:00+03:00, or "2027-01-08 17:01" in the profile's zone
    #[arg(long, value_name = "TIME")]
    now: Option<String>,
    #[command(flatten)]
    which: Which,
}

#[derive(Serialize)]
struct RecordedDecision {
    decision: PolicyDecision,
    revision: String,
    codes: Vec<String>,
}

#[derive(Serialize)]
struct Explained {
    #[serde(flatten)]
    now: Explanation,
    #[serde(skip_serializing_if = "Option::is_none")]
    recorded: Option<RecordedDecision>,
}

impl Explain {
    pub fn run(self, config: &Config, options: &Options) -> anyhow::Result<()> {
        let (bundle, policy) = self.which.load(config)?;
        let (teams, profile) = (config.teams()?, config.profile()?);
        let complete = |mut input: Value| {
            let agent = input["agent"]["id"].as_str().map(Identity::new);
            let team = match input["agent"]["team"].as_str() {
                Some(name) => teams.by_name.get(name),
                None => agent.and_then(|agent| teams.of_agent(&agent)),
            };
            if let Some(team) = team {
                input["agent"]["team"] = team.name.as_str().into();
            }
            let own = team.and_then(|team| team.profile.as_ref());
            completed(input, own.unwrap_or(&profile), Timestamp::now())
        };
        let (mut inputs, recorded) = match (&self.input, self.call) {
            (Some(path), _) => (complete(read(path)?.json()?)?, None),
            (None, Some(id)) => {
                last_evaluation(config, id).map(|(inputs, recorded)| (inputs, Some(recorded)))?
            }
            (None, None) => (
                complete(policy.without_unread_totals(self.first_call(config)?))?,
                None,
            ),
        };
        if let Some(now) = &self.now {
            inputs = at_time(inputs, now)?;
        }
        if policy.lacks_period_totals(&inputs.input) {
            eprintln!(
                "warning: this input has no totals of the week and the month, so rules that read those do not fire"
            );
        }
        show(
            options,
            &Explained {
                now: explain(&bundle, &policy, inputs)?,
                recorded,
            },
            render,
        )
    }

    /// Reads the arguments as the gateway does, by the tool's pinned definition and its manifest.
    fn first_call(&self, config: &Config) -> anyhow::Result<Value> {
        let tool = tool_named(config, self.tool.as_deref().unwrap_or_default())?;
        let mut arguments: Map<String, Value> =
            Source::new("--arguments", &self.arguments).json()?;
        let refused = |reason: Reason| {
            anyhow!(
                "refused before the policy is asked, with {}: {}",
                reason.code,
                reason.message
            )
        };
        let tool = Arc::new(tool).select(&mut arguments).map_err(refused)?;
        if tool.spec.uses_earlier_results() {
            bail!(
                "this tool goes by an earlier result, which only the gateway has; explain a recorded call"
            );
        }
        if tool.spec.effect.is_side_effect() {
            arguments
                .entry(KEY_ARGUMENT)
                .or_insert("lango-policy-eval".into());
        }
        let id = Identity::new(&self.agent);
        let (teams, profile) = (config.teams()?, config.profile()?);
        let checked = tool.check(
            arguments,
            &id,
            teams.profile_of(&id).unwrap_or(&profile).country,
        );
        let checked = checked.map_err(refused)?;
        let claims = Map::from_iter([("sub".to_owned(), id.subject().into())]);
        let agent = Caller {
            id,
            client: None,
            on_behalf_of: None,
            scopes: scope::AGENT.map(str::to_owned).into(),
            claims,
            why_no_scope: None,
        };
        let for_policy = ToolInput {
            rail: checked.rail,
            ..(*tool.for_policy).clone()
        };
        Ok(Input::of_first_call(
            &agent,
            &for_policy,
            &checked.arguments,
            checked.payments.payment.as_ref(),
            &checked.payments.items,
        ))
    }
}

fn read(path: &Path) -> anyhow::Result<Source> {
    if path != "-" {
        return Ok(Source::read(path)?);
    }
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    Ok(Source::decode("standard input".to_owned(), &bytes)?)
}

fn tool_named(config: &Config, name: &str) -> anyhow::Result<Tool> {
    let mut known = Vec::new();
    for settings in upstreams(config)? {
        let tools = pinned_tools(&config.store()?, &settings).unwrap_or_default();
        let unprefixed_name = name.strip_prefix(&settings.prefix);
        if let Some(pinned) = tools
            .iter()
            .find(|tool| Some(&*tool.name) == unprefixed_name)
        {
            let upstream = Arc::new(Upstream::new(
                settings,
                broadcast::Sender::new(1),
                Clock::default(),
            ));
            return Tool::new(&upstream, pinned)
                .map_err(|reason| anyhow!("{name} is withheld: {reason}"));
        }
        known.extend(
            tools
                .iter()
                .map(|tool| format!("{}{}", settings.prefix, tool.name)),
        );
    }
    let suggestion = did_you_mean(name, known.iter().map(String::as_str));
    bail!(
        "no upstream has a pinned tool {name}, and tools are pinned when `lango serve` first lists them{suggestion}"
    )
}

fn last_evaluation(config: &Config, id: Uuid) -> anyhow::Result<(Inputs, RecordedDecision)> {
    let (text, mut last) = (id.to_string(), None);
    config.store()?.read_audit(|record| {
        if record.body.get().contains(&text) {
            let recorded = Body::of(&record)?;
            if recorded.call.as_ref().is_some_and(|call| call.id == id)
                && (last.is_none() || recorded.policy_revision.is_some())
            {
                last = Some((recorded.inputs(&record)?, recorded));
            }
        }
        anyhow::Ok(())
    })?;
    let (
        inputs,
        Body {
            policy_revision,
            findings,
            codes,
            ..
        },
    ) = last.with_context(|| format!("the audit log has no call {id}"))?;
    let revision = policy_revision.with_context(|| {
        format!(
            "call {id} was refused before the policy was asked, with {}",
            codes.join(", ")
        )
    })?;
    let inputs = inputs.with_context(|| format!("the input of call {id} was erased"))?;
    Ok((
        inputs,
        RecordedDecision {
            decision: PolicyDecision::of(&findings),
            revision,
            codes: findings.into_iter().map(|finding| finding.code).collect(),
        },
    ))
}

fn render(Explained { now, recorded }: &Explained) -> String {
    let meaning = match now.decision {
        PolicyDecision::Block => "the call is refused",
        PolicyDecision::EscalateToTwo => {
            "a side effect is held for two people or more, and a read is refused"
        }
        PolicyDecision::Escalate => "a side effect is held for a person, and a read is refused",
        PolicyDecision::Defer => {
            "a side effect waits until the time below, once it has a mandate, a waiver or its approvals; a read is refused"
        }
        PolicyDecision::Allow => {
            "no rule objects; a side effect still needs a mandate or a person, and a budget"
        }
        PolicyDecision::WaiveApproval => {
            "a side effect needs no mandate and no person, but still a budget"
        }
    };
    let mut lines = vec![
        ("decision", format!("{}: {meaning}", now.decision)),
        ("revision", now.revision.clone()),
    ];
    lines.extend(recorded.iter().map(|recorded| {
        (
            "recorded",
            format!(
                "{} {:?} under revision {}",
                recorded.decision, recorded.codes, recorded.revision
            ),
        )
    }));
    let finding = |Traced {
                       finding,
                       file,
                       line,
                   }: &Traced| {
        let fired = &finding.fired;
        let location = file.as_ref().zip(*line).map(|(file, line)| {
            [
                ("rule", format!("{}.{}", fired.package, fired.rule)),
                ("at", format!("{file}:{line}")),
            ]
        });
        fields(
            [("finding", format!("{}: {}", fired.code, finding.message))]
                .into_iter()
                .chain(finding.until.map(|until| ("until", until.to_string())))
                .chain(location.into_iter().flatten()),
        )
    };
    [fields(lines)]
        .into_iter()
        .chain(now.findings.iter().map(finding))
        .collect::<Vec<_>>()
        .join("\n\n")
}
