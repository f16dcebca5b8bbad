//! Compares two policies' findings for a call, and adds the differences up by decision, by rule and
//! by money. Replay and the shadow policy both report through this.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::model::audit::Subject;
use crate::model::effect::Effect;
use crate::model::finding::Fired;
use crate::model::money::{Currency, Money};
use crate::policy::{Policy, PolicyDecision, verdict};

const MAX_EXAMPLES: usize = 3;
/// A rule that computes its codes could otherwise make a row for every call.
const MAX_RULES: usize = 200;

/// What `policy` finds for a recorded input.
pub fn findings(policy: &Policy, input: &RawValue, unpaid: Option<&RawValue>) -> BTreeSet<Fired> {
    let evaluate = || verdict::fired(&policy.findings(input, unpaid));
    // The evaluation timeout uses wall-clock time, so retry once before reporting a failure as a
    // change.
    let first = evaluate();
    if first.iter().any(Fired::is_failure) {
        evaluate()
    } else {
        first
    }
}

pub fn decision_of(call: &Subject, findings: &BTreeSet<Fired>) -> PolicyDecision {
    let is_free_read =
        call.amount.is_none() && call.effect.is_some_and(|effect| !effect.is_side_effect());
    // A read needs no approval and cannot be held.
    match PolicyDecision::of(findings) {
        PolicyDecision::WaiveApproval if is_free_read => PolicyDecision::Allow,
        PolicyDecision::Defer | PolicyDecision::Escalate | PolicyDecision::EscalateToTwo
            if is_free_read =>
        {
            PolicyDecision::Block
        }
        decision => decision,
    }
}

#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Firing {
    Starts,
    Stops,
}

/// How one call differs, over one evaluation or several.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// The first decision that differs.
    decision: Option<(PolicyDecision, PolicyDecision)>,
    rules: BTreeSet<(Fired, Firing)>,
}

impl Change {
    pub fn between(call: &Subject, before: &BTreeSet<Fired>, after: &BTreeSet<Fired>) -> Self {
        let (from, to) = (decision_of(call, before), decision_of(call, after));
        let starts = after
            .difference(before)
            .map(|fired| (fired.clone(), Firing::Starts));
        let stops = before
            .difference(after)
            .map(|fired| (fired.clone(), Firing::Stops));
        Self {
            decision: (from != to).then_some((from, to)),
            rules: starts.chain(stops).collect(),
        }
    }

    /// Adds a later evaluation of the same call.
    pub fn extend(&mut self, later: Self) {
        self.decision = self.decision.or(later.decision);
        self.rules.extend(later.rules);
    }

    pub fn with_codes(self, rewrite: impl Fn(&str) -> String) -> Self {
        let rewritten = |(mut fired, firing): (Fired, Firing)| {
            fired.code = rewrite(&fired.code);
            (fired, firing)
        };
        Self {
            rules: self.rules.into_iter().map(rewritten).collect(),
            ..self
        }
    }

    fn is_of_findings_only(&self) -> bool {
        self.decision.is_none() && !self.rules.is_empty()
    }
}

type MinorByCurrency = BTreeMap<Currency, i64>;

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Sum {
    pub calls: u64,
    #[schemars(with = "BTreeMap<String, i64>")]
    pub paid_minor: MinorByCurrency,
    #[schemars(with = "BTreeMap<String, i64>")]
    pub collected_minor: MinorByCurrency,
    /// The part of both that is no real money.
    #[schemars(with = "BTreeMap<String, i64>")]
    pub simulated_minor: MinorByCurrency,
    /// Ids to give to `lango policy eval --call`.
    pub examples: Vec<Uuid>,
}

impl Sum {
    fn of(call: &Subject) -> Self {
        let amount_if = |applies: bool| {
            let amount = call.amount.filter(|_| applies);
            MinorByCurrency::from_iter(amount.map(|money| (money.currency, money.amount_minor)))
        };
        let is_collected = call.effect == Some(Effect::Collect);
        Self {
            calls: 1,
            paid_minor: amount_if(!is_collected),
            collected_minor: amount_if(is_collected),
            simulated_minor: amount_if(call.simulated),
            examples: vec![call.id],
        }
    }

    fn merge(&mut self, other: Self) {
        self.calls += other.calls;
        for (sums, more) in [
            (&mut self.paid_minor, other.paid_minor),
            (&mut self.collected_minor, other.collected_minor),
            (&mut self.simulated_minor, other.simulated_minor),
        ] {
            for (currency, amount_minor) in more {
                let sum = sums.entry(currency).or_default();
                *sum = sum.saturating_add(amount_minor);
            }
        }
        self.examples.extend(other.examples);
        self.examples.truncate(MAX_EXAMPLES);
    }

    /// Such as `500 KES; 20 KES in`. `None` for calls without money.
    pub fn money(&self) -> Option<String> {
        let written = |sums: &MinorByCurrency, way: &str| {
            let money = |(&currency, &amount_minor)| Money {
                amount_minor,
                currency,
            };
            Vec::from_iter(sums.iter().map(|sum| format!("{}{way}", money(sum))))
        };
        let all = [
            written(&self.paid_minor, ""),
            written(&self.collected_minor, " in"),
        ]
        .concat();
        let simulated = match written(&self.simulated_minor, "") {
            none if none.is_empty() => String::new(),
            whole if whole == all => " (simulated)".to_owned(),
            part => format!(" ({} of it simulated)", part.join("; ")),
        };
        (!all.is_empty()).then(|| all.join("; ") + &simulated)
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ByDecision {
    pub from: PolicyDecision,
    pub to: PolicyDecision,
    #[serde(flatten)]
    pub sum: Sum,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ByRule {
    #[serde(flatten)]
    pub finding: Fired,
    pub firing: Firing,
    #[serde(flatten)]
    pub sum: Sum,
}

impl ByRule {
    pub fn rule(&self) -> String {
        format!("{}.{}", self.finding.package, self.finding.rule)
    }

    /// With whom an escalation asks for, since that alone may be what differs.
    pub fn code(&self) -> String {
        let fired = &self.finding;
        match (fired.approvals.unwrap_or(1), &fired.approvers) {
            (count, Some(group)) => format!("{} ({count} of {group})", fired.code),
            (1, None) => fired.code.clone(),
            (2, None) => format!("{} (two people)", fired.code),
            (count, None) => format!("{} ({count} people)", fired.code),
        }
    }
}

/// Each call and its money count once. The rows are sorted.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Differences {
    /// Calls that were compared.
    pub calls: u64,
    /// Calls whose decision changes.
    pub changed: Sum,
    /// Calls that keep their decision, with other findings.
    pub findings_only: u64,
    pub by_decision: Vec<ByDecision>,
    pub by_rule: Vec<ByRule>,
}

impl Differences {
    /// Counts a call. If it was `counted` before, only what `change` has gained since is added.
    pub fn count(&mut self, call: &Subject, change: &Change, counted: Option<&Change>) {
        self.calls += u64::from(counted.is_none());
        self.findings_only = (self.findings_only + u64::from(change.is_of_findings_only()))
            .saturating_sub(counted.is_some_and(Change::is_of_findings_only).into());
        if let Some((from, to)) = change.decision
            && counted.is_none_or(|counted| counted.decision.is_none())
        {
            let sum = Sum::of(call);
            self.changed.merge(sum.clone());
            self.add_decision(ByDecision { from, to, sum });
        }
        for rule in &change.rules {
            if counted.is_none_or(|counted| !counted.rules.contains(rule)) {
                let ((finding, firing), sum) = (rule.clone(), Sum::of(call));
                self.add_rule(ByRule {
                    finding,
                    firing,
                    sum,
                });
            }
        }
    }

    /// Adds the differences of other calls.
    pub fn merge(&mut self, other: Self) {
        self.calls += other.calls;
        self.findings_only += other.findings_only;
        self.changed.merge(other.changed);
        (other.by_decision.into_iter()).for_each(|row| self.add_decision(row));
        other.by_rule.into_iter().for_each(|row| self.add_rule(row));
    }

    fn add_decision(&mut self, row: ByDecision) {
        let rows = &mut self.by_decision;
        match rows.binary_search_by_key(&(row.from, row.to), |own| (own.from, own.to)) {
            Ok(index) => rows[index].sum.merge(row.sum),
            Err(index) => rows.insert(index, row),
        }
    }

    fn add_rule(&mut self, mut row: ByRule) {
        let rows = &mut self.by_rule;
        let place_of = |row: &ByRule| {
            rows.binary_search_by(|own| (&own.finding, own.firing).cmp(&(&row.finding, row.firing)))
        };
        if rows.len() >= MAX_RULES && place_of(&row).is_err() {
            "(others)".clone_into(&mut row.finding.code);
        }
        match place_of(&row) {
            Ok(index) => rows[index].sum.merge(row.sum),
            Err(index) => rows.insert(index, row),
        }
    }
}
