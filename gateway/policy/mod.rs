//! Rego decisions: allow, block or escalate, with every finding reported.

mod bundle;
mod data;
pub mod explain;
mod folder;
mod input;
mod lint;
mod live;
mod module;
pub mod recorded;
pub mod replay;
pub mod sheet;
pub mod testing;
mod verdict;

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use regorus::languages::rego::compiler::Compiler;
use regorus::utils::limits::{ExecutionTimerConfig, set_fallback_execution_timer_config};
use regorus::{CompiledPolicy, Value};
use serde_json::value::{RawValue, to_raw_value};

pub use bundle::Bundle;
pub use folder::Stamp;
pub use input::{Input, ToolInput};
pub use lint::{Signatures, pinned_tools};
pub use live::{LivePolicy, Rejection, Status, Watch};
use verdict::{Finding, Rule};
pub use verdict::{Fired, Stance, Verdict};

use crate::audit::Evidence;
use crate::source::SourceError;

pub const TIME_LIMIT: Duration = Duration::from_millis(250);
const ENTRY_RULE: &str = "data.lango.entry.findings";
/// With these, a recorded decision would not replay, or arguments would reach the log.
const FORBIDDEN_BUILTINS: [&str; 4] = ["time.now_ns", "rand.intn", "print", "trace"];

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
        let paths: Vec<String> = rules.iter().map(|(package, rule)| format!("data.{package}.{rule}")).collect();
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

    /// Never fails: whatever goes wrong is a block. `unpaid` is the same call without its x402 payment.
    pub fn decide(&self, input: &Input<'_>, unpaid: Option<&Input<'_>>) -> (Verdict, Evidence) {
        let text = |input| to_raw_value(input).unwrap_or_default();
        let (input, unpaid_input) = (text(input), unpaid.map(text));
        let findings = self.findings(&input, unpaid_input.as_deref());
        if let Some(failure) = findings.iter().find(|finding| finding.fired.is_failure()) {
            tracing::error!("a call is blocked: {}", failure.message.escape_debug());
        }
        let evidence =
            Evidence { revision: self.revision.clone(), input, unpaid_input, findings: verdict::fired(&findings) };
        (findings.into(), evidence)
    }

    /// Judges the very texts that the audit log keeps.
    fn findings(&self, input: &RawValue, unpaid: Option<&RawValue>) -> Vec<Finding> {
        let judge = |input: &RawValue| {
            self.evaluate(input.get()).unwrap_or_else(|error| vec![Finding::failure(&place_of(&error))])
        };
        let mut findings = judge(input);
        // Anyone can attach a worthless payment. It must not hide the call from rules about its tool.
        if let Some(unpaid) = unpaid {
            let is_waiver = |finding: &Finding| finding.fired.rule == Rule::WaiveApproval;
            let (waivers, mut objections): (Vec<_>, Vec<_>) = judge(unpaid).into_iter().partition(is_waiver);
            let is_read = Value::from_json_str(unpaid.get()).is_ok_and(|it| it["tool"]["effect"] == "read".into());
            // Waiving the price of a write does not waive what the write does.
            if !is_read && waivers.is_empty() {
                findings.retain(|finding| !is_waiver(finding));
            }
            objections.retain(|objection| !findings.contains(objection));
            findings.extend(objections);
        }
        findings
    }

    fn evaluate(&self, input: &str) -> anyhow::Result<Vec<Finding>> {
        let started = Instant::now();
        let result = self.compiled.eval_with_input(Value::from_json_str(input)?);
        // The timer cannot interrupt a single builtin, so an overrun is also checked afterwards.
        ensure!(started.elapsed() < TIME_LIMIT, "it ran past its time limit of {TIME_LIMIT:?}");
        let result = result?;
        let sets = result.as_array().ok().filter(|sets| sets.len() == self.rules.len());

        let mut findings = Vec::new();
        for ((package, rule), set) in self.rules.iter().zip(sets.context("a rule is undefined")?.iter()) {
            let malformed = || format!("{package}.{rule} gave a malformed finding");
            for element in set.as_set().ok().with_context(malformed)?.iter() {
                findings.push(Finding::read(package, *rule, element).with_context(malformed)?);
            }
        }
        Ok(findings)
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
