//! Lango's access token for an upstream: from client credentials, or from a person's login.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use oauth2::basic::BasicClient;
use oauth2::{ClientId, ClientSecret, Scope, TokenResponse, TokenUrl};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::http::{HttpError, status_of};
use super::login::Login;
use crate::base::clock::{Clock, after};
use crate::base::outbound;
use crate::base::proxy::Proxy;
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
pub(super) struct NoToken(pub String);

pub(super) struct Credentials {
    source: Source,
    recent: Mutex<VecDeque<SecretString>>,
}

pub(super) enum Source {
    Client(Box<ClientCredentials>),
    Login(Arc<Login>),
}

impl Credentials {
    pub fn new(source: Source) -> Arc<Self> {
        Arc::new(Self {
            source,
            recent: Mutex::default(),
        })
    }

    pub fn login(&self) -> Option<&Arc<Login>> {
        match &self.source {
            Source::Client(_) => None,
            Source::Login(login) => Some(login),
        }
    }

    /// `None` where nobody has logged in, since the upstream may need no token.
    pub async fn token(&self) -> Result<Option<SecretString>, NoToken> {
        let token = match &self.source {
            Source::Client(client) => Some(client.token().await?),
            Source::Login(login) => login.token().await?,
        };
        if let Some(token) = &token {
            let mut recent = self.recent.lock();
            if !recent
                .iter()
                .any(|known| known.expose_secret() == token.expose_secret())
            {
                recent.push_front(token.clone());
                recent.truncate(TOKENS_REDACTED);
            }
        }
        Ok(token)
    }

    /// A request with `token` failed, so the next one may need another.
    pub async fn note_failure(&self, token: &SecretString, error: &HttpError) {
        match &self.source {
            // That is no failure: the server has no stream of notifications to offer.
            _ if matches!(error, HttpError::ServerDoesNotSupportSse) => {}
            // Whatever failed, a revoked token may be behind it, and another costs little.
            Source::Client(client) => *client.current.lock().await = None,
            // Each refresh risks the login, so it takes a plain refusal.
            Source::Login(login) if status_of(error) == Some(401) => login.mark_refused(token),
            Source::Login(_) => {}
        }
    }
}

/// When to renew a token. It is early, because a payment that is rejected for an expired token
/// would end as `unknown`.
pub(super) fn renewal_time(requested_at: Timestamp, lifetime: Option<Duration>) -> Timestamp {
    after(requested_at, lifetime.unwrap_or(ASSUMED_LIFETIME) / 4 * 3)
}

/// The client credentials grant.
pub(super) struct ClientCredentials {
    settings: OAuthSettings,
    proxy: Proxy,
    clock: Clock,
    /// The token and its renewal time. The lock is held while fetching, so that one fetch serves
    /// every caller.
    current: tokio::sync::Mutex<Option<(SecretString, Timestamp)>>,
}

impl ClientCredentials {
    pub fn new(settings: OAuthSettings, proxy: Proxy, clock: Clock) -> Self {
        Self {
            settings,
            proxy,
            clock,
            current: None.into(),
        }
    }

    async fn token(&self) -> Result<SecretString, NoToken> {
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
        *current = Some((token.clone(), renewal_time(requested_at, lifetime)));
        Ok(token)
    }

    async fn fetch(&self) -> anyhow::Result<(SecretString, Option<Duration>)> {
        let OAuthSettings {
            token_url,
            client_id,
            client_secret,
            scope,
            resource,
        } = &self.settings;
        let send = outbound::OAuthSender::new(self.proxy.client_for(token_url))?;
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
            granted.expires_in(),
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
