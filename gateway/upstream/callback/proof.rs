//! Authenticates callbacks: by a secret in the path or in a header, or by an HMAC of the body.

use aws_lc_rs::{constant_time, hmac};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderMap;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use crate::base::digest::digest;

#[derive(Deserialize)]
#[serde(tag = "by", rename_all = "snake_case", deny_unknown_fields)]
pub enum Proof {
    /// The secret follows the route's name in the URL.
    Path {},
    /// A header holds the secret itself.
    Secret { header: String },
    /// A header holds a keyed hash of the body.
    Hmac {
        header: String,
        hash: Hash,
        encoding: Encoding,
    },
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hash {
    Sha256,
    Sha512,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    Hex,
    Base64,
}

impl Proof {
    /// Whether the proof authenticates the body. A bare secret does not, and is visible to every
    /// proxy and log on the way.
    pub fn covers_the_body(&self) -> bool {
        matches!(self, Self::Hmac { .. })
    }

    pub(super) fn header_name(&self) -> Option<&str> {
        match self {
            Self::Path {} => None,
            Self::Secret { header } | Self::Hmac { header, .. } => Some(header),
        }
    }

    pub fn holds(
        &self,
        secret: &SecretString,
        in_path: Option<&str>,
        headers: &HeaderMap,
        body: &[u8],
    ) -> bool {
        let (expected, shown) = match self.header(secret, body) {
            Some((name, value)) => (value, headers.get(name).map(|header| header.as_bytes())),
            None => (secret.clone(), in_path.map(str::as_bytes)),
        };
        // Compare digests, so that timing does not reveal the secret's length either.
        let expected = digest([expected.expose_secret()]);
        shown.is_some_and(|shown| {
            constant_time::verify_slices_are_equal(digest([shown]).as_bytes(), expected.as_bytes())
                .is_ok()
        })
    }

    /// The header that the provider sends with this body.
    pub(super) fn header(
        &self,
        secret: &SecretString,
        body: &[u8],
    ) -> Option<(&str, SecretString)> {
        match self {
            Self::Path {} => None,
            Self::Secret { header } => Some((header, secret.clone())),
            Self::Hmac {
                header,
                hash,
                encoding,
            } => {
                let algorithm = match hash {
                    Hash::Sha256 => hmac::HMAC_SHA256,
                    Hash::Sha512 => hmac::HMAC_SHA512,
                };
                let tag = hmac::sign(
                    &hmac::Key::new(algorithm, secret.expose_secret().as_bytes()),
                    body,
                );
                let text = match encoding {
                    Encoding::Hex => hex::encode(tag),
                    Encoding::Base64 => BASE64_STANDARD.encode(tag),
                };
                Some((header, text.into()))
            }
        }
    }
}
