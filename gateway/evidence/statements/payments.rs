//! The ledger's side of a reconciliation: what matching needs of each payment, and no more, since a
//! month's payments are in memory together.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use uuid::Uuid;

use super::layout::Column;
use super::reading::{Line, StatementFile};
use crate::base::clock::after;
use crate::ledger::{Call, Source};
use crate::model::money::{Money, Unit};
use crate::model::payment::{Direction, Figures};
use crate::model::state::State;

pub(super) struct SentPayment {
    pub call: Uuid,
    pub state: State,
    pub updated_at: Timestamp,
    pub sent_at: Timestamp,
    /// The latest that it can have been sent. That is later than `sent_at` only for a hold that was
    /// waiting in a restored copy of the store.
    pub sent_by: Timestamp,
    pub amount: Money,
    /// Without the fees that the call included.
    pub net_minor: i64,
    /// What counts as spent, which is less for an escrow that returned some.
    pub standing_minor: i64,
    pub incoming: bool,
    /// The digits of the other party's phone, or its account without kind or subaccount.
    pub number: Box<str>,
    pub is_phone: bool,
    /// It has the kind of id that the statement has. So a row under any other id is not its row.
    pub has_id: bool,
    pub has_fee: bool,
    /// It is one of a list, which is settled only whole.
    pub is_listed: bool,
    pub was_failed_by_a_person: bool,
}

impl SentPayment {
    /// Whether the line is for this much money, in whichever direction.
    pub fn has_amount_of(&self, line: &Line, fee: Option<Money>) -> bool {
        let own = [
            self.amount.amount_minor,
            self.net_minor,
            self.standing_minor,
        ];
        if line.amount.currency == self.amount.currency && own.contains(&line.amount.amount_minor) {
            return true;
        }
        let figures = Figures {
            price: Some((line.requested_minor.to_string(), Unit::Minor)),
            ..Figures::of(line.amount)
        };
        self.incoming && figures.is_price_and_fee(self.amount, fee)
    }
}

#[derive(Default)]
pub(super) struct Payments {
    pub all: Vec<SentPayment>,
    /// For each id in the file, in capitals: the payments that go by it.
    by_id: HashMap<Box<str>, Vec<usize>>,
    calls: HashSet<Uuid>,
}

impl Payments {
    pub fn for_file(file: &StatementFile) -> Self {
        let ids = file.lines.iter().flat_map(|line| [&line.id, &line.linked]);
        let ids = ids.filter(|id| !id.is_empty());
        Self {
            by_id: ids
                .map(|id| (id.to_ascii_uppercase().into(), Vec::new()))
                .collect(),
            ..Self::default()
        }
    }

    pub fn named(&self, id: &str) -> &[usize] {
        let found = self.by_id.get(id.to_ascii_uppercase().as_str());
        found.map_or(&[], Vec::as_slice)
    }

    /// Adds a call's payments, if the file names it or could list it.
    pub fn add(&mut self, call: &Call, file: &StatementFile) {
        let intent = &call.intent;
        if !call.sent || intent.payment.is_none() || !self.calls.insert(call.id()) {
            return;
        }
        let is_listed = intent.items.len() > 1;
        let by_a_person =
            (call.settlement.as_ref()).filter(|settlement| settlement.source == Source::Person);
        // A person who settles an ambiguous call can give its receipt as their evidence.
        let evidence = by_a_person.and_then(|settlement| settlement.evidence.as_ref());
        let (receipt, reference) = (call.provider.receipt.as_ref(), call.exact_reference());
        let ids = [receipt, reference, intent.upstream_key.as_ref(), evidence];
        let (index, mut is_named) = (self.all.len(), false);
        for id in ids.into_iter().flatten().filter(|_| !is_listed) {
            if let Some(named) = self.by_id.get_mut(id.trim().to_ascii_uppercase().as_str()) {
                is_named = true;
                if named.last() != Some(&index) {
                    named.push(index);
                }
            }
        }
        let sent_by = match (call.may_be_sent_by, &call.hold) {
            (Some(at), _) => at,
            // Format 1 did not keep that time.
            (None, Some(hold)) if !hold.is_approved() => hold.expires_at.min(call.updated_at),
            _ => call.counted_at,
        };
        if !is_named && after(sent_by, file.layout.within) < file.from - file.time_resolution {
            return;
        }
        let own_id = if file.layout.has(Column::Receipt) {
            receipt
        } else {
            reference
        };
        for payment in intent.payments() {
            let account = payment.payee.account_only();
            let number = account
                .split_once(':')
                .map_or(account, |(_, number)| number);
            self.all.push(SentPayment {
                call: call.id(),
                state: call.state,
                updated_at: call.updated_at,
                sent_at: call.counted_at,
                sent_by,
                amount: payment.amount,
                net_minor: payment.without_fees().amount_minor,
                standing_minor: if is_listed {
                    payment.amount.amount_minor
                } else {
                    call.standing_minor()
                },
                incoming: payment.direction == Direction::In,
                number: number.trim_start_matches('+').to_ascii_uppercase().into(),
                is_phone: account.starts_with('+'),
                has_id: own_id.is_some() && !is_listed,
                has_fee: call.provider.fee.is_some(),
                is_listed,
                was_failed_by_a_person: call.state == State::Failed && by_a_person.is_some(),
            });
        }
    }
}
