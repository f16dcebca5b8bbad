//! Recognises a challenge: an upstream's request for payment, in place of doing the work.
//!
//! A challenge comes as a result or as a JSON-RPC error, and a wallet must get it in the same form.
//! The ledger keeps only results, so an error is kept as a result whose structured content is that
//! error.

use jiff::Timestamp;
use rmcp::ErrorData;
use rmcp::model::CallToolResult;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{mpp, x402};

pub fn is_in(result: &CallToolResult) -> bool {
    let is_x402 = || match &result.structured_content {
        Some(document) => x402::is_challenge(document),
        None => (result.content.iter())
            .find_map(|block| serde_json::from_str(&block.as_text()?.text).ok())
            .is_some_and(|document| x402::is_challenge(&document)),
    };
    // Only an error result shows that the work was not done.
    result.is_error == Some(true)
        && (in_meta(result).is_some() || as_error(result).is_some() || is_x402())
}

/// The result to keep for an error, if the error is a challenge.
pub fn as_result(error: &ErrorData) -> Option<CallToolResult> {
    is_challenge(error).then(|| CallToolResult::structured_error(json!(error)))
}

/// The inverse of [`as_result`].
pub fn as_error(result: &CallToolResult) -> Option<ErrorData> {
    let error = ErrorData::deserialize(result.structured_content.as_ref()?).ok();
    error.filter(is_challenge)
}

pub fn has_expired(result: &CallToolResult, now: Timestamp) -> bool {
    let in_error = as_error(result).and_then(|error| error.data);
    let document = in_error.as_ref().or(in_meta(result));
    document.is_some_and(|document| mpp::has_expired(document, now))
}

pub(super) fn in_meta(result: &CallToolResult) -> Option<&Value> {
    let document = result.meta.as_ref()?.get(mpp::CHALLENGE_KEY);
    document.filter(|document| mpp::is_challenge(document))
}

fn is_challenge(error: &ErrorData) -> bool {
    [x402::CHALLENGE_CODE, mpp::CHALLENGE_CODE].contains(&error.code.0)
        && (error.data.iter()).any(|data| x402::is_challenge(data) || mpp::is_challenge(data))
}
