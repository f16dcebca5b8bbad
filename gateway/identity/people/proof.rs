//! Step-up authentication: checks a passkey, a PIN, a TOTP code or a recent sign-in before a
//! decision. The console, the command line and the API all use it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;

use super::factors::{Attempts, Authenticator, CodeCheck, Hash};
use super::sign_in::{SignIn, SignedIn};
use super::{Person, passkeys};
use crate::base::clock::after;
use crate::identity::IdentityContext;
use crate::ledger::{CommandResult, Stored, Tx};
use crate::model::audit::{Event, Kind};
use crate::model::caller::{Caller, Identity};
use crate::model::proof::{CLOCK_SKEW, Proof, ProofMethod, ProofRules, Proven};
use crate::model::reason::{Code, Reason};

const LONGEST_LOCK: Duration = Duration::from_secs(24 * 3600);
/// How long a PIN or code covers further decisions in the same session.
const PROOF_LIFETIME: Duration = Duration::from_secs(10 * 60);
const PIN_DIGITS: std::ops::RangeInclusive<usize> = 6..=12;

/// The person's factor. With none, they must have given one in the past ten minutes of this
/// sign-in. Someone who has no factor must have signed in recently.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Offered {
    /// The code that their authenticator app shows.
    #[serde(serialize_with = "exposed")]
    #[schemars(with = "Option<String>")]
    pub totp: Option<SecretString>,
    #[serde(serialize_with = "exposed")]
    #[schemars(with = "Option<String>")]
    pub pin: Option<SecretString>,
    /// A passkey's answer to a challenge, which only the console can ask for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passkey: Option<String>,
}

fn exposed<S: Serializer>(secret: &Option<SecretString>, serializer: S) -> Result<S::Ok, S::Error> {
    secret
        .as_ref()
        .map(ExposeSecret::expose_secret)
        .serialize(serializer)
}

pub async fn prove(
    context: &IdentityContext,
    caller: &Arc<Caller>,
    offered: Offered,
) -> Result<Proven, Reason> {
    if let Some(answer) = &offered.passkey {
        return passkeys::prove(context, caller.clone(), answer).await;
    }
    let rules = context.proof_rules.clone();
    let requester = caller.clone();
    let found = context.ledger.transact(move |_, tx, now| {
        let holder = factor_holder(tx, &requester.id, &rules, now)?;
        Ok((
            holder,
            SignIn::of(tx, &requester, now)?.and_then(|sign_in| sign_in.proof),
        ))
    });
    let (holder, session_proof) = found.await?;
    let rules = &context.proof_rules;
    let factors = holder
        .as_ref()
        .map_or_else(Vec::new, |person| person.factors(rules));
    let proof = match (holder, offered.totp, offered.pin) {
        (Some(person), Some(code), _) if factors.contains(&ProofMethod::Totp) => {
            check_totp(context, caller.clone(), person.id, code).await?
        }
        (Some(person), _, Some(pin)) if factors.contains(&ProofMethod::Pin) => {
            check_pin(context, person.id, pin).await?;
            let caller = caller.clone();
            context
                .ledger
                .transact(move |_, tx, now| save_to_session(tx, &caller, ProofMethod::Pin, now))
                .await?
        }
        (_, None, None) => recent_proof(
            rules,
            caller,
            &factors,
            session_proof,
            context.ledger.clock.now(),
        )
        .ok_or_else(|| proof_required(rules, &factors))?,
        _ => return Err(proof_required(rules, &factors)),
    };
    Ok(Proven::new(caller.id.clone(), proof))
}

/// The proof that a person has without entering anything: a factor entered recently in this session
/// or, if they have no factor, a recent sign-in. With a factor enrolled, a sign-in alone does not
/// count, since the cookie may be stolen or the screen left unlocked.
pub fn recent_proof(
    rules: &ProofRules,
    caller: &Caller,
    factors: &[ProofMethod],
    session_proof: Option<Proof>,
    now: Timestamp,
) -> Option<Proof> {
    if factors.is_empty() {
        return caller
            .sign_in()
            .filter(|proof| rules.counts(*proof) && is_within(proof, rules.sign_in_within, now));
    }
    session_proof.filter(|proof| rules.counts(*proof) && is_within(proof, PROOF_LIFETIME, now))
}

fn is_within(proof: &Proof, age: Duration, now: Timestamp) -> bool {
    proof.at <= after(now, CLOCK_SKEW) && now < after(proof.at, age)
}

/// Finds the account that holds this person's PIN or authenticator. An outside issuer may use
/// different subjects in access tokens and ID tokens, so aliases are searched too; otherwise an
/// access token would bypass the factor.
fn factor_holder(
    tx: &mut dyn Tx,
    id: &Identity,
    rules: &ProofRules,
    now: Timestamp,
) -> Stored<Option<Person>> {
    let has_factor = |person: &Person| !person.factors(rules).is_empty();
    let own = tx.get::<Person>(id.as_str(), now)?;
    if own.is_some() || id.issuer().is_none() {
        return Ok(own.filter(has_factor));
    }
    for person in tx.all::<Person>(now)?.into_iter().filter(has_factor) {
        if person.id.is_same_person(tx, id, now)? {
            return Ok(Some(person));
        }
    }
    Ok(None)
}

fn proof_required(rules: &ProofRules, factors: &[ProofMethod]) -> Reason {
    let way = if factors.contains(&ProofMethod::Passkey) {
        "your passkey, in the console or at a new `lango login`".to_owned()
    } else if factors.contains(&ProofMethod::Totp) {
        "a code from your authenticator".to_owned()
    } else if factors.contains(&ProofMethod::Pin) {
        "your PIN".to_owned()
    } else if rules.takes(ProofMethod::SignIn) {
        let within = humantime::format_duration(rules.sign_in_within);
        format!("a sign-in in the past {within}, since you have no passkey, PIN or authenticator")
    } else {
        "set one up in the console, under Account".to_owned()
    };
    Code::ProofRequired.because(format!("This takes fresh proof that it is you: {way}."))
}

/// Records a verified factor in the caller's session, if there is one.
pub(super) fn save_to_session(
    tx: &mut dyn Tx,
    caller: &Caller,
    method: ProofMethod,
    now: Timestamp,
) -> Stored<Proof> {
    let proof = Proof { method, at: now };
    if let Some(mut sign_in) = SignIn::of(tx, caller, now)? {
        sign_in.proof = Some(proof);
        tx.put(&sign_in)?;
    }
    Ok(proof)
}

/// Counts an attempt against the lockout, and returns the result of `use_factor`.
fn attempt<T>(
    tx: &mut dyn Tx,
    id: &Identity,
    now: Timestamp,
    use_factor: impl FnOnce(&mut Person) -> Option<T>,
) -> CommandResult<T> {
    let missing = || Code::ProofRequired.because("Your account was just reset. Sign in again.");
    let Some(mut person) = tx.get::<Person>(id.as_str(), now)? else {
        return Ok(Err(missing()));
    };
    let used = person
        .proof_attempts
        .begin(now, LONGEST_LOCK)
        .and_then(|()| use_factor(&mut person).ok_or_else(missing));
    if used.is_ok() {
        tx.put(&person)?;
    }
    Ok(used)
}

async fn check_totp(
    context: &IdentityContext,
    caller: Arc<Caller>,
    id: Identity,
    code: SecretString,
) -> Result<Proof, Reason> {
    let store_key = context.ledger.store_key.clone();
    let proven = context.ledger.transact(move |_, tx, now| {
        let checked = attempt(tx, &id, now, |person| {
            let check = person
                .authenticator
                .as_mut()?
                .verify_code(&store_key, &code, now);
            match check {
                CodeCheck::Right => person.proof_attempts = Attempts::default(),
                CodeCheck::Repeated => person.proof_attempts.undo(),
                CodeCheck::Wrong => {}
            }
            Some(check)
        });
        Ok(match checked? {
            Ok(CodeCheck::Right) => Ok(save_to_session(tx, &caller, ProofMethod::Totp, now)?),
            // A repeated code is no new proof, but this session may still be covered by its first
            // use.
            Ok(CodeCheck::Repeated) => {
                let earlier = SignIn::of(tx, &caller, now)?.and_then(|sign_in| sign_in.proof);
                earlier
                    .filter(|proof| {
                        proof.method == ProofMethod::Totp && is_within(proof, PROOF_LIFETIME, now)
                    })
                    .ok_or_else(|| {
                        Code::ProofInvalid
                            .because("That code was entered before. Wait for the next one.")
                    })
            }
            Ok(CodeCheck::Wrong) => Err(wrong_code()),
            Err(reason) => Err(reason),
        })
    });
    proven.await?
}

fn wrong_code() -> Reason {
    Code::ProofInvalid.because("That code is wrong. Enter the one that the app shows now.")
}

/// Hashing is too slow to run in a transaction, so the attempt is counted in one transaction and
/// its result is recorded in a second.
async fn check_pin(
    context: &IdentityContext,
    id: Identity,
    pin: SecretString,
) -> Result<(), Reason> {
    enum PinCheck {
        Right,
        SameAsLastWrong,
        Wrong(Hash),
    }
    let person_id = id.clone();
    let hashes = |person: &mut Person| Some((person.pin.clone()?, person.last_wrong_pin.clone()));
    let (right, last_wrong) = context
        .ledger
        .transact(move |_, tx, now| attempt(tx, &person_id, now, hashes))
        .await??;
    let check = if right.matches(pin.clone()).await {
        PinCheck::Right
    } else if let Some(last_wrong) = last_wrong
        && last_wrong.matches(pin.clone()).await
    {
        PinCheck::SameAsLastWrong
    } else {
        PinCheck::Wrong(Hash::of(pin).await?)
    };
    let is_right = matches!(check, PinCheck::Right);
    let recorded = context.ledger.transact(move |_, tx, now| {
        let Some(mut person) = tx.get::<Person>(id.as_str(), now)? else {
            return Ok(());
        };
        match check {
            PinCheck::Right => {
                person.proof_attempts = Attempts::default();
                person.last_wrong_pin = None;
            }
            PinCheck::SameAsLastWrong => person.proof_attempts.undo(),
            PinCheck::Wrong(hash) => person.last_wrong_pin = Some(hash),
        }
        tx.put(&person)
    });
    recorded.await?;
    if is_right {
        Ok(())
    } else {
        Err(Code::ProofInvalid.because("That PIN is wrong."))
    }
}

pub enum NewFactor {
    Authenticator { seed: String, code: SecretString },
    Pin(SecretString),
}

/// Enrols a first factor. A second is refused, or a stolen session could add a factor of its own.
pub async fn add_factor(
    context: &IdentityContext,
    signed_in: &SignedIn,
    new: NewFactor,
) -> Result<(), Reason> {
    check_may_set_up(context, signed_in)?;
    let (method, authenticator, pin) = match &new {
        NewFactor::Authenticator { seed, code } => {
            let mut authenticator = Authenticator::encrypted(seed, &context.ledger.store_key);
            let is_right = authenticator.verify_code(
                &context.ledger.store_key,
                code,
                context.ledger.clock.now(),
            ) == CodeCheck::Right;
            (
                ProofMethod::Totp,
                Some(is_right.then_some(authenticator).ok_or_else(wrong_code)?),
                None,
            )
        }
        NewFactor::Pin(pin) => {
            let digits = pin.expose_secret();
            if !PIN_DIGITS.contains(&digits.len())
                || !digits.bytes().all(|byte| byte.is_ascii_digit())
            {
                return Err(Code::InvalidRequest.because("A PIN is 6 to 12 digits."));
            }
            (ProofMethod::Pin, None, Some(Hash::of(pin.clone()).await?))
        }
    };
    let rules = context.proof_rules.clone();
    let id = signed_in.person.id.clone();
    let generation = signed_in.person.generation;
    // If the factor is not added, the inner `Err` carries the stored person.
    let added = context.ledger.transact(move |_, tx, now| {
        let person = Person::as_of(tx, &id, generation, now)?;
        let Some(person) = person
            .clone()
            .filter(|person| person.factors(&rules).is_empty() && rules.takes(method))
        else {
            return Ok(Err(person));
        };
        let authenticator = authenticator.or(person.authenticator);
        let pin = pin.or(person.pin);
        // Clear `last_form`: an earlier sign-in had no code, and must not be accepted as a
        // resubmission.
        tx.put(&Person {
            authenticator,
            pin,
            last_form: None,
            ..person
        })?;
        let detail = json!({ "change": "factor_added", "person": id, "method": method });
        tx.audit(&Event::new(Kind::AccountChanged, now).by(&id).with(detail))
            .map(Ok)
    });
    // A resubmitted form sets the same factor twice, which is not an error.
    let is_set = match (added.await?, new) {
        (Ok(()), _) => true,
        (
            Err(Some(Person {
                authenticator: Some(stored),
                ..
            })),
            NewFactor::Authenticator { seed, .. },
        ) => stored.has_seed(&context.ledger.store_key, &seed),
        (
            Err(Some(Person {
                id, pin: Some(_), ..
            })),
            NewFactor::Pin(pin),
        ) => check_pin(context, id, pin).await.is_ok(),
        (Err(_), _) => false,
    };
    if is_set {
        Ok(())
    } else {
        Err(ask_for_a_reset())
    }
}

pub(super) fn check_may_set_up(
    context: &IdentityContext,
    signed_in: &SignedIn,
) -> Result<(), Reason> {
    if signed_in.may_set_up_proof(context.ledger.clock.now()) {
        Ok(())
    } else {
        Err(Code::ProofRequired.because("Sign in again first."))
    }
}

pub(super) fn ask_for_a_reset() -> Reason {
    Code::WrongState.because("To change your proof, ask an administrator for a reset.")
}
