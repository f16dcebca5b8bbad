//! The upstreams of one configuration and their catalog, and the change from one configuration's to
//! the next.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{OwnedMutexGuard, broadcast, watch};

use super::listings::{States, UpstreamState};
use super::{Catalog, Difference, Listings, Offer, Tool, UpstreamReport};
use crate::ledger::{CommandResult, StoreError, Stored};
use crate::model::caller::Identity;
use crate::upstream::connection::{
    ChangeNotification, SharedConnection, Upstream, UpstreamSettings,
};

/// An upstream that hangs delays readiness by no more than this.
const READY_WITHIN: Duration = Duration::from_secs(10);
/// Once one upstream is served, how much longer a list waits for the others to start.
const STRAGGLER_WAIT: Duration = Duration::from_secs(3);

pub struct Registry {
    upstreams: BTreeMap<String, Arc<Upstream>>,
    /// It no longer changes once another registry has taken this one's place.
    catalog: watch::Sender<Arc<Catalog>>,
    listings: Arc<Listings>,
}

/// Puts a prepared [`Registry`] in force. If it is dropped instead, nothing has changed.
pub struct RegistryChange {
    listings: Arc<Listings>,
    /// Locked, so that no listing or pin that `next` was built from can change meanwhile.
    in_force: OwnedMutexGuard<States>,
    next: States,
}

impl RegistryChange {
    /// Starts the new connections, drains those that are no longer wanted, and tells subscribers.
    pub fn apply(mut self) {
        let (listings, tasks) = (&self.listings, &self.listings.supervisors);
        let mut before = std::mem::replace(&mut *self.in_force, self.next);
        for (name, state) in &self.in_force.by_name {
            let old = before.by_name.get(name);
            if old.is_some_and(|old| old.connection.is_same_as(&state.connection)) {
                before.by_name.remove(name);
            } else {
                state.connection.start(listings, tasks);
            }
        }
        for old in before.by_name.into_values() {
            old.connection.drain(tasks);
        }
        let catalog_before = before.catalog.borrow().clone();
        listings.announce(&catalog_before, &self.in_force);
    }
}

impl Registry {
    /// Builds the registry for `settings`, and starts nothing yet. Pinned tools are served from the
    /// first, so that a repeat finds its first call while an upstream is down.
    pub async fn prepare(
        listings: &Arc<Listings>,
        settings: Vec<UpstreamSettings>,
    ) -> Stored<(Arc<Self>, RegistryChange)> {
        let in_force = listings.states.clone().lock_owned().await;
        let make = |settings| {
            Upstream::new(settings, listings.changes.clone(), listings.clock.clone())
                .with_login_from(&listings.store, &listings.store_key)
        };
        let mut next = States::default();
        for settings in settings {
            let name = settings.name.clone();
            let old = in_force.by_name.get(&name);
            let connection = match old.map(|old| &old.connection) {
                Some(connection) if connection.suits(&settings) => connection.clone(),
                replaced => SharedConnection::new(&settings, make, replaced, &listings.stop),
            };
            let state = UpstreamState {
                upstream: connection.upstream(settings),
                connection,
                pinned: None,
                // The last listing stands until a new connection has made its own. So a withheld
                // tool stays withheld, and resources do not vanish meanwhile.
                live: old.and_then(|old| old.live.clone()),
                offer: Offer::default(),
            };
            next.by_name.insert(name, state);
        }
        listings.read_stored(&mut next).await?;
        // This compiles every tool's schema.
        let merging = tokio::task::spawn_blocking(move || {
            (next.by_name.values_mut()).for_each(UpstreamState::update_offer);
            next.merge_offers();
            next
        });
        let next = merging.await.map_err(|_| StoreError::Unfinished)?;
        let registry = Arc::new(Self {
            upstreams: (next.by_name.iter())
                .map(|(name, state)| (name.clone(), state.upstream.clone()))
                .collect(),
            catalog: next.catalog.clone(),
            listings: listings.clone(),
        });
        let change = RegistryChange {
            listings: listings.clone(),
            in_force,
            next,
        };
        Ok((registry, change))
    }

    /// Reads the upstreams' pins and logins from the store.
    pub async fn reload(&self) -> Stored<()> {
        self.listings.follow_store().await
    }

    /// Makes the gateway ready. It runs once, so no reload takes a node out of its load balancer.
    pub async fn watch_start_up(self: Arc<Self>) {
        let tried = join_all(self.upstreams.values().map(|upstream| upstream.tried()));
        let settle = async {
            let mut catalog = self.catalog.subscribe();
            let _ = catalog
                .wait_for(|catalog| catalog.resource_catalog.has_any_listing())
                .await;
            tokio::time::sleep(STRAGGLER_WAIT).await;
            self.listings.settled.cancel();
            std::future::pending().await
        };
        tokio::select! {
            _ = tokio::time::timeout(READY_WITHIN, tried) => {}
            () = settle => {}
        }
        self.listings.ready.cancel();
    }

    /// Waits at start-up until lists can be served: every upstream has been tried, `STRAGGLER_WAIT`
    /// has passed since the first listing, or `READY_WITHIN` has passed.
    pub async fn settled(&self) {
        self.listings.settled.cancelled().await;
    }

    pub fn changes(&self) -> broadcast::Receiver<ChangeNotification> {
        self.listings.changes.subscribe()
    }

    /// The names of the upstreams that currently have a problem, and whose lists may be incomplete.
    pub async fn unlisted(&self) -> Vec<String> {
        self.report()
            .await
            .into_iter()
            .filter(|report| report.problem.is_some())
            .map(|report| report.name)
            .collect()
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.borrow().clone()
    }

    pub fn upstreams(&self) -> &BTreeMap<String, Arc<Upstream>> {
        &self.upstreams
    }

    /// Whether every upstream has been tried once.
    pub fn is_ready(&self) -> bool {
        self.listings.ready.is_cancelled()
    }

    pub async fn ready(&self) {
        self.listings.ready.cancelled().await;
    }

    /// The tool of this name. While upstreams are starting, waits for it to appear.
    pub async fn tool(&self, name: &str) -> Result<Arc<Tool>, crate::model::reason::Reason> {
        if !self.is_ready() {
            let mut catalog = self.catalog.subscribe();
            // With an empty prefix, an upstream that connects later may still offer the same name.
            let candidates = self
                .upstreams
                .values()
                .filter(|upstream| name.starts_with(&upstream.settings.prefix));
            let candidate_count = candidates.clone().count();
            let tried = async {
                if catalog.borrow_and_update().named(name).is_err() || candidate_count > 1 {
                    join_all(candidates.map(|upstream| upstream.tried())).await;
                }
            };
            // Wait the full start-up time for a single candidate. Among several, one that hangs
            // must not delay the rest.
            let limit = if candidate_count > 1 {
                &self.listings.settled
            } else {
                &self.listings.ready
            };
            limit.run_until_cancelled(tried).await;
        }
        self.catalog.borrow().named(name).cloned()
    }

    /// Of the upstreams in force.
    pub async fn report(&self) -> Vec<UpstreamReport> {
        self.listings.report().await
    }

    /// Pins what the upstream now lists, if it still differs as `reviewed` says.
    pub async fn accept(
        &self,
        name: &str,
        reviewed: &str,
        person: &Identity,
    ) -> CommandResult<Vec<Difference>> {
        self.listings.accept(name, reviewed, person).await
    }
}
