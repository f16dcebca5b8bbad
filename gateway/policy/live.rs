//! Holds the active policy, and debounces changes to its folder for hot reload.

use std::any::Any;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::OwnedMutexGuard;

use super::data::{ALLOWED, BLOCKED};
use super::lint::ToolReads;
use super::{Bundle, FolderSnapshot, Policy, Signatures};
use crate::base::clock::after;
use crate::base::source::SourceError;
use crate::model::payee::PayeeForms;
use crate::model::team::Teams;

/// A reload waits until no file has changed for this long, so that a multi-file edit loads as a
/// whole.
pub const DEBOUNCE: Duration = Duration::from_secs(1);
/// A deployment may delete files well before it writes them anew.
pub const DEBOUNCE_AFTER_DELETION: Duration = Duration::from_secs(5);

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

#[derive(Clone, Debug, Serialize)]
pub struct Rejection {
    pub at: Timestamp,
    pub error: SourceError,
}

#[derive(Clone, Debug, Serialize)]
pub struct Status {
    pub revision: String,
    pub loaded_at: Timestamp,
    pub packages: BTreeMap<String, Origin>,
    pub modules: Vec<ModuleText>,
    pub payee_lists: BTreeMap<&'static str, usize>,
    pub warnings: Vec<String>,
    /// Why the folder, as it is now, does not load.
    pub rejection: Option<Rejection>,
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
            loaded_at: now,
            packages: packages.collect(),
            modules: modules.collect(),
            payee_lists: bundle.payee_list_sizes(),
            warnings: bundle.warnings.clone(),
            rejection: None,
        }
    }
}

pub struct LivePolicy {
    current: RwLock<Arc<Policy>>,
    status: Mutex<Status>,
    /// `None` without a folder.
    watch: Option<Arc<tokio::sync::Mutex<Watch>>>,
}

impl LivePolicy {
    pub fn new(bundle: Bundle, policy: Policy, now: Timestamp) -> Self {
        let status = Status::of(&bundle, &policy, now);
        let has_custom = bundle.has_custom();
        let payee_lists = bundle.payee_list_sizes();
        let watch = bundle.folder.map(|(folder, snapshot)| Watch {
            folder,
            seen: (snapshot.clone(), now),
            tried: Some(snapshot.clone()),
            in_force: snapshot,
            has_custom,
            payee_lists,
            tool_reads: bundle.tool_reads,
            catalog: Weak::<()>::new(),
        });
        Self {
            current: RwLock::new(Arc::new(policy)),
            status: Mutex::new(status),
            watch: watch.map(|watch| Arc::new(watch.into())),
        }
    }

    /// The active policy. A caller keeps this revision even if a reload follows.
    pub fn current(&self) -> Arc<Policy> {
        self.current.read().clone()
    }

    pub fn status(&self) -> Status {
        self.status.lock().clone()
    }

    /// The summary for unauthenticated health probes.
    pub fn health(&self) -> Value {
        let status = self.status.lock();
        json!({ "revision": status.revision, "folder": if status.rejection.is_some() { "rejected" } else { "loaded" } })
    }

    /// Locks the folder's watch state. `None` if there is no folder, or a reload check is already
    /// running.
    pub fn watch(&self) -> Option<OwnedMutexGuard<Watch>> {
        self.watch.clone()?.try_lock_owned().ok()
    }

    /// The same, waiting for a check that is running. The folder is not reloaded while this is held.
    pub async fn pause(&self) -> Option<OwnedMutexGuard<Watch>> {
        Some(self.watch.clone()?.lock_owned().await)
    }

    pub fn is_rejected(&self) -> bool {
        self.status.lock().rejection.is_some()
    }

    /// Returns the policy that was in force.
    pub fn replace(&self, policy: Policy, status: Status) -> Arc<Policy> {
        let mut shown = self.status.lock();
        *shown = status;
        std::mem::replace(&mut self.current.write(), Arc::new(policy))
    }

    pub fn amend(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.status.lock());
    }
}

/// The state of the policy folder between polls.
#[derive(Clone)]
pub struct Watch {
    pub folder: PathBuf,
    /// The snapshot from the last poll, and when that snapshot was first seen.
    seen: (FolderSnapshot, Timestamp),
    /// The folder when it was last loaded or rejected.
    tried: Option<FolderSnapshot>,
    in_force: FolderSnapshot,
    has_custom: bool,
    payee_lists: BTreeMap<&'static str, usize>,
    tool_reads: ToolReads,
    /// The catalog that the rules were last checked against. Only its identity matters here.
    catalog: Weak<dyn Any + Send + Sync>,
}

impl Watch {
    /// Whether the folder has a change that was not tried yet and has outlasted the debounce delay.
    pub fn is_due(&mut self, snapshot: FolderSnapshot, now: Timestamp) -> bool {
        if snapshot != self.seen.0 {
            self.seen = (snapshot, now);
        }
        let (snapshot, since) = &self.seen;
        let debounce = if snapshot.has_shrunk_since(&self.in_force) {
            DEBOUNCE_AFTER_DELETION
        } else {
            DEBOUNCE
        };
        self.tried.as_ref() != Some(snapshot) && now >= after(*since, debounce)
    }

    /// Whether the catalog was replaced since the previous call.
    pub fn catalog_changed(&mut self, catalog: Arc<dyn Any + Send + Sync>) -> bool {
        !std::mem::replace(&mut self.catalog, Arc::downgrade(&catalog))
            .ptr_eq(&Arc::downgrade(&catalog))
    }

    /// Lints the active rules against `tools`. `None` if the rules would now be rejected.
    pub fn recheck(&self, tools: &Signatures) -> Option<Vec<String>> {
        self.tool_reads.check(tools).ok()
    }

    pub fn try_again(&mut self) {
        self.tried = None;
    }

    /// Detects a loss of rules or lists that more likely comes from a failed deployment than from a
    /// deliberate edit.
    fn suspicious_loss(&self, bundle: &Bundle) -> Option<&'static str> {
        let lists = bundle.payee_list_sizes();
        if self.has_custom && !bundle.has_custom() {
            Some("all of your rules and lists are gone; to run on the shipped rules alone, restart")
        } else if self.payee_lists.contains_key(ALLOWED) && !lists.contains_key(ALLOWED) {
            Some(
                "allowed_payees is gone, so anyone could be paid; put it back, or restart to run without it",
            )
        } else if self.payee_lists.get(BLOCKED).is_some_and(|size| *size > 0)
            && !lists.contains_key(BLOCKED)
        {
            Some("blocked_payees is gone; put it back, or write an empty list to block nobody")
        } else {
            None
        }
    }

    /// Refuses a bundle that must not replace the one in force without a restart.
    pub fn check_successor(&self, bundle: &Bundle) -> Result<(), SourceError> {
        match self.suspicious_loss(bundle) {
            Some(cause) => Err(SourceError::new(self.folder.display(), cause)),
            None => Ok(()),
        }
    }

    /// Loads the folder and records the attempt. `None` if the folder changed during the load.
    /// Blocks the thread.
    pub fn load(
        &mut self,
        payees: &PayeeForms,
        teams: &Teams,
        tools: &Signatures,
    ) -> Option<Result<(Bundle, Policy), SourceError>> {
        let loaded = Bundle::load(Some(&self.folder), payees).and_then(|bundle| {
            self.check_successor(&bundle)?;
            bundle.check_teams(teams)?;
            let bundle = bundle.checked_against(tools)?;
            Policy::compile(&bundle).map(|policy| (bundle, policy))
        });
        let snapshot = FolderSnapshot::of(&self.folder);
        if snapshot != self.seen.0 {
            return None;
        }
        if let Ok((bundle, _)) = &loaded {
            self.in_force = snapshot.clone();
            self.has_custom = bundle.has_custom();
            self.tool_reads = bundle.tool_reads.clone();
            self.payee_lists = bundle.payee_list_sizes();
        }
        self.tried = Some(snapshot);
        Some(loaded)
    }
}
