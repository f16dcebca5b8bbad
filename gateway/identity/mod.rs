//! Who is calling: tokens, people, sessions and OAuth.

pub mod access;
mod context;
pub mod oauth;
pub mod people;
pub mod tokens;

pub use context::IdentityContext;
