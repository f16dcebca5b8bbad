//! The headers of revision 2026-07-28 that repeat parts of a tool call, so that a proxy can route
//! it unread. Lango checks them on a caller's request, and writes them afresh on its own.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue};
use rmcp::model::JsonObject;
use rust_decimal::Decimal;
use serde_json::Value;

pub const PROTOCOL_VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
const METHOD: HeaderName = HeaderName::from_static("mcp-method");
const NAME: HeaderName = HeaderName::from_static("mcp-name");
/// Around a value that a header could not carry as it is.
const BASE64_MARKS: (&str, &str) = ("=?base64?", "?=");

/// The headers of one call, each with the value that it repeats. `None` if it must be absent.
pub struct Mirrored(Vec<(HeaderName, Option<Value>)>);

impl Mirrored {
    /// `schema` is the tool's input schema, which marks arguments with `x-mcp-header`.
    pub fn of(tool: &str, schema: Option<&JsonObject>, arguments: Option<&JsonObject>) -> Self {
        let mut mirrored = Self(vec![
            (METHOD, Some("tools/call".into())),
            (NAME, Some(tool.into())),
        ]);
        if let Some(schema) = schema {
            mirrored.add_marked(schema, arguments);
        }
        mirrored
    }

    fn add_marked(&mut self, schema: &JsonObject, arguments: Option<&JsonObject>) {
        let properties = schema.get("properties").and_then(Value::as_object);
        for (name, property) in properties.into_iter().flatten() {
            let value = arguments.and_then(|arguments| arguments.get(name));
            if let Some(mark) = property["x-mcp-header"].as_str()
                && let Ok(header) = HeaderName::try_from(format!("mcp-param-{mark}"))
            {
                let is_scalar =
                    |value: &&Value| value.is_string() || value.is_number() || value.is_boolean();
                self.0.push((header, value.filter(is_scalar).cloned()));
            }
            if let Some(property) = property.as_object() {
                self.add_marked(property, value.and_then(Value::as_object));
            }
        }
    }

    pub fn write_to(self, headers: &mut HeaderMap) {
        for (header, value) in self.0 {
            if let Some(encoded) = value.and_then(|value| encode(&text_of(&value))) {
                headers.insert(header, encoded);
            }
        }
    }

    /// The error names the first header that is missing, repeated or different.
    pub fn check(&self, headers: &HeaderMap) -> Result<(), String> {
        for (header, value) in &self.0 {
            let given: Vec<_> = headers.get_all(header).iter().collect();
            let fault = match (given.as_slice(), value) {
                ([], None) => continue,
                ([given], Some(value)) if decode(given).is_some_and(|it| spells(&it, value)) => {
                    continue;
                }
                ([], Some(_)) => "is missing",
                ([_], _) => "does not match the body",
                _ => "is repeated",
            };
            return Err(format!("the header {header} {fault}"));
        }
        Ok(())
    }
}

fn text_of(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

/// Numbers are compared by value, so `42.0` spells `42`.
fn spells(text: &str, value: &Value) -> bool {
    let expected = text_of(value);
    let number = |text| Decimal::from_str_exact(text).ok();
    text == expected
        || (value.is_number() && number(text).is_some_and(|given| Some(given) == number(&expected)))
}

fn within_marks(text: &str) -> Option<&str> {
    text.strip_prefix(BASE64_MARKS.0)?
        .strip_suffix(BASE64_MARKS.1)
}

fn encode(text: &str) -> Option<HeaderValue> {
    let is_printable = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    if is_printable && text.trim() == text && within_marks(text).is_none() {
        return HeaderValue::from_str(text).ok();
    }
    let (open, close) = BASE64_MARKS;
    HeaderValue::try_from(format!("{open}{}{close}", BASE64_STANDARD.encode(text))).ok()
}

fn decode(header: &HeaderValue) -> Option<String> {
    let text = header.to_str().ok()?;
    match within_marks(text) {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok(),
        None => Some(text.to_owned()),
    }
}
