//! Runs golden trajectories: scripted calls through a throwaway gateway to the sandbox.

mod harness;
mod observed;
pub mod sample;
mod trajectory;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use rust_decimal::Decimal;
use serde::Serialize;
use serde_json::Number;

use harness::Harness;
use observed::Observed;
pub use trajectory::{Trajectory, find};

use crate::model::money::Cost;
use crate::policy::Bundle;
use crate::server::config::Config;

#[derive(Serialize)]
pub struct Outcome {
    pub name: String,
    pub file: String,
    pub passed: bool,
    /// Each names its step, what was expected and what happened.
    pub failures: Vec<String>,
    pub latency_ms: Number,
    pub cost_usd: Number,
}

#[derive(Serialize)]
pub struct EvalReport {
    pub n: usize,
    pub passed: usize,
    /// Rounded down, so that 100 means all.
    pub success_rate_pct: Number,
    pub p50_latency_ms: Number,
    pub median_cost_usd: Number,
    pub trajectories: Vec<Outcome>,
}

/// The observations from playing a trajectory, whether or not it passed.
struct Played {
    steps: Vec<Observed>,
    /// Payments that reached the sandbox after the last step.
    late_executions: u32,
    cost: Cost,
}

/// Loads the configured policy, or the one in `folder`. Payee lists are normalised by `config`
/// either way.
pub fn policy_of(config: &Config, path: Option<&Path>) -> anyhow::Result<Bundle> {
    let forms = config.payee_forms(&config.profile()?)?;
    Ok(match path {
        Some(path) => config.trial_source(path)?.load(&forms, None, Ok)?,
        None => config.load_policy(&|name| std::env::var(name).ok(), &forms, Ok)?,
    })
}

/// Selects and caches the policy for each trajectory.
#[derive(Default)]
pub struct Policies {
    /// Overrides the policy that a trajectory names.
    chosen: Option<Bundle>,
    by_config: HashMap<PathBuf, Bundle>,
}

impl Policies {
    pub fn only(bundle: Bundle) -> Self {
        Self {
            chosen: Some(bundle),
            ..Self::default()
        }
    }

    /// `None` for the shipped policy.
    fn of(&mut self, trajectory: &Trajectory) -> anyhow::Result<Option<&Bundle>> {
        let Some(path) = trajectory.config_path().filter(|_| self.chosen.is_none()) else {
            return Ok(self.chosen.as_ref());
        };
        if !self.by_config.contains_key(&path) {
            self.by_config
                .insert(path.clone(), policy_of(&Config::read(&path)?, None)?);
        }
        Ok(self.by_config.get(&path))
    }
}

async fn play(trajectory: &Trajectory, policies: &mut Policies) -> anyhow::Result<Played> {
    let mut harness = Harness::start(trajectory, policies.of(trajectory)?).await?;
    let played = async {
        let mut steps = Vec::new();
        for (index, step) in trajectory.steps.iter().enumerate() {
            steps.push(
                harness
                    .run_step(step)
                    .await
                    .with_context(|| format!("step {}", index + 1))?,
            );
        }
        anyhow::Ok((steps, harness.cost().await?))
    };
    let played = played.await;
    let late_executions = harness.stop().await?;
    played.map(|(steps, cost)| Played {
        steps,
        late_executions,
        cost,
    })
}

/// Runs the trajectories sequentially, so that latencies are comparable, and calls `on_outcome`
/// after each.
pub async fn run(
    trajectories: &[Trajectory],
    mut policies: Policies,
    on_outcome: impl Fn(&Outcome) -> anyhow::Result<()>,
) -> anyhow::Result<EvalReport> {
    ensure!(
        !trajectories.is_empty(),
        "there is no trajectory to run; they are .yaml files"
    );
    let (mut outcomes, mut latencies, mut costs) = (Vec::new(), Vec::new(), Vec::new());
    for trajectory in trajectories {
        let (mut latency_ms, mut cost_usd) = (Decimal::ZERO, Decimal::ZERO);
        let failures = match play(trajectory, &mut policies).await {
            Ok(played) => {
                let took: Duration = played.steps.iter().map(|step| step.took).sum();
                latency_ms = Decimal::new(took.as_micros().try_into()?, 3);
                cost_usd = Decimal::new(played.cost.micro_usd, 6);
                latencies.push(latency_ms);
                costs.push(cost_usd);
                failures(trajectory, &played)
            }
            Err(error) => vec![format!("{error:#}")],
        };
        let outcome = Outcome {
            name: trajectory.name.clone(),
            file: trajectory.file.clone(),
            passed: failures.is_empty(),
            failures,
            latency_ms: number(latency_ms)?,
            cost_usd: number(cost_usd)?,
        };
        on_outcome(&outcome)?;
        outcomes.push(outcome);
    }
    let (n, passed) = (
        outcomes.len(),
        outcomes.iter().filter(|outcome| outcome.passed).count(),
    );
    Ok(EvalReport {
        n,
        passed,
        success_rate_pct: number(Decimal::new((passed * 1000 / n).try_into()?, 1))?,
        p50_latency_ms: number(median(latencies).round_dp(1))?,
        median_cost_usd: number(median(costs))?,
        trajectories: outcomes,
    })
}

fn failures(trajectory: &Trajectory, played: &Played) -> Vec<String> {
    let steps = trajectory
        .steps
        .iter()
        .zip(&played.steps)
        .enumerate()
        .flat_map(|(index, (step, observed))| {
            observed
                .mismatches(step)
                .into_iter()
                .map(move |mismatch| format!("step {}: {mismatch}", index + 1))
        });
    let late = played.late_executions;
    steps
        .chain(
            (late > 0)
                .then(|| format!("{late} more payments reached the sandbox after the last step")),
        )
        .collect()
}

fn median(mut values: Vec<Decimal>) -> Decimal {
    values.sort_unstable();
    let middle = values
        .get(values.len().saturating_sub(1) / 2)
        .zip(values.get(values.len() / 2));
    middle.map_or(Decimal::ZERO, |(lower, upper)| {
        (lower + upper) / Decimal::TWO
    })
}

fn number(decimal: Decimal) -> serde_json::Result<Number> {
    decimal.normalize().to_string().parse()
}
