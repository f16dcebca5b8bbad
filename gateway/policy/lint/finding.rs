//! Validates the literal parts of a finding: its keys, and the types of their values.

use regorus::Value;
use regorus::unstable::Expr;

use super::term::literal;
use crate::base::source::{SourceError, did_you_mean};
use crate::model::finding::Rule;
use crate::model::quorum::MAX_APPROVALS;

/// September 2001. A smaller time was written in seconds or milliseconds.
const EARLIEST_NS: i64 = 1_000_000_000_000_000_000;
const MEMBERS: [&str; 5] = ["code", "message", "approvals", "approvers", "until"];

pub(super) fn check(rule: Rule, finding: &Expr) -> Result<(), SourceError> {
    let fault = |at: &Expr, message: String| {
        Err(SourceError {
            file: at.span().source.file().clone(),
            line: Some(at.span().line as usize),
            message,
        })
    };
    let Expr::Object { fields, .. } = finding else {
        return fault(
            finding,
            r#"a finding is an object: {"code": "MY_CODE", "message": "…"}"#.to_owned(),
        );
    };
    let mut names = Vec::new();
    for (_, key, value) in fields {
        // A computed key could be any of them.
        let Some(Value::String(name)) = literal(key) else {
            return Ok(());
        };
        let is_collection = matches!(
            **value,
            Expr::Array { .. } | Expr::Set { .. } | Expr::Object { .. }
        );
        let (fits, wanted) = match (name.as_ref(), literal(value)) {
            ("code", code) => (
                code.is_none_or(|code| code.as_string().is_ok_and(|text| !text.is_empty())),
                "text that is not empty",
            ),
            ("message", message) => (message.is_none_or(|text| text.as_string().is_ok()), "text"),
            ("approvals", count) => (
                count.is_none_or(|count| {
                    matches!(count.as_u64(), Ok(count) if (1..=u64::from(MAX_APPROVALS)).contains(&count))
                        || *count == Value::Null
                }),
                "1 to 9",
            ),
            ("approvers", group) => (
                group.is_none_or(|name| name.as_string().is_ok() || *name == Value::Null),
                "the name of one group",
            ),
            ("until", _) if rule != Rule::Defer => {
                return fault(key, "only a finding of `defer` has an `until`".to_owned());
            }
            ("until", time) => (
                time.is_none_or(|time| time.as_i64().is_ok_and(|ns| ns >= EARLIEST_NS)),
                "nanoseconds since 1970, like `input.now`; `time.parse_rfc3339_ns` gives those",
            ),
            (other, _) => {
                let (members, suggestion) = (MEMBERS.join(", "), did_you_mean(other, MEMBERS));
                return fault(
                    key,
                    format!("a finding has no `{other}`, only {members}{suggestion}"),
                );
            }
        };
        if !fits || is_collection {
            return fault(value, format!("a finding's `{name}` must be {wanted}"));
        }
        names.push(name.as_ref());
    }
    match ["code", "message"]
        .into_iter()
        .chain((rule == Rule::Defer).then_some("until"))
        .find(|needed| !names.contains(needed))
    {
        Some("until") => fault(finding, "this finding needs an `until`".to_owned()),
        Some(missing) => fault(finding, format!("this finding needs a `{missing}`")),
        None => Ok(()),
    }
}
