//! Base64, URL queries and hashes, as OPA has them.

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::alphabet::{Alphabet, STANDARD, URL_SAFE};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use regorus::Value;

use super::{original, text};
use crate::policy::causes::UNREADABLE;

pub(super) fn sha256(arguments: Vec<Value>) -> Result<Value> {
    Ok(hex::encode(digest(&SHA256, text(&arguments[0])?.as_bytes())).into())
}

/// OPA allows line breaks and stray bits at the end. With regorus's reading, an agent could add
/// either to hide a text from a rule that first asks whether it is valid.
fn decode(encoded: &Value, alphabet: &Alphabet, padding: DecodePaddingMode) -> Result<Value> {
    let config = GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(padding);
    let bytes =
        GeneralPurpose::new(alphabet, config).decode(text(encoded)?.replace(['\r', '\n'], ""));
    Ok(String::from_utf8_lossy(&bytes.ok().context(UNREADABLE)?)
        .as_ref()
        .into())
}

pub(super) fn from_base64(arguments: Vec<Value>) -> Result<Value> {
    decode(
        &arguments[0],
        &STANDARD,
        DecodePaddingMode::RequireCanonical,
    )
}

pub(super) fn from_base64_url(arguments: Vec<Value>) -> Result<Value> {
    decode(&arguments[0], &URL_SAFE, DecodePaddingMode::Indifferent)
}

pub(super) fn encode_query(name: &str, arguments: &[Value]) -> Result<Value> {
    let encoded = original(name, arguments)?;
    Ok(text(&encoded)?
        .replace("%7E", "~")
        .replace('*', "%2A")
        .into())
}

/// regorus passes over a broken escape, and reads a query as part of a URL: without its tabs and
/// line breaks, and only up to a `#`.
pub(super) fn decode_query(name: &str, arguments: &[Value]) -> Result<Value> {
    let query = text(&arguments[0])?;
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    ensure!(query.split('%').skip(1).all(is_escape), UNREADABLE);
    ensure!(
        name == "urlquery.decode" || !query.contains(';'),
        UNREADABLE
    );
    let mut escaped = String::new();
    for character in query.chars() {
        match character {
            '\0'..=' ' | '#' => escaped += &format!("%{:02X}", u32::from(character)),
            _ => escaped.push(character),
        }
    }
    original(name, &[escaped.into()])
}
