//! Seals events into records, each chained to the one before by a hash.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::base::digest::digest;
use crate::base::json_text;
use crate::model::audit::Event;

/// The newest record's sequence number and hash. An empty log has number 0 and an empty hash.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub seq: i64,
    pub hash: String,
}

/// A record as it is stored and exported. Hashes cover the exact text of `body` and `personal`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    pub seq: i64,
    pub body: Box<RawValue>,
    /// `None` once erased. The chain covers only its digest.
    pub personal: Option<Box<RawValue>>,
    pub personal_digest: String,
    pub hash: String,
}

impl Record {
    pub fn seal(event: &Event, head: &Head) -> Result<Self, serde_json::Error> {
        let personal = json_text::to_raw(event.personal())?;
        let mut record = Self {
            seq: head.seq + 1,
            body: json_text::to_raw(event)?,
            personal_digest: digest([personal.get()]),
            personal: Some(personal),
            hash: String::new(),
        };
        record.hash = record.hash_after(head);
        Ok(record)
    }

    pub fn hash_after(&self, head: &Head) -> String {
        digest([
            head.hash.as_str(),
            &self.seq.to_string(),
            self.body.get(),
            &self.personal_digest,
        ])
    }
}
