//! Refuses JSON that two parsers could read differently, or that nests without bound.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::map::Entry;
use serde_json::{Map, Number, Value};

use super::text::quoted;

pub const MAX_DEPTH: usize = 32;

/// serde_json would parse the string under this key as more JSON, past these checks.
const RAW_VALUE_KEY: &str = "$serde_json::private::RawValue";
/// serde_json presents a fraction or a very long integer as an object with this one key.
const NUMBER_KEY: &str = "$serde_json::private::Number";

/// Parses a document, checking its depth and for repeated keys in the same pass.
pub fn parse(bytes: &[u8]) -> Result<Value, serde_json::Error> {
    read(bytes, true)
}

/// Makes the checks of [`parse`] without holding the document in memory.
pub fn check(bytes: &[u8]) -> Result<(), serde_json::Error> {
    read(bytes, false).map(drop)
}

fn read(bytes: &[u8], keeps_values: bool) -> Result<Value, serde_json::Error> {
    let mut deserializer = serde_json::Deserializer::from_slice(bytes);
    let strict = Strict {
        depth: 0,
        keeps_values,
    };
    let value = strict.deserialize(&mut deserializer)?;
    deserializer.end().map(|()| value)
}

#[derive(Clone, Copy)]
struct Strict {
    depth: usize,
    keeps_values: bool,
}

/// Validates the value under [`NUMBER_KEY`].
///
/// serde_json passes a real number's text as an owned `String` (`visit_string`), and a string from
/// the document as a `&str` (`visit_str`). The second case is a forged number: serde_json would
/// read it as a number, while every other parser sees an object.
struct NumberText;

impl<'de> DeserializeSeed<'de> for NumberText {
    type Value = Number;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Number, D::Error> {
        let reserved = |_| D::Error::custom(format!("the key {} is reserved", quoted(NUMBER_KEY)));
        deserializer.deserialize_any(self).map_err(reserved)
    }
}

impl Visitor<'_> for NumberText {
    type Value = Number;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number")
    }

    fn visit_str<E: Error>(self, _: &str) -> Result<Number, E> {
        Err(E::custom("a string"))
    }

    fn visit_string<E: Error>(self, digits: String) -> Result<Number, E> {
        digits.parse().map_err(E::custom)
    }
}

impl Strict {
    fn deeper<E: Error>(self) -> Result<Self, E> {
        if self.depth == MAX_DEPTH {
            return Err(E::custom(format!(
                "nested more than {MAX_DEPTH} levels deep"
            )));
        }
        Ok(Self {
            depth: self.depth + 1,
            ..self
        })
    }
}

impl<'de> DeserializeSeed<'de> for Strict {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(self.keeps_values.then_some(value).into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let (inner, mut kept) = (self.deeper()?, Vec::new());
        while let Some(item) = items.next_element_seed(inner)? {
            kept.extend(self.keeps_values.then_some(item));
        }
        Ok(kept.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let mut kept = Map::new();
        while let Some(key) = members.next_key::<String>()? {
            if key == NUMBER_KEY {
                return members.next_value_seed(NumberText).map(Value::Number);
            }
            let refused = match kept.entry(key) {
                Entry::Occupied(entry) => format!("duplicate key {}", quoted(entry.key())),
                Entry::Vacant(entry) if entry.key() == RAW_VALUE_KEY => {
                    format!("the key {} is reserved", quoted(entry.key()))
                }
                Entry::Vacant(entry) => {
                    entry.insert(members.next_value_seed(self.deeper()?)?);
                    continue;
                }
            };
            return Err(A::Error::custom(refused));
        }
        Ok(self.keeps_values.then_some(kept).into())
    }
}

#[cfg(test)]
mod tests {
    use super::{MAX_DEPTH, check, parse};

    fn cause(text: &str) -> String {
        check(text.as_bytes()).unwrap_err().to_string()
    }

    #[test]
    fn ordinary_documents_pass() {
        let text =
            r#"{"a":[1,-2,3.50,1e+400,123456789012345678901234,null,true,"x"],"b":{"a":{}}}"#;
        check(text.as_bytes()).unwrap();
        assert_eq!(parse(text.as_bytes()).unwrap().to_string(), text);
    }

    #[test]
    fn a_repeated_key_is_found_at_any_depth_and_in_any_spelling() {
        assert!(
            cause(r#"[{"x":{"amount":1,"\u0061mount":2}}]"#)
                .starts_with(r#"duplicate key "amount""#)
        );
    }

    #[test]
    fn depth_is_limited_exactly() {
        let nested = |depth| format!("{}1.5{}", "[".repeat(depth), "]".repeat(depth));
        check(nested(MAX_DEPTH).as_bytes()).unwrap();
        assert!(cause(&nested(MAX_DEPTH + 1)).contains("levels deep"));
    }

    #[test]
    fn an_object_cannot_pass_for_a_number() {
        assert!(cause(r#"{"amount":{"$serde_json::private::Number":"900"}}"#).contains("reserved"));
        assert!(cause(r#"{"\u0024serde_json::private::Number":"\u0039"}"#).contains("reserved"));
    }

    #[test]
    fn json_hidden_in_a_string_is_refused() {
        assert!(cause(r#"{"$serde_json::private::RawValue":"{}"}"#).contains("reserved"));
    }
}
