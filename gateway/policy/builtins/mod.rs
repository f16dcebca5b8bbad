//! The built-in functions that rules may call: regorus's own, and those that Lango puts in their
//! place or adds.
//!
//! Agents choose the text and the numbers that rules pass to these functions. So one is overridden
//! if it answers otherwise than OPA's, as `regex.match` would by taking Arabic digits for `\d`, or
//! if a short argument can make it run for long: the policy's time limit cannot interrupt a call.

mod bounded;
mod documents;
mod encodings;
mod patterns;
mod scalars;

use std::sync::LazyLock;

use anyhow::{Context, anyhow};
use regorus::unstable::{BUILTINS, Expr, ExprRef, Rule, RuleHead};
use regorus::{Engine, Value};

pub(super) use bounded::check_numbers;

use super::causes;
use crate::base::source::did_you_mean;

pub(super) type Override = fn(Vec<Value>) -> anyhow::Result<Value>;

/// Each with its name and its number of arguments.
#[rustfmt::skip]
const OVERRIDES: &[(&str, u8, Override)] = &[
    ("array.flatten", 1, documents::flatten),
    ("base64.decode", 1, encodings::from_base64),
    ("base64.is_valid", 1, |all| Ok(encodings::from_base64(all).is_ok().into())),
    ("base64url.decode", 1, encodings::from_base64_url),
    ("bits.lsh", 2, bounded::shift_left),
    ("count", 1, scalars::count),
    ("crypto.sha256", 1, encodings::sha256),
    ("glob.match", 3, patterns::glob_match),
    ("glob.quote_meta", 1, patterns::glob_quote),
    ("graph.reachable_paths", 2, bounded::reachable_paths),
    ("indexof", 2, |all| scalars::index_of("indexof", &all)),
    ("indexof_n", 2, |all| scalars::index_of("indexof_n", &all)),
    ("json.is_valid", 1, documents::is_json),
    ("json.marshal", 1, documents::to_json),
    ("json.match_schema", 2, documents::match_schema),
    ("json.unmarshal", 1, documents::from_json),
    ("json.verify_schema", 1, documents::verify_schema),
    ("lower", 1, scalars::lower),
    ("net.cidr_contains", 2, scalars::network_contains),
    ("net.cidr_expand", 1, bounded::expand_network),
    ("numbers.range", 2, |all| bounded::range("numbers.range", &all)),
    ("numbers.range_step", 3, |all| bounded::range("numbers.range_step", &all)),
    ("regex.find_all_string_submatch_n", 3, |all| patterns::in_ascii("regex.find_all_string_submatch_n", all, 0)),
    ("regex.find_n", 3, |all| patterns::in_ascii("regex.find_n", all, 0)),
    ("regex.match", 2, patterns::regex_match),
    ("regex.replace", 3, |all| patterns::in_ascii("regex.replace", all, 1)),
    ("regex.split", 2, patterns::regex_split),
    ("regex.template_match", 4, patterns::template_match),
    ("replace", 3, bounded::replace),
    ("semver.compare", 2, |all| scalars::version("semver.compare", &all)),
    ("semver.is_valid", 1, |all| scalars::version("semver.is_valid", &all)),
    ("strings.replace_n", 2, scalars::replace_each),
    ("time.add_date", 4, scalars::add_date),
    ("time.format", 1, scalars::format_time),
    ("time.parse_ns", 2, scalars::parse_time),
    ("time.parse_rfc3339_ns", 1, scalars::parse_rfc3339),
    ("to_number", 1, scalars::to_number),
    ("units.parse", 1, |all| scalars::quantity(&all, false)),
    ("units.parse_bytes", 1, |all| scalars::quantity(&all, true)),
    ("upper", 1, scalars::upper),
    ("urlquery.decode", 1, |all| encodings::decode_query("urlquery.decode", &all)),
    ("urlquery.decode_object", 1, |all| encodings::decode_query("urlquery.decode_object", &all)),
    ("urlquery.encode", 1, |all| encodings::encode_query("urlquery.encode", &all)),
    ("urlquery.encode_object", 1, |all| encodings::encode_query("urlquery.encode_object", &all)),
    ("yaml.is_valid", 1, documents::is_yaml),
    ("yaml.marshal", 1, documents::to_yaml),
    ("yaml.unmarshal", 1, documents::from_yaml),
];

/// With these, a recorded decision would not replay, or arguments would reach the log. Each has
/// what to write in its place.
const IMPURE: [(&str, &str); 8] = [
    ("http.send", "put what it would fetch in a data file"),
    ("net.lookup_ip_addr", "put the addresses in a data file"),
    ("opa.runtime", "put the settings in a data file"),
    ("print", "remove it, and see `lango policy eval`"),
    (
        "rand.intn",
        "sample by a field of the call, such as its amount",
    ),
    ("time.now_ns", "use `input.now`"),
    ("trace", "remove it, and see `lango policy eval`"),
    ("uuid.rfc4122", "every call has an id in the audit log"),
];

/// OPA's functions that Lango lacks, by the start of their names, and what serves in their place.
const ALTERNATIVES: [(&str, &str); 8] = [
    ("crypto.", "`crypto.sha256` is the one hash"),
    (
        "io.jwt.",
        "the agent's verified claims are in `input.agent.claims`",
    ),
    ("net.", "use `net.cidr_contains`"),
    ("re_match", "use `regex.match`"),
    ("regex.globs_match", "use `glob.match`"),
    (
        "rego.metadata.",
        "write the code and the message in the finding",
    ),
    ("strings.render_template", "use `sprintf`"),
    ("uri.", "use `regex.match`"),
];

pub(super) fn replace(engine: &mut Engine) -> anyhow::Result<()> {
    for &(name, arguments, function) in OVERRIDES {
        engine.add_extension(name.to_owned(), arguments, Box::new(function))?;
    }
    Ok(())
}

pub(super) fn override_of(name: &str) -> Option<Override> {
    let found = OVERRIDES.iter().find(|(other, ..)| *other == name);
    found.map(|(.., function)| *function)
}

pub(super) fn check_is_pure(name: &str) -> Result<(), String> {
    match IMPURE.iter().find(|(impure, _)| *impure == name) {
        Some((_, advice)) => Err(format!(
            "a decision must replay exactly, so policies cannot call {name}; {advice}"
        )),
        None => Ok(()),
    }
}

/// Says why a rule cannot call `name` with that many arguments. `own` are the functions of the
/// rule's package.
pub(super) fn check_call(name: &str, arguments: usize, own: &[&str]) -> Result<(), String> {
    check_is_pure(name)?;
    let added = OVERRIDES.iter().find(|(other, ..)| *other == name);
    let wanted = match (BUILTINS.get(name), added) {
        // One argument more receives the result.
        (Some((_, wanted)), _) if arguments == usize::from(*wanted) + 1 => return Ok(()),
        (Some((_, wanted)), _) | (None, Some((_, wanted, _))) => usize::from(*wanted),
        (None, None) => {
            let advice = match ALTERNATIVES
                .iter()
                .find(|(start, _)| name.starts_with(start))
            {
                Some((_, alternative)) => format!("; {alternative}"),
                None => {
                    let added = OVERRIDES.iter().map(|(name, ..)| *name);
                    let known = BUILTINS.keys().copied().chain(added);
                    let known = known.filter(|name| check_is_pure(name).is_ok());
                    did_you_mean(name, own.iter().copied().chain(known))
                }
            };
            return Err(format!("Lango has no function `{name}`{advice}"));
        }
    };
    if arguments == wanted {
        return Ok(());
    }
    Err(format!(
        "`{name}` is called with {arguments} arguments, and takes {wanted}; write `result := {name}(…)`"
    ))
}

/// Calls the function of regorus that an override stands in for.
fn original(name: &str, arguments: &[Value]) -> anyhow::Result<Value> {
    // regorus's functions take their arguments' syntax too, to say where an error is.
    static SYNTAX: LazyLock<Option<ExprRef>> = LazyLock::new(|| {
        let (mut engine, text) = (Engine::new(), "package built_in\nargument := 0");
        engine.add_policy(String::new(), text.to_owned()).ok()?;
        match &**engine.get_modules().first()?.policy.first()? {
            Rule::Spec {
                head: RuleHead::Compr { assign, .. },
                ..
            } => assign.as_ref().map(|assign| assign.value.clone()),
            _ => None,
        }
    });
    let ((function, _), syntax) = (BUILTINS.get(name).zip(SYNTAX.as_ref()))
        .with_context(|| format!("regorus has no {name}"))?;
    let syntaxes = vec![syntax.clone(); arguments.len()];
    function(Expr::span(syntax), &syntaxes, arguments, true)
        .map_err(|error| anyhow!(causes::of(&error.to_string()).unwrap_or(causes::BAD_ARGUMENT)))
}

fn text(value: &Value) -> anyhow::Result<&str> {
    match value {
        Value::String(text) => Ok(text),
        _ => Err(anyhow!(causes::NOT_TEXT)),
    }
}
