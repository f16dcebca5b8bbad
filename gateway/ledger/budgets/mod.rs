//! What each budget has left.

pub mod balances;
pub mod meters;
pub mod usage;
