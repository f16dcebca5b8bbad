//! Reconciles a provider's statement against the ledger.
//!
//! A `layout` says what a provider's columns mean. `reading` turns a file into lines by it, and
//! `balance` checks that none is missing. `matching` ties each line to a payment: by its id, or else
//! `by_amount`. `import` runs all that against a store, and saves the `report`. No call changes until
//! a person confirms the report.

mod balance;
mod by_amount;
mod import;
mod layout;
mod matching;
mod payments;
mod reading;
mod report;
mod table;
mod times;

pub use import::Importer;
pub use layout::Layout;
pub use reading::StatementFile;
