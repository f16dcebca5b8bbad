//! The random secrets that Lango hands out. It keeps only their digests.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use secrecy::{ExposeSecret, SecretString};

use super::digest::digest;

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

/// A new secret that starts with `prefix`, and its digest.
pub fn new(prefix: &str) -> (SecretString, String) {
    let secret = SecretString::from(format!(
        "{prefix}{}",
        BASE64_URL_SAFE_NO_PAD.encode(random::<32>())
    ));
    let digest = digest([secret.expose_secret()]);
    (secret, digest)
}
