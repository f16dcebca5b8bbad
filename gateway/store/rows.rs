//! How calls, entries, callbacks and audit records are laid out in their rows: compressed JSON,
//! beside the columns that are searched.

use std::sync::Arc;

use jiff::Timestamp;
use rmcp::model::CallToolResult;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::compression::{Dictionaries, compress, decompress, shape};
use super::connection::Row;
use crate::base::digest::short_digest;
use crate::base::json_text;
use crate::ledger::audit::Record;
use crate::ledger::{Call, Callback, Stored};
use crate::model::audit::{Kind, Subject};
use crate::model::budget::Entry;
use crate::model::state::State;

/// The columns that [`unpack`], [`call`] and [`audit_record`] read, for `concat!`.
macro_rules! columns {
    (packed) => {
        "body, (SELECT words FROM dictionaries WHERE digest = dictionary)"
    };
    (whole_call) => {
        concat!(columns!(packed), ", result")
    };
    // A list of calls must not load a thousand results of 4 MB.
    (listed_call) => {
        concat!(
            columns!(packed),
            ", CASE WHEN result_bytes <= 16384 THEN result END"
        )
    };
    (audit) => {
        concat!(columns!(packed), ", personal, seq, hash, personal_digest")
    };
}
pub(super) use columns;

/// The dictionary of every result. It is part of the store's format, and must never change.
const RESULT_WORDS: &[u8] = include_bytes!("result_dictionary.txt");

pub(super) struct Packed {
    pub dictionary: i64,
    pub body: Vec<u8>,
}

impl Dictionaries {
    fn pack(&mut self, shape: u64, value: &impl Serialize) -> Stored<Packed> {
        let text = json_text::to_string(value)?;
        let dictionary = self.for_shape(shape, &[&text]);
        Ok(Packed {
            dictionary: dictionary.id,
            body: compress(&text, &dictionary.words),
        })
    }

    /// Without its result, which has a column of its own.
    pub(super) fn pack_call(&mut self, call: &Call) -> Stored<Packed> {
        let intent = &call.intent;
        let tool = (&intent.name, &intent.definition, &intent.endpoint);
        self.pack(shape(("call", tool, call.state as u8)), call)
    }

    pub(super) fn pack_entry(&mut self, entry: &Entry) -> Stored<Packed> {
        let parts = ("entry", &entry.spender.upstream, entry.kind as u8);
        self.pack(shape(parts), entry)
    }

    pub(super) fn pack_callback(&mut self, callback: &Callback) -> Stored<Packed> {
        let parts = ("callback", &callback.route, callback.fate as u8);
        self.pack(shape(parts), callback)
    }

    /// Gives the personal part too, which shares the body's dictionary.
    pub(super) fn pack_record(&mut self, shape: u64, record: &Record) -> (Packed, Option<Vec<u8>>) {
        let (body, personal) = (record.body.get(), record.personal.as_deref());
        let personal = personal.map(RawValue::get);
        let dictionary = self.for_shape(shape, &[body, personal.unwrap_or_default()]);
        let packed = Packed {
            dictionary: dictionary.id,
            body: compress(body, &dictionary.words),
        };
        (
            packed,
            personal.map(|text| compress(text, &dictionary.words)),
        )
    }
}

/// A tool that has no upstream is named by the caller, and would make a dictionary for each name.
pub(super) fn record_shape(
    kind: Kind,
    call: Option<&Subject>,
    state: Option<State>,
    policy_revision: Option<&str>,
) -> u64 {
    let tool = call.and_then(|call| call.upstream.as_ref().zip(call.tool.as_ref()));
    let state = state.map(|state| state as u8);
    shape(("audit", kind as u8, tool, state, policy_revision))
}

/// The compressed result, and its length before compression.
pub(super) fn pack_result(result: &CallToolResult) -> Stored<(Vec<u8>, i64)> {
    let text = json_text::to_string(result)?;
    Ok((compress(&text, RESULT_WORDS), text.len() as i64))
}

/// `None` stands for "until it changes", and puts a call in a small index of open calls. The large
/// index is then written once for each call, when it ends.
pub(super) fn remembered_until(call: &Call) -> Option<Timestamp> {
    Some(call.remembered_until()).filter(|until| *until != Timestamp::MAX)
}

/// The columns `fingerprint` and `payment_fingerprint`. If two fingerprints ever began alike, a
/// call would be held as a duplicate that it is not.
pub(super) fn fingerprints(call: &Call) -> (i64, Option<i64>) {
    let payment = call.intent.payment_fingerprint();
    (
        short_digest(&call.intent.fingerprint()),
        payment.as_deref().map(short_digest),
    )
}

/// A hash that is not hex was altered, and is kept as its text, for the chain to expose.
pub(super) fn hash_bytes(hash: &str) -> Vec<u8> {
    hex::decode(hash).unwrap_or_else(|_| hash.into())
}

pub(super) fn unpack<T: DeserializeOwned>(row: &dyn Row) -> Stored<T> {
    let text = decompress(row.bytes(0)?, row.bytes(1)?)?;
    Ok(serde_json::from_slice(&text)?)
}

/// A body that cannot be decompressed gives text that is not JSON.
pub(super) fn unpack_text(row: &dyn Row) -> Stored<String> {
    Ok(lossy_text(row, 0)?.unwrap_or_default())
}

fn lossy_text(row: &dyn Row, column: usize) -> Stored<Option<String>> {
    let dictionary = row.optional_bytes(1)?.unwrap_or_default();
    Ok(row.optional_bytes(column)?.map(|packed| {
        let bytes = decompress(packed, dictionary).unwrap_or_else(|_| hex::encode(packed).into());
        String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
    }))
}

pub(super) fn call(row: &dyn Row) -> Stored<Call> {
    let mut call: Call = unpack(row)?;
    if let Some(packed) = row.optional_bytes(2)? {
        let text = decompress(packed, RESULT_WORDS)?;
        call.result = Some(Arc::new(serde_json::from_slice(&text)?));
    }
    Ok(call)
}

pub(super) fn audit_record(row: &dyn Row) -> Stored<Record> {
    Ok(Record {
        body: raw_json(unpack_text(row)?)?,
        personal: lossy_text(row, 2)?.map(raw_json).transpose()?,
        seq: row.integer(3)?,
        hash: hex::encode(row.bytes(4)?),
        personal_digest: hex::encode(row.bytes(5)?),
    })
}

/// What is no longer JSON is handed on as a string, for the chain to expose.
pub(super) fn raw_json(text: String) -> Stored<Box<RawValue>> {
    Ok(serde_json::from_str(&text).or_else(|_| serde_json::value::to_raw_value(&text))?)
}
