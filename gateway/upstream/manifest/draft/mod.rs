//! Guesses a manifest from tool definitions, for a person to correct.
//!
//! Names mislead: `hold` may pay, and `evaluate_spend` may not. So every entry is marked
//! `unconfirmed`, which withholds its tool, unless the server declares a read and nothing in it
//! hints at money. A person may confirm a guess without thinking, so a guess in doubt is `pay`, and
//! never a `write` whose money nothing counts.

mod guess;

use std::collections::{BTreeMap, BTreeSet};

use rmcp::model::Tool;
use serde_json::Value;

use self::guess::{Guess, Needed};
use super::names::{has_word, is_result_url, words};
use crate::model::effect::Effect;

const HEADER: &str = "\
# A draft. Each entry with `unconfirmed = true` is a guess from names, and its tool is withheld.
# Check it against the server's source or manual, correct it, and then delete that line.

# A tool that pays or collects needs a rail: how its money travels, as the profile's `payment_rails` names it.
# rail = \"bank\"
";
const OUTCOMES: &str = "
# How results read. Until rules say otherwise, every payment ends as `unknown` and keeps its
# money reserved. Put rules such as this one first:
#
# [[outcomes.payment]]
# state = \"succeeded\"
# equals = { status = \"completed\" }

[[outcomes.payment]]
state = \"unknown\"
";
const READING_WORDS: [&str; 8] = [
    "get", "list", "query", "status", "verify", "balance", "quote", "preview",
];
/// Whatever follows one of these is only looked at, as in `get_transfer`.
const READ_VERBS: [&str; 3] = ["get", "list", "search"];
const ACTING_WORDS: [&str; 24] = [
    "pay", "payout", "send", "transfer", "wire", "refund", "reverse", "capture", "release",
    "withdraw", "disburse", "charge", "buy", "order", "topup", "swap", "settle", "execute",
    "submit", "confirm", "accept", "create", "make", "update",
];
const UNSTATED_MONEY: &str = "\
implicit_amount = true  # no argument looks like an amount, so no budget can count it and it is blocked
# To have a person decide each call, replace those two lines with effect = \"write\".
# Add moves_money = false only if it can move none.";
const COLLECTING_WORDS: [&str; 5] = ["collect", "request", "stk", "invoice", "charge"];
const CASES: &str = "\
# It seems to do several things. Replace this entry with a case for each that agents need; a call
# that matches none is refused. A path such as request.amount leads into an object or JSON text.";
const REMEMBER: &str = "# each FIELD is one of its result";

/// The lines of one tool or case, below its heading.
struct Entry {
    heading: String,
    lines: Vec<String>,
    is_guess: bool,
}

/// The manifest's text, and the tools in it that are guesses.
pub fn manifest(tools: &BTreeMap<String, Tool>) -> (String, Vec<String>) {
    let (all, mut needed) = (Guess::all(tools), Vec::new());
    let drafts: Vec<_> = all
        .iter()
        .map(|guess| entries(guess, &all, &mut needed))
        .collect();
    let (mut text, mut unconfirmed) = (HEADER.to_owned(), Vec::new());
    for (guess, entries) in all.iter().zip(drafts) {
        let (tool, names) = (guess.tool, guess.shape.members.keys());
        let names = names.map(String::as_str).collect::<Vec<_>>().join(", ");
        let mut lines = Vec::from_iter(tool.description.as_deref().map(comment));
        lines.push(comment(&format!(
            "Arguments: {}",
            if names.is_empty() { "none" } else { &names }
        )));
        let for_this_tool = needed.iter().filter(|needed| needed.tool == tool.name);
        let remembered: BTreeSet<&str> = for_this_tool.map(|needed| &*needed.entry).collect();
        let remembered = Vec::from_iter(remembered).join(", ");
        let mut has_guess = false;
        for mut entry in entries {
            if !remembered.is_empty() {
                entry
                    .lines
                    .push(format!("remember = [{remembered}]  {REMEMBER}"));
                entry.is_guess = true;
            }
            lines.push(format!("[{}]", entry.heading));
            lines.extend(entry.is_guess.then(|| "unconfirmed = true".to_owned()));
            lines.extend(entry.lines);
            has_guess |= entry.is_guess;
        }
        text.push_str(&format!("\n{}\n", lines.join("\n")));
        unconfirmed.extend(has_guess.then(|| tool.name.to_string()));
    }
    (text + OUTCOMES, unconfirmed)
}

/// One entry for a tool, or one for each value of the argument that says what it does.
fn entries(guess: &Guess<'_>, all: &[Guess<'_>], needed: &mut Vec<Needed>) -> Vec<Entry> {
    let (name, selectors) = (&guess.tool.name, guess.selectors().collect::<Vec<_>>());
    let heading = format!("tools.{}", toml_key(name));
    if let [(selector, shape)] = selectors[..]
        && shape.choices.len() > 1
    {
        let values: BTreeSet<&str> = shape.choices.iter().filter_map(Value::as_str).collect();
        let case = |value: &str| {
            let heading = format!("{heading}.cases.{}", toml_key(value));
            let label = format!("{value} {name}");
            let mut entry = entry(guess, heading, &label, all, needed);
            entry
                .lines
                .insert(0, format!("when = {{ {selector} = {} }}", toml_text(value)));
            Entry {
                is_guess: true,
                ..entry
            }
        };
        if !values.is_empty() {
            return values.into_iter().map(case).collect();
        }
    }
    let mut entry = entry(guess, heading.clone(), name, all, needed);
    if !selectors.is_empty() && !starts_with_read_verb(name) {
        let when = selectors
            .iter()
            .map(|(name, _)| format!("{name} = \"VALUE\""));
        entry.lines.extend([
            CASES.to_owned(),
            comment(&format!("[{heading}.cases.NAME]")),
            comment(&format!(
                "when = {{ {} }}",
                when.collect::<Vec<_>>().join(", ")
            )),
        ]);
        entry.is_guess = true;
    }
    vec![entry]
}

fn starts_with_read_verb(name: &str) -> bool {
    (words(name).first()).is_some_and(|verb| READ_VERBS.contains(&verb.as_str()))
}

/// `label` is the name to guess the effect from.
fn entry(
    guess: &Guess<'_>,
    heading: String,
    label: &str,
    all: &[Guess<'_>],
    needed: &mut Vec<Needed>,
) -> Entry {
    let declared_read =
        (guess.tool.annotations.as_ref()).is_some_and(|hints| hints.read_only_hint == Some(true));
    let has_amount = guess.amount().is_some() || guess.mentions_an_amount();
    let may_act = !starts_with_read_verb(label) && has_word(label, &ACTING_WORDS);
    let is_quote = has_word(label, &["quote", "preview"]);
    let effect = if !may_act
        && (declared_read
            || starts_with_read_verb(label)
            || is_quote
            || (!has_amount && has_word(label, &READING_WORDS)))
    {
        Effect::Read
    } else if has_amount
        && has_word(label, &COLLECTING_WORDS)
        && !has_word(label, &["payout", "refund", "send"])
    {
        Effect::Collect
    } else {
        Effect::Pay
    };
    let json: Vec<String> = guess.json_arguments().iter().map(guess::text).collect();
    let hints_at_money = has_amount || may_act || guess.has_nested_arguments() || !json.is_empty();

    let mut lines = vec![format!("effect = \"{effect}\"")];
    if effect == Effect::Read {
        lines.extend(
            has_amount.then(|| "moves_money = false  # though it takes an amount".to_owned()),
        );
    } else if let Some(keys) = guess.second_step(all, needed) {
        // Its first step counts the money.
        lines = [vec!["effect = \"write\"".to_owned()], keys].concat();
        lines.push("outcomes = [\"payment\"]".to_owned());
    } else if let Some(keys) = guess.payment(all, needed) {
        lines.extend(keys);
        lines.push("outcomes = [\"payment\"]".to_owned());
    } else {
        lines = vec!["effect = \"pay\"".to_owned(), UNSTATED_MONEY.to_owned()];
    }
    lines.extend(guess.changes(all));
    if !json.is_empty() {
        lines.push(format!(
            "json = [{}]  # paths can lead into these",
            json.join(", ")
        ));
    }
    let names = guess.shape.members.keys();
    let result_urls: Vec<String> = names
        .filter(|name| is_result_url(name))
        .map(|name| toml_text(name))
        .collect();
    if !result_urls.is_empty() {
        let key = format!(
            "callback = {{ arguments = [{}], format = \"FORMAT\" }}",
            result_urls.join(", ")
        );
        lines.push(comment(&format!(
            "{key}  # agents may not give these; Lango can"
        )));
    }
    Entry {
        heading,
        lines,
        is_guess: !declared_read || hints_at_money,
    }
}

/// Formats server-supplied text as a one-line TOML comment, so that it cannot inject keys.
fn comment(text: &str) -> String {
    let line: String = text
        .chars()
        .map(|c| if c.is_control() { ' ' } else { c })
        .take(200)
        .collect();
    format!("# {}", line.trim())
}

/// A TOML string. JSON's escapes are TOML's too, but JSON leaves DEL bare.
pub fn toml_text(text: &str) -> String {
    Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

pub fn toml_key(key: &str) -> String {
    let is_bare = !key.is_empty()
        && key
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if is_bare {
        key.to_owned()
    } else {
        toml_text(key)
    }
}
