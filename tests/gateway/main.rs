//! Black-box tests of the gateway, through its sockets and its command line.
#![allow(clippy::unwrap_used, reason = "a helper that cannot go on should fail its test")]

mod aml;
mod arguments;
mod audit;
mod bridge;
mod budgets;
mod callbacks;
mod chaos;
mod commands;
mod configuration;
mod crashes;
mod discovery;
mod drafts;
mod escrow;
mod federation;
mod harness;
mod holds;
mod identity;
mod keys;
mod known_servers;
mod mandates;
mod notifications;
mod outcomes;
mod payee_sheets;
mod policy;
mod postgres;
mod preview;
mod processes;
mod rails;
mod reconciler;
mod stores;
mod tasks;
mod upstreams;
mod wire;
mod x402;
