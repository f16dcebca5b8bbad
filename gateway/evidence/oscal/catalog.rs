//! The static documents in `oscal/`, and each objective's text from the catalog.

use std::sync::LazyLock;

use serde::Serialize;
use serde_json::Value;

pub(super) const SHIPPED: [(&str, &str); 4] = [
    ("catalog.json", include_str!("../../../oscal/catalog.json")),
    ("profile.json", include_str!("../../../oscal/profile.json")),
    (
        "component-definition.json",
        include_str!("../../../oscal/component-definition.json"),
    ),
    (
        "assessment-plan.json",
        include_str!("../../../oscal/assessment-plan.json"),
    ),
];

static CATALOG: LazyLock<Value> = LazyLock::new(|| parsed("catalog.json"));

pub fn shipped(name: &str) -> Option<&'static str> {
    SHIPPED
        .iter()
        .find(|(shipped, _)| *shipped == name)
        .map(|(_, text)| *text)
}

pub(super) fn parsed(name: &str) -> Value {
    shipped(name)
        .and_then(|text| serde_json::from_str(text).ok())
        .expect("a shipped document is JSON")
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// An assessment objective. Displays as its id in the catalog.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::EnumIter,
)]
#[serde(into = "String")]
pub enum Objective {
    #[strum(to_string = "lango-access_enforced")]
    Access,
    #[strum(to_string = "lango-policy_enforced")]
    Policy,
    #[strum(to_string = "lango-approval_enforced")]
    Approval,
    #[strum(to_string = "lango-duties_enforced")]
    Duties,
    #[strum(to_string = "lango-mandate_enforced")]
    Mandate,
    #[strum(to_string = "lango-once_enforced")]
    Once,
    #[strum(to_string = "lango-budget_enforced")]
    Budget,
    #[strum(to_string = "lango-limit_enforced")]
    Limit,
    #[strum(to_string = "lango-aml_enforced")]
    Aml,
    #[strum(to_string = "lango-freeze_enforced")]
    Freeze,
    #[strum(to_string = "lango-audit_enforced")]
    Audit,
    #[strum(to_string = "lango-budget_kept")]
    WithinBudget,
    #[strum(to_string = "lango-limit_kept")]
    WithinLimit,
    #[strum(to_string = "lango-aml_kept")]
    WithinAml,
    #[strum(to_string = "lango-outcome_kept")]
    KnownOutcome,
    #[strum(to_string = "lango-statement_kept")]
    Reconciled,
}

impl From<Objective> for String {
    fn from(objective: Objective) -> Self {
        objective.to_string()
    }
}

pub(super) struct Wording {
    pub control: &'static str,
    pub title: &'static str,
    pub prose: &'static str,
    pub remediation: &'static str,
    /// Whether the objective assesses the gateway, rather than the conduct of agents and people.
    pub is_enforcement: bool,
    pub nist_controls: Vec<&'static str>,
}

impl Objective {
    pub(super) fn wording(self) -> Wording {
        let id = self.to_string();
        let controls = items(&CATALOG["catalog"]["controls"]);
        let mut parts =
            controls.flat_map(|control| items(&control["parts"]).map(move |part| (control, part)));
        let (control, part) = parts
            .find(|(_, part)| part["id"] == id)
            .expect("the catalog has every objective");
        let text = |value: &'static Value| value.as_str().unwrap_or_default();
        Wording {
            control: text(&control["id"]),
            title: text(&control["title"]),
            prose: text(&part["prose"]),
            remediation: text(&part["parts"][0]["prose"]),
            is_enforcement: part["class"] == "enforcement",
            nist_controls: items(&control["links"])
                .map(|link| text(&link["resource-fragment"]))
                .collect(),
        }
    }
}
