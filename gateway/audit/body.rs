//! The lasting part of a record, read back.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{Kind, Subject};
use crate::auth::Identity;
use crate::state::State;

#[derive(Debug, Deserialize)]
pub struct Body {
    pub at: Timestamp,
    pub event: Kind,
    pub actor: Option<Identity>,
    pub call: Option<Subject>,
    pub state: Option<State>,
    #[serde(default)]
    pub codes: Vec<String>,
    pub policy_revision: Option<String>,
    #[serde(default)]
    pub detail: Value,
}

impl Body {
    pub fn has(&self, code: &str) -> bool {
        self.codes.iter().any(|it| it == code)
    }
}
