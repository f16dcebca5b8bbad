//! Functions of whole documents: JSON, JSON Schema and YAML.
//!
//! regorus has those for schemas and YAML only with libraries of its own. These use the two that
//! the gateway has already, neither of which can reach a file or the network.

use anyhow::{Context, Result, anyhow};
use regorus::Value;
use serde::de::IgnoredAny;
use serde::{Serialize, Serializer};
use serde_json::json;

use super::bounded::check_numbers;
use super::{original, text};
use crate::base::json;
use crate::policy::causes::{BAD_ARGUMENT, UNREADABLE};
use crate::policy::yaml;

pub(super) fn flatten(arguments: Vec<Value>) -> Result<Value> {
    let mut flat = Vec::new();
    for item in arguments[0].as_array().ok().context(BAD_ARGUMENT)?.iter() {
        match item {
            Value::Array(inner) => flat.extend(inner.iter().cloned()),
            other => flat.push(other.clone()),
        }
    }
    Ok(flat.into())
}

pub(super) fn is_json(arguments: Vec<Value>) -> Result<Value> {
    let is_valid = |text| serde_json::from_str::<IgnoredAny>(text).is_ok();
    Ok(text(&arguments[0]).is_ok_and(is_valid).into())
}

/// As strict as the gateway is with a request, since an upstream may read the same text.
fn parse_json(text: &str) -> Result<serde_json::Value> {
    check_numbers(text)?;
    json::parse(text.as_bytes()).ok().context(UNREADABLE)
}

pub(super) fn from_json(arguments: Vec<Value>) -> Result<Value> {
    parse_json(text(&arguments[0])?).map(Value::from)
}

/// OPA escapes the characters that mean something in HTML or end a line of JavaScript.
pub(super) fn to_json(arguments: Vec<Value>) -> Result<Value> {
    let mut escaped = String::new();
    for character in text(&original("json.marshal", &arguments)?)?.chars() {
        match character {
            '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => {
                escaped += &format!("\\u{:04x}", u32::from(character));
            }
            _ => escaped.push(character),
        }
    }
    Ok(escaped.into())
}

/// A document or a schema, which may be given as JSON text.
fn document(value: &Value) -> Result<serde_json::Value> {
    match value {
        Value::String(text) => parse_json(text),
        Value::Object(_) | Value::Array(_) => Ok(serde_json::to_value(value)?),
        _ => Err(anyhow!(BAD_ARGUMENT)),
    }
}

fn validator(schema: &Value) -> Result<jsonschema::Validator> {
    let schema = document(schema)?;
    // A pattern must not take exponential time on an agent's text.
    let mut options = jsonschema::options()
        .with_pattern_options(jsonschema::PatternOptions::regex())
        .should_validate_formats(true);
    if schema.get("$schema").is_none() {
        options = options.with_draft(jsonschema::Draft::Draft7);
    }
    options.build(&schema).map_err(|error| anyhow!("{error}"))
}

pub(super) fn verify_schema(arguments: Vec<Value>) -> Result<Value> {
    let fault = validator(&arguments[0])
        .err()
        .map(|error| error.to_string());
    Ok(json!([fault.is_none(), fault]).into())
}

pub(super) fn match_schema(arguments: Vec<Value>) -> Result<Value> {
    let validator = validator(&arguments[1]).ok().context(BAD_ARGUMENT)?;
    let document = document(&arguments[0])?;
    let faults = Vec::from_iter(validator.iter_errors(&document).map(|fault| {
        let path = fault.instance_path().to_string().replace('/', ".");
        let field = path.strip_prefix('.').unwrap_or("(Root)");
        let (keyword, description) = (fault.kind().keyword(), fault.masked().to_string());
        let error = format!("{field}: {description}");
        json!({ "desc": description, "error": error, "field": field, "type": keyword })
    }));
    Ok(json!([faults.is_empty(), faults]).into())
}

pub(super) fn is_yaml(arguments: Vec<Value>) -> Result<Value> {
    let is_valid = |text| yaml::as_opa_reads(text).is_some();
    Ok(text(&arguments[0]).is_ok_and(is_valid).into())
}

pub(super) fn from_yaml(arguments: Vec<Value>) -> Result<Value> {
    let document = yaml::as_opa_reads(text(&arguments[0])?).context(UNREADABLE)?;
    // By way of the text, to which the limits of any other JSON apply.
    parse_json(&document.to_string()).map(Value::from)
}

pub(super) fn to_yaml(arguments: Vec<Value>) -> Result<Value> {
    let written = serde_saphyr::to_string(&PlainNumbers(&serde_json::to_value(&arguments[0])?));
    written.ok().map(Value::from).context(BAD_ARGUMENT)
}

/// To any format but JSON, serde_json presents a number as an object.
struct PlainNumbers<'a>(&'a serde_json::Value);

impl Serialize for PlainNumbers<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            serde_json::Value::Number(number) => match number.as_i64() {
                Some(whole) => whole.serialize(serializer),
                None => number.as_f64().serialize(serializer),
            },
            serde_json::Value::Array(items) => {
                serializer.collect_seq(items.iter().map(PlainNumbers))
            }
            serde_json::Value::Object(members) => serializer.collect_map(
                members
                    .iter()
                    .map(|(key, member)| (key, PlainNumbers(member))),
            ),
            other => other.serialize(serializer),
        }
    }
}
