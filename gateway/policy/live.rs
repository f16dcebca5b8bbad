//! Holds the policy in force and the shadow policy, each with what is needed to reload it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::OwnedMutexGuard;

use super::{Bundle, FolderSnapshot, Policy, PolicySource, Shadow, Watch};
use crate::base::source::SourceError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Role {
    #[strum(to_string = "policy")]
    InForce,
    #[strum(to_string = "shadow policy")]
    Shadow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Origin {
    Shipped,
    /// The operator's, in place of a shipped package.
    Replaced,
    Own,
}

#[derive(Clone, Debug, Serialize)]
pub struct ModuleText {
    pub name: String,
    pub package: String,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Rejection {
    pub at: Timestamp,
    pub error: SourceError,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Status {
    /// Empty for a shadow policy that has not loaded.
    pub revision: String,
    /// The revision in an OPA bundle's manifest.
    pub manifest_revision: Option<String>,
    pub loaded_at: Timestamp,
    pub packages: BTreeMap<String, Origin>,
    pub modules: Vec<ModuleText>,
    pub payee_lists: BTreeMap<&'static str, usize>,
    pub warnings: Vec<String>,
    /// Why the source, as it is now, does not load.
    pub rejection: Option<Rejection>,
    /// Since when, and why, the bundle's server has given no bundle.
    pub outage: Option<Rejection>,
}

impl Status {
    pub fn of(bundle: &Bundle, policy: &Policy, now: Timestamp) -> Self {
        let packages = bundle
            .modules
            .iter()
            .map(|module| match module.package.clone() {
                package if module.is_shipped => (package, Origin::Shipped),
                package if bundle.replaced.contains(&package) => (package, Origin::Replaced),
                package => (package, Origin::Own),
            });
        let modules = bundle.modules.iter().map(|module| ModuleText {
            name: module.source.name.clone(),
            package: module.package.clone(),
            text: module.source.text.clone(),
        });
        Self {
            revision: policy.revision.clone(),
            manifest_revision: bundle.manifest_revision.clone(),
            loaded_at: now,
            packages: packages.collect(),
            modules: modules.collect(),
            payee_lists: bundle.payee_list_sizes(),
            warnings: bundle.warnings.clone(),
            rejection: None,
            outage: None,
        }
    }

    fn health(&self) -> Value {
        let folder = match (&self.rejection, &self.outage) {
            (Some(_), _) => "rejected",
            (None, Some(_)) => "unreachable",
            (None, None) if self.revision.is_empty() => "loading",
            (None, None) => "loaded",
        };
        json!({ "revision": self.revision, "folder": folder })
    }
}

/// What is known of one policy's source.
pub struct Tracker {
    status: Mutex<Status>,
    /// `None` for the shipped policy alone.
    pub source: Option<PolicySource>,
    watch: Option<Arc<tokio::sync::Mutex<Watch>>>,
    /// A copy of [`Watch::tried_files`], which can be read while a reload holds the watch.
    tried_files: Mutex<Option<FolderSnapshot>>,
}

impl Tracker {
    pub(super) fn new(status: Status, watch: Option<Watch>) -> Self {
        Self {
            status: Mutex::new(status),
            source: watch.as_ref().map(Watch::source),
            tried_files: Mutex::new(watch.as_ref().and_then(Watch::tried_files)),
            watch: watch.map(|watch| Arc::new(watch.into())),
        }
    }

    pub fn status(&self) -> Status {
        self.status.lock().clone()
    }

    pub fn amend(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.status.lock());
    }

    /// Locks the source's watch state. `None` if there is no source, or a reload check is already
    /// running.
    pub fn watch(&self) -> Option<OwnedMutexGuard<Watch>> {
        self.watch.clone()?.try_lock_owned().ok()
    }

    /// The same, but it waits for a check that is running.
    pub async fn wait_for_watch(&self) -> Option<OwnedMutexGuard<Watch>> {
        Some(self.watch.clone()?.lock_owned().await)
    }

    pub fn note_check(&self, watch: &Watch) {
        *self.tried_files.lock() = watch.tried_files();
    }
}

pub struct LivePolicy {
    current: RwLock<Arc<Policy>>,
    tracker: Tracker,
    shadow: Option<Shadow>,
}

impl LivePolicy {
    pub fn new(bundle: Bundle, policy: Policy, shadow: Option<Shadow>, now: Timestamp) -> Self {
        Self {
            tracker: Tracker::new(Status::of(&bundle, &policy, now), Watch::of(bundle, now)),
            current: RwLock::new(Arc::new(policy)),
            shadow,
        }
    }

    /// The policy in force. A caller keeps this revision even if a reload follows.
    pub fn current(&self) -> Arc<Policy> {
        self.current.read().clone()
    }

    /// That of the policy in force.
    pub fn status(&self) -> Status {
        self.tracker.status()
    }

    pub fn is_rejected(&self) -> bool {
        self.tracker.status.lock().rejection.is_some()
    }

    /// Whether its files have an edit that is neither loaded nor rejected yet. Blocks the thread.
    pub fn has_untried_edit(&self) -> bool {
        let Some(PolicySource::Local(source)) = &self.tracker.source else {
            return false;
        };
        let on_disk = FolderSnapshot::of(source.path());
        self.tracker.tried_files.lock().as_ref() != Some(&on_disk)
    }

    /// Whether the latest edit was rejected, or the bundle's server does not answer.
    pub fn is_out_of_date(&self) -> bool {
        let status = self.tracker.status.lock();
        status.rejection.is_some() || status.outage.is_some()
    }

    /// Waits for a reload check that is running. The policy in force is not reloaded while this is
    /// held.
    pub async fn pause(&self) -> Option<OwnedMutexGuard<Watch>> {
        self.tracker.wait_for_watch().await
    }

    pub fn shadow(&self) -> Option<&Shadow> {
        self.shadow.as_ref()
    }

    pub fn tracker(&self, role: Role) -> Option<&Tracker> {
        match role {
            Role::InForce => Some(&self.tracker),
            Role::Shadow => Some(&self.shadow.as_ref()?.tracker),
        }
    }

    /// The summary for unauthenticated health probes.
    pub fn health(&self) -> Value {
        let mut health = self.tracker.status.lock().health();
        if let Some(shadow) = &self.shadow {
            health["shadow"] = shadow.tracker.status.lock().health();
        }
        health
    }

    /// Returns the policy that had the role.
    pub fn replace(&self, role: Role, policy: Policy, status: Status) -> Option<Arc<Policy>> {
        let mut shown = self.tracker(role)?.status.lock();
        *shown = status;
        let policy = Arc::new(policy);
        match role {
            Role::InForce => Some(std::mem::replace(&mut self.current.write(), policy)),
            Role::Shadow => self.shadow.as_ref()?.current.write().replace(policy),
        }
    }
}
