//! What operators are told of an upstream that is down.

use std::sync::Arc;

use axum::Router;
use axum::response::{Html, Redirect};
use axum::routing::{get, post};
use http::StatusCode;
use rustls::pki_types::PrivateKeyDer;
use tokio::net::TcpListener;

use crate::harness::{Bed, Upstream};

/// The port of a TLS server whose certificate nobody vouches for.
async fn self_signed_server() -> u16 {
    let own = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap();
    let config = config.with_no_client_auth();
    let config = config
        .with_single_cert(vec![own.cert.der().clone()], key)
        .unwrap();
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(acceptor.accept(stream));
        }
    });
    port
}

#[tokio::test]
async fn a_down_upstreams_problem_is_its_plain_cause() {
    let router = Router::new()
        .route("/bare", post(async || StatusCode::UNAUTHORIZED))
        .route(
            "/challenge",
            post(async || (StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")])),
        )
        .route("/broken", post(async || StatusCode::BAD_GATEWAY))
        .route(
            "/moved",
            post(async || Redirect::temporary("/moved/?key=SECRET-MARKER")),
        )
        .route("/stream", get(async || Redirect::permanent("/v2/sse")))
        .route(
            "/guarded-stream",
            get(async || (StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")])),
        )
        .route("/page", post(async || Html("<p>Welcome</p>")));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let site = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, router).into_future());
    let mut stopped = Upstream::start();
    stopped.stop().await;
    let moved_to = |path: &str| format!("set its `url` to http://{site}{path}");
    let (with_slash, second_version) = (moved_to("/moved/"), moved_to("/v2/sse"));
    let cases = [
        (stopped.url(), "connection refused"),
        (
            format!("https://localhost:{}/mcp", self_signed_server().await),
            "bad certificate",
        ),
        (format!("https://{site}/bare"), "does not speak TLS"),
        (
            format!("http://{site}/bare"),
            "HTTP 401 Unauthorized; check the credentials",
        ),
        (
            format!("http://{site}/challenge"),
            "HTTP 401 Unauthorized; check the credentials",
        ),
        (format!("http://{site}/broken"), "HTTP 502"),
        (
            format!("http://{site}/elsewhere"),
            "HTTP 404 Not Found; check the path",
        ),
        (format!("http://{site}/moved"), &with_slash),
        (format!("http://{site}/stream"), &second_version),
        (
            format!("http://{site}/guarded-stream"),
            "or run `lango upstreams login u",
        ),
        (format!("http://{site}/page"), "text/html"),
    ];
    let tables = cases
        .iter()
        .enumerate()
        .map(|(n, (url, _))| format!("[upstreams.u{n}]\nurl = \"{url}\"\n"));
    let bed = Bed::with(|bed| bed.setup.tables = tables.collect()).await;
    for (n, (url, cause)) in cases.iter().enumerate() {
        let problem = bed.problem_of(&format!("u{n}")).await.unwrap();
        assert!(
            problem.contains(cause)
                && !["::", "Some(", "MARKER"]
                    .iter()
                    .any(|noise| problem.contains(noise)),
            "{url}: {problem}"
        );
    }
}

#[tokio::test]
async fn a_hung_upstream_is_down_until_it_answers_however_long_that_takes() {
    let bed = Bed::with(|bed| bed.setup.bank += "\ntimeout_ms = 1000").await;
    let agent = bed.mandated("agent").await;
    futures_util::future::join_all(
        (0..3).map(async |n| agent.pay_noting(&format!("slow-{n}"), 10, n, "slow").await),
    )
    .await;
    for seconds in [0, 30, 3600] {
        bed.advance(seconds).await;
        assert!(
            bed.problem_of("bank")
                .await
                .unwrap()
                .contains("got no answer")
        );
        assert_eq!(
            bed.bearer("").get("/readyz").await.body["upstreams"]["bank"],
            "down"
        );
    }
    assert_eq!(agent.read().await.state(), "succeeded");
    assert_eq!(
        (bed.problem_of("bank").await, bed.bank.executions()),
        (None, 3)
    );
}
