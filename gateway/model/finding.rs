//! What a policy rule found about a call, as the audit log keeps it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::reason::Code;

/// The package of the finding that reports a policy evaluation error. Rules are in packages below
/// it.
pub const GATEWAY_PACKAGE: &str = "lango";

/// The sets of findings that a package may define.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumIter,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Rule {
    Block,
    Escalate,
    Defer,
    WaiveApproval,
}

/// A finding without its message, which may name a customer. The audit log keeps these permanently.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Fired {
    pub package: String,
    pub rule: Rule,
    pub code: String,
    /// How many people an escalation asks for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approvals: Option<u8>,
    /// The group that they must come from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approvers: Option<String>,
}

impl Fired {
    pub fn is_failure(&self) -> bool {
        self.package == GATEWAY_PACKAGE && self.code == Code::PolicyError.as_str()
    }
}
