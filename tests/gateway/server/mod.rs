//! Configuration, HTTP, MCP, the admin API and the console.

pub mod api;
pub mod configuration;
pub mod console;
mod delivery;
pub mod discovery;
mod kubernetes;
pub mod notifications;
pub mod pressure;
mod reload;
mod secret_files;
pub mod tasks;
pub mod transport;
mod wire;
