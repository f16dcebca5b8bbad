//! Tokens, people, proof and OAuth.

pub mod accounts;
pub mod oauth;
pub mod oidc;
pub mod passkeys;
pub mod people;
pub mod proof;
pub mod providers;
pub mod tokens;
