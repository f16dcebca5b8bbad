//! An outside issuer and its signing keys: discovery, rotation and withdrawal.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey};
use parking_lot::Mutex;
use serde::Deserialize;
use url::Url;

use crate::base::clock::after;
use crate::base::issuer_metadata::{IssuerMetadata, Prefer, get};
use crate::base::outbound;
use crate::base::proxy::Proxy;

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
    /// Defaults to the gateway's public URL.
    pub audience: Option<String>,
    pub algorithms: Vec<Algorithm>,
    /// Read instead of `scope` and `scp`.
    pub scope_claim: Option<String>,
    /// Read before `on_behalf_of`.
    pub on_behalf_of_claim: Option<String>,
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
        #[derive(Deserialize)]
        struct Document {
            keys: Vec<serde_json::Value>,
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
        // Skip unsupported keys instead of rejecting the whole set.
        let keys = (get::<Document>(&url, &self.config.proxy)
            .await?
            .keys
            .into_iter())
        .filter_map(|key| serde_json::from_value::<Jwk>(key).ok())
        .filter(|key| {
            matches!(
                key.common.public_key_use,
                None | Some(PublicKeyUse::Signature)
            )
        })
        .filter_map(|key| Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?)))
        .collect();
        Ok(KeySet {
            keys,
            fetched_at: now,
        })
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
