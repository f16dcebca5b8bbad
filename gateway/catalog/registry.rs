//! Owns the upstreams, and keeps the catalog in step with their pins and live listings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::pins::{self, Difference};
use super::{Catalog, Offer, Tool, Withheld};
use crate::auth::Identity;
use crate::clock::Clock;
use crate::digest::digest;
use crate::ledger::{Ruling, Stored};
use crate::reason::{Code, quoted};
use crate::store::Store;
use crate::upstream::{Listing, Upstream, UpstreamSettings, Watcher};

/// An upstream that hangs delays readiness by no more than this.
const READY_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UpstreamReport {
    pub name: String,
    pub problem: Option<String>,
    pub tools_served: usize,
    pub withheld: Vec<Withheld>,
    pub differences: Vec<Difference>,
    /// Names exactly these differences, so that accepting cannot take in a later one unseen.
    pub digest: String,
}

#[derive(Default)]
struct Seen {
    pinned: Option<Listing>,
    live: Option<Listing>,
    offer: Offer,
}

impl Seen {
    fn differences(&self, upstream: &str) -> Vec<Difference> {
        match (&self.pinned, &self.live) {
            (Some(pinned), Some(live)) => pins::differences(upstream, pinned, live),
            _ => Vec::new(),
        }
    }
}

pub struct Registry {
    upstreams: BTreeMap<String, Arc<Upstream>>,
    seen: Mutex<BTreeMap<String, Seen>>,
    catalog: watch::Sender<Arc<Catalog>>,
    store: Store,
    clock: Clock,
    ready: CancellationToken,
    stop: CancellationToken,
    supervisors: TaskTracker,
}

impl Registry {
    /// Pinned tools are served at once, so that a repeat finds its first call while an upstream is down.
    pub async fn start(settings: Vec<UpstreamSettings>, store: Store, clock: Clock) -> Stored<Arc<Self>> {
        let upstreams = settings.into_iter().map(|it| (it.name.clone(), Arc::new(Upstream::new(it, clock.clone()))));
        let registry = Arc::new(Self {
            upstreams: upstreams.collect(),
            seen: Mutex::default(),
            catalog: watch::Sender::default(),
            store,
            clock,
            ready: CancellationToken::new(),
            stop: CancellationToken::new(),
            supervisors: TaskTracker::new(),
        });
        for (name, upstream) in &registry.upstreams {
            let key = name.clone();
            let pinned = registry.store.transact(move |tx| pins::load(tx, &key)).await?;
            let mut seen = registry.seen.lock().await;
            seen.insert(name.clone(), Seen { pinned, ..Seen::default() });
            registry.publish(&mut seen, upstream);
        }
        for upstream in registry.upstreams.values() {
            registry.supervisors.spawn(upstream.clone().supervise(registry.clone(), registry.stop.clone()));
        }
        let waiting = registry.clone();
        tokio::spawn(async move {
            let tried = join_all(waiting.upstreams.values().map(|upstream| upstream.tried()));
            let _ = tokio::time::timeout(READY_WITHIN, tried).await;
            waiting.ready.cancel();
        });
        Ok(registry)
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.borrow().clone()
    }

    pub fn upstreams(&self) -> &BTreeMap<String, Arc<Upstream>> {
        &self.upstreams
    }

    /// Whether every upstream has been tried once.
    pub fn is_ready(&self) -> bool {
        self.ready.is_cancelled()
    }

    pub async fn ready(&self) {
        self.ready.cancelled().await;
    }

    /// The tool of this name. While upstreams are starting, waits for it to appear.
    pub async fn tool(&self, name: &str) -> Result<Arc<Tool>, crate::reason::Reason> {
        if !self.is_ready() {
            let mut catalog = self.catalog.subscribe();
            // With an empty prefix, a slower upstream may yet turn out to want the same name.
            let rivals = self.upstreams.values().filter(|upstream| name.starts_with(&upstream.settings.prefix));
            let settled = async {
                if catalog.borrow_and_update().named(name).is_err() || rivals.clone().count() > 1 {
                    join_all(rivals.map(|upstream| upstream.tried())).await;
                }
            };
            self.ready.run_until_cancelled(settled).await;
        }
        self.catalog.borrow().named(name).cloned()
    }

    pub async fn report(&self) -> Vec<UpstreamReport> {
        let (seen, catalog) = (self.seen.lock().await, self.catalog());
        let report = |(name, upstream): (&String, &Arc<Upstream>)| {
            let differences = seen.get(name).map(|seen| seen.differences(name)).unwrap_or_default();
            UpstreamReport {
                name: name.clone(),
                problem: upstream.problem(),
                tools_served: catalog.tools().filter(|tool| tool.for_policy.upstream == *name).count(),
                withheld: catalog.withheld().iter().filter(|tool| tool.upstream == *name).cloned().collect(),
                digest: differences_digest(&differences),
                differences,
            }
        };
        self.upstreams.iter().map(report).collect()
    }

    /// Pins what the upstream now lists, if it still differs as `reviewed` says.
    pub async fn accept(&self, name: &str, reviewed: &str, person: &Identity) -> Ruling<Vec<Difference>> {
        let mut all = self.seen.lock().await;
        let (Some(upstream), Some(seen)) = (self.upstreams.get(name), all.get_mut(name)) else {
            return Ok(Err(Code::NotFound.because(format!("There is no upstream {}.", quoted(name)))));
        };
        let differences = seen.differences(name);
        let Some(live) = seen.live.clone().filter(|_| !differences.is_empty()) else { return Ok(Ok(differences)) };
        if differences_digest(&differences) != reviewed {
            return Ok(Err(
                Code::WrongState.because("The tools changed again since that review. Look at the diff anew.")
            ));
        }
        seen.pinned = Some(self.pin(name, live, Some(person.clone())).await?);
        self.publish(&mut all, upstream);
        Ok(Ok(differences))
    }

    /// Disconnects every upstream and waits for its process to end.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.supervisors.close();
        self.supervisors.wait().await;
    }

    async fn pin(&self, upstream: &str, listing: Listing, by: Option<Identity>) -> Stored<Listing> {
        let (upstream, now) = (upstream.to_owned(), self.clock.now());
        self.store.transact(move |tx| pins::save(tx, &upstream, &listing, by.as_ref(), now).map(|()| listing)).await
    }

    fn publish(&self, all: &mut BTreeMap<String, Seen>, upstream: &Arc<Upstream>) {
        if let Some(seen) = all.get_mut(&upstream.settings.name) {
            seen.offer = offer(upstream, seen);
        }
        let catalog = Arc::new(Catalog::merge(all.values().map(|seen| &seen.offer)));
        let before = self.catalog.send_replace(catalog.clone());
        for Withheld { upstream, tool, reason, .. } in
            catalog.withheld.iter().filter(|it| !before.withheld.contains(it))
        {
            tracing::warn!(upstream, "the tool {} is withheld: {}", quoted(tool), reason.escape_debug());
        }
    }
}

impl Watcher for Registry {
    async fn listed(&self, upstream: &Arc<Upstream>, listing: Listing) -> anyhow::Result<()> {
        let name = &upstream.settings.name;
        let mut all = self.seen.lock().await;
        let seen = all.entry(name.clone()).or_default();
        if seen.pinned.is_none() && !listing.is_empty() {
            seen.pinned = Some(self.pin(name, listing.clone(), None).await?);
        }
        seen.live = Some(listing);
        self.publish(&mut all, upstream);
        Ok(())
    }
}

fn differences_digest(differences: &[Difference]) -> String {
    digest([serde_json::json!(differences).to_string()])[..12].to_owned()
}

fn offer(upstream: &Arc<Upstream>, seen: &Seen) -> Offer {
    let settings = &upstream.settings;
    let mut offer = Offer::default();
    let mut withhold = |tool: &str, reason: String| {
        let name = format!("{}{tool}", settings.prefix);
        offer.withheld.push(Withheld { upstream: settings.name.clone(), tool: tool.to_owned(), name, reason });
    };
    let differences = seen.differences(&settings.name);
    differences.iter().for_each(|difference| withhold(&difference.tool, difference.change.reason().to_owned()));
    for (name, pinned) in seen.pinned.iter().flatten() {
        if !differences.iter().any(|difference| difference.tool == *name) {
            match Tool::new(upstream, pinned) {
                Ok(tool) => offer.tools.push(Arc::new(tool)),
                Err(reason) => withhold(name, reason),
            }
        }
    }
    offer
}
