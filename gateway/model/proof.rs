//! Proof of presence: evidence that a person made a decision, beyond possession of a token.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::caller::Identity;

/// An issuer's clock may run this far ahead of ours.
pub const CLOCK_SKEW: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum ProofMethod {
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
}

/// `[approval]` in the configuration.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ProofRules {
    /// Any one of these will do, but someone who has a PIN or an authenticator must use it.
    pub proof: Vec<ProofMethod>,
    #[serde(deserialize_with = "crate::base::duration::deserialize")]
    pub sign_in_within: Duration,
}

impl Default for ProofRules {
    fn default() -> Self {
        let proof = vec![ProofMethod::Totp, ProofMethod::Pin, ProofMethod::SignIn];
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
