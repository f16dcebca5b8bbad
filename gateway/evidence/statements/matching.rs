//! Decides which payment each line of a statement belongs to, and so in which section it is reported.
//!
//! The steps go from the surest evidence to the weakest, and each sees only what the earlier ones
//! left. A line that none of them explains bypassed Lango. A payment that no line accounts for is
//! reported, but nothing is proposed for it: it may be on the next statement, or on another account's.

use std::collections::{HashMap, HashSet};

use super::by_amount::{self, Group};
use super::payments::{Payments, SentPayment};
use super::reading::{Kind, Line, StatementFile};
use crate::ledger::statements::{MatchedBy, Section};
use crate::model::money::Money;
use crate::model::state::State;

const MAX_CANDIDATES: usize = 5;

#[derive(Clone, Default)]
pub(super) struct Verdict {
    /// `None` until a step has decided it.
    pub section: Option<Section>,
    pub payment: Option<(usize, MatchedBy)>,
    pub settle_as: Option<State>,
    pub candidates: Box<[usize]>,
    pub note: Option<Box<str>>,
    /// The fees under this line's id, less any that were returned.
    pub fee_minor: i64,
}

impl Verdict {
    fn is_open(&self) -> bool {
        self.section.is_none() && self.payment.is_none()
    }

    fn report(&mut self, section: Section, note: impl Into<Box<str>>) {
        (self.section, self.note) = (Some(section), Some(note.into()));
    }

    fn propose(&mut self, ending: State) {
        (self.section, self.settle_as) = (Some(Section::Proposed), Some(ending));
    }

    pub fn fee(&self, line: &Line) -> Option<Money> {
        (self.fee_minor > 0).then_some(Money {
            amount_minor: self.fee_minor,
            ..line.amount
        })
    }
}

pub(super) struct Matches {
    /// One for each line.
    pub verdicts: Vec<Verdict>,
    /// The payments of the period that no line accounts for.
    pub missing: Vec<usize>,
}

struct Matcher<'a> {
    file: &'a StatementFile,
    payments: &'a Payments,
    verdicts: Vec<Verdict>,
    /// For each payment: whether a line is tied to it, or may be its.
    is_accounted_for: Vec<bool>,
    /// The first completed transfer under each id, in capitals.
    transfers: HashMap<String, usize>,
    /// The payments that a line reverses.
    reversed: HashSet<usize>,
}

/// `None` if too many lines and payments are alike to compare.
pub(super) fn reconcile(file: &StatementFile, payments: &Payments) -> Option<Matches> {
    let mut matcher = Matcher {
        file,
        payments,
        verdicts: vec![Verdict::default(); file.lines.len()],
        is_accounted_for: vec![false; payments.all.len()],
        transfers: HashMap::new(),
        reversed: HashSet::new(),
    };
    matcher.attach_fees();
    matcher.match_by_id();
    matcher.match_by_amount()?;
    matcher.match_reversals();
    matcher.match_failures();
    Some(matcher.conclude())
}

impl<'a> Matcher<'a> {
    fn lines(
        &self,
        is_wanted: fn(Kind) -> bool,
    ) -> impl Iterator<Item = (usize, &'a Line)> + use<'a> {
        let lines = self.file.lines.iter().enumerate();
        lines.filter(move |(_, line)| is_wanted(line.kind))
    }

    /// The other transfer in the file that a fee or a reversal names.
    fn parent_of(&self, index: usize) -> Option<usize> {
        let line = &self.file.lines[index];
        let mut named = [&line.id, &line.linked].into_iter();
        named.find_map(|id| {
            self.transfers
                .get(&id.to_ascii_uppercase())
                .copied()
                .filter(|parent| *parent != index)
        })
    }

    fn tie(&mut self, line: usize, payment: usize, by: MatchedBy) {
        self.verdicts[line].payment = Some((payment, by));
        self.is_accounted_for[payment] = true;
    }

    fn leave_ambiguous(&mut self, line: usize, payments: &[usize], note: &str) {
        let verdict = &mut self.verdicts[line];
        verdict.report(Section::Ambiguous, note);
        verdict.candidates = payments.iter().copied().take(MAX_CANDIDATES).collect();
    }

    fn attach_fees(&mut self) {
        let originals = self.lines(|kind| matches!(kind, Kind::Payment | Kind::Expected));
        for (index, line) in originals.chain(self.lines(|kind| kind == Kind::Reversal)) {
            self.transfers
                .entry(line.id.to_ascii_uppercase())
                .or_insert(index);
        }
        for (index, line) in self.lines(|kind| kind == Kind::Fee) {
            if let Some(parent) = self.parent_of(index) {
                let minor = line.amount.amount_minor;
                self.verdicts[parent].fee_minor += if line.incoming { -minor } else { minor };
            } else if [&line.id, &line.linked]
                .iter()
                .all(|id| self.payments.named(id).is_empty())
            {
                let note = "It is called a fee, but it names no payment.";
                self.verdicts[index].report(Section::Outside, note);
                continue;
            }
            self.verdicts[index].section = Some(Section::Fees);
        }
    }

    fn match_by_id(&mut self) {
        let all = &self.payments.all;
        // How many lines have had each id, counted at the first payment that goes by it.
        let mut claims = vec![0; all.len()];
        let mut in_doubt = Vec::new();
        for (index, line) in self.lines(Kind::is_transfer) {
            let mut named = self.payments.named(&line.id).to_vec();
            // A reversal may bear the id of the payment that it undoes.
            named.retain(|payment| {
                line.kind != Kind::Reversal || all[*payment].incoming == line.incoming
            });
            let Some(&first) = named.first() else {
                continue;
            };
            claims[first] += 1;
            if claims[first] > named.len()
                || named.iter().all(|payment| self.is_accounted_for[*payment])
            {
                self.verdicts[index].report(
                    Section::Outside,
                    "Another row already accounts for the call that this one names.",
                );
                continue;
            }
            // A failed attempt and its retry can share a reference.
            let mut likely = named.clone();
            likely.retain(|payment| {
                all[*payment].state.keeps_money() && all[*payment].has_amount_of(line, None)
            });
            match (&named[..], &likely[..]) {
                ([payment], _) | (_, [payment]) if !self.is_accounted_for[*payment] => {
                    self.tie(index, *payment, MatchedBy::Id);
                }
                _ => {
                    self.leave_ambiguous(index, &named, "Several calls have this id.");
                    in_doubt.extend(named.into_iter().filter(|_| claims[first] == 1));
                }
            }
        }
        for payment in in_doubt {
            self.is_accounted_for[payment] = true;
        }
    }

    fn match_by_amount(&mut self) -> Option<()> {
        // A person may have given up on a payment that did go through.
        let is_eligible = |payment: &SentPayment| {
            payment.state != State::Failed || payment.was_failed_by_a_person
        };
        let all = &self.payments.all;
        let lines = self.lines(Kind::is_transfer).map(|(index, _)| index);
        let lines: Vec<usize> = lines
            .filter(|index| self.verdicts[*index].is_open())
            .collect();
        let candidates: Vec<usize> = (0..all.len())
            .filter(|index| {
                !self.is_accounted_for[*index] && !all[*index].has_id && is_eligible(&all[*index])
            })
            .collect();
        for group in by_amount::groups(self.file, &lines, all, &candidates)? {
            let surplus = group.surplus(self.file, all);
            let Group {
                lines,
                payments,
                lacks_a_party,
            } = group;
            if let ([line], [payment], false) = (&lines[..], &payments[..], lacks_a_party) {
                self.tie(*line, *payment, MatchedBy::Amount);
                continue;
            }
            let note = match (lines.len(), payments.len()) {
                (1, 1) => {
                    "It fits a call by amount and time, but shows no number to compare.".to_owned()
                }
                (1, calls) => format!("It fits {calls} calls equally well."),
                (rows, 1) => format!("It is one of {rows} rows that fit a single call."),
                (rows, calls) => {
                    format!("It is one of {rows} rows that fit {calls} calls equally well.")
                }
            };
            for line in lines {
                self.leave_ambiguous(line, &payments, &note);
                if surplus.contains(&line) {
                    let note = format!("{note} So one had no call, and it could be any of them.");
                    self.verdicts[line].report(unexplained(&self.file.lines[line]), note);
                }
            }
            for payment in payments {
                self.is_accounted_for[payment] = true;
            }
        }
        Some(())
    }

    /// Ties the reversals that no call asked for to the payments that they undo.
    fn match_reversals(&mut self) {
        for (index, line) in self.lines(|kind| kind == Kind::Reversal) {
            if !self.verdicts[index].is_open() {
                continue;
            }
            let parent = self
                .parent_of(index)
                .map(|parent| self.verdicts[parent].clone());
            let tied = parent.as_ref().and_then(|parent| parent.payment);
            let original = match (tied, self.payments.named(&line.linked)) {
                (Some((original, _)), _) | (None, &[original]) => original,
                _ => {
                    if let Some(parent) =
                        parent.filter(|parent| parent.section == Some(Section::Ambiguous))
                    {
                        self.leave_ambiguous(
                            index,
                            &parent.candidates,
                            "It reverses an ambiguous row.",
                        );
                    }
                    continue;
                }
            };
            let payment = &self.payments.all[original];
            if payment.incoming == line.incoming || self.reversed.contains(&original) {
                continue;
            }
            let same_as_parent = self
                .parent_of(index)
                .is_some_and(|parent| self.file.lines[parent].amount == line.amount);
            let verdict = &mut self.verdicts[index];
            verdict.payment = Some((original, MatchedBy::Link));
            if !same_as_parent && !payment.has_amount_of(line, None) {
                verdict.report(
                    Section::Differing,
                    format!("It reverses a call for {}.", payment.amount),
                );
                continue;
            }
            self.reversed.insert(original);
            match payment.state {
                // Through Lango, giving back what was collected is a payment like any other.
                _ if !line.incoming => verdict.report(
                    Section::Outside,
                    "It gives back money that this call collected, and no call asked for that. \
                     If it is right, settle the call as reversed.",
                ),
                _ if payment.is_listed => {
                    verdict.report(Section::Differing, "It reverses one payment of a list.")
                }
                State::Pending | State::Unknown | State::Succeeded => {
                    verdict.propose(State::Reversed)
                }
                _ => verdict.section = Some(Section::Matched),
            }
        }
    }

    /// Only a row that names its call and says that it failed can give money back.
    fn match_failures(&mut self) {
        for (index, line) in self.lines(|kind| kind == Kind::Failed) {
            let &[named] = self.payments.named(&line.id) else {
                continue;
            };
            let payment = &self.payments.all[named];
            if self.is_accounted_for[named] || !payment.state.keeps_money() {
                continue;
            }
            self.tie(index, named, MatchedBy::Id);
            let is_same_money = line.amount.amount_minor == 0
                || (payment.incoming == line.incoming && payment.has_amount_of(line, None));
            let verdict = &mut self.verdicts[index];
            match payment.state {
                State::Pending | State::Unknown if is_same_money => verdict.propose(State::Failed),
                state => {
                    let note = format!(
                        "The row failed, and Lango has {} as {state}.",
                        payment.amount
                    );
                    verdict.report(Section::Differing, note);
                }
            }
        }
    }

    fn conclude(mut self) -> Matches {
        let (file, all) = (self.file, &self.payments.all);
        for (verdict, line) in self.verdicts.iter_mut().zip(&file.lines) {
            match verdict.payment {
                _ if verdict.section.is_some() => {}
                Some((index, _)) => compare(
                    verdict,
                    line,
                    &all[index],
                    self.reversed.contains(&index),
                    file,
                ),
                None => verdict.section = Some(unexplained(line)),
            }
        }
        let is_missing = |index: &usize| {
            let payment = &all[*index];
            !self.is_accounted_for[*index]
                && payment.state.keeps_money()
                && (file.from..file.to).contains(&payment.sent_at)
                && file.layout.lists(payment.incoming, payment.amount.currency)
        };
        let mut missing: Vec<usize> = (0..all.len()).filter(is_missing).collect();
        missing.sort_by_key(|index| (all[*index].sent_at, all[*index].call));
        Matches {
            verdicts: self.verdicts,
            missing,
        }
    }
}

/// The section of a line that has no call.
fn unexplained(line: &Line) -> Section {
    match line.kind {
        Kind::Expected => Section::Expected,
        Kind::Failed | Kind::Open => Section::NotCompleted,
        Kind::Payment | Kind::Reversal | Kind::Fee => Section::Outside,
    }
}

/// Decides a completed line that is tied to its payment.
fn compare(
    verdict: &mut Verdict,
    line: &Line,
    payment: &SentPayment,
    is_reversed_here: bool,
    file: &StatementFile,
) {
    if payment.incoming != line.incoming || !payment.has_amount_of(line, verdict.fee(line)) {
        let direction = if payment.incoming { "in" } else { "out" };
        return verdict.report(
            Section::Differing,
            format!("The call was for {} {direction}.", payment.amount),
        );
    }
    verdict.section = Some(Section::Matched);
    match payment.state {
        // The reversal's line has the proposal.
        _ if is_reversed_here => {}
        State::Failed if payment.is_listed => {
            verdict.report(
                Section::Differing,
                "Lango has the list that it is in as failed.",
            );
        }
        State::Pending | State::Unknown if payment.is_listed => {
            verdict.report(
                Section::Matched,
                "It is one of a list, which a person settles whole.",
            );
        }
        State::Pending | State::Unknown | State::Failed => verdict.propose(State::Succeeded),
        State::Reversed if payment.updated_at < file.to => {
            verdict.report(
                Section::Differing,
                "Lango has it as reversed, and the statement shows no reversal.",
            );
        }
        _ => {}
    }
}
