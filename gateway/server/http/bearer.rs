//! Requires a valid bearer token, and tells clients how to get one (RFC 6750, RFC 9728).

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use url::Url;

use super::load_shedder::{Holder, LoadShedder, Overloaded, RouteClass};
use super::unauthenticated::SessionCache;
use super::{METADATA_PATH, problem};
use crate::identity::access;
use crate::identity::people::sign_in;
use crate::identity::tokens::TokenError;
use crate::model::caller::Caller;
use crate::model::scope;

/// Writes `WWW-Authenticate` headers.
#[derive(Clone)]
pub struct Challenger {
    metadata_url: Arc<str>,
    scope_prefix: Arc<str>,
}

impl Challenger {
    pub fn new(public_url: &Url, scope_prefix: &str) -> Self {
        let origin = public_url.origin().ascii_serialization();
        Self {
            metadata_url: format!("{origin}{METADATA_PATH}{}", public_url.path()).into(),
            scope_prefix: scope_prefix.into(),
        }
    }

    /// Makes `response` a 403. The challenge repeats the scopes already held, because some
    /// clients ask for exactly what it names and would lose the rest.
    pub fn insufficient_scope(&self, response: &mut Response, caller: &Caller, needed: &str) {
        let held = caller
            .scopes
            .iter()
            .map(String::as_str)
            .filter(|scope| *scope != "offline_access");
        let scopes: Vec<&str> = held.chain([needed]).collect();
        *response.status_mut() = StatusCode::FORBIDDEN;
        self.challenge(response, "error=\"insufficient_scope\", ", &scopes);
    }

    fn unauthorized(&self, error: Option<TokenError>) -> Response {
        let (mut response, parameters) = match error {
            None => (
                problem(
                    StatusCode::UNAUTHORIZED,
                    "unauthorized",
                    "Send a bearer token.",
                ),
                String::new(),
            ),
            Some(error) => (
                problem(
                    StatusCode::UNAUTHORIZED,
                    "invalid_token",
                    &error.to_string(),
                ),
                format!("error=\"invalid_token\", error_description=\"{error}\", "),
            ),
        };
        self.challenge(&mut response, &parameters, &scope::AGENT);
        response
    }

    fn challenge(&self, response: &mut Response, parameters: &str, scopes: &[&str]) {
        let as_issuer_writes = |name: &&str| {
            let is_langos = scope::known().any(|known| known == *name);
            format!("{}{name}", if is_langos { &*self.scope_prefix } else { "" })
        };
        let scopes: Vec<String> = scopes.iter().map(as_issuer_writes).collect();
        let value = format!(
            "Bearer {parameters}resource_metadata=\"{}\", scope=\"{}\"",
            self.metadata_url,
            scopes.join(" ")
        );
        let value = HeaderValue::try_from(value).unwrap_or(HeaderValue::from_static("Bearer"));
        response
            .headers_mut()
            .insert(header::WWW_AUTHENTICATE, value);
    }
}

pub struct Authenticator {
    pub shedder: Arc<LoadShedder>,
    pub sessions: Arc<SessionCache>,
    pub challenger: Challenger,
}

impl Authenticator {
    async fn verify(&self, token: &str) -> Result<Result<Arc<Caller>, TokenError>, Overloaded> {
        let identity = &self.shedder.identity;
        if !token.starts_with(sign_in::TOKEN_PREFIX) {
            return Ok(access::caller(identity, token).await);
        }
        // Checking a session token needs a query, so take a concurrency permit first.
        let now = identity.ledger.clock.now();
        let known = self.sessions.holder(token, now);
        let _permit = self.shedder.permit(
            known
                .clone()
                .unwrap_or(Holder::Unauthenticated(RouteClass::SessionLookups)),
        )?;
        let verified = access::caller(identity, token).await;
        if let (Ok(person), None) = (&verified, known) {
            self.sessions.insert(token, &person.id, now);
        }
        Ok(verified)
    }
}

/// Verifies the bearer token, replaces it with an `Arc<Caller>` in the request's extensions, and
/// charges the request to that caller's quota.
pub async fn authenticate(
    State(authenticator): State<Arc<Authenticator>>,
    mut request: Request,
    next: Next,
) -> Response {
    let verified = match bearer_token(request.headers()) {
        Some(token) => match authenticator.verify(token).await {
            Ok(verified) => verified.map_err(Some),
            Err(overloaded) => return overloaded.response(),
        },
        None => Err(None),
    };
    match verified {
        Ok(caller) => {
            let holder = Holder::Caller(caller.id.clone());
            request.headers_mut().remove(header::AUTHORIZATION);
            request.extensions_mut().insert(caller);
            authenticator.shedder.serve(holder, request, next).await
        }
        Err(error) => {
            let is_outage = matches!(error, Some(TokenError::StoreUnavailable));
            authenticator.shedder.identity.ledger.tally.count(
                if is_outage {
                    "LEDGER_UNAVAILABLE"
                } else {
                    "UNAUTHENTICATED"
                },
                None,
            );
            match error {
                Some(error @ (TokenError::KeysUnavailable | TokenError::StoreUnavailable)) => {
                    problem(
                        StatusCode::SERVICE_UNAVAILABLE,
                        "temporarily_unavailable",
                        &error.to_string(),
                    )
                }
                error => authenticator.challenger.unauthorized(error),
            }
        }
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let mut values = headers.get_all(header::AUTHORIZATION).iter();
    let only = values.next().filter(|_| values.next().is_none())?;
    let (scheme, token) = only.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
