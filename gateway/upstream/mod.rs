//! The payment servers behind the gateway: how to reach them, and what their tools do with money.

pub mod attached;
pub mod callback;
pub mod catalog;
pub mod connection;
pub mod manifest;
pub mod mirrored;
pub mod schema;
