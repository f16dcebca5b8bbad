//! The embedded issuer, which signs clients' access tokens and those that `lango token` prints.

use std::time::Duration;

use jiff::Timestamp;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use url::Url;
use uuid::Uuid;

use crate::base::clock::after;
use crate::base::text::quoted;
use crate::model::caller::{GRANT_CLAIM, ISSUED_AT_MS_CLAIM, Identity};
use crate::model::scope;
use crate::store::keys::SigningKey;

pub(super) const ALGORITHM: Algorithm = Algorithm::EdDSA;
pub(super) const ON_BEHALF_OF_CLAIM: &str = "on_behalf_of";

/// A token's optional claims.
#[derive(Default)]
pub struct Issuance<'a> {
    /// The grant's id and the client's id.
    pub grant: Option<(Uuid, &'a str)>,
    pub on_behalf_of: Option<&'a Identity>,
    /// A person who can act as the subject (RFC 8693).
    pub actor: Option<&'a Identity>,
}

#[derive(Debug, thiserror::Error)]
pub enum MintError {
    #[error("a subject is 1 to 128 characters, without blanks or `#`, and not `lango-uploads`")]
    Subject,
    #[error(
        "{0} is not a scope; separate scopes with blanks, as in \"payments:status payments:execute\""
    )]
    Scope(String),
    #[error("the token could not be signed: {0}")]
    Signing(#[from] jsonwebtoken::errors::Error),
}

pub struct EmbeddedIssuer {
    pub(super) issuer: String,
    pub(super) decoding_key: DecodingKey,
    audience: String,
    encoding_key: EncodingKey,
}

impl EmbeddedIssuer {
    pub(crate) fn new(key: &SigningKey, public_url: &Url) -> Self {
        Self {
            issuer: public_url.origin().ascii_serialization(),
            audience: public_url.to_string(),
            decoding_key: DecodingKey::from_ed_der(key.public_key()),
            encoding_key: EncodingKey::from_ed_der(key.pkcs8().expose_secret()),
        }
    }

    pub fn mint(
        &self,
        subject: &str,
        scopes: &[&str],
        now: Timestamp,
        lifetime: Duration,
    ) -> Result<SecretString, MintError> {
        self.mint_with(subject, scopes, now, lifetime, Issuance::default())
    }

    pub fn mint_with(
        &self,
        subject: &str,
        scopes: &[&str],
        now: Timestamp,
        lifetime: Duration,
        issuance: Issuance<'_>,
    ) -> Result<SecretString, MintError> {
        if !is_subject(subject) {
            return Err(MintError::Subject);
        }
        if let Some(bad) = scopes.iter().find(|scope| !scope::is_well_formed(scope)) {
            return Err(MintError::Scope(quoted(bad)));
        }
        let mut claims = json!({
            "iss": self.issuer,
            "aud": self.audience,
            "sub": subject,
            "scope": scopes.join(" "),
            "iat": now.as_second(),
            ISSUED_AT_MS_CLAIM: now.as_millisecond(),
            "exp": after(now, lifetime).as_second(),
        });
        if let Some((grant, client)) = issuance.grant {
            claims[GRANT_CLAIM] = json!(grant);
            claims["client_id"] = json!(client);
        }
        if let Some(person) = issuance.on_behalf_of {
            claims[ON_BEHALF_OF_CLAIM] = json!(person);
        }
        if let Some(person) = issuance.actor {
            claims["act"] = json!({ "sub": person });
        }
        let mut header = Header::new(ALGORITHM);
        header.typ = Some("at+jwt".to_owned());
        Ok(jsonwebtoken::encode(&header, &claims, &self.encoding_key)?.into())
    }
}

pub(super) fn is_subject(subject: &str) -> bool {
    (1..=128).contains(&subject.len())
        && !subject.contains(|c: char| c == '#' || c.is_whitespace() || c.is_control())
        && !Identity::new(subject).is_reserved_for_uploads()
}
