//! Reads data from YAML.
//!
//! OPA follows YAML 1.1, in which `no` is false and `0712` is octal. Most other tools read both as
//! text. Either reading can loosen a rule that was written for the other, so a data file must mean
//! the same in both.

use serde_json::{Map, Value};

use crate::base::source::{Source, SourceError};

pub(super) fn as_opa_reads(text: &str) -> Option<Value> {
    let mut options = serde_saphyr::Options::default();
    options.legacy_octal_numbers = true;
    options.with_snippet = false;
    serde_saphyr::from_str_with_options(text, options).ok()
}

/// The members of a data file.
pub(super) fn members(source: &Source) -> Result<Map<String, Value>, SourceError> {
    let Ok([document @ Value::Object(_)]) = <[Value; 1]>::try_from(source.yaml::<Value>()?) else {
        return Err(source.error("a data file holds one mapping, with lines like `name: value`"));
    };
    let in_opa = as_opa_reads(&source.text).unwrap_or_default();
    if let Some(ambiguous) = first_difference(&document, &in_opa) {
        let written = ambiguous
            .as_str()
            .map_or(ambiguous.to_string(), str::to_owned);
        let cause = format!(
            "tools differ on what `{written}` means in YAML; put it in quotes if it is text, \
             or else write true, false or a number with no leading zero"
        );
        let is_there = |line: &str| {
            line.split([' ', ',', '[', ']', '}'])
                .any(|word| word == written)
        };
        return Err(match source.text.lines().position(is_there) {
            Some(index) => source.error_on(index + 1, cause),
            None => source.error(cause),
        });
    }
    serde_json::from_value(document).map_err(|error| source.error(error))
}

fn first_difference<'a>(ours: &'a Value, theirs: &Value) -> Option<&'a Value> {
    match ours {
        Value::Object(members) => {
            (members.iter()).find_map(|(key, member)| first_difference(member, &theirs[key]))
        }
        Value::Array(items) => {
            (items.iter().enumerate()).find_map(|(at, item)| first_difference(item, &theirs[at]))
        }
        scalar => (scalar != theirs).then_some(scalar),
    }
}
