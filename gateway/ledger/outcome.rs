//! How a dispatched call ends: by the upstream's answer, or by a person's word.

use jiff::Timestamp;
use rmcp::model::CallToolResult;
use serde_json::json;
use uuid::Uuid;

use super::holds::wrong_state;
use super::{Call, Ledger, Ruling, Settlement, StoreError, Stored, Tx, ruled};
use crate::audit;
use crate::auth::Identity;
use crate::reason::{Code, Reason};
use crate::state::State;

#[derive(Clone, Debug)]
pub enum Outcome {
    /// Provably, no byte of the call left the gateway.
    NotSent(Reason),
    /// `state` is `Succeeded`, `Pending`, `Failed` or `Unknown`.
    Sent { state: State, reasons: Vec<Reason>, result: Option<Box<CallToolResult>>, reference: Option<String> },
}

impl Outcome {
    pub fn unknown(message: impl Into<String>) -> Self {
        let reasons = vec![Code::OutcomeUnknown.because(message)];
        Self::Sent { state: State::Unknown, reasons, result: None, reference: None }
    }
}

impl Ledger {
    /// Records what became of a dispatch. It may arrive late: after the call was given up as
    /// unknown, or after a person settled it.
    pub fn record(&self, tx: &mut dyn Tx, id: Uuid, outcome: Outcome, now: Timestamp) -> Stored<Call> {
        let call = tx.call(id)?.ok_or_else(|| StoreError(format!("call {id} is missing")))?;
        let reported = match &outcome {
            Outcome::NotSent(_) => State::Failed,
            Outcome::Sent { state, .. } => *state,
        };
        let is_news = match call.state {
            State::Dispatched | State::Unknown => true,
            // Money that was given back on a person's word turns out to have left: charge it again.
            State::Failed => call.settlement.is_some() && matches!(reported, State::Succeeded | State::Pending),
            _ => false,
        };
        if !is_news {
            tx.audit(&call.event(audit::Kind::Outcome, now).with(json!({ "late": true, "reported": reported })))?;
            return Ok(call);
        }

        let next = match outcome {
            Outcome::NotSent(reason) => {
                let waits = call.state == State::Dispatched && call.hold.is_some();
                let state = if waits { State::Queued } else { State::Failed };
                Call { sent: false, ..call.moved_to(state, vec![reason], now) }
            }
            Outcome::Sent { state, reasons, result, reference } => {
                let result = result.map(|result| *result);
                Call { result, reference, settlement: None, ..call.moved_to(state, reasons, now) }
            }
        };
        let mut event = next.event(audit::Kind::Outcome, now);
        if call.state != State::Dispatched {
            event = event.with(json!({ "late": true, "was": call.state }));
        }
        if let Some(reference) = &next.reference {
            event = event.with_personal(json!({ "reference": reference }));
        }
        self.commit(tx, Some(&call), next, &event)
    }

    /// A person who has checked with the provider says how a pending or unknown call ended.
    pub fn settle(
        &self,
        tx: &mut dyn Tx,
        id: Uuid,
        succeeded: bool,
        person: &Identity,
        note: &str,
        now: Timestamp,
    ) -> Ruling<Call> {
        let call = ruled!(self.existing(tx, id, now)?);
        if !matches!(call.state, State::Pending | State::Unknown) {
            return Ok(Err(wrong_state(&call, "settled")));
        }
        if person == call.intent.agent() {
            return Ok(Err(Code::SelfApproval.because("The requester cannot settle its own call. Ask someone else.")));
        }
        let state = if succeeded { State::Succeeded } else { State::Failed };
        let reason = Code::Settled.because(format!("A person checked with the provider: this call {state}."));
        let settlement = Settlement { by: person.clone(), at: now, note: note.to_owned(), was: call.state };
        let settled = Call { settlement: Some(settlement), ..call.moved_to(state, vec![reason], now) };
        let event = settled.event(audit::Kind::Settled, now).by(person).with_personal(json!({ "note": note }));
        self.commit(tx, Some(&call), settled, &event).map(Ok)
    }
}
