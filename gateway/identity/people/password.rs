//! Signs a person in by their password, and by their authenticator if they have one.

use std::time::Duration;

use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use uuid::Uuid;

use super::factors::{Attempts, CodeCheck, Hash};
use super::roster::parse_name;
use super::sign_in::{Times, start};
use super::{Person, REPEAT_WITHIN};
use crate::base::clock::after;
use crate::base::digest::digest;
use crate::identity::IdentityContext;
use crate::ledger::{Stored, Tx};
use crate::model::caller::Identity;
use crate::model::proof::{Proof, ProofMethod};
use crate::model::reason::{Code, Reason};
use crate::store::encryption::StoreKey;

/// Anyone who knows a name can cause this lock, so it does not grow.
const LOCK: Duration = Duration::from_secs(15 * 60);

pub struct PasswordForm {
    pub name: String,
    pub password: SecretString,
    /// Counts only for someone who has an authenticator.
    pub code: SecretString,
    /// What the browser kept of an earlier sign-in.
    pub mark: String,
    /// A secret that the sign-in page gave to this browser.
    pub browser_key: Option<String>,
}

/// A person's newest sign-in form. A double tap or a reload sends it again, and that is no new attempt.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LastForm {
    /// Of what was typed and of the browser's key, without which no guess can be checked against it.
    digest: String,
    signed_in_at: Option<Timestamp>,
}

/// An attempt that the limit on guessing lets through.
struct Attempt {
    person: Identity,
    generation: Uuid,
    hash: Hash,
    /// Which of the person's counts of attempts this browser has.
    counter: usize,
    form_digest: Option<String>,
    is_counted: bool,
}

/// Gives the token of a new sign-in. Every failure gets the same answer.
pub async fn sign_in(
    context: &IdentityContext,
    form: PasswordForm,
) -> Result<SecretString, Reason> {
    static WAITING: Semaphore = Semaphore::const_new(32);
    let _place = WAITING
        .try_acquire()
        .map_err(|_| Code::RateLimited.because("Too many are signing in. Try again."))?;
    let PasswordForm {
        name,
        password,
        code,
        mark,
        browser_key,
    } = form;
    let form_digest =
        browser_key.map(|key| digest([&key, password.expose_secret(), code.expose_secret()]));
    let id = parse_name(&name)
        .ok()
        .filter(|id| context.verifier.trusts(id));
    let begun = context.ledger.transact(move |_, tx, now| {
        id.map_or(Ok(None), |id| begin(tx, &id, &mark, form_digest, now))
    });
    let verified = match begun.await? {
        Some(attempt) => attempt
            .hash
            .clone()
            .matches(password)
            .await
            .then_some(attempt),
        // The same work, so that the time taken does not show who has an account.
        None => Hash::of(password).await.map(|_| None)?,
    };
    let store_key = context.ledger.store_key.clone();
    let started = context.ledger.transact(move |_, tx, now| {
        verified.map_or(Ok(None), |right| finish(tx, right, &store_key, &code, now))
    });
    started.await?.ok_or_else(|| {
        context.ledger.tally.count("SIGN_IN_FAILED", None);
        Code::ProofInvalid.because(
            "The name, password or code is wrong, or the code was used already. \
             Five wrong attempts lock a name for 15 minutes.",
        )
    })
}

fn begin(
    tx: &mut dyn Tx,
    id: &Identity,
    mark: &str,
    form_digest: Option<String>,
    now: Timestamp,
) -> Stored<Option<Attempt>> {
    let Some(mut person) = tx.get::<Person>(id.as_str(), now)? else {
        return Ok(None);
    };
    let counter = usize::from(digest([mark]) == digest([person.mark()]));
    let is_counted = person
        .last_form
        .as_ref()
        .is_none_or(|last| Some(&last.digest) != form_digest.as_ref());
    if is_counted {
        if person.sign_in_attempts[counter].begin(now, LOCK).is_err() {
            return Ok(None);
        }
        person.last_form = form_digest.clone().map(|digest| LastForm {
            digest,
            signed_in_at: None,
        });
        tx.put(&person)?;
    }
    let Person {
        id,
        generation,
        password,
        ..
    } = person;
    Ok(password.map(|hash| Attempt {
        person: id,
        generation,
        hash,
        counter,
        form_digest,
        is_counted,
    }))
}

/// The password was right.
fn finish(
    tx: &mut dyn Tx,
    attempt: Attempt,
    key: &StoreKey,
    code: &SecretString,
    now: Timestamp,
) -> Stored<Option<SecretString>> {
    let Some(mut person) = Person::as_of(tx, &attempt.person, attempt.generation, now)? else {
        return Ok(None);
    };
    let own_form = person
        .last_form
        .as_mut()
        .filter(|last| Some(&last.digest) == attempt.form_digest.as_ref());
    let signed_in_at = own_form.as_ref().and_then(|last| last.signed_in_at);
    let is_double_tap = signed_in_at.is_some_and(|at| now < after(at, REPEAT_WITHIN));
    let check = person
        .authenticator
        .as_mut()
        .map(|authenticator| authenticator.take(key, code, now));
    let is_accepted = match check {
        None | Some(CodeCheck::Right) => true,
        Some(CodeCheck::Repeated) => is_double_tap,
        Some(CodeCheck::Wrong) => false,
    };
    if !is_accepted {
        if check == Some(CodeCheck::Repeated) && attempt.is_counted {
            person.sign_in_attempts[attempt.counter].undo();
        }
        return tx.put(&person).map(|()| None);
    }
    if let Some(last) = own_form {
        last.signed_in_at.get_or_insert(now);
    }
    person.sign_in_attempts[attempt.counter] = Attempts::default();
    let proof = check.map(|_| Proof {
        method: ProofMethod::Totp,
        at: now,
    });
    start(tx, &person, "password", Times::at(now), proof, now).map(Some)
}
