//! Signing keys, made on first use: in the data folder, readable by their owner only, or encrypted
//! in a shared store.

use std::io;
use std::path::Path;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use secrecy::{ExposeSecret, SecretSlice};

use super::encryption::StoreKey;
use crate::base::files::{read_secret, write_secret_unless_present};
use crate::base::source::SourceError;
use crate::ledger::{StoreError, Stored, Tx};

/// In the data folder: the key that signs checkpoints.
pub const AUDIT_KEY_FILE: &str = "audit.key";
/// In the data folder: the gateway's own latest checkpoint.
pub const CHECKPOINT_FILE: &str = "checkpoint.json";
/// Signs the embedded issuer's tokens.
pub const ISSUER_KEY: &str = "issuer.key";
/// Seals `requestState`.
pub const RELAY_KEY: &str = "relay.key";
/// What every node must have alike. The audit key is no such key: it vouches for the store, so it
/// stays out of it.
pub const SHARED_KEYS: [&str; 2] = [ISSUER_KEY, RELAY_KEY];
/// The kind of document that holds a key: in hexadecimal, and then encrypted.
pub const STORED_KEY: &str = "signing_key";

/// An Ed25519 key, kept on disk as PKCS #8.
pub struct SigningKey {
    pkcs8: SecretSlice<u8>,
    pair: Ed25519KeyPair,
}

impl SigningKey {
    pub fn open(data_dir: &Path, name: &str) -> Result<Self, SourceError> {
        Self::read_or_make(data_dir, name)
            .map_err(|error| SourceError::new(data_dir.join(name).display(), error))
    }

    pub fn open_stored(tx: &mut dyn Tx, store_key: &StoreKey, name: &str) -> Stored<Self> {
        if let Some(key) = Self::stored(tx, store_key, name)? {
            return Ok(key);
        }
        let key = Self::generate().map_err(|error| StoreError::Database(error.to_string()))?;
        key.store_in(tx, store_key, name).map(|()| key)
    }

    pub fn store_in(&self, tx: &mut dyn Tx, store_key: &StoreKey, name: &str) -> Stored<()> {
        tx.put_document(
            STORED_KEY,
            name,
            None,
            &store_key.encrypt(&hex::encode(self.pkcs8.expose_secret())),
        )
    }

    /// Takes a key out of a store, if it is there, and into a data folder.
    pub fn move_to_file(
        tx: &mut dyn Tx,
        store_key: &StoreKey,
        data_dir: &Path,
        name: &str,
    ) -> anyhow::Result<()> {
        if let Some(key) = Self::stored(tx, store_key, name)? {
            write_secret_unless_present(data_dir, name, key.pkcs8.expose_secret())?;
        }
        Ok(tx.delete_document(STORED_KEY, name)?)
    }

    fn stored(tx: &mut dyn Tx, store_key: &StoreKey, name: &str) -> Stored<Option<Self>> {
        let Some(encrypted) = tx.document(STORED_KEY, name)? else {
            return Ok(None);
        };
        let bytes = store_key
            .decrypt(&encrypted)
            .and_then(|text| hex::decode(text.expose_secret()).ok());
        let key = Self::from_pkcs8(bytes.unwrap_or_default().into());
        key.map(Some)
            .map_err(|error| StoreError::Corrupt(format!("{name}: {error}")))
    }

    fn read_or_make(data_dir: &Path, name: &str) -> io::Result<Self> {
        let path = data_dir.join(name);
        if !path.try_exists()? {
            write_secret_unless_present(data_dir, name, Self::generate()?.pkcs8.expose_secret())?;
        }
        Self::from_pkcs8(read_secret(&path)?)
    }

    fn generate() -> io::Result<Self> {
        let pkcs8 = Ed25519KeyPair::generate()
            .and_then(|pair| pair.to_pkcs8v1())
            .map_err(io::Error::other)?;
        Self::from_pkcs8(pkcs8.as_ref().to_vec().into())
    }

    fn from_pkcs8(pkcs8: SecretSlice<u8>) -> io::Result<Self> {
        let pair = Ed25519KeyPair::from_pkcs8(pkcs8.expose_secret()).map_err(|_| {
            io::Error::other("this is not an Ed25519 key; restore it from a backup")
        })?;
        Ok(Self { pkcs8, pair })
    }

    pub fn pkcs8(&self) -> &SecretSlice<u8> {
        &self.pkcs8
    }

    pub fn public_key(&self) -> &[u8] {
        self.pair.public_key().as_ref()
    }

    pub fn sign(&self, message: &[u8]) -> Vec<u8> {
        self.pair.sign(message).as_ref().to_vec()
    }
}
