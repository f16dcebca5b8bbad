//! Keeps a login's access token fresh, on any number of nodes.
//!
//! Many issuers replace the refresh token at each use, and end the whole grant if an old one comes
//! again. So a node first takes a lease on the stored login, and stores the new tokens as it gives
//! the lease back. Other nodes wait, and then read those. The work runs in a task of its own: a
//! caller that gave up halfway would lose the only valid refresh token.
//!
//! Nothing here sends a request to the upstream. A call that was refused for its token stays
//! refused, and only later calls get the new one.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::{Instant, sleep, timeout};

use super::tokens::{TOKEN_TIMEOUT, Tokens};
use super::{LoginSettings, StoredLogin};
use crate::base::clock::{Clock, after};
use crate::base::proxy::Proxy;
use crate::ledger::{StoreError, Stored};
use crate::store::Store;
use crate::store::encryption::StoreKey;
use crate::upstream::connection::Upstream;
use crate::upstream::connection::credentials::NoToken;

/// Well over `TOKEN_TIMEOUT`, so that it ends only for a node that has died.
const LEASE: Duration = Duration::from_secs(60);
/// How long a request waits for a renewal. It is within a payment's wait for a connection.
const RENEWAL_WAIT: Duration = Duration::from_secs(8);
const POLL_EVERY: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub struct Login {
    upstream: String,
    settings: LoginSettings,
    proxy: Proxy,
    store: Store,
    key: Arc<StoreKey>,
    clock: Clock,
    current: Mutex<Option<Current>>,
    /// Held for the whole of this node's renewal.
    renewing: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
struct Current {
    stored: StoredLogin,
    tokens: Tokens,
    /// The upstream answered 401 to the access token.
    is_refused: bool,
    /// Why the last renewal failed, and when to try the next.
    failure: Option<(String, Timestamp)>,
}

enum Lease {
    TakenUntil(Timestamp),
    HeldElsewhere,
    /// Another node has renewed it.
    Outdated(StoredLogin),
    /// Someone logged in again, or out.
    Replaced,
}

impl Current {
    fn is_due(&self, now: Timestamp) -> bool {
        let is_backing_off = self
            .failure
            .as_ref()
            .is_some_and(|(_, retry_at)| now < *retry_at);
        self.tokens.can_be_refreshed()
            && (self.is_refused || now >= self.tokens.renew_at)
            && !is_backing_off
    }
}

impl Login {
    pub(super) fn new(
        upstream: &Upstream,
        settings: LoginSettings,
        store: Store,
        key: Arc<StoreKey>,
    ) -> Self {
        Self {
            upstream: upstream.settings.name.clone(),
            settings,
            proxy: upstream.settings.proxy.clone(),
            store,
            key,
            clock: upstream.clock.clone(),
            current: Mutex::default(),
            renewing: tokio::sync::Mutex::default(),
        }
    }

    /// Takes what the store has, unless this node already has later tokens of the same login.
    /// Returns whether it is another login than before.
    pub(super) fn adopt(&self, stored: Option<&StoredLogin>) -> bool {
        let stored = stored.filter(|stored| stored.binding == self.settings.binding);
        let mut current = self.current.lock();
        let known = current
            .as_ref()
            .map(|current| (current.stored.login_id, current.stored.version));
        if let (Some((id, version)), Some(stored)) = (known, stored)
            && id == stored.login_id
            && version >= stored.version
        {
            return false;
        }
        *current = stored.and_then(|stored| {
            Some(Current {
                tokens: self.key.decrypt_json(&stored.tokens)?,
                stored: stored.clone(),
                is_refused: false,
                failure: None,
            })
        });
        current.as_ref().map(|current| current.stored.login_id) != known.map(|(id, _)| id)
    }

    /// Takes renewed tokens, unless their login has been replaced in the meantime.
    fn adopt_renewed(&self, renewed: StoredLogin, tokens: Tokens) {
        let mut current = self.current.lock();
        let precedes = |current: &Current| {
            current.stored.login_id == renewed.login_id && current.stored.version < renewed.version
        };
        if current.as_ref().is_some_and(precedes) {
            *current = Some(Current {
                stored: renewed,
                tokens,
                is_refused: false,
                failure: None,
            });
        }
    }

    pub fn mark_refused(&self, token: &SecretString) {
        if let Some(current) = &mut *self.current.lock() {
            current.is_refused |=
                current.tokens.access_token().expose_secret() == token.expose_secret();
        }
    }

    /// While renewals fail, the old token serves for as long as it lasts.
    pub async fn token(self: &Arc<Self>) -> Result<Option<SecretString>, NoToken> {
        if self.due().is_some() {
            // A failure is kept in `current`.
            let _ = timeout(RENEWAL_WAIT, tokio::spawn(self.clone().renew())).await;
        }
        let current = self.current.lock();
        let Some(Current {
            tokens, failure, ..
        }) = &*current
        else {
            return Ok(None);
        };
        if tokens
            .usable_until
            .is_none_or(|until| self.clock.now() < until)
        {
            return Ok(Some(tokens.access_token()));
        }
        let advice = format!("run `lango upstreams login {}`", self.upstream);
        Err(NoToken(match failure {
            _ if !tokens.can_be_refreshed() => format!("its login has ended; {advice}"),
            Some((cause, _)) => {
                format!("its login cannot be renewed: {cause}; if that lasts, {advice}")
            }
            None => "its login is still being renewed".to_owned(),
        }))
    }

    /// Waits for a renewal in progress, so that a node does not stop with tokens that only it has.
    pub async fn finish_renewal(&self) {
        let _ = timeout(TOKEN_TIMEOUT + RENEWAL_WAIT, self.renewing.lock()).await;
    }

    fn due(&self) -> Option<Current> {
        let current = self.current.lock();
        current
            .as_ref()
            .filter(|current| current.is_due(self.clock.now()))
            .cloned()
    }

    async fn renew(self: Arc<Self>) {
        let Ok(_renewing) = timeout(RENEWAL_WAIT, self.renewing.lock()).await else {
            return;
        };
        let Some(due) = self.due() else {
            return;
        };
        let Err(error) = self.refresh_or_wait(&due).await else {
            return;
        };
        tracing::warn!(
            upstream = self.upstream,
            "failed to renew the login: {error}"
        );
        if let Some(current) = &mut *self.current.lock()
            && current.stored.login_id == due.stored.login_id
        {
            current.failure = Some((error.to_string(), after(self.clock.now(), RETRY_AFTER)));
        }
    }

    async fn refresh_or_wait(&self, due: &Current) -> anyhow::Result<()> {
        let gives_up_at = Instant::now() + RENEWAL_WAIT;
        loop {
            match self
                .take_lease(&due.stored)
                .await
                .ok()
                .context("the store does not answer")?
            {
                Lease::TakenUntil(until) => return self.refresh(due, until).await,
                Lease::Outdated(renewed) => {
                    let tokens = self
                        .key
                        .decrypt_json(&renewed.tokens)
                        .context("the store's key has changed")?;
                    self.adopt_renewed(renewed, tokens);
                    return Ok(());
                }
                Lease::Replaced => bail!("it has been replaced"),
                Lease::HeldElsewhere => {
                    ensure!(
                        Instant::now() < gives_up_at,
                        "another node has not finished renewing it"
                    );
                    sleep(POLL_EVERY).await;
                }
            }
        }
    }

    async fn take_lease(&self, known: &StoredLogin) -> Stored<Lease> {
        let (known, clock) = (known.clone(), self.clock.clone());
        let lease = self.store.transact(move |tx| {
            let now = clock.now();
            let stored = tx.get::<StoredLogin>(&known.upstream, now)?;
            let Some(mut stored) = stored.filter(|stored| stored.login_id == known.login_id) else {
                return Ok(Lease::Replaced);
            };
            if stored.version > known.version {
                return Ok(Lease::Outdated(stored));
            }
            if stored.leased_until.is_some_and(|until| now < until) {
                return Ok(Lease::HeldElsewhere);
            }
            let until = after(now, LEASE);
            stored.leased_until = Some(until);
            tx.put(&stored).map(|()| Lease::TakenUntil(until))
        });
        lease.await
    }

    async fn refresh(&self, due: &Current, leased_until: Timestamp) -> anyhow::Result<()> {
        let now = self.clock.now();
        ensure!(
            after(now, TOKEN_TIMEOUT) < leased_until,
            "this node was delayed past its lease"
        );
        let refreshed = due.tokens.refreshed(&self.settings, &self.proxy, now).await;
        let mut next = StoredLogin {
            leased_until: None,
            ..due.stored.clone()
        };
        if let Ok(tokens) = &refreshed {
            if !tokens.can_be_refreshed() {
                let name = &self.upstream;
                tracing::error!(
                    upstream = name,
                    "the issuer has ended the login; run `lango upstreams login {name}`"
                );
            }
            next.version += 1;
            next.tokens = self.key.encrypt_json(tokens);
            self.adopt_renewed(next.clone(), tokens.clone());
        }
        // The issuer will not give these tokens again, so only the store's closing ends this.
        while !matches!(
            self.release_lease(next.clone(), leased_until).await,
            Ok(()) | Err(StoreError::Closed)
        ) {
            sleep(Duration::from_secs(1)).await;
        }
        refreshed.map(drop)
    }

    /// Stores `next`, unless the login has moved on.
    async fn release_lease(&self, next: StoredLogin, leased_until: Timestamp) -> Stored<()> {
        let now = self.clock.now();
        let released =
            self.store.transact(
                move |tx| match tx.get::<StoredLogin>(&next.upstream, now)? {
                    Some(stored) if stored.login_id != next.login_id => Ok(()),
                    Some(stored)
                        if stored.version < next.version
                            || stored.leased_until == Some(leased_until) =>
                    {
                        tx.put(&next)
                    }
                    _ => Ok(()),
                },
            );
        released.await
    }
}
