//! The audit log, its exports and OSCAL.

pub mod audit;
pub mod books;
pub mod exports;
pub mod oscal;
pub mod oscal_faults;
pub mod run_evidence;
mod search;
pub mod statements;
