//! Refuses JSON that two parsers could read differently, or that nests without bound.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::text::quoted;

pub const MAX_DEPTH: usize = 32;

/// serde_json would parse the string under this key as more JSON, past these checks.
const RAW_VALUE_KEY: &str = "$serde_json::private::RawValue";
/// serde_json presents a fraction or a very long integer as an object with this one key.
const NUMBER_KEY: &str = "$serde_json::private::Number";

/// Checks syntax, depth and repeated keys without building the document.
pub fn check(bytes: &[u8]) -> Result<(), serde_json::Error> {
    let mut deserializer = serde_json::Deserializer::from_slice(bytes);
    DepthCheck(0).deserialize(&mut deserializer)?;
    deserializer.end()
}

#[derive(Clone, Copy)]
struct DepthCheck(usize);

#[derive(Deserialize)]
#[serde(transparent)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// Validates the value under [`NUMBER_KEY`].
///
/// serde_json passes a real number's text as an owned `String` (`visit_string`), and a string from
/// the document as a `&str` (`visit_str`). The second case is a forged number: serde_json would
/// read it as a number, while every other parser sees an object.
struct NumberText;

impl<'de> DeserializeSeed<'de> for NumberText {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        let reserved = |_| D::Error::custom(format!("the key {} is reserved", quoted(NUMBER_KEY)));
        deserializer.deserialize_any(self).map_err(reserved)
    }
}

impl Visitor<'_> for NumberText {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number")
    }

    fn visit_str<E: Error>(self, _: &str) -> Result<(), E> {
        Err(E::custom("a string"))
    }

    fn visit_string<E>(self, _: String) -> Result<(), E> {
        Ok(())
    }
}

impl DepthCheck {
    fn deeper<E: Error>(self) -> Result<Self, E> {
        if self.0 == MAX_DEPTH {
            return Err(E::custom(format!(
                "nested more than {MAX_DEPTH} levels deep"
            )));
        }
        Ok(Self(self.0 + 1))
    }
}

impl<'de> DeserializeSeed<'de> for DepthCheck {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for DepthCheck {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_str<E>(self, _: &str) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let inner = self.deeper()?;
        while items.next_element_seed(inner)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let mut seen = BTreeSet::new();
        while let Some(Key(key)) = members.next_key()? {
            if key == RAW_VALUE_KEY {
                return Err(A::Error::custom(format!(
                    "the key {} is reserved",
                    quoted(&key)
                )));
            }
            if key == NUMBER_KEY {
                members.next_value_seed(NumberText)?;
            } else {
                members.next_value_seed(self.deeper()?)?;
            }
            if let Some(key) = seen.replace(key) {
                return Err(A::Error::custom(format!("duplicate key {}", quoted(&key))));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{MAX_DEPTH, check};

    fn cause(text: &str) -> String {
        check(text.as_bytes()).unwrap_err().to_string()
    }

    #[test]
    fn ordinary_documents_pass() {
        check(br#"{"a":[1,-2,3.5,1e400,null,true,"x"],"b":{"a":{}}}"#).unwrap();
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
