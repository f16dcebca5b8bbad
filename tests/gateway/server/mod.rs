//! Configuration, HTTP, MCP, the admin API and the console.

pub mod api;
pub mod configuration;
pub mod console;
pub mod discovery;
pub mod notifications;
pub mod pressure;
pub mod tasks;
pub mod transport;
mod wire;
