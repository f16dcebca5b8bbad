//! Reads back what the audit log says of calls and of the policy that judged them.

use std::collections::BTreeSet;

use anyhow::Context;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::Fired;
use crate::audit::Record;
use crate::effect::Effect;
use crate::money::Money;
use crate::state::State;

#[derive(Clone, Deserialize)]
pub struct RecordedCall {
    pub id: Uuid,
    pub agent: Option<String>,
    pub run: Option<String>,
    pub effect: Option<Effect>,
    pub amount: Option<Money>,
}

/// The part of a record that is kept for good.
#[derive(Deserialize)]
pub struct Recorded {
    pub at: Timestamp,
    pub event: String,
    pub actor: Option<String>,
    pub call: Option<RecordedCall>,
    pub state: Option<State>,
    #[serde(default)]
    pub codes: Vec<String>,
    /// Present exactly where the policy was asked.
    pub policy_revision: Option<String>,
    #[serde(default)]
    pub findings: BTreeSet<Fired>,
    #[serde(default)]
    pub detail: Value,
}

/// What the policy was asked.
#[derive(Serialize, Deserialize)]
pub struct Inputs {
    pub input: Box<RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unpaid_input: Option<Box<RawValue>>,
}

impl Recorded {
    pub fn of(record: &Record) -> anyhow::Result<Self> {
        serde_json::from_str(record.body.get()).with_context(|| unreadable(record))
    }

    /// `None` if the policy was not asked, or the record's personal part was erased.
    pub fn inputs(&self, record: &Record) -> anyhow::Result<Option<Inputs>> {
        let personal = record.personal.as_ref().filter(|_| self.policy_revision.is_some());
        personal.map(|it| serde_json::from_str(it.get())).transpose().with_context(|| unreadable(record))
    }
}

fn unreadable(record: &Record) -> String {
    format!("audit record {} cannot be read; run `lango audit verify`", record.seq)
}
