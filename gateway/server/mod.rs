//! The running gateway: its configuration, its HTTP routes and its background jobs.

pub(crate) mod api;
mod app;
mod callbacks;
pub mod config;
pub(crate) mod console;
mod discovery;
mod gateway;
pub(crate) mod http;
mod jobs;
mod ledger_setup;
pub(crate) mod mcp;
pub(crate) mod nodes;
mod oauth;
mod probes;
pub(crate) mod reload;
mod router;

pub(crate) use app::App;
pub use gateway::Gateway;
