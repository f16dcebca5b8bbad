//! The label that an agent gives to the calls of one piece of work.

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

    /// Names this run among every agent's. A run id holds no blank, so no two pairs give one name.
    pub fn of(&self, agent: &Identity) -> String {
        format!("{agent} {}", self.pseudonym().0)
    }

    /// The id for whatever outlasts erasure. It differs only if the id holds a number that could be a phone.
    pub fn pseudonym(&self) -> Self {
        Self(mask::pseudonym(&self.0))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}
