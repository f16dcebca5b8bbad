//! Bearer tokens: the embedded issuer, outside issuers, and verifying what they sign.

mod agents;
mod embedded;
mod outside;
mod scopes;
mod verifier;

use serde_json::{Map, Value};

pub use agents::{Revocation, SeenAgent};
pub use embedded::{EmbeddedIssuer, Issuance};
pub(crate) use outside::discover;
pub use outside::{IssuerSettings, JwksDocument};
pub use scopes::ScopeRules;
pub use verifier::{CLIENT_CLAIMS, TokenError, Verifier};

/// Looks up a claim by its exact name, or else as a dotted path such as `realm_access.roles`.
pub fn claim_at<'a>(claims: &'a Map<String, Value>, path: &str) -> Option<&'a Value> {
    if let Some(claim) = claims.get(path) {
        return Some(claim);
    }
    let (first, rest) = path.split_once('.')?;
    rest.split('.')
        .try_fold(claims.get(first)?, |value, name| value.get(name))
}
