//! Where a store is, and what can be read from it beside a running gateway.

use std::path::PathBuf;

use super::sqlite;
use crate::audit::Record;
use crate::ledger::{StoreError, Stored};

#[derive(Clone)]
pub enum Location {
    /// The data folder.
    Sqlite(PathBuf),
}

impl Location {
    /// An upstream's pinned tool definitions as JSON. It blocks its thread.
    pub fn read_pins(&self, upstream: &str) -> Stored<Option<String>> {
        match self {
            Self::Sqlite(data_dir) => sqlite::read_pins(data_dir, upstream),
        }
    }

    /// Hands every audit record to `visit`, oldest first, from one snapshot. It blocks its thread.
    pub fn read_audit<E: From<StoreError>>(&self, visit: impl FnMut(Record) -> Result<(), E>) -> Result<(), E> {
        match self {
            Self::Sqlite(data_dir) => sqlite::read_audit(data_dir, visit),
        }
    }
}
