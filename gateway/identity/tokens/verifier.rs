//! Verifies a bearer JWT and turns it into a [`Caller`].

use std::sync::Arc;

use jiff::Timestamp;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use quick_cache::sync::Cache;
use serde_json::{Map, Value};
use url::Url;

use super::embedded::{self, EmbeddedIssuer, ON_BEHALF_OF_CLAIM};
use super::outside::{IssuerSettings, KeySet, OutsideIssuer};
use super::{ScopeRules, claim_at};
use crate::base::clock::after;
use crate::base::digest::digest;
use crate::base::outbound::loopback_spellings;
use crate::model::caller::{Caller, Identity};
use crate::model::proof::CLOCK_SKEW;
use crate::model::scope;

const MAX_TOKEN_BYTES: usize = 16 * 1024;
const MAX_CACHED_TOKENS: usize = 1024;
/// The claims in which issuers put the client id.
pub const CLIENT_CLAIMS: [&str; 4] = ["client_id", "azp", "cid", "appid"];

type Claims = Map<String, Value>;

/// The messages go into a `WWW-Authenticate` header, so they quote nothing from the token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("the token is not a JWT with iss, sub, aud and exp")]
    Malformed,
    #[error("the token's issuer is not trusted here")]
    Issuer,
    #[error("the token's algorithm is not allowed")]
    Algorithm,
    #[error("the token's signature does not match a current key")]
    Signature,
    #[error("the token is for another audience")]
    Audience,
    #[error("the token has no aud; have its issuer add one, or set the issuer's audience_claim")]
    NoAudience,
    #[error(
        "the claim that says for whom the agent acts must be one subject; check the issuer's on_behalf_of_claim"
    )]
    OnBehalfOf,
    #[error(
        "the token lacks the claim that says for whom the agent acts; check the issuer's on_behalf_of_claim, or list the agent in without_owner"
    )]
    NoOwner,
    #[error("the token has expired")]
    Expired,
    #[error("the token is not valid yet")]
    NotYetValid,
    #[error("the issuer's signing keys cannot be fetched; try again shortly")]
    KeysUnavailable,
    #[error("the token was revoked")]
    Revoked,
    #[error("the sign-in has ended; run lango login")]
    SignedOut,
    #[error("the gateway cannot reach its store; try again shortly")]
    StoreUnavailable,
}

#[derive(Clone)]
struct Verified {
    caller: Arc<Caller>,
    expires_at_second: i64,
    /// For an outside token: the issuer's index, and the key set that verified it.
    signed_by: Option<(usize, Arc<KeySet>)>,
}

pub struct Verifier {
    /// The public URL, and then its other spellings.
    audiences: Vec<String>,
    embedded: Option<EmbeddedIssuer>,
    outside: Vec<OutsideIssuer>,
    /// Keyed by token digest. Agents reuse tokens, and checking a signature is the most expensive
    /// part of a call.
    verified: Cache<String, Verified>,
}

impl Verifier {
    pub fn new(
        public_url: &Url,
        embedded: Option<EmbeddedIssuer>,
        outside: &[IssuerSettings],
    ) -> Self {
        let outside = outside.iter().cloned().map(OutsideIssuer::new).collect();
        Self {
            audiences: loopback_spellings(public_url)
                .into_iter()
                .map(String::from)
                .collect(),
            embedded,
            outside,
            verified: Cache::new(MAX_CACHED_TOKENS),
        }
    }

    /// Where clients can obtain a token.
    pub fn authorization_servers(&self) -> Vec<&str> {
        let outside = self.outside.iter().map(|issuer| &issuer.config.issuer);
        outside
            .chain(self.embedded.iter().map(|embedded| &embedded.issuer))
            .map(String::as_str)
            .collect()
    }

    /// What clients must write before each scope that they ask for. They use the first issuer.
    pub fn scope_prefix(&self) -> &str {
        self.outside
            .first()
            .map_or("", |issuer| &issuer.config.scopes.prefix)
    }

    pub fn embedded(&self) -> Option<&EmbeddedIssuer> {
        self.embedded.as_ref()
    }

    pub fn has_outside_issuers(&self) -> bool {
        !self.outside.is_empty()
    }

    /// Whether the issuer behind this identity is still configured.
    pub fn trusts(&self, identity: &Identity) -> bool {
        match identity.issuer() {
            None => self.embedded.is_some(),
            Some(name) => self
                .outside
                .iter()
                .any(|issuer| issuer.config.issuer == name),
        }
    }

    /// Whether an outside token names no client, or one listed in `people_clients`.
    pub fn is_for_people(&self, caller: &Caller) -> bool {
        let issuer = self
            .outside
            .iter()
            .find(|issuer| Some(issuer.config.issuer.as_str()) == caller.id.issuer());
        issuer.is_some_and(|issuer| {
            caller
                .client
                .as_ref()
                .is_none_or(|client| issuer.config.people_clients.contains(client))
        })
    }

    pub async fn verify(&self, token: &str, now: Timestamp) -> Result<Arc<Caller>, TokenError> {
        if token.len() > MAX_TOKEN_BYTES {
            return Err(TokenError::Malformed);
        }
        let fingerprint = digest([token]);
        let cached = self.verified.get(&fingerprint).filter(|verified| {
            verified
                .signed_by
                .as_ref()
                .is_none_or(|(issuer, keys)| self.outside[*issuer].is_current(keys, now))
        });
        let verified = match cached {
            Some(verified) => verified,
            None => {
                let verified = self.verify_uncached(token, None, now).await?;
                self.verified.insert(fingerprint, verified.clone());
                verified
            }
        };
        if now.as_second() >= verified.expires_at_second {
            return Err(TokenError::Expired);
        }
        Ok(verified.caller)
    }

    /// Verifies an OpenID Connect ID token from `issuer` for the client `audience`.
    pub async fn verify_id_token(
        &self,
        token: &str,
        issuer: &str,
        audience: &str,
        now: Timestamp,
    ) -> Result<Arc<Caller>, TokenError> {
        match self.verify_uncached(token, Some(audience), now).await? {
            verified if verified.caller.id.issuer() != Some(issuer) => Err(TokenError::Issuer),
            verified if now.as_second() >= verified.expires_at_second => Err(TokenError::Expired),
            verified => Ok(verified.caller),
        }
    }

    async fn verify_uncached(
        &self,
        token: &str,
        id_token_audience: Option<&str>,
        now: Timestamp,
    ) -> Result<Verified, TokenError> {
        let unverified = jsonwebtoken::dangerous::insecure_decode::<Claims>(token)
            .map_err(|_| TokenError::Malformed)?;
        let issuer = unverified
            .claims
            .get("iss")
            .and_then(Value::as_str)
            .ok_or(TokenError::Malformed)?;
        let algorithm = unverified.header.alg;

        if let Some(index) = self
            .outside
            .iter()
            .position(|outside| outside.config.issuer == issuer)
        {
            let config = &self.outside[index].config;
            if !config.algorithms.contains(&algorithm) {
                return Err(TokenError::Algorithm);
            }
            let kid = unverified.header.kid.as_deref();
            let keys = self.outside[index]
                .keys_for(kid, now)
                .await
                .ok_or(TokenError::KeysUnavailable)?;
            let audience = match id_token_audience {
                Some(client) => Audience {
                    claim: None,
                    any_of: vec![client],
                },
                None => {
                    let any_of = if config.audiences.is_empty() {
                        &self.audiences
                    } else {
                        &config.audiences
                    };
                    Audience {
                        claim: config.audience_claim.as_deref(),
                        any_of: any_of.iter().map(String::as_str).collect(),
                    }
                }
            };
            let claims = decode(token, keys.matching(kid), algorithm, &audience)?;
            let caller = outside_caller(config, claims)?;
            if id_token_audience.is_none() && lacks_required_owner(config, &caller) {
                return Err(TokenError::NoOwner);
            }
            return verified(caller, Some((index, keys)), now);
        }

        let embedded = self
            .embedded
            .as_ref()
            .filter(|embedded| embedded.issuer == issuer)
            .ok_or(TokenError::Issuer)?;
        if algorithm != embedded::ALGORITHM {
            return Err(TokenError::Algorithm);
        }
        let audience = Audience {
            claim: None,
            any_of: vec![&self.audiences[0]],
        };
        let claims = decode(token, [&embedded.decoding_key], algorithm, &audience)?;
        let subject = Some(subject(&claims)?)
            .filter(|name| embedded::is_subject(name))
            .ok_or(TokenError::Malformed)?;
        let caller = Caller {
            id: Identity::new(subject),
            client: client(&claims),
            on_behalf_of: claims
                .get(ON_BEHALF_OF_CLAIM)
                .and_then(Value::as_str)
                .map(Identity::new),
            scopes: ScopeRules::default().scopes(subject, &claims),
            why_no_scope: None,
            claims,
        };
        verified(caller, None, now)
    }
}

/// Whom a token must be for.
struct Audience<'a> {
    /// `None` for `aud`.
    claim: Option<&'a str>,
    any_of: Vec<&'a str>,
}

fn outside_caller(config: &IssuerSettings, claims: Claims) -> Result<Caller, TokenError> {
    let subject = subject(&claims)?;
    let id = Identity::new(format!("{}#{subject}", config.issuer));
    let owner = owner(&claims, config.on_behalf_of_claim.as_deref())?;
    let scopes = config.scopes.scopes(subject, &claims);
    let has_none = !scope::known().any(|name| scopes.contains(name));
    Ok(Caller {
        client: client(&claims),
        on_behalf_of: owner.map(|name| id.at_same_issuer(&name)),
        why_no_scope: has_none.then(|| config.scopes.explain_none(subject, &claims).into()),
        id,
        scopes,
        claims,
    })
}

/// If a missing claim merely meant no owner, a misspelt `on_behalf_of_claim` would let every owner
/// approve their own agent's calls. Only tokens that can ask for approval need it.
fn lacks_required_owner(config: &IssuerSettings, caller: &Caller) -> bool {
    let names_caller =
        |name: &String| name == caller.id.subject() || Some(name) == caller.client.as_ref();
    config.on_behalf_of_claim.is_some()
        && caller.on_behalf_of.is_none()
        && caller.has(scope::EXECUTE)
        && !config.without_owner.iter().any(names_caller)
}

fn decode<'a>(
    token: &str,
    keys: impl IntoIterator<Item = &'a DecodingKey>,
    algorithm: Algorithm,
    audience: &Audience<'_>,
) -> Result<Claims, TokenError> {
    let mut validation = Validation::new(algorithm);
    if audience.claim.is_some() {
        validation.validate_aud = false;
        validation.set_required_spec_claims(&["exp", "sub"]);
    } else {
        validation.set_audience(&audience.any_of);
        validation.set_required_spec_claims(&["aud", "exp", "sub"]);
    }
    let is_for_audience = |claims: &Claims| {
        let named = |claim| claims.get(claim).and_then(Value::as_str);
        audience
            .claim
            .is_none_or(|claim| named(claim).is_some_and(|name| audience.any_of.contains(&name)))
    };
    // Times are checked against Lango's own clock instead.
    validation.validate_exp = false;
    for key in keys {
        match jsonwebtoken::decode::<Claims>(token, key, &validation)
            .map_err(|error| error.into_kind())
        {
            Ok(token) if is_for_audience(&token.claims) => return Ok(token.claims),
            Ok(_) | Err(ErrorKind::InvalidAudience) => return Err(TokenError::Audience),
            Err(ErrorKind::MissingRequiredClaim(claim)) if claim == "aud" => {
                return Err(TokenError::NoAudience);
            }
            Err(ErrorKind::MissingRequiredClaim(_)) => return Err(TokenError::Malformed),
            Err(_) => {}
        }
    }
    Err(TokenError::Signature)
}

fn verified(
    caller: Caller,
    signed_by: Option<(usize, Arc<KeySet>)>,
    now: Timestamp,
) -> Result<Verified, TokenError> {
    let second = |name| {
        caller.claims.get(name).map(|time| {
            time.as_f64()
                .map(|time| time as i64)
                .ok_or(TokenError::Malformed)
        })
    };
    let expires_at_second = second("exp").ok_or(TokenError::Malformed)??;
    if second("nbf")
        .transpose()?
        .is_some_and(|start| start > after(now, CLOCK_SKEW).as_second())
    {
        return Err(TokenError::NotYetValid);
    }
    Ok(Verified {
        caller: Arc::new(caller),
        expires_at_second,
        signed_by,
    })
}

fn client(claims: &Claims) -> Option<String> {
    CLIENT_CLAIMS
        .iter()
        .find_map(|name| claims.get(*name)?.as_str())
        .map(str::to_owned)
}

fn subject(claims: &Claims) -> Result<&str, TokenError> {
    (claims.get("sub").and_then(Value::as_str))
        .filter(|subject| (1..=255).contains(&subject.len()) && !subject.contains(char::is_control))
        .ok_or(TokenError::Malformed)
}

/// Reads the on-behalf-of claim. A malformed one is an error, because ignoring it would let the
/// owner approve the agent's calls.
fn owner(claims: &Claims, configured: Option<&str>) -> Result<Option<String>, TokenError> {
    let mut values = configured
        .into_iter()
        .chain([ON_BEHALF_OF_CLAIM])
        .filter_map(|name| claim_at(claims, name));
    match values.find(|value| !value.is_null()) {
        None => Ok(None),
        Some(Value::String(subject)) if !subject.trim().is_empty() => Ok(Some(subject.clone())),
        Some(Value::Number(subject)) => Ok(Some(subject.to_string())),
        Some(_) => Err(TokenError::OnBehalfOf),
    }
}
