//! The label that an agent gives to the calls of one piece of work.

use serde::{Deserialize, Serialize};

use crate::reason::{Code, Reason};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

    pub fn as_str(&self) -> &str {
        &self.0
    }
}
