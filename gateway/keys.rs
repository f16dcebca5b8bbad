//! Signing keys, made on first use: in the data folder, readable by their owner only, or in a shared store.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use secrecy::{ExposeSecret, SecretSlice};

use crate::files::make_private_dir;
use crate::ledger::{StoreError, Stored, Tx};
use crate::source::SourceError;

/// Signs the embedded issuer's tokens.
pub const ISSUER_KEY: &str = "issuer.key";
/// Seals `requestState`.
pub const RELAY_KEY: &str = "relay.key";
/// What every node must have alike. The audit key is no such key: it vouches for the store, so it stays out of it.
pub const SHARED_KEYS: [&str; 2] = [ISSUER_KEY, RELAY_KEY];
/// The kind of document that holds a key, in hexadecimal.
const STORED_KEY: &str = "signing_key";

/// An Ed25519 key, kept on disk as PKCS #8.
pub struct SigningKey {
    pkcs8: SecretSlice<u8>,
    pair: Ed25519KeyPair,
}

impl SigningKey {
    pub fn open(data_dir: &Path, name: &str) -> Result<Self, SourceError> {
        let path = data_dir.join(name);
        Self::read_or_make(data_dir, &path).map_err(|error| SourceError::new(path.display(), error))
    }

    pub fn open_stored(tx: &mut dyn Tx, name: &str) -> Stored<Self> {
        if let Some(key) = Self::stored(tx, name)? {
            return Ok(key);
        }
        let key = Self::generate().map_err(|error| StoreError(error.to_string()))?;
        key.store_in(tx, name).map(|()| key)
    }

    pub fn store_in(&self, tx: &mut dyn Tx, name: &str) -> Stored<()> {
        tx.put_document(STORED_KEY, name, None, &hex::encode(self.pkcs8.expose_secret()))
    }

    /// Takes a key out of a store, if it is there, and into a data folder.
    pub fn move_to_file(tx: &mut dyn Tx, data_dir: &Path, name: &str) -> anyhow::Result<()> {
        Self::stored(tx, name)?.map(|key| key.write_unless_present(data_dir, &data_dir.join(name))).transpose()?;
        Ok(tx.delete_document(STORED_KEY, name)?)
    }

    fn stored(tx: &mut dyn Tx, name: &str) -> Stored<Option<Self>> {
        let key = tx.document(STORED_KEY, name)?.map(|text| Self::from_pkcs8(hex::decode(text).unwrap_or_default()));
        key.transpose().map_err(|error| StoreError(format!("{name}: {error}")))
    }

    fn read_or_make(data_dir: &Path, path: &Path) -> io::Result<Self> {
        if !path.try_exists()? {
            Self::generate()?.write_unless_present(data_dir, path)?;
        }
        if fs::metadata(path)?.permissions().mode() & 0o077 != 0 {
            return Err(io::Error::other("other users can read this key; run `chmod 600` on it"));
        }
        Self::from_pkcs8(fs::read(path)?)
    }

    /// Several processes may be first at once: the key appears whole, and the losers read it.
    fn write_unless_present(&self, data_dir: &Path, path: &Path) -> io::Result<()> {
        make_private_dir(data_dir)?;
        let mut file = tempfile::NamedTempFile::new_in(data_dir)?;
        file.write_all(self.pkcs8.expose_secret())?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(path) {
            Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
            _ => Ok(()),
        }
    }

    fn generate() -> io::Result<Self> {
        let pkcs8 = Ed25519KeyPair::generate().and_then(|pair| pair.to_pkcs8v1()).map_err(io::Error::other)?;
        Self::from_pkcs8(pkcs8.as_ref().to_vec())
    }

    fn from_pkcs8(bytes: Vec<u8>) -> io::Result<Self> {
        let pkcs8 = SecretSlice::from(bytes);
        let pair = Ed25519KeyPair::from_pkcs8(pkcs8.expose_secret())
            .map_err(|_| io::Error::other("this is not an Ed25519 key; restore it from a backup"))?;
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
