//! Matches the lines that no id ties to a payment: by amount, time and the other party's number.
//!
//! Lines and payments that fit each other, directly or through others, form a [`Group`]. Only a group
//! of one line and one payment is a match. Any other is left to a person, and if its payments
//! cannot account for all its lines, the surplus did not go through Lango.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashSet};
use std::time::Duration;

use super::payments::SentPayment;
use super::reading::{Kind, Line, StatementFile};

/// How far a provider's clock may be behind Lango's, with a time that was cut to its minute.
pub(super) const CLOCK_SKEW: Duration = Duration::from_secs(120);
/// A few seconds of work. Only thousands of equal amounts within minutes come near it.
const MAX_COMPARISONS: usize = 200_000_000;
const TAIL_BYTES: usize = 3;

/// The last bytes of a number, which masks leave visible.
type Tail = Option<[u8; TAIL_BYTES]>;

fn tail(number: &str) -> Tail {
    number.as_bytes().last_chunk().copied()
}

/// A phone or an account as a statement shows it.
enum Number {
    Whole(String),
    /// What is before and after the stars. How many digits they hide is not reliable.
    Masked(String, String),
}

impl Number {
    fn of(line: &Line, file: &StatementFile) -> Option<Self> {
        let text = match &file.layout.party_pattern {
            // A call that reverses a payment has that payment's receipt as its payee.
            _ if line.kind == Kind::Reversal => &*line.linked,
            Some(pattern) => pattern.0.captures(&line.party)?.get(1)?.as_str(),
            None => &*line.party,
        };
        let text = text
            .trim_start_matches('+')
            .replace(' ', "")
            .to_ascii_uppercase();
        match text.split_once('*').zip(text.rsplit_once('*')) {
            Some(((start, _), (_, end))) => {
                (end.len() >= 2).then(|| Self::Masked(start.to_owned(), end.to_owned()))
            }
            None => (!text.is_empty()).then_some(Self::Whole(text)),
        }
    }

    fn tail(&self) -> Tail {
        let (Self::Whole(end) | Self::Masked(_, end)) = self;
        tail(end)
    }

    fn fits(&self, payment: &SentPayment) -> bool {
        let (Self::Whole(start) | Self::Masked(start, _)) = self;
        let fits_from = |number: &str, start: &str| match self {
            Self::Whole(_) => number == start,
            Self::Masked(_, end) => number
                .strip_prefix(start)
                .is_some_and(|rest| rest.ends_with(end)),
        };
        // A phone may be shown as it is dialled at home. A country code has one to three digits.
        let mut national_numbers = (1..=3).filter_map(|digits| payment.number.get(digits..));
        fits_from(&payment.number, start)
            || (payment.is_phone
                && national_numbers.any(|number| fits_from(number, start.trim_start_matches('0'))))
    }
}

#[derive(Default)]
pub(super) struct Group {
    pub lines: Vec<usize>,
    pub payments: Vec<usize>,
    /// Some line shows no usable number, so only its amount and time fit.
    pub lacks_a_party: bool,
}

/// The first and last second in which the line's payment can have been sent.
fn sending_period_s(line: &Line, file: &StatementFile) -> (i64, i64) {
    let at_s = line.initiated_at.as_second();
    (
        at_s - file.layout.within.as_secs().cast_signed(),
        at_s + file.time_resolution.as_secs() + CLOCK_SKEW.as_secs().cast_signed(),
    )
}

impl Group {
    /// The lines that are left over when as many as possible are each given a payment of their own
    /// time. Their number is certain, though another choice would leave other lines.
    pub fn surplus(&self, file: &StatementFile, all: &[SentPayment]) -> HashSet<usize> {
        let is_expected = |line: &usize| file.lines[*line].kind == Kind::Expected;
        let (expected, others): (Vec<usize>, Vec<usize>) =
            self.lines.iter().copied().partition(is_expected);
        // Rows that are meant to bypass Lango are the first to be taken as surplus.
        let mut surplus = self.left_over(others, file, all);
        let in_all = self.left_over(self.lines.clone(), file, all).len();
        surplus.extend(
            expected
                .into_iter()
                .take(in_all.saturating_sub(surplus.len())),
        );
        surplus
    }

    /// In order of time, each line takes the fitting payment that would be the first to fit no later
    /// line. All lines have periods of one length, so no other choice leaves fewer.
    fn left_over(
        &self,
        mut lines: Vec<usize>,
        file: &StatementFile,
        all: &[SentPayment],
    ) -> HashSet<usize> {
        lines.sort_by_key(|line| file.lines[*line].initiated_at);
        let mut payments: Vec<_> = self.payments.iter().map(|payment| &all[*payment]).collect();
        payments.sort_by_key(|payment| payment.sent_at);
        let mut payments = payments.into_iter().peekable();
        let mut deadlines_s = BinaryHeap::new();
        lines.retain(|line| {
            let (earliest_s, latest_s) = sending_period_s(&file.lines[*line], file);
            while let Some(payment) =
                payments.next_if(|payment| payment.sent_at.as_second() <= latest_s)
            {
                deadlines_s.push(Reverse(payment.sent_by.as_second()));
            }
            let mut in_order = std::iter::from_fn(|| deadlines_s.pop());
            !in_order.any(|Reverse(deadline_s)| earliest_s <= deadline_s)
        });
        lines.into_iter().collect()
    }
}

/// Disjoint sets, with path halving.
struct Sets(Vec<usize>);

impl Sets {
    fn root(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }
}

/// Groups some of the file's lines with some of the payments, both given by index. A line that fits
/// no payment is in no group. `None` if there is too much to compare.
pub(super) fn groups(
    file: &StatementFile,
    lines: &[usize],
    payments: &[SentPayment],
    candidates: &[usize],
) -> Option<Vec<Group>> {
    // Each payment is listed under its number's tail, and under none for lines that show less.
    let mut index = Vec::new();
    let mut longest_sending_s = 0;
    for &candidate in candidates {
        let payment = &payments[candidate];
        longest_sending_s =
            longest_sending_s.max(payment.sent_by.as_second() - payment.sent_at.as_second());
        for minor in [payment.amount.amount_minor, payment.net_minor] {
            for tail in [tail(&payment.number), None] {
                let entry = (
                    (payment.incoming, minor, tail, payment.sent_at.as_second()),
                    candidate,
                );
                index.push(entry);
            }
            if payment.net_minor == payment.amount.amount_minor {
                break;
            }
        }
    }
    index.sort_unstable();

    let mut sets = Sets((0..payments.len()).collect());
    let mut fits_a_line = vec![false; payments.len()];
    let (mut fitted, mut comparisons) = (Vec::new(), 0);
    for &line_index in lines {
        let line = &file.lines[line_index];
        let number = Number::of(line, file);
        let (earliest_s, latest_s) = sending_period_s(line, file);
        let tail = number.as_ref().and_then(Number::tail);
        let position = |second| {
            let bound = (line.incoming, line.amount.amount_minor, tail, second);
            index.partition_point(|(key, _)| *key < bound)
        };
        let near = &index[position(earliest_s - longest_sending_s)..position(latest_s + 1)];
        comparisons += near.len();
        if comparisons > MAX_COMPARISONS {
            return None;
        }
        let mut first = None;
        for &(_, candidate) in near {
            let payment = &payments[candidate];
            if payment.amount.currency == line.amount.currency
                && earliest_s <= payment.sent_by.as_second()
                && match &number {
                    Some(number) => number.fits(payment),
                    // A call that asks for a reversal has a receipt as its payee, and never a phone.
                    None => line.kind != Kind::Reversal || !payment.is_phone,
                }
            {
                fits_a_line[candidate] = true;
                let (root, other) = (
                    sets.root(*first.get_or_insert(candidate)),
                    sets.root(candidate),
                );
                sets.0[other] = root;
            }
        }
        fitted.extend(first.map(|first| (line_index, first, number.is_none())));
    }

    let mut groups = BTreeMap::<usize, Group>::new();
    for (line, payment, lacks_a_party) in fitted {
        let group = groups.entry(sets.root(payment)).or_default();
        group.lines.push(line);
        group.lacks_a_party |= lacks_a_party;
    }
    for &candidate in candidates
        .iter()
        .filter(|candidate| fits_a_line[**candidate])
    {
        groups
            .entry(sets.root(candidate))
            .or_default()
            .payments
            .push(candidate);
    }
    Some(groups.into_values().collect())
}
