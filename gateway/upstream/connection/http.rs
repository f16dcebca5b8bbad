//! The HTTP client of an upstream, with its proxy and credentials, and the Streamable HTTP
//! transport, with rmcp's resending turned off.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use parking_lot::Mutex;
use reqwest::RequestBuilder;
use rmcp::ServiceError;
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, JsonRpcMessage};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::{
    HttpStatusError, StreamableHttpClient, StreamableHttpClientTransportConfig,
    StreamableHttpError, StreamableHttpPostResponse, StreamableHttpResponseLimits,
};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use sse_stream::Sse;
use tokio::time::timeout;
use url::Url;

use super::credentials::{Credentials, NoToken};
use super::{CONNECTION_WAIT, HttpEndpoint, MAX_REPLY_BYTES, sse};
use crate::base::proxy::Proxy;
use crate::upstream::mirrored::PROTOCOL_VERSION;

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
const JSON: HeaderValue = HeaderValue::from_static("application/json");
const ACCEPTED: HeaderValue = HeaderValue::from_static("application/json, text/event-stream");

type Headers = HashMap<HeaderName, HeaderValue>;
pub(super) type HttpError = StreamableHttpError<reqwest::Error>;
pub(super) type Events = BoxStream<'static, Result<Sse, sse_stream::Error>>;

/// Passes everything to reqwest, with Lango's own token, and notes whether the server keeps a
/// session.
#[derive(Clone)]
pub(super) struct Client {
    inner: reqwest::Client,
    /// May hold a secret.
    pub url: Arc<Url>,
    headers: Arc<Headers>,
    credentials: Option<Arc<Credentials>>,
    pub has_session: Arc<AtomicBool>,
    /// As rmcp last sent it.
    session_id: Arc<Mutex<Option<Arc<str>>>>,
}

/// Whether the error proves that nothing was sent: there was no connection, or no token.
pub(super) fn was_never_sent(error: &ServiceError) -> bool {
    let ServiceError::TransportSend(failure) = error else {
        return false;
    };
    failure
        .error
        .downcast_ref::<HttpError>()
        .is_some_and(precedes_sending)
}

pub(super) fn precedes_sending(error: &HttpError) -> bool {
    match error {
        HttpError::Client(error) => error.is_connect(),
        HttpError::Io(error) => error.get_ref().is_some_and(|cause| cause.is::<NoToken>()),
        _ => false,
    }
}

/// The HTTP status behind an error, if the server answered with one.
pub(super) fn status_of(error: &HttpError) -> Option<u16> {
    match error {
        HttpError::Client(error) => error.status().map(|status| status.as_u16()),
        HttpError::HttpStatus(error) => Some(error.status),
        HttpError::AuthRequired(_) => Some(401),
        HttpError::InsufficientScope(_) => Some(403),
        // rmcp gives most statuses only as text: `HTTP 404 Not Found: BODY`.
        HttpError::UnexpectedServerResponse(text) => {
            text.strip_prefix("HTTP ")?.get(..3)?.parse().ok()
        }
        _ => None,
    }
}

impl Client {
    pub fn new(
        endpoint: &HttpEndpoint,
        proxy: &Proxy,
        credentials: Option<Arc<Credentials>>,
    ) -> anyhow::Result<Self> {
        let url: Url = endpoint.url.expose_secret().parse()?;
        Ok(Self {
            inner: proxy.client_for(&url).build()?,
            url: Arc::new(url),
            headers: Arc::new(endpoint.headers.clone()),
            credentials,
            has_session: Arc::default(),
            session_id: Arc::default(),
        })
    }

    pub fn streamable_transport(&self) -> StreamableHttpClientTransport<Self> {
        let mut config = StreamableHttpClientTransportConfig::with_uri(self.url.as_str());
        config.reinit_on_expired_session = false;
        config.allow_stateless = true;
        config.max_concurrent_requests = 1024;
        config.max_json_response_size = MAX_REPLY_BYTES;
        config.max_sse_event_size = MAX_REPLY_BYTES;
        config.custom_headers.clone_from(&self.headers);
        StreamableHttpClientTransport::with_client(self.clone(), config)
    }

    /// Opens the event stream at the upstream's own URL.
    pub async fn open_stream(&self) -> Result<Events, HttpError> {
        let headers = (*self.headers).clone();
        self.get_stream(self.url.as_str().into(), None, None, None, headers)
            .await
    }

    pub fn is_stateful(&self) -> bool {
        self.session_id.lock().is_some()
    }

    /// The configured headers, and those of any POST in the Streamable HTTP session.
    pub fn session_headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::with_capacity(self.headers.len() + 10);
        headers.extend((self.headers.iter()).map(|(name, value)| (name.clone(), value.clone())));
        headers.insert(header::ACCEPT, ACCEPTED);
        headers.insert(header::CONTENT_TYPE, JSON);
        let session = self.session_id.lock().clone();
        if let Some(session) = session.and_then(|id| HeaderValue::from_str(&id).ok()) {
            headers.insert(SESSION_ID, session);
        }
        headers
    }

    /// Posts a message once, to the upstream's own URL. Of the statuses, only a refusal of the
    /// credentials is an error.
    pub async fn post_json(
        &self,
        headers: HeaderMap,
        body: Vec<u8>,
    ) -> Result<reqwest::Response, HttpError> {
        self.authorized(|token| async move {
            let mut request = reqwest::Request::new(Method::POST, (*self.url).clone());
            *request.headers_mut() = headers;
            *request.body_mut() = Some(body.into());
            if let Some(token) = token {
                let builder = RequestBuilder::from_parts(self.inner.clone(), request);
                request = builder.bearer_auth(token).build()?;
            }
            let response = self.inner.execute(request).await?;
            match response.status().as_u16() {
                status @ (401 | 403) => Err(HttpStatusError::new(status, None).into()),
                _ => Ok(response),
            }
        })
        .await
    }

    /// The events of a stream that come after `last_event`.
    pub async fn resume_stream(
        &self,
        last_event: String,
        version: HeaderValue,
    ) -> Result<Events, HttpError> {
        let mut headers = (*self.headers).clone();
        headers.insert(PROTOCOL_VERSION, version);
        let (url, session) = (self.url.as_str().into(), self.session_id.lock().clone());
        self.get_stream(url, session, Some(last_event), None, headers)
            .await
    }

    /// Posts a message once, and reads nothing but the status.
    pub async fn post(&self, url: &Url, message: &Value) -> Result<(), HttpError> {
        self.authorized(|token| async move {
            let mut request = self.request(Method::POST, url).json(message);
            if let Some(token) = token {
                request = request.bearer_auth(token);
            }
            match request.send().await?.status() {
                status if status.is_success() => Ok(()),
                status => Err(HttpStatusError::new(status.as_u16(), None).into()),
            }
        })
        .await
    }

    /// The values of a response header that rmcp does not expose, from a ping with no token, or
    /// else from a GET, which is all that an HTTP+SSE server answers at its URL.
    pub async fn probe_for(&self, name: HeaderName) -> Option<String> {
        let ping = json!({ "jsonrpc": "2.0", "id": 0, "method": "ping" });
        let requests = [
            self.request(Method::POST, &self.url).json(&ping),
            self.request(Method::GET, &self.url),
        ];
        for request in requests {
            let response = request.timeout(PROBE_TIMEOUT).send().await.ok()?;
            let values = response.headers().get_all(&name).iter();
            let values: Vec<&str> = values.filter_map(|value| value.to_str().ok()).collect();
            if !values.is_empty() {
                return Some(values.join(", "));
            }
        }
        None
    }

    fn request(&self, method: Method, url: &Url) -> RequestBuilder {
        let request = self.inner.request(method, url.clone());
        let request = request.header(header::ACCEPT, ACCEPTED);
        self.headers.iter().fold(request, |request, (name, value)| {
            request.header(name, value)
        })
    }

    /// Runs one request with the current access token, if there is one. A failure may make the
    /// next request use a new token. The request that failed is never repeated.
    async fn authorized<T, Sending>(
        &self,
        send: impl FnOnce(Option<String>) -> Sending,
    ) -> Result<T, HttpError>
    where
        Sending: Future<Output = Result<T, HttpError>>,
    {
        let Some(credentials) = &self.credentials else {
            return send(None).await;
        };
        // A payment has had its last checks by now, so it must not queue for long behind others'
        // attempts to reach the issuer.
        let too_slow = |_| Err(NoToken("its issuer did not answer in time".to_owned()));
        let token = timeout(CONNECTION_WAIT, credentials.token()).await;
        let token: Option<SecretString> =
            (token.unwrap_or_else(too_slow)).map_err(std::io::Error::other)?;
        let response = send(token.as_ref().map(|token| token.expose_secret().to_owned())).await;
        if let (Err(error), Some(token)) = (&response, &token) {
            credentials.note_failure(token, error).await;
        }
        response
    }
}

impl StreamableHttpClient for Client {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        self.post_message_with_response_limits(
            uri,
            message,
            session,
            None,
            headers,
            Default::default(),
        )
        .await
    }

    async fn post_message_with_response_limits(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
        limits: StreamableHttpResponseLimits,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        if session.is_some() {
            self.has_session.store(true, Ordering::Relaxed);
        }
        self.session_id.lock().clone_from(&session);
        let is_handshake = matches!(&message, JsonRpcMessage::Request(request)
            if matches!(request.request, ClientRequest::DiscoverRequest(_) | ClientRequest::InitializeRequest(_)));
        let posting = |token| {
            self.inner
                .post_message_with_response_limits(uri, message, session, token, headers, limits)
        };
        match self.authorized(posting).await? {
            // Some HTTP+SSE servers open their stream for any method, and would never answer here.
            StreamableHttpPostResponse::Sse(events, session) if is_handshake => {
                let events = events.take_while(|event| {
                    std::future::ready(!event.as_ref().is_ok_and(sse::is_endpoint))
                });
                Ok(StreamableHttpPostResponse::Sse(events.boxed(), session))
            }
            response => Ok(response),
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), HttpError> {
        self.authorized(|token| self.inner.delete_session(uri, session, token, headers))
            .await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Events, HttpError> {
        self.authorized(|token| {
            self.inner.get_stream_with_max_sse_event_size(
                uri,
                session,
                last_event,
                token,
                headers,
                MAX_REPLY_BYTES,
            )
        })
        .await
    }
}
