//! The nodes that share a store. Each keeps a record there of what it runs, so that any of them can
//! show which differ.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use uuid::Uuid;

use super::App;
use super::config::Fingerprint;
use super::reload::FileState;
use crate::base::clock::after;
use crate::ledger::Stored;
use crate::ledger::documents::Document;

const HEARTBEAT_EVERY: Duration = Duration::from_secs(10);
/// A node that was killed is listed for this long.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeIdentity {
    /// New at each start.
    pub id: Uuid,
    /// The host's name and the port.
    pub name: String,
    pub started_at: Timestamp,
}

impl NodeIdentity {
    pub fn new(listen: SocketAddr, now: Timestamp) -> Self {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname");
        Self {
            id: Uuid::now_v7(),
            name: match host {
                Ok(host) => format!("{}:{}", host.trim(), listen.port()),
                Err(_) => listen.to_string(),
            },
            started_at: now,
        }
    }
}

/// What one node runs.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeState {
    pub node: NodeIdentity,
    pub version: String,
    pub config_revision: String,
    pub config_loaded_at: Timestamp,
    pub config_file: FileState,
    /// Why the configuration on its disk is not in force, with personal data masked.
    pub config_problem: Option<String>,
    /// From [`Fingerprint::keyed`].
    settings: BTreeMap<String, String>,
    pub policy_revision: String,
    pub policy_folder: FileState,
}

impl NodeState {
    pub async fn of(app: &Arc<App>) -> Self {
        let checking = app.clone();
        let untried = spawn_blocking(move || {
            let (config, policy) = (&checking.config, &checking.pipeline.policy);
            (config.has_untried_edit(), policy.has_untried_edit())
        });
        let (is_config_pending, is_policy_pending) = untried.await.unwrap_or((true, true));
        let (policy, mask) = (&app.pipeline.policy, &app.pipeline.profile.mask);
        Self {
            node: NodeIdentity::clone(&app.node),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            config_revision: app.config.revision.clone(),
            config_loaded_at: app.config.loaded_at,
            config_file: match is_config_pending {
                true => FileState::Pending,
                false => app.config.file_state(),
            },
            config_problem: (app.config.rejection()).map(|cause| mask.text(&cause.to_string())),
            settings: app.config.settings.clone(),
            policy_revision: policy.current().revision().to_owned(),
            policy_folder: if is_policy_pending {
                FileState::Pending
            } else if policy.is_rejected() {
                FileState::Rejected
            } else if policy.is_out_of_date() {
                FileState::Unreachable
            } else {
                FileState::Loaded
            },
        }
    }

    /// The names of the settings that differ, and `policy` and `version` if those do.
    pub fn differences_from(&self, other: &Self) -> Vec<String> {
        let mut names = Fingerprint::differing(&self.settings, &other.settings);
        if self.policy_revision != other.policy_revision {
            names.push("policy".to_owned());
        }
        if self.version != other.version {
            names.push("version".to_owned());
        }
        names
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct NodeRecord {
    pub state: NodeState,
    pub seen_at: Timestamp,
}

impl Document for NodeRecord {
    const KIND: &str = "node";

    fn id(&self) -> String {
        self.state.node.id.to_string()
    }

    fn expires_at(&self) -> Option<Timestamp> {
        Some(after(self.seen_at, FORGOTTEN_AFTER))
    }
}

/// The record that this node last stored.
#[derive(Default)]
pub struct Heartbeat(Mutex<Option<NodeRecord>>);

impl Heartbeat {
    /// Stores the node's record if it has changed or grown old.
    pub async fn tick(&self, app: &Arc<App>) -> Stored<()> {
        if !app.ledger.store.is_shared() {
            return Ok(());
        }
        let record = NodeRecord {
            state: NodeState::of(app).await,
            seen_at: app.ledger.clock_check.now(),
        };
        let is_fresh = self.0.lock().as_ref().is_some_and(|last| {
            last.state == record.state && record.seen_at < after(last.seen_at, HEARTBEAT_EVERY)
        });
        if !is_fresh {
            let stored = record.clone();
            app.ledger.store.transact(move |tx| tx.put(&stored)).await?;
            *self.0.lock() = Some(record);
        }
        Ok(())
    }
}

/// The records of the nodes other than this one, oldest first.
pub async fn others(app: &App) -> Stored<Vec<NodeRecord>> {
    if !app.ledger.store.is_shared() {
        return Ok(Vec::new());
    }
    let mut records: Vec<NodeRecord> = app.ledger.read(|_, tx, now| tx.all(now)).await?;
    records.retain(|record| record.state.node.id != app.node.id);
    records.sort_by_key(|record| record.state.node.id);
    Ok(records)
}

/// Deletes this node's record. If that fails, it expires.
pub async fn leave(app: &App) {
    if app.ledger.store.is_shared() {
        let id = app.node.id.to_string();
        let deleting =
            (app.ledger.store).transact(move |tx| tx.delete_document(NodeRecord::KIND, &id));
        let _ = deleting.await;
    }
}
