//! The shared state for authentication: token issuers, proof rules, and the store of people and
//! grants.

use std::sync::Arc;

use url::Url;
use uuid::Uuid;

use super::access::AgentCache;
use super::people::oidc::Provider;
use super::tokens::Verifier;
use crate::base::proxy::Proxy;
use crate::model::proof::ProofRules;
use crate::store::LedgerHandle;

pub struct IdentityContext {
    /// This context outlives reloads. Of the handle's `rules`, read only what comes from
    /// `[[issuers]]`, which a reload cannot change.
    pub ledger: Arc<LedgerHandle>,
    pub public_url: Url,
    pub verifier: Verifier,
    pub agent_cache: AgentCache,
    pub providers: Vec<Provider>,
    pub proof_rules: ProofRules,
    pub proxy: Proxy,
}

impl IdentityContext {
    /// The absolute public URL of a gateway path.
    pub fn link(&self, path: &str) -> String {
        self.public_url.origin().ascii_serialization() + path
    }

    /// A call's page in the console. The link gives no authority.
    pub fn link_to_call(&self, id: Uuid) -> String {
        self.link(&format!("/console/payments/{id}"))
    }
}
