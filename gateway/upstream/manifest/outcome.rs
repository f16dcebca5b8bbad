//! Decides from an upstream's answer whether money moved. What no rule matches is unknown.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{Answer, Pattern, ToolSpec};
use crate::model::state::State;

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
    /// Whether it looks at what an answer says, and not only at its being an error or lacking a field.
    fn reads_the_answer(&self) -> bool {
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
        matches!(self.state, Ending::Succeeded | Ending::Reversed)
    }

    /// Refuses a rule that would end a call on no evidence. The cause reads on from the rule's name.
    pub fn check_evidence(&self) -> Result<(), &'static str> {
        match self.state {
            Ending::Failed | Ending::Reversed if !self.reads_the_answer() => Err(
                "gives the money back without proof, since an error or an empty answer can follow a payment; \
                 name the refusal with `equals`, `matches` or `text`",
            ),
            Ending::Succeeded
                if !self.reads_the_answer()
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
                    .is_some_and(|it| pattern.is_match(it))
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
            return if answer.is_error {
                State::Unknown
            } else {
                State::Succeeded
            };
        }
        // Only what has once succeeded can be reversed.
        Some(classify(&self.rules, answer))
            .filter(|state| *state != State::Reversed)
            .unwrap_or(State::Unknown)
    }

    pub fn reference_in(&self, answer: &Answer<'_>) -> Option<String> {
        answer
            .field_text(self.reference.as_ref()?)
            .map(str::to_owned)
    }
}
