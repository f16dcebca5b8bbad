//! Reads configuration, policy and data files, and reports errors by file, line and cause.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
pub struct SourceError {
    pub file: String,
    pub line: Option<usize>,
    pub message: String,
}

impl SourceError {
    pub fn new(file: impl fmt::Display, message: impl fmt::Display) -> Self {
        Self {
            file: file.to_string(),
            line: None,
            message: message.to_string(),
        }
    }
}

impl fmt::Display for SourceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file, self.message),
            None => write!(f, "{}: {}", self.file, self.message),
        }
    }
}

/// A file's text, with the name to show for it.
#[derive(Clone, Debug)]
pub struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    pub fn new(name: impl Into<String>, text: &str) -> Self {
        Self {
            name: name.into(),
            text: text.replace("\r\n", "\n").replace('\r', "\n"),
        }
    }

    pub fn read(path: &Path) -> Result<Self, SourceError> {
        let bytes = std::fs::read(path).map_err(|error| SourceError::new(path.display(), error))?;
        Self::decode(path.display().to_string(), &bytes)
    }

    pub fn decode(name: String, bytes: &[u8]) -> Result<Self, SourceError> {
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        if malformed {
            return Err(SourceError::new(
                name,
                "this is not UTF-8 text; save it as UTF-8",
            ));
        }
        Ok(Self::new(name, &text))
    }

    pub fn toml<T: DeserializeOwned>(&self) -> Result<T, SourceError> {
        // Only the message is kept: toml's own rendering quotes the line, which may hold a secret.
        toml::from_str(&self.text).map_err(|error| {
            self.error_at(
                error.span().map_or(0, |span| span.start),
                explain_serde_error(error.message()),
            )
        })
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, SourceError> {
        crate::base::json::check(self.text.as_bytes())
            .and_then(|()| serde_json::from_str(&self.text))
            .map_err(|error| {
                let message = error.to_string();
                let cause = without_position(&message);
                let cause = if error.is_data() {
                    explain_serde_error(cause)
                } else {
                    format!("this is not JSON: {cause}")
                };
                SourceError {
                    line: Some(error.line()),
                    ..self.error(cause)
                }
            })
    }

    /// Every document of the file.
    pub fn yaml<T: DeserializeOwned>(&self) -> Result<Vec<T>, SourceError> {
        let mut options = serde_saphyr::Options::default();
        // Or `0712345678` would be a number, and `NO` false.
        options.leading_zero_numbers_as_strings = true;
        options.strict_booleans = true;
        options.with_snippet = false;
        serde_saphyr::from_multiple_with_options(&self.text, options).map_err(|error| {
            let message = error.to_string();
            let cause = without_position(&message);
            let line = error.location().map(|at| at.line() as usize);
            let written = line
                .and_then(|line| self.text.lines().nth(line.checked_sub(1)?))
                .unwrap_or_default();
            let cause = match cause {
                _ if written.contains('\u{a0}') => {
                    "this line has a no-break space; type a plain one".to_owned()
                }
                _ if cause.starts_with("cannot deserialize null") => {
                    "a value is missing".to_owned()
                }
                _ if cause.contains("time component") => {
                    "write a time like 2026-06-01T09:00:00Z".to_owned()
                }
                _ => explain_serde_error(cause),
            };
            SourceError {
                line,
                ..self.error(cause)
            }
        })
    }

    pub fn error(&self, message: impl fmt::Display) -> SourceError {
        SourceError::new(&self.name, message)
    }

    pub fn error_at(&self, offset: usize, message: impl fmt::Display) -> SourceError {
        let line = self
            .text
            .bytes()
            .take(offset)
            .filter(|byte| *byte == b'\n')
            .count()
            + 1;
        self.error_on(line, message)
    }

    pub fn error_on(&self, line: usize, message: impl fmt::Display) -> SourceError {
        SourceError {
            line: Some(line),
            ..self.error(message)
        }
    }

    /// An error on the line of the first occurrence of `needle`.
    pub fn error_near(&self, needle: &str, message: impl fmt::Display) -> SourceError {
        match self.text.find(needle) {
            Some(offset) => self.error_at(offset, message),
            None => self.error(message),
        }
    }
}

/// Resolves a configured path against `base`. Accepts both `/` and `\` as separators.
pub fn path_from(base: &Path, written: &str) -> PathBuf {
    base.join(written.replace('\\', "/"))
}

/// The candidate that `typed` most likely meant, as a sentence to append, or nothing.
pub fn did_you_mean<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let typed = typed.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| {
            (
                strsim::jaro_winkler(&typed, &candidate.to_lowercase()),
                candidate,
            )
        })
        .filter(|(similarity, candidate)| {
            *similarity > 0.8 || (*similarity > 0.6 && strsim::osa_distance(&typed, candidate) <= 2)
        })
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| format!("; did you mean `{candidate}`?"))
        .unwrap_or_default()
}

/// Strips the trailing position from a parser's message, since [`SourceError`] shows the line.
fn without_position(message: &str) -> &str {
    message
        .rsplit_once(" at line ")
        .map_or(message, |(cause, _)| cause)
}

/// Rewrites two serde messages. "unknown field `x`, expected one of `a`, `b`" gains a suggestion,
/// and "invalid type: string "x", expected a map" loses the quoted value.
fn explain_serde_error(message: &str) -> String {
    if let Some((_, expected)) = message
        .strip_prefix("invalid type: string")
        .and_then(|rest| rest.rsplit_once(", expected "))
    {
        // Text in the wrong place is often a secret.
        return format!("expected {expected}, not text");
    }
    let mut names = message.split('`').skip(1).step_by(2);
    match names.next() {
        Some(typed) if message.starts_with("unknown ") => {
            format!("{message}{}", did_you_mean(typed, names))
        }
        _ => message.to_owned(),
    }
}
