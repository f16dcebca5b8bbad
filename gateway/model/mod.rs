//! The domain's values: money, payees, states, identities, limits and audit events. Nothing here
//! does I/O.

pub mod agent_name;
pub mod argument_path;
pub mod attached_payment;
pub mod audit;
pub mod budget;
pub mod caller;
pub mod effect;
pub mod finding;
pub mod freeze;
pub mod mandate;
pub mod mask;
pub mod money;
pub mod payee;
pub mod payment;
mod phone;
pub mod profile;
pub mod proof;
pub mod provider_details;
pub mod quorum;
pub mod reason;
pub mod registered_name;
pub mod run;
pub mod scope;
pub mod state;
pub mod team;
mod uploads;
