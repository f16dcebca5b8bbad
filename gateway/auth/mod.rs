//! Who is calling, and what their token lets them do.

mod embedded;
mod outside;
pub mod scope;
mod verifier;

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use embedded::{EmbeddedIssuer, MintError};
pub use outside::IssuerConfig;
pub use verifier::{TokenError, Verifier};

/// An agent or a person: `issuer#subject`, or the bare subject for the embedded issuer.
///
/// Neither issuer URLs nor embedded subjects may hold `#`, so two issuers never share a name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Identity(String);

impl Identity {
    pub fn new(name: impl Into<String>) -> Self {
        Self(name.into())
    }

    /// The outside issuer that vouches for this identity, if any.
    pub fn issuer(&self) -> Option<&str> {
        self.0.split_once('#').map(|(issuer, _)| issuer)
    }

    pub fn subject(&self) -> &str {
        self.0.split_once('#').map_or(&self.0, |(_, subject)| subject)
    }

    /// Whether a freeze or a budget on `self` applies to `agent`. A limit must not miss for want
    /// of the issuer, so a bare subject matches under any.
    pub fn names(&self, agent: &Self) -> bool {
        self == agent || self.0 == agent.subject()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What a verified token says of its bearer. Policies see this as `input.agent`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Caller {
    pub id: Identity,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<String>,
    pub scopes: BTreeSet<String>,
    pub claims: Map<String, Value>,
}

impl Caller {
    pub fn has(&self, scope: &str) -> bool {
        self.scopes.contains(scope)
    }

    pub fn has_any(&self, scopes: &[&str]) -> bool {
        scopes.iter().any(|scope| self.has(scope))
    }
}
