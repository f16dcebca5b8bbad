//! Black-box tests of the gateway, through its sockets and its command line.
#![allow(clippy::unwrap_used, reason = "a helper that cannot go on should fail its test")]

mod arguments;
mod audit;
mod bridge;
mod budgets;
mod commands;
mod configuration;
mod crashes;
mod discovery;
mod drafts;
mod federation;
mod harness;
mod holds;
mod identity;
mod keys;
mod known_servers;
mod mandates;
mod outcomes;
mod policy;
mod processes;
mod tasks;
mod upstreams;
mod wire;
