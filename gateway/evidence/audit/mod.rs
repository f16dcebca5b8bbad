//! Verifies, signs and exports the audit log.

mod checkpoint;
mod erasures;
mod export;
mod log;
mod passkeys;
mod sheet;
mod verification;

pub use checkpoint::{Checkpoint, PublicKey};
pub use export::verify_export;
pub use log::{Log, VerificationError};
pub use passkeys::Votes;
pub(super) use sheet::escape_formulas;
pub use verification::{ChainError, Verification, Verified};
