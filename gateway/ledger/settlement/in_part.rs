//! Settling in part: a person says how much of a payment its payee took, and the rest returns.
//!
//! The figure is kept in the call's [`Settlement`](super::Settlement), apart from what an upstream
//! has shown of an escrow. So the two are never added up, a person can correct their own figure,
//! and any later change of state counts the call afresh.

use crate::ledger::Call;
use crate::model::money::Money;
use crate::model::reason::{Code, Reason};
use crate::model::state::State;

impl Call {
    /// Whether its payee may have taken less than its amount.
    pub fn can_be_settled_in_part(&self) -> bool {
        let is_maximum = self.intent.x402.iter().any(|terms| terms.is_maximum);
        (is_maximum || self.escrow.is_some())
            && matches!(
                self.state,
                State::Pending | State::Unknown | State::Succeeded
            )
    }

    pub(in crate::ledger) fn is_settled_in_part(&self) -> bool {
        self.paid_in_part().is_some()
    }

    fn paid_in_part(&self) -> Option<Money> {
        self.settlement.as_ref()?.paid
    }

    /// How much of `amount_minor`, which it was made for, has not come back. What an upstream shows
    /// to be captured counts whatever a person said.
    pub(in crate::ledger) fn less_returns(&self, amount_minor: i64) -> i64 {
        let (least, most) = self.bounds_of_paid(amount_minor);
        let paid = self.paid_in_part();
        paid.map_or(most, |paid| paid.amount_minor.max(least).min(most))
    }

    fn bounds_of_paid(&self, amount_minor: i64) -> (i64, i64) {
        self.escrow.as_ref().map_or((0, amount_minor), |escrow| {
            (escrow.captured_minor, amount_minor - escrow.returned_minor)
        })
    }

    pub(super) fn check_paid(&self, ending: State, paid: Money) -> Result<(), Reason> {
        let amount = self.intent.amount();
        let Some(amount) = amount.filter(|_| self.can_be_settled_in_part()) else {
            return Err(Code::WrongState.because(
                "Only an escrow or an `upto` payment can be settled in part, and only while it counts as spent.",
            ));
        };
        if ending != State::Succeeded {
            return Err(Code::InvalidRequest
                .because("A call that was paid in part is settled as succeeded."));
        }
        if self.paid_in_part() == Some(paid) {
            return Err(Code::WrongState.because(format!("It is already settled at {paid}.")));
        }
        let (least, most) = self.bounds_of_paid(amount.amount_minor);
        if paid.currency == amount.currency && (least..=most).contains(&paid.amount_minor) {
            return Ok(());
        }
        let [least, most] = [least, most].map(|amount_minor| Money {
            amount_minor,
            ..amount
        });
        Err(Code::InvalidAmount.because(format!(
            "By what the upstream has shown, the payee took from {least} to {most}."
        )))
    }
}
