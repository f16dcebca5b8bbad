//! Describes why a request to an upstream failed, for operators and agents.
//!
//! The libraries' messages name Rust types, and some quote the URL or the response body, either of
//! which may contain a secret. So each kind of failure gets its message here.

use std::error::Error;
use std::io;

use http::StatusCode;
use rmcp::service::ClientInitializeError;
use rmcp::{ErrorData, ServiceError};
use rustls::CertificateError;

use super::MAX_REPLY_BYTES;
use super::http::{HttpError, status_of};
use crate::base::outbound;

const CLOSED: &str = "it closed the connection";
const NOT_MCP: &str = "its answer is not valid MCP";

pub(super) fn of_handshake(error: &ClientInitializeError) -> String {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => of_handshake(fallback),
        ClientInitializeError::TransportError { error, .. } => of_transport(&*error.error),
        ClientInitializeError::JsonRpcError(error) => of_rpc_error(error),
        ClientInitializeError::ConnectionClosed(_) | ClientInitializeError::Cancelled => {
            CLOSED.to_owned()
        }
        ClientInitializeError::ResponseTooLarge { .. } => too_large(),
        ClientInitializeError::NoCompatibleProtocolVersion {
            server_supported, ..
        } => {
            let versions: Vec<String> = server_supported.iter().map(ToString::to_string).collect();
            format!(
                "it speaks only the protocol versions {}",
                versions.join(", ")
            )
        }
        _ => NOT_MCP.to_owned(),
    }
}

pub(super) fn of_request(error: &ServiceError) -> String {
    match error {
        ServiceError::McpError(error) => of_rpc_error(error),
        ServiceError::TransportSend(failure) => of_transport(&*failure.error),
        ServiceError::TransportClosed | ServiceError::Cancelled { .. } => CLOSED.to_owned(),
        ServiceError::Timeout { .. } => "it did not answer in time".to_owned(),
        ServiceError::ResponseTooLarge { .. } => too_large(),
        ServiceError::ListPaginationExceeded { max_pages } => {
            format!("the list has over {max_pages} pages")
        }
        ServiceError::ResponseDecode { path, .. } if !path.is_empty() => {
            format!("{NOT_MCP}, at {path}")
        }
        _ => NOT_MCP.to_owned(),
    }
}

fn of_rpc_error(error: &ErrorData) -> String {
    format!(
        "it answered with error {}, {:?}",
        error.code.0, error.message
    )
}

fn too_large() -> String {
    format!("its answer is over {MAX_REPLY_BYTES} bytes")
}

pub(super) fn of_transport(error: &(dyn Error + 'static)) -> String {
    let Some(http_error) = error.downcast_ref::<HttpError>() else {
        return of_network(error);
    };
    if let Some(status) = status_of(http_error) {
        return of_status(status);
    }
    match http_error {
        HttpError::Client(error) if error.proxy_url().is_some() => {
            format!("its proxy gave no connection: {}", of_network(error))
        }
        HttpError::Client(error) if error.is_timeout() => "the connection timed out".to_owned(),
        HttpError::Client(error) => of_network(error),
        HttpError::Io(error) => of_network(error),
        HttpError::SessionExpired => {
            "it answered HTTP 404, so it has forgotten the session".to_owned()
        }
        HttpError::ResponseBodyTooLarge { .. } => too_large(),
        HttpError::UnexpectedContentType(Some(kind)) => {
            format!("it answered with {kind}, not MCP; check its `url`")
        }
        HttpError::ReservedHeaderConflict(name) => {
            format!("the header {name} is the protocol's; take it out of `headers`")
        }
        HttpError::UnexpectedEndOfStream | HttpError::TransportChannelClosed => CLOSED.to_owned(),
        _ => NOT_MCP.to_owned(),
    }
}

pub(super) fn of_status(code: u16) -> String {
    let advice = match code {
        300..=399 => "; no redirect is followed, so put the final address in its `url`",
        401 | 403 => "; check the credentials in its `headers` or `oauth`",
        404 | 405 => "; check the path in its `url`",
        407 => "; check the credentials in `proxy`",
        _ => "",
    };
    let status =
        StatusCode::from_u16(code).map_or_else(|_| code.to_string(), |status| status.to_string());
    format!("it answered HTTP {status}{advice}")
}

fn of_network(error: &(dyn Error + 'static)) -> String {
    let mut next = Some(error);
    while let Some(layer) = next {
        if let Some(tls_error) = layer.downcast_ref::<rustls::Error>() {
            return of_tls(tls_error).to_owned();
        }
        next = layer.source();
        if let Some(io_error) = layer.downcast_ref::<io::Error>() {
            match io_error.kind() {
                io::ErrorKind::ConnectionRefused => return "connection refused".to_owned(),
                io::ErrorKind::ConnectionReset
                | io::ErrorKind::BrokenPipe
                | io::ErrorKind::UnexpectedEof => {
                    return CLOSED.to_owned();
                }
                // The `source` of an I/O error skips the error that it wraps.
                _ => next = io_error.get_ref().map(|wrapped| wrapped as _),
            }
        }
    }
    outbound::root_cause(error)
}

fn of_tls(error: &rustls::Error) -> &'static str {
    use CertificateError::{
        Expired, ExpiredContext, NotValidForName, NotValidForNameContext, UnknownIssuer,
    };
    match error {
        rustls::Error::InvalidCertificate(UnknownIssuer) => {
            "bad certificate: this machine does not trust its issuer"
        }
        rustls::Error::InvalidCertificate(Expired | ExpiredContext { .. }) => {
            "bad certificate: it has expired"
        }
        rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "bad certificate: it is for another host name"
        }
        rustls::Error::InvalidCertificate(_) => {
            "bad certificate: it is self-signed, not yet valid or malformed"
        }
        rustls::Error::InvalidMessage(_) => {
            "it does not speak TLS; check whether its `url` should start with http://"
        }
        _ => "the TLS handshake failed",
    }
}
