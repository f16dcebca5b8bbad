//! Guesses a manifest from tool definitions, for a person to correct.
//!
//! Names mislead: `hold` may pay, and `evaluate_spend` may not. So every entry is marked
//! `unconfirmed`, which withholds its tool, unless the server declares a read and nothing in it
//! hints at money. A person may confirm a guess without thinking, so a guess in doubt is `pay`, and
//! never `write`.

use std::collections::BTreeMap;

use rmcp::model::Tool;
use serde_json::Value;

use super::names::{has_word, is_result_url, words};
use crate::model::effect::Effect;

const HEADER: &str = "\
# A draft. Each entry with `unconfirmed = true` is a guess from names, and its tool is withheld.
# Check it against the server's source or manual, correct it, and then delete that line.

# rail = \"bank\"  # how its payments travel, which the profile's `payment_rails` must list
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
const AMOUNT_WORDS: [&str; 6] = ["amount", "cents", "total", "price", "value", "sum"];
const PAYEE_WORDS: [&str; 7] = [
    "payee",
    "recipient",
    "receiver",
    "account",
    "address",
    "destination",
    "to",
];

/// The manifest's text, and the tools in it that are guesses.
pub fn manifest(tools: &BTreeMap<String, Tool>) -> (String, Vec<String>) {
    let (mut text, mut unconfirmed) = (HEADER.to_owned(), Vec::new());
    for (name, tool) in tools {
        let (lines, is_guess) = entry(tool);
        text.push_str(&format!("\n{}\n", lines.join("\n")));
        if is_guess {
            unconfirmed.push(name.clone());
        }
    }
    (text + OUTCOMES, unconfirmed)
}

fn entry(tool: &Tool) -> (Vec<String>, bool) {
    let properties = tool
        .input_schema
        .get("properties")
        .and_then(|properties| properties.as_object());
    let arguments: Vec<&str> = properties
        .into_iter()
        .flat_map(|all| all.keys())
        .map(String::as_str)
        .collect();
    let argument = |wanted: &[&str]| {
        wanted
            .iter()
            .find_map(|word| arguments.iter().find(|name| has_word(name, &[word])))
    };
    let amount = argument(&AMOUNT_WORDS);
    let declared_read = tool
        .annotations
        .as_ref()
        .is_some_and(|hints| hints.read_only_hint == Some(true));
    let starts_with_read_verb = words(&tool.name)
        .first()
        .is_some_and(|verb| READ_VERBS.contains(&verb.as_str()));
    let may_act = !starts_with_read_verb && has_word(&tool.name, &ACTING_WORDS);
    let is_quote = has_word(&tool.name, &["quote", "preview"]);
    let effect = match amount {
        _ if !may_act && (declared_read || starts_with_read_verb || is_quote) => Effect::Read,
        None if !may_act && has_word(&tool.name, &READING_WORDS) => Effect::Read,
        Some(_)
            if has_word(&tool.name, &COLLECTING_WORDS)
                && !has_word(&tool.name, &["payout", "refund", "send"]) =>
        {
            Effect::Collect
        }
        _ => Effect::Pay,
    };
    // Money can be anywhere within an object or a list.
    let has_nested_arguments = properties
        .into_iter()
        .flat_map(|all| all.values())
        .any(|schema| {
            matches!(schema["type"].as_str(), Some("object" | "array"))
                || schema.get("$ref").is_some()
        });
    let hints_at_money = amount.is_some() || may_act || has_nested_arguments;
    let is_guess = !declared_read || hints_at_money;

    let mut lines = Vec::from_iter(tool.description.as_deref().map(comment));
    lines.push(comment(&format!(
        "Arguments: {}",
        if arguments.is_empty() {
            "none".to_owned()
        } else {
            arguments.join(", ")
        }
    )));
    lines.push(format!("[tools.{}]", toml_key(&tool.name)));
    if is_guess {
        lines.push("unconfirmed = true".to_owned());
    }
    lines.push(format!("effect = \"{effect}\""));
    if let (Effect::Pay | Effect::Collect, Some(amount)) = (effect, amount) {
        let unit = if has_word(amount, &["cents", "minor", "kobo"]) {
            "minor"
        } else {
            "major"
        };
        lines.push(format!(
            "amount = {{ argument = {}, unit = \"{unit}\" }}  # major is shillings; minor is cents",
            toml_text(amount)
        ));
        lines.push(match argument(&["currency"]) {
            Some(name) => format!("currency_argument = {}", toml_text(name)),
            None => "# currency = \"KES\"  # no argument names it, so say which it is".to_owned(),
        });
        lines.push(
            match (argument(&["phone", "msisdn"]), argument(&PAYEE_WORDS)) {
                (Some(name), _) => format!("payee = {{ phone = {} }}", toml_text(name)),
                (None, Some(name)) => {
                    format!(
                        "payee = {{ account = {} }}  # or {{ phone = … }}",
                        toml_text(&format!("account:{{{name}}}"))
                    )
                }
                (None, None) => {
                    "# payee = { phone = \"ARGUMENT\" }  # no argument looks like one".to_owned()
                }
            },
        );
        lines.push("outcomes = [\"payment\"]".to_owned());
    }
    match (effect, amount) {
        (Effect::Pay, None) => lines.push(UNSTATED_MONEY.to_owned()),
        (Effect::Read, Some(_)) => {
            lines.push("moves_money = false  # though it takes an amount".to_owned())
        }
        _ => {}
    }
    let result_urls: Vec<String> = arguments
        .iter()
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
    (lines, is_guess)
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
