//! A store that has gone back in time: a restored copy, or a standby that was behind.
//!
//! It lacks what happened since, so whatever could have been used or withdrawn meanwhile is not trusted again.

use jiff::Timestamp;

use super::controls::put_freeze;
use super::{Alert, Call, CallFilter, Ledger, Stored, Tx};
use crate::audit::{Head, Kind};
use crate::auth::Identity;
use crate::documents::SESSION_KINDS;
use crate::freeze::{Freeze, Target};
use crate::reason::Code;
use crate::state::State;

// No token's subject can hold a blank and no issuer.
const ROLLBACK_CHECK: &str = "Lango's rollback check";
const RESTORE: &str = "Lango's restore";

impl Freeze {
    pub fn is_for_lost_history(&self) -> bool {
        [ROLLBACK_CHECK, RESTORE].contains(&self.by.as_str())
    }
}

/// The freeze of a ledger that went back, until a person lifts it.
pub fn lost_history(tx: &mut dyn Tx) -> Stored<Option<Freeze>> {
    Ok(tx.freezes()?.into_iter().find(Freeze::is_for_lost_history))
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
    put_freeze(tx, Target::All, &Identity::new(ROLLBACK_CHECK), now)
}

/// Readies a copy that will be out of date when it is served. Its audit log stays exactly the original's.
pub fn freeze_copy(tx: &mut dyn Tx, now: Timestamp) -> Stored<()> {
    end_sessions(tx)?;
    tx.put_freeze(&Freeze { target: Target::All, by: Identity::new(RESTORE), at: now })
}

fn end_sessions(tx: &mut dyn Tx) -> Stored<()> {
    SESSION_KINDS.into_iter().try_for_each(|kind| tx.delete_documents(kind))
}

impl Ledger {
    /// While a ledger that went back is frozen, ends its mandates and its waiting calls, and tells people.
    pub(super) fn doubt_history(&self, tx: &mut dyn Tx, now: Timestamp) -> Stored<()> {
        let Some(Freeze { by, at, .. }) = lost_history(tx)? else { return Ok(()) };
        self.revoke_mandates(tx, |_| true, &by, now)?;
        for state in [State::Held, State::Queued] {
            for call in tx.calls(&CallFilter { state: Some(state), ..CallFilter::default() })? {
                self.doubt(tx, &call, now)?;
            }
        }
        self.tell(tx, &format!("{by} {at}"), Alert::StoreWentBack { frozen_at: at }, now)
    }

    /// A call that was waiting may since have been approved and sent.
    pub(super) fn doubt(&self, tx: &mut dyn Tx, waiting: &Call, now: Timestamp) -> Stored<Call> {
        let reason = Code::OutcomeUnknown
            .because("The ledger went back to a copy in which this call was waiting. It may have been sent since.");
        let unknown = Call { sent: true, ..waiting.moved_to(State::Unknown, vec![reason], now) };
        let event = unknown.event(Kind::HandedOver, now);
        self.commit(tx, Some(waiting), unknown, &event)
    }
}
