//! Proof of presence: evidence that a person made a decision, beyond possession of a token.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::caller::Identity;
use super::reason::{Code, Reason};

/// An issuer's clock may run this far ahead of ours.
pub const CLOCK_SKEW: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum ProofMethod {
    #[strum(to_string = "passkey")]
    Passkey,
    #[strum(to_string = "authenticator code")]
    Totp,
    #[strum(to_string = "PIN")]
    Pin,
    #[strum(to_string = "recent sign-in")]
    SignIn,
    /// A token from `lango token`, accepted as a sign-in until the first person enrols.
    #[strum(to_string = "token")]
    Token,
}

/// How a person was verified, and when. It never holds what they typed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Proof {
    pub method: ProofMethod,
    #[schemars(with = "String")]
    pub at: Timestamp,
}

/// A person who has just been verified.
#[derive(Clone, Debug)]
pub struct Proven {
    pub person: Identity,
    pub proof: Proof,
    /// The digests that their passkey has just signed.
    pub signed: Arc<[String]>,
}

impl Proven {
    /// Proof that is for nothing in particular.
    pub fn new(person: Identity, proof: Proof) -> Self {
        Self {
            person,
            proof,
            signed: Arc::default(),
        }
    }

    /// Every vote must pass this. A passkey counts only for what it signed, so that the vote can be
    /// checked later by anyone. The other methods sign nothing, and count for any digest.
    pub fn check_covers(&self, digest: &str) -> Result<(), Reason> {
        if self.proof.method != ProofMethod::Passkey || self.signed.iter().any(|own| own == digest)
        {
            Ok(())
        } else if self.signed.is_empty() {
            Err(Code::ProofRequired.because("Your passkey must sign this. Do it in the console."))
        } else {
            Err(Code::CallChanged
                .because("This is not what your passkey signed. Look at it again."))
        }
    }
}

/// `[approval]` in the configuration.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ProofRules {
    /// Any one of these will do, but someone who has set up a factor must use it.
    pub proof: Vec<ProofMethod>,
    #[serde(deserialize_with = "crate::base::duration::deserialize")]
    pub sign_in_within: Duration,
}

impl Default for ProofRules {
    fn default() -> Self {
        let proof = vec![
            ProofMethod::Passkey,
            ProofMethod::Totp,
            ProofMethod::Pin,
            ProofMethod::SignIn,
        ];
        Self {
            proof,
            sign_in_within: Duration::from_secs(15 * 60),
        }
    }
}

impl ProofRules {
    pub fn takes(&self, method: ProofMethod) -> bool {
        self.proof.contains(&method)
    }

    /// Whether proof that was given earlier is of a kind that is still accepted.
    pub fn counts(&self, proof: Proof) -> bool {
        self.takes(if proof.method == ProofMethod::Token {
            ProofMethod::SignIn
        } else {
            proof.method
        })
    }
}
