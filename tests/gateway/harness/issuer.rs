//! An outside OAuth issuer whose keys can be rotated, and which counts fetches of them.

use std::sync::Arc;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Json, Router};
use http::StatusCode;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use super::{AGENT_SCOPES, PUBLIC_URL};

pub struct Key {
    pub id: String,
    pub algorithm: Algorithm,
    pub private: EncodingKey,
}

impl Key {
    pub fn es256(id: &str) -> Self {
        let pkcs8 = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING)
            .unwrap()
            .to_pkcs8v1()
            .unwrap();
        Self {
            id: id.to_owned(),
            algorithm: Algorithm::ES256,
            private: EncodingKey::from_ec_der(pkcs8.as_ref()),
        }
    }

    pub fn rs256(id: &str) -> Self {
        // PKCS #8 wraps the PKCS #1 key that jsonwebtoken wants in a header of fixed length.
        const WRAPPER_BYTES: usize = 26;
        let pkcs8 = KeyPair::generate(KeySize::Rsa2048)
            .unwrap()
            .as_der()
            .unwrap();
        let private = EncodingKey::from_rsa_der(&pkcs8.as_ref()[WRAPPER_BYTES..]);
        Self {
            id: id.to_owned(),
            algorithm: Algorithm::RS256,
            private,
        }
    }
}

#[derive(Default)]
pub struct Published {
    pub keys: Vec<Value>,
    pub fetches: usize,
    pub is_down: bool,
    /// What it answers a code with, and the last request that it answered.
    pub id_token: String,
    pub token_request: String,
    pub token_headers: http::HeaderMap,
}

pub struct Issuer {
    pub url: String,
    published: Arc<Mutex<Published>>,
}

impl Issuer {
    pub async fn start(key: &Key) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/realm", listener.local_addr().unwrap());
        let issuer = Self {
            url: url.clone(),
            published: Arc::default(),
        };
        issuer.publish(&[key]);
        let keys = async |State(published): State<Arc<Mutex<Published>>>| {
            let mut published = published.lock();
            published.fetches += 1;
            let status = if published.is_down {
                StatusCode::BAD_GATEWAY
            } else {
                StatusCode::OK
            };
            (status, Json(json!({ "keys": published.keys })))
        };
        let metadata = Json(json!({
            "issuer": url,
            "jwks_uri": format!("{url}/keys"),
            "authorization_endpoint": format!("{url}/authorize"),
            "token_endpoint": format!("{url}/token"),
        }));
        let token = async |State(published): State<Arc<Mutex<Published>>>,
                           headers: http::HeaderMap,
                           request: String| {
            let mut published = published.lock();
            (published.token_headers, published.token_request) = (headers, request);
            Json(
                json!({ "access_token": "opaque", "token_type": "Bearer", "id_token": published.id_token }),
            )
        };
        let router = Router::new()
            .route("/realm/.well-known/openid-configuration", get(metadata))
            .route("/realm/token", post(token));
        tokio::spawn(
            axum::serve(
                listener,
                router
                    .route("/realm/keys", get(keys))
                    .with_state(issuer.published.clone()),
            )
            .into_future(),
        );
        issuer
    }

    pub fn publish(&self, keys: &[&Key]) {
        let public = |key: &&Key| {
            let mut jwk = json!(Jwk::from_encoding_key(&key.private, key.algorithm).unwrap());
            jwk["kid"] = key.id.as_str().into();
            jwk
        };
        self.published().keys = keys
            .iter()
            .map(public)
            .chain([json!({ "kty": "from-the-future" })])
            .collect();
    }

    pub fn published(&self) -> MutexGuard<'_, Published> {
        self.published.lock()
    }

    pub fn table(&self, more: &str) -> String {
        format!("[[issuers]]\nissuer = \"{}\"\n{more}\n", self.url)
    }

    /// An agent's token, with `changes` to its claims. A null removes a claim.
    pub fn token(&self, key: &Key, changes: Value) -> String {
        let mut claims = json!({ "iss": self.url, "sub": "bot", "aud": PUBLIC_URL, "exp": 4_000_000_000_u64, "scope": AGENT_SCOPES });
        let members = claims.as_object_mut().unwrap();
        members.extend(changes.as_object().unwrap().clone());
        members.retain(|_, value| !value.is_null());
        let mut header = Header::new(key.algorithm);
        header.kid = Some(key.id.clone());
        jsonwebtoken::encode(&header, &claims, &key.private).unwrap()
    }
}
