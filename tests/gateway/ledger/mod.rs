//! Keys, holds, budgets, mandates and settlement: what the ledger lets be sent, and what it counts.

pub mod batches;
mod budgets;
pub mod bulk_settlement;
pub mod callbacks;
pub mod duplicates;
pub mod escrow;
pub mod escrow_polls;
pub mod holds;
pub mod keys;
pub mod limits;
pub mod mandates;
pub mod outcomes;
pub mod payee_imports;
pub mod payee_names;
pub mod provider_details;
pub mod reconciler;
pub mod reconfiguration;
pub mod simulated;
pub mod teams;
