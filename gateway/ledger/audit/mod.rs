//! The audit log as the ledger writes and reads it.

mod allowance;
mod body;
mod chain;
pub(super) mod runs;
pub mod stopped_runs;

pub use body::{Body, Inputs};
pub use chain::{Head, Record};
