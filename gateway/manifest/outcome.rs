//! Decides from an upstream's answer whether money moved. What no rule matches is unknown.

use std::borrow::Cow;
use std::collections::BTreeMap;

use rmcp::model::CallToolResult;
use serde::Deserialize;
use serde_json::Value;

use super::{Pattern, ToolSpec};
use crate::state::State;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Ending {
    Succeeded,
    Pending,
    Failed,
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

/// An upstream's answer, as rules see it.
pub struct Answer<'a> {
    is_error: bool,
    rpc_error: Option<i32>,
    text: &'a str,
    fields: Cow<'a, Value>,
}

impl<'a> Answer<'a> {
    /// Fields come from the structured content, or else from the first text block: JSON, or labelled lines.
    pub fn of_result(result: &'a CallToolResult) -> Self {
        let text = result.content.iter().find_map(|block| block.as_text()).map_or("", |block| &block.text);
        let fields = match &result.structured_content {
            Some(structured) => Cow::Borrowed(structured),
            None => Cow::Owned(serde_json::from_str(text).unwrap_or_else(|_| labelled_lines(text))),
        };
        Self { is_error: result.is_error == Some(true), rpc_error: None, text, fields }
    }

    pub fn of_error(error: &'a rmcp::ErrorData) -> Self {
        let fields = error.data.as_ref().map(Cow::Borrowed).unwrap_or_default();
        Self { is_error: true, rpc_error: Some(error.code.0), text: &error.message, fields }
    }

    /// Every value under this name, however deep.
    pub fn members_named(&self, name: &str) -> Vec<&Value> {
        let (mut found, mut unvisited) = (Vec::new(), vec![&*self.fields]);
        while let Some(value) = unvisited.pop() {
            found.extend(value.get(name));
            unvisited.extend(value.as_object().into_iter().flat_map(|members| members.values()));
            unvisited.extend(value.as_array().into_iter().flatten());
        }
        found
    }

    fn field(&self, path: &str) -> Option<&Value> {
        let member = |value: &'_ Value, name: &str| -> Option<usize> { value.is_array().then(|| name.parse().ok())? };
        path.split('.')
            .try_fold(&*self.fields, |value, name| {
                member(value, name).map_or_else(|| value.get(name), |at| value.get(at))
            })
            .filter(|value| !value.is_null())
    }

    fn field_text(&self, path: &str) -> Option<&str> {
        self.field(path).and_then(|value| value.as_str().or(value.as_number().map(|number| number.as_str())))
    }
}

/// Reads lines such as `📊 Status: failed`. A label that stands twice may have been forged by
/// text echoed from the caller, so it counts as absent.
fn labelled_lines(text: &str) -> Value {
    let mut fields = serde_json::Map::new();
    for (label, value) in text.lines().filter_map(|line| line.split_once(": ")) {
        let label = label.trim_matches(|c: char| !c.is_ascii_alphanumeric());
        fields.entry(label).and_modify(|twice| *twice = Value::Null).or_insert_with(|| value.trim().into());
    }
    fields.into()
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

impl ToolSpec {
    pub fn has_outcome_rules(&self) -> bool {
        !self.rules.is_empty()
    }

    pub fn classify(&self, answer: &Answer<'_>) -> State {
        if !self.has_outcome_rules() {
            // An error does not prove that nothing happened.
            return if answer.is_error { State::Unknown } else { State::Succeeded };
        }
        match self.rules.iter().find(|rule| rule.matches(answer)).map(|rule| rule.state) {
            Some(Ending::Succeeded) => State::Succeeded,
            Some(Ending::Pending) => State::Pending,
            Some(Ending::Failed) => State::Failed,
            Some(Ending::Unknown) | None => State::Unknown,
        }
    }

    pub fn reference_in(&self, answer: &Answer<'_>) -> Option<String> {
        answer.field_text(self.reference.as_ref()?).map(str::to_owned)
    }
}
