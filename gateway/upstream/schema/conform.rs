//! Gives each argument the type that its schema asks for, where it has only one meaning.
//!
//! Hosts and models send `"100"` for an integer, a phone as a number, an object as JSON text, and
//! null for an argument that they leave out. A value whose type the schema allows is never changed.
//! One that cannot be converted is left for the validator to refuse.

use serde_json::{Map, Value};

use super::{ARRAY, FRACTION, INTEGER, NULL, STRING, Shape, type_of};
use crate::base::json;
use crate::base::text::quoted;

/// A host that holds numbers as doubles may have rounded a longer one.
const MAX_EXACT_DIGITS: usize = 15;

impl Shape {
    /// Also decodes the strings that hold JSON. The error says which one does not.
    pub fn conform(&self, members: &mut Map<String, Value>) -> Result<(), String> {
        members.retain(|name, value| {
            !value.is_null() || self.member(name).can_be(NULL) || self.member(name).is_required
        });
        for (name, value) in members {
            if let Some(shape) = self.members.get(name) {
                shape.conform_value(name, value)?;
            }
        }
        Ok(())
    }

    fn conform_value(&self, name: &str, value: &mut Value) -> Result<(), String> {
        if self.is_json_text
            && let Value::String(text) = value
        {
            *value = parse(text)
                .map_err(|error| format!("{} does not hold valid JSON: {error}", quoted(name)))?;
            // Otherwise a server that decodes twice would act on text that nothing has checked.
            if type_of(value) < ARRAY {
                return Err(format!("{} must hold an object or a list", quoted(name)));
            }
        } else if !self.can_be(type_of(value))
            && let Some(converted) = self.converted(value)
        {
            *value = converted;
        }
        match (value, &self.items) {
            (Value::Object(members), _) => self.conform(members),
            (Value::Array(items), Some(shape)) => items
                .iter_mut()
                .try_for_each(|item| shape.conform_value(name, item)),
            _ => Ok(()),
        }
    }

    fn converted(&self, value: &Value) -> Option<Value> {
        let mut meant = match value {
            Value::String(text) => parse(text).ok().filter(|parsed| {
                // " 1" and "1e3" may as well be names as numbers.
                let is_plain = || !text.contains(|c: char| c.is_whitespace() || "eE".contains(c));
                !parsed.is_string() && !parsed.is_null() && (!parsed.is_number() || is_plain())
            })?,
            Value::Number(_) | Value::Bool(_) => value.clone(),
            _ => return None,
        };
        if self.can_be(INTEGER)
            && !self.can_be(FRACTION)
            && let Some((whole, fraction)) = meant.as_number().and_then(|number| {
                let (whole, fraction) = number.as_str().split_once('.')?;
                Some((whole.parse::<i64>().ok()?, fraction))
            })
            && fraction.bytes().all(|digit| digit == b'0')
        {
            meant = whole.into();
        }
        if self.can_be(type_of(&meant)) {
            return Some(meant);
        }
        let text = meant.to_string();
        let is_exact = meant.is_boolean()
            || (meant.is_number()
                && !text.contains(['e', 'E'])
                && text.bytes().filter(u8::is_ascii_digit).count() <= MAX_EXACT_DIGITS);
        (self.can_be(STRING) && is_exact).then(|| text.into())
    }
}

fn parse(text: &str) -> Result<Value, serde_json::Error> {
    json::check(text.as_bytes())?;
    serde_json::from_str(text)
}
