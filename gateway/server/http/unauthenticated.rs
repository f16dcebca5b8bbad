//! Load shedding for routes that need no bearer token. Anonymous requests share a small quota for
//! each route class, and a signed-in console user has a personal quota.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use cookie::Cookie;
use http::{HeaderMap, header};
use jiff::Timestamp;
use quick_cache::sync::Cache;

use super::load_shedder::{Holder, LoadShedder, RouteClass, SMALL_BODY_BYTES};
use super::{problem, read_body_up_to};
use crate::base::clock::after;
use crate::base::digest::digest;
use crate::identity::people::sign_in;
use crate::model::caller::Identity;

const MAX_CACHED_SESSIONS: usize = 4096;

/// Session tokens that this node has seen to be valid, by digest. The cache only selects the quota
/// that a request is charged to: every request is still authenticated against the store.
pub struct SessionCache(Cache<String, (Identity, Timestamp)>);

impl Default for SessionCache {
    fn default() -> Self {
        Self(Cache::new(MAX_CACHED_SESSIONS))
    }
}

impl SessionCache {
    pub fn holder(&self, token: &str, now: Timestamp) -> Option<Holder> {
        let known = self.0.get(&digest([token]));
        known
            .filter(|(_, until)| now < *until)
            .map(|(person, _)| Holder::Caller(person))
    }

    pub fn insert(&self, token: &str, person: &Identity, now: Timestamp) {
        self.0.insert(
            digest([token]),
            (person.clone(), after(now, sign_in::LIFETIME)),
        );
    }
}

pub async fn admit(
    State((shedder, route_class)): State<(Arc<LoadShedder>, RouteClass)>,
    request: Request,
    next: Next,
) -> Response {
    if request
        .body()
        .size_hint()
        .exact()
        .is_none_or(|length| length > SMALL_BODY_BYTES as u64)
    {
        return shedder
            .serve(Holder::SlowUnauthenticated(route_class), request, next)
            .await;
    }
    // Read a small body before taking a permit, so that slow senders cannot use up the quota.
    // Meanwhile the connection counts as idle, and can be evicted.
    let (parts, body) = request.into_parts();
    match read_body_up_to(SMALL_BODY_BYTES, body).await {
        Ok(body) => {
            shedder
                .serve(
                    Holder::Unauthenticated(route_class),
                    Request::from_parts(parts, Body::from(body)),
                    next,
                )
                .await
        }
        Err((status, cause)) => problem(status, "invalid_request", &cause),
    }
}

pub async fn admit_to_console(
    State((shedder, sessions)): State<(Arc<LoadShedder>, Arc<SessionCache>)>,
    request: Request,
    next: Next,
) -> Response {
    let person = match session_token(request.headers()) {
        Some(token) => session_holder(&shedder, &sessions, &token).await,
        None => None,
    };
    match person {
        Some(person) => shedder.serve(person, request, next).await,
        None => admit(State((shedder, RouteClass::Console)), request, next).await,
    }
}

async fn session_holder(
    shedder: &Arc<LoadShedder>,
    sessions: &SessionCache,
    token: &str,
) -> Option<Holder> {
    let now = shedder.identity.ledger.clock.now();
    if let Some(person) = sessions.holder(token, now) {
        return Some(person);
    }
    let _permit = shedder
        .permit(Holder::Unauthenticated(RouteClass::SessionLookups))
        .ok()?;
    let person = sign_in::find(&shedder.identity, token)
        .await
        .ok()??
        .person
        .id;
    sessions.insert(token, &person, now);
    Some(Holder::Caller(person))
}

fn session_token(headers: &HeaderMap) -> Option<String> {
    let lines = headers
        .get_all(header::COOKIE)
        .into_iter()
        .filter_map(|line| line.to_str().ok());
    let mut values = lines
        .flat_map(Cookie::split_parse)
        .flatten()
        .map(|cookie| cookie.value().to_owned());
    values.find(|value| value.starts_with(sign_in::TOKEN_PREFIX))
}
