//! Signing keys in the data folder: made on first use, readable by their owner only.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use secrecy::{ExposeSecret, SecretSlice};

use crate::source::SourceError;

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

    fn read_or_make(data_dir: &Path, path: &Path) -> io::Result<Self> {
        if !path.try_exists()? {
            make_private_dir(data_dir)?;
            let pkcs8 = Ed25519KeyPair::generate().and_then(|pair| pair.to_pkcs8v1()).map_err(io::Error::other)?;
            // `serve` and `token` may both be first: the key appears whole, and the loser reads it.
            let mut file = tempfile::NamedTempFile::new_in(data_dir)?;
            file.write_all(pkcs8.as_ref())?;
            file.as_file().sync_all()?;
            match file.persist_noclobber(path) {
                Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => return Err(failure.error),
                _ => {}
            }
        }
        if fs::metadata(path)?.permissions().mode() & 0o077 != 0 {
            return Err(io::Error::other("other users can read this key; run `chmod 600` on it"));
        }
        let pkcs8 = SecretSlice::from(fs::read(path)?);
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

pub fn make_private_dir(path: &Path) -> io::Result<()> {
    if path.try_exists()? {
        return Ok(());
    }
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    // So that a `git add` beside the configuration cannot publish the keys and the ledger.
    fs::write(path.join(".gitignore"), "*\n")
}
