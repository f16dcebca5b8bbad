//! Verifies a person for one decision. The console, the command line and the API all come here.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;

use super::factors::{Attempts, Authenticator, Hash};
use super::{Person, sign_in::SignedIn};
use crate::audit::{Event, Kind};
use crate::auth::{Caller, Identity, Proof, ProofMethod, ProofRules, Proven};
use crate::call::Context;
use crate::clock::after;
use crate::ledger::{Ruling, Tx};
use crate::reason::{Code, Reason};

const LONGEST_LOCK: Duration = Duration::from_secs(24 * 3600);
/// An issuer's clock may run this far ahead of ours.
const CLOCK_SKEW: Duration = Duration::from_secs(60);
const PIN_DIGITS: std::ops::RangeInclusive<usize> = 6..=12;

/// What the person typed. With neither, their sign-in must be recent.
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
}

fn exposed<S: Serializer>(secret: &Option<SecretString>, serializer: S) -> Result<S::Ok, S::Error> {
    secret.as_ref().map(ExposeSecret::expose_secret).serialize(serializer)
}

pub async fn prove(context: &Context, caller: &Caller, offered: Offered) -> Result<Proven, Reason> {
    let (rules, now, person) = (&context.proof_rules, context.clock.now(), caller.id.clone());
    let method = match (offered.totp, offered.pin) {
        (Some(code), _) if rules.takes(ProofMethod::Totp) => by_code(context, person.clone(), code).await?,
        (_, Some(pin)) if rules.takes(ProofMethod::Pin) => by_pin(context, person.clone(), pin).await?,
        (None, None) => {
            return Ok(Proven { person, proof: recent_sign_in(rules, caller, now).ok_or(required(rules))? });
        }
        _ => return Err(required(rules)),
    };
    Ok(Proven { person, proof: Proof { method, at: now } })
}

/// The caller's sign-in, if that alone is proof enough now.
pub fn recent_sign_in(rules: &ProofRules, caller: &Caller, now: Timestamp) -> Option<Proof> {
    let is_recent = |proof: &Proof| proof.at <= after(now, CLOCK_SKEW) && now < after(proof.at, rules.sign_in_within);
    caller.sign_in().filter(is_recent).filter(|_| rules.takes(ProofMethod::SignIn))
}

fn required(rules: &ProofRules) -> Reason {
    let within = humantime::format_duration(rules.sign_in_within);
    let way = |method: &ProofMethod| match method {
        ProofMethod::Totp => "a code from your authenticator".to_owned(),
        ProofMethod::Pin => "your PIN".to_owned(),
        ProofMethod::SignIn | ProofMethod::Token => {
            format!("a sign-in in the past {within}")
        }
    };
    let ways: Vec<String> = rules.proof.iter().map(way).collect();
    Code::ProofRequired.because(format!("This takes fresh proof that it is you: {}.", ways.join(", or ")))
}

/// Counts an attempt by `method`, and gives what `use_factor` makes of the person.
fn attempt<T>(
    tx: &mut dyn Tx,
    id: &Identity,
    method: ProofMethod,
    now: Timestamp,
    use_factor: impl FnOnce(&mut Person) -> Option<T>,
) -> Ruling<T> {
    let missing =
        || Code::ProofRequired.because(format!("You have no {method}. Set one up in the console, under Account."));
    let Some(mut person) = tx.get::<Person>(id.as_str(), now)? else { return Ok(Err(missing())) };
    let used =
        person.proof_attempts.begin(now, LONGEST_LOCK).and_then(|()| use_factor(&mut person).ok_or_else(missing));
    if used.is_ok() {
        tx.put(&person)?;
    }
    Ok(used)
}

async fn by_code(context: &Context, id: Identity, code: SecretString) -> Result<ProofMethod, Reason> {
    let store_key = context.store_key.clone();
    let taken = context.transact(move |_, tx, now| {
        attempt(tx, &id, ProofMethod::Totp, now, |person| {
            let is_right = person.authenticator.as_mut()?.take(&store_key, &code, now);
            is_right.then(|| person.proof_attempts = Attempts::default());
            Some(is_right)
        })
    });
    taken.await??.then_some(ProofMethod::Totp).ok_or_else(wrong_code)
}

fn wrong_code() -> Reason {
    Code::ProofInvalid.because("That code is wrong, or was used already. Wait for the next one.")
}

async fn by_pin(context: &Context, id: Identity, pin: SecretString) -> Result<ProofMethod, Reason> {
    let whose = id.clone();
    let begun = context.transact(move |_, tx, now| attempt(tx, &whose, ProofMethod::Pin, now, |it| it.pin.clone()));
    if !begun.await??.matches(pin).await {
        return Err(Code::ProofInvalid.because("That PIN is wrong."));
    }
    let forgiven = context.transact(move |_, tx, now| {
        let person = tx.get::<Person>(id.as_str(), now)?;
        person.map_or(Ok(()), |person| tx.put(&Person { proof_attempts: Attempts::default(), ..person }))
    });
    Ok(forgiven.await.map(|()| ProofMethod::Pin)?)
}

pub enum NewFactor {
    Authenticator { seed: String, code: SecretString },
    Pin(SecretString),
}

/// Only for someone who has none: otherwise a stolen sign-in could put its own beside theirs.
pub async fn add_factor(context: &Context, signed_in: &SignedIn, new: NewFactor) -> Result<(), Reason> {
    if !signed_in.may_set_up_proof(context.clock.now()) {
        return Err(Code::ProofRequired.because("Sign in again first."));
    }
    let (method, authenticator, pin) = match new {
        NewFactor::Authenticator { seed, code } => {
            let mut authenticator = Authenticator::encrypted(&seed, &context.store_key);
            let is_right = authenticator.take(&context.store_key, &code, context.clock.now());
            (ProofMethod::Totp, Some(is_right.then_some(authenticator).ok_or_else(wrong_code)?), None)
        }
        NewFactor::Pin(pin) => {
            let digits = pin.expose_secret();
            if !PIN_DIGITS.contains(&digits.len()) || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
                return Err(Code::InvalidRequest.because("A PIN is 6 to 12 digits."));
            }
            (ProofMethod::Pin, None, Some(Hash::of(pin).await?))
        }
    };
    let (rules, id, generation) =
        (context.proof_rules.clone(), signed_in.person.id.clone(), signed_in.person.generation);
    let added = context.transact(move |_, tx, now| {
        let person = Person::as_of(tx, &id, generation, now)?.filter(|it| it.factors(&rules).is_empty());
        let Some(person) = person.filter(|_| rules.takes(method)) else {
            return Ok(Err(Code::WrongState.because("To change your proof, ask an administrator for a reset.")));
        };
        tx.put(&Person { authenticator: authenticator.or(person.authenticator), pin: pin.or(person.pin), ..person })?;
        let detail = json!({ "change": "factor_added", "person": id, "method": method });
        tx.audit(&Event::new(Kind::AccountChanged, now).by(&id).with(detail)).map(Ok)
    });
    added.await?
}
