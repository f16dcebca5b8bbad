//! Tokens, people, proof and OAuth.

pub mod oauth;
pub mod oidc;
pub mod people;
pub mod proof;
pub mod providers;
pub mod tokens;
