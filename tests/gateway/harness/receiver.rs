//! A team's own endpoint, which refuses its first request and keeps them all.

use std::sync::Arc;

use axum::Router;
use axum::routing::post;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;

use super::eventually;

pub struct Receiver {
    pub url: String,
    received: Arc<Mutex<Vec<(HeaderMap, String)>>>,
}

impl Receiver {
    pub async fn start() -> Self {
        let received = Arc::<Mutex<Vec<_>>>::default();
        let kept = received.clone();
        let receive = async move |headers: HeaderMap, body: String| {
            let mut kept = kept.lock();
            kept.push((headers, body));
            if kept.len() == 1 {
                StatusCode::BAD_GATEWAY
            } else {
                StatusCode::OK
            }
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/hook", listener.local_addr().unwrap());
        tokio::spawn(async move {
            axum::serve(listener, Router::new().route("/hook", post(receive))).await
        });
        Self { url, received }
    }

    /// Everything received, once that is at least `count` requests.
    pub async fn at_least(&self, count: usize) -> Vec<(HeaderMap, String)> {
        eventually("a request", async || self.received.lock().len() >= count).await;
        self.received.lock().clone()
    }
}
