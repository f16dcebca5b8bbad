//! The one way that Lango makes HTTP requests: no redirects, no retries, and no proxy but a
//! configured one.

use std::time::Duration;

use anyhow::anyhow;
use futures_util::future::BoxFuture;
use http::StatusCode;
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use oauth2::RequestTokenError;
use oauth2::basic::BasicErrorResponse;
use url::{Host, Url};

use super::clock::after;
use super::proxy::Proxy;

const MAX_DOCUMENT_BYTES: usize = 256 * 1024;

/// A redirect or a retry could send a payment twice, or send it somewhere nobody configured.
pub fn client() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .user_agent(concat!("lango/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .no_proxy()
        .connect_timeout(Duration::from_secs(5))
        // Shorter than common servers' own idle limits: a payment written to a connection
        // that the server is just closing would end as `unknown`.
        .pool_idle_timeout(Duration::from_millis(1500))
}

/// A client for one URL, with no proxy. Plain HTTP needs no trust store, and loading one is slow and can fail.
pub fn client_for(url: &Url) -> reqwest::ClientBuilder {
    if url.scheme() == "http" {
        client().tls_certs_only([])
    } else {
        client()
    }
}

/// An operator's webhook endpoint, to which Lango sends JSON.
pub struct Receiver {
    /// May contain a secret, so never log it.
    url: Url,
    client: reqwest::Client,
}

/// Its text never includes the URL.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("{0}")]
    Unreachable(String),
    #[error("the receiver answered {status}")]
    Answered {
        status: StatusCode,
        retry_after: Option<RetryAfter>,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum RetryAfter {
    Delay(Duration),
    Date(Timestamp),
}

impl RetryAfter {
    fn parse(header: &http::HeaderValue) -> Option<Self> {
        let text = header.to_str().ok()?.trim();
        if let Ok(seconds) = text.parse() {
            return Some(Self::Delay(Duration::from_secs(seconds)));
        }
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text);
        date.ok().map(Self::Date)
    }

    pub fn ends_at(self, now: Timestamp) -> Timestamp {
        match self {
            Self::Delay(delay) => after(now, delay),
            Self::Date(date) => date,
        }
    }
}

impl Receiver {
    pub fn new(url: Url, proxy: &Proxy) -> reqwest::Result<Self> {
        Ok(Self {
            client: proxy
                .client_for(&url)
                .timeout(Duration::from_secs(10))
                .build()?,
            url,
        })
    }

    pub async fn send(
        &self,
        method: http::Method,
        headers: &[(&str, &str)],
        body: String,
    ) -> Result<(), SendError> {
        let request = self
            .client
            .request(method, self.url.clone())
            .header("content-type", "application/json");
        let request = headers.iter().fold(request, |request, (name, value)| {
            request.header(*name, *value)
        });
        let response = (request.body(body).send().await)
            .map_err(|error| SendError::Unreachable(root_cause(&error.without_url())))?;
        if response.status().is_success() {
            return Ok(());
        }
        let retry_after = response.headers().get(http::header::RETRY_AFTER);
        Err(SendError::Answered {
            status: response.status(),
            retry_after: retry_after.and_then(RetryAfter::parse),
        })
    }
}

/// The HTTP client for the `oauth2` crate.
pub struct OAuthSender(reqwest::Client);

impl OAuthSender {
    pub fn new(client: reqwest::ClientBuilder) -> reqwest::Result<Self> {
        Self::with_timeout(client, Duration::from_secs(5))
    }

    pub fn with_timeout(
        client: reqwest::ClientBuilder,
        timeout: Duration,
    ) -> reqwest::Result<Self> {
        client.timeout(timeout).build().map(Self)
    }
}

impl<'a> oauth2::AsyncHttpClient<'a> for OAuthSender {
    type Error = std::io::Error;
    type Future = BoxFuture<'a, std::io::Result<oauth2::HttpResponse>>;

    fn call(&'a self, request: oauth2::HttpRequest) -> Self::Future {
        Box::pin(async move {
            let response = self
                .0
                .execute(request.try_into().map_err(std::io::Error::other)?)
                .await;
            read_document(response.map_err(std::io::Error::other)?).await
        })
    }
}

/// Describes a failed token request. An unparsable response body is left out, because it may
/// contain a token.
pub fn token_failure(
    error: RequestTokenError<std::io::Error, BasicErrorResponse>,
) -> anyhow::Error {
    match error {
        RequestTokenError::ServerResponse(refusal) => {
            anyhow!("the issuer answered {}", refusal.error())
        }
        RequestTokenError::Request(error) => anyhow!(root_cause(&error)),
        _ => anyhow!("the issuer's answer is not a token response"),
    }
}

/// Reads a small response whole, such as an issuer's.
pub async fn read_document(
    response: reqwest::Response,
) -> std::io::Result<http::Response<Vec<u8>>> {
    let (parts, body) = http::Response::from(response).into_parts();
    let body = Limited::new(body, MAX_DOCUMENT_BYTES)
        .collect()
        .await
        .map_err(std::io::Error::other)?;
    Ok(http::Response::from_parts(parts, body.to_bytes().into()))
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// `url` first, and then, if it is on loopback, the same URL under loopback's other names.
pub fn loopback_spellings(url: &Url) -> Vec<Url> {
    let mut spellings = vec![url.clone()];
    for host in ["localhost", "127.0.0.1", "[::1]"] {
        let mut other = url.clone();
        if is_loopback(url) && other.set_host(Some(host)).is_ok() && other != *url {
            spellings.push(other);
        }
    }
    spellings
}

/// Whether credentials and keys can travel to this URL unread and unaltered.
pub fn is_trustworthy(url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url))
}

/// Parses a URL that is sent credentials, or is trusted for keys.
pub fn trustworthy(url: &str) -> Option<Url> {
    url.parse().ok().filter(is_trustworthy)
}

/// The innermost cause of an error. Outer layers add little but the URL, which may hold a secret.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .unwrap_or(error)
        .to_string()
}
