//! The embedded OAuth 2.1 authorization server. Its consent page is the console's.

pub mod authorization;
pub mod clients;
pub mod grants;
mod metadata_document;
mod token;

use std::sync::Arc;

use axum::extract::Request;
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, post};
use axum::{Json, Router};
use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use serde_json::{Value, json};

use crate::auth::scope;
use crate::call::Context;
use crate::http::{problem, read_body_up_to};
use crate::ledger::StoreError;

/// Under the console's path, which is as far as the sign-in cookie reaches.
pub const AUTHORIZE_PATH: &str = "/console/authorize";
pub const TOKEN_PATH: &str = "/oauth/token";
pub const REVOKE_PATH: &str = "/oauth/revoke";
const REGISTER_PATH: &str = "/oauth/register";
const MAX_REQUEST_BYTES: usize = 16 * 1024;

/// Any site may call these: they read no cookie. `lango login` uses two of them under any issuer.
pub fn routes(context: Arc<Context>) -> Router {
    let open = |route: MethodRouter<Arc<Context>>| route.options(StatusCode::NO_CONTENT);
    let mut router =
        Router::new().route(TOKEN_PATH, open(post(token::issue))).route(REVOKE_PATH, open(post(token::revoke)));
    if context.verifier.embedded().is_some() {
        router = router.route(REGISTER_PATH, open(post(register)));
    }
    let with_headers = async |mut response: Response| {
        let headers = [
            (header::CACHE_CONTROL, "no-store"),
            (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
            (header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, *"),
        ];
        response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    };
    router.route_layer(map_response(with_headers)).with_state(context)
}

/// RFC 8414.
pub fn metadata(context: &Context) -> Value {
    let authentication = ["none", "client_secret_basic", "client_secret_post"];
    json!({
        "issuer": context.link(""),
        "authorization_endpoint": context.link(AUTHORIZE_PATH),
        "token_endpoint": context.link(TOKEN_PATH),
        "revocation_endpoint": context.link(REVOKE_PATH),
        "registration_endpoint": context.link(REGISTER_PATH),
        "scopes_supported": scope::AGENT,
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": ["authorization_code", "refresh_token", "client_credentials"],
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": authentication,
        "revocation_endpoint_auth_methods_supported": authentication,
        "authorization_response_iss_parameter_supported": true,
        "client_id_metadata_document_supported": true,
    })
}

/// An error code of RFC 6749 or its extensions, and its description.
#[derive(Debug)]
pub struct OAuthError(pub &'static str, pub String);

impl OAuthError {
    fn new(code: &'static str, description: impl ToString) -> Self {
        Self(code, description.to_string())
    }
}

impl From<StoreError> for OAuthError {
    fn from(_: StoreError) -> Self {
        Self::new("temporarily_unavailable", "The gateway cannot reach its store. Try again in a moment.")
    }
}

impl IntoResponse for OAuthError {
    fn into_response(self) -> Response {
        let answer = |status| problem(status, self.0, &self.1);
        match self.0 {
            "invalid_client" => {
                ([(header::WWW_AUTHENTICATE, "Basic realm=\"lango\"")], answer(StatusCode::UNAUTHORIZED))
                    .into_response()
            }
            "temporarily_unavailable" => answer(StatusCode::SERVICE_UNAVAILABLE),
            _ => answer(StatusCode::BAD_REQUEST),
        }
    }
}

/// RFC 8707. A token is for this gateway, whether or not a client says so.
fn check_resource(context: &Context, resource: Option<&str>) -> Result<(), OAuthError> {
    match resource.map(|it| it.trim_end_matches('/').parse()) {
        Some(named) if named.as_ref() != Ok(&context.public_url) => {
            Err(OAuthError::new("invalid_target", format!("The only resource here is {}.", context.public_url)))
        }
        _ => Ok(()),
    }
}

async fn body(request: Request) -> Result<Bytes, OAuthError> {
    let read = read_body_up_to(MAX_REQUEST_BYTES, request.into_body()).await;
    read.map_err(|(_, cause)| OAuthError::new("invalid_request", cause))
}

/// RFC 7591. Nothing is stored and nothing is granted: the id holds what was registered.
async fn register(request: Request) -> Result<impl IntoResponse, OAuthError> {
    let described = serde_json::from_slice::<clients::Description>(&body(request).await?);
    let described = described.map_err(|error| OAuthError::new("invalid_client_metadata", error))?.checked()?;
    let registered = json!({
        "client_id": described.to_id(),
        "client_name": described.client_name,
        "redirect_uris": described.redirect_uris,
        "token_endpoint_auth_method": "none",
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
    });
    Ok((StatusCode::CREATED, Json(registered)))
}
