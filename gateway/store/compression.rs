//! Compresses the JSON of rows with LZ4, against dictionaries of what rows of one shape repeat.
//!
//! Most of a call or an audit record is the same as the last one's: field names, the tool and its
//! digests, the profile. One row is too short to compress well alone, so that common text is kept
//! once, in the table `dictionaries`, and each row names the dictionary that it was compressed with.
//!
//! A dictionary is made from the first row of its shape. It outlives every erasure, so it must hold
//! nothing personal: it keeps only the names and values that are listed here, and leaves out all else.
//! Any dictionary suits any row, so these lists can change without a migration.

use std::collections::{BTreeMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use lz4_flex::block;
use quick_cache::unsync::Cache;
use serde_json::value::RawValue;

use super::connection::corrupt;
use crate::base::digest::{digest, short_digest};
use crate::ledger::Stored;

const MAX_SHAPES: usize = 512;
const MAX_DICTIONARY_BYTES: usize = 8 << 10;
/// LZ4 cannot shrink anything further, so a row that claims more was altered.
const MAX_RATIO: usize = 256;

/// Objects whose field names come from Lango, and not from a caller or an upstream.
const OWN_OBJECTS: [&str; 19] = [
    "",
    "/call",
    "/check",
    "/hold",
    "/input",
    "/input/agent",
    "/input/history",
    "/input/mandate",
    "/input/payment",
    "/intent",
    "/intent/caller",
    "/intent/payment",
    "/notice",
    "/notice/report",
    "/notice/report/details",
    "/notice/report/figures",
    "/provider",
    "/settlement",
    "/spender",
];
/// Values that come from the configuration or from a fixed list.
const SHARED_VALUES: [&str; 34] = [
    "/call/effect",
    "/call/tool",
    "/call/upstream",
    "/currency",
    "/decision",
    "/event",
    "/fate",
    "/input/agent/claims/aud",
    "/input/agent/claims/iss",
    "/input/agent/scopes",
    "/input/mandate/currency",
    "/input/payment/currency",
    "/input/payment/direction",
    "/input/profile",
    "/input/tool",
    "/intent/caller/claims/aud",
    "/intent/caller/claims/iss",
    "/intent/caller/scopes",
    "/intent/cost",
    "/intent/definition",
    "/intent/effect",
    "/intent/endpoint",
    "/intent/name",
    "/intent/payment/direction",
    "/intent/personal",
    "/intent/rail",
    "/intent/tool",
    "/intent/upstream",
    "/kind",
    "/policy_revision",
    "/route",
    "/spender/upstream",
    "/state",
    "/upstream",
];
/// Usual names in claims, arguments and details, whose own names are left out.
const COMMON_NAMES: &str = r#"","client_id":"","exp":,"grant":"","iat":,"iat_ms":,"jti":"","scope":"","sub":""}},"arguments":{"amount":"","currency":"","payee":"","phone":"{"reference":"{"mandate":""#;

pub(super) struct Dictionary {
    pub id: i64,
    pub words: Vec<u8>,
}

pub(super) struct Dictionaries {
    by_shape: Cache<u64, Arc<Dictionary>>,
    /// Those that the store is known to have, or is about to get.
    stored: HashSet<i64>,
    /// Those to write before, or with, the next rows.
    pub unwritten: Vec<Arc<Dictionary>>,
}

impl Default for Dictionaries {
    fn default() -> Self {
        Self {
            by_shape: Cache::new(MAX_SHAPES),
            stored: HashSet::new(),
            unwritten: Vec::new(),
        }
    }
}

/// Equal for rows that have much text in common.
pub(super) fn shape(parts: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    hasher.finish()
}

impl Dictionaries {
    /// `samples` are the JSON documents of one row of that shape.
    pub fn for_shape(&mut self, shape: u64, samples: &[&str]) -> Arc<Dictionary> {
        let dictionary = self.by_shape.get(&shape).cloned().unwrap_or_else(|| {
            let made = Arc::new(Dictionary::from_samples(samples));
            self.by_shape.insert(shape, made.clone());
            made
        });
        if self.stored.insert(dictionary.id) {
            self.unwritten.push(dictionary.clone());
        }
        dictionary
    }

    /// For when the store may have lost some: each is written again before its next use.
    pub fn forget_stored(&mut self) {
        self.stored = self.unwritten.iter().map(|queued| queued.id).collect();
    }
}

impl Dictionary {
    fn from_samples(samples: &[&str]) -> Self {
        let mut words = COMMON_NAMES.to_owned();
        for sample in samples {
            write_common_text(sample, "", &mut words);
        }
        let mut words = words.into_bytes();
        words.truncate(MAX_DICTIONARY_BYTES);
        Self {
            id: short_digest(&digest([&words])),
            words,
        }
    }
}

/// Writes the JSON at `path` without its particulars.
fn write_common_text(json: &str, path: &str, words: &mut String) {
    if SHARED_VALUES.contains(&path) || ["null", "true", "false", "[]", "{}"].contains(&json) {
        return words.push_str(json);
    }
    let Ok(members) = serde_json::from_str::<BTreeMap<&str, &RawValue>>(json) else {
        return words.push_str(if json.starts_with('"') { "\"\"" } else { "" });
    };
    // Back into the order of the text, which they borrow from.
    let mut members = Vec::from_iter(members);
    members.sort_by_key(|(_, value)| value.get().as_ptr());
    let mut separator = '{';
    for (name, value) in members {
        let inner = format!("{path}/{name}");
        let is_listed = OWN_OBJECTS.contains(&path) || SHARED_VALUES.contains(&inner.as_str());
        if is_listed {
            words.push_str(&format!("{separator}\"{name}\":"));
            write_common_text(value.get(), &inner, words);
            separator = ',';
        }
    }
    words.push('}');
}

/// An LZ4 block, after its length before compression as four little-endian bytes.
pub(super) fn compress(text: &str, dictionary: &[u8]) -> Vec<u8> {
    block::compress_prepend_size_with_dict(text.as_bytes(), dictionary)
}

pub(super) fn decompress(packed: &[u8], dictionary: &[u8]) -> Stored<Vec<u8>> {
    block::uncompressed_size(packed)
        .ok()
        .filter(|(size, _)| *size <= packed.len() * MAX_RATIO)
        .and_then(|_| block::decompress_size_prepended_with_dict(packed, dictionary).ok())
        .ok_or_else(|| corrupt("cannot be decompressed"))
}

#[cfg(test)]
mod tests {
    use super::{Dictionary, compress, decompress};

    #[test]
    fn a_dictionary_keeps_the_configuration_and_nothing_that_a_caller_or_an_upstream_chose() {
        let sample = r#"{"salt":"MARK","payee":"MARK","detail":{"MARK":true},"reasons":["MARK"],
            "input":{"agent":{"id":"MARK","claims":{"iss":"an-issuer","MARK":"MARK","sub":"MARK"}},
            "tool":{"name":"a-tool"},"arguments":{"MARK":{"state":"MARK"},"upstream":"MARK"},
            "payment":{"amount_minor":7777,"payee":"MARK"}}}"#;
        let words = String::from_utf8(Dictionary::from_samples(&[sample]).words).unwrap();
        assert!(words.contains("an-issuer") && words.contains("a-tool"));
        assert!(
            !words.contains("MARK") && !words.contains("7777"),
            "{words}"
        );
    }

    #[test]
    fn a_row_that_claims_an_impossible_length_is_refused() {
        let text = "x".repeat(1 << 20);
        let mut packed = compress(&text, b"");
        assert_eq!(decompress(&packed, b"").unwrap(), text.as_bytes());
        packed[3] = 0xff;
        assert!(decompress(&packed, b"").is_err());
    }
}
