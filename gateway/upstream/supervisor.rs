//! Keeps an upstream connected: starts it, watches it, and starts it again.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::link::{Link, Listing};
use super::process::Process;
use super::{Status, Upstream};

/// Long enough for a server that is fetched on first start. Readiness does not wait this long.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
/// Listing again notices a changed tool, and a dead server, that no call has met yet.
const RELIST_EVERY: Duration = Duration::from_secs(30);
const MIN_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(10);

/// Whoever needs to know an upstream's tools before calls reach them.
pub trait Watcher: Send + Sync {
    fn listed(&self, upstream: &Arc<Upstream>, listing: Listing) -> impl Future<Output = anyhow::Result<()>> + Send;
}

impl Upstream {
    /// Runs until `stop`, and leaves no process behind.
    pub async fn supervise(self: Arc<Self>, watcher: Arc<impl Watcher>, stop: CancellationToken) {
        let mut backoff = MIN_BACKOFF;
        while !stop.is_cancelled() {
            let started = Instant::now();
            let mut process = None;
            self.status.send_replace(Status::Connecting);
            let cause = stop.run_until_cancelled(self.connect_and_watch(&*watcher, &mut process)).await;
            let was = self.status.send_replace(Status::Connecting);
            let mut cause = cause.map_or("the gateway is stopping".to_owned(), |error| error.to_string());
            if let Some(process) = process {
                if let Status::Up(link) = &was {
                    link.close();
                }
                cause = format!("{cause}; {}", process.stop().await);
            }
            if started.elapsed() > MAX_BACKOFF {
                backoff = MIN_BACKOFF;
            }
            let cause = self.settings.redactor.text(&cause);
            if !stop.is_cancelled() {
                tracing::warn!(upstream = self.settings.name, "unavailable: {cause:?}");
            }
            *self.last_failure.lock() = Some(cause);
            // A connection that worked is replaced at once, and callers wait for it.
            if !matches!(was, Status::Up(_)) || started.elapsed() < MIN_BACKOFF {
                self.status.send_replace(Status::Down);
                self.tried.cancel();
                let mut status = self.status.subscribe();
                tokio::select! {
                    () = sleep(backoff) => {}
                    _ = status.wait_for(|status| matches!(status, Status::Connecting)) => {}
                    () = stop.cancelled() => {}
                }
                backoff = (backoff * 2).min(MAX_BACKOFF);
            }
        }
        self.status.send_replace(Status::Down);
    }

    /// Returns only when the connection has failed, with the cause.
    async fn connect_and_watch(
        self: &Arc<Self>,
        watcher: &impl Watcher,
        process: &mut Option<Process>,
    ) -> anyhow::Error {
        let link = match timeout(CONNECT_TIMEOUT, Link::open(&self.settings, process)).await {
            Ok(Ok(link)) => Arc::new(link),
            Ok(Err(error)) => return error,
            Err(_) => return anyhow!("no MCP handshake within {CONNECT_TIMEOUT:?}"),
        };
        let exited = async {
            match process {
                Some(process) => process.exited().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            error = self.keep_listing(&link, watcher) => error,
            () = link.broken.cancelled() => anyhow!("the connection was lost"),
            () = exited => {
                // Its last answers may still be in the pipe.
                sleep(Duration::from_millis(50)).await;
                anyhow!("the connection was lost")
            }
        }
    }

    async fn keep_listing(self: &Arc<Self>, link: &Arc<Link>, watcher: &impl Watcher) -> anyhow::Error {
        let mut known = None;
        loop {
            // A server that handles one request at a time may be busy with a slow payment.
            let listing = match timeout(CONNECT_TIMEOUT + self.settings.timeout, link.list()).await {
                Ok(Ok(listing)) => listing,
                Ok(Err(error)) => return error,
                Err(_) => return anyhow!("it does not answer tools/list"),
            };
            if known.as_ref() != Some(&listing)
                && let Err(error) = watcher.listed(self, listing.clone()).await
            {
                return error;
            }
            if known.replace(listing).is_none() {
                tracing::info!(upstream = self.settings.name, "connected");
                self.breaker.lock().reset();
                self.status.send_replace(Status::Up(link.clone()));
                self.tried.cancel();
            }
            let _ = timeout(RELIST_EVERY, link.list_changed()).await;
        }
    }
}
