//! What the servers that tests put in front of the bank have in common.

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use tokio::net::TcpListener;

use super::http_client;

/// Serves `routes` on loopback, and returns their origin.
pub async fn serve(routes: impl FnOnce(&str) -> Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes(&origin)).into_future());
    origin
}

/// Passes a request on to `url`, and streams the response back.
pub async fn forward(request: Request, url: &str) -> Response {
    let (parts, body) = request.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
    let request = http_client()
        .request(parts.method, url)
        .headers(parts.headers);
    http::Response::from(request.body(body).send().await.unwrap()).map(Body::new)
}
