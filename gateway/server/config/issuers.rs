//! The `[[issuers]]` of the configuration: trusted token issuers and OIDC sign-in providers.

use std::collections::{BTreeMap, BTreeSet};

use jsonwebtoken::{Algorithm, AlgorithmFamily};
use serde::{Deserialize, Deserializer};
use toml::Spanned;
use url::Url;

use super::Config;
use super::secrets::{SecretExpander, SecretText};
use crate::base::current::Current;
use crate::base::outbound;
use crate::base::proxy::Proxy;
use crate::base::source::{SourceError, did_you_mean};
use crate::identity::people::oidc::Provider;
use crate::identity::people::passkeys::webauthn::RelyingParty;
use crate::identity::people::sign_in;
use crate::identity::tokens::{CLIENT_CLAIMS, IssuerSettings, JwksDocument, ScopeRules};
use crate::model::proof::ProofMethod;
use crate::model::scope;
use crate::model::team::Teams;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct IssuerConfig {
    issuer: String,
    jwks_url: Option<Url>,
    jwks_file: Option<String>,
    #[serde(default, deserialize_with = "one_or_more")]
    audience: Vec<String>,
    audience_claim: Option<String>,
    #[serde(default = "default_algorithms")]
    algorithms: Vec<Algorithm>,
    #[serde(default, deserialize_with = "one_or_more")]
    scope_claim: Vec<String>,
    #[serde(default)]
    scope_prefix: String,
    #[serde(default)]
    subjects: BTreeMap<String, BTreeSet<String>>,
    on_behalf_of_claim: Option<String>,
    #[serde(default)]
    without_owner: Vec<String>,
    #[serde(default)]
    people_clients: Vec<String>,
    groups_claim: Option<String>,
    /// For each of the issuer's groups, those in `[groups]` that its members belong to.
    #[serde(default)]
    groups: BTreeMap<String, GroupNames>,
    sign_in: Option<SignInConfig>,
}

#[derive(Deserialize)]
struct GroupNames(#[serde(deserialize_with = "one_or_more")] Vec<String>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SignInConfig {
    client_id: String,
    client_secret: Option<SecretText>,
    #[serde(default)]
    scopes: Vec<String>,
    groups_claim: Option<String>,
    groups: BTreeMap<String, BTreeSet<String>>,
}

fn one_or_more<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected text, or a list of texts")]
    enum Written {
        One(String),
        More(Vec<String>),
    }
    match Written::deserialize(deserializer)? {
        Written::One(text) => Ok(vec![text]),
        Written::More(texts) if texts.is_empty() => {
            Err(serde::de::Error::custom("the list is empty"))
        }
        Written::More(texts) => Ok(texts),
    }
}

fn default_algorithms() -> Vec<Algorithm> {
    vec![
        Algorithm::RS256,
        Algorithm::PS256,
        Algorithm::ES256,
        Algorithm::EdDSA,
    ]
}

impl IssuerConfig {
    fn groups_claim(&self) -> String {
        let of_sign_in = self
            .sign_in
            .iter()
            .flat_map(|sign_in| &sign_in.groups_claim);
        let written = self.groups_claim.iter().chain(of_sign_in).next();
        written.map_or("groups", String::as_str).to_owned()
    }

    fn validate(&self) -> Result<(), String> {
        let url = Url::parse(&self.issuer)
            .map_err(|error| format!("the issuer is not a URL: {error}"))?;
        if self.issuer.contains('#')
            || !self
                .jwks_url
                .iter()
                .chain([&url])
                .all(outbound::is_trustworthy)
        {
            return Err(
                "an issuer and its jwks_url need https (http on loopback only), and no `#`"
                    .to_owned(),
            );
        }
        if self.algorithms.is_empty()
            || self
                .algorithms
                .iter()
                .any(|alg| alg.family() == AlgorithmFamily::Hmac)
        {
            return Err(
                "list only public-key algorithms, such as RS256, ES256 or EdDSA".to_owned(),
            );
        }
        let named = [
            ("audience", self.audience.as_slice()),
            ("scope_claim", &self.scope_claim),
            ("on_behalf_of_claim", self.on_behalf_of_claim.as_slice()),
        ];
        for (key, values) in named {
            if values
                .iter()
                .any(|value| value.is_empty() || value.trim() != value)
            {
                return Err(format!(
                    "`{key}` is empty or has a blank at one end, so no token would match it"
                ));
            }
        }
        self.validate_token_shape()?;
        if self
            .sign_in
            .as_ref()
            .is_some_and(|sign_in| sign_in.groups.values().all(BTreeSet::is_empty))
        {
            return Err(
                "`groups` gives no scope, so nobody could sign in; write finance = [\"approvals:decide\"]".to_owned()
            );
        }
        let mut given = self
            .sign_in
            .iter()
            .flat_map(|sign_in| sign_in.groups.values().flatten());
        match given.find(|name| !scope::PEOPLE.contains(&name.as_str())) {
            Some(name) => Err(format!(
                "a group gives only {}{}",
                scope::PEOPLE.join(", "),
                did_you_mean(name, scope::PEOPLE)
            )),
            None => Ok(()),
        }
    }

    fn validate_token_shape(&self) -> Result<(), String> {
        if self.jwks_url.is_some() && self.jwks_file.is_some() {
            return Err("give either `jwks_url` or `jwks_file`".to_owned());
        }
        if let Some(claim) = &self.audience_claim
            && (self.audience.is_empty() || !CLIENT_CLAIMS.contains(&claim.as_str()))
        {
            return Err(format!(
                "`audience_claim` is one of {}, and `audience` then lists the clients",
                CLIENT_CLAIMS.join(", ")
            ));
        }
        if !self.scope_prefix.is_empty() && !scope::is_well_formed(&self.scope_prefix) {
            return Err(
                "`scope_prefix` holds a blank or a quotation mark, which no scope can".to_owned(),
            );
        }
        if self.on_behalf_of_claim.is_none() && !self.without_owner.is_empty() {
            return Err("`without_owner` has no effect without `on_behalf_of_claim`".to_owned());
        }
        // With every token excused, a misspelt claim would look set and bind nothing.
        if let Some(name) = (self.without_owner.iter()).find(|name| name.contains(['*', '?'])) {
            return Err(format!(
                "`without_owner` takes no pattern such as {name:?}; name each subject or client in full"
            ));
        }
        for (subject, scopes) in &self.subjects {
            if subject.contains(['*', '?']) {
                return Err(format!(
                    "`subjects` takes no pattern such as {subject:?}; name each in full"
                ));
            }
            // A manifest may name a scope of its own for a read.
            let is_for_agents = |name: &str| {
                let is_like_langos =
                    scope::known().any(|known| known.split(':').next() == name.split(':').next());
                scope::AGENT.contains(&name) || (scope::is_well_formed(name) && !is_like_langos)
            };
            if let Some(name) = scopes.iter().find(|name| !is_for_agents(name)) {
                return Err(format!(
                    "`subjects` gives agents' scopes, and {name:?} is none{}",
                    did_you_mean(name, scope::AGENT)
                ));
            }
        }
        Ok(())
    }
}

impl Config {
    pub(super) fn check_issuers(&self) -> Result<(), SourceError> {
        if !self.has_embedded_issuer() && self.file.issuers.is_empty() {
            return Err(self.source.error_near(
                "embedded_issuer",
                "without it, at least one [[issuers]] is needed",
            ));
        }
        let issuers = &self.file.issuers;
        for (index, entry) in issuers.iter().enumerate() {
            entry
                .get_ref()
                .validate()
                .map_err(|cause| self.error_at(entry, cause))?;
            if issuers[..index]
                .iter()
                .any(|earlier| earlier.get_ref().issuer == entry.get_ref().issuer)
            {
                return Err(self.error_at(
                    entry,
                    "this issuer is listed twice, and only the first would count; merge them",
                ));
            }
        }
        self.check_proof_rules()
    }

    fn check_proof_rules(&self) -> Result<(), SourceError> {
        let rules = &self.file.approval;
        if rules.proof.is_empty() || rules.takes(ProofMethod::Token) {
            return Err(self.source.error_near(
                "proof",
                "list one or more of \"passkey\", \"totp\", \"pin\" and \"sign_in\"",
            ));
        }
        let has_site = RelyingParty::at(&self.public_url()).is_some();
        if !has_site
            && rules
                .proof
                .iter()
                .all(|method| *method == ProofMethod::Passkey)
        {
            let cause = "a passkey needs a public_url with https and a domain name; set one, or list another method";
            return Err(self.source.error_near("proof", cause));
        }
        if rules.sign_in_within >= sign_in::LIFETIME {
            let cause = "a sign-in lasts 8h, so every one would count as recent; set sign_in_within lower, such as 15m";
            return Err(self.source.error_near("sign_in_within", cause));
        }
        let can_sign_in = self.has_embedded_issuer()
            || self
                .file
                .issuers
                .iter()
                .any(|entry| entry.get_ref().sign_in.is_some());
        if !can_sign_in && !rules.takes(ProofMethod::SignIn) {
            let cause = "nobody can sign in to set up a passkey, a PIN or an authenticator; add [issuers.sign_in], or list \"sign_in\"";
            return Err(self.source.error_near("proof", cause));
        }
        Ok(())
    }

    /// On by default, unless an external issuer is configured.
    pub fn has_embedded_issuer(&self) -> bool {
        self.file
            .embedded_issuer
            .unwrap_or(self.file.issuers.is_empty())
    }

    pub(super) fn has_issuer(&self, issuer: &str) -> bool {
        let mut issuers = self.file.issuers.iter();
        issuers.any(|entry| entry.get_ref().issuer == issuer)
    }

    pub(super) fn map_outside_groups(&self, teams: &mut Teams) -> Result<(), SourceError> {
        for entry in &self.file.issuers {
            let config = entry.get_ref();
            for (outside, GroupNames(names)) in &config.groups {
                for name in names {
                    let written = Spanned::new(entry.span(), name.clone());
                    self.check_known("group", &written, &self.file.groups)?;
                    let group = teams.groups.entry(name.clone()).or_default();
                    group
                        .outside
                        .insert((config.issuer.clone(), outside.clone()));
                }
                let claims = &mut teams.groups_claims;
                claims.insert(config.issuer.clone(), config.groups_claim());
            }
        }
        Ok(())
    }

    pub fn has_outside_issuers(&self) -> bool {
        !self.file.issuers.is_empty()
    }

    pub fn issuers(&self, proxy: &Proxy) -> Vec<IssuerSettings> {
        let settings = |config: &IssuerConfig| IssuerSettings {
            issuer: config.issuer.clone(),
            proxy: proxy.clone(),
            jwks_url: config.jwks_url.clone(),
            jwks_file: config.jwks_file.as_deref().map(|file| self.path(file)),
            audiences: config.audience.clone(),
            audience_claim: config.audience_claim.clone(),
            algorithms: config.algorithms.clone(),
            scopes: ScopeRules {
                claims: config.scope_claim.clone(),
                prefix: config.scope_prefix.clone(),
                subjects: config.subjects.clone(),
            },
            without_owner: config.without_owner.clone(),
            on_behalf_of_claim: config.on_behalf_of_claim.clone(),
            people_clients: (config.people_clients.iter().cloned())
                .chain(
                    config
                        .sign_in
                        .iter()
                        .map(|sign_in| sign_in.client_id.clone()),
                )
                .collect(),
        };
        self.file
            .issuers
            .iter()
            .map(|issuer| settings(issuer.get_ref()))
            .collect()
    }

    pub(super) fn check_key_files(&self) -> Result<(), SourceError> {
        for entry in &self.file.issuers {
            let Some(file) = &entry.get_ref().jwks_file else {
                continue;
            };
            let document = JwksDocument::read(&self.path(file))
                .map_err(|error| self.error_at(entry, error))?;
            if document.signing_keys().is_empty() {
                return Err(self.error_at(entry, format!("{file} holds no signing key")));
            }
        }
        Ok(())
    }

    pub(super) fn providers(
        &self,
        environment: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Vec<Provider>, SourceError> {
        let mut providers = Vec::new();
        for entry in &self.file.issuers {
            let IssuerConfig {
                issuer,
                sign_in: Some(sign_in),
                ..
            } = entry.get_ref()
            else {
                continue;
            };
            let secret = sign_in
                .client_secret
                .as_ref()
                .map(|secret| SecretExpander::new(self, environment).expand("", secret));
            let secret = secret.transpose();
            let secret = secret.map_err(|cause| self.error_at(entry, cause))?;
            providers.push(Provider {
                issuer: issuer.clone(),
                client_id: sign_in.client_id.clone(),
                client_secret: Current::new(secret.into()),
                scopes: sign_in.scopes.clone(),
                groups_claim: (sign_in.groups_claim.clone())
                    .unwrap_or_else(|| entry.get_ref().groups_claim()),
                groups: sign_in.groups.clone(),
            });
        }
        Ok(providers)
    }
}
