//! Connections to upstreams, their catalogs and their manifests.

pub mod agent_credentials;
pub mod arguments;
pub mod catalog;
pub mod dialects;
pub mod federation;
pub mod handshakes;
pub mod health;
pub mod known_servers;
pub mod login;
pub mod manifests;
pub mod mpp;
pub mod processes;
pub mod proxy;
pub mod redaction;
pub mod shapes;
pub mod sse;
mod streams;
pub mod x402;
