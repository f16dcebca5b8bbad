//! Records the outcome of a dispatch, on time or late.
//!
//! An outcome is late when its call is no longer `dispatched`. That happens when the upstream
//! answers after its timeout, or when a node was paused past its lease and another node marked the
//! call unknown. By then a callback, a status tool or a person may have settled the call. A late
//! outcome is always audited, and changes the call's state in two cases only:
//!
//! - The call is `unknown`, and no callback has disputed it. The outcome is the first evidence.
//! - The call was settled as `failed`, but the outcome shows that the money left. It is charged
//!   again, even past a budget, since the ledger must count what was spent. An acceptance
//!   (`pending`) overrides a person, but not the provider's own proof of failure, which is newer.
//!
//! A late outcome never gives back money that a settlement kept. One that agrees with a person's
//! settlement confirms it, so that it can no longer be corrected.

use std::sync::Arc;

use jiff::Timestamp;
use rmcp::model::CallToolResult;
use serde_json::json;
use uuid::Uuid;

use super::status_checks::Check;
use crate::ledger::{Call, EscrowUpdate, Ledger, StoreError, Stored, Substate, Tx};
use crate::model::audit;
use crate::model::provider_details::ReportedDetails;
use crate::model::reason::{Code, Reason};
use crate::model::state::State;

#[derive(Clone, Debug)]
pub enum Outcome {
    /// Provably, no byte of the call left the gateway.
    NotSent(Reason),
    /// `state` is `Succeeded`, `Pending`, `Failed` or `Unknown`.
    Sent {
        state: State,
        reasons: Vec<Reason>,
        reply: Box<Reply>,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub result: Option<Arc<CallToolResult>>,
    pub reference: Option<String>,
    pub unredacted_reference: Option<String>,
    pub details: ReportedDetails,
    pub has_status_tool: bool,
    pub escrow: EscrowUpdate,
    pub substate: Option<Substate>,
    /// There is no answer yet, and one is listened for until then.
    pub awaited_until: Option<Timestamp>,
}

impl Outcome {
    /// The upstream's time is up, but its answer is listened for until `awaited_until`.
    pub fn overdue(awaited_until: Timestamp) -> Self {
        let reasons = vec![Code::OutcomeUnknown.because("The upstream did not answer in time.")];
        let reply = Box::new(Reply {
            awaited_until: Some(awaited_until),
            ..Reply::default()
        });
        Self::Sent {
            state: State::Unknown,
            reasons,
            reply,
        }
    }

    pub fn state(&self) -> State {
        match self {
            Self::NotSent(_) => State::Failed,
            Self::Sent { state, .. } => *state,
        }
    }
}

impl Ledger {
    /// Records a dispatch's outcome. The module's comment has the rules for a late one.
    pub fn record(
        &self,
        tx: &mut dyn Tx,
        id: Uuid,
        outcome: Outcome,
        now: Timestamp,
    ) -> Stored<Call> {
        let call = tx
            .call(id)?
            .ok_or(StoreError::Missing { kind: "call", id })?;
        // The ledger may have gone back to before this call's approval.
        let call = self.mark_unknown_if_rolled_back(tx, call, now)?;
        let reported = outcome.state();
        let changes_state = match call.state {
            State::Dispatched => true,
            // A disputed call waits for a person.
            State::Unknown => {
                !call.is(Substate::StatusMismatch) && !call.is(Substate::ReportedUnpaid)
            }
            // The budget was given back, but the money did leave.
            State::Failed => {
                (reported == State::Succeeded && call.settlement.is_some())
                    || (reported == State::Pending && call.rests_on_a_person())
            }
            _ => false,
        };
        if !changes_state {
            return self.record_without_state_change(tx, &call, outcome, now);
        }

        let mut update = EscrowUpdate::default();
        let next = match outcome {
            Outcome::NotSent(reason) => {
                let waits = call.state == State::Dispatched
                    && (call.hold.is_some() || call.deferral.is_some());
                let state = if waits { State::Queued } else { State::Failed };
                Call {
                    sent: false,
                    ..call.moved_to(state, vec![reason], now)
                }
            }
            // An approved, paid write was sent without a signature, to fetch a challenge.
            Outcome::Sent { reasons, reply, .. }
                if call.state == State::Dispatched
                    && call.intent.x402.is_some()
                    && reply.substate == Some(Substate::PaymentRequired) =>
            {
                Call {
                    sent: false,
                    result: reply.result,
                    ..call.moved_to(State::Queued, reasons, now)
                }
            }
            Outcome::Sent {
                state,
                reasons,
                reply,
            } => {
                let Reply {
                    result,
                    reference,
                    unredacted_reference,
                    details,
                    has_status_tool,
                    escrow,
                    substate,
                    awaited_until,
                } = *reply;
                let check =
                    (has_status_tool && !state.is_reported_end()).then(|| Check::first(now));
                update = escrow;
                let mut next = Call {
                    // A late challenge ends a paid call for good, so that its nonces stay its own.
                    substate: substate.filter(|_| call.intent.x402.is_none()),
                    result,
                    reference,
                    unredacted_reference,
                    has_status_tool,
                    check,
                    settlement: None,
                    answer_awaited_until: awaited_until,
                    ..call.moved_to(state, reasons, now)
                };
                next.add_details(&details);
                next
            }
        };
        let mut event = next.event(audit::Kind::Outcome, now);
        if call.state != State::Dispatched {
            event = event.with(json!({ "late": true, "was": call.state }));
        }
        if let Some(reference) = &next.reference {
            event = event.with_personal(json!({ "reference": reference }));
        }
        let next = self.commit(tx, Some(&call), next, &event)?;
        self.follow_escrow(tx, &next, update, now)?;
        Ok(next)
    }

    /// Keeps what the settlement lacked: callbacks find a call by its reference, and the later
    /// steps of an escrow by the escrow's id.
    fn record_without_state_change(
        &self,
        tx: &mut dyn Tx,
        call: &Call,
        outcome: Outcome,
        now: Timestamp,
    ) -> Stored<Call> {
        let reported = outcome.state();
        let mut next = call.clone().confirmed_if(reported);
        if reported != State::Unknown {
            next.answer_awaited_until = None;
        }
        let mut update = None;
        if let Outcome::Sent { reply, .. } = outcome {
            if next.reference.is_none() {
                next.reference = reply.reference;
                next.unredacted_reference = reply.unredacted_reference;
            }
            next.add_details(&reply.details);
            update = reported.keeps_money().then_some(reply.escrow);
        }
        let event = next
            .event(audit::Kind::Outcome, now)
            .with(json!({ "late": true, "reported": reported }));
        let event = event.with_personal(json!({ "reference": next.reference }));
        let next = self.commit(tx, Some(call), next, &event)?;
        if let Some(update) = update {
            self.follow_escrow(tx, &next, update, now)?;
        }
        Ok(next)
    }
}
