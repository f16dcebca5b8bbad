//! The commands.

pub mod bridge;
pub mod commands;
pub mod drafts;
pub mod eval;
