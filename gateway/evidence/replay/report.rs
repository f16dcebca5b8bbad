//! Gathers a replay's evaluations by call, and reports what the candidate policy would change.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;
use uuid::Uuid;

use crate::evidence::comparison::{Change, Differences, decision_of};
use crate::ledger::audit::Body;
use crate::model::audit::Subject;
use crate::model::finding::Fired;
use crate::model::state::State;

/// The findings of one evaluation, under the baseline and under the candidate.
pub(super) struct Compared {
    pub before: BTreeSet<Fired>,
    pub after: BTreeSet<Fired>,
    pub lacks_period_totals: bool,
}

#[derive(Default, Serialize)]
pub struct ReplayReport {
    pub candidate_revision: String,
    /// The policy in force, or `None` if every call was compared with its record.
    pub baseline_revision: Option<String>,
    /// Can exceed the calls, since a held call is evaluated again when it is sent.
    pub decisions: u64,
    /// Decisions whose input was erased, or too long to keep.
    pub skipped: u64,
    /// Decisions recorded without the totals of the week and the month, which the candidate reads.
    pub without_period_totals: u64,
    /// Decisions by the revision that they were recorded under.
    pub revisions: BTreeMap<String, u64>,
    /// Decisions for which the policy in force already differs from the record.
    pub already_different: u64,
    #[serde(flatten)]
    pub differences: Differences,
}

#[derive(Default)]
pub(super) struct Tally {
    report: ReplayReport,
    /// Calls that may be evaluated again later in the log.
    open: HashMap<Uuid, (Subject, Change)>,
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
            (Some(revision), Some(compared)) => {
                let Compared { before, after, .. } = compared;
                self.report.without_period_totals += u64::from(compared.lacks_period_totals);
                self.report.decisions += 1;
                self.report.already_different += u64::from(
                    decision_of(&call, &before) != decision_of(&call, &recorded.findings),
                );
                *self.report.revisions.entry(revision).or_default() += 1;
                let change = Change::between(&call, &before, &after);
                let (_, so_far) = self.open.entry(id).or_insert((call, Change::default()));
                so_far.extend(change);
            }
            (Some(_), None) => self.report.skipped += 1,
            (None, _) => {}
        }
        // `Dispatched` is not final: a request that was never sent returns to the queue.
        let is_over = recorded
            .state
            .is_some_and(|state| !state.is_waiting() && state != State::Dispatched);
        if is_over && let Some((call, change)) = self.open.remove(&id) {
            self.report.differences.count(&call, &change, None);
        }
    }

    pub fn finish(mut self) -> ReplayReport {
        for (call, change) in BTreeMap::from_iter(self.open).into_values() {
            self.report.differences.count(&call, &change, None);
        }
        self.report
    }
}
