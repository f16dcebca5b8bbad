//! Why a transaction could not run or commit. To a caller they all mean `LEDGER_UNAVAILABLE`.

use std::path::PathBuf;

use uuid::Uuid;

use crate::model::reason::{Reason, ledger_unavailable};
use crate::model::state::State;

pub type Stored<T> = Result<T, StoreError>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The database's own message, without any stored value.
    #[error("the store failed: {0}")]
    Database(String),
    #[error("the store failed: cannot connect to {server}: {cause}")]
    Unreachable { server: String, cause: String },
    #[error("the store failed: PostgreSQL did not answer in time")]
    TimedOut,
    #[error("the store failed: {}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    /// Using this store as it is set up could lose or repeat payments. The message says how to mend
    /// that.
    #[error("the store cannot be used: {0}")]
    Unusable(String),
    #[error(
        "the store's format ({0}) is from a newer Lango; it was left untouched, so upgrade Lango"
    )]
    NewerFormat(i64),
    /// What is stored is not what Lango wrote.
    #[error("the store failed: {0}")]
    Corrupt(String),
    #[error("the store failed: {kind} {id} is missing")]
    Missing { kind: &'static str, id: Uuid },
    /// A bug. Its transaction is rolled back.
    #[error("the ledger refused to move call {call} from {from:?} to {to}")]
    IllegalTransition {
        call: Uuid,
        from: Option<State>,
        to: State,
    },
    #[error("the store failed: the transaction did not finish")]
    Unfinished,
    #[error("the store is closed")]
    Closed,
}

impl From<serde_json::Error> for StoreError {
    fn from(error: serde_json::Error) -> Self {
        // serde's message can quote the stored value.
        Self::Corrupt(format!(
            "a stored record cannot be read ({:?} error)",
            error.classify()
        ))
    }
}

impl From<StoreError> for Reason {
    fn from(_: StoreError) -> Self {
        ledger_unavailable()
    }
}
