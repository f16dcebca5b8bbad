//! Rego decisions: allow, block, escalate or defer, with every finding reported.

mod archive;
mod builtins;
mod bundle;
mod causes;
mod data;
mod engines;
pub mod explain;
mod folder;
mod guards;
mod input;
mod lint;
mod lists;
mod live;
mod module;
mod parser;
mod periods;
mod prefilter;
mod shadow;
pub mod sheet;
mod source;
mod table;
pub mod testing;
pub mod verdict;
mod watch;
mod yaml;

use quick_cache::sync::Cache;
use regorus::Value;
use serde_json::value::{RawValue, to_raw_value};

pub use archive::{BundleServer, PublicKey, Verification};
pub use bundle::Bundle;
use engines::{Bytecode, Rules};
pub use folder::{FolderSnapshot, refuse_lists_left_out, refuse_misplaced};
pub use input::{Input, ToolInput};
pub use lint::{KnownTools, Signatures};
pub use live::{LivePolicy, Origin, Rejection, Role, Status, Tracker};
use parser::{InputParser, ParsedInput};
use periods::PeriodReads;
use prefilter::Prefilter;
pub use shadow::{Shadow, ShadowedCall};
pub use source::{Fallback, LocalSource, PolicySource};
use verdict::Finding;
pub use verdict::{PolicyDecision, Verdict};
pub use watch::{DEBOUNCE, DEBOUNCE_AFTER_DELETION, Watch};

use crate::base::source::SourceError;
use crate::model::audit::Evidence;
use crate::model::finding::Rule;

const MAX_CACHED_FINDINGS: usize = 256;

pub struct Policy {
    shipped: Bytecode,
    /// What the shipped rules found, by the text of all that they read. `None` if the operator has
    /// replaced a package, since the replacement may read more.
    shipped_findings: Option<Cache<String, Vec<Finding>>>,
    custom: Rules,
    prefilter: Option<Prefilter>,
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
        let (shipped, custom_names): (Vec<_>, Vec<_>) = bundle
            .rules()
            .into_iter()
            .partition(|(package, _)| is_shipped(package));
        let engine = bundle.engine()?;
        let located = |error: anyhow::Error| bundle.locate(&error.to_string());
        let custom = Rules::compile(engine.clone(), custom_names.clone()).map_err(located)?;
        let shipped = Bytecode::compile(bundle.engine_with(|module| module.is_shipped)?, shipped)
            .map_err(located)?;
        let prefilter =
            Prefilter::compile(engine, &bundle.modules, &custom_names).map_err(located)?;
        Ok(Self {
            shipped,
            shipped_findings: (bundle.replaced.is_empty()).then(|| Cache::new(MAX_CACHED_FINDINGS)),
            custom,
            prefilter,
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
        let text = |input| to_raw_value(input).unwrap_or_default();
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
        let evaluate_or_block = |input: anyhow::Result<ParsedInput>| {
            let findings = input.and_then(|input| {
                let read_by_shipped = input.read_by_shipped.as_deref();
                lists::evaluate(&input.value, |input| self.evaluate(input, read_by_shipped))
            });
            findings.unwrap_or_else(|error| vec![Finding::failure(&causes::describe(&error))])
        };
        let mut findings = evaluate_or_block(self.parser.parse(input));
        // Anyone can attach a worthless payment. It must not hide the call from rules about its tool.
        if let Some(unpaid) = unpaid {
            let unpaid = self.parser.parse(unpaid);
            let is_read = unpaid
                .as_ref()
                .is_ok_and(|input| input.value["tool"]["effect"] == "read".into());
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

    fn evaluate(
        &self,
        input: &Value,
        read_by_shipped: Option<&str>,
    ) -> anyhow::Result<Vec<Finding>> {
        let run_shipped = || self.shipped.run(input);
        let mut findings = match self.shipped_findings.as_ref().zip(read_by_shipped) {
            Some((cache, read)) => cache.get_or_insert_with(read, run_shipped)?,
            None => run_shipped()?,
        };
        let filtered = self
            .prefilter
            .as_ref()
            .and_then(|prefilter| prefilter.findings(input));
        findings.extend(match filtered {
            Some(custom) => custom,
            None => self.custom.interpret(input)?,
        });
        findings
            .iter()
            .try_for_each(|finding| finding.check_time(input))?;
        findings.sort_by(|a, b| a.fired.package.cmp(&b.fired.package));
        Ok(findings)
    }
}

#[cfg(test)]
mod tests;
