//! A tool's effect, which decides its scope, approval and budgets.

use serde::{Deserialize, Serialize};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
    strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Effect {
    Read,
    /// Changes something, but moves no money that Lango can meter.
    #[default]
    Write,
    /// Money in.
    Collect,
    /// Money out.
    Pay,
}

impl Effect {
    pub fn is_side_effect(self) -> bool {
        self != Self::Read
    }
}
