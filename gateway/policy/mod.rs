//! Rego decisions: allow, block or escalate, with every finding reported.

mod bundle;
mod data;
mod input;
mod module;
mod sheet;
pub mod testing;

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use regorus::languages::rego::compiler::Compiler;
use regorus::utils::limits::{ExecutionTimerConfig, set_fallback_execution_timer_config};
use regorus::{CompiledPolicy, Value};
use serde::Deserialize;

pub use bundle::Bundle;
pub use input::{Input, ToolInput};
use module::Rule;

use crate::audit::Evidence;
use crate::reason::{Code, Reason};
use crate::source::SourceError;

pub const TIME_LIMIT: Duration = Duration::from_millis(250);
const ENTRY_RULE: &str = "data.lango.entry.findings";
/// With these, a recorded decision would not replay, or arguments would reach the log.
const FORBIDDEN_BUILTINS: [&str; 4] = ["time.now_ns", "rand.intn", "print", "trace"];

/// What the rules found. Block beats escalate, and escalate beats a waiver.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub blocks: Vec<Reason>,
    pub escalations: Vec<Reason>,
    pub waivers: Vec<Reason>,
    /// The most people that any escalation asks for.
    pub approvals: u8,
}

impl Verdict {
    pub fn add_objections_of(&mut self, other: Self) {
        for (ours, theirs) in [(&mut self.blocks, other.blocks), (&mut self.escalations, other.escalations)] {
            let new: Vec<Reason> = theirs.into_iter().filter(|reason| !ours.contains(reason)).collect();
            ours.extend(new);
        }
        self.approvals = self.approvals.max(other.approvals);
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Finding {
    code: String,
    message: String,
    approvals: Option<u8>,
}

pub struct Policy {
    /// regorus's bytecode VM is faster, but there a rule that errors silently does not fire.
    compiled: CompiledPolicy,
    /// What each element of the entry rule's array is.
    rules: Vec<(String, Rule)>,
    revision: String,
}

impl Policy {
    pub fn compile(bundle: &Bundle) -> Result<Self, SourceError> {
        // A compiled policy ignores its engine's limit and obeys only this process-wide one.
        let check_interval = NonZeroU32::new(64).unwrap_or(NonZeroU32::MIN);
        set_fallback_execution_timer_config(Some(ExecutionTimerConfig { limit: TIME_LIMIT, check_interval }));

        let failed = |error: &dyn std::fmt::Display| bundle.locate(&error.to_string());
        let rules = bundle.rules();
        let paths: Vec<String> = rules.iter().map(|(package, rule)| format!("{package}.{rule}")).collect();
        let entry = format!("package lango.entry\n\nfindings := [\n{}\n]\n", paths.join(",\n"));
        let mut engine = bundle.engine()?;
        engine.add_policy("(generated) entry.rego".to_owned(), entry).map_err(|error| failed(&error))?;
        let compiled = engine.compile_with_entrypoint(&ENTRY_RULE.into()).map_err(|error| failed(&error))?;

        // The bytecode is only a lint: compiling it finds unknown functions before any call does.
        let program = Compiler::compile_from_policy(&compiled, &[ENTRY_RULE]).map_err(|error| failed(&error))?;
        let mut builtins = program.builtin_info_table.iter().map(|builtin| builtin.name.as_str());
        if let Some(name) = builtins.find(|name| FORBIDDEN_BUILTINS.contains(name)) {
            return Err(bundle.locate(&format!("a decision must replay exactly, so policies cannot call {name}")));
        }
        Ok(Self { compiled, rules, revision: bundle.revision() })
    }

    pub fn revision(&self) -> &str {
        &self.revision
    }

    /// Never fails: whatever goes wrong is a block.
    pub fn decide(&self, input: &Input<'_>) -> (Verdict, Evidence) {
        let input = serde_json::value::to_raw_value(input).unwrap_or_default();
        let verdict = self.evaluate(input.get()).unwrap_or_else(|error| {
            tracing::error!("the policy failed, so the call is blocked: {}", place_of(&error));
            let message = format!("The policy could not decide ({}). An operator must fix it.", place_of(&error));
            Verdict { blocks: vec![Code::PolicyError.because(message)], ..Verdict::default() }
        });
        (verdict, Evidence { revision: self.revision.clone(), input })
    }

    /// Evaluates the very text that the audit log keeps.
    fn evaluate(&self, input: &str) -> anyhow::Result<Verdict> {
        let started = Instant::now();
        let result = self.compiled.eval_with_input(Value::from_json_str(input)?);
        // The timer cannot interrupt a single builtin, so an overrun is also checked afterwards.
        anyhow::ensure!(started.elapsed() < TIME_LIMIT, "it ran past its time limit of {TIME_LIMIT:?}");
        let result = result?;
        let sets = result.as_array().ok().filter(|sets| sets.len() == self.rules.len());
        let sets = sets.ok_or_else(|| anyhow::anyhow!("a rule is undefined"))?;

        let mut verdict = Verdict::default();
        for ((package, rule), set) in self.rules.iter().zip(sets.iter()) {
            let malformed = || anyhow::anyhow!("{package}.{rule} gave a malformed finding");
            for finding in set.as_set().map_err(|_| malformed())?.iter() {
                let finding = serde_json::from_str::<Finding>(&finding.to_json_str()?).map_err(|_| malformed())?;
                let approvals = finding.approvals.unwrap_or(1);
                if finding.code.is_empty() || !(1..=2).contains(&approvals) {
                    return Err(malformed());
                }
                let reason = Reason { code: finding.code, message: finding.message };
                match rule {
                    Rule::Block => verdict.blocks.push(reason),
                    Rule::WaiveApproval => verdict.waivers.push(reason),
                    Rule::Escalate => {
                        verdict.approvals = verdict.approvals.max(approvals);
                        verdict.escalations.push(reason);
                    }
                }
            }
        }
        Ok(verdict)
    }
}

/// The file and line of a regorus error. The rest quotes the rule and the values it was given.
fn place_of(error: &anyhow::Error) -> String {
    let text = error.to_string();
    let place = text.lines().find_map(|line| line.trim().strip_prefix("--> "));
    match place.and_then(|place| place.rsplit('/').next()) {
        Some(place) => format!("error at {place}"),
        None => text.lines().next().unwrap_or_default().to_owned(),
    }
}

#[cfg(test)]
mod tests;
