//! Releases the rows of an approved batch as queued calls, and lends them its votes when they are
//! sent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use uuid::Uuid;

use super::checking::key_is_taken;
use super::{Batch, Row, row_id};
use crate::base::clock::after;
use crate::ledger::admission::listed;
use crate::ledger::{Call, Facts, Hold, Intent, Ledger, Plan, Refusal, Stored, Tx, freeze_on};
use crate::model::audit::Kind;
use crate::model::reason::Code;
use crate::model::state::State;

const RELEASE_EVERY: Duration = Duration::from_secs(1);

impl Ledger {
    /// Releases the next rows and returns them, at most once a second, so that at most `pace` are queued or in
    /// flight. Completes the batch once every row has been sent or stopped.
    pub fn release_rows(
        &self,
        tx: &mut dyn Tx,
        id: Uuid,
        pace: usize,
        now: Timestamp,
    ) -> Stored<Vec<Call>> {
        let call = self.call(tx, id, now)?;
        let Some(call) = call.filter(|call| call.state == State::Queued) else {
            return Ok(Vec::new());
        };
        let Some(mut batch) = call.batch().cloned() else {
            return Ok(Vec::new());
        };
        for number in std::mem::take(&mut batch.sending) {
            let row = self.call(tx, row_id(id, number), now)?;
            if row.is_some_and(|row| row.state.is_waiting() || row.state == State::Dispatched) {
                batch.sending.push(number);
            }
        }
        // Every row is for more than nothing, so none is left once nothing is reserved.
        if batch.reserved_minor == 0 && batch.sending.is_empty() {
            let completed = (call.without(batch, &[])).moved_to(State::Completed, Vec::new(), now);
            let event = completed.event(Kind::Outcome, now);
            return self
                .commit(tx, Some(&call), completed, &event)
                .map(|_| Vec::new());
        }
        let is_early =
            batch.next_release_at.is_some_and(|at| now < at) || call.deferred_until(now).is_some();
        if is_early || freeze_on(tx, &call.intent)?.is_some() {
            return Ok(Vec::new());
        }
        let room = pace.saturating_sub(batch.sending.len());
        let rows = call.unreleased_rows(tx, 0, room)?;
        let Some(last) = rows.last() else {
            return Ok(Vec::new());
        };
        let mut counted_from =
            (batch.next_release_at).map_or(call.created_at, |at| at - RELEASE_EVERY);
        batch.released = last.number;
        batch.sending.extend(rows.iter().map(|row| row.number));
        batch.next_release_at = Some(after(now, RELEASE_EVERY));
        let mut next = call.without(batch, &rows);
        next.updated_at = now;
        if let Some(deferral) = next.deferral {
            counted_from = counted_from.max(deferral.until);
            next.reasons.clear();
        }
        if let Some(hold) = &mut next.hold {
            // The hold's lifetime starts again at each release. So a batch does not expire half paid
            // for being long, or approved at the last minute.
            let lifetime = hold.expires_at.duration_since(counted_from);
            hold.expires_at = after(now, lifetime.unsigned_abs());
        }
        self.write(tx, Some(&call), &next)?;
        rows.iter()
            .map(|row| self.release(tx, &next, row, now))
            .collect()
    }

    /// The row counts in the batch's budget windows, so no balance that the batch reserved changes.
    fn release(&self, tx: &mut dyn Tx, batch: &Call, row: &Row, now: Timestamp) -> Stored<Call> {
        let mut queued = row.as_call(batch);
        let refusal = if queued.drop_key_if_taken(tx)? {
            Some(key_is_taken().into())
        } else {
            // The batch reserved a total, and nothing for any one payee.
            self.keep_meters(tx)?;
            self.payee_shortfall(tx, &queued.intent.entries(now), &mut BTreeMap::new())?
                .map(Refusal::from)
        };
        listed::add_references(tx, &queued.intent)?;
        let detail = json!({ "batch": batch.id(), "row": row.number });
        let event = queued.event(Kind::Released, now).with(detail);
        let queued = self.commit(tx, None, queued, &event)?;
        let blocked = refusal.map(|refusal| self.block(tx, queued.id(), refusal, now));
        Ok(blocked.transpose()?.flatten().unwrap_or(queued))
    }

    /// Ends a batch that was waiting in a store that went back. Any of its remaining rows may have
    /// been sent since, so each becomes an unknown call, which is settled by itself.
    pub(in crate::ledger) fn hand_over_rows(
        &self,
        tx: &mut dyn Tx,
        call: &Call,
        mut batch: Batch,
        now: Timestamp,
    ) -> Stored<Call> {
        let rows = call.unreleased_rows(tx, 0, usize::MAX)?;
        batch.released = rows.last().map_or(batch.released, |last| last.number);
        batch.sending.clear();
        let reason = Code::OutcomeUnknown.because(
            "The ledger went back to a copy in which this batch was waiting. Its remaining rows may \
             have been sent since.",
        );
        let ended = (call.without(batch, &rows)).moved_to(State::Completed, vec![reason], now);
        let event = ended.event(Kind::Outcome, now);
        let ended = self.commit(tx, Some(call), ended, &event)?;
        for row in &rows {
            let mut unknown = row.as_call(call).unknown_after_rollback(now);
            // A node that was sending the row has stored it again.
            if tx.call(unknown.id())?.is_some() {
                continue;
            }
            unknown.drop_key_if_taken(tx)?;
            listed::add_references(tx, &unknown.intent)?;
            let detail = json!({ "batch": call.id(), "row": row.number });
            let event = unknown.event(Kind::HandedOver, now).with(detail);
            self.commit(tx, None, unknown, &event)?;
        }
        // One alert stands for all of those rows.
        let as_its_rows = call.unknown_after_rollback(now);
        self.notify_of_call(tx, Some(call), &as_its_rows)?;
        Ok(ended)
    }

    /// The hold that a row is sent on: its batch's, if that still meets all that the row's recheck
    /// asks for. If it does not, the batch is held again, and the row waits.
    pub(in crate::ledger) fn hold_for_row(
        &self,
        tx: &mut dyn Tx,
        intent: &Intent,
        plan: &Plan,
        facts: &Facts,
        approved: Option<&Call>,
        now: Timestamp,
    ) -> Stored<Result<Hold, Refusal>> {
        let waits = Refusal {
            is_temporary: true,
            ..(Code::ApprovalRequired.because("Its batch waits for approval again.")).into()
        };
        let batch = match &intent.row_of {
            Some(row_of) => self.call(tx, row_of.batch, now)?,
            None => None,
        };
        let (batch, own) = match batch.zip(approved.and_then(|row| row.hold.as_ref())) {
            Some((batch, own)) if batch.state == State::Queued => (batch, own),
            Some((batch, _)) if batch.state == State::Held => return Ok(Err(waits)),
            _ => {
                return Ok(Err(Code::Cancelled
                    .because("Its batch was stopped.")
                    .into()));
            }
        };
        // A duplicate concerns this row alone, so it does not stop the others.
        if let Some(twin) = &facts.twin
            && twin.was_sent()
            && own.twin != Some(twin.id)
        {
            let message = "The same payment was sent while this batch waited, and its approvers \
                           were not told. If it is still owed, ask for it again.";
            return Ok(Err(Code::CallChanged.because(message).into()));
        }
        // So does a name.
        if !facts.name_warnings(intent).is_subset(&own.name_warnings) {
            let message = "The payee's registered name has changed, or is not the one given, and the \
                           batch's approvers were not told. If it is still owed, ask for it again.";
            return Ok(Err(Code::CallChanged.because(message).into()));
        }
        let asked = Arc::new(Intent {
            endpoint: intent.endpoint.clone(),
            ..(*batch.intent).clone()
        });
        let facts = Facts {
            twin: None,
            ..facts.clone()
        };
        let Some(mut hold) = self.hold_for(tx, &asked, plan, &facts, Some(&batch), now)? else {
            return Ok(Err(waits));
        };
        if hold.is_approved() {
            return Ok(Ok(Hold {
                reasons: own.reasons.clone(),
                twin: own.twin,
                twin_was_sent: own.twin_was_sent,
                name_warnings: own.name_warnings.clone(),
                ..hold
            }));
        }
        // What approvers were told of the other rows still stands.
        for reason in batch.hold.iter().flat_map(|before| &before.reasons) {
            if !hold.reasons.contains(reason) {
                hold.reasons.push(reason.clone());
            }
        }
        let detail = json!({ "approvals_needed": hold.approvals_needed, "votes": hold.votes });
        let mut held = batch.moved_to(State::Held, hold.reasons.clone(), now);
        (held.intent, held.hold) = (asked, Some(hold));
        let event = held.event(Kind::Held, now).with(detail);
        self.commit(tx, Some(&batch), held, &event)?;
        Ok(Err(waits))
    }
}
