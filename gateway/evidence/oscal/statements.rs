//! Checks the record of an imported statement. A month's statement is imported after the month, so
//! it bears on the period that it covers, as well as on the period of its import.

use jiff::Timestamp;
use serde::Deserialize;

use super::Scope;
use super::authority::Check;
use crate::ledger::audit::Body;
use crate::model::audit::Kind;

const DISCREPANCIES: [(&str, &str); 3] = [
    (
        "outside",
        "A provider's statement shows money that never went through Lango.",
    ),
    ("differing", "A provider's statement disagrees with a call."),
    (
        "gaps",
        "A provider's statement has a gap in its running balance.",
    ),
];

/// `None` for any other record, and for a statement that has nothing to do with the scope.
pub(super) fn check(body: &Body, scope: &Scope) -> Option<Check> {
    let (Kind::StatementImported, Scope::Period { from, to }) = (body.event, scope) else {
        return None;
    };
    let span = |name: &str| <[Timestamp; 2]>::deserialize(&body.detail[name]).ok();
    let is_before_the_end = |at: Timestamp| to.is_none_or(|to| at < to);
    // A statement's period leaves out its end, and the span of its discrepancies includes it.
    let is_covered = span("period")
        .is_some_and(|[start, end]| is_before_the_end(start) && from.is_none_or(|from| from < end));
    let is_discrepant = span("discrepant_period").is_some_and(|[first, last]| {
        is_before_the_end(first) && from.is_none_or(|from| from <= last)
    });
    let was_imported = scope.covers(body);
    let found = (DISCREPANCIES.into_iter())
        .find(|(section, _)| !body.detail["sections"][section].is_null());
    match found {
        Some((_, shows)) if is_discrepant || was_imported => Some(Err(shows)),
        _ => (is_covered || was_imported).then_some(Ok(
            "A provider's statement shows no discrepancy in this period.",
        )),
    }
}
