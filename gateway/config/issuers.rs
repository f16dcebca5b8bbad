//! The `[[issuers]]` of the configuration: whose tokens count, and where people sign in.

use std::collections::{BTreeMap, BTreeSet};

use jsonwebtoken::{Algorithm, AlgorithmFamily};
use serde::Deserialize;
use url::Url;

use super::Config;
use super::secrets::{Hidden, Secrets};
use crate::auth::{IssuerSettings, ProofMethod, scope};
use crate::outbound;
use crate::people::oidc::Provider;
use crate::source::{SourceError, did_you_mean};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct IssuerConfig {
    issuer: String,
    jwks_url: Option<Url>,
    audience: Option<String>,
    #[serde(default = "default_algorithms")]
    algorithms: Vec<Algorithm>,
    scope_claim: Option<String>,
    on_behalf_of_claim: Option<String>,
    sign_in: Option<SignInConfig>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SignInConfig {
    client_id: String,
    client_secret: Option<Hidden>,
    #[serde(default)]
    scopes: Vec<String>,
    groups_claim: Option<String>,
    groups: BTreeMap<String, BTreeSet<String>>,
}

fn default_algorithms() -> Vec<Algorithm> {
    vec![Algorithm::RS256, Algorithm::PS256, Algorithm::ES256, Algorithm::EdDSA]
}

impl IssuerConfig {
    fn validate(&self) -> Result<(), String> {
        let url = Url::parse(&self.issuer).map_err(|error| format!("the issuer is not a URL: {error}"))?;
        if self.issuer.contains('#') || !self.jwks_url.iter().chain([&url]).all(outbound::is_trustworthy) {
            return Err("an issuer and its jwks_url need https (http on loopback only), and no `#`".to_owned());
        }
        if self.algorithms.is_empty() || self.algorithms.iter().any(|alg| alg.family() == AlgorithmFamily::Hmac) {
            return Err("list only public-key algorithms, such as RS256, ES256 or EdDSA".to_owned());
        }
        let mut given = self.sign_in.iter().flat_map(|sign_in| sign_in.groups.values().flatten());
        match given.find(|name| !scope::PEOPLE.contains(&name.as_str())) {
            Some(name) => {
                Err(format!("a group gives only {}{}", scope::PEOPLE.join(", "), did_you_mean(name, scope::PEOPLE)))
            }
            None => Ok(()),
        }
    }
}

impl Config {
    pub(super) fn check_issuers(&self) -> Result<(), SourceError> {
        if !self.has_embedded_issuer() && self.file.issuers.is_empty() {
            return Err(self.source.error_near("embedded_issuer", "without it, at least one [[issuers]] is needed"));
        }
        if self.file.approval.proof.is_empty() || self.file.approval.takes(ProofMethod::Token) {
            return Err(self.source.error_near("proof", "list one or more of \"totp\", \"pin\" and \"sign_in\""));
        }
        (self.file.issuers.iter())
            .try_for_each(|issuer| issuer.get_ref().validate().map_err(|cause| self.error_at(issuer, cause)))
    }

    /// Beside an outside issuer, only if it is asked for.
    pub fn has_embedded_issuer(&self) -> bool {
        self.file.embedded_issuer.unwrap_or(self.file.issuers.is_empty())
    }

    pub fn issuers(&self) -> Vec<IssuerSettings> {
        let settings = |config: &IssuerConfig| IssuerSettings {
            issuer: config.issuer.clone(),
            jwks_url: config.jwks_url.clone(),
            audience: config.audience.clone(),
            algorithms: config.algorithms.clone(),
            scope_claim: config.scope_claim.clone(),
            on_behalf_of_claim: config.on_behalf_of_claim.clone(),
        };
        self.file.issuers.iter().map(|issuer| settings(issuer.get_ref())).collect()
    }

    pub(super) fn providers(&self, environment: &dyn Fn(&str) -> Option<String>) -> Result<Vec<Provider>, SourceError> {
        let mut providers = Vec::new();
        for entry in &self.file.issuers {
            let IssuerConfig { issuer, sign_in: Some(sign_in), .. } = entry.get_ref() else { continue };
            let secret = sign_in.client_secret.as_ref().map(|secret| Secrets::new(environment).expand("", secret));
            providers.push(Provider {
                issuer: issuer.clone(),
                client_id: sign_in.client_id.clone(),
                client_secret: secret.transpose().map_err(|cause| self.error_at(entry, cause))?,
                scopes: sign_in.scopes.clone(),
                groups_claim: sign_in.groups_claim.clone().unwrap_or_else(|| "groups".to_owned()),
                groups: sign_in.groups.clone(),
            });
        }
        Ok(providers)
    }
}
