//! Reads a gateway's audit log and verifies it against the node's checkpoint. Safe to use while the
//! gateway runs. All functions block.

use std::path::PathBuf;

use jiff::Timestamp;

use super::{ChainError, Checkpoint, Verification, Verified};
use crate::base::source::SourceError;
use crate::ledger::StoreError;
use crate::ledger::audit::Record;
use crate::store::Location;
use crate::store::keys::{AUDIT_KEY_FILE, CHECKPOINT_FILE, SigningKey};

/// Why a log failed verification.
#[derive(Debug, thiserror::Error)]
pub enum VerificationError {
    #[error(transparent)]
    Chain(#[from] ChainError),
    #[error("the data folder has no audit key; has this gateway ever run here?")]
    NoKey,
    #[error(
        "{CHECKPOINT_FILE} is missing, so truncation cannot be ruled out; an operator must verify it against a checkpoint kept elsewhere"
    )]
    NoCheckpoint,
    #[error(transparent)]
    File(#[from] SourceError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub struct Log {
    pub store: Location,
    /// Holds this node's audit key and checkpoint.
    pub data_dir: PathBuf,
}

impl Log {
    pub fn key(&self) -> Result<SigningKey, VerificationError> {
        // `SigningKey::open` would create a missing key.
        if !self.data_dir.join(AUDIT_KEY_FILE).exists() {
            return Err(VerificationError::NoKey);
        }
        Ok(SigningKey::open(&self.data_dir, AUDIT_KEY_FILE)?)
    }

    /// Call this before reading the log, or a running gateway could sign past the end of the
    /// snapshot.
    pub(super) fn own_checkpoint(&self) -> Result<Checkpoint, VerificationError> {
        let (key, path) = (self.key()?, self.data_dir.join(CHECKPOINT_FILE));
        if !path.exists() {
            return Err(VerificationError::NoCheckpoint);
        }
        Ok(Checkpoint::read(&path, key.public_key())?)
    }

    /// Stops at the first bad record. The caller must have checked the signatures of `checkpoints`.
    pub fn verify(&self, mut checkpoints: Vec<Checkpoint>) -> Result<Verified, VerificationError> {
        match self.own_checkpoint() {
            Err(VerificationError::NoKey | VerificationError::NoCheckpoint)
                if !checkpoints.is_empty() => {}
            own => checkpoints.push(own?),
        }
        let mut verification = Verification::against(&checkpoints);
        self.store
            .read_audit(|record| verification.next(&record).map_err(VerificationError::from))?;
        Ok(verification.finish()?)
    }

    /// Verifies the log while passing every record to `visit`, including those after a bad one.
    pub fn inspect<E: From<StoreError>>(
        &self,
        mut visit: impl FnMut(Record) -> Result<(), E>,
    ) -> Result<Result<Verified, VerificationError>, E> {
        let own = self.own_checkpoint();
        let mut verification =
            Verification::against(own.as_ref().map(std::slice::from_ref).unwrap_or_default());
        let mut broken = None;
        self.store.read_audit(|record| {
            if broken.is_none() {
                broken = verification.next(&record).err();
            }
            visit(record)
        })?;
        let verified = broken.map_or_else(|| verification.finish(), Err);
        Ok(verified
            .map_err(VerificationError::from)
            .and_then(|verified| own.map(|_| verified)))
    }

    /// Takes a `Verified`, so that a new signature cannot cover up earlier tampering.
    pub fn sign(&self, verified: &Verified) -> Result<Checkpoint, VerificationError> {
        Ok(Checkpoint::sign(
            verified.head(),
            Timestamp::now(),
            &self.key()?,
        ))
    }
}
