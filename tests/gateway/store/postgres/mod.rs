//! What only PostgreSQL has. These tests need a server, so `tests/run postgres` is what runs them.

mod connecting;
mod network;
mod nodes;
mod plans;
