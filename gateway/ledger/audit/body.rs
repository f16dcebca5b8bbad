//! A record's parts, read back.

use std::collections::BTreeSet;

use anyhow::Context;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::Record;
use crate::model::audit::{Kind, Subject};
use crate::model::caller::Identity;
use crate::model::finding::Fired;
use crate::model::state::State;

/// The part that is kept for good.
#[derive(Debug, Deserialize)]
pub struct Body {
    pub at: Timestamp,
    pub event: Kind,
    pub actor: Option<Identity>,
    pub call: Option<Subject>,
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

impl Body {
    pub fn of(record: &Record) -> anyhow::Result<Self> {
        serde_json::from_str(record.body.get()).with_context(|| unreadable(record))
    }

    pub fn has(&self, code: &str) -> bool {
        self.codes.iter().any(|own| own == code)
    }

    /// `None` if the policy was not asked, or the record's personal part was erased, or its input
    /// was too long to keep.
    pub fn inputs(&self, record: &Record) -> anyhow::Result<Option<Inputs>> {
        #[derive(Deserialize)]
        struct Kept {
            input: Option<Box<RawValue>>,
            unpaid_input: Option<Box<RawValue>>,
        }
        let Some(personal) = record
            .personal
            .as_ref()
            .filter(|_| self.policy_revision.is_some())
        else {
            return Ok(None);
        };
        let Kept {
            input,
            unpaid_input,
        } = serde_json::from_str(personal.get()).with_context(|| unreadable(record))?;
        Ok(input.map(|input| Inputs {
            input,
            unpaid_input,
        }))
    }
}

fn unreadable(record: &Record) -> String {
    format!(
        "audit record {} cannot be read; verify the log to see whether it was altered",
        record.seq
    )
}
