//! Gathers what is said of many rows into one reason for each cause, such as "Rows 3, 7–9: …".

use std::collections::HashMap;

use crate::ledger::Refusal;
use crate::ledger::batches::Row;
use crate::model::finding::Rule;
use crate::model::reason::{Code, Reason};

/// How many rows a hold's reason names. The batch's page has each row's own.
const MAX_ROWS_IN_A_NOTE: usize = 10;

#[derive(Default)]
pub(super) struct RowReasons(HashMap<(String, String), (Reason, Vec<u32>)>);

impl RowReasons {
    /// Adds a row's faults. One that is no fault of the row, such as an outage, ends the check.
    pub fn add(&mut self, number: u32, refusal: Refusal) -> Result<(), Refusal> {
        if refusal.has(Code::LedgerUnavailable) || refusal.has(Code::InsufficientScope) {
            return Err(refusal);
        }
        // A refusal also lists what would only have needed approval, and that is nothing to mend.
        let findings = refusal.evidence.map(|evidence| evidence.findings);
        let is_fault = |reason: &Reason| {
            let fired = findings.iter().flatten();
            let mut fired = fired
                .filter(|fired| fired.code == reason.code.as_str())
                .peekable();
            fired.peek().is_none() || fired.any(|fired| fired.rule == Rule::Block)
        };
        for reason in refusal.reasons.into_iter().filter(is_fault) {
            let cause = (reason.code.to_string(), reason.message.clone());
            let (_, rows) = self.0.entry(cause).or_insert((reason, Vec::new()));
            rows.push(number);
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_refusal(self) -> Refusal {
        Refusal {
            reasons: self.into_reasons(usize::MAX),
            ..Refusal::default()
        }
    }

    /// One reason for each code, in the words that its first row was given.
    pub fn notes_of(rows: &[Row]) -> Vec<Reason> {
        let mut notes = Self::default();
        for row in rows {
            for note in &row.notes {
                let known = notes.0.entry((note.code.to_string(), String::new()));
                let (_, numbers) = known.or_insert_with(|| (note.clone(), Vec::new()));
                numbers.push(row.number);
            }
        }
        notes.into_reasons(MAX_ROWS_IN_A_NOTE)
    }

    fn into_reasons(self, max_ranges: usize) -> Vec<Reason> {
        let mut causes = Vec::from_iter(self.0);
        for (_, (_, rows)) in &mut causes {
            rows.sort_unstable();
            rows.dedup();
        }
        causes.sort_by(|(a, (_, a_rows)), (b, (_, b_rows))| (a_rows, a).cmp(&(b_rows, b)));
        let of_rows = |(reason, rows): (Reason, Vec<u32>)| Reason {
            message: format!("{}: {}", listed(&rows, max_ranges), reason.message),
            ..reason
        };
        causes
            .into_iter()
            .map(|(_, cause)| of_rows(cause))
            .collect()
    }
}

fn listed(rows: &[u32], max_ranges: usize) -> String {
    let ranges: Vec<&[u32]> = rows.chunk_by(|a, b| a + 1 == *b).collect();
    let (shown, rest) = ranges.split_at(ranges.len().min(max_ranges));
    let written = shown.iter().map(|range| match range {
        [first, .., last] => format!("{first}–{last}"),
        _ => range.iter().map(u32::to_string).collect(),
    });
    let noun = if rows.len() == 1 { "Row" } else { "Rows" };
    let text = format!("{noun} {}", written.collect::<Vec<_>>().join(", "));
    match rest.iter().map(|range| range.len()).sum::<usize>() {
        0 => text,
        more => format!("{text} and {more} more"),
    }
}
