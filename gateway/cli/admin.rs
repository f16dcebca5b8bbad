//! A client of a running gateway's admin API.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use jiff::Timestamp;
use reqwest::{Certificate, RequestBuilder};
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::token::issuer;
use super::{Options, login};
use crate::auth::scope;
use crate::config::Config;
use crate::outbound;
use crate::upstream::MAX_TIMEOUT;

pub struct Admin {
    client: reqwest::Client,
    base: Url,
    token: SecretString,
}

impl Admin {
    /// As the bearer of `LANGO_TOKEN`, or else of `lango login`.
    pub fn connect(options: &Options) -> anyhow::Result<Self> {
        let (base, client) = address(options)?;
        let token = token_from_environment().or_else(|| login::kept_for(&base)).context(
            "run `lango login` first, or set LANGO_TOKEN. Until a first person enrols, this gives one:\n  \
             lango token --subject NAME --scope \"approvals:decide admin:budget\"",
        )?;
        Self::new(base, client, token)
    }

    /// Failing that, as whoever can read the data folder, which counts until a first person enrols.
    pub fn connect_or_found(options: &Options) -> anyhow::Result<Self> {
        Self::connect(options).or_else(|signed_out| {
            let config = options.config().ok().filter(Config::has_embedded_issuer).ok_or(signed_out)?;
            let token =
                issuer(&config)?.mint("installer", &[scope::ADMIN], Timestamp::now(), Duration::from_secs(60))?;
            let (base, client) = address(options)?;
            Self::new(base, client, token)
        })
    }

    pub fn new(base: Url, client: reqwest::ClientBuilder, token: SecretString) -> anyhow::Result<Self> {
        // The last approval waits for the upstream.
        Ok(Self { client: client.timeout(MAX_TIMEOUT + Duration::from_secs(30)).build()?, base, token })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &impl Serialize) -> anyhow::Result<T> {
        self.send(self.client.get(self.url(path)?).query(query)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> anyhow::Result<T> {
        self.send(self.client.post(self.url(path)?).json(body)).await
    }

    /// The base may be the gateway's root or its `/mcp` endpoint.
    fn url(&self, path: &[&str]) -> anyhow::Result<Url> {
        let mut url = self.base.clone();
        url.set_path(self.base.path().trim_end_matches('/').trim_end_matches("/mcp"));
        url.path_segments_mut()
            .map_err(|()| anyhow!("--url is not an HTTP URL"))?
            .pop_if_empty()
            .push("api")
            .extend(path);
        Ok(url)
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<T> {
        let gateway = self.base.origin().ascii_serialization();
        let response = request.bearer_auth(self.token.expose_secret()).send().await.map_err(|error| {
            let advice = if error.is_connect() {
                "Is `lango serve` running?"
            } else {
                "It may have acted; look before repeating."
            };
            anyhow!("no answer from {gateway}: {}. {advice}", outbound::root_cause(&error))
        })?;
        let status = response.status();
        if !status.is_success() {
            let problem: Value = response.json().await.unwrap_or_default();
            match (problem["error_description"].as_str(), problem["error"].as_str()) {
                (Some(description), Some(code @ "INSUFFICIENT_SCOPE")) => {
                    bail!("{description} Once anyone has enrolled, unset LANGO_TOKEN and use `lango login`. ({code})")
                }
                (Some(description), Some(code)) => bail!("{description} ({code})"),
                _ => bail!("{gateway} answered {status}"),
            }
        }
        response.json().await.with_context(|| format!("{gateway} gave an answer that is not Lango's"))
    }
}

/// The running gateway, and a client that can reach it.
pub fn address(options: &Options) -> anyhow::Result<(Url, reqwest::ClientBuilder)> {
    let Some(url) = &options.url else { return at_listen(&options.config()?) };
    ensure!(outbound::is_trustworthy(url), "--url needs https (http on loopback only): it is sent your token");
    Ok((url.clone(), outbound::client_for(url)))
}

pub fn token_from_environment() -> Option<SecretString> {
    std::env::var("LANGO_TOKEN").ok().filter(|token| !token.trim().is_empty()).map(|token| token.trim().into())
}

/// Dials `listen`. Under TLS it expects the public name, and trusts the gateway's own certificate.
fn at_listen(config: &Config) -> anyhow::Result<(Url, reqwest::ClientBuilder)> {
    let mut url = config.local_url();
    let Some(tls) = &config.file.tls else { return Ok((url.clone(), outbound::client_for(&url))) };
    let path = config.path(&tls.certificate);
    let chain = Certificate::from_pem_bundle(&std::fs::read(&path).with_context(|| path.display().to_string())?)?;
    let mut client = outbound::client().tls_certs_merge(chain);
    if let Some(name) = config.public_url().domain() {
        client = client.resolve_to_addrs(name, &url.socket_addrs(|| None)?);
        url.set_host(Some(name))?;
    }
    Ok((url, client))
}
