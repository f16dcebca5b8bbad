//! Adds and removes a person's passkeys.
//!
//! A first passkey is set up like any first factor: soon after signing in, by someone who has none.
//! After that, only a passkey of theirs can add or remove one, and never the last. So a stolen
//! session or password gains nothing, and the audit log shows which key vouched for which.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};
use webauthn_rs_core::proto::RegisterPublicKeyCredential;

use super::webauthn::{ALGORITHMS, PublicKey, Purpose};
use super::{Ceremony, Passkey, challenge, descriptors, not_accepted, prove, site};
use crate::base::digest::digest;
use crate::identity::IdentityContext;
use crate::identity::people::Person;
use crate::identity::people::proof::{ask_for_a_reset, check_may_set_up};
use crate::identity::people::sign_in::{SignedIn, end_others};
use crate::ledger::{Stored, Tx};
use crate::model::reason::{Code, Reason};

const MAX_PASSKEYS: usize = 10;
const MAX_LABEL_CHARS: usize = 60;

/// A challenge for making a passkey.
pub fn creation_options(context: &IdentityContext, signed_in: &SignedIn) -> Result<Value, Reason> {
    let person = &signed_in.person;
    check_room(context, signed_in)?;
    let name = person.id.subject();
    let algorithms = ALGORITHMS.map(|alg| json!({ "type": "public-key", "alg": alg as i64 }));
    let options = json!({
        "rp": { "id": site(context)?.id, "name": "Lango" },
        "user": { "id": user_handle(person), "name": name, "displayName": name },
        "pubKeyCredParams": algorithms,
        "authenticatorSelection": { "residentKey": "required", "userVerification": "required" },
        "excludeCredentials": descriptors(person),
        "attestation": "none",
    });
    let holder = person.id.as_str();
    Ok(challenge(context, Purpose::Enrol, holder, &[], options))
}

/// The same after a reset, so that the authenticator replaces the passkey that the reset ended.
fn user_handle(person: &Person) -> String {
    let handle = digest(["user handle", person.id.as_str()]);
    BASE64_URL_SAFE_NO_PAD.encode(&handle[..32])
}

/// Refuses before the authenticator makes a passkey that would be of no use.
fn check_room(context: &IdentityContext, signed_in: &SignedIn) -> Result<(), Reason> {
    let person = &signed_in.person;
    if person.passkeys.len() >= MAX_PASSKEYS {
        let message = format!("You have {MAX_PASSKEYS} passkeys. Remove one first.");
        return Err(Code::WrongState.because(message));
    }
    if !person.passkeys.is_empty() {
        return Ok(());
    }
    if !person.factors(&context.proof_rules).is_empty() {
        return Err(ask_for_a_reset());
    }
    check_may_set_up(context, signed_in)
}

struct NewPasskey {
    ceremony: Ceremony<RegisterPublicKeyCredential>,
    public: PublicKey,
    counter: u32,
}

impl NewPasskey {
    fn read(context: &IdentityContext, person: &Person, answer: &str) -> Result<Self, Reason> {
        let ceremony: Ceremony<RegisterPublicKeyCredential> =
            Ceremony::read(context, Purpose::Enrol, person.id.as_str(), answer)?;
        let (public, counter) = (ceremony.site)
            .check_registration(&ceremony.answer.credential, &ceremony.challenge)
            .map_err(not_accepted)?;
        Ok(Self {
            ceremony,
            public,
            counter,
        })
    }
}

/// What one of the person's passkeys must approve, to add the one in `registration`.
pub fn addition_of(
    context: &IdentityContext,
    person: &Person,
    registration: &str,
) -> Result<String, Reason> {
    let new = NewPasskey::read(context, person, registration)?;
    Ok(new.public.addition())
}

/// The same, to remove one.
pub fn removal_of(fingerprint: &str) -> String {
    format!("remove passkey {fingerprint}")
}

async fn check_signed(
    context: &IdentityContext,
    signed_in: &SignedIn,
    assertion: Option<&str>,
    change: &str,
) -> Result<(), Reason> {
    let assertion =
        assertion.ok_or_else(|| Code::ProofRequired.because("This takes one of your passkeys."))?;
    let proven = prove(context, signed_in.caller(), assertion).await?;
    proven.check_covers(change)
}

/// `assertion` is by a passkey that the person has already, and is not needed for their first.
pub async fn add(
    context: &IdentityContext,
    signed_in: &SignedIn,
    label: &str,
    registration: &str,
    assertion: Option<&str>,
) -> Result<(), Reason> {
    let new = NewPasskey::read(context, &signed_in.person, registration)?;
    let fingerprint = new.public.fingerprint();
    let earlier = fingerprints(&signed_in.person);
    // A resubmitted form adds the same passkey twice, which is not an error.
    if earlier.contains(&fingerprint) {
        return Ok(());
    }
    check_room(context, signed_in)?;
    if !earlier.is_empty() {
        check_signed(context, signed_in, assertion, &new.public.addition()).await?;
    }
    let label: String = label.chars().take(MAX_LABEL_CHARS).collect();
    let (id, generation) = (signed_in.person.id.clone(), signed_in.person.generation);
    let rules = context.proof_rules.clone();
    let added = context.ledger.transact(move |ledger, tx, now| {
        let Some(mut person) = Person::as_of(tx, &id, generation, now)? else {
            return Ok(Err(changed_meanwhile()));
        };
        let has_other_factor = earlier.is_empty() && !person.factors(&rules).is_empty();
        if has_other_factor || fingerprints(&person) != earlier {
            return Ok(Err(changed_meanwhile()));
        }
        if is_taken(tx, &new.public, now)? {
            let message = "That passkey is someone else's. Each person needs their own.";
            return Ok(Err(Code::WrongState.because(message)));
        }
        if let Err(reason) = new.ceremony.use_up(tx, now)? {
            return Ok(Err(reason));
        }
        let detail = json!({
            "passkey": fingerprint,
            "public_key": new.public,
        });
        person.passkeys.push(Passkey {
            public: new.public,
            label,
            added_at: now,
            used_at: None,
            counter: new.counter,
        });
        person
            .store_own_change(ledger, tx, "passkey_added", detail, now)
            .map(Ok)
    });
    added.await?
}

/// The passkey may have been stolen, so this also ends the person's other sessions, and withdraws
/// their votes on unsent calls.
pub async fn remove(
    context: &IdentityContext,
    signed_in: &SignedIn,
    fingerprint: &str,
    assertion: Option<&str>,
) -> Result<(), Reason> {
    let earlier = fingerprints(&signed_in.person);
    let Some(index) = earlier.iter().position(|own| own == fingerprint) else {
        return Ok(());
    };
    if earlier.len() == 1 {
        return Err(ask_for_a_reset());
    }
    check_signed(context, signed_in, assertion, &removal_of(fingerprint)).await?;
    let (caller, generation) = (signed_in.caller(), signed_in.person.generation);
    let removed = context.ledger.transact(move |ledger, tx, now| {
        let person = Person::as_of(tx, &caller.id, generation, now)?;
        let Some(mut person) = person.filter(|person| fingerprints(person) == earlier) else {
            return Ok(Err(changed_meanwhile()));
        };
        person.passkeys.remove(index);
        end_others(tx, &caller, now)?;
        ledger.withdraw_votes_of(tx, &person.id, now)?;
        let detail = json!({ "passkey": earlier[index] });
        person
            .store_own_change(ledger, tx, "passkey_removed", detail, now)
            .map(Ok)
    });
    removed.await?
}

fn fingerprints(person: &Person) -> Vec<String> {
    let passkeys = person.passkeys.iter();
    passkeys.map(|own| own.public.fingerprint()).collect()
}

/// One key under two names would be two votes for one touch.
fn is_taken(tx: &mut dyn Tx, new: &PublicKey, now: Timestamp) -> Stored<bool> {
    let people = tx.all::<Person>(now)?;
    let mut passkeys = people.iter().flat_map(|person| &person.passkeys);
    Ok(passkeys
        .any(|own| own.public.key == new.key || own.public.credential_id == new.credential_id))
}

fn changed_meanwhile() -> Reason {
    Code::WrongState.because("Your account has just changed. Look at it again.")
}
