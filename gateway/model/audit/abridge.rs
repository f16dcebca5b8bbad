//! Limits the size of a read's audit record. Reads are free to the caller, and their arguments can
//! be a megabyte long.

use serde_json::json;

use super::Event;
use crate::base::digest::digest;

const MAX_INPUT_BYTES: usize = 8 << 10;
/// The caller and the tool come first in an input, and then the arguments.
const KEPT_BYTES: usize = 2 << 10;
/// The body, the hashes and the indexes.
const OVERHEAD_BYTES: usize = 1 << 10;

impl Event {
    /// Replaces a long policy input by its start, its length and its digest.
    pub fn abridged(mut self) -> Self {
        if let Some(input) = self
            .personal
            .input
            .take_if(|input| input.get().len() > MAX_INPUT_BYTES)
        {
            let text = input.get();
            let start = &text[..text.floor_char_boundary(KEPT_BYTES)];
            let abridged = json!({ "start": start, "bytes": text.len(), "digest": digest([text]) });
            self.personal.detail = json!({ "long_input": abridged });
        }
        self
    }

    /// About how much an abridged event adds to the store.
    pub fn approximate_bytes(&self) -> usize {
        OVERHEAD_BYTES
            + self
                .personal
                .input
                .as_ref()
                .map_or(KEPT_BYTES, |input| input.get().len())
    }
}
