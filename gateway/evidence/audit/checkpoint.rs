//! Checkpoints: signatures over the head of the audit log, which expose truncation and rewriting.

use std::path::Path;
use std::str::FromStr;
use std::{fmt, io};

use aws_lc_rs::signature::{ED25519, ED25519_PUBLIC_KEY_LEN, UnparsedPublicKey};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::base::files::replace_json;
use crate::base::source::{Source, SourceError};
use crate::ledger::audit::Head;
use crate::store::keys::{CHECKPOINT_FILE, SigningKey};

/// The public half of an audit key, written in hex.
#[derive(Clone, Debug)]
pub struct PublicKey(Vec<u8>);

impl PublicKey {
    pub fn of(key: &SigningKey) -> Self {
        Self(key.public_key().to_vec())
    }
}

impl FromStr for PublicKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = hex::decode(text.trim())
            .ok()
            .filter(|bytes| bytes.len() == ED25519_PUBLIC_KEY_LEN);
        bytes.map(Self).ok_or_else(|| {
            "a public key is the 64 hex digits that `lango audit key` prints".to_owned()
        })
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(&self.0))
    }
}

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
        let public_key = PublicKey::of(key).to_string();
        let mut checkpoint = Self {
            seq: head.seq,
            hash: head.hash,
            at,
            public_key,
            signature: String::new(),
        };
        checkpoint.signature = hex::encode(key.sign(checkpoint.statement().as_bytes()));
        checkpoint
    }

    /// Reads a checkpoint and checks it against a key that the reader already trusts.
    pub fn read(path: &Path, public_key: &[u8]) -> Result<Self, SourceError> {
        Self::read_under_any(path, &[PublicKey(public_key.to_vec())])
    }

    /// Like [`Self::read`], for a log that several nodes sign with different keys.
    pub fn read_under_any(path: &Path, keys: &[PublicKey]) -> Result<Self, SourceError> {
        let source = Source::read(path)?;
        let checkpoint: Self = source.json()?;
        if !checkpoint.is_signed_by_any(keys) {
            return Err(source.error("this checkpoint was not signed by the audit key"));
        }
        Ok(checkpoint)
    }

    /// Ignores `self.public_key`, which a forger could set to any key.
    pub fn is_signed_by_any(&self, keys: &[PublicKey]) -> bool {
        let statement = self.statement();
        let signature = hex::decode(&self.signature).unwrap_or_default();
        keys.iter().any(|key| {
            UnparsedPublicKey::new(&ED25519, &key.0)
                .verify(statement.as_bytes(), &signature)
                .is_ok()
        })
    }

    /// Atomically replaces this node's checkpoint file.
    pub fn save_in(&self, data_dir: &Path) -> io::Result<()> {
        replace_json(&data_dir.join(CHECKPOINT_FILE), self)
    }

    fn statement(&self) -> String {
        format!(
            "lango audit checkpoint\n{}\n{}\n{}",
            self.seq, self.hash, self.at
        )
    }
}
