//! Run ids: the label that an agent gives to the calls of one task.

use serde::{Deserialize, Serialize};

use super::caller::Identity;
use super::mask;
use super::reason::{Code, Reason};

#[derive(Clone, Debug, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(transparent)]
pub struct RunId(String);

/// An id and its pseudonym name the same run.
impl PartialEq for RunId {
    fn eq(&self, other: &Self) -> bool {
        self.pseudonym().0 == other.pseudonym().0
    }
}

impl RunId {
    pub fn parse(text: &str) -> Result<Self, Reason> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._:-".contains(&byte);
        if text.len() <= 128
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.bytes().all(allowed)
        {
            return Ok(Self(text.to_owned()));
        }
        Err(Code::InvalidRequest.because(
            "A run id is 1 to 128 letters, digits and `._:-`, and starts with a letter or digit.",
        ))
    }

    /// The run's key across all agents. A run id contains no space, so the key is unambiguous.
    pub fn of(&self, agent: &Identity) -> String {
        format!("{agent} {}", self.pseudonym().0)
    }

    /// The id to use in records that survive erasure. It differs only if the id contains a number
    /// that could be a phone.
    pub fn pseudonym(&self) -> Self {
        Self(mask::pseudonym(&self.0))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}
