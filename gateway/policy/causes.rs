//! Says where and why an evaluation failed, in words that hold no value.
//!
//! The agent is shown these words, and they are logged. regorus's own message quotes the rule and
//! its operands, which may be a list of payees or a customer's name. So only fixed phrases are
//! passed on.

pub(super) const BAD_ARGUMENT: &str = "a function was given a value that it does not take";
pub(super) const BAD_PATTERN: &str = "a pattern is not valid, or too large";
pub(super) const NOT_A_NUMBER: &str = "a value that must be a number is not one";
pub(super) const NOT_TEXT: &str = "a value that must be text is not";
pub(super) const TOO_LARGE: &str = "a number or a result is too large";
pub(super) const UNREADABLE: &str = "a text is not in the format that its function reads";
const CONFLICT: &str = "a rule or a function has two different values";

/// A part of a message of regorus, in lower case, and what it means.
const MEANINGS: [(&str, &str); 18] = [
    (
        "sprintf",
        "`sprintf` does not take this format, or these values",
    ),
    ("generated multiple times", CONFLICT),
    ("by zero", "a division by zero"),
    ("expects numeric", NOT_A_NUMBER),
    ("could not parse number", NOT_A_NUMBER),
    ("expects string", NOT_TEXT),
    (" expects ", BAD_ARGUMENT),
    (" requires ", BAD_ARGUMENT),
    ("invalid regex", BAD_PATTERN),
    ("multiple outputs", CONFLICT),
    ("conflict", CONFLICT),
    ("decode fail", UNREADABLE),
    ("not a valid", UNREADABLE),
    ("invalid semver", UNREADABLE),
    ("error parsing", UNREADABLE),
    ("failed to parse", UNREADABLE),
    ("is unsafe", "a variable has no value"),
    ("recursion", "a rule depends on itself"),
];

/// The fixed phrase for a message of regorus, or of an overriding function.
pub(super) fn of(message: &str) -> Option<&'static str> {
    // The lines before it quote the rule.
    let cause = message
        .split_once("\nerror: ")
        .map_or(message, |(_, cause)| cause);
    let cause = cause.to_lowercase();
    let own = [
        BAD_ARGUMENT,
        BAD_PATTERN,
        NOT_A_NUMBER,
        NOT_TEXT,
        TOO_LARGE,
        UNREADABLE,
    ];
    let own = own.into_iter().map(|phrase| (phrase, phrase));
    let mut all = own.chain(MEANINGS);
    all.find(|(part, _)| cause.contains(part))
        .map(|(_, meaning)| meaning)
}

pub(super) fn describe(error: &anyhow::Error) -> String {
    let text = error.to_string();
    let location = text
        .lines()
        .find_map(|line| line.trim().strip_prefix("--> "));
    match (location.and_then(|path| path.rsplit('/').next()), of(&text)) {
        (Some(location), Some(cause)) => format!("error at {location}: {cause}"),
        (Some(location), None) => format!("error at {location}"),
        (None, Some(cause)) => cause.to_owned(),
        (None, None) => text.lines().next().unwrap_or_default().to_owned(),
    }
}
