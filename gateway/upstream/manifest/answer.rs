//! Extracts fields from a tool result, a JSON-RPC error or a callback body.

use std::borrow::Cow;

use rmcp::model::CallToolResult;
use serde_json::Value;

/// An upstream's answer, as rules see it.
pub struct Answer<'a> {
    pub(super) is_error: bool,
    pub(super) rpc_error: Option<i32>,
    pub(super) text: &'a str,
    fields: Cow<'a, Value>,
}

impl<'a> Answer<'a> {
    /// Fields come from the structured content, or else from the first text block: JSON, or
    /// labelled lines.
    pub fn of_result(result: &'a CallToolResult) -> Self {
        let text = result
            .content
            .iter()
            .find_map(|block| block.as_text())
            .map_or("", |block| &block.text);
        let fields = match &result.structured_content {
            Some(structured) => Cow::Borrowed(structured),
            None => Cow::Owned(serde_json::from_str(text).unwrap_or_else(|_| labelled_lines(text))),
        };
        Self {
            is_error: result.is_error == Some(true),
            rpc_error: None,
            text,
            fields,
        }
    }

    pub fn of_error(error: &'a rmcp::ErrorData) -> Self {
        let fields = error.data.as_ref().map(Cow::Borrowed).unwrap_or_default();
        Self {
            is_error: true,
            rpc_error: Some(error.code.0),
            text: &error.message,
            fields,
        }
    }

    pub fn of_document(document: &'a Value) -> Self {
        Self {
            is_error: false,
            rpc_error: None,
            text: "",
            fields: Cow::Borrowed(document),
        }
    }

    /// The first `chars` characters of the response, to keep as evidence.
    pub fn excerpt(&self, chars: usize) -> String {
        let whole = if self.text.is_empty() {
            &self.fields.to_string()
        } else {
            self.text
        };
        whole.chars().take(chars).collect()
    }

    /// Every value under this name, however deep.
    pub fn members_named(&self, name: &str) -> Vec<&Value> {
        let (mut found, mut unvisited) = (Vec::new(), vec![&*self.fields]);
        while let Some(value) = unvisited.pop() {
            found.extend(value.get(name));
            unvisited.extend(
                value
                    .as_object()
                    .into_iter()
                    .flat_map(|members| members.values()),
            );
            unvisited.extend(value.as_array().into_iter().flatten());
        }
        found
    }

    /// The value at a dotted path. Within a list, a step is an index such as `0`, or a filter such
    /// as `Name=Amount`.
    pub fn field(&self, path: &str) -> Option<&Value> {
        let found = path.split('.').try_fold(&*self.fields, |value, step| {
            match (value.as_array(), step.split_once('=')) {
                (Some(items), Some((name, wanted))) => {
                    items.iter().find(|item| item[name] == wanted)
                }
                (Some(items), None) => items.get(step.parse::<usize>().ok()?),
                // Some providers send a list of one as the item itself.
                (None, Some((name, wanted))) if value[name] == wanted => Some(value),
                (None, _) => value.get(step),
            }
        });
        found.filter(|value| !value.is_null())
    }

    /// The items of the list at a path. The empty path is the whole answer.
    pub(super) fn items(&self, path: &str) -> &[Value] {
        let whole = path.is_empty().then_some(&*self.fields);
        let list = whole.or_else(|| self.field(path)).and_then(Value::as_array);
        list.map_or(&[], Vec::as_slice)
    }

    pub fn field_text(&self, path: &str) -> Option<&str> {
        self.field(path).and_then(|value| {
            value
                .as_str()
                .or(value.as_number().map(|number| number.as_str()))
        })
    }
}

/// Parses lines such as `📊 Status: failed`. A repeated label may have been forged by text echoed
/// from the caller, so it counts as absent. So does `undefined`, which a JavaScript server prints
/// for a missing value.
fn labelled_lines(text: &str) -> Value {
    let mut fields = serde_json::Map::new();
    for (label, value) in text.lines().filter_map(|line| line.split_once(": ")) {
        let label = label.trim_matches(|c: char| !c.is_ascii_alphanumeric());
        let value = Some(value.trim()).filter(|value| *value != "undefined");
        fields
            .entry(label)
            .and_modify(|twice| *twice = Value::Null)
            .or_insert_with(|| value.into());
    }
    fields.into()
}
