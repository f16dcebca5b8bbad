//! Finds calls, refused attempts and audit records. Lists, searches, exports, totals and statements
//! all select through here, so they agree on what a period holds and on who may see it.
//!
//! A [`Selection`] says what is wanted. It becomes a [`Scan`], which reads the narrowest indexes
//! that cover it, a page at a time, and tests each row against the rest of the selection.

mod calls;
mod payments;
mod recorded;
mod records;
pub mod references;
mod terms;

use jiff::Timestamp;
use uuid::Uuid;

pub use calls::{Attempt, CallScan, ScanOptions};
pub use payments::PaymentScan;
pub use recorded::RecordedCall;
pub use records::{RecordScan, RecordSelection, UnindexedRecordScan};
pub use terms::{SearchText, Term};

use super::audit::Record;
use super::{CallFilter, Ledger, Permissions, Stored, Tx};
use crate::model::audit::{Kind, Subject};
use crate::model::caller::Identity;
use crate::model::effect::Effect;
use crate::model::payment::Direction;
use crate::model::state::State;
use crate::model::team::Team;

/// From `from` up to, and not including, `to`. Either end may be open.
#[derive(Clone, Copy, Debug, Default)]
pub struct Period {
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
}

impl Period {
    pub fn contains(self, at: Timestamp) -> bool {
        self.from.is_none_or(|from| from <= at) && self.to.is_none_or(|to| at < to)
    }
}

#[derive(Clone, Default)]
pub struct Selection {
    pub text: Option<SearchText>,
    /// A call is in the period in which budgets count it: that of its sending, or until then, of
    /// its request.
    pub period: Period,
    pub state: Option<State>,
    /// Matched as in a freeze: in any letter case, and a bare subject under any issuer.
    pub agent: Option<Identity>,
    pub team: Option<String>,
    pub upstream: Option<String>,
    pub direction: Option<Direction>,
    /// `None` when Lango itself asks, and sees everything.
    pub viewer: Option<Permissions>,
}

/// What a selection tests of a call, an attempt or a record.
struct Traits<'a> {
    at: Timestamp,
    state: Option<State>,
    agent: Option<&'a Identity>,
    team: Option<&'a Team>,
    upstream: Option<&'a str>,
    direction: Option<Direction>,
}

impl Selection {
    fn admits(&self, row: &Traits<'_>) -> bool {
        let is = |wanted: &Option<String>, own: Option<&str>| {
            (wanted.as_ref())
                .is_none_or(|name| own.is_some_and(|own| own.eq_ignore_ascii_case(name)))
        };
        self.period.contains(row.at)
            && (self.state.is_none() || self.state == row.state)
            && (self.direction.is_none() || self.direction == row.direction)
            && (self.agent.as_ref()).is_none_or(|name| row.agent.is_some_and(|own| name.names(own)))
            && is(&self.team, row.team.map(|team| team.name.as_str()))
            && is(&self.upstream, row.upstream)
    }
}

impl Subject {
    pub fn direction(&self) -> Option<Direction> {
        match self.effect {
            Some(Effect::Collect) => Some(Direction::In),
            Some(Effect::Pay) => Some(Direction::Out),
            // A tool that is paid for by x402 pays out, whatever else it does.
            _ => self.amount.map(|_| Direction::Out),
        }
    }
}

impl Ledger {
    /// The team of the call that an audit record is about.
    pub fn team_of_subject(&self, subject: &Subject) -> Option<&Team> {
        (self.teams()).of_call(subject.agent.as_ref()?, subject.team.as_deref())
    }
}

/// A position in a long read. Each step is a short transaction of its own.
pub trait Scan: Send + 'static {
    type Item: Send + 'static;

    /// Reads about `rows` further rows, and gives those that are selected.
    fn step(&mut self, ledger: &Ledger, tx: &mut dyn Tx, rows: u32) -> Stored<Vec<Self::Item>>;

    fn is_done(&self) -> bool;
}

/// An index in which text can be looked up in any letter case.
#[derive(Clone, Copy)]
pub enum TextIndex {
    Keys,
    References,
    Runs,
}

/// The balances of one meter in one window.
#[derive(Clone, Copy, Debug, Default)]
pub struct WindowTotal {
    pub holders: i64,
    pub total_minor: i64,
    pub largest_minor: i64,
}

/// The reads that only searches and reports need.
pub trait Indexes {
    /// The stored texts that equal `text` but for the case of ASCII letters.
    fn spellings(&mut self, index: TextIndex, text: &str) -> Stored<Vec<String>>;
    /// The first stored text that is not before `text`, in the order of bytes.
    fn first_from(&mut self, index: TextIndex, text: &str) -> Stored<Option<String>>;
    /// The ids under an external reference, within the bounds, order and limit of `range`.
    fn ids_by_reference(&mut self, name: &str, range: &CallFilter) -> Stored<Vec<Uuid>>;
    /// The same, for the calls and refusals of a run.
    fn ids_by_run(&mut self, run: &str, range: &CallFilter) -> Stored<Vec<Uuid>>;
    /// The lowest or highest id under the references from `first` up to, and not including, `end`.
    fn outermost_id(&mut self, first: &str, end: &str, is_lowest: bool) -> Stored<Option<Uuid>>;
    /// How many calls lie within the bounds of `range`.
    fn count_ids(&mut self, range: &CallFilter) -> Stored<i64>;
    /// The records of the calls that `term` finds, before number `seq`, newest first.
    fn records_by_term(&mut self, term: &Term, seq: i64, limit: u32) -> Stored<Vec<Record>>;
    /// The same, for records of one kind, or of every kind, that is not [routine](Kind::is_routine).
    fn rare_records(&mut self, kind: Option<Kind>, seq: i64, limit: u32) -> Stored<Vec<Record>>;
    fn window_total(&mut self, meter: &str, starts_at: Timestamp) -> Stored<WindowTotal>;
    /// Each agent that has held calls: how many, and when the first expires.
    fn holds_by_agent(&mut self) -> Stored<Vec<(Identity, i64, Timestamp)>>;
}
