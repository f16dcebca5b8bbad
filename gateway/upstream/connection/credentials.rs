//! Fetches and caches Lango's access token for an upstream, by the OAuth client credentials grant.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use oauth2::basic::BasicClient;
use oauth2::{ClientId, ClientSecret, Scope, TokenResponse, TokenUrl};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::base::clock::{Clock, after};
use crate::base::outbound;
use crate::base::redact::Redactor;

/// For a token that comes without `expires_in`.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(300);
/// A late answer may still echo a token that has been replaced.
const TOKENS_REDACTED: usize = 4;

#[derive(Clone, Debug)]
pub struct OAuthSettings {
    pub token_url: Url,
    pub client_id: String,
    pub client_secret: SecretString,
    pub scope: Option<String>,
    /// RFC 8707: the server that the token is for.
    pub resource: String,
}

/// Marks a request that was never sent, because there was no token to send it with.
#[derive(Debug, thiserror::Error)]
#[error("no access token: {0}")]
pub(super) struct NoToken(String);

pub(super) struct Credentials {
    settings: OAuthSettings,
    clock: Clock,
    /// The token and its renewal time. The lock is held while fetching, so that one fetch serves
    /// every caller.
    current: tokio::sync::Mutex<Option<(SecretString, Timestamp)>>,
    recent: Mutex<VecDeque<SecretString>>,
}

impl Credentials {
    pub fn new(settings: OAuthSettings, clock: Clock) -> Self {
        Self {
            settings,
            clock,
            current: None.into(),
            recent: Mutex::default(),
        }
    }

    pub async fn token(&self) -> Result<SecretString, NoToken> {
        let mut current = self.current.lock().await;
        if let Some((token, _)) = current
            .as_ref()
            .filter(|(_, renew_at)| self.clock.now() < *renew_at)
        {
            return Ok(token.clone());
        }
        let requested_at = self.clock.now();
        let (token, lifetime) = self
            .fetch()
            .await
            .map_err(|error| NoToken(error.to_string()))?;
        // Renew early, because a payment rejected for an expired token would end as `unknown`.
        *current = Some((token.clone(), after(requested_at, lifetime / 4 * 3)));
        let mut recent = self.recent.lock();
        recent.push_front(token.clone());
        recent.truncate(TOKENS_REDACTED);
        Ok(token)
    }

    /// The upstream refused the token, so the next request fetches another.
    pub async fn forget(&self) {
        *self.current.lock().await = None;
    }

    async fn fetch(&self) -> anyhow::Result<(SecretString, Duration)> {
        let OAuthSettings {
            token_url,
            client_id,
            client_secret,
            scope,
            resource,
        } = &self.settings;
        let send = outbound::OAuthSender::new(outbound::client_for(token_url))?;
        let client = BasicClient::new(ClientId::new(client_id.clone()))
            .set_client_secret(ClientSecret::new(client_secret.expose_secret().to_owned()))
            .set_token_uri(TokenUrl::from_url(token_url.clone()));
        let request = client
            .exchange_client_credentials()
            .add_scopes(scope.clone().map(Scope::new));
        let granted = request
            .add_extra_param("resource", resource)
            .request_async(&send)
            .await;
        let granted = granted.map_err(outbound::token_failure)?;
        Ok((
            granted.access_token().secret().as_str().into(),
            granted.expires_in().unwrap_or(ASSUMED_LIFETIME),
        ))
    }
}

/// The secrets of the configuration, and the access tokens that were fetched lately.
pub(super) fn with_tokens<'a>(
    configured: &'a Redactor,
    credentials: Option<&Credentials>,
) -> Cow<'a, Redactor> {
    let mut redactor = Cow::Borrowed(configured);
    if let Some(credentials) = credentials {
        credentials
            .recent
            .lock()
            .iter()
            .for_each(|token| redactor.to_mut().add(token.expose_secret()));
    }
    redactor
}
