//! Black-box tests of the gateway, through its sockets and its command line.
#![allow(clippy::unwrap_used, reason = "a helper that cannot go on should fail its test")]

mod arguments;
mod audit;
mod budgets;
mod commands;
mod configuration;
mod crashes;
mod harness;
mod holds;
mod identity;
mod keys;
mod mandates;
mod outcomes;
mod policy;
mod processes;
mod upstreams;
mod wire;
