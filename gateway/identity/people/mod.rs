//! Accounts of the people who approve, administer and audit, and how they authenticate.

mod factors;
pub mod groups;
pub mod links;
pub mod names;
pub mod oidc;
pub mod passkeys;
pub mod password;
mod proof;
pub mod requests;
pub mod roster;
pub mod sign_in;

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use factors::{Attempts, Hash};
pub use factors::{Authenticator, MIN_PASSWORD_CHARS};
pub use proof::{NewFactor, Offered, add_factor, prove, recent_proof};

use crate::base::digest::digest;
use crate::ledger::documents::Document;
use crate::ledger::{Ledger, Stored, Tx};
use crate::model::audit::{Event, Kind};
use crate::model::caller::Identity;
use crate::model::proof::{ProofMethod, ProofRules};
use crate::model::scope;

/// Within this time, an identical form from the same browser is treated as a resubmission.
const REPEAT_WITHIN: Duration = Duration::from_secs(60);

#[derive(Clone, Serialize, Deserialize)]
pub struct Person {
    pub id: Identity,
    /// The scopes that the person may use, and those that they may delegate to a client.
    pub scopes: BTreeSet<String>,
    /// Recorded in links, sessions and grants, so that changing it invalidates them all.
    pub generation: Uuid,
    /// `None` before enrolment, and for people from an outside provider.
    password: Option<Hash>,
    authenticator: Option<Authenticator>,
    pin: Option<Hash>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passkeys: Vec<passkeys::Passkey>,
    /// Failed sign-ins from unknown browsers (index 0) and from browsers with the device cookie
    /// (index 1). These and `proof_attempts` are separate, so that an attacker at the sign-in page
    /// cannot lock the person out or block their approvals.
    sign_in_attempts: [Attempts; 2],
    proof_attempts: Attempts,
    /// Lets a resubmitted wrong PIN, as from a page reload, not count as another attempt.
    #[serde(default)]
    last_wrong_pin: Option<Hash>,
    #[serde(default)]
    last_form: Option<password::LastForm>,
    /// The person's groups at an outside provider that map to scopes.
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
        Self {
            id,
            scopes,
            generation: Uuid::new_v4(),
            password: None,
            authenticator: None,
            pin: None,
            passkeys: Vec::new(),
            sign_in_attempts: Default::default(),
            proof_attempts: Attempts::default(),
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

    /// Everyone who has an account here and the scope to approve.
    pub fn approvers(tx: &mut dyn Tx, now: Timestamp) -> Stored<Vec<Identity>> {
        let people = tx.all::<Self>(now)?.into_iter();
        let approvers = people.filter(|person| person.scopes.contains(scope::DECIDE));
        Ok(approvers.map(|person| person.id).collect())
    }

    /// The value of the device cookie, which shows that the person has signed in from a browser
    /// before. It only selects a lockout counter, and is not a credential.
    pub fn device_cookie(&self) -> String {
        digest(["mark", &self.generation.to_string()])
    }

    pub fn has_password(&self) -> bool {
        self.password.is_some()
    }

    /// Stores a change that the person made to their own credentials, audits it, and notifies.
    fn store_own_change(
        &self,
        ledger: &Ledger,
        tx: &mut dyn Tx,
        change: &str,
        mut detail: Value,
        now: Timestamp,
    ) -> Stored<()> {
        tx.put(self)?;
        ledger.notify_of_account(tx, change, &self.id, Some(&self.id), now)?;
        detail["change"] = json!(change);
        detail["person"] = json!(self.id);
        let event = Event::new(Kind::AccountChanged, now).by(&self.id);
        tx.audit(&event.with(detail))
    }

    pub fn has_enrolled(&self) -> bool {
        self.password.is_some() || self.id.issuer().is_some()
    }

    /// The person's enrolled factors that `rules` accepts.
    pub fn factors(&self, rules: &ProofRules) -> Vec<ProofMethod> {
        let held = [
            (ProofMethod::Passkey, !self.passkeys.is_empty()),
            (ProofMethod::Totp, self.authenticator.is_some()),
            (ProofMethod::Pin, self.pin.is_some()),
        ];
        held.into_iter()
            .filter(|(method, is_held)| *is_held && rules.takes(*method))
            .map(|(method, _)| method)
            .collect()
    }
}
