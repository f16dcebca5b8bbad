//! Applies one row of a provider's statement to its call, once a person has confirmed it.

use jiff::Timestamp;
use uuid::Uuid;

use super::ManualSettlement;
use crate::ledger::permissions::not_in_team;
use crate::ledger::statements::{Item, Statement};
use crate::ledger::{CommandResult, Ledger, Substate, Tx, or_refuse};
use crate::model::payment::Figures;
use crate::model::proof::Proven;
use crate::model::provider_details::ReportedDetails;
use crate::model::reason::Code;
use crate::model::state::State;

impl Ledger {
    /// Settles the call as the row proposes, and gives it the receipt and the fee that it lacks.
    /// Returns whether the call's state changed. Doing it again changes nothing.
    pub fn confirm_row(
        &self,
        tx: &mut dyn Tx,
        id: Uuid,
        (statement, item): (&Statement, &Item),
        by: &Proven,
        now: Timestamp,
    ) -> CommandResult<bool> {
        let mut call = or_refuse!(self.existing(tx, id, now)?);
        if !(self.permissions_of(tx, &by.person, now)?).is_in_team_of(&call.intent) {
            return Ok(Err(not_in_team()));
        }
        let ending = item.settle_as.filter(|ending| *ending != call.state);
        if let Some(state) = ending {
            let is_open = |state| matches!(state, State::Pending | State::Unknown);
            if !item
                .state
                .is_some_and(|was| was == call.state || (is_open(was) && is_open(call.state)))
            {
                return Ok(Err(Code::CallChanged.because(format!(
                    "This call has become {} since the import. Import the file again.",
                    call.state
                ))));
            }
            let settled_at = call.settlement.as_ref().map(|settlement| settlement.at);
            let disputed_at = call.is(Substate::StatusMismatch).then_some(call.updated_at);
            if settled_at.max(disputed_at) > Some(statement.imported_at) {
                return Ok(Err(Code::CallChanged.because(
                    "This call has been settled or disputed since the import. Look at it, and settle it by hand.",
                )));
            }
            let (row, row_id) = (
                item.row.unwrap_or_default(),
                item.id.as_deref().unwrap_or_default(),
            );
            let manual = ManualSettlement {
                state,
                paid: None,
                by: by.person.clone(),
                proof: Some(by.proof),
                note: "Confirmed from the provider's statement.".to_owned(),
                evidence: Some(format!(
                    "{row_id}, row {row} of the file with SHA-256 {}",
                    statement.sha256
                )),
                answer_may_come: false,
            };
            // A statement is the provider's last word. So it can show that money left even where
            // the provider had reported a failure, which a person alone cannot correct.
            let mut endings = call.settleable_as();
            endings.extend((call.state == State::Failed).then_some(State::Succeeded));
            call = or_refuse!(self.settle_within(tx, call, &endings, manual, now)?);
        }
        if item.adds_details {
            let details = ReportedDetails {
                receipt: item.id.clone().filter(|_| statement.has_receipts),
                fee: item.fee.map(Figures::of),
                ..ReportedDetails::default()
            };
            self.keep_details(tx, call, &details)?;
        }
        Ok(Ok(ending.is_some()))
    }
}
