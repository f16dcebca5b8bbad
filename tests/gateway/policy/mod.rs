//! The shipped rules, operators' own rules and payee lists.

pub mod aml;
pub mod bundles;
pub mod decisions;
pub mod deferral;
pub mod lint;
pub mod opa;
pub mod payee_sheets;
pub mod periods;
pub mod reload;
pub mod shadow;
pub mod tables;
pub mod workbench;
