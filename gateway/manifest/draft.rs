//! Guesses a manifest from tool definitions, for a person to correct.
//!
//! Names mislead: `hold` may pay, and `evaluate_spend` may not. So every entry but a declared
//! read with no amount is marked `unconfirmed`, which withholds its tool.

use std::collections::BTreeMap;

use rmcp::model::Tool;

use crate::effect::Effect;

const HEADER: &str = "\
# A draft. Each entry with `unconfirmed = true` is a guess from names, and its tool is withheld.
# Check it against the server's source or manual, correct it, and then delete that line.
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
const READING_WORDS: [&str; 8] = ["get", "list", "query", "status", "verify", "balance", "quote", "preview"];
const COLLECTING_WORDS: [&str; 5] = ["collect", "request", "stk", "invoice", "charge"];
const AMOUNT_WORDS: [&str; 6] = ["amount", "cents", "total", "price", "value", "sum"];
const PAYEE_WORDS: [&str; 7] = ["payee", "recipient", "receiver", "account", "address", "destination", "to"];

/// The manifest's text, and the tools in it that are guesses.
pub fn manifest(tools: &BTreeMap<String, Tool>) -> (String, Vec<String>) {
    let (mut text, mut unconfirmed) = (HEADER.to_owned(), Vec::new());
    for (name, tool) in tools {
        let (lines, is_guess) = entry(tool);
        text.push_str(&format!("\n{}\n", lines.join("\n")));
        unconfirmed.extend(is_guess.then(|| name.clone()));
    }
    (text + OUTCOMES, unconfirmed)
}

fn entry(tool: &Tool) -> (Vec<String>, bool) {
    let properties = tool.input_schema.get("properties").and_then(|properties| properties.as_object());
    let arguments: Vec<&str> = properties.into_iter().flat_map(|all| all.keys()).map(String::as_str).collect();
    let argument =
        |wanted: &[&str]| wanted.iter().find_map(|word| arguments.iter().find(|name| has_word(name, &[word])));
    let amount = argument(&AMOUNT_WORDS);
    let declared_read = tool.annotations.as_ref().is_some_and(|hints| hints.read_only_hint == Some(true));
    let effect = match amount {
        _ if declared_read || has_word(&tool.name, &READING_WORDS) => Effect::Read,
        Some(_) if has_word(&tool.name, &COLLECTING_WORDS) => Effect::Collect,
        Some(_) => Effect::Pay,
        None => Effect::Write,
    };
    let is_guess = !declared_read || amount.is_some();

    let mut lines = Vec::from_iter(tool.description.as_deref().map(comment));
    lines.push(comment(&format!(
        "Arguments: {}",
        if arguments.is_empty() { "none".to_owned() } else { arguments.join(", ") }
    )));
    lines.push(format!("[tools.{}]", toml_key(&tool.name)));
    lines.extend(is_guess.then(|| "unconfirmed = true".to_owned()));
    lines.push(format!("effect = \"{effect}\""));
    if let (Effect::Pay | Effect::Collect, Some(amount)) = (effect, amount) {
        let unit = if has_word(amount, &["cents", "minor", "kobo"]) { "minor" } else { "major" };
        lines.push(format!(
            "amount = {{ argument = {}, unit = \"{unit}\" }}  # major is shillings; minor is cents",
            toml_text(amount)
        ));
        lines.push(match argument(&["currency"]) {
            Some(name) => format!("currency_argument = {}", toml_text(name)),
            None => "# currency = \"KES\"  # no argument names it, so say which it is".to_owned(),
        });
        lines.push(match (argument(&["phone", "msisdn"]), argument(&PAYEE_WORDS)) {
            (Some(name), _) => format!("payee = {{ phone = {} }}", toml_text(name)),
            (None, Some(name)) => {
                format!("payee = {{ account = {} }}  # or {{ phone = … }}", toml_text(&format!("account:{{{name}}}")))
            }
            (None, None) => "# payee = { phone = \"ARGUMENT\" }  # no argument looks like one".to_owned(),
        });
        lines.push("outcomes = [\"payment\"]".to_owned());
    }
    lines.extend(argument(&["callback"]).map(|name| format!("deny = [{}]", toml_text(name))));
    (lines, is_guess)
}

/// Whether `name`, in snake or camel case, holds one of `words`.
fn has_word(name: &str, words: &[&str]) -> bool {
    let spaced: String =
        name.chars().flat_map(|c| [c.is_uppercase().then_some('_'), Some(c.to_ascii_lowercase())]).flatten().collect();
    spaced.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| words.contains(&word))
}

/// The server's words, on one line, where they cannot become keys.
fn comment(text: &str) -> String {
    let line: String = text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(200).collect();
    format!("# {}", line.trim())
}

/// A TOML string. JSON's escapes are TOML's too, but JSON leaves DEL bare.
pub fn toml_text(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

pub fn toml_key(key: &str) -> String {
    let is_bare = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if is_bare { key.to_owned() } else { toml_text(key) }
}
