//! Refuses requests meant for another host, or sent by another site's page (DNS rebinding).

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::uri::Authority;
use http::{StatusCode, header};
use url::Url;

use super::problem;
use crate::base::outbound::is_loopback;
use crate::server::config::Config;

pub struct Allowed {
    hosts: Vec<String>,
    origins: Vec<String>,
}

impl Allowed {
    pub fn new(config: &Config) -> Self {
        let local = config.local_url();
        let mut own = vec![config.public_url(), local.clone()];
        if is_loopback(&local) {
            own.extend(
                ["localhost", "127.0.0.1", "[::1]"]
                    .into_iter()
                    .filter_map(|host| {
                        let mut url = local.clone();
                        url.set_host(Some(host)).ok().map(|()| url)
                    }),
            );
        }
        Self {
            hosts: own
                .iter()
                .filter_map(Url::host_str)
                .map(str::to_owned)
                .collect(),
            origins: own
                .iter()
                .chain(&config.file.allowed_origins)
                .map(|url| url.origin().ascii_serialization())
                .collect(),
        }
    }
}

pub async fn check(State(allowed): State<Arc<Allowed>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let host = headers
        .get(header::HOST)
        .and_then(|host| Authority::try_from(host.as_bytes()).ok());
    if !host.is_some_and(|host| {
        allowed
            .hosts
            .iter()
            .any(|known| known.eq_ignore_ascii_case(host.host()))
    }) {
        return problem(
            StatusCode::FORBIDDEN,
            "wrong_host",
            "The Host is neither that of public_url nor of listen.",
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
    next.run(request).await
}
