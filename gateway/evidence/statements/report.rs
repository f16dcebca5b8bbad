//! Turns the verdicts on a statement into the items of its report. Items are made a page at a time,
//! so that a large report is never in memory whole.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::balance::Point;
use super::layout::Column;
use super::matching::{Matches, reconcile};
use super::payments::Payments;
use super::reading::StatementFile;
use crate::base::clock::after;
use crate::ledger::statements::{Item, MatchedBy, PAGE_ITEMS, Section, Total};
use crate::model::money::{MAX_AMOUNT_MINOR, Money};

pub(super) struct Report {
    pub file: StatementFile,
    payments: Payments,
    matches: Matches,
    /// For each section that has items: the indices of its lines, gaps or payments.
    members: BTreeMap<Section, Vec<usize>>,
}

impl Report {
    /// `None` if too many lines and payments are alike to compare. This blocks its thread.
    pub fn new(file: StatementFile, payments: Payments) -> Option<Self> {
        let mut matches = reconcile(&file, &payments)?;
        let gaps = file
            .balances
            .as_ref()
            .map_or(0, |balances| balances.gaps.len());
        let mut members = BTreeMap::from([
            (Section::Gaps, Vec::from_iter(0..gaps)),
            (Section::Missing, std::mem::take(&mut matches.missing)),
        ]);
        for (index, verdict) in matches.verdicts.iter().enumerate() {
            members
                .entry(verdict.section.unwrap_or(Section::Outside))
                .or_default()
                .push(index);
        }
        members.retain(|_, members| !members.is_empty());
        Some(Self {
            file,
            payments,
            matches,
            members,
        })
    }

    pub fn pages(&self) -> Vec<(Section, usize)> {
        let sections = self.members.iter();
        sections
            .flat_map(|(section, members)| {
                (0..members.len().div_ceil(PAGE_ITEMS)).map(|page| (*section, page))
            })
            .collect()
    }

    pub fn page(&self, (section, page): (Section, usize)) -> Vec<Item> {
        let members = self.members.get(&section).into_iter().flatten();
        let item = |index: &usize| match section {
            Section::Gaps => self.gap(*index),
            Section::Missing => Some(self.missing(*index)),
            _ => Some(self.line(*index, section)),
        };
        members
            .skip(page * PAGE_ITEMS)
            .take(PAGE_ITEMS)
            .filter_map(item)
            .collect()
    }

    /// The total of the whole file, and of each section. Those of the sections that have rows add up
    /// to the file's.
    pub fn totals(&self) -> (Total, BTreeMap<Section, Total>) {
        let mut whole = Total {
            count: self.file.rows,
            ..Total::default()
        };
        let mut sections = BTreeMap::new();
        for (section, members) in &self.members {
            let mut total = Total {
                count: members.len(),
                ..Total::default()
            };
            for &index in members {
                match section {
                    Section::Gaps => self
                        .gap(index)
                        .into_iter()
                        .for_each(|gap| total.add(gap.amount, gap.incoming)),
                    Section::Missing => {
                        let payment = &self.payments.all[index];
                        total.add(payment.amount, payment.incoming);
                    }
                    _ => {
                        let line = &self.file.lines[index];
                        if line.kind.moved_money() {
                            total.add(line.amount, line.incoming);
                            whole.add(line.amount, line.incoming);
                        }
                    }
                }
            }
            sections.insert(*section, total);
        }
        (whole, sections)
    }

    fn line(&self, index: usize, section: Section) -> Item {
        let (line, verdict) = (&self.file.lines[index], &self.matches.verdicts[index]);
        let payment = verdict
            .payment
            .map(|(payment, _)| &self.payments.all[payment]);
        let matched_by = verdict.payment.map(|(_, by)| by);
        let fee = verdict.fee(line);
        let is_the_calls_own_row = matches!(section, Section::Matched | Section::Proposed)
            && line.kind.moved_money()
            && matched_by != Some(MatchedBy::Link);
        let lacks_details = payment.is_some_and(|payment| {
            let lacks_receipt = !payment.has_id && self.file.layout.has(Column::Receipt);
            !payment.is_listed && (lacks_receipt || (fee.is_some() && !payment.has_fee))
        });
        let own_words = |text: &str| {
            (matches!(section, Section::Outside | Section::Expected) && !text.is_empty())
                .then(|| text.to_owned())
        };
        Item {
            row: Some(line.row),
            id: Some(line.id.to_string()),
            fee,
            party: own_words(&line.party),
            details: own_words(&line.details),
            call: payment.map(|payment| payment.call),
            state: payment.map(|payment| payment.state),
            matched_by,
            settle_as: verdict.settle_as,
            adds_details: is_the_calls_own_row && lacks_details,
            candidates: (verdict.candidates.iter())
                .map(|payment| self.payments.all[*payment].call)
                .collect(),
            note: verdict.note.as_deref().map(str::to_owned),
            ..Item::new(line.at, line.amount, line.incoming)
        }
    }

    fn missing(&self, index: usize) -> Item {
        let payment = &self.payments.all[index];
        let is_late = self.file.to <= after(payment.sent_by, self.file.layout.within);
        Item {
            call: Some(payment.call),
            state: Some(payment.state),
            note: is_late.then(|| {
                "It was sent as the period ended, and may be on the next statement.".to_owned()
            }),
            ..Item::new(payment.sent_at, payment.amount, payment.incoming)
        }
    }

    fn gap(&self, index: usize) -> Option<Item> {
        let balances = self.file.balances.as_ref()?;
        let [end, start] = *balances.gaps.get(index)?;
        let money = |amount_minor| Money {
            amount_minor,
            ..balances.opening
        };
        let place = |point: Point, stated: &str, side: &str| match point.row {
            Some(row) => format!("{} {side} row {row}", money(point.balance_minor)),
            None => format!("{} at the {stated}", money(point.balance_minor)),
        };
        let change_minor = start.balance_minor - end.balance_minor;
        let at: Timestamp = start
            .at
            .min(self.file.to - jiff::SignedDuration::from_secs(1));
        Some(Item {
            row: start.row,
            note: Some(format!(
                "The balance is {}, and {}. A row is missing, repeated or altered.",
                place(end, "opening", "after"),
                place(start, "close", "before")
            )),
            ..Item::new(
                at,
                money(change_minor.abs().min(MAX_AMOUNT_MINOR)),
                change_minor > 0,
            )
        })
    }
}
