//! Money in escrow: counted once when it goes in, and given back only as far as it is shown to
//! return.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::escrow_polls::schedule_poll;
use crate::ledger::{Call, Ledger, StoreError, Stored, Tx};
use crate::model::audit;
use crate::model::money::Money;
use crate::model::payee::Payee;
use crate::model::state::State;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum EscrowStep {
    /// From the payer into escrow. This is the spend.
    Open,
    /// From escrow to the payee.
    Capture,
    /// From escrow back to the payer.
    Release,
    /// From the payee back to the payer. It was spent, and stays counted.
    Refund,
    Dispute,
    /// Ends a dispute, by any of the moves above.
    Resolve,
}

/// Kept on the call that opened the escrow.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Escrow {
    pub id: String,
    pub disputes: Vec<String>,
    /// The captures that went through the gateway, by call.
    pub(super) captures: BTreeMap<Uuid, i64>,
    pub captured_minor: i64,
    pub returned_minor: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_poll_at: Option<Timestamp>,
}

impl Escrow {
    /// Takes in a balance of an escrow that was opened for `amount`. Only what is neither held nor
    /// captured has returned, so nothing returns without `held`.
    pub(super) fn apply_balance(&mut self, amount: i64, held: Option<i64>, captured: i64) {
        // Keep the maximum: some servers subtract refunds from the captured figure, and that must
        // not free budget.
        let captured_here = self.captures.values().sum();
        self.captured_minor = self.captured_minor.max(captured).max(captured_here);
        let uncaptured = (amount - self.captured_minor).max(0);
        let returned = held.map_or(0, |held| uncaptured - held);
        // Answers can arrive out of order. A capture that is reported late is charged again.
        self.returned_minor = self.returned_minor.max(returned).min(uncaptured);
    }
}

/// Links a later step to its escrow, with the amount and payee that the step's arguments do not
/// state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EscrowLink {
    pub step: EscrowStep,
    /// The call that opened the escrow.
    pub call: Uuid,
    /// What the step states, or else all that it could move.
    pub amount: Money,
    pub payee: Payee,
    /// The upstream has changed since the opening, so there the id may name another escrow.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_new_endpoint: bool,
}

/// What an upstream's answer says about an escrow. Amounts are in minor units.
#[derive(Clone, Debug, Default)]
pub struct EscrowUpdate {
    pub id: Option<String>,
    pub dispute: Option<String>,
    pub held_and_captured: Option<(i64, i64)>,
}

pub(in crate::ledger) fn escrow_reference(upstream: &str, id: &str) -> String {
    format!("escrow {upstream} {id}")
}

pub(in crate::ledger) fn dispute_reference(upstream: &str, id: &str) -> String {
    format!("dispute {upstream} {id}")
}

impl Ledger {
    /// The call that opened the escrow which `step` names by `id`. Should a server use an id again,
    /// the newest.
    pub fn escrow_for(
        &self,
        tx: &mut dyn Tx,
        upstream: &str,
        step: EscrowStep,
        id: &str,
    ) -> Stored<Option<Call>> {
        let name = if step == EscrowStep::Resolve {
            dispute_reference(upstream, id)
        } else {
            escrow_reference(upstream, id)
        };
        Ok(tx.calls_by_reference(&name)?.into_iter().next())
    }

    /// Brings an escrow up to date with what was said in answer to one of its steps.
    pub(in crate::ledger) fn follow_escrow(
        &self,
        tx: &mut dyn Tx,
        step: &Call,
        update: EscrowUpdate,
        now: Timestamp,
    ) -> Stored<()> {
        let cause = json!({ "by_call": step.id() });
        let Some(link) = &step.intent.escrow else {
            let Some(id) = update
                .id
                .filter(|_| step.escrow.is_none() && step.state.keeps_money())
            else {
                return Ok(());
            };
            let escrow = Escrow {
                id,
                ..Escrow::default()
            };
            let opening = self.keep_escrow(tx, step, escrow, cause, now)?;
            return schedule_poll(tx, &opening, opening.next_poll(now));
        };
        let opening = tx.call(link.call)?.ok_or(StoreError::Missing {
            kind: "call",
            id: link.call,
        })?;
        let (Some(mut escrow), Some(payment)) = (opening.escrow.clone(), &opening.intent.payment)
        else {
            return Ok(());
        };
        if step.state != State::Succeeded {
            return Ok(());
        }
        escrow.disputes.extend(
            update
                .dispute
                .filter(|id| link.step == EscrowStep::Dispute && !escrow.disputes.contains(id)),
        );
        let stated = update
            .held_and_captured
            .filter(|_| update.id.as_ref() == Some(&escrow.id) && !link.has_new_endpoint);
        escrow.captures.extend(
            (link.step == EscrowStep::Capture).then(|| (step.id(), link.amount.amount_minor)),
        );
        let may_return_money = matches!(
            link.step,
            EscrowStep::Capture | EscrowStep::Release | EscrowStep::Resolve
        );
        let (held, captured) = stated.unzip();
        escrow.apply_balance(
            payment.amount.amount_minor,
            held.filter(|_| may_return_money),
            captured.unwrap_or(0),
        );
        let opening = self.keep_escrow(tx, &opening, escrow, cause, now)?;
        // If the answer left out what the step did to the balance, ask at once.
        let is_urgent = may_return_money && stated.is_none();
        let next_poll_at = opening
            .next_poll(now)
            .map(|at| if is_urgent { now } else { at });
        schedule_poll(tx, &opening, next_poll_at)
    }

    /// Stores an escrow if it has changed. `cause` is an object, for the audit record.
    pub(super) fn keep_escrow(
        &self,
        tx: &mut dyn Tx,
        opening: &Call,
        escrow: Escrow,
        mut cause: Value,
        now: Timestamp,
    ) -> Stored<Call> {
        if opening.escrow.as_ref() == Some(&escrow) {
            return Ok(opening.clone());
        }
        cause["captured_minor"] = escrow.captured_minor.into();
        cause["returned_minor"] = escrow.returned_minor.into();
        let next = Call {
            escrow: Some(escrow),
            ..opening.clone()
        };
        let event = next.event(audit::Kind::Escrow, now).with(cause);
        self.commit(tx, Some(opening), next, &event)
    }
}
