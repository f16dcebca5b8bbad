//! After a restore, the ledger cannot tell a new idempotency key from one that it has lost.
//!
//! The freeze that follows a restore ends when a person lifts it, but an agent may repeat a lost
//! call later than that. So for a while longer every call under a key that the ledger does not know
//! is held with a warning, whatever mandates and waivers say, and no agent is told that such a key
//! has moved no money.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::base::clock::after;
use crate::ledger::documents::Document;
use crate::ledger::{Ledger, Stored, Tx, lost_history};

/// When the freeze of a ledger that went back was last lifted.
#[derive(Serialize, Deserialize)]
pub(in crate::ledger) struct UnfrozenAfterRollback(pub Timestamp);

impl Document for UnfrozenAfterRollback {
    const KIND: &str = "resumed";

    fn id(&self) -> String {
        String::new()
    }
}

impl Ledger {
    pub fn may_have_lost_keys(&self, tx: &mut dyn Tx, now: Timestamp) -> Stored<bool> {
        Ok(self.was_recently_rolled_back(tx, now)? || lost_history(tx)?.is_some())
    }

    pub(in crate::ledger) fn was_recently_rolled_back(
        &self,
        tx: &mut dyn Tx,
        now: Timestamp,
    ) -> Stored<bool> {
        Ok(tx
            .get("", now)?
            .is_some_and(|UnfrozenAfterRollback(at)| now < after(at, self.hold_after_restore)))
    }
}
