//! The assessment results, and the plan of action and milestones (POA&M) for what is not satisfied.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use uuid::Uuid;

use super::assessment::{Assessment, Citation, Finding, Verdict};
use super::catalog::{Objective, Wording};
use super::document::prop;
use super::{SYSTEM_PLAN, Scope};
use crate::base::clock::after;

const DAY: Duration = Duration::from_secs(24 * 3600);

pub(super) fn results(assessment: &Assessment) -> String {
    let parts = Parts::of(assessment, assessment.findings());
    let controls: BTreeSet<_> = parts.iter().map(|part| part.wording.control).collect();
    let controls: Vec<_> = controls
        .into_iter()
        .map(|id| json!({ "control-id": id }))
        .collect();
    let (first, last) = assessment
        .span
        .map(|(first, last)| (first.at, last.at))
        .unwrap_or_default();
    let (from, to) = if let Scope::Period { from, to } = assessment.scope {
        (from, to)
    } else {
        (None, None)
    };
    let end = to
        .map(|to| to.min(assessment.assessed_at))
        .or(last)
        .unwrap_or(assessment.assessed_at);
    let result = json!({
        "uuid": assessment.uuid("result"),
        "title": format!("Examination of {}", assessment.scope),
        "description": assessment.basis(),
        "start": from.or(first).map_or(end, |start| start.min(end)),
        "end": end,
        "props": [prop("records", assessment.records)],
        "reviewed-controls": { "control-selections": [{ "include-controls": controls }] },
        "observations": Vec::from_iter(parts.iter().map(Parts::observation)),
        "risks": Vec::from_iter(parts.iter().filter_map(Parts::risk)),
        "findings": Vec::from_iter(parts.iter().map(Parts::finding)),
    });
    let content = json!({ "import-ap": { "href": "assessment-plan.json" }, "results": [result] });
    assessment.document("assessment-results", "Assessment results", content)
}

/// The POA&M, or `None` if every objective is satisfied. It embeds the findings that it refers to,
/// so that it can be read alone.
pub(super) fn plan_of_action(assessment: &Assessment) -> Option<String> {
    let parts =
        Some(Parts::of(assessment, assessment.failures())).filter(|parts| !parts.is_empty())?;
    let content = json!({
        "import-ssp": { "href": SYSTEM_PLAN },
        "observations": Vec::from_iter(parts.iter().map(Parts::observation)),
        "risks": Vec::from_iter(parts.iter().filter_map(Parts::risk)),
        "findings": Vec::from_iter(parts.iter().map(Parts::finding)),
        "poam-items": Vec::from_iter(parts.iter().map(Parts::item)),
    });
    Some(assessment.document(
        "plan-of-action-and-milestones",
        "Plan of action and milestones",
        content,
    ))
}

/// The remediation deadline: a day for a failed control, and a week for an exceeded limit.
pub(super) fn due_at(assessment: &Assessment, wording: &Wording) -> Timestamp {
    after(
        assessment.assessed_at,
        if wording.is_enforcement { DAY } else { 7 * DAY },
    )
}

/// Writes the parts of a document that are about one objective.
struct Parts<'a> {
    assessment: &'a Assessment,
    objective: Objective,
    wording: Wording,
    found: &'a Finding,
}

impl<'a> Parts<'a> {
    fn of(
        assessment: &'a Assessment,
        findings: impl Iterator<Item = (Objective, &'a Finding)>,
    ) -> Vec<Self> {
        findings
            .map(|(objective, found)| Self {
                assessment,
                objective,
                wording: objective.wording(),
                found,
            })
            .collect()
    }

    fn uuid(&self, part: &str) -> Uuid {
        self.assessment.uuid(format!("{} {part}", self.objective))
    }

    fn title(&self) -> String {
        let aspect = if self.wording.is_enforcement {
            "enforced by the gateway"
        } else {
            "kept to"
        };
        let not = if self.is_failure() { "not " } else { "" };
        format!("{}: {not}{aspect}", self.wording.title)
    }

    fn is_failure(&self) -> bool {
        self.found.verdict() == Verdict::NotSatisfied
    }

    fn observation(&self) -> Value {
        let evidence = |citation: &Citation| {
            let mut props = vec![prop("audit-seq", citation.seq)];
            props.extend(citation.call.map(|id| prop("call-id", id)));
            json!({ "description": format!("Audit record {}: {}", citation.seq, citation.shows), "props": props })
        };
        json!({
            "uuid": self.uuid("observation"),
            "title": self.title(),
            "description": self.found.in_words(),
            "props": [
                prop("records-for", self.found.records_for),
                prop("records-against", self.found.records_against),
                prop("records-unexamined", self.found.unexamined),
            ],
            "methods": ["EXAMINE"],
            "types": ["control-objective"],
            "relevant-evidence": Vec::from_iter(self.found.citations().iter().map(evidence)),
            "collected": self.assessment.assessed_at,
        })
    }

    fn finding(&self) -> Value {
        json!({
            "uuid": self.uuid("finding"),
            "title": self.title(),
            "description": format!("Objective: {} {}", self.wording.prose, self.found.in_words()),
            "props": [prop("aspect", if self.wording.is_enforcement { "enforcement" } else { "conduct" })],
            "target": { "type": "objective-id", "target-id": self.objective, "status": { "state": self.found.verdict() } },
            "related-observations": [{ "observation-uuid": self.uuid("observation") }],
            "related-risks": self.is_failure().then(|| json!([{ "risk-uuid": self.uuid("risk") }])),
        })
    }

    fn risk(&self) -> Option<Value> {
        let due_at = due_at(self.assessment, &self.wording);
        let task = json!({
            "uuid": self.uuid("task"),
            "type": "milestone",
            "title": "Remediation is complete",
            "description": self.wording.remediation,
            "timing": { "on-date": { "date": due_at } },
        });
        let statement = match self.wording.is_enforcement {
            true => {
                "The control cannot be relied on, so money may have moved that should not have."
            }
            false => "An agent may be faulty or misused, or its work unfinished.",
        };
        self.is_failure().then(|| {
            json!({
                "uuid": self.uuid("risk"),
                "title": self.title(),
                "description": self.found.in_words(),
                "statement": statement,
                "status": "open",
                "deadline": due_at,
                "remediations": [{
                    "uuid": self.uuid("remediation"),
                    "lifecycle": "planned",
                    "title": "Review the cited records",
                    "description": self.wording.remediation,
                    "tasks": [task],
                }],
                "related-observations": [{ "observation-uuid": self.uuid("observation") }],
            })
        })
    }

    fn item(&self) -> Value {
        json!({
            "uuid": self.uuid("item"),
            "title": self.title(),
            "description": self.wording.remediation,
            "related-findings": [{ "finding-uuid": self.uuid("finding") }],
            "related-observations": [{ "observation-uuid": self.uuid("observation") }],
            "related-risks": [{ "risk-uuid": self.uuid("risk") }],
        })
    }
}
