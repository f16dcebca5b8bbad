//! The scans of the audit log.
//!
//! Records are in the order of their times, nearly: a read is recorded shortly after it is answered.
//! So a time is found by bisection, the bounds are widened by the most that a record can lag, and
//! each record's own time is then tested.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use uuid::Uuid;

use super::references::time_of_id_ms;
use super::terms::{Lookup, Term};
use super::{Scan, Selection, Traits};
use crate::ledger::audit::{Body, Record};
use crate::ledger::{Ledger, Stored, Tx};
use crate::model::audit::Kind;
use crate::model::caller::Identity;

/// As many reads as may be waiting for their records.
const LAG_RECORDS: i64 = 2048;
/// Longer than any call is waited for.
const LONGEST_CALL: SignedDuration = SignedDuration::from_mins(20);

#[derive(Clone, Default)]
pub struct RecordSelection {
    pub calls: Selection,
    pub event: Option<Kind>,
    /// Who acted.
    pub person: Option<Identity>,
}

enum Source {
    Everything,
    Rare,
    Number(i64),
    Calls(Lookup),
}

/// Goes from new to old.
pub struct RecordScan {
    selection: RecordSelection,
    sources: Vec<Source>,
    first: i64,
    before: i64,
}

impl RecordScan {
    pub fn new(
        tx: &mut dyn Tx,
        mut selection: RecordSelection,
        mut before: i64,
        now: Timestamp,
    ) -> Stored<Self> {
        let (period, mut first) = (selection.calls.period, 0);
        if let Some(from) = period.from {
            first = first_record_from(tx, from)? - LAG_RECORDS;
        }
        if let Some(to) = period.to {
            before = before.min(first_record_from(tx, to)? + LAG_RECORDS);
        }
        let mut sources = Vec::new();
        if let Some(text) = &selection.calls.text {
            let lookups = text.lookups(tx, now)?;
            let is_an_agent = (lookups.iter()).any(|lookup| matches!(lookup.term, Term::Agent(_)));
            // An agent's reads are in no index, so its name becomes a filter.
            if is_an_agent && selection.calls.agent.is_none() {
                selection.calls.agent = Some(Identity::new(&text.text));
            } else {
                sources.extend(lookups.into_iter().map(Source::Calls));
                sources.extend(text.text.parse().ok().map(Source::Number));
            }
        }
        if sources.is_empty() {
            // No routine record has an actor.
            let is_rare =
                (selection.event).map_or(selection.person.is_some(), |kind| !kind.is_routine());
            sources.push(if is_rare {
                Source::Rare
            } else {
                Source::Everything
            });
        }
        Ok(Self {
            selection,
            sources,
            first,
            before,
        })
    }

    /// The `before` with which another scan would go on from here.
    pub fn position(&self) -> Option<i64> {
        (!self.is_done()).then_some(self.before)
    }

    fn read(&self, tx: &mut dyn Tx, source: &Source, rows: u32) -> Stored<Vec<Record>> {
        match source {
            Source::Everything => tx.audit_before(self.before, rows),
            Source::Rare => tx.rare_records(self.selection.event, self.before, rows),
            Source::Calls(lookup) => tx.records_by_term(&lookup.term, self.before, rows),
            Source::Number(seq) => {
                let mut record = tx.audit_before(self.before.min(seq.saturating_add(1)), 1)?;
                record.retain(|record| record.seq == *seq);
                Ok(record)
            }
        }
    }
}

impl Scan for RecordScan {
    type Item = Record;

    fn step(&mut self, ledger: &Ledger, tx: &mut dyn Tx, rows: u32) -> Stored<Vec<Record>> {
        let mut candidates = BTreeMap::new();
        for source in std::mem::take(&mut self.sources) {
            let is_by_payee = matches!(&source, Source::Calls(lookup) if lookup.is_by_payee);
            let mut found = self.read(tx, &source, rows)?;
            found.retain(|record| self.first <= record.seq);
            if !found.is_empty() {
                self.sources.push(source);
            }
            for record in found {
                candidates.entry(record.seq).or_insert((record, true)).1 &= is_by_payee;
            }
        }
        if candidates.len() < rows as usize {
            self.sources.clear();
        }
        let mut selected = Vec::new();
        for (record, is_only_by_payee) in candidates.into_values().rev().take(rows as usize) {
            self.before = record.seq;
            if (self.selection).selects(ledger, tx, &record, is_only_by_payee)? {
                selected.push(record);
            }
        }
        Ok(selected)
    }

    fn is_done(&self) -> bool {
        self.sources.is_empty()
    }
}

impl RecordSelection {
    /// Whether the record passes every test but that of the text.
    pub fn selects(
        &self,
        ledger: &Ledger,
        tx: &mut dyn Tx,
        record: &Record,
        is_by_payee: bool,
    ) -> Stored<bool> {
        let Ok(body) = Body::of(record) else {
            return Ok(false);
        };
        let subject = body.call.as_ref();
        // A mandate, a grant or a count of refusals names its agent in its detail.
        let named = |pointers: &[&str]| {
            (pointers.iter()).find_map(|pointer| body.detail.pointer(pointer)?.as_str())
        };
        let named_agent = named(&["/agent", "/mandate/agent", "/target/agent"]).map(Identity::new);
        let team = match subject {
            Some(subject) => ledger.team_of_subject(subject),
            None => (named_agent.as_ref()).and_then(|agent| ledger.teams().of_agent(agent)),
        };
        let traits = Traits {
            at: body.at,
            state: body.state,
            agent: subject.map_or(named_agent.as_ref(), |subject| subject.agent.as_ref()),
            team,
            upstream: subject.map_or(named(&["/upstream", "/target/upstream"]), |subject| {
                subject.upstream.as_deref()
            }),
            direction: subject.and_then(|subject| subject.direction()),
        };
        let is_selected = self.calls.admits(&traits)
            && self.event.is_none_or(|event| event == body.event)
            && (self.person.as_ref())
                .is_none_or(|name| body.actor.as_ref().is_some_and(|actor| name.names(actor)));
        // As for calls, a match by payee counts only in the viewer's own teams.
        match self.calls.viewer.as_ref().zip(subject) {
            Some((viewer, subject)) if is_selected && is_by_payee => {
                let call = tx.call(subject.id)?;
                Ok(call.map_or(viewer.is_in(team), |call| viewer.may_decide(&call)))
            }
            _ => Ok(is_selected),
        }
    }
}

/// Looks for the record of a call that no index has, such as a read, near the time in its id.
pub struct UnindexedRecordScan {
    id: Uuid,
    next: i64,
    end: i64,
}

impl UnindexedRecordScan {
    pub fn new(tx: &mut dyn Tx, id: Uuid) -> Stored<Self> {
        let began = Timestamp::from_millisecond(time_of_id_ms(id)).unwrap_or(Timestamp::MAX);
        let ended = began.checked_add(LONGEST_CALL).unwrap_or(began);
        let end = (first_record_from(tx, ended)? + LAG_RECORDS).min(tx.audit_head()?.seq + 1);
        let next = (first_record_from(tx, began)? - LAG_RECORDS).max(1);
        Ok(Self { id, next, end })
    }
}

impl Scan for UnindexedRecordScan {
    type Item = Record;

    fn step(&mut self, _: &Ledger, tx: &mut dyn Tx, rows: u32) -> Stored<Vec<Record>> {
        self.next += i64::from(rows);
        let (mut records, text) = (tx.audit_before(self.next, rows)?, self.id.to_string());
        records.retain(|record| {
            let is_about_it = |body: Body| body.call.is_some_and(|call| call.id == self.id);
            record.body.get().contains(&text) && Body::of(record).is_ok_and(is_about_it)
        });
        if !records.is_empty() {
            self.end = self.next;
        }
        Ok(records)
    }

    fn is_done(&self) -> bool {
        self.end <= self.next
    }
}

/// The number of the first record from that time on, or one past the newest.
fn first_record_from(tx: &mut dyn Tx, at: Timestamp) -> Stored<i64> {
    let (mut low, mut high) = (1, tx.audit_head()?.seq + 1);
    while low < high {
        let middle = i64::midpoint(low, high);
        let record = tx.audit_before(middle + 1, 1)?.pop();
        let body = record.and_then(|record| Body::of(&record).ok());
        if body.is_none_or(|body| body.at < at) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    Ok(low)
}
