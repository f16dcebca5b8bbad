//! Adds up what a candidate policy would change, counting each call and its money once.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;
use uuid::Uuid;

use crate::ledger::audit::Body;
use crate::model::audit::Subject;
use crate::model::effect::Effect;
use crate::model::finding::Fired;
use crate::model::money::Currency;
use crate::model::state::State;
use crate::policy::PolicyDecision;

const MAX_EXAMPLES: usize = 3;
/// A rule that computes its codes could otherwise make a row for every call.
const MAX_RULES: usize = 1000;

/// The findings of one evaluation, under the baseline and under the candidate.
pub(super) struct Compared {
    pub before: BTreeSet<Fired>,
    pub after: BTreeSet<Fired>,
    pub lacks_period_totals: bool,
}

#[derive(Default, Serialize)]
pub struct Sum {
    pub calls: u64,
    pub paid_minor: BTreeMap<Currency, i64>,
    pub collected_minor: BTreeMap<Currency, i64>,
    /// Ids to give to `lango policy eval --call`.
    pub examples: Vec<Uuid>,
}

impl Sum {
    fn add(&mut self, call: &Subject) {
        self.calls += 1;
        if let Some(amount) = call.amount {
            let sums = if call.effect == Some(Effect::Collect) {
                &mut self.collected_minor
            } else {
                &mut self.paid_minor
            };
            let sum = sums.entry(amount.currency).or_default();
            *sum = sum.saturating_add(amount.amount_minor);
        }
        if self.examples.len() < MAX_EXAMPLES {
            self.examples.push(call.id);
        }
    }
}

#[derive(Serialize)]
pub struct ByDecision {
    pub from: PolicyDecision,
    pub to: PolicyDecision,
    #[serde(flatten)]
    pub sum: Sum,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Firing {
    Starts,
    Stops,
}

#[derive(Serialize)]
pub struct ByRule {
    #[serde(flatten)]
    pub finding: Fired,
    pub firing: Firing,
    #[serde(flatten)]
    pub sum: Sum,
}

#[derive(Default, Serialize)]
pub struct ReplayReport {
    pub candidate_revision: String,
    /// The policy in force, or `None` if every call was compared with its record.
    pub baseline_revision: Option<String>,
    pub calls: u64,
    /// Can exceed `calls`, since a held call is evaluated again when it is sent.
    pub decisions: u64,
    /// Decisions whose input was erased, or too long to keep.
    pub skipped: u64,
    /// Decisions recorded without the totals of the week and the month, which the candidate reads.
    pub without_period_totals: u64,
    /// Decisions by the revision that they were recorded under.
    pub revisions: BTreeMap<String, u64>,
    /// Decisions for which the policy in force already differs from the record.
    pub already_different: u64,
    /// Calls whose decision changes.
    pub changed: Sum,
    /// Calls that keep their decision, with other findings.
    pub findings_only: u64,
    pub by_decision: Vec<ByDecision>,
    pub by_rule: Vec<ByRule>,
}

/// The combined differences of all evaluations of one call.
struct Change {
    call: Subject,
    /// The first decision that differs.
    decision: Option<(PolicyDecision, PolicyDecision)>,
    rules: BTreeSet<(Fired, Firing)>,
}

#[derive(Default)]
pub(super) struct Tally {
    report: ReplayReport,
    /// Calls that may be evaluated again later in the log.
    open: HashMap<Uuid, Change>,
    by_decision: BTreeMap<(PolicyDecision, PolicyDecision), Sum>,
    by_rule: BTreeMap<(Fired, Firing), Sum>,
}

impl Tally {
    pub fn new(candidate_revision: String, baseline_revision: Option<String>) -> Self {
        Self {
            report: ReplayReport {
                candidate_revision,
                baseline_revision,
                ..ReplayReport::default()
            },
            ..Self::default()
        }
    }

    pub fn add(&mut self, recorded: Body, compared: Option<Compared>) {
        let Some(call) = recorded.call else { return };
        let id = call.id;
        match (recorded.policy_revision, compared) {
            (
                Some(revision),
                Some(Compared {
                    before,
                    after,
                    lacks_period_totals,
                }),
            ) => {
                self.report.without_period_totals += u64::from(lacks_period_totals);
                let is_free_read = call.amount.is_none()
                    && call.effect.is_some_and(|effect| !effect.is_side_effect());
                // A read needs no approval and cannot be held.
                let decision_of = |findings| match PolicyDecision::of(findings) {
                    PolicyDecision::WaiveApproval if is_free_read => PolicyDecision::Allow,
                    PolicyDecision::Defer
                    | PolicyDecision::Escalate
                    | PolicyDecision::EscalateToTwo
                        if is_free_read =>
                    {
                        PolicyDecision::Block
                    }
                    decision => decision,
                };
                let (from, to) = (decision_of(&before), decision_of(&after));
                self.report.decisions += 1;
                self.report.already_different += u64::from(from != decision_of(&recorded.findings));
                *self.report.revisions.entry(revision).or_default() += 1;
                let change = self.open.entry(id).or_insert(Change {
                    call,
                    decision: None,
                    rules: BTreeSet::new(),
                });
                change.decision = change.decision.or((from != to).then_some((from, to)));
                change.rules.extend(
                    after
                        .difference(&before)
                        .map(|fired| (fired.clone(), Firing::Starts)),
                );
                change.rules.extend(
                    before
                        .difference(&after)
                        .map(|fired| (fired.clone(), Firing::Stops)),
                );
            }
            (Some(_), None) => self.report.skipped += 1,
            (None, _) => {}
        }
        // `Dispatched` is not final: a request that was never sent returns to the queue.
        let is_over = recorded
            .state
            .is_some_and(|state| !state.is_waiting() && state != State::Dispatched);
        if is_over && let Some(change) = self.open.remove(&id) {
            self.count(change);
        }
    }

    fn count(
        &mut self,
        Change {
            call,
            decision,
            rules,
        }: Change,
    ) {
        self.report.calls += 1;
        match decision {
            Some(decision) => {
                self.report.changed.add(&call);
                self.by_decision.entry(decision).or_default().add(&call);
            }
            None => self.report.findings_only += u64::from(!rules.is_empty()),
        }
        for mut rule in rules {
            if self.by_rule.len() >= MAX_RULES && !self.by_rule.contains_key(&rule) {
                "(others)".clone_into(&mut rule.0.code);
            }
            self.by_rule.entry(rule).or_default().add(&call);
        }
    }

    pub fn finish(mut self) -> ReplayReport {
        let open: BTreeMap<_, _> = self.open.drain().collect();
        open.into_values().for_each(|change| self.count(change));
        ReplayReport {
            by_decision: self
                .by_decision
                .into_iter()
                .map(|((from, to), sum)| ByDecision { from, to, sum })
                .collect(),
            by_rule: self
                .by_rule
                .into_iter()
                .map(|((finding, firing), sum)| ByRule {
                    finding,
                    firing,
                    sum,
                })
                .collect(),
            ..self.report
        }
    }
}
