//! Checks an OPA bundle's signature: a JWT in `.signatures.json` that lists the hash of every file.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{self, SHA256, SHA384, SHA512};
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED, ECDSA_P384_SHA384_FIXED, ParsedPublicKey, RSA_PKCS1_2048_8192_SHA256,
    VerificationAlgorithm,
};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Files, MANIFEST, normalized};
use crate::base::json;
use crate::base::source::{Source, SourceError};
use crate::base::text::quoted;
use crate::policy::yaml;

const SIGNATURES: &str = ".signatures.json";

#[derive(Clone)]
pub enum Verification {
    /// Any one of the keys must have signed, for this scope.
    Signed {
        keys: Vec<PublicKey>,
        scope: Option<String>,
    },
    /// A signed bundle is refused, since whoever signs it believes that the signature is checked.
    Unsigned,
    /// For a bundle that is named on the command line, and is only tried out.
    Skipped,
}

#[derive(Clone)]
pub struct PublicKey {
    key: DecodingKey,
    /// They follow from the key, never from the token. So none is an HMAC, for which anyone could
    /// use the public key as the secret.
    algorithms: Vec<Algorithm>,
}

#[derive(Deserialize)]
struct Claims {
    files: Vec<SignedFile>,
    scope: Option<String>,
}

#[derive(Deserialize)]
struct SignedFile {
    name: String,
    hash: String,
    algorithm: String,
}

impl PublicKey {
    /// Every key of a PEM file.
    pub fn all_in(pem: &Source) -> Result<Vec<Self>, SourceError> {
        let how = "make one with `openssl pkey -in private.pem -pubout`";
        if pem.text.contains("PRIVATE KEY") {
            return Err(pem.error(format!(
                "this is a private key, with which a gateway could sign its own policy; give it the public key: {how}"
            )));
        }
        let keys = SubjectPublicKeyInfoDer::pem_slice_iter(pem.text.as_bytes())
            .map(|der| Self::from_der(&der.ok()?))
            .collect::<Option<Vec<_>>>();
        keys.filter(|keys| !keys.is_empty()).ok_or_else(|| {
            pem.error(format!(
                "expected a PEM `PUBLIC KEY`, for RSA of 2048 bits or more, P-256 or P-384; {how}"
            ))
        })
    }

    fn from_der(der: &[u8]) -> Option<Self> {
        use Algorithm::{ES256, ES384, PS256, PS384, PS512, RS256, RS384, RS512};
        let is_for =
            |kind: &'static dyn VerificationAlgorithm| ParsedPublicKey::new(kind, der).is_ok();
        let (key, algorithms) = if is_for(&ECDSA_P256_SHA256_FIXED) {
            (DecodingKey::from_ec_der(der), vec![ES256])
        } else if is_for(&ECDSA_P384_SHA384_FIXED) {
            (DecodingKey::from_ec_der(der), vec![ES384])
        } else if is_for(&RSA_PKCS1_2048_8192_SHA256) {
            let algorithms = vec![RS256, RS384, RS512, PS256, PS384, PS512];
            (DecodingKey::from_rsa_der(der), algorithms)
        } else {
            return None;
        };
        Some(Self { key, algorithms })
    }

    fn verify(&self, token: &str) -> jsonwebtoken::errors::Result<Claims> {
        let mut validation = Validation::new(self.algorithms[0]);
        validation.algorithms.clone_from(&self.algorithms);
        // `exp` and `nbf` are optional, and bind if they are there.
        validation.required_spec_claims.clear();
        validation.validate_nbf = true;
        validation.validate_aud = false;
        jsonwebtoken::decode(token, &self.key, &validation).map(|token| token.claims)
    }
}

impl Verification {
    /// Takes the signature out of `files`. If one is required, what remains is exactly what was
    /// signed: no file is added, missing or changed.
    pub(super) fn check(&self, files: &mut Files) -> Result<(), String> {
        let (signatures, keys, scope) = match (files.remove(SIGNATURES), self) {
            (Some(signatures), Self::Signed { keys, scope }) => (signatures, keys, scope),
            (None, Self::Signed { .. }) => {
                return Err("the bundle is not signed, and `public_keys` requires that".into());
            }
            (Some(_), Self::Unsigned) => {
                return Err(
                    "the bundle is signed, and there is no key to check that with; set `public_keys`".into(),
                );
            }
            (None, Self::Unsigned) | (_, Self::Skipped) => return Ok(()),
        };
        let claims = verified_claims(&signatures, keys)?;
        if claims.scope != *scope {
            let [signed, wanted] = [&claims.scope, scope]
                .map(|scope| scope.as_deref().map_or("none".to_owned(), quoted));
            return Err(format!(
                "the signature's scope is {signed}, and the configured `scope` is {wanted}"
            ));
        }

        let mut verified = Files::new();
        for signed in &claims.files {
            let path = normalized(&signed.name)?;
            let content = files
                .remove(&path)
                .ok_or_else(|| format!("{} was signed, and is not in the bundle", quoted(&path)))?;
            let content = signed.verify(&path, content)?;
            verified.insert(path, content);
        }
        if let Some(added) = files.keys().next() {
            return Err(format!(
                "{} is in the bundle, and was not signed",
                quoted(added)
            ));
        }
        *files = verified;
        Ok(())
    }
}

fn verified_claims(signatures: &[u8], keys: &[PublicKey]) -> Result<Claims, String> {
    #[derive(Deserialize)]
    struct Signatures {
        signatures: [String; 1],
    }
    let Signatures {
        signatures: [token],
    } = serde_json::from_slice(signatures)
        .map_err(|_| format!("{SIGNATURES} must hold exactly one signature"))?;
    for key in keys {
        // These claims are looked at only once the signature has proved right.
        return match key.verify(&token).map_err(|error| error.into_kind()) {
            Ok(claims) => Ok(claims),
            Err(ErrorKind::ExpiredSignature) => Err("the signature has expired".into()),
            Err(ErrorKind::ImmatureSignature) => Err("the signature is not valid yet".into()),
            Err(_) => continue,
        };
    }
    Err(
        "the signature is not from any of `public_keys`; sign with one of their private keys, \
         and with RS256 to RS512, PS256 to PS512, ES256 or ES384"
            .into(),
    )
}

impl SignedFile {
    /// Returns the content to load.
    fn verify(&self, path: &str, content: Vec<u8>) -> Result<Vec<u8>, String> {
        let algorithm = match self.algorithm.as_str() {
            "SHA-256" => &SHA256,
            "SHA-384" => &SHA384,
            "SHA-512" => &SHA512,
            other => {
                return Err(format!(
                    "{} is hashed with {}; use SHA-256, SHA-384 or SHA-512",
                    quoted(path),
                    quoted(other)
                ));
            }
        };
        let is_signed = |hashed: &Vec<u8>| {
            hex::encode(digest::digest(algorithm, hashed)).eq_ignore_ascii_case(&self.hash)
        };
        as_signed(path, content)
            .filter(is_signed)
            .ok_or_else(|| format!("{} is not as it was signed", quoted(path)))
    }
}

/// OPA signs a data file's value, not its text. The text that was hashed is therefore the one that
/// is loaded, so that no second parser can find another value in the original.
fn as_signed(path: &str, content: Vec<u8>) -> Option<Vec<u8>> {
    match path.rsplit('/').next() {
        Some(MANIFEST | "data.json") => canonical_json(&content),
        Some("data.yaml") => yaml_as_json(&content).and_then(|json| canonical_json(&json)),
        _ => Some(content),
    }
}

/// Leaves `files` as [`Verification::check`] did, for a bundle that has passed it before.
pub(super) fn take_as_verified(files: &mut Files) -> Result<(), String> {
    if files.remove(SIGNATURES).is_some() {
        for (path, content) in files {
            *content = as_signed(path, std::mem::take(content))
                .ok_or_else(|| format!("{} is damaged", quoted(path)))?;
        }
    }
    Ok(())
}

fn yaml_as_json(content: &[u8]) -> Option<Vec<u8>> {
    let source = Source::decode(String::new(), content).ok()?;
    serde_json::to_vec(&yaml::as_opa_reads(&source.text)?).ok()
}

/// JSON as OPA hashes it: with sorted keys, no white space, numbers as they were written, and
/// strings as Go writes them.
fn canonical_json(content: &[u8]) -> Option<Vec<u8>> {
    let text = Source::decode(String::new(), content).ok()?.text;
    // This refuses repeated keys, and bounds the depth of the recursion.
    json::check(text.as_bytes()).ok()?;
    let mut canonical = String::with_capacity(text.len());
    write_canonical(serde_json::from_str(&text).ok()?, &mut canonical).ok()?;
    Some(canonical.into_bytes())
}

fn write_canonical(value: &RawValue, out: &mut String) -> serde_json::Result<()> {
    let text = value.get();
    if text.starts_with('{') {
        out.push('{');
        let members: BTreeMap<String, &RawValue> = serde_json::from_str(text)?;
        for (index, (key, member)) in members.into_iter().enumerate() {
            out.push_str(if index == 0 { "" } else { "," });
            write_string(&key, out)?;
            out.push(':');
            write_canonical(member, out)?;
        }
        out.push('}');
    } else if text.starts_with('[') {
        out.push('[');
        let items: Vec<&RawValue> = serde_json::from_str(text)?;
        for (index, item) in items.into_iter().enumerate() {
            out.push_str(if index == 0 { "" } else { "," });
            write_canonical(item, out)?;
        }
        out.push(']');
    } else if text.starts_with('"') {
        write_string(&serde_json::from_str::<String>(text)?, out)?;
    } else {
        out.push_str(text);
    }
    Ok(())
}

/// Go escapes what serde_json does, and also the line and paragraph separators.
fn write_string(text: &str, out: &mut String) -> serde_json::Result<()> {
    let escaped = serde_json::to_string(text)?;
    out.push_str(
        &escaped
            .replace('\u{2028}', "\\u2028")
            .replace('\u{2029}', "\\u2029"),
    );
    Ok(())
}
