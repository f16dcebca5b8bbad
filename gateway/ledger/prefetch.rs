//! The reads of the ledger's frequent commands, for [`Tx::prefetch`].
//!
//! A read that is missing here costs a round trip when the command makes it, and nothing more.

use jiff::Timestamp;
use uuid::Uuid;

use super::{Intent, Ledger, Stored, Tx, freeze_on};

impl Ledger {
    pub fn read_for_admission(
        &self,
        tx: &mut dyn Tx,
        intent: &Intent,
        now: Timestamp,
    ) -> Stored<()> {
        tx.meters()?;
        freeze_on(tx, intent)?;
        self.look_up(tx, intent, now)?;
        self.exhausted(tx, intent, now).map(drop)
    }

    /// What any change to a stored call reads.
    pub fn read_for_change(&self, tx: &mut dyn Tx, id: Uuid) -> Stored<()> {
        tx.meters()?;
        if let Some(mandate) = tx.call(id)?.and_then(|call| call.mandate) {
            tx.mandate(mandate)?;
        }
        Ok(())
    }
}
