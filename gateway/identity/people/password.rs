//! Signs a person in by their password, and by their authenticator if they have one, and changes a
//! password.

use std::time::Duration;

use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Semaphore;
use uuid::Uuid;

use super::factors::{Attempts, CodeCheck, Hash};
use super::roster::parse_name;
use super::sign_in::{SessionTimes, SignedIn, end_others, start};
use super::{Offered, Person, REPEAT_WITHIN, prove};
use crate::base::clock::after;
use crate::base::digest::digest;
use crate::identity::IdentityContext;
use crate::ledger::{Stored, Tx};
use crate::model::caller::Identity;
use crate::model::proof::{Proof, ProofMethod};
use crate::model::reason::{Code, Reason};
use crate::store::encryption::StoreKey;

/// Anyone who knows a name can trigger this lockout, so it has no backoff.
const LOCKOUT: Duration = Duration::from_secs(15 * 60);

pub struct PasswordForm {
    pub name: String,
    pub password: SecretString,
    /// The TOTP code. Ignored for a person without an authenticator.
    pub code: SecretString,
    /// The device cookie from an earlier sign-in, or empty.
    pub device_cookie: String,
    /// A secret that the sign-in page gave to this browser.
    pub browser_key: Option<String>,
}

/// A person's latest sign-in form, kept so that a double click or reload is not counted as another
/// attempt.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LastForm {
    /// Covers the password, the code and the browser's key. The key is not stored, so the digest
    /// cannot be used to guess the password offline.
    digest: String,
    signed_in_at: Option<Timestamp>,
}

/// A sign-in attempt that passed the lockout check.
struct Attempt {
    person: Identity,
    generation: Uuid,
    hash: Hash,
    /// The index into `Person::sign_in_attempts` for this browser.
    counter: usize,
    form_digest: Option<String>,
    is_counted: bool,
}

/// Returns the token of a new session. Wrong names, passwords and codes all get the same error.
pub async fn sign_in(
    context: &IdentityContext,
    form: PasswordForm,
) -> Result<SecretString, Reason> {
    static WAITING: Semaphore = Semaphore::const_new(32);
    let _permit = WAITING
        .try_acquire()
        .map_err(|_| Code::RateLimited.because("Too many sign-ins are in progress. Try again."))?;
    let PasswordForm {
        name,
        password,
        code,
        device_cookie,
        browser_key,
    } = form;
    let form_digest =
        browser_key.map(|key| digest([&key, password.expose_secret(), code.expose_secret()]));
    let id = parse_name(&name)
        .ok()
        .filter(|id| context.verifier.trusts(id));
    let begun = context.ledger.transact(move |_, tx, now| {
        id.map_or(Ok(None), |id| {
            begin(tx, &id, &device_cookie, form_digest, now)
        })
    });
    let verified = match begun.await? {
        Some(attempt) => attempt
            .hash
            .clone()
            .matches(password)
            .await
            .then_some(attempt),
        // Hash anyway, so that timing does not reveal whether the account exists.
        None => Hash::of(password).await.map(|_| None)?,
    };
    let store_key = context.ledger.store_key.clone();
    let started = context.ledger.transact(move |_, tx, now| {
        verified.map_or(Ok(None), |attempt| {
            finish(tx, attempt, &store_key, &code, now)
        })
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
    device_cookie: &str,
    form_digest: Option<String>,
    now: Timestamp,
) -> Stored<Option<Attempt>> {
    let Some(mut person) = tx.get::<Person>(id.as_str(), now)? else {
        return Ok(None);
    };
    let counter = usize::from(digest([device_cookie]) == digest([person.device_cookie()]));
    let is_counted = person
        .last_form
        .as_ref()
        .is_none_or(|last| Some(&last.digest) != form_digest.as_ref());
    if is_counted {
        if person.sign_in_attempts[counter]
            .begin(now, LOCKOUT)
            .is_err()
        {
            tracing::debug!(
                known_device = counter == 1,
                "refused a sign-in to a locked account"
            );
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

/// Checks the TOTP code and starts the session, after the password has been verified.
fn finish(
    tx: &mut dyn Tx,
    attempt: Attempt,
    key: &StoreKey,
    code: &SecretString,
    now: Timestamp,
) -> Stored<Option<SecretString>> {
    // The password may have been changed while it was being checked.
    let person = Person::as_of(tx, &attempt.person, attempt.generation, now)?;
    let Some(mut person) = person.filter(|person| person.password.as_ref() == Some(&attempt.hash))
    else {
        return Ok(None);
    };
    let same_form = person
        .last_form
        .as_mut()
        .filter(|last| Some(&last.digest) == attempt.form_digest.as_ref());
    let signed_in_at = same_form.as_ref().and_then(|last| last.signed_in_at);
    let is_resubmission = signed_in_at.is_some_and(|at| now < after(at, REPEAT_WITHIN));
    let check = person
        .authenticator
        .as_mut()
        .map(|authenticator| authenticator.verify_code(key, code, now));
    let is_accepted = match check {
        None | Some(CodeCheck::Right) => true,
        Some(CodeCheck::Repeated) => is_resubmission,
        Some(CodeCheck::Wrong) => false,
    };
    if !is_accepted {
        if check == Some(CodeCheck::Repeated) && attempt.is_counted {
            person.sign_in_attempts[attempt.counter].undo();
        }
        return tx.put(&person).map(|()| None);
    }
    if let Some(last) = same_form {
        last.signed_in_at.get_or_insert(now);
    }
    person.sign_in_attempts[attempt.counter] = Attempts::default();
    let proof = check.map(|_| Proof {
        method: ProofMethod::Totp,
        at: now,
    });
    start(tx, &person, "password", SessionTimes::at(now), proof, now).map(Some)
}

/// Replaces a password, and ends the person's other sessions. It takes the old password, and the
/// person's factor if they have one. Unlike a reset, it gives the account to nobody new, so it needs
/// no second person, and they can still approve what was held before.
pub async fn change(
    context: &IdentityContext,
    signed_in: &SignedIn,
    old: SecretString,
    new: SecretString,
    offered: Offered,
) -> Result<(), Reason> {
    /// The counter of the browsers that the person has signed in from.
    const COUNTER: usize = 1;
    let new = Hash::of_new_password(new).await?;
    let (caller, generation) = (signed_in.caller(), signed_in.person.generation);
    let no_password = || Code::WrongState.because("You have no password here to change.");
    let id = caller.id.clone();
    let counted = context.ledger.transact(move |_, tx, now| {
        let Some(mut person) = Person::as_of(tx, &id, generation, now)? else {
            return Ok(Err(no_password()));
        };
        let allowed = person.sign_in_attempts[COUNTER].begin(now, LOCKOUT);
        tx.put(&person)?;
        Ok(allowed.and_then(|()| person.password.ok_or_else(no_password)))
    });
    if !counted.await??.matches(old).await {
        return Err(Code::ProofInvalid.because("Your present password is not that one."));
    }
    let proof = if signed_in.person.factors(&context.proof_rules).is_empty() {
        None
    } else {
        Some(prove(context, &caller, offered).await?.proof)
    };
    let changed = context.ledger.transact(move |ledger, tx, now| {
        let Some(mut person) = Person::as_of(tx, &caller.id, generation, now)? else {
            return Ok(Err(no_password()));
        };
        person.password = Some(new);
        person.sign_in_attempts[COUNTER] = Attempts::default();
        person.last_form = None;
        end_others(tx, &caller, now)?;
        let detail = json!({ "proof": proof });
        (person.store_own_change(ledger, tx, "password_changed", detail, now)).map(Ok)
    });
    changed.await?
}
