//! Public discovery documents: OAuth metadata, the server card and the OpenAPI document. None of
//! them names a tool or an upstream.

use axum::Router;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, header};
use serde_json::{Value, json};
use tower_http::cors::{Any, CorsLayer};

use super::http::{METADATA_PATH, origin};
use super::mcp::VERSIONS;
use super::{App, api};
use crate::base::digest::digest;
use crate::identity::oauth;
use crate::model::scope;

const CARD_TYPE: &str = "application/mcp-server-card+json";

pub(super) fn routes(app: &App) -> Router {
    let public_url = &app.identity.public_url;
    let metadata = resource_metadata(app);
    let (namespace, authority) = match public_url.domain() {
        Some(domain) => (domain.rsplit('.').collect::<Vec<_>>().join("."), domain),
        None => ("localhost".to_owned(), "localhost"),
    };
    let card = json!({
        "$schema": "https://static.modelcontextprotocol.io/schemas/v1/server-card.schema.json",
        "name": format!("{namespace}/lango"),
        "title": "Lango",
        "version": env!("CARGO_PKG_VERSION"),
        "description": "Payment tools behind scopes, policy, human approval and budgets.",
        "remotes": [{ "type": "streamable-http", "url": public_url, "supportedProtocolVersions": VERSIONS }],
    });
    let catalog = json!({
        "specVersion": "1.0",
        "entries": [{
            "identifier": format!("urn:air:{authority}:mcp:lango"),
            "type": CARD_TYPE,
            "url": format!("{public_url}/server-card"),
        }],
    });
    let mut router = Router::new().without_v07_checks();
    if app.identity.verifier.embedded().is_some() {
        let metadata = document(&oauth::metadata(&app.identity), "application/json");
        router = router.route("/.well-known/oauth-authorization-server", metadata);
    }
    router
        .route(
            "/api/openapi.json",
            document(&api::openapi(), "application/json"),
        )
        .route(METADATA_PATH, metadata.clone())
        .route(&format!("{METADATA_PATH}{}", public_url.path()), metadata)
        .route("/mcp/server-card", document(&card, CARD_TYPE))
        // Paths from earlier drafts of the server card, which crawlers still request.
        .route("/.well-known/mcp.json", document(&card, "application/json"))
        .route(
            "/.well-known/mcp/server-card.json",
            document(&card, "application/json"),
        )
        .route(
            "/.well-known/ai-catalog.json",
            document(&catalog, "application/ai-catalog+json"),
        )
}

/// RFC 9728. `resource` names loopback as the client did.
fn resource_metadata(app: &App) -> MethodRouter {
    let (public_url, verifier) = (app.identity.public_url.clone(), &app.identity.verifier);
    let metadata = json!({
        "resource_name": "Lango",
        "authorization_servers": verifier.authorization_servers(),
        "bearer_methods_supported": ["header"],
        "scopes_supported": scope::AGENT.map(|name| format!("{}{name}", verifier.scope_prefix())),
    });
    open_to_any_site(get(async move |request: HeaderMap| {
        let mut metadata = metadata;
        let dialled = origin::other_spelling(&public_url, request.get(header::HOST));
        metadata["resource"] = dialled.unwrap_or(public_url).as_str().into();
        Document::new(&metadata, "application/json").answer(&request)
    }))
}

fn document(document: &Value, content_type: &'static str) -> MethodRouter {
    let document = Document::new(document, content_type);
    open_to_any_site(get(async move |request: HeaderMap| {
        document.answer(&request)
    }))
}

fn open_to_any_site(route: MethodRouter) -> MethodRouter {
    let any_site = CorsLayer::new()
        .allow_origin(Any)
        .allow_methods(Method::GET)
        .allow_headers(Any);
    route.layer(any_site.expose_headers([header::ETAG]))
}

/// A JSON document with an ETag.
#[derive(Clone)]
struct Document {
    body: Bytes,
    tag: String,
    content_type: &'static str,
}

impl Document {
    fn new(document: &Value, content_type: &'static str) -> Self {
        let body = Bytes::from(format!("{document:#}\n"));
        Self {
            tag: format!("\"{}\"", &digest([&body])[..16]),
            body,
            content_type,
        }
    }

    fn answer(self, request: &HeaderMap) -> Response {
        let known = request
            .get(header::IF_NONE_MATCH)
            .and_then(|tags| tags.to_str().ok())
            .unwrap_or_default();
        let caching = [
            (header::ETAG, self.tag.as_str()),
            (header::CACHE_CONTROL, "public, max-age=3600"),
        ];
        if known.contains(&self.tag) {
            return (StatusCode::NOT_MODIFIED, caching).into_response();
        }
        (
            caching,
            [(header::CONTENT_TYPE, self.content_type)],
            self.body,
        )
            .into_response()
    }
}
