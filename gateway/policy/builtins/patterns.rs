//! Regular expressions and globs, as OPA reads them: `\d`, `\w`, `\s` and `\b` know only ASCII.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, bail, ensure};
use quick_cache::sync::Cache;
use regex::{Regex, RegexBuilder, escape};
use regorus::Value;

use super::{original, text};
use crate::policy::causes::{BAD_ARGUMENT, BAD_PATTERN};

/// Bounds the time that a pattern takes to compile and to match.
const MAX_REGEX_BYTES: usize = 100 * 1024;

/// Compiling a pattern costs far more than matching it.
static REGEXES: LazyLock<Cache<String, Arc<Regex>>> = LazyLock::new(|| Cache::new(256));

fn compiled(pattern: &str) -> Result<Arc<Regex>> {
    let compile = || {
        RegexBuilder::new(&with_ascii_classes(pattern))
            .size_limit(MAX_REGEX_BYTES)
            .build()
            .map(Arc::new)
    };
    // The library's message would quote the pattern, which may come from the call.
    (REGEXES.get_or_insert_with(pattern, compile).ok()).context(BAD_PATTERN)
}

/// Also escapes what the library, unlike OPA, reads within brackets as an operation on sets.
fn with_ascii_classes(pattern: &str) -> String {
    let (mut translated, mut characters) = (String::new(), pattern.chars());
    // Where the members of the open brackets start.
    let mut members_at = None;
    while let Some(character) = characters.next() {
        if character != '\\' {
            let rest = characters.as_str();
            match (character, members_at) {
                ('[', None) => {
                    members_at = Some(translated.len() + 1 + usize::from(rest.starts_with('^')))
                }
                ('[', Some(_)) if rest.starts_with(':') && rest.contains(":]") => {
                    translated.push('[');
                    translated.extend(characters.by_ref().take_while(|next| *next != ']'));
                    translated.push(']');
                    continue;
                }
                (']', Some(at)) if at < translated.len() => members_at = None,
                ('[' | ']' | '&' | '~', Some(_)) => translated.push('\\'),
                ('-', Some(_)) if translated.ends_with('-') && !translated.ends_with(r"\-") => {
                    translated.push('\\');
                }
                _ => {}
            }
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
            // To the library, these two escapes are the edges of a word.
            Some(bracket @ ('<' | '>')) => translated.push(bracket),
            other => translated.extend([character].into_iter().chain(other)),
        }
    }
    translated
}

/// Calls regorus's function, whose argument number `at` is a pattern.
pub(super) fn in_ascii(name: &str, mut arguments: Vec<Value>, at: usize) -> Result<Value> {
    let pattern = text(&arguments[at])?;
    compiled(pattern)?;
    arguments[at] = with_ascii_classes(pattern).into();
    original(name, &arguments)
}

pub(super) fn regex_match(arguments: Vec<Value>) -> Result<Value> {
    let regex = compiled(text(&arguments[0])?)?;
    Ok(regex.is_match(text(&arguments[1])?).into())
}

/// An empty match at either end of the text makes no empty part there.
pub(super) fn regex_split(arguments: Vec<Value>) -> Result<Value> {
    let (pattern, whole) = (text(&arguments[0])?, text(&arguments[1])?);
    let (mut parts, mut from, mut last_start) = (Vec::<Value>::new(), 0, 0);
    for found in compiled(pattern)?.find_iter(whole) {
        last_start = found.start();
        parts.extend((found.end() != 0).then(|| whole[from..last_start].into()));
        from = found.end();
    }
    if last_start != whole.len() || (whole.is_empty() && !pattern.is_empty()) {
        parts.push(whole[from..].into());
    }
    Ok(parts.into())
}

pub(super) fn template_match(arguments: Vec<Value>) -> Result<Value> {
    let delimiter = |at: usize| {
        text(&arguments[at])?
            .parse::<char>()
            .ok()
            .context(BAD_ARGUMENT)
    };
    let (opening, closing) = (delimiter(2)?, delimiter(3)?);
    let (mut pattern, mut depth) = (String::from("^"), 0_usize);
    for character in text(&arguments[0])?.chars() {
        let was_inside = depth > 0;
        if character == opening {
            depth += 1;
        } else if character == closing {
            depth = depth.checked_sub(1).context(BAD_PATTERN)?;
        }
        match (was_inside, depth > 0) {
            (false, false) => pattern += &literal(character),
            (false, true) => pattern.push('('),
            (true, true) => pattern.push(character),
            (true, false) => pattern.push(')'),
        }
    }
    Ok(compiled(&(pattern + "$"))?
        .is_match(text(&arguments[1])?)
        .into())
}

fn literal(character: char) -> String {
    escape(character.encode_utf8(&mut [0; 4]))
}

/// regorus rewrites a glob as one of file paths, in which `*` then crosses a `:`, and `**` within a
/// word stops at a delimiter.
pub(super) fn glob_match(arguments: Vec<Value>) -> Result<Value> {
    let any_but_delimiters = match &arguments[1] {
        Value::Null => ".".to_owned(),
        Value::Array(delimiters) if delimiters.is_empty() => r"[^.]".to_owned(),
        Value::Array(delimiters) => {
            let one = |delimiter| {
                text(delimiter)?
                    .parse()
                    .ok()
                    .map(literal)
                    .context(BAD_ARGUMENT)
            };
            format!(
                "[^{}]",
                delimiters.iter().map(one).collect::<Result<String>>()?
            )
        }
        _ => bail!(BAD_ARGUMENT),
    };
    let (mut pattern, mut depth) = (String::from("(?s)^"), 0_usize);
    let mut glob = text(&arguments[0])?.chars().peekable();
    while let Some(character) = glob.next() {
        match character {
            '*' if glob.next_if_eq(&'*').is_some() => pattern += ".*",
            '*' => pattern += &format!("{any_but_delimiters}*"),
            '?' => pattern += &any_but_delimiters,
            '[' => {
                pattern += if glob.next_if_eq(&'!').is_some() {
                    "[^"
                } else {
                    "["
                };
                loop {
                    match glob.next().context(BAD_PATTERN)? {
                        ']' => break pattern.push(']'),
                        '-' => pattern.push('-'),
                        '\\' => pattern += &literal(glob.next().context(BAD_PATTERN)?),
                        member => pattern += &literal(member),
                    }
                }
            }
            '{' => {
                depth += 1;
                pattern += "(?:";
            }
            ',' if depth > 0 => pattern.push('|'),
            '}' if depth > 0 => {
                depth -= 1;
                pattern.push(')');
            }
            '\\' => pattern += &literal(glob.next().context(BAD_PATTERN)?),
            other => pattern += &literal(other),
        }
    }
    ensure!(depth == 0, BAD_PATTERN);
    Ok(compiled(&(pattern + "$"))?
        .is_match(text(&arguments[2])?)
        .into())
}

pub(super) fn glob_quote(arguments: Vec<Value>) -> Result<Value> {
    let mut quoted = String::new();
    for character in text(&arguments[0])?.chars() {
        quoted.extend(r"*?\[]{}".contains(character).then_some('\\'));
        quoted.push(character);
    }
    Ok(quoted.into())
}
