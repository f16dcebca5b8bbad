//! Money in escrow: counted once when it goes in, and given back only as far as it is shown to
//! return.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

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
    captures: BTreeMap<Uuid, i64>,
    pub captured_minor: i64,
    pub returned_minor: i64,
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
        let Some(link) = &step.intent.escrow else {
            let Some(id) = update
                .id
                .filter(|_| step.escrow.is_none() && step.state.keeps_money())
            else {
                return Ok(());
            };
            return self.keep_escrow(
                tx,
                step,
                Escrow {
                    id,
                    ..Escrow::default()
                },
                step,
                now,
            );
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
            .filter(|_| update.id.as_ref() == Some(&escrow.id));
        escrow.captures.extend(
            (link.step == EscrowStep::Capture).then(|| (step.id(), link.amount.amount_minor)),
        );
        // Keep the maximum: some servers subtract refunds from the captured figure, and that must
        // not free budget.
        let captured_here = escrow.captures.values().sum();
        escrow.captured_minor = escrow
            .captured_minor
            .max(stated.map_or(0, |(_, it)| it))
            .max(captured_here);
        if let (Some((held, _)), EscrowStep::Capture | EscrowStep::Release | EscrowStep::Resolve) =
            (stated, link.step)
        {
            let returned = payment.amount.amount_minor - held - escrow.captured_minor;
            escrow.returned_minor = escrow.returned_minor.max(returned);
        }
        // Answers can arrive out of order. A capture that is reported late is charged again.
        let uncaptured = (payment.amount.amount_minor - escrow.captured_minor).max(0);
        escrow.returned_minor = escrow.returned_minor.min(uncaptured);
        self.keep_escrow(tx, &opening, escrow, step, now)
    }

    fn keep_escrow(
        &self,
        tx: &mut dyn Tx,
        opening: &Call,
        escrow: Escrow,
        step: &Call,
        now: Timestamp,
    ) -> Stored<()> {
        if opening.escrow.as_ref() == Some(&escrow) {
            return Ok(());
        }
        let detail = json!({
            "by_call": step.id(),
            "captured_minor": escrow.captured_minor,
            "returned_minor": escrow.returned_minor,
        });
        let next = Call {
            escrow: Some(escrow),
            ..opening.clone()
        };
        let event = next.event(audit::Kind::Escrow, now).with(detail);
        self.commit(tx, Some(opening), next, &event).map(drop)
    }
}
