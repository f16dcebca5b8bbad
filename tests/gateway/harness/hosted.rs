//! The bank as a hosted server: behind OAuth, with an issuer that checks what the RFCs require,
//! rotates refresh tokens, and ends the grant when an old one comes again.

use std::collections::HashMap;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use axum::extract::{Query, Request, State};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{any, get, post};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::{HeaderMap, StatusCode};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::sync::RwLock;
use url::Url;

use super::front::{forward, serve};

type Parameters = HashMap<String, String>;

#[derive(Default)]
pub struct Issued {
    pub resource_metadata: Value,
    pub issuer_metadata: Value,
    pub registrations: Vec<Value>,
    /// The query of the last visit to the authorization page.
    pub authorization: Parameters,
    /// The tokens that are valid end in this number.
    pub serial: usize,
    pub refreshes: usize,
    pub is_revoked: bool,
    pub refuses_access_token: bool,
    pub is_down: bool,
}

struct Shared {
    origin: String,
    bank: String,
    issued: Mutex<Issued>,
    gate: RwLock<()>,
}

pub struct Hosted {
    pub url: String,
    shared: Arc<Shared>,
}

impl Hosted {
    pub const OWN_CLIENT: &str = "client_id = \"own\", client_secret = \"CLIENT-MARKER\"";

    pub async fn before(bank: String) -> Self {
        let mut made = None;
        let origin = serve(|origin| {
            let issued = Issued {
                resource_metadata: json!({
                    "resource": format!("{origin}/mcp"),
                    "authorization_servers": [format!("{origin}/tenant")],
                    "scopes_supported": ["everything"],
                }),
                issuer_metadata: json!({
                    "issuer": format!("{origin}/tenant"),
                    "authorization_endpoint": format!("{origin}/authorize"),
                    "token_endpoint": format!("{origin}/token"),
                    "registration_endpoint": format!("{origin}/register"),
                    "token_endpoint_auth_methods_supported": ["client_secret_basic", "none"],
                    "code_challenge_methods_supported": ["S256"],
                    "scopes_supported": ["pay", "offline_access"],
                    "authorization_response_iss_parameter_supported": true,
                }),
                ..Issued::default()
            };
            let shared = Arc::new(Shared {
                origin: origin.to_owned(),
                bank,
                issued: issued.into(),
                gate: RwLock::default(),
            });
            made = Some(shared.clone());
            let resource = async |State(shared): State<Arc<Shared>>| {
                Json(shared.issued.lock().resource_metadata.clone())
            };
            let issuer = async |State(shared): State<Arc<Shared>>| {
                Json(shared.issued.lock().issuer_metadata.clone())
            };
            Router::new()
                .route("/mcp", any(guard))
                .route("/metadata", get(resource))
                .route(
                    "/.well-known/oauth-authorization-server/tenant",
                    get(issuer),
                )
                .route("/register", post(register))
                .route("/authorize", get(authorize))
                .route("/token", post(token))
                .with_state(shared)
        })
        .await;
        Self {
            url: format!("{origin}/mcp"),
            shared: made.unwrap(),
        }
    }

    pub fn issued(&self) -> MutexGuard<'_, Issued> {
        self.shared.issued.lock()
    }

    /// Until this is dropped, tokens are issued but their answers are held back.
    pub async fn delay_tokens(&self) -> impl Drop + '_ {
        self.shared.gate.write().await
    }
}

async fn guard(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let is_valid = {
        let issued = shared.issued.lock();
        let valid = format!("Bearer ACCESS-MARKER-{}", issued.serial);
        request
            .headers()
            .get("authorization")
            .is_some_and(|shown| *shown == valid)
            && !issued.refuses_access_token
    };
    if is_valid {
        return forward(request, &shared.bank).await;
    }
    let challenge = format!(
        "Bearer error=\"invalid_token\", resource_metadata=\"{}/metadata\", scope=pay",
        shared.origin
    );
    (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge)]).into_response()
}

async fn register(State(shared): State<Arc<Shared>>, Json(client): Json<Value>) -> Response {
    shared.issued.lock().registrations.push(client);
    (
        StatusCode::CREATED,
        Json(json!({ "client_id": "registered" })),
    )
        .into_response()
}

async fn authorize(State(shared): State<Arc<Shared>>, Query(query): Query<Parameters>) -> Redirect {
    let answer = [
        ("code", "the-code"),
        ("state", &query["state"]),
        ("iss", &format!("{}/tenant", shared.origin)),
    ];
    let back = Url::parse_with_params(&query["redirect_uri"], answer).unwrap();
    shared.issued.lock().authorization = query;
    Redirect::to(back.as_str())
}

async fn token(State(shared): State<Arc<Shared>>, headers: HeaderMap, form: String) -> Response {
    let response = grant(
        &shared,
        &headers,
        &serde_urlencoded::from_str(&form).unwrap(),
    );
    let _open = shared.gate.read().await;
    response
}

fn grant(shared: &Shared, headers: &HeaderMap, form: &Parameters) -> Response {
    let refuse =
        |error: &str| (StatusCode::BAD_REQUEST, Json(json!({ "error": error }))).into_response();
    let mut issued = shared.issued.lock();
    if issued.is_down {
        return StatusCode::BAD_GATEWAY.into_response();
    }
    let own = format!("Basic {}", BASE64_STANDARD.encode("own:CLIENT-MARKER"));
    let is_known = match headers.get("authorization") {
        Some(shown) => *shown == own,
        None => form["client_id"] == "registered",
    };
    if !is_known {
        return refuse("invalid_client");
    }
    if form["resource"] != format!("{}/mcp", shared.origin) {
        return refuse("invalid_target");
    }
    if form["grant_type"] == "refresh_token" {
        issued.refreshes += 1;
        issued.is_revoked |= form["refresh_token"] != format!("REFRESH-MARKER-{}", issued.serial);
    } else {
        let asked = std::mem::take(&mut issued.authorization);
        let challenge =
            BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, form["code_verifier"].as_bytes()));
        if asked.get("code_challenge") != Some(&challenge)
            || asked["redirect_uri"] != form["redirect_uri"]
        {
            return refuse("invalid_grant");
        }
        issued.is_revoked = false;
    }
    if issued.is_revoked {
        return refuse("invalid_grant");
    }
    issued.serial += 1;
    issued.refuses_access_token = false;
    Json(json!({
        "access_token": format!("ACCESS-MARKER-{}", issued.serial),
        "refresh_token": format!("REFRESH-MARKER-{}", issued.serial),
        "token_type": "Bearer",
        "expires_in": 3600,
    }))
    .into_response()
}
