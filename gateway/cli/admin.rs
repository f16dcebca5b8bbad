//! A client of a running gateway's admin API.

use std::error::Error;
use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use jiff::Timestamp;
use reqwest::{RequestBuilder, Response};
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::token::issuer;
use super::{Options, login};
use crate::base::outbound;
use crate::base::tls::{self, Trusted};
use crate::model::scope;
use crate::server::config::Config;
use crate::upstream::connection::MAX_TIMEOUT;

const STARTS_WITHIN: Duration = Duration::from_secs(2);

pub struct Admin {
    client: reqwest::Client,
    base: Url,
    token: SecretString,
}

impl Admin {
    /// Authenticates with `LANGO_TOKEN`, or else with the session saved by `lango login`.
    pub fn connect(options: &Options) -> anyhow::Result<Self> {
        let (base, client) = address(options)?;
        let token = token_from_environment().or_else(|| login::saved_token(&base)).context(
            "run `lango login` first, or set LANGO_TOKEN. Until a first person enrols, this gives one:\n  \
             lango token --subject NAME --scope \"approvals:decide admin:budget\"",
        )?;
        Self::new(base, client, token)
    }

    /// Like [`Self::connect`], but falls back to a short-lived admin token minted with the data
    /// folder's key. The gateway accepts that only until the first person enrols.
    pub fn connect_or_bootstrap(options: &Options) -> anyhow::Result<Self> {
        Self::connect(options).or_else(|signed_out| {
            // Never send the minted token to another gateway, which could replay it against this
            // one.
            let is_own = |config: &Config| {
                options
                    .url
                    .as_ref()
                    .is_none_or(|url| is_own_gateway(config, url))
            };
            let config = options
                .config()
                .ok()
                .filter(|config| config.has_embedded_issuer() && is_own(config))
                .ok_or(signed_out)?;
            let token = issuer(&config)?.mint(
                "installer",
                &[scope::ADMIN],
                Timestamp::now(),
                Duration::from_secs(60),
            )?;
            let (base, client) = address(options)?;
            Self::new(base, client, token)
        })
    }

    pub fn new(
        base: Url,
        client: reqwest::ClientBuilder,
        token: SecretString,
    ) -> anyhow::Result<Self> {
        // The final approval of a hold returns only after the upstream responds.
        Ok(Self {
            client: client
                .timeout(MAX_TIMEOUT + Duration::from_secs(30))
                .build()?,
            base,
            token,
        })
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &impl Serialize,
    ) -> anyhow::Result<T> {
        self.send(self.client.get(self.url(path)?).query(query))
            .await
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
    ) -> anyhow::Result<T> {
        self.send(self.client.post(self.url(path)?).json(body))
            .await
    }

    pub async fn upload<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &impl Serialize,
        file: Vec<u8>,
    ) -> anyhow::Result<T> {
        self.send(self.client.post(self.url(path)?).query(query).body(file))
            .await
    }

    /// The base may be the gateway's root or its `/mcp` endpoint.
    fn url(&self, path: &[&str]) -> anyhow::Result<Url> {
        let mut url = self.base.clone();
        url.set_path(
            self.base
                .path()
                .trim_end_matches('/')
                .trim_end_matches("/mcp"),
        );
        url.path_segments_mut()
            .map_err(|()| anyhow!("--url is not an HTTP URL"))?
            .pop_if_empty()
            .push("api")
            .extend(path);
        Ok(url)
    }

    /// For an answer that is read as it comes.
    pub async fn download(
        &self,
        path: &[&str],
        query: &impl Serialize,
    ) -> anyhow::Result<Response> {
        self.accepted(self.client.get(self.url(path)?).query(query))
            .await
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<T> {
        let gateway = self.base.origin().ascii_serialization();
        (self.accepted(request).await?.json().await)
            .with_context(|| format!("{gateway} did not return a Lango API response; check --url"))
    }

    /// Sends a request, and turns a refusal into an error.
    async fn accepted(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let gateway = self.base.origin().ascii_serialization();
        let response = send_when_listening(request.bearer_auth(self.token.expose_secret()))
            .await
            .map_err(|error| {
                let advice = if is_not_listening(&error) {
                    "Is `lango serve` running?"
                } else if error.is_connect() {
                    "Nothing was sent."
                } else {
                    "It may have acted; look before repeating."
                };
                anyhow!(
                    "no answer from {gateway}: {}. {advice}",
                    outbound::root_cause(&error)
                )
            })?;
        let status = response.status();
        if !status.is_success() {
            let problem: Value = response.json().await.unwrap_or_default();
            match (
                problem["error_description"].as_str(),
                problem["error"].as_str(),
            ) {
                (Some(description), Some(code @ "INSUFFICIENT_SCOPE")) => {
                    let first = if token_from_environment().is_some() {
                        "unset LANGO_TOKEN and "
                    } else {
                        ""
                    };
                    bail!(
                        "{description} Once anyone has enrolled, {first}use `lango login`. ({code})"
                    )
                }
                (Some(description), Some(code @ "PROOF_REQUIRED")) => bail!(
                    "{description} Give a code with `--totp CODE` or a PIN with `--pin`. To sign in again, run \
                     `lango login`; until someone enrols, make a new `lango token`. ({code})"
                ),
                (Some(description), Some(code)) => bail!("{description} ({code})"),
                _ => bail!("{gateway} answered {status}"),
            }
        }
        Ok(response)
    }
}

fn is_own_gateway(config: &Config, url: &Url) -> bool {
    let is_at_port = [Some(0), url.port_or_known_default()]
        .contains(&config.local_url().port_or_known_default());
    url.origin() == config.public_url().origin() || (outbound::is_loopback(url) && is_at_port)
}

/// Retries refused connections briefly, in case the gateway is starting. That is safe, since
/// nothing was sent.
async fn send_when_listening(request: RequestBuilder) -> reqwest::Result<Response> {
    let deadline = Instant::now() + STARTS_WITHIN;
    while let Some(attempt) = request.try_clone().filter(|_| Instant::now() < deadline) {
        match attempt.send().await {
            Err(error) if is_not_listening(&error) => tokio::time::sleep(STARTS_WITHIN / 20).await,
            answer => return answer,
        }
    }
    request.send().await
}

fn is_not_listening(error: &reqwest::Error) -> bool {
    let causes = std::iter::successors(error.source(), |cause| (*cause).source());
    causes
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

/// The running gateway, and a client that can reach it.
pub fn address(options: &Options) -> anyhow::Result<(Url, reqwest::ClientBuilder)> {
    let Some(url) = &options.url else {
        // A gateway goes on running after a broken edit, and must still be within reach of a freeze.
        let config = options
            .config()
            .map_err(|error| match options.config.exists() {
                true => anyhow::anyhow!(
                    "{error}\nTo reach a running gateway without this file, pass --url."
                ),
                false => error,
            });
        return at_listen(&config?);
    };
    ensure!(
        outbound::is_trustworthy(url),
        "--url needs https (http on loopback only): it is sent your token"
    );
    Ok((url.clone(), outbound::client_for(url)))
}

pub fn token_from_environment() -> Option<SecretString> {
    std::env::var("LANGO_TOKEN")
        .ok()
        .filter(|token| !token.trim().is_empty())
        .map(|token| token.trim().into())
}

/// Dials `listen`. Under TLS it expects the public name, and trusts the gateway's own certificate.
fn at_listen(config: &Config) -> anyhow::Result<(Url, reqwest::ClientBuilder)> {
    let mut url = config.local_url();
    let Some(tls) = &config.file.tls else {
        return Ok((url.clone(), outbound::client_for(&url)));
    };
    let trusted = Trusted::read(&config.path(&tls.certificate)).map_err(anyhow::Error::msg)?;
    let mut client =
        outbound::client().tls_backend_preconfigured(tls::client_config(Some(trusted), true)?);
    if let Some(name) = config.public_url().domain() {
        client = client.resolve_to_addrs(name, &url.socket_addrs(|| None)?);
        url.set_host(Some(name))?;
    }
    Ok((url, client))
}
