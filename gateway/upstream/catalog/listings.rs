//! Keeps the catalog in step with the upstreams' pins and live listings. One [`Listings`] serves
//! every configuration of a running gateway.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, broadcast, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::pins::{self, Difference};
use super::{Catalog, Change, Offer, Tool, UpstreamListing, Withheld};
use crate::base::clock::Clock;
use crate::base::current::Current;
use crate::base::digest::digest;
use crate::base::text::quoted;
use crate::ledger::{CommandResult, CommitToken, Ledger, Stored};
use crate::model::caller::Identity;
use crate::model::reason::Code;
use crate::store::encryption::StoreKey;
use crate::store::{LedgerHandle, Store};
use crate::upstream::connection::{
    ChangeNotification, Inventory, Listing, SharedConnection, Upstream, Watcher,
};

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

pub(super) struct UpstreamState {
    pub connection: SharedConnection,
    pub upstream: Arc<Upstream>,
    pub pinned: Option<Listing>,
    pub live: Option<Inventory>,
    pub offer: Offer,
}

impl UpstreamState {
    fn differences(&self) -> Vec<Difference> {
        match (&self.pinned, &self.live) {
            (Some(pinned), Some(live)) => {
                pins::differences(&self.upstream.settings.name, pinned, &live.tools)
            }
            _ => Vec::new(),
        }
    }

    pub fn update_offer(&mut self) {
        self.offer = offer(self);
    }
}

/// The upstreams of the configuration in force, and its catalog.
#[derive(Default)]
pub(super) struct States {
    pub by_name: BTreeMap<String, UpstreamState>,
    pub catalog: watch::Sender<Arc<Catalog>>,
}

impl States {
    /// Returns the catalog as it was.
    pub fn merge_offers(&self) -> Arc<Catalog> {
        let offers = self.by_name.values().map(|state| &state.offer);
        self.catalog.send_replace(Arc::new(Catalog::merge(offers)))
    }
}

pub struct Listings {
    pub(super) states: Arc<Mutex<States>>,
    pub(super) changes: broadcast::Sender<ChangeNotification>,
    pub(super) store: Store,
    pub(super) store_key: Arc<StoreKey>,
    ledger: Current<Ledger>,
    pub(super) clock: Clock,
    pub(super) ready: CancellationToken,
    pub(super) settled: CancellationToken,
    pub(super) stop: CancellationToken,
    pub(super) supervisors: TaskTracker,
}

impl Listings {
    /// With no upstream yet.
    pub fn new(ledger: &LedgerHandle) -> Arc<Self> {
        let ready = CancellationToken::new();
        let listings = Arc::new(Self {
            states: Arc::default(),
            changes: broadcast::Sender::new(CHANGE_QUEUE_CAPACITY),
            store: ledger.store.clone(),
            store_key: ledger.store_key.clone(),
            ledger: ledger.rules_in_force.clone(),
            clock: ledger.clock.clone(),
            settled: ready.child_token(),
            ready,
            stop: CancellationToken::new(),
            supervisors: TaskTracker::new(),
        });
        if listings.store.is_shared() {
            let following = listings.clone().follow_pins();
            let stop = listings.stop.clone();
            (listings.supervisors).spawn(stop.run_until_cancelled_owned(following));
        }
        listings
    }

    /// Disconnects every upstream and waits for its process to end.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.supervisors.close();
        self.supervisors.wait().await;
    }

    /// Reads the upstreams' pins and logins from the store. Returns the upstreams whose pins changed.
    pub(super) async fn read_stored(&self, states: &mut States) -> Stored<Vec<String>> {
        let upstreams = states.by_name.values().map(|state| state.upstream.clone());
        let (upstreams, now) = (Vec::from_iter(upstreams), self.clock.now());
        let stored = self.store.transact(move |tx| {
            let pins = upstreams.iter().map(|upstream| pins::load(tx, upstream));
            Ok((pins.collect::<Stored<Vec<_>>>()?, tx.all(now)?))
        });
        let ((stored, logins), mut changed) = (stored.await?, Vec::new());
        for ((name, state), pinned) in states.by_name.iter_mut().zip(stored) {
            state.upstream.adopt_login(&logins);
            if state.pinned != pinned {
                state.pinned = pinned;
                changed.push(name.clone());
            }
        }
        Ok(changed)
    }

    pub(super) async fn follow_store(&self) -> Stored<()> {
        let mut states = self.states.lock().await;
        for name in self.read_stored(&mut states).await? {
            self.publish(&mut states, &name);
        }
        Ok(())
    }

    async fn follow_pins(self: Arc<Self>) {
        loop {
            tokio::time::sleep(FOLLOW_PINS_EVERY).await;
            // The store logs its own faults.
            let _ = self.follow_store().await;
        }
    }

    pub(super) async fn report(&self) -> Vec<UpstreamReport> {
        let states = self.states.lock().await;
        let catalog = states.catalog.borrow().clone();
        let report = |(name, state): (&String, &UpstreamState)| {
            let differences = state.differences();
            UpstreamReport {
                name: name.clone(),
                problem: (state.upstream.problem())
                    .or_else(|| state.live.as_ref()?.fault.clone())
                    .or_else(|| state.upstream.problem_of_an_agent()),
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
        states.by_name.iter().map(report).collect()
    }

    pub(super) async fn accept(
        &self,
        name: &str,
        reviewed: &str,
        person: &Identity,
    ) -> CommandResult<Vec<Difference>> {
        let mut states = self.states.lock().await;
        let Some(state) = states.by_name.get_mut(name) else {
            return Ok(Err(
                Code::NotFound.because(format!("There is no upstream {}.", quoted(name)))
            ));
        };
        let differences = state.differences();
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
                &state.upstream,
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
        self.publish(&mut states, name);
        Ok(outcome)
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

    fn publish(&self, states: &mut States, name: &str) {
        if let Some(state) = states.by_name.get_mut(name) {
            state.update_offer();
        }
        let before = states.merge_offers();
        self.announce(&before, states);
    }

    /// Tells subscribers and the log how the catalog differs from `before`.
    pub(super) fn announce(&self, before: &Catalog, states: &States) {
        let catalog = states.catalog.borrow().clone();
        // There may be no listener.
        catalog
            .changes_since(before)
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

impl Watcher for Listings {
    async fn listed(&self, upstream: &Arc<Upstream>, inventory: Inventory) -> anyhow::Result<()> {
        let name = &upstream.settings.name;
        let mut states = self.states.lock().await;
        let state = states.by_name.get_mut(name);
        // A connection that only drains its last calls no longer supplies the catalog.
        let Some(state) = state.filter(|state| state.connection.is_supervised_as(upstream)) else {
            return Ok(());
        };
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
        self.publish(&mut states, name);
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
                ledger.get().quarantine(tx, name, was_taking_calls, now)?;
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

fn offer(state: &UpstreamState) -> Offer {
    let upstream = &state.upstream;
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
    let differences = state.differences();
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
