//! Passwords, PINs and authenticators, and the limit on guessing them.

use std::time::Duration;

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use totp_rs::{Builder, Secret, Totp};

use crate::base::clock::after;
use crate::base::digest::digest;
use crate::base::secret;
use crate::model::caller::Identity;
use crate::model::reason::{Code, Reason};
use crate::store::encryption::StoreKey;

pub const MIN_PASSWORD_CHARS: usize = 12;
const FREE_ATTEMPTS: u32 = 5;
const FIRST_LOCK: Duration = Duration::from_secs(15 * 60);
const SEED_BYTES: usize = 20;

/// An Argon2id hash, as a PHC string.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Hash(String);

impl Hash {
    pub async fn of(secret: SecretString) -> Result<Self, Reason> {
        let hashed = one_at_a_time(move || {
            Argon2::default()
                .hash_password(secret.expose_secret().as_bytes())
                .ok()
        })
        .await;
        let failed = || Code::InvalidRequest.because("That secret cannot be used. Choose another.");
        hashed.map(|hash| Self(hash.to_string())).ok_or_else(failed)
    }

    pub async fn matches(self, secret: SecretString) -> bool {
        let verify = move || {
            Argon2::default()
                .verify_password(
                    secret.expose_secret().as_bytes(),
                    &PasswordHash::new(&self.0).ok()?,
                )
                .ok()
        };
        one_at_a_time(verify).await.is_some()
    }
}

/// Each hash takes 19 MiB, and a core for tens of milliseconds.
async fn one_at_a_time<T: Send + 'static>(
    work: impl FnOnce() -> Option<T> + Send + 'static,
) -> Option<T> {
    static TURN: Semaphore = Semaphore::const_new(1);
    let turn = TURN.acquire().await.ok()?;
    tokio::task::spawn_blocking(move || (work(), turn).0)
        .await
        .ok()?
}

/// The seed that a person's authenticator app shares (RFC 6238).
#[derive(Clone, Serialize, Deserialize)]
pub struct Authenticator {
    /// In base 32, as people type it. Once it is theirs, encrypted under the store's key.
    pub seed: String,
    /// No code of this time step or an earlier one is taken again.
    used_step: u64,
    /// The digest of the code that was typed last, right or wrong.
    #[serde(default)]
    last_code: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CodeCheck {
    Right,
    /// It was used or tried before. That proves nothing, and it is no guess either.
    Repeated,
    Wrong,
}

impl Authenticator {
    pub fn generate() -> Self {
        Self::with_seed(Secret::from(secret::random::<SEED_BYTES>()).to_base32())
    }

    pub fn with_seed(seed: String) -> Self {
        Self {
            seed,
            used_step: 0,
            last_code: String::new(),
        }
    }

    /// As it is stored.
    pub(super) fn encrypted(seed: &str, key: &StoreKey) -> Self {
        Self::with_seed(key.encrypt(seed))
    }

    pub(super) fn has_seed(&self, key: &StoreKey, seed: &str) -> bool {
        key.decrypt(&self.seed)
            .is_some_and(|own| digest([own.expose_secret()]) == digest([seed]))
    }

    /// What the app reads from a QR code.
    pub fn url(&self, person: &Identity) -> Option<String> {
        Self::totp(&self.seed, &person.subject().replace(':', "-"))?
            .to_url()
            .ok()
    }

    /// Takes a code of this moment, or of the step before or after it, once.
    pub(super) fn take(
        &mut self,
        key: &StoreKey,
        code: &SecretString,
        now: Timestamp,
    ) -> CodeCheck {
        let (code, second) = (
            code.expose_secret().replace(' ', ""),
            now.as_second().unsigned_abs(),
        );
        // A repeat is not checked, or one code would be a free guess at every later step.
        if std::mem::replace(&mut self.last_code, digest([&code])) == self.last_code {
            return CodeCheck::Repeated;
        }
        let totp = key
            .decrypt(&self.seed)
            .and_then(|seed| Self::totp(seed.expose_secret(), "-"));
        match totp.and_then(|totp| totp.check(&code, second)) {
            Some(step) if step > self.used_step => {
                self.used_step = step;
                CodeCheck::Right
            }
            Some(_) => CodeCheck::Repeated,
            None => CodeCheck::Wrong,
        }
    }

    fn totp(seed: &str, account: &str) -> Option<Totp> {
        let seed = Secret::try_from_base32(seed)
            .ok()
            .filter(|seed| seed.as_bytes().len() == SEED_BYTES)?;
        Builder::new()
            .with_secret(seed)
            .with_skew(1)
            .with_issuer(Some("Lango"))
            .with_account_name(account)
            .build()
            .ok()
    }
}

/// Attempts since the last right one. Each is counted before it is checked, so that guesses
/// made at the same instant cannot pass the limit together.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Attempts {
    count: u32,
    locked_until: Option<Timestamp>,
}

impl Attempts {
    /// From the fifth on, each attempt locks for twice as long as the one before, up to `longest`.
    pub fn begin(&mut self, now: Timestamp, longest: Duration) -> Result<(), Reason> {
        if let Some(until) = self.locked_until.filter(|until| now < *until) {
            let minutes = until
                .duration_since(now)
                .unsigned_abs()
                .as_secs()
                .div_ceil(60);
            let wait = humantime::format_duration(Duration::from_secs(60 * minutes.max(1)));
            return Err(Code::TooManyAttempts
                .because(format!("Too many wrong attempts. Try again in {wait}.")));
        }
        self.count = self.count.saturating_add(1);
        let lock = |over: u32| {
            FIRST_LOCK
                .saturating_mul(2_u32.saturating_pow(over))
                .min(longest)
        };
        self.locked_until = self
            .count
            .checked_sub(FREE_ATTEMPTS)
            .map(|over| after(now, lock(over)));
        Ok(())
    }

    /// Takes back an attempt that turned out to be no guess. It began, so there was no lock before it.
    pub fn undo(&mut self) {
        *self = Self {
            count: self.count.saturating_sub(1),
            locked_until: None,
        };
    }
}
