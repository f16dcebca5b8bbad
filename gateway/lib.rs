//! Lango: a policy-as-code gateway between AI agents and payment MCP servers.
//!
//! Imports point one way: the edges (`cli`, `http`, `mcp`, `api`, `console`, `oauth`) use the `call` stack, which
//! uses the domain (`ledger`, `policy`, `catalog`, `money` and the rest), which `store` serves.
//! Start reading at `http::stack` and `call::stack`.

mod access;
mod agent_name;
mod api;
mod audit;
pub mod auth;
mod budget;
mod call;
mod callback;
mod catalog;
pub mod cli;
pub mod clock;
mod clock_check;
pub mod config;
mod console;
mod digest;
mod disk;
mod documents;
mod effect;
mod eval;
mod files;
mod freeze;
#[cfg(test)]
mod fuzz;
mod housekeeping;
mod http;
mod json;
mod keys;
mod ledger;
mod lineage;
mod mandate;
mod manifest;
mod mask;
mod mcp;
mod money;
mod notify;
mod oauth;
mod oscal;
mod outbound;
mod payee;
mod payment;
mod people;
mod plain;
mod policy;
mod profile;
mod reason;
mod reconciler;
mod redact;
mod reloader;
mod retention;
mod run;
mod sandbox;
pub mod server;
mod shipped;
mod source;
mod state;
mod store;
mod store_key;
mod telemetry;
mod trust;
mod upstream;
mod x402;
