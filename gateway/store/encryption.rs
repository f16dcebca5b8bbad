//! The key that encrypts the store's secrets, and is never in the store itself.
//!
//! Those secrets are the secret arguments of holds, authenticators' seeds, logins to upstreams, and
//! on PostgreSQL the signing keys. The store keeps the key's fingerprint, so that a node with
//! another key does not start.

use std::path::PathBuf;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Store;
use super::keys::{SHARED_KEYS, STORED_KEY};
use crate::base::files::{read_secret, write_secret_unless_present};
use crate::base::redact::REDACTED;
use crate::base::secret;
use crate::ledger::documents::PERSON;
use crate::ledger::{SecretArguments, StoreError, Stored, Tx, rewrite_secrets};
use crate::model::audit::{Event, Kind};
use crate::model::reason::{Code, Reason};

pub const STORE_KEY_FILE: &str = "store.key";
const MIN_KEY_CHARS: usize = 32;
/// The kind of document that holds the fingerprint.
const FINGERPRINT: &str = "store_key";

#[derive(Debug, thiserror::Error)]
pub enum StoreKeyError {
    #[error(
        "the store's secrets are encrypted under a key that this node lacks: {found}. Copy {STORE_KEY_FILE} from the \
         data folder of the node that first served this store, or set `store_key` to its text. If the key is lost \
         for good, run `lango store reset-key`"
    )]
    Lacking { found: String },
    #[error(
        "{place} must have at least {MIN_KEY_CHARS} characters; make a key with `openssl rand -hex 32`"
    )]
    TooShort { place: String },
    #[error("{path}: {error}")]
    File { path: String, error: std::io::Error },
    #[error("this node has the store's key, so there is nothing to reset")]
    NotLost,
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Where a node finds the key: in its `store_key` setting, or else in its data folder.
#[derive(Clone)]
pub struct KeySource {
    pub configured: Option<SecretString>,
    pub data_dir: PathBuf,
}

impl KeySource {
    /// A store without a key takes this node's, which is made if need be.
    pub fn open(&self, tx: &mut dyn Tx) -> Result<StoreKey, StoreKeyError> {
        let Some(fingerprint) = tx.document(FINGERPRINT, "")? else {
            let key = self.install(tx)?;
            key.encrypt_stored_secrets(tx)?;
            return Ok(key);
        };
        let found = match self.read()? {
            Some(key) if key.fingerprint == fingerprint => return Ok(key),
            Some(_) => format!("{} is another key", self.place()),
            None => format!("there is no {}", self.place()),
        };
        Err(StoreKeyError::Lacking { found })
    }

    pub async fn open_for(&self, store: &Store) -> Result<StoreKey, StoreKeyError> {
        let source = self.clone();
        store
            .transact(move |tx| undone_on_store_error(source.open(tx)))
            .await?
    }

    /// Gives up what a lost key encrypted, and goes on under this node's key.
    pub async fn reset_for(&self, store: &Store, now: Timestamp) -> Result<(), StoreKeyError> {
        let source = self.clone();
        store
            .transact(move |tx| undone_on_store_error(source.reset(tx, now)))
            .await?
    }

    fn reset(&self, tx: &mut dyn Tx, now: Timestamp) -> Result<(), StoreKeyError> {
        match self.open(tx) {
            Ok(_) => return Err(StoreKeyError::NotLost),
            Err(StoreKeyError::Lacking { .. }) => self.install(tx)?,
            Err(error) => return Err(error),
        };
        tx.delete_documents(STORED_KEY)?;
        Ok(tx.audit(&Event::new(Kind::StoreChanged, now).with(json!({ "change": "key_reset" })))?)
    }

    fn install(&self, tx: &mut dyn Tx) -> Result<StoreKey, StoreKeyError> {
        if self.configured.is_none() {
            let text = hex::encode(secret::random::<32>());
            write_secret_unless_present(&self.data_dir, STORE_KEY_FILE, text.as_bytes()).map_err(
                |error| StoreKeyError::File {
                    path: self.place(),
                    error,
                },
            )?;
        }
        let key = self.read()?.ok_or_else(|| StoreKeyError::Lacking {
            found: self.place(),
        })?;
        tx.put_document(FINGERPRINT, "", None, &key.fingerprint)?;
        Ok(key)
    }

    fn read(&self) -> Result<Option<StoreKey>, StoreKeyError> {
        let (path, in_file);
        let text = match &self.configured {
            Some(text) => text.expose_secret().as_bytes(),
            None => {
                path = self.data_dir.join(STORE_KEY_FILE);
                if !path.exists() {
                    return Ok(None);
                }
                in_file = read_secret(&path).map_err(|error| StoreKeyError::File {
                    path: self.place(),
                    error,
                })?;
                in_file.expose_secret()
            }
        };
        if text.trim_ascii().len() < MIN_KEY_CHARS {
            return Err(StoreKeyError::TooShort {
                place: self.place(),
            });
        }
        Ok(Some(StoreKey::derive(text.trim_ascii())))
    }

    fn place(&self) -> String {
        match self.configured {
            Some(_) => "`store_key`".to_owned(),
            None => self.data_dir.join(STORE_KEY_FILE).display().to_string(),
        }
    }
}

/// A transaction is undone only by its outer error. The other errors all come before the first
/// write.
fn undone_on_store_error<T>(outcome: Result<T, StoreKeyError>) -> Stored<Result<T, StoreKeyError>> {
    match outcome {
        Err(StoreKeyError::Store(error)) => Err(error),
        outcome => Ok(outcome),
    }
}

pub struct StoreKey {
    cipher: LessSafeKey,
    digest_key: hmac::Key,
    fingerprint: String,
}

impl StoreKey {
    /// A short digest that is the same on every node, and from which nobody without the key can
    /// test a guess at `text`.
    pub fn keyed_digest(&self, text: &str) -> String {
        hex::encode(&hmac::sign(&self.digest_key, text.as_bytes()).as_ref()[..8])
    }

    fn derive(text: &[u8]) -> Self {
        let derive = |purpose: &str| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, text), purpose.as_bytes())
        };
        let key = UnboundKey::new(&AES_256_GCM, derive("encryption").as_ref())
            .expect("both are 256 bits");
        Self {
            cipher: LessSafeKey::new(key),
            digest_key: hmac::Key::new(hmac::HMAC_SHA256, derive("digests").as_ref()),
            fingerprint: hex::encode(derive("fingerprint")),
        }
    }

    /// Gives the base 64 of a random nonce and the ciphertext.
    pub fn encrypt(&self, plain: &str) -> String {
        let (nonce, mut bytes) = (secret::random::<NONCE_LEN>(), plain.as_bytes().to_vec());
        let sealed = self.cipher.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::empty(),
            &mut bytes,
        );
        sealed.expect("no request is too long for AES-GCM");
        BASE64_STANDARD.encode([nonce.as_slice(), &bytes].concat())
    }

    /// `None` for what another key encrypted.
    pub fn decrypt(&self, encrypted: &str) -> Option<SecretString> {
        let mut bytes = BASE64_STANDARD.decode(encrypted).ok()?;
        let (nonce, ciphertext) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let plain = self
            .cipher
            .open_in_place(
                Nonce::assume_unique_for_key(*nonce),
                Aad::empty(),
                ciphertext,
            )
            .ok()?;
        Some(str::from_utf8(plain).ok()?.into())
    }

    pub fn encrypt_json(&self, plain: &impl Serialize) -> String {
        self.encrypt(&json!(plain).to_string())
    }

    pub fn decrypt_json<T: DeserializeOwned>(&self, encrypted: &str) -> Option<T> {
        serde_json::from_str(self.decrypt(encrypted)?.expose_secret()).ok()
    }

    /// Secret arguments as the ledger keeps them. One that an approver has yet to give stays
    /// recognisable.
    pub fn encrypt_arguments(&self, plain: &SecretArguments) -> SecretArguments {
        let mut secrets = plain.clone();
        for value in secrets.0.values_mut().filter(|value| *value != REDACTED) {
            *value = self.encrypt(&value.to_string()).into();
        }
        secrets
    }

    pub fn decrypt_arguments(
        &self,
        encrypted: &SecretArguments,
    ) -> Result<SecretArguments, Reason> {
        let lost = || {
            Code::CallChanged
                .because("This call's secret arguments were lost with the store's key.")
        };
        let mut secrets = encrypted.clone();
        for value in secrets.0.values_mut().filter(|value| *value != REDACTED) {
            let plain = value
                .as_str()
                .and_then(|text| self.decrypt(text))
                .ok_or_else(lost)?;
            *value = serde_json::from_str(plain.expose_secret()).map_err(|_| lost())?;
        }
        Ok(secrets)
    }

    /// A store that has never had a key holds its secrets in the clear.
    fn encrypt_stored_secrets(&self, tx: &mut dyn Tx) -> Stored<()> {
        rewrite_secrets(tx, |secrets| self.encrypt_arguments(secrets))?;
        for body in tx.documents(PERSON, u32::MAX)? {
            let mut person: Value = serde_json::from_str(&body)?;
            if let Some(Value::String(seed)) = person.pointer_mut("/authenticator/seed") {
                *seed = self.encrypt(seed);
                tx.put_document(
                    PERSON,
                    person["id"].as_str().unwrap_or_default(),
                    None,
                    &person.to_string(),
                )?;
            }
        }
        for name in SHARED_KEYS {
            if let Some(plain) = tx.document(STORED_KEY, name)? {
                tx.put_document(STORED_KEY, name, None, &self.encrypt(&plain))?;
            }
        }
        Ok(())
    }
}
