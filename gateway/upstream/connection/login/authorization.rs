//! The authorization code flow with PKCE, in two halves around a person's visit to the issuer.

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use oauth2::basic::BasicClient;
use oauth2::{
    AuthorizationCode, CsrfToken, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope,
};
use serde::{Deserialize, Serialize};
use url::Url;

use super::discovery::{Discovered, discover};
use super::tokens::{Registration, Tokens};
use crate::base::outbound;
use crate::base::text::quoted;
use crate::upstream::connection::UpstreamSettings;

const TAKES_NO_LOGIN: &str =
    "a login needs a `url` on https, with no Authorization header, password or `token_url`";

/// A login that waits for its redirect. It holds secrets.
#[derive(Serialize, Deserialize)]
pub struct PendingLogin {
    binding: String,
    pub state: String,
    verifier: PkceCodeVerifier,
    redirect_url: RedirectUrl,
    issuer: String,
    /// Whether the issuer says that it names itself in each redirect (RFC 9207).
    expects_iss: bool,
    registration: Registration,
}

/// The query of the issuer's redirect.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
pub struct Redirect {
    state: Option<String>,
    code: Option<String>,
    iss: Option<String>,
    error: Option<String>,
}

impl PendingLogin {
    /// Returns the page for the person to open.
    pub async fn begin(
        upstream: &UpstreamSettings,
        redirect_uri: &Url,
    ) -> anyhow::Result<(Url, Self)> {
        let (endpoint, settings) = upstream.login().context(TAKES_NO_LOGIN)?;
        ensure!(
            redirect_uri.scheme() == "http" && outbound::is_loopback(redirect_uri),
            "the redirect URI must be http on loopback"
        );
        let Discovered {
            metadata,
            authorization_url,
            registration,
            scope,
        } = discover(endpoint, settings, &upstream.proxy, redirect_uri).await?;
        let redirect_url = RedirectUrl::from_url(redirect_uri.clone());
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let (page, state) = BasicClient::new(registration.client_id.clone())
            .set_auth_uri(authorization_url)
            .set_redirect_uri(redirect_url.clone())
            .authorize_url(CsrfToken::new_random)
            .set_pkce_challenge(challenge)
            .add_scopes(scope.map(Scope::new))
            .add_extra_param("resource", &registration.resource)
            .url();
        let pending = Self {
            binding: settings.binding.clone(),
            state: state.into_secret(),
            verifier,
            redirect_url,
            expects_iss: metadata.authorization_response_iss_parameter_supported == Some(true),
            issuer: metadata.issuer,
            registration,
        };
        Ok((page, pending))
    }

    pub async fn finish(
        self,
        upstream: &UpstreamSettings,
        redirect: Redirect,
        now: Timestamp,
    ) -> anyhow::Result<Tokens> {
        let (_, settings) = upstream.login().context(TAKES_NO_LOGIN)?;
        ensure!(
            settings.binding == self.binding && redirect.state.as_ref() == Some(&self.state),
            "the answer is for another login"
        );
        // A code from another issuer must not be sent to this one's token endpoint.
        ensure!(
            redirect
                .iss
                .map_or(!self.expects_iss, |iss| iss == self.issuer),
            "the answer is not from its issuer"
        );
        let Some(code) = redirect.code else {
            bail!(
                "its issuer answered {}",
                quoted(&redirect.error.unwrap_or_default())
            );
        };
        let code = (
            AuthorizationCode::new(code),
            self.verifier,
            self.redirect_url,
        );
        self.registration
            .exchange(code, settings, &upstream.proxy, now)
            .await
    }
}
