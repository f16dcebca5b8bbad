//! Rego decisions: allow, block, escalate or defer, with every finding reported.

mod archive;
mod builtins;
mod bundle;
mod causes;
mod data;
pub mod explain;
mod folder;
mod guards;
mod input;
mod interpreter;
mod lint;
mod lists;
mod live;
mod module;
mod parser;
mod periods;
mod prefilter;
mod rule_set;
mod shadow;
pub mod sheet;
mod source;
mod table;
pub mod testing;
pub mod verdict;
mod watch;
mod yaml;

use std::time::Duration;

use regorus::Value;
use serde_json::value::RawValue;

pub use archive::{BundleServer, PublicKey, Verification};
pub use bundle::Bundle;
pub use folder::{FolderSnapshot, refuse_misplaced};
pub use input::{Input, ToolInput};
pub use lint::{KnownTools, Signatures};
pub use live::{LivePolicy, Origin, Rejection, Role, Status, Tracker};
use module::Module;
use parser::InputParser;
use periods::PeriodReads;
use rule_set::RuleSet;
pub use shadow::{Shadow, ShadowedCall};
pub use source::{Fallback, LocalSource, PolicySource};
use verdict::Finding;
pub use verdict::{PolicyDecision, Verdict};
pub use watch::{DEBOUNCE, DEBOUNCE_AFTER_DELETION, RETRY_REJECTED_AFTER, Watch};

use crate::base::json_text;
use crate::base::source::SourceError;
use crate::model::audit::Evidence;
use crate::model::finding::Rule;

pub struct Policy {
    shipped: RuleSet,
    custom: RuleSet,
    parser: InputParser,
    period_reads: PeriodReads,
    revision: String,
}

impl Policy {
    pub fn compile(bundle: &Bundle) -> Result<Self, SourceError> {
        let is_shipped = |package: &String| {
            bundle
                .modules
                .iter()
                .all(|module| module.package != *package || module.is_shipped)
        };
        let (shipped, custom): (Vec<_>, Vec<_>) = bundle
            .rules()
            .into_iter()
            .partition(|(package, _)| is_shipped(package));
        let compile = |modules: &[Module], names, time_limit| {
            RuleSet::compile(bundle.engine_of(modules)?, modules, names, time_limit)
                .map_err(|error| bundle.locate(&error.to_string()))
        };
        let shipped_modules = bundle.modules.iter().filter(|module| module.is_shipped);
        let shipped_modules = Vec::from_iter(shipped_modules.cloned());
        Ok(Self {
            custom: compile(&bundle.modules, &custom, interpreter::TIME_LIMIT)?,
            // Their work is small whatever the call. A limit would only block calls when the host stalls.
            shipped: compile(&shipped_modules, &shipped, Duration::MAX)?,
            parser: InputParser::new(bundle.custom_modules().next().is_some()),
            period_reads: (bundle.custom_modules().map(PeriodReads::of).max())
                .unwrap_or(PeriodReads::None),
            revision: bundle.revision(),
        })
    }

    pub fn revision(&self) -> &str {
        &self.revision
    }

    /// Whether a payment's input needs the totals of the week and the month.
    pub fn reads_period_totals(&self) -> bool {
        self.period_reads != PeriodReads::None
    }

    /// Whether a rule names such a total, and this input was recorded when none did.
    pub fn lacks_period_totals(&self, input: &RawValue) -> bool {
        self.period_reads == PeriodReads::Named && periods::are_missing_from(input)
    }

    /// Never fails: an evaluation error becomes a block. `unpaid` is the same call without its x402
    /// payment.
    pub fn decide(&self, input: &Input<'_>, unpaid: Option<&Input<'_>>) -> (Verdict, Evidence) {
        let text = |input| json_text::to_raw(input).unwrap_or_default();
        let (input, unpaid_input) = (text(input), unpaid.map(text));
        let findings = self.findings(&input, unpaid_input.as_deref());
        if let Some(failure) = findings.iter().find(|finding| finding.fired.is_failure()) {
            tracing::error!(
                revision = self.revision,
                "a call is blocked: {}",
                failure.message.escape_debug()
            );
        }
        let evidence = Evidence {
            revision: self.revision.clone(),
            input,
            unpaid_input,
            findings: verdict::fired(&findings),
        };
        (findings.into(), evidence)
    }

    /// Evaluates the serialised inputs that the audit log stores, so that a replay gives the same
    /// result.
    pub fn findings(&self, input: &RawValue, unpaid: Option<&RawValue>) -> Vec<Finding> {
        let evaluate_or_block = |input: anyhow::Result<Value>| {
            let findings =
                input.and_then(|input| lists::evaluate(&input, |input| self.evaluate(input)));
            findings.unwrap_or_else(|error| vec![Finding::failure(&causes::describe(&error))])
        };
        let mut findings = evaluate_or_block(self.parser.parse(input));
        // Anyone can attach a worthless payment. It must not hide the call from rules about its tool.
        if let Some(unpaid) = unpaid {
            let unpaid = self.parser.parse(unpaid);
            let is_read = unpaid
                .as_ref()
                .is_ok_and(|input| input["tool"]["effect"] == "read".into());
            let is_waiver = |finding: &Finding| finding.fired.rule == Rule::WaiveApproval;
            let (waivers, mut restrictions): (Vec<_>, Vec<_>) =
                evaluate_or_block(unpaid).into_iter().partition(is_waiver);
            // Waiving the price of a write does not waive what the write does.
            if !is_read && waivers.is_empty() {
                findings.retain(|finding| !is_waiver(finding));
            }
            restrictions.retain(|restriction| !findings.contains(restriction));
            findings.extend(restrictions);
        }
        findings
    }

    fn evaluate(&self, input: &Value) -> anyhow::Result<Vec<Finding>> {
        let mut findings = self.shipped.findings(input)?;
        findings.extend(self.custom.findings(input)?);
        findings
            .iter()
            .try_for_each(|finding| finding.check_time(input))?;
        findings.sort_by(|a, b| a.fired.package.cmp(&b.fired.package));
        Ok(findings)
    }
}

#[cfg(test)]
mod tests;
