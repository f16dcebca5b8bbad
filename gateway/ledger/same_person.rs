//! Whether two names are one person. Every rule that asks for "someone else" comes here.
//!
//! An issuer may give one person several subjects: their login in an access token and their user id
//! in an ID token, or another subject for each application, or another issuer URL for each token
//! format. Its tokens then also carry a claim that stays the same. Each subject's claims are kept
//! as its aliases, and two names are one person if they share any alias.
//!
//! A false match only asks for someone else, while a miss lets one person approve twice. So the
//! issuer and letter case tell nobody apart. Aliases are not transitive: a person who can edit
//! their own email address can pass for another, but cannot make two others pass for each other.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::documents::Document;
use super::{Stored, Tx};
use crate::base::digest::digest;
use crate::model::caller::{Caller, Identity};

/// The claims that name a token's subject in another way.
const ALIAS_CLAIMS: [&str; 4] = ["uid", "upn", "preferred_username", "email"];

/// The names that tokens have given to one subject. All are digests, since they outlast erasure.
#[derive(Serialize, Deserialize)]
struct Aliases {
    subject: String,
    names: BTreeSet<String>,
}

impl Document for Aliases {
    const KIND: &str = "aliases";

    fn id(&self) -> String {
        self.subject.clone()
    }
}

impl Aliases {
    fn of(tx: &mut dyn Tx, id: &Identity, now: Timestamp) -> Stored<Self> {
        let subject = alias(id.subject());
        Ok(tx.get(&subject, now)?.unwrap_or_else(|| Self {
            names: [subject.clone()].into(),
            subject,
        }))
    }
}

fn alias(name: &str) -> String {
    digest(["alias", &name.trim().to_lowercase()])
}

impl Identity {
    pub fn is_same_person(&self, tx: &mut dyn Tx, other: &Self, now: Timestamp) -> Stored<bool> {
        // The embedded issuer gives each person one subject, so the store need not be asked.
        if self.issuer().is_none() && other.issuer().is_none() {
            return Ok(alias(self.subject()) == alias(other.subject()));
        }
        Ok(!Aliases::of(tx, self, now)?
            .names
            .is_disjoint(&Aliases::of(tx, other, now)?.names))
    }

    /// Whether this person is among `others`, under any of their names.
    pub fn is_among<'a>(
        &self,
        tx: &mut dyn Tx,
        others: impl IntoIterator<Item = &'a Self>,
        now: Timestamp,
    ) -> Stored<bool> {
        for other in others {
            if self.is_same_person(tx, other, now)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// For a subject that may go to someone else. Its next token brings back those that still hold.
    pub fn forget_aliases(&self, tx: &mut dyn Tx) -> Stored<()> {
        tx.delete_document(Aliases::KIND, &alias(self.subject()))
    }
}

impl Caller {
    /// Whether `person` counts as the requester of this caller's calls: as its subject, as the one
    /// for whom it acts, or as a party that acts for its subject (RFC 8693).
    pub fn stands_for(&self, tx: &mut dyn Tx, person: &Identity, now: Timestamp) -> Stored<bool> {
        let chain = std::iter::successors(self.claims.get("act"), |actor| actor.get("act"));
        let actors = chain.filter_map(|actor| actor["sub"].as_str());
        let others: Vec<Identity> = actors
            .chain(self.aliases())
            .map(|name| self.id.at_same_issuer(name))
            .collect();
        person.is_among(
            tx,
            [&self.id]
                .into_iter()
                .chain(&self.on_behalf_of)
                .chain(&others),
            now,
        )
    }

    /// The other names that its token gives to its subject.
    pub fn aliases(&self) -> impl Iterator<Item = &str> {
        // Without a tenant beside it, `oid` may be the id of a whole organisation.
        let object_id = self.claims.contains_key("tid").then_some("oid");
        let values = ALIAS_CLAIMS
            .into_iter()
            .chain(object_id)
            .filter_map(|claim| self.claims.get(claim));
        values
            .filter_map(Value::as_str)
            .filter(|name| !name.trim().is_empty())
    }

    /// Keeps its aliases, so that a vote or a mandate under this subject is known as its person's
    /// later.
    pub fn record_aliases(&self, tx: &mut dyn Tx, now: Timestamp) -> Stored<()> {
        let mut known = Aliases::of(tx, &self.id, now)?;
        let count = known.names.len();
        known.names.extend(self.aliases().map(alias));
        if known.names.len() > count {
            tx.put(&known)
        } else {
            Ok(())
        }
    }
}
