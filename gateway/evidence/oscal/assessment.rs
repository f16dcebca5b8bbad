//! The result of an assessment: for each objective, exact counts and a sample of cited records.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use super::Scope;
use super::catalog::Objective;
use crate::evidence::audit::Verified;
use crate::ledger::audit::Body;

const MAX_CITED_FOR: usize = 3;
const MAX_CITED_AGAINST: usize = 20;

/// A cited record. `shows` is static text, so it holds no personal data or markup.
#[derive(Clone, Copy, Debug)]
pub(super) struct Citation {
    pub seq: i64,
    pub at: Option<Timestamp>,
    pub call: Option<Uuid>,
    pub shows: &'static str,
}

impl Citation {
    pub fn of(seq: i64, body: &Body, shows: &'static str) -> Self {
        Self {
            seq,
            at: Some(body.at),
            call: body.call.as_ref().map(|call| call.id),
            shows,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Verdict {
    Satisfied,
    NotSatisfied,
}

#[derive(Default)]
pub(super) struct Finding {
    pub records_for: u64,
    pub records_against: u64,
    /// Relevant records that could not be checked, because their personal part is missing.
    pub unexamined: u64,
    cited_for: Vec<Citation>,
    cited_against: Vec<Citation>,
    pub remarks: Vec<String>,
}

impl Finding {
    pub fn support(&mut self, citation: Citation) {
        self.records_for += 1;
        // Cite distinct kinds of evidence rather than the first three records.
        if self.cited_for.len() < MAX_CITED_FOR
            && self
                .cited_for
                .iter()
                .all(|cited| cited.shows != citation.shows)
        {
            self.cited_for.push(citation);
        }
    }

    pub fn oppose(&mut self, citation: Citation) {
        self.records_against += 1;
        if self.cited_against.len() < MAX_CITED_AGAINST {
            self.cited_against.push(citation);
        }
    }

    pub fn verdict(&self) -> Verdict {
        if self.records_against == 0 {
            Verdict::Satisfied
        } else {
            Verdict::NotSatisfied
        }
    }

    /// The records behind the verdict.
    pub fn citations(&self) -> &[Citation] {
        if self.records_against == 0 {
            &self.cited_for
        } else {
            &self.cited_against
        }
    }

    pub fn in_words(&self) -> String {
        let mut sentences = vec![format!(
            "Records for: {}. Against: {}.",
            self.records_for, self.records_against
        )];
        if self.records_against > self.cited_against.len() as u64 {
            sentences.push(format!(
                "The first {} against are cited.",
                self.cited_against.len()
            ));
        }
        if self.unexamined > 0 {
            sentences.push(format!(
                "Not examined, for want of their personal part: {}.",
                self.unexamined
            ));
        }
        [&sentences[..], &self.remarks].concat().join(" ")
    }
}

/// The gateway's configuration, as far as the records show it.
#[derive(Default)]
pub(super) struct System {
    /// Pairs of a property's name and one of its values.
    pub facts: BTreeSet<(&'static str, String)>,
}

pub(super) struct Assessment {
    pub scope: Scope,
    pub assessed_at: Timestamp,
    /// How many records the scope covers, and its first and last.
    pub records: u64,
    pub span: Option<(Citation, Citation)>,
    pub objectives: BTreeMap<Objective, Finding>,
    pub system: System,
    /// `None` unless the whole log was read and is intact.
    pub verified: Option<Verified>,
    pub is_partial: bool,
}

impl Assessment {
    /// An objective that no record bears on has no finding.
    pub fn findings(&self) -> impl Iterator<Item = (Objective, &Finding)> {
        let exercised = self
            .objectives
            .iter()
            .filter(|(_, finding)| finding.records_for + finding.records_against > 0);
        exercised.map(|(objective, finding)| (*objective, finding))
    }

    pub fn failures(&self) -> impl Iterator<Item = (Objective, &Finding)> {
        self.findings()
            .filter(|(_, finding)| finding.verdict() == Verdict::NotSatisfied)
    }

    /// A statement of how far the findings can be relied on.
    pub fn basis(&self) -> String {
        let basis = match &self.verified {
            Some(verified) => format!("The whole log was verified, and is signed through record {}.", verified.signed_through),
            None if self.is_partial => "This is partial evidence, written when a budget stopped the run. It rests on \
                the run's newest records at that time, without their personal parts. The log was not verified."
                .to_owned(),
            None => "The log did not verify, so no other finding can be relied on.".to_owned(),
        };
        format!("Audit records assessed: {}. {basis}", self.records)
    }
}
