//! A team's own endpoint, which fails its first request and keeps them all.

use std::sync::Arc;

use axum::Router;
use axum::routing::post;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;

use super::eventually;

pub struct Receiver {
    pub url: String,
    received: Arc<Mutex<Vec<(HeaderMap, String)>>>,
    answer: Arc<Mutex<Option<(StatusCode, HeaderMap)>>>,
}

impl Receiver {
    pub async fn start() -> Self {
        let received = Arc::<Mutex<Vec<_>>>::default();
        let answer = Arc::<Mutex<Option<(StatusCode, HeaderMap)>>>::default();
        let (kept, chosen) = (received.clone(), answer.clone());
        let receive = async move |headers: HeaderMap, body: String| {
            let mut kept = kept.lock();
            kept.push((headers, body));
            let usual = match kept.len() {
                1 => StatusCode::BAD_GATEWAY,
                _ => StatusCode::OK,
            };
            chosen.lock().clone().unwrap_or((usual, HeaderMap::new()))
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/hook", listener.local_addr().unwrap());
        tokio::spawn(async move {
            axum::serve(listener, Router::new().route("/hook", post(receive))).await
        });
        Self {
            url,
            received,
            answer,
        }
    }

    /// Answers every request so from now on.
    pub fn answer(&self, status: u16, retry_after: Option<&str>) {
        let header = retry_after.map(|wait| (http::header::RETRY_AFTER, wait.parse().unwrap()));
        *self.answer.lock() = Some((status.try_into().unwrap(), header.into_iter().collect()));
    }

    /// Everything received, once that is at least `count` requests.
    pub async fn at_least(&self, count: usize) -> Vec<(HeaderMap, String)> {
        eventually("a request", async || self.received.lock().len() >= count).await;
        self.received.lock().clone()
    }
}
