//! The tokens of a login, and the requests to the token endpoint that yield them.

use std::time::Duration;

use jiff::Timestamp;
use oauth2::basic::{BasicClient, BasicErrorResponseType, BasicTokenResponse};
use oauth2::{
    AccessToken, AuthorizationCode, ClientId, ClientSecret, EndpointNotSet, EndpointSet,
    PkceCodeVerifier, RedirectUrl, RefreshToken, RequestTokenError, TokenResponse, TokenUrl,
};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::LoginSettings;
use crate::base::clock::after;
use crate::base::issuer_metadata::auth_type;
use crate::base::outbound::{self, OAuthSender};
use crate::base::proxy::Proxy;
use crate::upstream::connection::credentials::renewal_time;

/// Long, because an answer that comes too late takes the only valid refresh token with it.
pub(super) const TOKEN_TIMEOUT: Duration = Duration::from_secs(20);
/// A token is not sent this close to its expiry, since it could lapse on the way.
const EXPIRY_MARGIN: Duration = Duration::from_secs(10);

type TokenClient =
    BasicClient<EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet>;

/// Lango as a client of one issuer.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Registration {
    pub token_url: TokenUrl,
    pub client_id: ClientId,
    /// From dynamic registration. A configured secret is not stored, so that it can be rotated.
    pub client_secret: Option<ClientSecret>,
    pub takes_basic_auth: bool,
    /// RFC 8707: the server that the tokens are for.
    pub resource: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Tokens {
    registration: Registration,
    access_token: AccessToken,
    refresh_token: Option<RefreshToken>,
    pub(super) renew_at: Timestamp,
    pub(super) usable_until: Option<Timestamp>,
}

impl Registration {
    fn client(
        &self,
        settings: &LoginSettings,
        proxy: &Proxy,
    ) -> anyhow::Result<(TokenClient, OAuthSender)> {
        let mut client = BasicClient::new(self.client_id.clone())
            .set_token_uri(self.token_url.clone())
            .set_auth_type(auth_type(self.takes_basic_auth));
        let configured = settings.client_secret.as_ref();
        let configured =
            configured.map(|secret| ClientSecret::new(secret.expose_secret().to_owned()));
        if let Some(secret) = configured.or_else(|| self.client_secret.clone()) {
            client = client.set_client_secret(secret);
        }
        let sender =
            OAuthSender::with_timeout(proxy.client_for(self.token_url.url()), TOKEN_TIMEOUT)?;
        Ok((client, sender))
    }

    pub async fn exchange(
        self,
        code: (AuthorizationCode, PkceCodeVerifier, RedirectUrl),
        settings: &LoginSettings,
        proxy: &Proxy,
        now: Timestamp,
    ) -> anyhow::Result<Tokens> {
        let (code, verifier, redirect) = code;
        let (client, sender) = self.client(settings, proxy)?;
        let client = client.set_redirect_uri(redirect);
        let request = client.exchange_code(code).set_pkce_verifier(verifier);
        let request = request.add_extra_param("resource", self.resource.clone());
        let granted = request
            .request_async(&sender)
            .await
            .map_err(outbound::token_failure)?;
        Ok(Tokens::granted(self, &granted, None, now))
    }
}

impl Tokens {
    fn granted(
        registration: Registration,
        granted: &BasicTokenResponse,
        old_refresh_token: Option<&RefreshToken>,
        requested_at: Timestamp,
    ) -> Self {
        let usable_for = |lifetime: Duration| lifetime - EXPIRY_MARGIN.min(lifetime / 10);
        Self {
            registration,
            access_token: granted.access_token().clone(),
            // An issuer that does not rotate refresh tokens sends none back.
            refresh_token: granted.refresh_token().or(old_refresh_token).cloned(),
            renew_at: renewal_time(requested_at, granted.expires_in()),
            usable_until: granted
                .expires_in()
                .map(|lifetime| after(requested_at, usable_for(lifetime))),
        }
    }

    pub fn access_token(&self) -> SecretString {
        self.access_token.secret().as_str().into()
    }

    pub fn can_be_refreshed(&self) -> bool {
        self.refresh_token.is_some()
    }

    /// The tokens that replace these. If the issuer has ended the grant, they are these without
    /// the refresh token.
    pub(super) async fn refreshed(
        &self,
        settings: &LoginSettings,
        proxy: &Proxy,
        now: Timestamp,
    ) -> anyhow::Result<Self> {
        let Some(refresh_token) = &self.refresh_token else {
            return Ok(self.clone());
        };
        let (client, sender) = self.registration.client(settings, proxy)?;
        let request = client.exchange_refresh_token(refresh_token);
        let request = request.add_extra_param("resource", &self.registration.resource);
        match request.request_async(&sender).await {
            Ok(granted) => Ok(Self::granted(
                self.registration.clone(),
                &granted,
                Some(refresh_token),
                now,
            )),
            Err(RequestTokenError::ServerResponse(refusal))
                if *refusal.error() == BasicErrorResponseType::InvalidGrant =>
            {
                Ok(Self {
                    refresh_token: None,
                    ..self.clone()
                })
            }
            Err(error) => Err(outbound::token_failure(error)),
        }
    }
}
