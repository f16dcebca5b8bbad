//! Passkeys, for signing in and as proof.
//!
//! A challenge is a digest of its purpose, its holder, a nonce and what is being approved. The
//! nonce is its own expiry under the store key, so asking for a challenge stores nothing, and any
//! node can check the answer. A challenge that has been answered is kept until it expires, which
//! makes each answer work once.

mod enrolment;
pub mod webauthn;

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use secrecy::SecretString;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use webauthn_rs_core::error::WebauthnError;
use webauthn_rs_core::proto::PublicKeyCredential;

pub use enrolment::{add, addition_of, creation_options, removal_of, remove};
use webauthn::{Assertion, Challenge, PublicKey, Purpose, RelyingParty, TIMEOUT};

use super::Person;
use super::proof::save_to_session;
use super::sign_in::{self, SessionTimes};
use crate::base::clock::after;
use crate::base::digest::digest;
use crate::identity::IdentityContext;
use crate::ledger::documents::Document;
use crate::ledger::{CommandResult, Tx};
use crate::model::audit::{Event, Kind};
use crate::model::caller::{Caller, Identity};
use crate::model::proof::{Proof, ProofMethod, Proven};
use crate::model::reason::{Code, Reason};

#[derive(Clone, Serialize, Deserialize)]
pub struct Passkey {
    pub public: PublicKey,
    /// What its person calls it.
    pub label: String,
    pub added_at: Timestamp,
    pub used_at: Option<Timestamp>,
    counter: u32,
}

/// What the console's script sends back: a challenge's inputs, and the authenticator's response.
#[derive(Deserialize)]
struct Answer<Credential> {
    nonce: String,
    #[serde(default)]
    approves: Vec<String>,
    credential: Credential,
}

/// What a nonce decrypts to. The field's name keeps any other ciphertext from passing for one.
#[derive(Serialize, Deserialize)]
struct Nonce {
    passkey_challenge_until: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct AnsweredChallenge {
    challenge: String,
    expires_at: Timestamp,
}

impl Document for AnsweredChallenge {
    const KIND: &str = "answered_challenge";

    fn id(&self) -> String {
        self.challenge.clone()
    }

    fn expires_at(&self) -> Option<Timestamp> {
        Some(self.expires_at)
    }
}

/// An answer to a challenge that this gateway issued, whose signature has yet to be checked.
struct Ceremony<Credential> {
    site: RelyingParty,
    challenge: Challenge,
    expires_at: Timestamp,
    answer: Answer<Credential>,
}

impl<Credential: DeserializeOwned> Ceremony<Credential> {
    fn read(
        context: &IdentityContext,
        purpose: Purpose,
        holder: &str,
        answer: &str,
    ) -> Result<Self, Reason> {
        let site = site(context)?;
        let answer: Answer<Credential> = serde_json::from_str(answer).map_err(|_| {
            Code::ProofInvalid.because("The passkey's answer cannot be read. Try again.")
        })?;
        let nonce: Nonce =
            (context.ledger.store_key.decrypt_json(&answer.nonce)).ok_or_else(too_late)?;
        Ok(Self {
            site,
            challenge: Challenge::new(purpose, holder, &answer.nonce, &answer.approves),
            expires_at: nonce.passkey_challenge_until,
            answer,
        })
    }

    /// Fails if the challenge has expired, or was answered before.
    fn use_up(&self, tx: &mut dyn Tx, now: Timestamp) -> CommandResult<()> {
        let challenge = self.challenge.as_hex().to_owned();
        if self.expires_at <= now || tx.get::<AnsweredChallenge>(&challenge, now)?.is_some() {
            return Ok(Err(too_late()));
        }
        let answered = AnsweredChallenge {
            challenge,
            expires_at: self.expires_at,
        };
        tx.put(&answered).map(Ok)
    }
}

impl Ceremony<PublicKeyCredential> {
    fn is_by(&self, passkey: &Passkey) -> bool {
        passkey.public.credential_id
            == BASE64_URL_SAFE_NO_PAD.encode(&self.answer.credential.raw_id)
    }

    /// Accepts the assertion if one of `person`'s passkeys made it, and gives that one's
    /// fingerprint. The caller must store `person`, for the passkey's new counter.
    fn accept(
        &self,
        tx: &mut dyn Tx,
        person: &mut Person,
        now: Timestamp,
    ) -> CommandResult<String> {
        let Some(passkey) = person.passkeys.iter_mut().find(|own| self.is_by(own)) else {
            return Ok(Err(unknown_passkey()));
        };
        let (assertion, key) = (&self.answer.credential, &passkey.public);
        let checked = (self.site).check_assertion(assertion, &self.challenge, key, passkey.counter);
        let counter = match checked {
            Ok(counter) => counter,
            Err(error) => return Ok(Err(not_accepted(error))),
        };
        Ok(self.use_up(tx, now)?.map(|()| {
            (passkey.counter, passkey.used_at) = (counter, Some(now));
            passkey.public.fingerprint()
        }))
    }
}

fn too_late() -> Reason {
    Code::ProofInvalid.because("That answer of your passkey was used, or has expired. Try again.")
}

fn unknown_passkey() -> Reason {
    Code::ProofInvalid.because("That passkey is not set up for this, or was removed.")
}

fn not_accepted(error: WebauthnError) -> Reason {
    let cause = match error {
        WebauthnError::MismatchedChallenge => "it answered another request",
        WebauthnError::InvalidRPOrigin | WebauthnError::InvalidRPIDHash => {
            "it was used on another site"
        }
        WebauthnError::UserNotPresent | WebauthnError::UserNotVerified => {
            "it did not ask for your fingerprint, face or PIN"
        }
        WebauthnError::CredentialPossibleCompromise => {
            "its answer is not its newest, so it was repeated or the passkey was copied"
        }
        _ => "its answer is not valid",
    };
    Code::ProofInvalid.because(format!("The passkey was not accepted: {cause}."))
}

/// The relying party, if this gateway takes passkeys.
pub fn site(context: &IdentityContext) -> Result<RelyingParty, Reason> {
    RelyingParty::at(&context.public_url)
        .filter(|_| context.proof_rules.takes(ProofMethod::Passkey))
        .ok_or_else(|| Code::WrongState.because("This gateway does not take passkeys."))
}

/// A new challenge: what the script sends back with its answer, and `options` for the browser.
fn challenge(
    context: &IdentityContext,
    purpose: Purpose,
    holder: &str,
    approves: &[String],
    mut options: Value,
) -> Value {
    let nonce = context.ledger.store_key.encrypt_json(&Nonce {
        passkey_challenge_until: after(context.ledger.clock.now(), TIMEOUT),
    });
    let challenge = Challenge::new(purpose, holder, &nonce, approves);
    options["challenge"] = challenge.encoded().into();
    options["timeout"] = json!(TIMEOUT.as_secs() * 1000);
    json!({ "nonce": nonce, "approves": approves, "options": options })
}

fn descriptors(person: &Person) -> Vec<Value> {
    let descriptor =
        |passkey: &Passkey| json!({ "type": "public-key", "id": passkey.public.credential_id });
    person.passkeys.iter().map(descriptor).collect()
}

/// A challenge for `person` to approve the things that have these digests.
pub fn proof_options(
    context: &IdentityContext,
    person: &Person,
    approves: &[String],
) -> Result<Value, Reason> {
    let options = json!({
        "rpId": site(context)?.id,
        "userVerification": "required",
        "allowCredentials": descriptors(person),
    });
    let holder = person.id.as_str();
    Ok(challenge(
        context,
        Purpose::Proof,
        holder,
        approves,
        options,
    ))
}

/// Checks an assertion as proof, and puts it in the audit log. Whoever acts on the proof checks
/// that it is for the right thing, with [`Proven::check_covers`].
pub(super) async fn prove(
    context: &IdentityContext,
    caller: Arc<Caller>,
    answer: &str,
) -> Result<Proven, Reason> {
    let ceremony: Ceremony<PublicKeyCredential> =
        Ceremony::read(context, Purpose::Proof, caller.id.as_str(), answer)?;
    let proven = context.ledger.transact(move |_, tx, now| {
        let Some(mut person) = tx.get::<Person>(caller.id.as_str(), now)? else {
            return Ok(Err(unknown_passkey()));
        };
        let passkey = match ceremony.accept(tx, &mut person, now)? {
            Ok(fingerprint) => fingerprint,
            Err(reason) => return Ok(Err(reason)),
        };
        tx.put(&person)?;
        let assertion = Assertion {
            passkey,
            origin: ceremony.site.origin,
            nonce: ceremony.answer.nonce,
            approves: ceremony.answer.approves,
            credential: ceremony.answer.credential,
        };
        let event = Event::new(Kind::PasskeyUsed, now).by(&person.id);
        tx.audit(&event.with(json!(assertion)))?;
        Ok(Ok(Proven {
            person: person.id,
            proof: save_to_session(tx, &caller, ProofMethod::Passkey, now)?,
            signed: assertion.approves.into(),
        }))
    });
    proven.await?
}

/// `browser_key` is a secret that the sign-in page gave to this browser. No other can answer.
pub fn sign_in_options(context: &IdentityContext, browser_key: &str) -> Result<Value, Reason> {
    let options = json!({ "rpId": site(context)?.id, "userVerification": "required" });
    let holder = digest([browser_key]);
    Ok(challenge(context, Purpose::SignIn, &holder, &[], options))
}

/// Returns the token of a new session.
pub async fn sign_in(
    context: &IdentityContext,
    browser_key: &str,
    answer: &str,
) -> Result<SecretString, Reason> {
    let started = start_session(context, browser_key, answer).await;
    started.inspect_err(|_| context.ledger.tally.count("SIGN_IN_FAILED", None))
}

async fn start_session(
    context: &IdentityContext,
    browser_key: &str,
    answer: &str,
) -> Result<SecretString, Reason> {
    let ceremony: Ceremony<PublicKeyCredential> =
        Ceremony::read(context, Purpose::SignIn, &digest([browser_key]), answer)?;
    let people = context.ledger.read(|_, tx, now| tx.all::<Person>(now));
    // Someone from an outside provider has no password. They sign in there, since only the provider
    // knows whether they still may, and in which groups.
    let id: Identity = (people.await?.into_iter())
        .filter(|person| person.password.is_some() && context.verifier.trusts(&person.id))
        .find(|person| person.passkeys.iter().any(|own| ceremony.is_by(own)))
        .ok_or_else(unknown_passkey)?
        .id;
    let started = context.ledger.transact(move |_, tx, now| {
        let Some(mut person) = tx.get::<Person>(id.as_str(), now)? else {
            return Ok(Err(unknown_passkey()));
        };
        if let Err(reason) = ceremony.accept(tx, &mut person, now)? {
            return Ok(Err(reason));
        }
        let proof = Some(Proof {
            method: ProofMethod::Passkey,
            at: now,
        });
        sign_in::start(tx, &person, "passkey", SessionTimes::at(now), proof, now).map(Ok)
    });
    started.await?
}
