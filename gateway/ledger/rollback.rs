//! A store that has gone back in time: a restored copy, or a standby that was behind.
//!
//! It lacks what happened since, so whatever could have been used or withdrawn meanwhile is not trusted again.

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

// No token's subject can hold a blank and no issuer.
const ROLLBACK_CHECK: &str = "Lango's rollback check";
const RESTORE: &str = "Lango's restore";

/// Whether a freeze by this actor says that the ledger went back.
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

/// A ledger that has lost a record which it once had may have lost keys and spending too, and would pay them again.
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

/// The same for what a node saw before it stopped. A loss that another node has noticed since is dealt with.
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

/// Readies a copy that is out of date, or will be when it is served. Until then its audit log is the original's.
pub fn freeze_copy(tx: &mut dyn Tx, now: Timestamp) -> Stored<()> {
    end_sessions(tx)?;
    tx.delete_documents(Noticed::KIND)?;
    tx.writes().put_freeze(&Freeze {
        target: Target::All,
        by: Identity::new(RESTORE),
        at: now,
    })
}

fn end_sessions(tx: &mut dyn Tx) -> Stored<()> {
    SESSION_KINDS
        .into_iter()
        .try_for_each(|kind| tx.delete_documents(kind))
}

impl Ledger {
    /// While a ledger that went back is frozen, ends its mandates and its waiting calls, and tells people.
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

    /// Takes back in a call that this node sent, if the ledger went back to before its admission.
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
        if call
            .intent
            .key
            .as_ref()
            .map(|key| tx.call_by_key(call.intent.agent(), key))
            .transpose()?
            .flatten()
            .is_some()
        {
            Arc::make_mut(&mut call.intent).key = None;
        }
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
        let reason = Code::OutcomeUnknown
            .because("The ledger went back to a copy in which this call was waiting. It may have been sent since.");
        let unknown = Call {
            sent: true,
            ..waiting.moved_to(State::Unknown, vec![reason], now)
        };
        let event = unknown.event(Kind::HandedOver, now);
        self.commit(tx, Some(waiting), unknown, &event)
    }
}
