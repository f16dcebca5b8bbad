//! Overrides the regorus built-ins that differ from OPA's on non-ASCII text.
//!
//! Agents choose that text. With the default `regex.match`, Arabic digits would pass a rule that
//! blocks whatever does not match `^\d+$`.

use std::sync::{Arc, LazyLock};

use anyhow::bail;
use quick_cache::sync::Cache;
use regex::{Regex, RegexBuilder};
use regorus::{Engine, Value};

/// Bounds the time that a pattern takes to compile and to match.
const MAX_REGEX_BYTES: usize = 100 * 1024;

/// Compiling a pattern costs far more than matching it.
static REGEXES: LazyLock<Cache<String, Arc<Regex>>> = LazyLock::new(|| Cache::new(64));

pub(super) type Override = fn(Vec<Value>) -> anyhow::Result<Value>;

/// Each with its name and its number of arguments.
pub(super) const OVERRIDES: [(&str, u8, Override); 3] = [
    ("regex.match", 2, regex_match),
    ("lower", 1, |arguments| recased(&arguments, lower)),
    ("upper", 1, |arguments| recased(&arguments, upper)),
];

pub(super) fn replace(engine: &mut Engine) -> anyhow::Result<()> {
    for (name, arguments, function) in OVERRIDES {
        engine.add_extension(name.to_owned(), arguments, Box::new(function))?;
    }
    Ok(())
}

fn regex_match(arguments: Vec<Value>) -> anyhow::Result<Value> {
    let [Value::String(pattern), Value::String(text)] = &arguments[..] else {
        bail!("regex.match takes two texts")
    };
    let compile = || {
        RegexBuilder::new(&with_ascii_classes(pattern))
            .size_limit(MAX_REGEX_BYTES)
            .build()
            .map(Arc::new)
    };
    // The library's message would quote the pattern, which may come from the call.
    let Ok(regex) = REGEXES.get_or_insert_with(&**pattern, compile) else {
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
