//! The Streamable HTTP transport to an upstream, with rmcp's resending turned off.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::stream::BoxStream;
use http::{HeaderName, HeaderValue};
use rmcp::ServiceError;
use rmcp::model::ClientJsonRpcMessage;
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
    StreamableHttpPostResponse, StreamableHttpResponseLimits,
};
use secrecy::ExposeSecret;
use sse_stream::Sse;

use super::MAX_REPLY_BYTES;
use super::credentials::{Credentials, NoToken};
use crate::base::outbound;

type Headers = HashMap<HeaderName, HeaderValue>;
pub(super) type HttpError = StreamableHttpError<reqwest::Error>;
type Events = BoxStream<'static, Result<Sse, sse_stream::Error>>;

/// Passes everything to reqwest, with Lango's own token, and notes whether the server keeps a
/// session.
#[derive(Clone)]
pub(super) struct Client {
    inner: reqwest::Client,
    credentials: Option<Arc<Credentials>>,
    has_session: Arc<AtomicBool>,
}

pub(super) fn transport(
    url: &str,
    headers: &Headers,
    credentials: Option<Arc<Credentials>>,
    has_session: Arc<AtomicBool>,
) -> anyhow::Result<StreamableHttpClientTransport<Client>> {
    let inner = outbound::client_for(&url.parse()?).build()?;
    let mut config = StreamableHttpClientTransportConfig::with_uri(url);
    config.reinit_on_expired_session = false;
    config.allow_stateless = true;
    config.max_concurrent_requests = 1024;
    config.max_json_response_size = MAX_REPLY_BYTES;
    config.max_sse_event_size = MAX_REPLY_BYTES;
    config.custom_headers.clone_from(headers);
    Ok(StreamableHttpClientTransport::with_client(
        Client {
            inner,
            credentials,
            has_session,
        },
        config,
    ))
}

/// Whether the error proves that nothing was sent: there was no connection, or no token.
pub(super) fn was_never_sent(error: &ServiceError) -> bool {
    let ServiceError::TransportSend(failure) = error else {
        return false;
    };
    match failure.error.downcast_ref::<HttpError>() {
        Some(HttpError::Client(error)) => error.is_connect(),
        Some(HttpError::Io(error)) => error.get_ref().is_some_and(|cause| cause.is::<NoToken>()),
        _ => false,
    }
}

impl Client {
    async fn token(&self) -> Result<Option<String>, HttpError> {
        let Some(credentials) = &self.credentials else {
            return Ok(None);
        };
        Ok(Some(
            credentials
                .token()
                .await
                .map_err(std::io::Error::other)?
                .expose_secret()
                .to_owned(),
        ))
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
        let token = self.token().await?;
        let response = self
            .inner
            .post_message_with_response_limits(uri, message, session, token, headers, limits)
            .await;
        // Whatever failed, a revoked token may be behind it. The request itself is not repeated.
        if let (Err(_), Some(credentials)) = (&response, &self.credentials) {
            credentials.forget().await;
        }
        response
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), HttpError> {
        self.inner
            .delete_session(uri, session, self.token().await?, headers)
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
        let token = self.token().await?;
        self.inner
            .get_stream_with_max_sse_event_size(
                uri,
                session,
                last_event,
                token,
                headers,
                MAX_REPLY_BYTES,
            )
            .await
    }
}
