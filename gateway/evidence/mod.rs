//! What auditors get from the audit log: verification, exports, OSCAL and policy replay.

pub mod audit;
pub mod comparison;
pub mod oscal;
pub mod payments;
pub mod replay;
pub mod shadow;
pub mod statements;
