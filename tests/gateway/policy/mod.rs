//! The shipped rules, operators' own rules and payee lists.

pub mod aml;
pub mod decisions;
pub mod lint;
pub mod opa;
pub mod payee_sheets;
pub mod reload;
pub mod workbench;
