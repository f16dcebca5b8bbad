//! Fetches an OAuth issuer's metadata, by RFC 8414 or OpenID Connect Discovery.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use oauth2::AuthType;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::outbound;
use super::proxy::Proxy;

const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const OAUTH_PATH: &str = "/.well-known/oauth-authorization-server";
const OPENID_PATH: &str = "/.well-known/openid-configuration";

/// Which document to ask for first. An issuer that has both may leave members out of either.
#[derive(Clone, Copy)]
pub enum Prefer {
    OAuth,
    OpenId,
}

#[derive(Deserialize)]
pub struct IssuerMetadata {
    pub issuer: String,
    pub jwks_uri: Option<String>,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
    pub registration_endpoint: Option<String>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub code_challenge_methods_supported: Option<Vec<String>>,
    pub scopes_supported: Option<Vec<String>>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
}

impl IssuerMetadata {
    /// The caller checks `issuer`, and each endpoint that it uses.
    pub async fn fetch(issuer: &Url, prefer: Prefer, proxy: &Proxy) -> anyhow::Result<Self> {
        let path = issuer.path().trim_end_matches('/');
        let mut paths = [
            format!("{OAUTH_PATH}{path}"),
            format!("{OPENID_PATH}{path}"),
            format!("{path}{OPENID_PATH}"),
        ];
        if matches!(prefer, Prefer::OpenId) {
            paths.rotate_right(1);
        }
        get_first(issuer, &paths, proxy).await
    }

    /// Whether the token endpoint takes this way of authenticating a client.
    pub fn takes(&self, method: &str) -> bool {
        match &self.token_endpoint_auth_methods_supported {
            Some(methods) => methods.iter().any(|known| known == method),
            None => method == "client_secret_basic",
        }
    }
}

/// Where a client's secret goes in a token request.
pub fn auth_type(takes_basic: bool) -> AuthType {
    if takes_basic {
        AuthType::BasicAuth
    } else {
        AuthType::RequestBody
    }
}

/// The first of some documents on `site` that can be read, or else why the first cannot.
pub async fn get_first<T: DeserializeOwned>(
    site: &Url,
    paths: &[String],
    proxy: &Proxy,
) -> anyhow::Result<T> {
    let origin = site.origin().ascii_serialization();
    let mut first_error = None;
    for path in paths {
        match get(&format!("{origin}{path}").parse()?, proxy).await {
            Ok(document) => return Ok(document),
            Err(error) => drop(first_error.get_or_insert(error)),
        }
    }
    Err(first_error.context("there is no document to fetch")?)
}

/// Fetches a public JSON document.
pub async fn get<T: DeserializeOwned>(url: &Url, proxy: &Proxy) -> anyhow::Result<T> {
    let client = proxy.client_for(url).timeout(FETCH_TIMEOUT).build()?;
    let response = client.get(url.clone()).send().await;
    let response = response.map_err(|error| anyhow!("{url}: {}", outbound::root_cause(&error)))?;
    ensure!(
        response.status().is_success(),
        "{url} answered {}",
        response.status()
    );
    serde_json::from_slice(outbound::read_document(response).await?.body())
        .with_context(|| format!("{url} is not the expected document"))
}
