//! Lango: a policy-as-code gateway between AI agents and payment MCP servers.
//!
//! Each folder uses only those before it in the list below, which `tests/gateway/layering.rs` enforces.
//! `docs/concepts/architecture.md` follows one payment through them. Start reading at `pipeline::stack`.

mod base;

mod model;

mod ledger;

mod store;

mod policy;

mod upstream;

mod identity;

mod pipeline;

mod evidence;

pub mod server;

pub mod cli;

#[cfg(test)]
#[path = "../tests/fuzz/mod.rs"]
mod fuzz;

pub use base::clock;
pub use identity::tokens::EmbeddedIssuer;
