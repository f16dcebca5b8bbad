//! Serialises the JSON that every call produces.

use serde::Serialize;
use serde::ser::Error;
use serde_json::value::RawValue;

/// serde_json starts with 128 bytes, and would copy an ordinary record four times as it grows.
const USUAL_BYTES: usize = 2048;

pub fn to_string(value: &impl Serialize) -> serde_json::Result<String> {
    let mut text = Vec::with_capacity(USUAL_BYTES);
    serde_json::to_writer(&mut text, value)?;
    String::from_utf8(text).map_err(Error::custom)
}

pub fn to_raw(value: &impl Serialize) -> serde_json::Result<Box<RawValue>> {
    RawValue::from_string(to_string(value)?)
}
