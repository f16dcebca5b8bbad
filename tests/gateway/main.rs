//! Black-box tests of the gateway, through its sockets and its command line.
#![allow(
    clippy::unwrap_used,
    reason = "a helper that cannot go on should fail its test"
)]

mod cli;
mod evidence;
mod harness;
mod identity;
mod layering;
mod ledger;
mod pipeline;
mod policy;
mod server;
mod store;
mod upstream;
