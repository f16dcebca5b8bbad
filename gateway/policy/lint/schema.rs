//! Says whether a JSON Schema rules out a path, or a value at its end.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::Value;

use super::{InputRead, PathSegment};
use crate::base::source::{SourceError, did_you_mean};
use crate::model::money::Currency;
use crate::model::payee::Payee;

/// Keywords that the linter does not resolve. With any of them, `properties` may be incomplete.
const UNSUPPORTED_KEYWORDS: [&str; 4] = ["$ref", "$dynamicRef", "patternProperties", "prefixItems"];

/// A member that no document can have.
pub(super) struct Missing {
    pub parent: String,
    pub key: String,
    /// The members that the schema does allow.
    pub others: BTreeSet<String>,
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            parent,
            key,
            others,
        } = self;
        let others: Vec<&str> = others.iter().map(String::as_str).collect();
        write!(f, "`{parent}` has no `{key}`")?;
        match did_you_mean(key, others.iter().copied()) {
            _ if others.is_empty() => write!(f, ", nor any other named member"),
            suggestion if suggestion.is_empty() => write!(f, "; it has {}", others.join(", ")),
            suggestion => f.write_str(&suggestion),
        }
    }
}

enum Member<'a> {
    Described(&'a Value),
    Unknown,
    Impossible,
}

fn member<'a>(schema: &'a Value, step: &PathSegment) -> Member<'a> {
    let (kind, rest) = (schema["type"].as_str(), &schema["additionalProperties"]);
    let is_string_enum = schema["enum"]
        .as_array()
        .is_some_and(|all| all.iter().all(Value::is_string));
    match step {
        _ if UNSUPPORTED_KEYWORDS
            .iter()
            .any(|keyword| schema.get(keyword).is_some()) =>
        {
            Member::Unknown
        }
        PathSegment::Any if kind == Some("array") => Member::Described(&schema["items"]),
        PathSegment::Any if kind == Some("object") && schema.get("properties").is_none() => {
            Member::Described(rest)
        }
        PathSegment::Any => Member::Unknown,
        PathSegment::Key(key) => match schema["properties"].get(key) {
            Some(described) => Member::Described(described),
            None if rest == false
                || is_string_enum
                || kind.is_some_and(|kind| kind != "object") =>
            {
                Member::Impossible
            }
            None if !has_format(&schema["propertyNames"], key) => Member::Impossible,
            None => Member::Described(rest),
        },
    }
}

/// Follows a read's path, from step `from`, through schemas of which any one may apply. Returns
/// the schemas of its end, which are none if it leaves what they describe.
pub(super) fn descend<'a>(
    mut schemas: Vec<&'a Value>,
    read: &InputRead,
    from: usize,
) -> Result<Vec<&'a Value>, Missing> {
    for (at, step) in read.path.iter().enumerate().skip(from) {
        let mut inner = Vec::new();
        for schema in &schemas {
            match member(schema, step) {
                Member::Described(described) => inner.push(described),
                Member::Unknown => return Ok(Vec::new()),
                Member::Impossible => {}
            }
        }
        if let (PathSegment::Key(key), [], [_, ..]) = (step, &inner[..], &schemas[..]) {
            let others = schemas
                .iter()
                .filter_map(|schema| schema["properties"].as_object())
                .flat_map(|properties| properties.keys().cloned());
            return Err(Missing {
                parent: read.written(at),
                key: key.clone(),
                others: others.collect(),
            });
        }
        schemas = inner;
    }
    Ok(schemas)
}

/// Refuses a comparison that must always come out the same.
pub(super) fn check_comparison(schema: &Value, read: &InputRead) -> Result<(), SourceError> {
    // Comparing with these is a common way to ask whether a field is there.
    let values: Vec<&Value> = read
        .compared
        .iter()
        .filter(|value| !(value.is_null() || **value == false))
        .filter(|value| read.is_ordered || **value != "")
        .collect();
    let field = read.written(read.path.len());
    if let Some(choices) = schema["enum"].as_array().filter(|_| !read.is_ordered)
        && let Some(invalid) = values.iter().find(|value| !choices.contains(value))
    {
        let choices: Vec<&str> = choices.iter().filter_map(Value::as_str).collect();
        let suggestion = did_you_mean(
            invalid.as_str().unwrap_or_default(),
            choices.iter().copied(),
        );
        return Err(read.fault(format!(
            "`{field}` is never {invalid}, only {}{suggestion}",
            choices.join(", ")
        )));
    }
    let Some(kind) = schema["type"].as_str() else {
        return Ok(());
    };
    let is_of_kind = |value: &Value| match value {
        Value::String(_) => kind == "string",
        Value::Number(_) => matches!(kind, "integer" | "number"),
        _ => kind == "boolean",
    };
    if let Some(invalid) = values.iter().find(|value| !is_of_kind(value)) {
        return Err(read.fault(format!(
            "`{field}` is of type {kind}, so comparing it with {invalid} decides nothing"
        )));
    }
    let mut texts = values
        .iter()
        .filter_map(|value| value.as_str())
        .filter(|_| !read.is_ordered);
    if let Some(invalid) = texts.find(|text| !has_format(schema, text)) {
        let form = schema["description"].as_str().unwrap_or_default();
        return Err(read.fault(format!("`{field}` is never \"{invalid}\". {form}")));
    }
    Ok(())
}

/// Whether a text could be one that Lango has made canonical.
fn has_format(schema: &Value, text: &str) -> bool {
    match schema["format"].as_str() {
        Some("lango-currency") => text
            .parse::<Currency>()
            .is_ok_and(|currency| currency.code() == text),
        Some("lango-payee") => Payee::is_canonical(text),
        _ => true,
    }
}
