//! Tells whether a commit that was reported as failed took effect all the same.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use uuid::Uuid;

use super::audit::Head;
use super::{Call, Ledger, Outcome, Stored, Tx};

/// An acknowledgement can be lost with its connection. Every audit record is salted, so finding a
/// transaction's record in the chain later proves that this very transaction committed.
#[derive(Clone, Default)]
pub struct CommitToken(Arc<Mutex<Option<Head>>>);

impl CommitToken {
    /// Notes the audit record that this transaction has just written.
    pub fn capture(&self, tx: &mut dyn Tx) -> Stored<()> {
        tx.audit_head().map(|head| *self.0.lock() = Some(head))
    }

    /// Whether the transaction that last took this receipt has committed.
    pub fn was_committed(&self, tx: &mut dyn Tx) -> Stored<bool> {
        let Some(head) = self.0.lock().clone() else {
            return Ok(false);
        };
        Ok(tx.audit_hash(head.seq)? == Some(head.hash))
    }
}

impl Ledger {
    /// [`Ledger::record`], safe to repeat under one receipt. Recording "not sent" twice could
    /// queue a hold that another node has sent in between. `None` if it had been recorded.
    pub fn record_once(
        &self,
        tx: &mut dyn Tx,
        token: &CommitToken,
        id: Uuid,
        outcome: Outcome,
        now: Timestamp,
    ) -> Stored<Option<Call>> {
        if token.was_committed(tx)? {
            return Ok(None);
        }
        let call = self.record(tx, id, outcome, now)?;
        token.capture(tx).map(|()| Some(call))
    }
}
