//! What the stack does around any call: refusals, previews, routing and telemetry.

pub mod preview;
pub mod rails;
pub mod refusals;
pub mod telemetry;
