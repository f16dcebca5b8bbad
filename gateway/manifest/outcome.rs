//! Decides from an upstream's answer whether money moved. What no rule matches is unknown.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{Answer, Pattern, ToolSpec};
use crate::state::State;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Ending {
    Succeeded,
    Pending,
    Failed,
    Reversed,
    Unknown,
}

/// Matches when all of its conditions hold. Fields are named by dotted paths.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OutcomeRule {
    state: Ending,
    is_error: Option<bool>,
    /// The code of a JSON-RPC error. Only a rule that names one can match such an error.
    rpc_error: Option<i32>,
    text: Option<Pattern>,
    #[serde(default)]
    equals: BTreeMap<String, Value>,
    #[serde(default)]
    matches: BTreeMap<String, Pattern>,
    /// Fields that are missing or null.
    #[serde(default)]
    absent: Vec<String>,
}

impl OutcomeRule {
    fn matches(&self, answer: &Answer<'_>) -> bool {
        self.rpc_error == answer.rpc_error
            && self.is_error.is_none_or(|is_error| is_error == answer.is_error)
            && self.text.as_ref().is_none_or(|pattern| pattern.is_match(answer.text))
            && self.equals.iter().all(|(path, expected)| answer.field(path) == Some(expected))
            && self.matches.iter().all(|(path, pattern)| answer.field_text(path).is_some_and(|it| pattern.is_match(it)))
            && self.absent.iter().all(|path| answer.field(path).is_none())
    }
}

pub fn classify(rules: &[OutcomeRule], answer: &Answer<'_>) -> State {
    match rules.iter().find(|rule| rule.matches(answer)).map(|rule| rule.state) {
        Some(Ending::Succeeded) => State::Succeeded,
        Some(Ending::Pending) => State::Pending,
        Some(Ending::Failed) => State::Failed,
        Some(Ending::Reversed) => State::Reversed,
        Some(Ending::Unknown) | None => State::Unknown,
    }
}

impl ToolSpec {
    pub fn has_outcome_rules(&self) -> bool {
        !self.rules.is_empty()
    }

    pub fn classify(&self, answer: &Answer<'_>) -> State {
        if !self.has_outcome_rules() {
            // An error does not prove that nothing happened.
            return if answer.is_error { State::Unknown } else { State::Succeeded };
        }
        // Only what has once succeeded can be reversed.
        Some(classify(&self.rules, answer)).filter(|state| *state != State::Reversed).unwrap_or(State::Unknown)
    }

    pub fn reference_in(&self, answer: &Answer<'_>) -> Option<String> {
        answer.field_text(self.reference.as_ref()?).map(str::to_owned)
    }
}
