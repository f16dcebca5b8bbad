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
pub(crate) mod mcp;
mod oauth;
mod probes;
mod router;

pub(crate) use app::App;
pub use gateway::Gateway;
