//! The emergency stop: no side effects from an agent, to an upstream, or at all.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::caller::Identity;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    All,
    Agent(Identity),
    Upstream(String),
}

impl Target {
    pub fn stops(&self, agent: &Identity, upstream: &str) -> bool {
        match self {
            Self::All => true,
            Self::Agent(frozen) => frozen.names(agent),
            Self::Upstream(frozen) => frozen == upstream,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("the whole gateway"),
            Self::Agent(agent) => write!(f, "agent {agent}"),
            Self::Upstream(upstream) => write!(f, "upstream {upstream}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Freeze {
    pub target: Target,
    pub by: Identity,
    #[schemars(with = "String")]
    pub at: Timestamp,
}
