//! The embedded OAuth 2.1 authorization server.

pub mod authorization;
pub mod clients;
pub mod grants;
mod metadata_document;

use serde_json::{Value, json};

use super::IdentityContext;
use crate::base::outbound::loopback_spellings;
use crate::ledger::StoreError;
use crate::model::scope;

/// Under `/console`, because the session cookie is limited to that path.
pub const AUTHORIZE_PATH: &str = "/console/authorize";
pub const TOKEN_PATH: &str = "/oauth/token";
pub const REVOKE_PATH: &str = "/oauth/revoke";
pub const REGISTER_PATH: &str = "/oauth/register";
/// Authorization server metadata (RFC 8414).
pub fn metadata(context: &IdentityContext) -> Value {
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
    pub fn new(code: &'static str, description: impl ToString) -> Self {
        Self(code, description.to_string())
    }
}

impl From<StoreError> for OAuthError {
    fn from(error: StoreError) -> Self {
        tracing::debug!(%error, "an OAuth request failed on the store");
        Self::new(
            "temporarily_unavailable",
            "The gateway cannot reach its store. Try again in a moment.",
        )
    }
}

/// Checks a resource indicator (RFC 8707). It is optional, since the gateway is the only audience.
pub fn check_resource(context: &IdentityContext, resource: Option<&str>) -> Result<(), OAuthError> {
    let is_own = |url| loopback_spellings(&context.public_url).contains(&url);
    match resource.map(|url| url.trim_end_matches('/').parse().is_ok_and(is_own)) {
        Some(false) => Err(OAuthError::new(
            "invalid_target",
            format!("The only resource here is {}.", context.public_url),
        )),
        _ => Ok(()),
    }
}
