//! The agents that have called, and the revocation of every token issued to one so far.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::base::clock::after;
use crate::ledger::documents::Document;
use crate::ledger::{Stored, Tx};
use crate::model::caller::{Caller, Identity};
use crate::model::proof::CLOCK_SKEW;

/// An agent that has presented a valid token. `lango token` keeps no list, so this is the only one.
#[derive(Clone, Serialize, Deserialize)]
pub struct SeenAgent {
    pub id: Identity,
    /// As its newest kind of token said.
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

/// Ends every token that was issued to an agent up to a moment.
#[derive(Clone, Serialize, Deserialize)]
pub struct Revocation {
    /// Matched as a freeze's is: in any letter case, and a bare subject under any issuer.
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
    /// Only a token that shows itself to be newer goes on. One that is dated in the future shows nothing.
    pub fn ends(&self, caller: &Caller, now: Timestamp) -> bool {
        let is_newer = caller
            .issued_at()
            .is_some_and(|issued| self.at < issued && issued <= after(now, CLOCK_SKEW));
        self.agent.names(&caller.id) && !is_newer
    }
}
