//! A signed statement of where the log had reached, which exposes truncation and rewriting.

use std::io::{self, Write};
use std::path::Path;

use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Head;
use crate::keys::SigningKey;
use crate::source::{Source, SourceError};

/// In the data folder: the key that signs checkpoints.
pub const AUDIT_KEY_FILE: &str = "audit.key";
/// In the data folder: the gateway's own latest checkpoint.
pub const CHECKPOINT_FILE: &str = "checkpoint.json";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Checkpoint {
    pub seq: i64,
    pub hash: String,
    pub at: Timestamp,
    pub public_key: String,
    pub signature: String,
}

impl Checkpoint {
    pub fn sign(head: Head, at: Timestamp, key: &SigningKey) -> Self {
        let public_key = hex::encode(key.public_key());
        let mut checkpoint = Self { seq: head.seq, hash: head.hash, at, public_key, signature: String::new() };
        checkpoint.signature = hex::encode(key.sign(checkpoint.statement().as_bytes()));
        checkpoint
    }

    /// Reads a checkpoint and checks it against a key that the reader already trusts.
    pub fn read(path: &Path, public_key: &[u8]) -> Result<Self, SourceError> {
        let source = Source::read(path)?;
        let checkpoint: Self = source.json()?;
        let signature = hex::decode(&checkpoint.signature).unwrap_or_default();
        UnparsedPublicKey::new(&ED25519, public_key)
            .verify(checkpoint.statement().as_bytes(), &signature)
            .map_err(|_| source.error("this checkpoint was not signed by the audit key"))?;
        Ok(checkpoint)
    }

    /// Replaces the gateway's own checkpoint in one step.
    pub fn keep_in(&self, data_dir: &Path) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(data_dir)?;
        writeln!(file, "{}", serde_json::to_string(self)?)?;
        file.as_file().sync_all()?;
        file.persist(data_dir.join(CHECKPOINT_FILE))?;
        Ok(())
    }

    fn statement(&self) -> String {
        format!("lango audit checkpoint\n{}\n{}\n{}", self.seq, self.hash, self.at)
    }
}
