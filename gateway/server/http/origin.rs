//! Refuses requests meant for another host, or sent by another site's page (DNS rebinding), and
//! serves the other names and sites that are allowed.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::uri::Authority;
use http::{HeaderValue, Method, StatusCode, header};
use tower_http::cors::{AllowHeaders, AllowOrigin, Any, CorsLayer};
use url::{Position, Url};

use super::problem;
use crate::base::outbound::loopback_spellings;
use crate::server::config::Config;

const PREFLIGHT_LIFETIME: Duration = Duration::from_secs(600);

pub struct Allowed {
    hosts: Vec<String>,
    origins: Vec<String>,
    public_url: Url,
}

impl Allowed {
    pub fn new(config: &Config) -> Self {
        let own = [config.public_url(), config.local_url()];
        let own: Vec<Url> = own.iter().flat_map(loopback_spellings).collect();
        let others = config
            .file
            .allowed_origins
            .iter()
            .flat_map(loopback_spellings);
        Self {
            hosts: own
                .iter()
                .filter_map(Url::host_str)
                .map(str::to_owned)
                .chain(config.file.allowed_hosts.iter().map(|host| host.0.clone()))
                .collect(),
            origins: own
                .into_iter()
                .chain(others)
                .map(|url| origin_of(&url))
                .collect(),
            public_url: config.public_url(),
        }
    }
}

/// As a browser sends it. `Url::origin` would give `null` for an extension's or an application's
/// own scheme, which is also what any sandboxed page sends.
fn origin_of(url: &Url) -> String {
    format!(
        "{}://{}",
        url.scheme(),
        &url[Position::BeforeHost..Position::AfterPort]
    )
}

/// Lets the pages that [`check`] has passed read responses. It is only for routes that take a
/// bearer token, so no cookie is allowed.
pub fn cors() -> CorsLayer {
    CorsLayer::new()
        .allow_origin(AllowOrigin::mirror_request())
        .allow_methods([Method::GET, Method::POST, Method::DELETE])
        .allow_headers(AllowHeaders::mirror_request())
        .allow_private_network(true)
        .expose_headers(Any)
        .max_age(PREFLIGHT_LIFETIME)
}

/// `public_url` as the client wrote it, if that is by another name for loopback. A client refuses
/// to sign in to a resource whose URL is not the one that it dialled.
pub fn other_spelling(public_url: &Url, host: Option<&HeaderValue>) -> Option<Url> {
    let host = host?.to_str().ok()?;
    let mut others = loopback_spellings(public_url).into_iter().skip(1);
    others.find(|url| url[Position::BeforeHost..Position::AfterPort].eq_ignore_ascii_case(host))
}

pub async fn check(State(allowed): State<Arc<Allowed>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let host_header = headers.get(header::HOST);
    let host = host_header.and_then(|host| Authority::try_from(host.as_bytes()).ok());
    if !host.is_some_and(|host| {
        allowed
            .hosts
            .iter()
            .any(|known| known.eq_ignore_ascii_case(host.host()))
    }) {
        return problem(
            StatusCode::FORBIDDEN,
            "wrong_host",
            "The Host is not that of public_url or listen, nor among allowed_hosts.",
        );
    }
    if !headers
        .get_all(header::ORIGIN)
        .iter()
        .all(|origin| allowed.origins.iter().any(|known| origin == known))
    {
        return problem(
            StatusCode::FORBIDDEN,
            "wrong_origin",
            "The Origin is not among allowed_origins.",
        );
    }
    let host = host_header.cloned();
    let mut response = next.run(request).await;
    if let Some(challenge) = response.headers_mut().get_mut(header::WWW_AUTHENTICATE)
        && let Some(dialled) = other_spelling(&allowed.public_url, host.as_ref())
        && let Ok(text) = challenge.to_str()
    {
        let metadata_at = |url| format!("resource_metadata=\"{}", origin_of(url));
        let respelt = text.replace(&metadata_at(&allowed.public_url), &metadata_at(&dialled));
        if let Ok(respelt) = HeaderValue::try_from(respelt) {
            *challenge = respelt;
        }
    }
    response
}
