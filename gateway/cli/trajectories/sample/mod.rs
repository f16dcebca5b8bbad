//! Turns recorded runs into trajectories, and plays each before it is kept.

mod convert;

use std::collections::VecDeque;
use std::path::{Component, Path};

use anyhow::ensure;
use serde::Serialize;
use serde_json::Value;

use convert::Converter;

use super::{Policies, Trajectory, play, policy_of};
use crate::ledger::audit::Body;
use crate::model::caller::Identity;
use crate::model::run::RunId;
use crate::server::config::Config;
use crate::store::Location;

/// A longer run is cut off here.
const MAX_RECORDS_OF_A_RUN: usize = 500;

#[derive(Serialize)]
pub struct Sampled {
    pub file: String,
    pub steps: usize,
    /// Calls with no sandbox equivalent, or whose input was erased.
    pub calls_left_out: usize,
    /// Steps whose sandbox result differs from the record. Each has a `note`.
    pub steps_adjusted: usize,
}

pub struct Samples {
    pub written: Vec<Sampled>,
    /// Runs of which every call was left out.
    pub runs_left_out: usize,
}

/// An agent's named run, or the calls of its day that named none.
#[derive(PartialEq)]
struct RunKey(Option<Identity>, Result<RunId, i64>);

impl RunKey {
    fn of(recorded: &Body) -> Option<Self> {
        let call = recorded.call.as_ref()?;
        Some(Self(
            call.agent.clone(),
            call.run.clone().ok_or(recorded.at.as_second() / 86_400),
        ))
    }
}

type Run = Vec<(Body, Option<Value>)>;

/// The runs with the most recent policy decisions.
fn newest_runs(store: &Location, only: Option<&str>, limit: usize) -> anyhow::Result<Vec<Run>> {
    let only = only
        .map(RunId::parse)
        .transpose()
        .map_err(|reason| anyhow::anyhow!(reason.message))?;
    let mut keys = VecDeque::new();
    store.read_audit(|record| {
        let recorded = Body::of(&record)?;
        let key = RunKey::of(&recorded).filter(|_| recorded.policy_revision.is_some());
        if let Some(key) = key.filter(|key| only.is_none() || key.1.as_ref().ok() == only.as_ref())
        {
            keys.retain(|other| *other != key);
            keys.push_front(key);
            keys.truncate(limit);
        }
        anyhow::Ok(())
    })?;
    let mut runs: Vec<Run> = keys.iter().map(|_| Run::new()).collect();
    store.read_audit(|record| {
        let recorded = Body::of(&record)?;
        let run = RunKey::of(&recorded)
            .and_then(|key| runs.get_mut(keys.iter().position(|other| *other == key)?));
        if let Some(run) = run.filter(|run| run.len() < MAX_RECORDS_OF_A_RUN) {
            let mut input = recorded
                .inputs(&record)?
                .map(|inputs| serde_json::from_str::<Value>(inputs.input.get()))
                .transpose()?;
            // Drop the arguments, which can be large and are never used.
            if let Some(input) = &mut input {
                input["arguments"].take();
            }
            run.push((recorded, input));
        }
        anyhow::Ok(())
    })?;
    runs.reverse();
    Ok(runs)
}

/// Writes `run-001.yaml` and so on into `out`, after any that are there.
pub async fn write(
    config_path: &Path,
    out: &Path,
    only: Option<&str>,
    limit: usize,
) -> anyhow::Result<Samples> {
    let config = Config::read(config_path)?;
    let runs = newest_runs(&config.store()?, only, limit)?;
    let bundle = policy_of(&config, None)?;
    let has_allow_list = bundle.payee_list_sizes().contains_key("allowed_payees");
    let mut policies = Policies::only(bundle);
    std::fs::create_dir_all(out)?;
    let mut names = (1..)
        .map(|number| format!("run-{number:03}"))
        .filter(|name| !out.join(format!("{name}.yaml")).exists());

    let mut sampled = Vec::new();
    for run in &runs {
        let (trajectory, calls_left_out) = Converter::of(run, has_allow_list).finish();
        if trajectory.steps.iter().all(|step| step.call.is_none()) {
            continue;
        }
        let Some(name) = names.next() else { break };
        let file = out.join(format!("{name}.yaml")).display().to_string();
        let mut trajectory = Trajectory {
            name,
            file: file.clone(),
            config: Some(relative_path(out, config_path)?),
            ..trajectory
        };
        let steps_adjusted = adjust(&mut trajectory, &mut policies).await?;
        std::fs::write(&file, serde_saphyr::to_string(&trajectory)?)?;
        sampled.push(Sampled {
            file,
            steps: trajectory.steps.len(),
            calls_left_out,
            steps_adjusted,
        });
    }
    ensure!(
        !sampled.is_empty(),
        "the audit log has no such run, or none with a payment or a read to sample"
    );
    Ok(Samples {
        runs_left_out: runs.len() - sampled.len(),
        written: sampled,
    })
}

/// Plays the trajectory, and rewrites each expectation that fails to the sandbox's result, with a
/// note of what was recorded. This is needed because rules about a real tool, agent or payee do not
/// match the synthetic ones.
async fn adjust(trajectory: &mut Trajectory, policies: &mut Policies) -> anyhow::Result<usize> {
    let played = play(trajectory, policies).await?;
    let mut adjusted = 0;
    for (step, observed) in trajectory.steps.iter_mut().zip(&played.steps) {
        if !observed.mismatches(step).is_empty() {
            let state = step
                .expect
                .state
                .map_or("done".to_owned(), |state| state.to_string());
            let codes = step
                .expect
                .codes
                .iter()
                .flatten()
                .map(|code| format!(", {code}"));
            step.note = Some(format!("Recorded as {state}{}.", codes.collect::<String>()));
            step.expect = observed.as_expectation();
            adjusted += 1;
        }
    }
    Ok(adjusted)
}

/// The relative path from a folder to a file.
fn relative_path(from: &Path, to: &Path) -> std::io::Result<String> {
    // Do not resolve the file itself: if it is a symlink, its relative paths start from the link's
    // folder.
    let to = std::path::absolute(to)?;
    let to = to
        .parent()
        .unwrap_or(&to)
        .canonicalize()?
        .join(to.file_name().unwrap_or_default());
    let from = from.canonicalize()?;
    let shared = from
        .components()
        .zip(to.components())
        .take_while(|(a, b)| a == b)
        .count();
    let up = from.components().skip(shared).map(|_| Component::ParentDir);
    Ok(up
        .chain(to.components().skip(shared))
        .collect::<std::path::PathBuf>()
        .display()
        .to_string())
}
