//! The people who approve, administer and audit: who they are, and how they show it.

mod factors;
pub mod links;
pub mod oidc;
pub mod password;
mod proof;
pub mod requests;
pub mod roster;
pub mod sign_in;

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use factors::{Attempts, Hash};
pub use factors::{Authenticator, MIN_PASSWORD_CHARS};
pub use proof::{NewFactor, Offered, add_factor, prove, standing_proof};

use crate::base::digest::digest;
use crate::ledger::documents::Document;
use crate::ledger::{Stored, Tx};
use crate::model::caller::Identity;
use crate::model::proof::{ProofMethod, ProofRules};

/// For this long, a form that comes again from the same browser is taken for a double tap.
const REPEAT_WITHIN: Duration = Duration::from_secs(60);

#[derive(Clone, Serialize, Deserialize)]
pub struct Person {
    pub id: Identity,
    /// Their own scopes, and those that they may give to a client.
    pub scopes: BTreeSet<String>,
    /// Links, sign-ins and grants each name one, so a new one ends them all.
    pub generation: Uuid,
    /// `None` until they enrol, and for those who sign in elsewhere.
    password: Option<Hash>,
    authenticator: Option<Authenticator>,
    pin: Option<Hash>,
    /// From strange browsers, and from those with their mark. Were these and the proofs counted
    /// together, a stranger at the sign-in page could keep them out and stop their approvals.
    sign_in_attempts: [Attempts; 2],
    proof_attempts: Attempts,
    /// Typing the same wrong PIN again, as a reload does, is no new guess.
    #[serde(default)]
    last_wrong_pin: Option<Hash>,
    #[serde(default)]
    last_form: Option<password::LastForm>,
    /// Those of their groups at an outside provider that gave them their scopes.
    #[serde(default)]
    groups: Option<BTreeSet<String>>,
}

impl Document for Person {
    const KIND: &str = crate::ledger::documents::PERSON;

    fn id(&self) -> String {
        self.id.to_string()
    }
}

impl Person {
    pub fn new(id: Identity, scopes: BTreeSet<String>) -> Self {
        let (sign_in_attempts, proof_attempts) = Default::default();
        let generation = Uuid::new_v4();
        Self {
            id,
            scopes,
            generation,
            password: None,
            authenticator: None,
            pin: None,
            sign_in_attempts,
            proof_attempts,
            last_wrong_pin: None,
            last_form: None,
            groups: None,
        }
    }

    /// The person, unless they were removed or reset since `generation`.
    pub fn as_of(
        tx: &mut dyn Tx,
        id: &Identity,
        generation: Uuid,
        now: Timestamp,
    ) -> Stored<Option<Self>> {
        Ok(tx
            .get::<Self>(id.as_str(), now)?
            .filter(|person| person.generation == generation))
    }

    /// What a browser keeps to show that they have signed in from it. It lets nobody in.
    pub fn mark(&self) -> String {
        digest(["mark", &self.generation.to_string()])
    }

    pub fn has_enrolled(&self) -> bool {
        self.password.is_some() || self.id.issuer().is_some()
    }

    /// What they can type as proof, of the methods that are accepted.
    pub fn factors(&self, rules: &ProofRules) -> Vec<ProofMethod> {
        let held = [
            (ProofMethod::Totp, self.authenticator.is_some()),
            (ProofMethod::Pin, self.pin.is_some()),
        ];
        held.into_iter()
            .filter(|(method, is_held)| *is_held && rules.takes(*method))
            .map(|(method, _)| method)
            .collect()
    }
}
