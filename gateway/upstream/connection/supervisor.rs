//! Keeps an upstream connected: starts it, watches it, and starts it again.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::observed_transport::ConnectionEvents;
use super::process::Process;
use super::session::Session;
use super::{CONNECTION_WAIT, Inventory, Status, Upstream};

/// How long a listing may take, beyond the upstream's own timeout.
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
/// Polling detects a changed tool or a dead server before a call does.
const RELIST_EVERY: Duration = Duration::from_secs(30);
/// Rate-limits listing, for an upstream that announces changes continuously.
const RELIST_AT_MOST_EVERY: Duration = Duration::from_millis(100);
const MIN_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
const QUARANTINED: &str = "quarantined: it answered one request twice, so it may also pay twice";

/// Receives an upstream's lifecycle events. The supervisor awaits each one before calls can reach
/// the upstream.
pub trait Watcher: Send + Sync {
    fn listed(
        &self,
        upstream: &Arc<Upstream>,
        inventory: Inventory,
    ) -> impl Future<Output = anyhow::Result<()>> + Send;

    /// The upstream answered one request twice. If it was taking calls, a new connection might not
    /// show the fault again.
    fn answered_twice(
        &self,
        upstream: &Upstream,
        was_taking_calls: bool,
    ) -> impl Future<Output = ()> + Send;
}

impl Upstream {
    /// Runs until `stop`, and leaves no process behind.
    pub async fn supervise(self: Arc<Self>, watcher: Arc<impl Watcher>, stop: CancellationToken) {
        let mut backoff = MIN_BACKOFF;
        while !stop.is_cancelled() {
            let started = Instant::now();
            let events = ConnectionEvents::new(&self);
            let mut process = None;
            self.status.send_replace(Status::Connecting);
            let cause = stop
                .run_until_cancelled(self.connect_and_watch(&*watcher, &events, &mut process))
                .await;
            let session = match self.status.send_replace(Status::Connecting) {
                Status::Up(session) => Some(session),
                Status::Connecting | Status::Down => None,
            };
            let was_up = session.is_some();
            let is_quarantined = events.answered_twice.is_cancelled();
            self.was_unreachable.fetch_or(!was_up, Ordering::Relaxed);
            if is_quarantined {
                watcher.answered_twice(&self, was_up).await;
            }
            let cause = self
                .shut_down(cause, is_quarantined, session, process)
                .await;
            if !stop.is_cancelled() {
                tracing::warn!(upstream = self.settings.name, "unavailable: {cause:?}");
            }
            *self.last_failure.lock() = Some(cause);

            if started.elapsed() > MAX_BACKOFF {
                backoff = MIN_BACKOFF;
            }
            // A connection that worked is replaced at once, and callers wait for it.
            if !was_up || is_quarantined || started.elapsed() < MIN_BACKOFF {
                stop.run_until_cancelled(self.wait_before_reconnect(backoff, is_quarantined))
                    .await;
                backoff = (backoff * 2).min(MAX_BACKOFF);
            }
        }
        self.status.send_replace(Status::Down);
        if let Some(login) = self.login() {
            login.finish_renewal().await;
        }
    }

    /// Connects once, only to see what the upstream offers.
    pub async fn inspect(&self) -> anyhow::Result<Inventory> {
        let events = ConnectionEvents::new(self);
        let mut process = None;
        let listed = async {
            Session::open(self, events.clone(), &mut process)
                .await?
                .list()
                .await
        }
        .await;
        let is_quarantined = events.answered_twice.is_cancelled();
        let (inventory, failure) = match listed {
            Ok(inventory) => (Some(inventory), None),
            Err(error) => (None, Some(error)),
        };
        let cause = self.shut_down(failure, is_quarantined, None, process).await;
        inventory
            .filter(|_| !is_quarantined)
            .ok_or_else(|| anyhow!(cause))
    }

    /// Returns only when the connection has failed, with the cause.
    async fn connect_and_watch(
        self: &Arc<Self>,
        watcher: &impl Watcher,
        events: &Arc<ConnectionEvents>,
        process: &mut Option<Process>,
    ) -> anyhow::Error {
        let session = match Session::open(self, events.clone(), process).await {
            Ok(session) => Arc::new(session),
            Err(error) => return error,
        };
        let exited = async {
            match process {
                Some(process) => process.exited().await,
                None => std::future::pending().await,
            }
            // Its last answers may still be in the pipe.
            sleep(Duration::from_millis(50)).await;
        };
        tokio::select! {
            Err(error) = self.keep_listing(&session, watcher) => return error,
            never = session.keep_subscribed(self.watched.subscribe()) => match never {},
            () = events.answered_twice.cancelled() => {}
            () = session.broken.cancelled() => {}
            () = exited => {}
        }
        anyhow!("the connection was lost")
    }

    async fn keep_listing(
        self: &Arc<Self>,
        session: &Arc<Session>,
        watcher: &impl Watcher,
    ) -> anyhow::Result<()> {
        let mut known = None;
        loop {
            let announced = std::mem::take(&mut *session.events.stale_lists.lock());
            // A server that handles one request at a time may be busy with a slow payment.
            let listed = timeout(LIST_TIMEOUT + self.settings.timeout, session.list()).await;
            let mut inventory = listed.map_err(|_| anyhow!("it does not answer tools/list"))??;
            inventory.fault = inventory.fault.map(|fault| self.redactor().text(&fault));
            ensure!(!session.events.answered_twice.is_cancelled(), QUARANTINED);
            if known.as_ref() != Some(&inventory) {
                watcher.listed(self, inventory.clone()).await?;
            }
            // There may be no listener.
            announced
                .into_iter()
                .for_each(|changes| drop(self.changes.send(changes)));
            if known.replace(inventory).is_none() {
                tracing::info!(upstream = self.settings.name, "connected");
                // Recovery from an outage counts as a successful probe. A plain reconnect does not:
                // a server can complete the handshake and still fail every call.
                if self.was_unreachable.swap(false, Ordering::Relaxed) {
                    *self.breakers.lock() = Default::default();
                }
                self.status.send_replace(Status::Up(session.clone()));
                self.tried.cancel();
            }
            sleep(RELIST_AT_MOST_EVERY).await;
            let _ = timeout(RELIST_EVERY, session.events.relist.notified()).await;
        }
    }

    /// Ends the process, if there is one, and says why the connection ended. Calls still waiting
    /// on an HTTP connection keep it until they are answered.
    async fn shut_down(
        &self,
        cause: Option<anyhow::Error>,
        is_quarantined: bool,
        session: Option<Arc<Session>>,
        process: Option<Process>,
    ) -> String {
        let cause = cause.map_or("the gateway is stopping".to_owned(), |error| {
            error.to_string()
        });
        let mut cause = if is_quarantined {
            QUARANTINED.to_owned()
        } else {
            cause
        };
        if let Some(mut process) = process {
            if let Some(session) = session {
                // A server that is still running may be halfway through a payment.
                session.in_flight.close();
                tokio::select! {
                    _ = timeout(self.settings.timeout, session.in_flight.wait()) => {}
                    () = process.exited() => {}
                }
                session.close();
            }
            cause = format!("{cause}; {}", process.stop().await);
        }
        self.redactor().text(&cause)
    }

    /// Waits out the backoff. A caller that needs a connection ends the wait early, except in a
    /// quarantine, which lasts until every call that was already waiting has timed out.
    async fn wait_before_reconnect(&self, backoff: Duration, is_quarantined: bool) {
        self.status.send_replace(Status::Down);
        self.tried.cancel();
        let mut status = self.status.subscribe();
        let until_wanted = async {
            while status
                .wait_for(|status| matches!(status, Status::Connecting))
                .await
                .is_ok()
                && is_quarantined
            {
                self.status.send_replace(Status::Down);
            }
        };
        let delay = if is_quarantined {
            CONNECTION_WAIT + MIN_BACKOFF
        } else {
            backoff
        };
        let _ = timeout(delay, until_wanted).await;
    }
}
