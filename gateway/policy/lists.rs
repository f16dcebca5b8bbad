//! Judges a list of payments: each item as a payment of its own, and then the total.
//!
//! The input is parsed once. Each evaluation replaces only its `payment` and its `history`, so an
//! item costs the same however long the list is.
//!
//! - An item is blocked or escalated as it would be alone, after the items before it.
//! - The total decides approvals, so that splitting a sum into items asks no fewer people. Its
//!   blocks are dropped: they are about one payment to one payee, which the total is not.
//! - The list waits for the latest deferral of its total and its items.
//! - A waiver counts only if the total and every item have one.

use std::collections::BTreeMap;

use regorus::Value;

use super::verdict::Finding;
use crate::model::finding::{Fired, Rule};

/// For an input that is no list, this is `evaluate` itself.
pub(super) fn evaluate(
    input: &Value,
    evaluate: impl Fn(&Value) -> anyhow::Result<Vec<Finding>>,
) -> anyhow::Result<Vec<Finding>> {
    let Value::Array(items) = &input["list"]["items"] else {
        return evaluate(input);
    };
    let is_waiver = |finding: &Finding| finding.fired.rule == Rule::WaiveApproval;
    let mut findings = evaluate(input)?;
    findings.retain(|finding| finding.fired.rule != Rule::Block);

    // For each rule: the first item that it fired for, its finding there, and how many followed.
    let mut fired = BTreeMap::<Fired, (usize, Finding, usize)>::new();
    for (index, item) in items.iter().enumerate() {
        let mut alone = input.clone();
        for member in ["payment", "history"] {
            (alone.as_object_mut()?).insert(member.into(), item[member].clone());
        }
        let (waivers, restrictions): (Vec<_>, Vec<_>) =
            evaluate(&alone)?.into_iter().partition(is_waiver);
        if waivers.is_empty() {
            findings.retain(|finding| !is_waiver(finding));
        }
        for finding in restrictions {
            let until = finding.until;
            (fired.entry(finding.fired.clone()))
                .and_modify(|(first, kept, more)| {
                    *more += usize::from(*first != index);
                    kept.until = kept.until.max(until);
                })
                .or_insert((index, finding, 0));
        }
    }
    for (index, finding, more) in fired.into_values() {
        if let Some(of_total) = findings
            .iter_mut()
            .find(|other| other.fired == finding.fired)
        {
            of_total.until = of_total.until.max(finding.until);
            continue;
        }
        let message = match more {
            0 => format!("Item {}: {}", index + 1, finding.message),
            more => format!("Item {} and {more} more: {}", index + 1, finding.message),
        };
        findings.push(Finding { message, ..finding });
    }
    Ok(findings)
}
