//! Accepts connections, with or without TLS, and drains them at shutdown.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use http::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use super::connections::{Activity, Connections};
use crate::base::tls::read_identity;
use crate::server::config::Config;

pub type HttpService = BoxCloneSyncService<Request<Body>, Response, Infallible>;

const MAX_HEADER_BYTES: usize = 32 * 1024;
/// How long shutdown waits for open connections. Calls that outlast this are still completed and
/// recorded.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(60);

/// `None` when the configuration has no `[tls]`.
pub fn tls(config: &Config) -> anyhow::Result<Option<TlsAcceptor>> {
    let Some(tls) = &config.file.tls else {
        return Ok(None);
    };
    let identity = read_identity(&config.path(&tls.certificate), &config.path(&tls.key))
        .map_err(anyhow::Error::msg)?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?;
    let config = builder.with_no_client_auth().with_cert_resolver(identity);
    Ok(Some(Arc::new(config).into()))
}

/// Serves until `stop`, then until the requests in progress are answered. `tls` is asked for each
/// connection, since a reload can renew the certificate.
pub async fn serve(
    listener: TcpListener,
    tls: impl Fn() -> Option<TlsAcceptor>,
    router: HttpService,
    stop: CancellationToken,
) {
    let shutdown = GracefulShutdown::new();
    let connections = Connections::new();
    let mut count = 0;
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let Ok((stream, _)) =
            accepted.inspect_err(|error| tracing::warn!("cannot accept a connection: {error}"))
        else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        count += 1;
        let Some(slot) = connections.admit(count).await else {
            continue;
        };
        let tls = tls();
        let router = router.clone();
        let watcher = shutdown.watcher();
        let stop = stop.clone();
        tokio::spawn(async move {
            let serving = async {
                // Allocate buffers only after the first byte, so that a silent connection costs
                // little more than its socket.
                if let Some(Ok(1)) = stop.run_until_cancelled(stream.peek(&mut [0])).await {
                    Box::pin(handshake(
                        stream,
                        tls,
                        router,
                        watcher,
                        slot.activity.clone(),
                    ))
                    .await;
                }
            };
            tokio::select! {
                biased;
                () = serving => {}
                () = slot.activity.should_close() => {}
            }
            drop(slot);
        });
    }
    drop(listener);
    if tokio::time::timeout(DRAIN_TIMEOUT, shutdown.shutdown())
        .await
        .is_err()
    {
        tracing::warn!(timeout = ?DRAIN_TIMEOUT, "stopped waiting for open connections to close");
    }
}

async fn handshake(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    router: HttpService,
    watcher: Watcher,
    activity: Arc<Activity>,
) {
    // A failure here affects only latency.
    let _ = stream.set_nodelay(true);
    let Some(tls) = tls else {
        return serve_http(stream, router, watcher, activity).await;
    };
    if let Ok(stream) = Box::pin(tls.accept(stream)).await {
        Box::pin(serve_http(stream, router, watcher, activity)).await;
    }
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    router: HttpService,
    watcher: Watcher,
    activity: Arc<Activity>,
) {
    let service = router.map_request(move |mut request: Request<Incoming>| {
        activity.touch();
        request.extensions_mut().insert(activity.clone());
        request.map(Body::new)
    });
    let connection = http1::Builder::new()
        // `Activity` enforces the timeouts instead, and also covers a client that never reads its
        // response.
        .header_read_timeout(None)
        .max_buf_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service));
    if let Err(error) = watcher.watch(connection).await {
        tracing::debug!(%error, "connection error");
    }
}
