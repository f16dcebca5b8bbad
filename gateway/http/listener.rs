//! Accepts connections, with or without TLS, and drains them at shutdown.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::config::Config;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Also how long a connection may sit idle between requests.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_HEADER_BYTES: usize = 64 * 1024;
/// After this, shutdown stops waiting for callers. Their calls are still finished and recorded.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(60);

/// `None` when the configuration has no `[tls]`.
pub fn tls(config: &Config) -> anyhow::Result<Option<TlsAcceptor>> {
    let Some(tls) = &config.file.tls else { return Ok(None) };
    let (certificate, key) = (&config.path(&tls.certificate), &config.path(&tls.key));
    let unreadable = || format!("{} is not a PEM certificate", certificate.display());
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = chain.with_context(unreadable)?;
    ensure!(!chain.is_empty(), unreadable());
    let key =
        PrivateKeyDer::from_pem_file(key).with_context(|| format!("{} is not a PEM private key", key.display()))?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let config = builder.with_no_client_auth().with_single_cert(chain, key);
    Ok(Some(Arc::new(config.context("the TLS key and certificate cannot be used together")?).into()))
}

/// Serves until `stop`, then until the requests in progress are answered.
pub async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, router: Router, stop: CancellationToken) {
    let shutdown = GracefulShutdown::new();
    // Builds the routes now rather than for each request.
    let router = router.with_state(());
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let Ok((stream, _)) = accepted.inspect_err(|error| tracing::warn!("cannot accept a connection: {error}"))
        else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        // Only latency depends on this.
        let _ = stream.set_nodelay(true);
        let (tls, router, watcher) = (tls.clone(), router.clone(), shutdown.watcher());
        tokio::spawn(async move {
            let Some(tls) = tls else { return converse(stream, router, watcher).await };
            if let Ok(Ok(stream)) = tokio::time::timeout(HANDSHAKE_TIMEOUT, Box::pin(tls.accept(stream))).await {
                Box::pin(converse(stream, router, watcher)).await;
            }
        });
    }
    drop(listener);
    let _ = tokio::time::timeout(DRAIN_TIMEOUT, shutdown.shutdown()).await;
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, router: Router, watcher: Watcher) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    if let Err(error) = watcher.watch(connection).await {
        tracing::debug!("a connection ended badly: {error}");
    }
}
