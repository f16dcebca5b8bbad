//! Masks personal data, leaving enough to distinguish two payees.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::{Captures, Regex, RegexSet};
use serde_json::{Map, Value};

use super::payee::Payee;
use crate::base::digest::digest;

const DOTS: &str = "•••";
const UUID: &str = "[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}";

/// The tokenizer. Alternatives in order: a whole UUID (so that no part is mistaken for a number),
/// grouped digits, any word.
static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = format!(
        r"(?<id>{UUID})|(?<long>\+?[0-9](?:[ ().-]{{0,2}}[0-9]){{8,}})|[[:alnum:]]+(?:-[[:alnum:]]+)*"
    );
    Regex::new(&pattern).expect("the pattern is valid")
});

/// Masks phone numbers, account numbers, chain addresses, and the profile's `id_formats`.
#[derive(Debug)]
pub struct Mask {
    pub id_formats: RegexSet,
}

impl Mask {
    pub fn text(&self, text: &str) -> String {
        if self.id_formats.is_match(text) && text.len() <= 32 {
            return masked_suffix(text);
        }
        let token = |found: &Captures<'_>| {
            let token = &found[0];
            let digits = token
                .split(|c: char| !c.is_ascii_digit())
                .map(str::len)
                .max()
                .unwrap_or(0);
            let is_personal = found.name("long").is_some()
                || digits >= 7
                || (token.starts_with("0x") && token.len() == 42)
                || std::iter::once(token)
                    .chain(token.split('-'))
                    .any(|part| self.id_formats.is_match(part));
            if is_personal && found.name("id").is_none() {
                masked_suffix(token)
            } else {
                token.to_owned()
            }
        };
        TOKENS.replace_all(text, token).into_owned()
    }

    /// Masks a Rego module. Comments are dropped unless `shows_comments`, because free text can
    /// name someone in ways that no pattern finds.
    pub fn rego(&self, source: &str, shows_comments: bool) -> String {
        static STRINGS_AND_COMMENTS: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#""(?:[^"\\\n]|\\.)*"|`[^`]*`|#.*"#).expect("the pattern is valid")
        });
        // Outside strings and comments, a number is an amount and stays visible.
        let mask = |found: &Captures<'_>| match found[0].split_at(1) {
            ("#", _) if !shows_comments => String::new(),
            ("#", _) => self.text(&found[0]),
            (quote, rest) => format!("{quote}{}{quote}", self.text(&rest[..rest.len() - 1])),
        };
        STRINGS_AND_COMMENTS.replace_all(source, mask).into_owned()
    }

    pub fn value(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Number(number) => {
                let masked = self.text(number.as_str());
                if masked != number.as_str() {
                    *value = masked.into();
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(members) => self.members(members),
            Value::Null | Value::Bool(_) => {}
        }
    }

    /// Masks keys as well as values, since a batch may be keyed by phone. Keys that collide after
    /// masking get a numeric suffix.
    pub fn members(&self, members: &mut Map<String, Value>) {
        let mut seen = HashMap::<String, usize>::new();
        for (name, mut value) in std::mem::take(members) {
            self.value(&mut value);
            let name = self.text(&name);
            let count = seen
                .entry(name.clone())
                .and_modify(|count| *count += 1)
                .or_insert(1);
            members.insert(
                if *count == 1 {
                    name
                } else {
                    format!("{name} ({count})")
                },
                value,
            );
        }
    }
}

/// The pseudonym of an agent-chosen label, for permanent records.
///
/// A label without a long number is returned unchanged. Any other is cut at its first digit, and a
/// digest is appended. The digest is encoded in letters, which makes the function idempotent.
/// Stored balances are keyed by the result, so the algorithm must never change.
pub fn pseudonym(label: &str) -> String {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            format!(r"(?<id>{UUID})|\d(?:[ ()._:/-]{{0,2}}\d){{8,}}|\d{{7,}}|0x[[:xdigit:]]{{40}}");
        Regex::new(&pattern).expect("the pattern is valid")
    });
    if !label.contains(char::is_numeric)
        || NUMBER
            .captures_iter(label)
            .all(|found| found.name("id").is_some())
    {
        return label.to_owned();
    }
    let start = label.chars().take_while(|c| !c.is_numeric()).take(64);
    let digest = digest(["pseudonym", label]);
    let letters = digest.bytes().take(20).map(|hex| {
        char::from(if hex.is_ascii_digit() {
            hex - b'0' + b'g'
        } else {
            hex
        })
    });
    start.chain("x.".chars()).chain(letters).collect()
}

/// A key or a run id as its agent wrote it, or else its pseudonym.
pub fn label(text: &str, is_shown_whole: bool) -> String {
    if is_shown_whole {
        text.to_owned()
    } else {
        pseudonym(text)
    }
}

/// `+254•••678` or `shortcode:•••200`, without any subaccount.
pub fn payee(payee: &Payee) -> String {
    account(payee.account_only())
}

/// The same, for a payee that has no subaccount.
pub fn account(account: &str) -> String {
    let (kept, number) = account
        .split_at_checked(account.find(':').map_or(4, |colon| colon + 1))
        .unwrap_or(("", account));
    format!("{kept}{}", masked_suffix(number))
}

/// `J••• D•••` for `John Doe`.
pub fn initials(name: &str) -> String {
    let initials = name
        .split_whitespace()
        .filter_map(|word| word.chars().next());
    Vec::from_iter(initials.map(|initial| format!("{initial}{DOTS}"))).join(" ")
}

/// At most the last three characters, and never more than half.
fn masked_suffix(text: &str) -> String {
    let count = text.chars().count();
    DOTS.chars()
        .chain(text.chars().skip(count - (count / 2).min(3)))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Mask, RegexSet, account, pseudonym};

    #[test]
    fn numbers_that_name_a_person_are_hidden_and_others_are_not() {
        let mask = Mask {
            id_formats: RegexSet::new(["^[AP][0-9]{3}[A-Z]$", "^GHA-[0-9]{4}-[0-9]$"]).unwrap(),
        };
        for (text, shown) in [
            (
                "call +254712345678 or (0712) 345-678",
                "call •••678 or (•••678",
            ),
            ("0733.000.223", "•••223"),
            ("id 12345678, acct_0123456789", "id •••678, acct_•••789"),
            (
                "PIN A123Z; card GHA-1234-5; ref-A123Z",
                "PIN •••3Z; card •••4-5; •••23Z",
            ),
            ("0x52908400098527886E0F7030069857D2E4169EE7", "•••EE7"),
        ] {
            assert_eq!(mask.text(text), shown);
        }
        let harmless =
            "1,250,000.50 KES on 2026-06-01 by call 01234567-1234-7123-8123-123456789012, INV-7";
        assert_eq!(mask.text(harmless), harmless);

        let mut batch = json!({ "to": { "0712345678": 5, "0799345678": 6 } });
        mask.value(&mut batch);
        assert_eq!(batch, json!({ "to": { "•••678": 5, "•••678 (2)": 6 } }));
    }

    #[test]
    fn a_label_with_a_long_number_gets_a_pseudonym_that_is_its_own() {
        for label in [
            "refund-0712345678",
            "job-0712-345-678",
            "0712_345_678",
            "id12345678",
            "pay +254 712 345 678",
        ] {
            let named = pseudonym(label);
            assert!(
                !named.contains(char::is_numeric) && pseudonym(&named) == named,
                "{named}"
            );
            assert_ne!(named, pseudonym(&label.replace('8', "9")));
        }
        for label in [
            "job-1",
            "payroll-2026-06-01",
            "run-01234567-1234-7123-8123-123456789012",
        ] {
            assert_eq!(pseudonym(label), label);
        }
    }

    #[test]
    fn a_payee_keeps_its_kind_and_its_end() {
        assert_eq!(
            ["+254712345678", "shortcode:400200", "user:al"].map(account),
            ["+254•••678", "shortcode:•••200", "user:•••l"]
        );
    }
}
