//! The scan of calls and refused attempts, in the order of their ids.

use std::collections::BTreeMap;

use jiff::Timestamp;
use uuid::Uuid;

use super::terms::{Lookup, Term, of_agent};
use super::{RecordedCall, Scan, Selection, Traits, references};
use crate::ledger::{Call, CallFilter, Ledger, Stored, Tx};
use crate::model::payment::Direction;
use crate::model::state::State;

pub enum Attempt {
    Stored(Box<Call>),
    Recorded(Box<RecordedCall>),
}

impl Attempt {
    pub fn id(&self) -> Uuid {
        match self {
            Self::Stored(call) => call.id(),
            Self::Recorded(recorded) => recorded.subject.id,
        }
    }

    pub fn into_call(self) -> Option<Call> {
        match self {
            Self::Stored(call) => Some(*call),
            Self::Recorded(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ScanOptions {
    pub with_refusals: bool,
    /// Whether calls come with their upstream's answer, where that is short.
    pub with_results: bool,
    pub is_oldest_first: bool,
    /// Only what is older than this id.
    pub before: Option<Uuid>,
}

pub struct CallScan {
    pub(super) selection: Selection,
    with_refusals: bool,
    /// The indexes that may still have something. `None` is the table of calls itself.
    sources: Vec<Option<Lookup>>,
    /// The ids that are still to be read.
    range: CallFilter,
}

/// An id that some source gave, with its call if that came too.
struct Candidate {
    call: Option<Call>,
    is_only_by_payee: bool,
}

impl CallScan {
    pub fn new(
        tx: &mut dyn Tx,
        selection: Selection,
        options: ScanOptions,
        now: Timestamp,
    ) -> Stored<Self> {
        let mut range = references::id_range(tx, selection.period)?;
        range.before = range.before.into_iter().chain(options.before).min();
        range.is_oldest_first = options.is_oldest_first;
        range.omits_results = !options.with_results;
        let with_refusals =
            options.with_refusals && matches!(selection.state, None | Some(State::Blocked));
        let source = |term: Term| Some(Lookup::from(term));
        let sources = if let Some(text) = &selection.text {
            text.lookups(tx, now)?.into_iter().map(Some).collect()
        } else if let Some(agent) = &selection.agent {
            let mut terms = of_agent(tx, agent)?;
            terms.retain(|term| with_refusals || matches!(term, Term::Agent(_)));
            terms.into_iter().map(source).collect()
        } else if with_refusals {
            vec![None, source(Term::Reference(references::REFUSED.into()))]
        } else {
            vec![None]
        };
        Ok(Self {
            selection,
            with_refusals,
            sources,
            range,
        })
    }

    /// For a scan that goes from new to old: the `before` with which another would go on from here.
    pub fn position(&self) -> Option<Uuid> {
        self.range.before.filter(|_| !self.is_done())
    }

    /// No fewer than the calls that are left to find.
    pub fn estimate(&self, tx: &mut dyn Tx) -> Stored<i64> {
        tx.count_ids(&self.range)
    }

    fn read(&self, tx: &mut dyn Tx, source: Option<&Lookup>) -> Stored<Vec<(Uuid, Option<Call>)>> {
        let bare = |ids: Vec<Uuid>| ids.into_iter().map(|id| (id, None)).collect();
        let mut filter = CallFilter {
            state: self.selection.state,
            ..self.range.clone()
        };
        match source.map(|lookup| &lookup.term) {
            Some(Term::Id(id)) => {
                return Ok(bare(Vec::from_iter(filter.spans(*id).then_some(*id))));
            }
            Some(Term::Reference(name)) => return tx.ids_by_reference(name, &filter).map(bare),
            Some(Term::Run(run)) => return tx.ids_by_run(run, &filter).map(bare),
            Some(Term::Key(key)) => filter.key = Some(key.clone()),
            Some(Term::Payee(payee)) => filter.payee = Some(payee.clone()),
            Some(Term::Agent(agent)) => filter.agent = Some(agent.clone()),
            None => {}
        }
        let calls = match &self.selection.viewer {
            Some(viewer) => viewer.calls(tx, &filter)?,
            None => tx.calls(&filter)?,
        };
        let with_id = |call: Call| (call.id(), Some(call));
        Ok(calls.into_iter().map(with_id).collect())
    }

    fn load(&self, tx: &mut dyn Tx, id: Uuid) -> Stored<Option<Attempt>> {
        // By range, since a look-up by id would load the whole result.
        let only_that = CallFilter {
            after: id.as_u128().checked_sub(1).map(Uuid::from_u128),
            before: id.as_u128().checked_add(1).map(Uuid::from_u128),
            omits_results: self.range.omits_results,
            ..CallFilter::default()
        };
        if let Some(call) = tx.calls(&only_that)?.pop() {
            return Ok(Some(Attempt::Stored(Box::new(call))));
        }
        if !self.with_refusals {
            return Ok(None);
        }
        let recorded = tx.audit_of_call(id, 1)?.first().and_then(RecordedCall::of);
        Ok(recorded.map(|recorded| Attempt::Recorded(Box::new(recorded))))
    }
}

impl Scan for CallScan {
    type Item = Attempt;

    /// Each source gives its first `rows` ids, so the first `rows` of their union miss none.
    fn step(&mut self, ledger: &Ledger, tx: &mut dyn Tx, rows: u32) -> Stored<Vec<Attempt>> {
        self.range.limit = Some(rows);
        let mut candidates = BTreeMap::new();
        for source in std::mem::take(&mut self.sources) {
            let is_by_payee = source.as_ref().is_some_and(|lookup| lookup.is_by_payee);
            let found = self.read(tx, source.as_ref())?;
            if !found.is_empty() {
                self.sources.push(source);
            }
            for (id, call) in found {
                let candidate = candidates.entry(id).or_insert(Candidate {
                    call,
                    is_only_by_payee: true,
                });
                candidate.is_only_by_payee &= is_by_payee;
            }
        }
        if candidates.len() < rows as usize {
            self.sources.clear();
        }
        let mut selected = Vec::new();
        for _ in 0..rows {
            let next = match self.range.is_oldest_first {
                true => candidates.pop_first(),
                false => candidates.pop_last(),
            };
            let Some((id, candidate)) = next else { break };
            self.range.continue_from(id);
            let attempt = match candidate.call {
                Some(call) => Some(Attempt::Stored(Box::new(call))),
                None => self.load(tx, id)?,
            };
            selected.extend(attempt.filter(|attempt| {
                (self.selection).selects(ledger, attempt, candidate.is_only_by_payee)
            }));
        }
        Ok(selected)
    }

    fn is_done(&self) -> bool {
        self.sources.is_empty()
    }
}

impl Selection {
    /// Whether the attempt passes every test but that of the text. A match by payee would tell an
    /// auditor what a mask hides, so it counts only in the viewer's own teams.
    pub fn selects(&self, ledger: &Ledger, attempt: &Attempt, is_by_payee: bool) -> bool {
        let (traits, stored) = match attempt {
            Attempt::Stored(call) => {
                let intent = &call.intent;
                let traits = Traits {
                    at: call.counted_at,
                    state: Some(call.state),
                    agent: Some(intent.agent()),
                    team: ledger.team_of(intent),
                    upstream: Some(&intent.upstream),
                    direction: match intent.payment_at_stake() {
                        Some(payment) => Some(payment.direction),
                        None => call.batch().map(|_| Direction::Out),
                    },
                };
                (traits, Some(call))
            }
            Attempt::Recorded(recorded) => {
                let subject = &recorded.subject;
                let traits = Traits {
                    at: recorded.at,
                    state: Some(recorded.state),
                    agent: subject.agent.as_ref(),
                    team: ledger.team_of_subject(subject),
                    upstream: subject.upstream.as_deref(),
                    direction: subject.direction(),
                };
                (traits, None)
            }
        };
        self.admits(&traits)
            && self.viewer.as_ref().is_none_or(|viewer| {
                let is_own =
                    stored.map_or(viewer.is_in(traits.team), |call| viewer.may_decide(call));
                is_own || (viewer.sees_all() && !is_by_payee)
            })
    }
}
