//! The label that an agent gives to the calls of one piece of work.

use serde::{Deserialize, Serialize};

use crate::auth::Identity;
use crate::reason::{Code, Reason};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(transparent)]
pub struct RunId(String);

impl RunId {
    pub fn parse(text: &str) -> Result<Self, Reason> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._:-".contains(&byte);
        if text.len() <= 128 && text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.bytes().all(allowed) {
            return Ok(Self(text.to_owned()));
        }
        Err(Code::InvalidRequest
            .because("A run id is 1 to 128 letters, digits and `._:-`, and starts with a letter or digit."))
    }

    /// Names this run among every agent's. A run id holds no blank, so no two pairs give one name.
    pub fn of(&self, agent: &Identity) -> String {
        format!("{agent} {}", self.0)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}
