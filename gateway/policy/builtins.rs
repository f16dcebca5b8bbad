//! Overrides the regorus built-ins that differ from OPA's on non-ASCII text.
//!
//! Agents choose that text. With the default `regex.match`, Arabic digits would pass a rule that
//! blocks whatever does not match `^\d+$`.

use anyhow::bail;
use regex::RegexBuilder;
use regorus::{Engine, Value};

/// Bounds the time that a pattern takes to compile and to match.
const MAX_REGEX_BYTES: usize = 100 * 1024;

pub(super) fn replace(engine: &mut Engine) -> anyhow::Result<()> {
    engine.add_extension("regex.match".to_owned(), 2, Box::new(regex_match))?;
    engine.add_extension(
        "lower".to_owned(),
        1,
        Box::new(|arguments: Vec<Value>| recased(&arguments, lower)),
    )?;
    engine.add_extension(
        "upper".to_owned(),
        1,
        Box::new(|arguments: Vec<Value>| recased(&arguments, upper)),
    )
}

fn regex_match(arguments: Vec<Value>) -> anyhow::Result<Value> {
    let [Value::String(pattern), Value::String(text)] = &arguments[..] else {
        bail!("regex.match takes two texts")
    };
    // The library's message would quote the pattern, which may come from the call.
    let Ok(regex) = RegexBuilder::new(&with_ascii_classes(pattern))
        .size_limit(MAX_REGEX_BYTES)
        .build()
    else {
        bail!("the pattern of regex.match is not valid, or too large")
    };
    Ok(regex.is_match(text).into())
}

fn with_ascii_classes(pattern: &str) -> String {
    let (mut translated, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        if character != '\\' {
            translated.push(character);
            continue;
        }
        match characters.next() {
            Some('d') => translated.push_str("[0-9]"),
            Some('D') => translated.push_str("[^0-9]"),
            Some('w') => translated.push_str("[0-9A-Za-z_]"),
            Some('W') => translated.push_str("[^0-9A-Za-z_]"),
            Some('s') => translated.push_str(r"[\t\n\f\r ]"),
            Some('S') => translated.push_str(r"[^\t\n\f\r ]"),
            Some('b') => translated.push_str(r"(?-u:\b)"),
            Some('B') => translated.push_str(r"(?-u:\B)"),
            other => translated.extend([character].into_iter().chain(other)),
        }
    }
    translated
}

/// OPA maps each character to exactly one.
fn recased(arguments: &[Value], recase: fn(char) -> char) -> anyhow::Result<Value> {
    let [Value::String(text)] = arguments else {
        bail!("only text has a letter case")
    };
    Ok(text.chars().map(recase).collect::<String>().into())
}

fn lower(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}

fn upper(character: char) -> char {
    let mut capitals = character.to_uppercase();
    if capitals.len() == 1 {
        capitals.next().unwrap_or(character)
    } else {
        character
    }
}
