//! Decides one input, and traces each finding to the rule that gave it.

use anyhow::{Context, bail};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jsonschema::error::ValidationErrorKind;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::input::nanoseconds;
use super::verdict::{Finding, PolicyDecision};
use super::{Bundle, Policy, lint};
use crate::ledger::audit::Inputs;
use crate::model::profile::Profile;

#[derive(Serialize)]
pub struct Traced {
    #[serde(flatten)]
    pub finding: Finding,
    /// `None` where the policy failed. The message then says where.
    pub file: Option<String>,
    pub line: Option<usize>,
}

#[derive(Serialize)]
pub struct Explanation {
    pub decision: PolicyDecision,
    pub revision: String,
    pub findings: Vec<Traced>,
    #[serde(flatten)]
    pub inputs: Inputs,
}

/// Validates a user-supplied input document. Fields may be omitted; a missing `profile` or `now` is
/// filled in.
pub fn completed(mut input: Value, profile: &Profile, now: Timestamp) -> anyhow::Result<Inputs> {
    let validator = jsonschema::validator_for(&lint::input_schema()?)?;
    let is_omission = |fault: &jsonschema::ValidationError<'_>| {
        matches!(fault.kind(), ValidationErrorKind::Required { .. })
    };
    if let Some(fault) = validator
        .iter_errors(&input)
        .find(|fault| !is_omission(fault))
    {
        let path = fault.instance_path().to_string().replace('/', ".");
        let advice = match (path.rsplit('.').next(), input.get("input")) {
            (Some("payee"), _) => "; rules see a payee like +254712345678 or shortcode:400200",
            (Some("currency"), _) => "; rules see a currency like KES",
            (Some(""), Some(_)) => "; give only what stands under `input`",
            _ => "",
        };
        bail!("no call has this input: at input{path}, {fault}{advice}");
    }
    if let Some(members) = input.as_object_mut() {
        members
            .entry("profile")
            .or_insert_with(|| json!(profile.for_policy));
        members
            .entry("now")
            .or_insert_with(|| nanoseconds(now).into());
    }
    Ok(Inputs {
        input: to_raw_value(&input)?,
        unpaid_input: None,
    })
}

/// The same inputs at another time. One without an offset is in the zone of the input's profile.
pub fn at_time(inputs: Inputs, time: &str) -> anyhow::Result<Inputs> {
    let moved = |text: &RawValue| {
        let mut input: Value = serde_json::from_str(text.get())?;
        let zone = TimeZone::get(input["profile"]["time_zone"].as_str().unwrap_or("UTC"))?;
        let local = || zone.to_timestamp(time.parse::<DateTime>().ok()?).ok();
        let at = time.parse::<Timestamp>().ok().or_else(local);
        let now = at.and_then(|at| i64::try_from(at.as_nanosecond()).ok());
        input["now"] = now
            .context("--now takes a time like 2027-01-08T17:01:00+03:00 or \"2027-01-08 17:01\"")?
            .into();
        anyhow::Ok(to_raw_value(&input)?)
    };
    Ok(Inputs {
        input: moved(&inputs.input)?,
        unpaid_input: inputs.unpaid_input.as_deref().map(moved).transpose()?,
    })
}

pub fn explain(bundle: &Bundle, policy: &Policy, inputs: Inputs) -> anyhow::Result<Explanation> {
    let findings = policy.findings(&inputs.input, inputs.unpaid_input.as_deref());
    let decision = PolicyDecision::of(findings.iter().map(|finding| &finding.fired));
    let mut origins = Vec::new();
    for input in [Some(&inputs.input), inputs.unpaid_input.as_ref()]
        .into_iter()
        .flatten()
    {
        origins.extend(rule_by_rule(bundle, input)?);
    }
    let traced = |finding: Finding| {
        let origin = origins.iter().find(|origin| origin.finding == finding);
        Traced {
            file: origin.and_then(|origin| origin.file.clone()),
            line: origin.and_then(|origin| origin.line),
            finding,
        }
    };
    let findings = findings.into_iter().map(traced).collect();
    Ok(Explanation {
        decision,
        revision: policy.revision.clone(),
        findings,
        inputs,
    })
}

/// A set does not say which of its definitions gave an element, so each is evaluated by itself.
fn rule_by_rule(bundle: &Bundle, input: &RawValue) -> anyhow::Result<Vec<Traced>> {
    let mut engine = bundle.engine()?;
    if super::builtins::check_numbers(input.get()).is_err() {
        return Ok(Vec::new());
    }
    engine.set_input_json(input.get())?;
    let mut traced = Vec::new();
    for (module, tree) in bundle.modules.iter().zip(engine.get_modules().clone()) {
        for (head, definition) in module.heads.iter().zip(&tree.policy) {
            let Some(rule) = module
                .decision_rules()
                .find(|rule| head.text == <&str>::from(rule))
            else {
                continue;
            };
            let Ok(data) = engine.eval_rule_in_module(&tree, definition, false) else {
                continue;
            };
            let set = module
                .package
                .split('.')
                .chain([head.name()])
                .fold(&data, |parent, name| &parent[name]);
            let findings = set.as_set().into_iter().flat_map(|set| set.iter());
            traced.extend(
                findings
                    .filter_map(|element| Finding::read(&module.package, rule, element))
                    .map(|finding| Traced {
                        finding,
                        file: Some(module.source.name.clone()),
                        line: Some(head.line),
                    }),
            );
        }
    }
    Ok(traced)
}
