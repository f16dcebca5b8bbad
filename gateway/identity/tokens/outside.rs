//! An outside issuer and its signing keys: discovery, rotation and withdrawal.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey};
use parking_lot::Mutex;
use serde::Deserialize;
use url::Url;

use super::ScopeRules;
use crate::base::clock::after;
use crate::base::issuer_metadata::{IssuerMetadata, Prefer, get};
use crate::base::outbound;
use crate::base::proxy::Proxy;
use crate::base::source::Source;

/// The JWKS cache lifetime, which bounds how long a withdrawn key still verifies.
const KEYS_FRESH_FOR: Duration = Duration::from_secs(300);
/// How long cached keys are trusted while the issuer is unreachable.
const KEYS_USABLE_FOR: Duration = Duration::from_secs(3600);
/// Anyone can send an unknown key id, so such tokens trigger at most one fetch in this time.
const COOL_DOWN: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct IssuerSettings {
    /// Compared with a token's `iss`, exactly.
    pub issuer: String,
    /// Found by discovery when absent.
    pub jwks_url: Option<Url>,
    /// Read instead, for an issuer whose keys the gateway cannot fetch.
    pub jwks_file: Option<PathBuf>,
    /// Any of these will do. With none, it is the gateway's public URL.
    pub audiences: Vec<String>,
    /// Checked instead of `aud`, for access tokens that name only their client.
    pub audience_claim: Option<String>,
    pub algorithms: Vec<Algorithm>,
    pub scopes: ScopeRules,
    /// Read before `on_behalf_of`.
    pub on_behalf_of_claim: Option<String>,
    /// The subjects and clients whose tokens may lack that claim.
    pub without_owner: Vec<String>,
    /// The clients whose access tokens may carry people's scopes.
    pub people_clients: Vec<String>,
    pub proxy: Proxy,
}

pub(super) struct KeySet {
    keys: Vec<(Option<String>, DecodingKey)>,
    fetched_at: Timestamp,
}

impl KeySet {
    /// The keys that a token with this `kid` may have been signed by.
    pub fn matching<'a>(&'a self, kid: Option<&'a str>) -> impl Iterator<Item = &'a DecodingKey> {
        self.keys
            .iter()
            .filter(move |(id, _)| kid.is_none() || id.as_deref() == kid)
            .map(|(_, key)| key)
    }
}

pub(super) struct OutsideIssuer {
    pub config: IssuerSettings,
    keys: Mutex<Option<Arc<KeySet>>>,
    /// The end of the cool-down. The lock is held while fetching, so concurrent requests share one
    /// fetch.
    next_fetch_at: tokio::sync::Mutex<Timestamp>,
}

impl OutsideIssuer {
    pub fn new(config: IssuerSettings) -> Self {
        Self {
            config,
            keys: Mutex::default(),
            next_fetch_at: Timestamp::MIN.into(),
        }
    }

    fn keys_within(&self, age: Duration, now: Timestamp) -> Option<Arc<KeySet>> {
        self.keys
            .lock()
            .clone()
            .filter(|keys| now < after(keys.fetched_at, age))
    }

    /// Whether `keys` is still the fresh key set, so that a cached verification remains valid.
    pub fn is_current(&self, keys: &Arc<KeySet>, now: Timestamp) -> bool {
        self.keys_within(KEYS_FRESH_FOR, now)
            .is_some_and(|current| Arc::ptr_eq(&current, keys))
    }

    /// The issuer's keys, refetched if stale or lacking `kid`. `None` if there are no usable keys.
    pub async fn keys_for(&self, kid: Option<&str>, now: Timestamp) -> Option<Arc<KeySet>> {
        let usable_keys = || {
            self.keys_within(KEYS_FRESH_FOR, now)
                .filter(|keys| keys.matching(kid).next().is_some())
        };
        if let Some(keys) = usable_keys() {
            return Some(keys);
        }
        let mut next_fetch_at = self.next_fetch_at.lock().await;
        if usable_keys().is_none() && now >= *next_fetch_at {
            let was_fresh = self.keys_within(KEYS_FRESH_FOR, now).is_some();
            match self.fetch(now).await {
                Ok(keys) => *self.keys.lock() = Some(Arc::new(keys)),
                Err(error) => tracing::warn!(
                    issuer = self.config.issuer,
                    "cannot fetch signing keys: {error:#}"
                ),
            }
            // A routine refresh starts no cool-down, so a rotation just after it is still seen at
            // once.
            if was_fresh || usable_keys().is_none() {
                *next_fetch_at = after(now, COOL_DOWN);
            }
        }
        self.keys_within(KEYS_USABLE_FOR, now)
    }

    async fn fetch(&self, now: Timestamp) -> anyhow::Result<KeySet> {
        if let Some(path) = &self.config.jwks_file {
            return Ok(JwksDocument::read(path)?.into_key_set(now));
        }
        let url = match &self.config.jwks_url {
            Some(url) => url.clone(),
            None => {
                let named = discover(&self.config.issuer, &self.config.proxy)
                    .await?
                    .jwks_uri;
                named
                    .as_deref()
                    .and_then(outbound::trustworthy)
                    .context("its jwks_uri is not https")?
            }
        };
        Ok(get::<JwksDocument>(&url, &self.config.proxy)
            .await?
            .into_key_set(now))
    }
}

#[derive(Deserialize)]
pub struct JwksDocument {
    keys: Vec<serde_json::Value>,
}

impl JwksDocument {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let source = Source::read(path)?;
        serde_json::from_str(&source.text)
            .with_context(|| format!("{} is not a JSON Web Key Set", path.display()))
    }

    /// Unsupported keys are skipped, and do not spoil the set.
    pub fn signing_keys(self) -> Vec<(Option<String>, DecodingKey)> {
        (self.keys.into_iter())
            .filter_map(|key| serde_json::from_value::<Jwk>(key).ok())
            .filter(|key| {
                matches!(
                    key.common.public_key_use,
                    None | Some(PublicKeyUse::Signature)
                )
            })
            .filter_map(|key| Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?)))
            .collect()
    }

    fn into_key_set(self, fetched_at: Timestamp) -> KeySet {
        KeySet {
            keys: self.signing_keys(),
            fetched_at,
        }
    }
}

/// Fetches the issuer's metadata by OpenID Connect Discovery, or else by RFC 8414.
pub async fn discover(issuer: &str, proxy: &Proxy) -> anyhow::Result<IssuerMetadata> {
    let metadata = IssuerMetadata::fetch(&issuer.parse()?, Prefer::OpenId, proxy).await?;
    ensure!(
        metadata.issuer == issuer,
        "its metadata names the issuer {:?}",
        metadata.issuer
    );
    Ok(metadata)
}
