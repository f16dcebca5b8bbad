//! Finds an upstream's authorization server as MCP lays down (RFC 9728, then RFC 8414), and
//! registers Lango with it (RFC 7591).

use std::sync::LazyLock;

use anyhow::{Context, anyhow, ensure};
use http::header;
use oauth2::{AuthUrl, ClientId, ClientSecret, TokenUrl};
use regex::Regex;
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::LoginSettings;
use super::tokens::{Registration, TOKEN_TIMEOUT};
use crate::base::issuer_metadata::{IssuerMetadata, Prefer, get, get_first};
use crate::base::outbound;
use crate::base::proxy::Proxy;
use crate::base::text::quoted;
use crate::upstream::connection::HttpEndpoint;
use crate::upstream::connection::http::Client;

const RESOURCE_METADATA_PATH: &str = "/.well-known/oauth-protected-resource";
/// Some issuers give a refresh token only for this scope.
const OFFLINE_ACCESS: &str = "offline_access";

/// One `name=value` of a `WWW-Authenticate` header, quoted or not.
static CHALLENGE_PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"([\w-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]+))"#).expect("the pattern is valid")
});

#[derive(Deserialize)]
struct ResourceMetadata {
    resource: String,
    authorization_servers: Vec<String>,
    scopes_supported: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Registered {
    client_id: ClientId,
    client_secret: Option<ClientSecret>,
    token_endpoint_auth_method: Option<String>,
}

pub(super) struct Discovered {
    pub metadata: IssuerMetadata,
    pub authorization_url: AuthUrl,
    pub registration: Registration,
    pub scope: Option<String>,
}

pub(super) async fn discover(
    endpoint: &HttpEndpoint,
    settings: &LoginSettings,
    proxy: &Proxy,
    redirect_uri: &Url,
) -> anyhow::Result<Discovered> {
    let client = Client::new(endpoint, proxy, None)?;
    let upstream = &*client.url;
    let origin = upstream.origin().ascii_serialization();
    let challenge = client
        .probe_for(header::WWW_AUTHENTICATE)
        .await
        .unwrap_or_default();
    let described = resource_metadata(upstream, &challenge, proxy).await?;

    let issuer = match (&settings.issuer, &described) {
        (Some(configured), _) => configured.clone(),
        (None, Some(described)) => checked(
            described.authorization_servers.first(),
            "authorization server",
            upstream,
        )?,
        // Under protocol 2025-03-26, a server is its own issuer.
        (None, None) => origin.parse()?,
    };
    let metadata = issuer_metadata(&issuer, proxy).await?;
    let authorization_url = checked(
        metadata.authorization_endpoint.as_ref(),
        "authorization_endpoint",
        &issuer,
    )?;
    let token_url = checked(metadata.token_endpoint.as_ref(), "token_endpoint", &issuer)?;

    let resource = match (&settings.resource, &described) {
        (Some(configured), _) => configured.clone(),
        (None, Some(described)) => {
            // Or else one server could have Lango fetch it a token that is good at another.
            ensure!(
                covers(&described.resource, upstream),
                "its metadata is for another server, {}; if that is right, set `oauth.resource` to it",
                quoted(&described.resource)
            );
            described.resource.clone()
        }
        (None, None) => format!("{origin}{}", upstream.path()),
    };
    let scope = settings.scope.clone().or_else(|| {
        let supported = || Some(described?.scopes_supported?.join(" "));
        let needed = parameter(&challenge, "scope").or_else(supported);
        Some(with_offline_access(
            needed.filter(|scope| !scope.is_empty())?,
            &metadata,
        ))
    });
    let registered = match &settings.client_id {
        Some(id) => Registered {
            client_id: ClientId::new(id.clone()),
            client_secret: None,
            token_endpoint_auth_method: None,
        },
        None => register(&issuer, &metadata, redirect_uri, scope.as_deref(), proxy).await?,
    };
    let takes_basic_auth = match registered.token_endpoint_auth_method.as_deref() {
        Some(method) => method == "client_secret_basic",
        None => metadata.takes("client_secret_basic"),
    };
    Ok(Discovered {
        authorization_url: AuthUrl::from_url(authorization_url),
        registration: Registration {
            token_url: TokenUrl::from_url(token_url),
            client_id: registered.client_id,
            client_secret: registered.client_secret,
            takes_basic_auth,
            resource,
        },
        scope,
        metadata,
    })
}

fn parameter(challenge: &str, name: &str) -> Option<String> {
    let mut parameters = CHALLENGE_PARAMETER.captures_iter(challenge);
    let found = parameters.find(|parameter| parameter[1].eq_ignore_ascii_case(name))?;
    Some(found.get(2).or(found.get(3))?.as_str().to_owned())
}

/// Parses a URL that `named_by` gave. A remote server may not point Lango at this machine.
fn checked(url: Option<&String>, what: &str, named_by: &Url) -> anyhow::Result<Url> {
    url.and_then(|url| outbound::trustworthy(url))
        .filter(|url| outbound::is_loopback(named_by) || !outbound::is_loopback(url))
        .with_context(|| format!("it names no {what} on https"))
}

async fn resource_metadata(
    upstream: &Url,
    challenge: &str,
    proxy: &Proxy,
) -> anyhow::Result<Option<ResourceMetadata>> {
    if let Some(named) = parameter(challenge, "resource_metadata") {
        let url = checked(Some(&named), "resource_metadata", upstream)?;
        return get(&url, proxy).await.map(Some);
    }
    let paths = [upstream.path().trim_end_matches('/'), ""];
    let paths = paths.map(|path| format!("{RESOURCE_METADATA_PATH}{path}"));
    Ok(get_first(upstream, &paths, proxy).await.ok())
}

async fn issuer_metadata(issuer: &Url, proxy: &Proxy) -> anyhow::Result<IssuerMetadata> {
    let metadata = IssuerMetadata::fetch(issuer, Prefer::OAuth, proxy).await;
    let metadata = metadata.context("its issuer publishes no OAuth metadata")?;
    ensure!(
        metadata.issuer.trim_end_matches('/') == issuer.as_str().trim_end_matches('/'),
        "the metadata of {issuer} names another issuer, {}",
        quoted(&metadata.issuer)
    );
    let mut methods = metadata.code_challenge_methods_supported.iter().flatten();
    ensure!(
        methods.any(|method| method == "S256"),
        "its issuer does not offer PKCE with S256"
    );
    Ok(metadata)
}

/// Whether `resource` is the upstream's URL, or one above it.
fn covers(resource: &str, upstream: &Url) -> bool {
    let as_folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    Url::parse(resource).is_ok_and(|resource| {
        resource.origin() == upstream.origin()
            && as_folder(upstream).starts_with(&as_folder(&resource))
    })
}

fn with_offline_access(scope: String, metadata: &IssuerMetadata) -> String {
    let is_offered = metadata
        .scopes_supported
        .iter()
        .flatten()
        .any(|name| name == OFFLINE_ACCESS);
    if is_offered && !scope.split(' ').any(|name| name == OFFLINE_ACCESS) {
        format!("{scope} {OFFLINE_ACCESS}")
    } else {
        scope
    }
}

async fn register(
    issuer: &Url,
    metadata: &IssuerMetadata,
    redirect_uri: &Url,
    scope: Option<&str>,
    proxy: &Proxy,
) -> anyhow::Result<Registered> {
    let advice = "register a client there, and set `oauth.client_id`";
    ensure!(
        metadata.registration_endpoint.is_some(),
        "its issuer takes no registrations; {advice}"
    );
    let url = checked(
        metadata.registration_endpoint.as_ref(),
        "registration_endpoint",
        issuer,
    )?;
    let methods = ["none", "client_secret_basic", "client_secret_post"];
    let mut description = json!({
        "client_name": "Lango",
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": methods.into_iter().find(|method| metadata.takes(method)).unwrap_or("none"),
    });
    if let Some(scope) = scope {
        description["scope"] = scope.into();
    }
    let client = proxy.client_for(&url).timeout(TOKEN_TIMEOUT).build()?;
    let response = client.post(url).json(&description).send().await;
    let response = response.map_err(|error| {
        anyhow!(
            "its issuer cannot be reached: {}",
            outbound::root_cause(&error)
        )
    })?;
    let status = response.status();
    ensure!(
        status.is_success(),
        "its issuer answered {status} to a registration; {advice}"
    );
    // The parser's message could quote the client's secret.
    serde_json::from_slice(outbound::read_document(response).await?.body())
        .map_err(|_| anyhow!("its issuer's answer to a registration has no client_id"))
}

#[cfg(test)]
mod tests {
    use super::checked;

    #[test]
    fn a_remote_server_cannot_name_plain_http_or_this_machine() {
        let remote = "https://bank.example/mcp".parse().unwrap();
        let accepts = |url: &str| checked(Some(&url.to_owned()), "endpoint", &remote).is_ok();
        assert!(accepts("https://id.example/token"));
        for url in [
            "http://id.example/token",
            "http://127.0.0.1:1/token",
            "https://localhost/token",
            "javascript:1",
        ] {
            assert!(!accepts(url), "{url}");
        }
    }
}
