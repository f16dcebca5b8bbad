//! A second step, such as an OTP, which completes a payment that an earlier call began.
//!
//! The first call holds the money, and stays `pending`. The second counts none, so it may go only
//! while the first is pending: once that has failed, its money is no longer reserved.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Call, Intent, Ledger, ProviderReport, Source, Stored, Tx};
use crate::model::payment::{Figures, Payment};
use crate::model::provider_details::ReportedDetails;
use crate::model::reason::{Code, Reason};
use crate::model::state::State;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FirstStep {
    pub call: Uuid,
    pub payment: Payment,
}

impl Ledger {
    /// The payment of the call `id`, if a second step can complete it now.
    pub fn first_step(
        &self,
        tx: &mut dyn Tx,
        id: Uuid,
        now: Timestamp,
    ) -> Stored<Result<FirstStep, Reason>> {
        let first = super::or_refuse!(self.existing(tx, id, now)?);
        Ok(match &first.intent.payment {
            Some(payment) if first.state == State::Pending => Ok(FirstStep {
                call: id,
                payment: payment.clone(),
            }),
            _ => Err(Code::UnknownReference.because(format!(
                "This would complete call {id}, which is {} and so awaits no second step.",
                first.state
            ))),
        })
    }

    pub(super) fn objection_to_second_step(
        &self,
        tx: &mut dyn Tx,
        intent: &Intent,
        now: Timestamp,
    ) -> Stored<Option<Reason>> {
        match &intent.completes {
            Some(first) => Ok(self.first_step(tx, first.call, now)?.err()),
            None => Ok(None),
        }
    }

    /// The success of a second step is that of its payment, even of one that was called failed
    /// meanwhile. A failure, such as a wrong code, leaves the payment pending.
    pub(super) fn complete_first_step(
        &self,
        tx: &mut dyn Tx,
        second: &Call,
        now: Timestamp,
    ) -> Stored<()> {
        let Some(link) = &second.intent.completes else {
            return Ok(());
        };
        let is_the_providers_word = (second.settlement.as_ref())
            .is_none_or(|settlement| settlement.source != Source::Person);
        if second.state != State::Succeeded || !is_the_providers_word {
            return Ok(());
        }
        let report = ProviderReport {
            source: Source::Status,
            state: State::Succeeded,
            figures: Figures::default(),
            details: ReportedDetails::default(),
            is_proof: true,
            evidence: format!("its second step, call {}, succeeded", second.id()),
        };
        match tx.call(link.call)? {
            Some(first) => self.report(tx, first, &report, now).map(drop),
            None => Ok(()),
        }
    }
}
