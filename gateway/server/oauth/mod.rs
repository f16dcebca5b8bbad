//! The HTTP routes of the embedded authorization server. Its consent page is the console's.

mod token;

use std::sync::Arc;

use axum::extract::Request;
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, post};
use axum::{Json, Router};
use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode, header};
use serde_json::json;
use tower_http::cors::{AllowHeaders, Any, CorsLayer};

use super::http::{problem, read_body_up_to};
use crate::identity::IdentityContext;
use crate::identity::oauth::{OAuthError, REGISTER_PATH, REVOKE_PATH, TOKEN_PATH, clients};

const MAX_REQUEST_BYTES: usize = 16 * 1024;

/// CORS is open to any origin, because these routes read no cookie. The token and revocation routes
/// exist even without the embedded issuer, since `lango login` needs them.
pub fn routes(identity: Arc<IdentityContext>) -> Router {
    let any_site = CorsLayer::new()
        .allow_origin(Any)
        .allow_methods(Method::POST)
        .allow_headers(AllowHeaders::mirror_request());
    let open = |route: MethodRouter<Arc<IdentityContext>>| route.layer(any_site.clone());
    let mut router = Router::new()
        .route(TOKEN_PATH, open(post(token::issue)))
        .route(REVOKE_PATH, open(post(token::revoke)));
    if identity.verifier.embedded().is_some() {
        router = router.route(REGISTER_PATH, open(post(register)));
    }
    let with_headers = async |mut response: Response| {
        response
            .headers_mut()
            .insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response
    };
    router
        .route_layer(map_response(with_headers))
        .with_state(identity)
}

impl IntoResponse for OAuthError {
    fn into_response(self) -> Response {
        let answer = |status| problem(status, self.0, &self.1);
        match self.0 {
            "invalid_client" => (
                [(header::WWW_AUTHENTICATE, "Basic realm=\"lango\"")],
                answer(StatusCode::UNAUTHORIZED),
            )
                .into_response(),
            "temporarily_unavailable" => answer(StatusCode::SERVICE_UNAVAILABLE),
            _ => answer(StatusCode::BAD_REQUEST),
        }
    }
}

async fn body(request: Request) -> Result<Bytes, OAuthError> {
    let read = read_body_up_to(MAX_REQUEST_BYTES, request.into_body()).await;
    read.map_err(|(_, cause)| OAuthError::new("invalid_request", cause))
}

/// Dynamic client registration (RFC 7591). It is stateless and grants nothing: the client id
/// encodes the registered metadata.
async fn register(request: Request) -> Result<impl IntoResponse, OAuthError> {
    let described = serde_json::from_slice::<clients::Description>(&body(request).await?);
    let described = described
        .map_err(|error| OAuthError::new("invalid_client_metadata", error))?
        .checked()?;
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
