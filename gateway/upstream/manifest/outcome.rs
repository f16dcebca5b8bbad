//! Decides from an upstream's answer whether money moved. What no rule matches is unknown.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{Answer, Pattern, ToolSpec};
use crate::model::state::State;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum OutcomeState {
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
    state: OutcomeState,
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
    /// Whether the rule tests the response's content, beyond the error flag or a missing field.
    fn tests_content(&self) -> bool {
        let is_selective = |pattern: &Pattern| !pattern.is_match("");
        self.rpc_error.is_some()
            || !self.equals.is_empty()
            || self
                .text
                .iter()
                .chain(self.matches.values())
                .any(is_selective)
    }

    pub(super) fn is_for_rpc_errors(&self) -> bool {
        self.rpc_error.is_some()
    }

    pub(super) fn matches_every_result(&self) -> bool {
        self.is_error.is_none()
            && self.rpc_error.is_none()
            && self.text.is_none()
            && !self.names_a_field()
    }

    fn names_a_field(&self) -> bool {
        !(self.equals.is_empty() && self.matches.is_empty() && self.absent.is_empty())
    }

    /// Whether it has a condition that only a tool's answer can meet, and no callback.
    pub fn is_for_tools_only(&self) -> bool {
        self.is_error.is_some() || self.rpc_error.is_some() || self.text.is_some()
    }

    /// Whether it reports that money moved, or came back.
    pub fn reports_movement(&self) -> bool {
        matches!(self.state, OutcomeState::Succeeded | OutcomeState::Reversed)
    }

    /// Rejects a rule that would end a call without evidence. The error text continues a sentence
    /// that starts with the rule's name.
    pub fn check_evidence(&self) -> Result<(), &'static str> {
        match self.state {
            OutcomeState::Failed | OutcomeState::Reversed if !self.tests_content() => Err(
                "gives the money back without proof, since an error or an empty answer can follow a payment; \
                 name the refusal with `equals`, `matches` or `text`",
            ),
            OutcomeState::Succeeded
                if !self.tests_content()
                    && self.is_error != Some(false)
                    && self.matches.is_empty() =>
            {
                Err(
                    "calls any answer a success; name the success with `equals`, `matches` or `text`",
                )
            }
            _ => Ok(()),
        }
    }

    fn matches(&self, answer: &Answer<'_>) -> bool {
        self.rpc_error == answer.rpc_error
            && self
                .is_error
                .is_none_or(|is_error| is_error == answer.is_error)
            && self
                .text
                .as_ref()
                .is_none_or(|pattern| pattern.is_match(answer.text))
            && self
                .equals
                .iter()
                .all(|(path, expected)| answer.field(path) == Some(expected))
            && self.matches.iter().all(|(path, pattern)| {
                answer
                    .field_text(path)
                    .is_some_and(|text| pattern.is_match(text))
            })
            && self.absent.iter().all(|path| answer.field(path).is_none())
    }
}

pub fn classify(rules: &[OutcomeRule], answer: &Answer<'_>) -> State {
    match rules
        .iter()
        .find(|rule| rule.matches(answer))
        .map(|rule| rule.state)
    {
        Some(OutcomeState::Succeeded) => State::Succeeded,
        Some(OutcomeState::Pending) => State::Pending,
        Some(OutcomeState::Failed) => State::Failed,
        Some(OutcomeState::Reversed) => State::Reversed,
        Some(OutcomeState::Unknown) | None => State::Unknown,
    }
}

impl ToolSpec {
    pub fn has_outcome_rules(&self) -> bool {
        !self.rules.is_empty()
    }

    pub fn classify(&self, answer: &Answer<'_>) -> State {
        if !self.has_outcome_rules() {
            // An error does not prove that nothing happened.
            return if answer.is_error {
                State::Unknown
            } else {
                State::Succeeded
            };
        }
        // Only what has once succeeded can be reversed.
        match classify(&self.rules, answer) {
            State::Reversed => State::Unknown,
            state => state,
        }
    }

    pub fn reference_in(&self, answer: &Answer<'_>) -> Option<String> {
        answer
            .field_text(self.reference.as_ref()?)
            .map(str::to_owned)
    }
}
