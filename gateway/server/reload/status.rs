//! Which configuration is in force, and why the one on disk is not.

use std::collections::BTreeMap;

use jiff::Timestamp;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::watch::TriedFiles;
use crate::base::digest::digest;
use crate::base::source::SourceError;
use crate::server::config::Fingerprint;
use crate::store::LedgerHandle;

/// How the files on disk stand to what is in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileState {
    Loaded,
    Rejected,
    NeedsRestart,
    /// They have an edit that is neither loaded nor rejected yet.
    Pending,
    /// The server of a policy's bundle does not answer.
    Unreachable,
}

/// Why an edit is not in force.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error(transparent)]
    Invalid(#[from] SourceError),
    /// With the settings that a reload cannot apply.
    #[error("a change of {} needs a restart, and until then no other change is loaded", .0.join(", "))]
    NeedsRestart(Vec<String>),
}

pub struct ConfigStatus {
    pub(super) fingerprint: Fingerprint,
    /// From [`Fingerprint::keyed`].
    pub settings: BTreeMap<String, String>,
    /// The same on nodes that have the same settings.
    pub revision: String,
    pub loaded_at: Timestamp,
    pub(super) rejection: Mutex<Option<Rejection>>,
    pub(super) tried_files: Mutex<TriedFiles>,
}

pub fn revision(keyed_settings: &BTreeMap<String, String>) -> String {
    let parts = keyed_settings.iter();
    digest(parts.flat_map(|(name, digest)| [name, digest]))[..16].to_owned()
}

impl ConfigStatus {
    pub fn new(fingerprint: Fingerprint, ledger: &LedgerHandle) -> Self {
        let settings = fingerprint.keyed(&ledger.store_key);
        Self {
            fingerprint,
            revision: revision(&settings),
            settings,
            loaded_at: ledger.clock.now(),
            rejection: Mutex::default(),
            tried_files: Mutex::default(),
        }
    }

    pub fn rejection(&self) -> Option<Rejection> {
        self.rejection.lock().clone()
    }

    /// Whether its files have an edit that is neither loaded nor rejected yet. Blocks the thread.
    pub fn has_untried_edit(&self) -> bool {
        let tried = self.tried_files.lock().clone();
        tried.have_changed()
    }

    pub fn file_state(&self) -> FileState {
        match *self.rejection.lock() {
            None => FileState::Loaded,
            Some(Rejection::Invalid(_)) => FileState::Rejected,
            Some(Rejection::NeedsRestart(_)) => FileState::NeedsRestart,
        }
    }

    /// The summary for unauthenticated health probes.
    pub fn health(&self) -> Value {
        json!({ "revision": self.revision, "file": self.file_state() })
    }
}
