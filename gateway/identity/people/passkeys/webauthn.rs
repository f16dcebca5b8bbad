//! WebAuthn challenges, and the checks of what an authenticator answers. Nothing here reads the
//! store, so `lango audit verify` repeats the gateway's own check from the log alone.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::{Host, Url};
use webauthn_rs_core::WebauthnCore;
use webauthn_rs_core::error::WebauthnError;
use webauthn_rs_core::proto::{
    COSEAlgorithm, COSEKey, Credential, CredentialV3, PublicKeyCredential,
    RegisterPublicKeyCredential, RequestRegistrationExtensions, UserVerificationPolicy,
};

use crate::base::digest::digest;
use crate::base::outbound::is_loopback;

/// How long a person has to answer a challenge.
pub const TIMEOUT: Duration = Duration::from_secs(5 * 60);
pub(super) const ALGORITHMS: [COSEAlgorithm; 2] = [COSEAlgorithm::ES256, COSEAlgorithm::RS256];
/// In authenticator data, the flags follow the hash of the relying party's id.
const FLAGS_AT: usize = 32;
const BACKUP_ELIGIBLE: u8 = 0x08;

/// What a passkey is asked for. An answer for one purpose is no answer for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Purpose {
    SignIn,
    Enrol,
    Proof,
}

/// The digest that an authenticator signs.
pub struct Challenge(String);

impl Challenge {
    /// `holder` is the person, or for a sign-in the browser. `approves` has the digests of what a
    /// proof is for.
    pub fn new(purpose: Purpose, holder: &str, nonce: &str, approves: &[String]) -> Self {
        let start = ["lango passkey", purpose.into(), holder, nonce];
        let approves = approves.iter().map(String::as_str);
        Self(digest(start.into_iter().chain(approves)))
    }

    pub fn as_hex(&self) -> &str {
        &self.0
    }

    /// As it stands in WebAuthn's JSON.
    pub(super) fn encoded(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(hex::decode(&self.0).unwrap_or_default())
    }
}

/// The public half of a passkey.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PublicKey {
    /// The authenticator's id for it, in base64url.
    pub credential_id: String,
    pub key: COSEKey,
}

impl PublicKey {
    /// The name by which people and the audit log know it.
    pub fn fingerprint(&self) -> String {
        digest(["passkey", &json!(self.key).to_string()])[..32].to_owned()
    }

    /// What one of a person's passkeys approves, to add this one.
    pub fn addition(&self) -> String {
        format!("add passkey {}", self.fingerprint())
    }
}

/// The site that passkeys are made for.
pub struct RelyingParty {
    pub origin: Url,
    pub id: String,
}

impl RelyingParty {
    /// WebAuthn needs a domain name, and https anywhere but on `localhost`.
    pub fn at(public_url: &Url) -> Option<Self> {
        let mut origin = public_url.join("/").ok()?;
        if is_loopback(public_url) {
            origin.set_host(Some("localhost")).ok()?;
        } else if origin.scheme() != "https" {
            return None;
        }
        let Host::Domain(id) = origin.host()?.to_owned() else {
            return None;
        };
        Some(Self { origin, id })
    }

    /// Checks a new credential, and gives its key and its signature counter.
    pub(super) fn check_registration(
        &self,
        registration: &RegisterPublicKeyCredential,
        challenge: &Challenge,
    ) -> Result<(PublicKey, u32), WebauthnError> {
        let state = ceremony_state(json!({
            "policy": UserVerificationPolicy::Required,
            "challenge": challenge.encoded(),
            "exclude_credentials": [],
            "credential_algorithms": ALGORITHMS,
            "require_resident_key": true,
            "extensions": RequestRegistrationExtensions::default(),
            "allow_synchronised_authenticators": true,
        }))?;
        let credential = self
            .core()
            .register_credential(registration, &state, None)?;
        let key = PublicKey {
            credential_id: BASE64_URL_SAFE_NO_PAD.encode(&credential.cred_id),
            key: credential.cred,
        };
        Ok((key, credential.counter))
    }

    /// Checks that `key` signed the challenge at this origin, after verifying its user. Gives the
    /// new signature counter, which must be above `counter` unless the authenticator keeps none.
    pub fn check_assertion(
        &self,
        assertion: &PublicKeyCredential,
        challenge: &Challenge,
        key: &PublicKey,
        counter: u32,
    ) -> Result<u32, WebauthnError> {
        let state = ceremony_state(json!({
            "policy": UserVerificationPolicy::Required,
            "challenge": challenge.encoded(),
            "credentials": [],
            "allow_backup_eligible_upgrade": false,
        }))?;
        let mut credential = Credential::from(CredentialV3 {
            cred_id: (BASE64_URL_SAFE_NO_PAD.decode(&key.credential_id)).unwrap_or_default(),
            cred: key.key.clone(),
            counter,
            verified: true,
            registration_policy: UserVerificationPolicy::Required,
        });
        // Lango takes synced and device-bound passkeys alike, so one may become the other.
        let flags = assertion.response.authenticator_data.get(FLAGS_AT);
        credential.backup_eligible = flags.is_some_and(|flags| flags & BACKUP_ELIGIBLE != 0);
        let checked = self
            .core()
            .authenticate_single_credential(assertion, &state, &credential)?;
        Ok(checked.counter())
    }

    fn core(&self) -> WebauthnCore {
        let origins = vec![self.origin.clone()];
        WebauthnCore::new_unsafe_experts_only("Lango", &self.id, origins, TIMEOUT, None, None)
    }
}

/// The library draws its challenges at random. Its states can hold a derived one only by way of
/// their serialised form.
fn ceremony_state<State: DeserializeOwned>(state: Value) -> Result<State, WebauthnError> {
    serde_json::from_value(state).map_err(|_| WebauthnError::Configuration)
}

/// The `detail` of a `passkey_used` audit record: all that is needed to check the signature again.
#[derive(Serialize, Deserialize)]
pub struct Assertion {
    /// The fingerprint of the key.
    pub passkey: String,
    pub origin: Url,
    pub nonce: String,
    pub approves: Vec<String>,
    pub credential: PublicKeyCredential,
}
