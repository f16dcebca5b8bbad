//! Password and PIN hashing, TOTP authenticators, and lockout after failed attempts.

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
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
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

    pub async fn of_new_password(password: SecretString) -> Result<Self, Reason> {
        if !(MIN_PASSWORD_CHARS..=256).contains(&password.expose_secret().chars().count()) {
            return Err(Code::InvalidRequest.because(format!(
                "A password is {MIN_PASSWORD_CHARS} to 256 characters."
            )));
        }
        Self::of(password).await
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

/// Serialises hashing, since each hash takes 19 MiB and a core for tens of milliseconds.
async fn one_at_a_time<T: Send + 'static>(
    work: impl FnOnce() -> Option<T> + Send + 'static,
) -> Option<T> {
    static HASHING: Semaphore = Semaphore::const_new(1);
    let permit = HASHING.acquire().await.ok()?;
    tokio::task::spawn_blocking(move || {
        // Hold the permit until the work ends, even if the caller is cancelled.
        let _permit = permit;
        work()
    })
    .await
    .ok()?
}

/// A TOTP authenticator (RFC 6238).
#[derive(Clone, Serialize, Deserialize)]
pub struct Authenticator {
    /// Base 32 during setup, and encrypted under the store key once enrolled.
    pub seed: String,
    /// The time step of the last accepted code. Codes up to this step are refused, to prevent
    /// replay.
    used_step: u64,
    /// The digest of the code that was typed last, right or wrong.
    #[serde(default)]
    last_code: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CodeCheck {
    Right,
    /// The code was already used or tried. It is not accepted, and does not count as an attempt.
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

    /// The stored form, with the seed encrypted.
    pub(super) fn encrypted(seed: &str, key: &StoreKey) -> Self {
        Self::with_seed(key.encrypt(seed))
    }

    pub(super) fn has_seed(&self, key: &StoreKey, seed: &str) -> bool {
        key.decrypt(&self.seed)
            .is_some_and(|stored| digest([stored.expose_secret()]) == digest([seed]))
    }

    /// The `otpauth` URL for the QR code.
    pub fn url(&self, person: &Identity) -> Option<String> {
        Self::totp(&self.seed, &person.subject().replace(':', "-"))?
            .to_url()
            .ok()
    }

    /// Accepts a code for the current time step or an adjacent one, at most once.
    pub(super) fn verify_code(
        &mut self,
        key: &StoreKey,
        code: &SecretString,
        now: Timestamp,
    ) -> CodeCheck {
        let code = code.expose_secret().replace(' ', "");
        let second = now.as_second().unsigned_abs();
        // Repeats are not counted as attempts, so they must not be verified: one code would be a
        // free guess at every later time step.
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

/// Attempts since the last success. Each is counted before it is checked, so that concurrent
/// guesses cannot exceed the limit.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Attempts {
    count: u32,
    locked_until: Option<Timestamp>,
}

impl Attempts {
    /// Counts an attempt, or fails if locked. From the fifth attempt on, the lockout doubles each
    /// time, up to `longest`.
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

    /// Uncounts an attempt that turned out to be a repeat. `begin` succeeded, so there was no
    /// earlier lockout to restore.
    pub fn undo(&mut self) {
        *self = Self {
            count: self.count.saturating_sub(1),
            locked_until: None,
        };
    }
}
