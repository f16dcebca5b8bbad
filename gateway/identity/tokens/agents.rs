//! Stored records of agents: which have called, and whose tokens are revoked.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::base::clock::after;
use crate::ledger::documents::Document;
use crate::ledger::{Stored, Tx};
use crate::model::caller::{Caller, Identity};
use crate::model::proof::CLOCK_SKEW;

/// An agent that has presented a valid token. Minted tokens are not stored, so these records are
/// the only list of agents.
#[derive(Clone, Serialize, Deserialize)]
pub struct SeenAgent {
    pub id: Identity,
    /// From the most recently recorded token.
    pub on_behalf_of: Option<Identity>,
    pub first_seen_at: Timestamp,
}

impl Document for SeenAgent {
    const KIND: &str = "agent";

    fn id(&self) -> String {
        self.id.to_string()
    }
}

impl SeenAgent {
    pub fn record(tx: &mut dyn Tx, caller: &Caller, now: Timestamp) -> Stored<()> {
        let first_seen_at = match tx.get::<Self>(caller.id.as_str(), now)? {
            Some(known) if known.on_behalf_of == caller.on_behalf_of => return Ok(()),
            Some(known) => known.first_seen_at,
            None => now,
        };
        tx.put(&Self {
            id: caller.id.clone(),
            on_behalf_of: caller.on_behalf_of.clone(),
            first_seen_at,
        })
    }
}

/// Revokes every token issued to an agent up to `at`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Revocation {
    /// Matched like a freeze target: case-insensitively, and a bare subject matches under any
    /// issuer.
    pub agent: Identity,
    pub at: Timestamp,
}

impl Document for Revocation {
    const KIND: &str = "revocation";

    fn id(&self) -> String {
        self.agent.to_string()
    }
}

impl Revocation {
    /// A token is exempt only if it was provably issued after the revocation. A missing issue time,
    /// or one in the future, proves nothing.
    pub fn applies_to(&self, caller: &Caller, now: Timestamp) -> bool {
        let is_newer = caller
            .issued_at()
            .is_some_and(|issued| self.at < issued && issued <= after(now, CLOCK_SKEW));
        self.agent.names(&caller.id) && !is_newer
    }
}
