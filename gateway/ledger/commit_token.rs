//! Detects a commit that was reported as failed, but took effect.
//!
//! A connection can break after the database has committed and before its acknowledgement arrives.
//! The caller then sees the same error as for a transaction that was rolled back. Retrying blindly
//! could apply the work twice, and giving up could lose it.
//!
//! Every change of the ledger appends an audit record, and every record has a random salt, so its
//! hash is unique to one attempt of one transaction. Before the commit, a [`CommitToken`] captures
//! that record's sequence number and hash in memory. A later transaction looks the number up. If
//! the hash is there, the attempt committed. If another hash or none is there, it did not, and it
//! never will: transactions run one at a time, so the earlier one has ended.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use uuid::Uuid;

use super::audit::Head;
use super::{Call, Ledger, Outcome, Stored, Tx};

/// Shared by every attempt at one piece of work.
#[derive(Clone, Default)]
pub struct CommitToken(Arc<Mutex<Option<Head>>>);

impl CommitToken {
    /// Notes the audit record that this transaction has just written.
    pub fn capture(&self, tx: &mut dyn Tx) -> Stored<()> {
        tx.audit_head().map(|head| *self.0.lock() = Some(head))
    }

    /// Whether the transaction that last captured this token committed.
    pub fn was_committed(&self, tx: &mut dyn Tx) -> Stored<bool> {
        let Some(head) = self.0.lock().clone() else {
            return Ok(false);
        };
        Ok(tx.audit_hash(head.seq)? == Some(head.hash))
    }
}

impl Ledger {
    /// [`Ledger::record`], safe to repeat with one token. Recording "not sent" twice could queue a
    /// hold that another node has sent in between. Returns `None` if an earlier attempt committed.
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
