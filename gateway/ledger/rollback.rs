//! Rollback detection: noticing that the store has gone back to an earlier state, and what follows.
//!
//! A restored backup, or a failover to a standby that was behind, has lost the keys, spending and
//! revocations that came later. Served as it is, it would pay repeated keys again. A store cannot
//! notice this alone, so the evidence is kept outside it, as the head of the audit chain:
//!
//! - **While running,** the writer remembers the head after each commit, and checks at the start of
//!   the next batch that the store still has that record (`store::batch`).
//! - **Across restarts,** each node keeps the head in a file in its data folder, and checks it at
//!   start. The file also shows whether the folder itself is a copy (`store::rollback_detection`).
//! - **Backups** that Lango makes are frozen before they are ever served ([`freeze_copy`]).
//!
//! Each case freezes everything and ends every session. Mandates are revoked, since they may have
//! been spent or revoked since. Waiting calls become `unknown`, since they may have been sent
//! since. A person then checks with the provider and lifts the freeze. `admission::lost_keys`
//! covers the days after that.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::audit::Head;
use super::controls::put_freeze;
use super::documents::{Document, SESSION_KINDS};
use super::{Alert, Call, CallFilter, Ledger, Stored, Tx};
use crate::model::audit::Kind;
use crate::model::caller::Identity;
use crate::model::freeze::{Freeze, Target};
use crate::model::reason::Code;
use crate::model::state::State;

// The actors of the two freezes that mean a rollback. No token can have either as its subject.
const ROLLBACK_CHECK: &str = "Lango's rollback check";
const RESTORE: &str = "Lango's restore";

/// Whether a freeze by this actor means that the store was rolled back.
pub fn is_for_lost_history(by: &Identity) -> bool {
    [ROLLBACK_CHECK, RESTORE].contains(&by.as_str())
}

/// The freeze of a ledger that went back, until a person lifts it.
pub fn lost_history(tx: &mut dyn Tx) -> Stored<Option<Freeze>> {
    Ok(tx
        .freezes()?
        .into_iter()
        .find(|freeze| is_for_lost_history(&freeze.by)))
}

/// When the ledger last learnt that it went back.
#[derive(Serialize, Deserialize)]
struct Noticed(Timestamp);

impl Document for Noticed {
    const KIND: &str = "rollback";

    fn id(&self) -> String {
        String::new()
    }
}

/// Freezes everything unless the store still has the audit record `once_had`.
pub fn freeze_if_rolled_back(tx: &mut dyn Tx, once_had: &Head, now: Timestamp) -> Stored<()> {
    if tx.audit_hash(once_had.seq)?.unwrap_or_default() == once_had.hash {
        return Ok(());
    }
    tracing::error!(
        "the store has lost audit record {}, and may have lost payments too; everything is frozen until `lango unfreeze`",
        once_had.seq
    );
    end_sessions(tx)?;
    tx.put(&Noticed(now))?;
    put_freeze(tx, Target::All, &Identity::new(ROLLBACK_CHECK), now)
}

/// The same check at start, for the head that this node saw before it stopped. It is skipped if
/// another node has detected a rollback since.
pub fn freeze_if_short_of(
    tx: &mut dyn Tx,
    seen: &Head,
    seen_at: Timestamp,
    now: Timestamp,
) -> Stored<()> {
    if tx
        .get::<Noticed>("", now)?
        .is_some_and(|Noticed(at)| seen_at < at)
    {
        return Ok(());
    }
    freeze_if_rolled_back(tx, seen, now)
}

/// Freezes a copy of the store. It writes no audit record, so that the copy's log stays equal to
/// the original's until it is served.
pub fn freeze_copy(tx: &mut dyn Tx, now: Timestamp) -> Stored<()> {
    end_sessions(tx)?;
    tx.delete_documents(Noticed::KIND)?;
    tx.writes().put_freeze(&Freeze {
        target: Target::All,
        by: Identity::new(RESTORE),
        at: now,
    })
}

/// Also forgets earlier results, which may be as much out of date.
fn end_sessions(tx: &mut dyn Tx) -> Stored<()> {
    super::earlier_results::forget_all(tx)?;
    SESSION_KINDS
        .into_iter()
        .try_for_each(|kind| tx.delete_documents(kind))
}

impl Ledger {
    /// While a ledger that went back is frozen, ends its mandates and its waiting calls, and tells
    /// people.
    pub(super) fn invalidate_after_rollback(&self, tx: &mut dyn Tx, now: Timestamp) -> Stored<()> {
        let Some(Freeze { by, at, .. }) = lost_history(tx)? else {
            return Ok(());
        };
        if tx.get::<Noticed>("", now)?.is_none() {
            tx.put(&Noticed(now))?;
            put_freeze(tx, Target::All, &by, now)?;
        }
        // A moment early, so that it goes out before the alerts that it causes.
        self.notify(
            tx,
            &format!("{by} {at}"),
            Alert::StoreWentBack { frozen_at: at },
            now - SignedDuration::from_millis(1),
        )?;
        self.revoke_mandates(tx, |_| true, &by, now)?;
        for state in [State::Held, State::Queued] {
            for call in tx.calls(&CallFilter {
                state: Some(state),
                ..CallFilter::default()
            })? {
                self.mark_unknown(tx, &call, now)?;
            }
        }
        Ok(())
    }

    /// Stores again a call that this node sent, if a rollback lost its admission.
    pub fn reinstate(&self, tx: &mut dyn Tx, sent: &Call, now: Timestamp) -> Stored<()> {
        if tx.call(sent.id())?.is_some() {
            return Ok(());
        }
        let reason =
            Code::OutcomeUnknown.because("The ledger went back while this call was in flight.");
        let mut call = sent.moved_to(State::Unknown, vec![reason], now);
        call.mandate = call
            .mandate
            .map(|id| tx.mandate(id))
            .transpose()?
            .flatten()
            .map(|mandate| mandate.terms.id);
        call.drop_key_if_taken(tx)?;
        let event = call.event(Kind::HandedOver, now);
        self.commit(tx, None, call, &event).map(drop)
    }

    /// A call as it was stored, unless it waits in a ledger that went back.
    pub(super) fn mark_unknown_if_rolled_back(
        &self,
        tx: &mut dyn Tx,
        call: Call,
        now: Timestamp,
    ) -> Stored<Call> {
        if call.state.is_waiting() && lost_history(tx)?.is_some() {
            self.mark_unknown(tx, &call, now)
        } else {
            Ok(call)
        }
    }

    /// A call that was waiting may since have been approved and sent.
    fn mark_unknown(&self, tx: &mut dyn Tx, waiting: &Call, now: Timestamp) -> Stored<Call> {
        if let Some(batch) = waiting.batch() {
            return self.hand_over_rows(tx, waiting, batch.clone(), now);
        }
        let unknown = waiting.unknown_after_rollback(now);
        let event = unknown.event(Kind::HandedOver, now);
        self.commit(tx, Some(waiting), unknown, &event)
    }
}

impl Call {
    pub(super) fn unknown_after_rollback(&self, now: Timestamp) -> Self {
        let reason = Code::OutcomeUnknown
            .because("The ledger went back to a copy in which this call was waiting. It may have been sent since.");
        Self {
            sent: true,
            may_be_sent_by: Some(now),
            ..self.moved_to(State::Unknown, vec![reason], now)
        }
    }

    /// For a call that is about to be stored without an admission. Returns whether another call has
    /// its key.
    pub(super) fn drop_key_if_taken(&mut self, tx: &mut dyn Tx) -> Stored<bool> {
        let is_taken = match &self.intent.key {
            Some(key) => tx.call_by_key(self.intent.agent(), key)?.is_some(),
            None => false,
        };
        if is_taken {
            Arc::make_mut(&mut self.intent).key = None;
        }
        Ok(is_taken)
    }
}
