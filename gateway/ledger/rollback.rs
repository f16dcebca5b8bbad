//! Notices a store that has gone back in time: a restored copy, or a standby that was behind.

use jiff::Timestamp;

use super::controls::put_freeze;
use super::{Stored, Tx};
use crate::audit::Head;
use crate::auth::Identity;
use crate::freeze::Target;

/// No token's subject can hold a blank and no issuer.
const ROLLBACK_CHECK: &str = "Lango's rollback check";

/// A ledger that has lost a record which it once had may have lost keys and spending too, and would pay them again.
pub fn freeze_if_rolled_back(tx: &mut dyn Tx, once_had: &Head, now: Timestamp) -> Stored<()> {
    if tx.audit_hash(once_had.seq)?.unwrap_or_default() == once_had.hash {
        return Ok(());
    }
    tracing::error!(
        "the store has lost audit record {}, and may have lost payments too; everything is frozen until `lango unfreeze`",
        once_had.seq
    );
    put_freeze(tx, Target::All, &Identity::new(ROLLBACK_CHECK), now)
}
