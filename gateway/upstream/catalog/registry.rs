//! Owns the upstreams, and keeps the catalog in step with their pins and live listings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, broadcast, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::pins::{self, Difference};
use super::{Catalog, Change, Offer, Tool, UpstreamListing, Withheld};
use crate::base::clock::Clock;
use crate::base::digest::digest;
use crate::base::text::quoted;
use crate::ledger::{CommandResult, CommitToken, Ledger, Stored};
use crate::model::caller::Identity;
use crate::model::reason::Code;
use crate::store::Store;
use crate::store::encryption::StoreKey;
use crate::upstream::connection::{
    AgentWatcher, ChangeNotification, Inventory, Listing, Upstream, UpstreamSettings, Watcher,
};

/// An upstream that hangs delays readiness by no more than this.
const READY_WITHIN: Duration = Duration::from_secs(10);
/// Once one upstream is served, how much longer a list waits for the others to start.
const STRAGGLER_WAIT: Duration = Duration::from_secs(3);
/// How soon pins and logins from another node take effect on this one.
const FOLLOW_PINS_EVERY: Duration = Duration::from_secs(1);
const CHANGE_QUEUE_CAPACITY: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct UpstreamReport {
    pub name: String,
    pub problem: Option<String>,
    pub tools_served: usize,
    pub withheld: Vec<Withheld>,
    pub differences: Vec<Difference>,
    /// Identifies these differences, so that `accept` cannot pin a later, unreviewed change.
    pub digest: String,
}

#[derive(Default)]
struct UpstreamState {
    pinned: Option<Listing>,
    live: Option<Inventory>,
    offer: Offer,
}

impl UpstreamState {
    fn differences(&self, upstream: &str) -> Vec<Difference> {
        match (&self.pinned, &self.live) {
            (Some(pinned), Some(live)) => pins::differences(upstream, pinned, &live.tools),
            _ => Vec::new(),
        }
    }
}

pub struct Registry {
    upstreams: BTreeMap<String, Arc<Upstream>>,
    states: Mutex<BTreeMap<String, UpstreamState>>,
    catalog: watch::Sender<Arc<Catalog>>,
    changes: broadcast::Sender<ChangeNotification>,
    store: Store,
    ledger: Arc<Ledger>,
    clock: Clock,
    ready: CancellationToken,
    settled: CancellationToken,
    stop: CancellationToken,
    supervisors: TaskTracker,
}

impl Registry {
    /// Pinned tools are served at once, so that a repeat finds its first call while an upstream is
    /// down.
    pub async fn start(
        settings: Vec<UpstreamSettings>,
        store: Store,
        store_key: &Arc<StoreKey>,
        ledger: Arc<Ledger>,
        clock: Clock,
    ) -> Stored<Arc<Self>> {
        let changes = broadcast::Sender::new(CHANGE_QUEUE_CAPACITY);
        let ready = CancellationToken::new();
        let upstreams = settings.into_iter().map(|settings| {
            (
                settings.name.clone(),
                Arc::new(
                    Upstream::new(settings, changes.clone(), clock.clone())
                        .with_login_from(&store, store_key),
                ),
            )
        });
        let registry = Arc::new(Self {
            upstreams: upstreams.collect(),
            states: Mutex::default(),
            catalog: watch::Sender::default(),
            changes,
            store,
            ledger,
            clock,
            settled: ready.child_token(),
            ready,
            stop: CancellationToken::new(),
            supervisors: TaskTracker::new(),
        });
        registry.reload().await?;
        if registry.store.is_shared() {
            registry.supervisors.spawn(
                registry
                    .stop
                    .clone()
                    .run_until_cancelled_owned(registry.clone().follow_pins()),
            );
        }
        for upstream in registry.upstreams.values() {
            registry.supervisors.spawn(
                upstream
                    .clone()
                    .supervise(registry.clone(), registry.stop.clone()),
            );
            for own in upstream.agent_connections().cloned() {
                let watcher = Arc::new(AgentWatcher(registry.clone()));
                (registry.supervisors).spawn(own.supervise(watcher, registry.stop.clone()));
            }
        }
        tokio::spawn(registry.clone().watch_start_up());
        Ok(registry)
    }

    /// Reads the upstreams' pins and logins from the store.
    pub async fn reload(&self) -> Stored<()> {
        let mut all = self.states.lock().await;
        let upstreams: Vec<_> = self.upstreams.values().cloned().collect();
        let now = self.clock.now();
        let stored = self.store.transact(move |tx| {
            let pins = upstreams.iter().map(|upstream| pins::load(tx, upstream));
            Ok((pins.collect::<Stored<Vec<_>>>()?, tx.all(now)?))
        });
        let (stored, logins) = stored.await?;
        for ((name, upstream), pinned) in self.upstreams.iter().zip(stored) {
            upstream.adopt_login(&logins);
            if all.get(name).is_none_or(|state| state.pinned != pinned) {
                all.entry(name.clone()).or_default().pinned = pinned;
                self.publish(&mut all, upstream);
            }
        }
        Ok(())
    }

    async fn follow_pins(self: Arc<Self>) {
        loop {
            tokio::time::sleep(FOLLOW_PINS_EVERY).await;
            // The store logs its own faults.
            let _ = self.reload().await;
        }
    }

    async fn watch_start_up(self: Arc<Self>) {
        let tried = join_all(self.upstreams.values().map(|upstream| upstream.tried()));
        let settle = async {
            let mut catalog = self.catalog.subscribe();
            let _ = catalog
                .wait_for(|catalog| catalog.resource_catalog.has_any_listing())
                .await;
            tokio::time::sleep(STRAGGLER_WAIT).await;
            self.settled.cancel();
            std::future::pending().await
        };
        tokio::select! {
            _ = tokio::time::timeout(READY_WITHIN, tried) => {}
            () = settle => {}
        }
        self.ready.cancel();
    }

    /// Waits at start-up until lists can be served: every upstream has been tried, `STRAGGLER_WAIT`
    /// has passed since the first listing, or `READY_WITHIN` has passed.
    pub async fn settled(&self) {
        self.settled.cancelled().await;
    }

    pub fn changes(&self) -> broadcast::Receiver<ChangeNotification> {
        self.changes.subscribe()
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
        self.ready.is_cancelled()
    }

    pub async fn ready(&self) {
        self.ready.cancelled().await;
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
                &self.settled
            } else {
                &self.ready
            };
            limit.run_until_cancelled(tried).await;
        }
        self.catalog.borrow().named(name).cloned()
    }

    pub async fn report(&self) -> Vec<UpstreamReport> {
        let all = self.states.lock().await;
        let catalog = self.catalog();
        let report = |(name, upstream): (&String, &Arc<Upstream>)| {
            let differences = all
                .get(name)
                .map(|state| state.differences(name))
                .unwrap_or_default();
            UpstreamReport {
                name: name.clone(),
                problem: upstream
                    .problem()
                    .or_else(|| all.get(name)?.live.as_ref()?.fault.clone())
                    .or_else(|| upstream.problem_of_an_agent()),
                tools_served: catalog
                    .tools()
                    .filter(|tool| tool.for_policy.upstream == *name)
                    .count(),
                withheld: catalog
                    .withheld()
                    .iter()
                    .filter(|tool| tool.upstream == *name)
                    .cloned()
                    .collect(),
                digest: differences_digest(&differences),
                differences,
            }
        };
        self.upstreams.iter().map(report).collect()
    }

    /// Pins what the upstream now lists, if it still differs as `reviewed` says.
    pub async fn accept(
        &self,
        name: &str,
        reviewed: &str,
        person: &Identity,
    ) -> CommandResult<Vec<Difference>> {
        let mut all = self.states.lock().await;
        let (Some(upstream), Some(state)) = (self.upstreams.get(name), all.get_mut(name)) else {
            return Ok(Err(
                Code::NotFound.because(format!("There is no upstream {}.", quoted(name)))
            ));
        };
        let differences = state.differences(name);
        let live = match &state.live {
            Some(live) if !differences.is_empty() => live.tools.clone(),
            _ => return Ok(Ok(differences)),
        };
        let changed_again = Code::WrongState
            .because("The tools changed again since that review. Review the diff again.");
        if differences_digest(&differences) != reviewed {
            return Ok(Err(changed_again));
        }
        let pinned = self
            .pin(
                upstream,
                state.pinned.clone(),
                live.clone(),
                Some(person.clone()),
            )
            .await?;
        let outcome = if pinned == live {
            tracing::info!(
                upstream = name,
                tools = differences.len(),
                "changed tool definitions accepted"
            );
            Ok(differences)
        } else {
            Err(changed_again)
        };
        state.pinned = Some(pinned);
        self.publish(&mut all, upstream);
        Ok(outcome)
    }

    /// Disconnects every upstream and waits for its process to end.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.supervisors.close();
        self.supervisors.wait().await;
    }

    async fn pin(
        &self,
        upstream: &Arc<Upstream>,
        old: Option<Listing>,
        new: Listing,
        by: Option<Identity>,
    ) -> Stored<Listing> {
        let (upstream, now) = (upstream.clone(), self.clock.now());
        self.store
            .transact(move |tx| pins::replace(tx, &upstream, old.as_ref(), new, by.as_ref(), now))
            .await
    }

    fn publish(&self, all: &mut BTreeMap<String, UpstreamState>, upstream: &Arc<Upstream>) {
        if let Some(state) = all.get_mut(&upstream.settings.name) {
            state.offer = offer(upstream, state);
        }
        let catalog = Arc::new(Catalog::merge(all.values().map(|state| &state.offer)));
        let before = self.catalog.send_replace(catalog.clone());
        // There may be no listener.
        catalog
            .changes_since(&before)
            .for_each(|changes| drop(self.changes.send(changes)));
        for Withheld {
            upstream,
            tool,
            reason,
            ..
        } in catalog
            .withheld
            .iter()
            .filter(|withheld| !before.withheld.contains(withheld))
        {
            tracing::warn!(
                upstream,
                "the tool {} is withheld: {}",
                quoted(tool),
                reason.escape_debug()
            );
        }
    }
}

impl Watcher for Registry {
    async fn listed(&self, upstream: &Arc<Upstream>, inventory: Inventory) -> anyhow::Result<()> {
        let name = &upstream.settings.name;
        let mut all = self.states.lock().await;
        let state = all.entry(name.clone()).or_default();
        if state.pinned.is_none() && !inventory.tools.is_empty() {
            state.pinned = Some(
                self.pin(upstream, None, inventory.tools.clone(), None)
                    .await?,
            );
        }
        if let Some(fault) = &inventory.fault {
            tracing::warn!(upstream = name, "{fault:?}");
        }
        state.live = Some(inventory);
        self.publish(&mut all, upstream);
        Ok(())
    }

    /// A freeze survives restarts, and only a person lifts it.
    async fn answered_twice(&self, upstream: &Upstream, was_taking_calls: bool) {
        let name = &upstream.settings.name;
        if was_taking_calls {
            tracing::error!(
                upstream = name,
                "answered one request twice and is frozen; check its payments with the provider"
            );
        }
        let frozen = CommitToken::default();
        let record = || {
            let ledger = self.ledger.clone();
            let name = name.clone();
            let frozen = frozen.clone();
            let now = self.clock.now();
            self.store.transact(move |tx| {
                if frozen.was_committed(tx)? {
                    return Ok(());
                }
                ledger.quarantine(tx, name, was_taking_calls, now)?;
                if was_taking_calls {
                    frozen.capture(tx)
                } else {
                    Ok(())
                }
            })
        };
        while record().await.is_err() && !self.stop.is_cancelled() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

fn differences_digest(differences: &[Difference]) -> String {
    digest([serde_json::json!(differences).to_string()])[..12].to_owned()
}

fn offer(upstream: &Arc<Upstream>, state: &UpstreamState) -> Offer {
    let settings = &upstream.settings;
    let listing = state
        .live
        .as_ref()
        .map(|live| Arc::new(UpstreamListing::new(upstream, live)));
    let mut offer = Offer {
        listing,
        ..Offer::default()
    };
    let mut withhold = |tool: &str, reason: String, reserves_name: bool| {
        let name = format!("{}{tool}", settings.prefix);
        offer.withheld.push(Withheld {
            upstream: settings.name.clone(),
            tool: tool.to_owned(),
            name,
            reason,
            reserves_name,
        });
    };
    let differences = state.differences(&settings.name);
    for Difference { tool, change, .. } in &differences {
        withhold(tool, change.reason().to_owned(), *change != Change::New);
    }
    for (name, pinned) in state.pinned.iter().flatten() {
        if !differences
            .iter()
            .any(|difference| difference.tool == *name)
        {
            match Tool::new(upstream, pinned) {
                Ok(tool) => {
                    for (route, reason) in tool.spec.withheld_routes() {
                        withhold(&format!("{name} with {route}"), reason.clone(), false);
                    }
                    for (case, reason) in tool.withheld_cases() {
                        withhold(&format!("{name}, case {case}"), reason.clone(), false);
                    }
                    offer.tools.push(Arc::new(tool));
                }
                Err(reason) => withhold(name, reason, false),
            }
        }
    }
    offer
}
