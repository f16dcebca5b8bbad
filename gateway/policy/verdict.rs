//! The findings of the rules, and the decision that they add up to.

use std::collections::BTreeSet;

use anyhow::ensure;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ledger::MAX_DEFERRAL;
use crate::model::finding::{Fired, GATEWAY_PACKAGE, Rule};
use crate::model::quorum::{MAX_APPROVALS, Quorum};
use crate::model::reason::{Code, Reason, ReasonCode};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    #[serde(flatten)]
    pub fired: Fired,
    pub message: String,
    /// For a deferral.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

impl Finding {
    /// Reads one element of a package's set.
    pub(super) fn read(package: &str, rule: Rule, element: &regorus::Value) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Written {
            code: String,
            message: String,
            approvals: Option<u8>,
            approvers: Option<String>,
            until: Option<i64>,
        }
        let Written {
            code,
            message,
            approvals,
            approvers,
            until,
        } = serde_json::from_value(serde_json::to_value(element).ok()?).ok()?;
        let approvals = approvals.unwrap_or(1);
        // A waiver that names approvers was meant to ask them, and must not let the call through.
        let is_misplaced = (approvers.is_some() && rule != Rule::Escalate)
            || until.is_some() != (rule == Rule::Defer);
        if !(1..=MAX_APPROVALS).contains(&approvals) || code.is_empty() || is_misplaced {
            return None;
        }
        let approvals = (rule == Rule::Escalate).then_some(approvals);
        Some(Self {
            fired: Fired {
                package: package.to_owned(),
                rule,
                code,
                approvals,
                approvers,
            },
            message,
            until: until
                .map(|ns| Timestamp::from_nanosecond(ns.into()))
                .transpose()
                .ok()?,
        })
    }

    /// A deferral says that the call must not go now. So one whose time has passed is a fault of
    /// its rule, and never a reason to send.
    pub(super) fn check_time(&self, input: &regorus::Value) -> anyhow::Result<()> {
        let Some(until) = self.until else {
            return Ok(());
        };
        let now = Timestamp::from_nanosecond(input["now"].as_i64()?.into())?;
        let rule = format!("{}.{}", self.fired.package, self.fired.rule);
        ensure!(
            now < until,
            "{rule} gave an `until` that is not after `input.now`"
        );
        ensure!(
            until.duration_since(now) <= MAX_DEFERRAL,
            "{rule} gave an `until` more than {} days away",
            MAX_DEFERRAL.as_hours() / 24
        );
        Ok(())
    }

    /// The block that reports a policy evaluation error.
    pub(super) fn failure(location: &str) -> Self {
        let code = Code::PolicyError.as_str().to_owned();
        Self {
            fired: Fired {
                package: GATEWAY_PACKAGE.to_owned(),
                rule: Rule::Block,
                code,
                approvals: None,
                approvers: None,
            },
            message: format!("The policy could not decide ({location}). An operator must fix it."),
            until: None,
        }
    }
}

/// The policy's decision alone. Mandates, budgets and freezes are applied later.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PolicyDecision {
    WaiveApproval,
    Allow,
    Defer,
    Escalate,
    /// Two people or more.
    EscalateToTwo,
    Block,
}

impl PolicyDecision {
    /// The first that any finding has, of block, escalate, defer and a waiver.
    pub fn of<'a>(findings: impl IntoIterator<Item = &'a Fired>) -> Self {
        let decision_of = |fired: &Fired| match (fired.rule, fired.approvals) {
            (Rule::Block, _) => Self::Block,
            (Rule::Escalate, Some(2..)) => Self::EscalateToTwo,
            (Rule::Escalate, _) => Self::Escalate,
            (Rule::Defer, _) => Self::Defer,
            (Rule::WaiveApproval, _) => Self::WaiveApproval,
        };
        findings
            .into_iter()
            .map(decision_of)
            .max()
            .unwrap_or(Self::Allow)
    }
}

pub fn fired(findings: &[Finding]) -> BTreeSet<Fired> {
    findings
        .iter()
        .map(|finding| finding.fired.clone())
        .collect()
}

/// The findings, grouped for the pipeline.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub blocks: Vec<Reason>,
    pub escalations: Vec<Reason>,
    pub waivers: Vec<Reason>,
    pub deferrals: Vec<Reason>,
    /// The latest time of all the deferrals.
    pub deferred_until: Option<Timestamp>,
    /// The demands of all the escalations.
    pub quorum: Quorum,
}

impl From<Vec<Finding>> for Verdict {
    fn from(findings: Vec<Finding>) -> Self {
        let mut verdict = Self::default();
        for Finding {
            fired,
            message,
            until,
        } in findings
        {
            verdict.deferred_until = verdict.deferred_until.max(until);
            if let Some(approvals) = fired.approvals {
                verdict.quorum.demand(approvals, fired.approvers.as_deref());
            }
            let reasons = match fired.rule {
                Rule::Block => &mut verdict.blocks,
                Rule::Escalate => &mut verdict.escalations,
                Rule::Defer => &mut verdict.deferrals,
                Rule::WaiveApproval => &mut verdict.waivers,
            };
            let code = if fired.is_failure() {
                ReasonCode::Gateway(Code::PolicyError)
            } else {
                ReasonCode::Rule(fired.code)
            };
            reasons.push(Reason { code, message });
        }
        verdict
    }
}
