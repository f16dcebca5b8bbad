//! Heuristics on tool and argument names. A match only ever makes Lango stricter.

const RESULT_WORDS: [&str; 9] = [
    "callback",
    "webhook",
    "ipn",
    "result",
    "timeout",
    "notify",
    "notification",
    "confirmation",
    "validation",
];

/// The words of a name in snake, kebab or camel case, in lower case.
pub(super) fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for letter in name.chars() {
        if letter.is_uppercase() && !previous.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(letter.to_ascii_lowercase());
        previous = letter;
    }
    spaced
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_owned)
        .collect()
}

pub(super) fn has_word(name: &str, wanted: &[&str]) -> bool {
    words(name)
        .iter()
        .any(|word| wanted.contains(&word.as_str()))
}

/// Whether an argument says where a provider is to post a result, as `callback_url` and
/// `QueueTimeOutURL` do.
pub fn is_result_url(argument: &str) -> bool {
    let joined = words(argument).concat();
    let singular = joined.trim_end_matches('s');
    match ["url", "uri", "endpoint"]
        .iter()
        .find_map(|ending| singular.strip_suffix(ending))
    {
        Some(purpose) => RESULT_WORDS.iter().any(|word| purpose.contains(word)),
        None => matches!(singular, "callback" | "webhook"),
    }
}
