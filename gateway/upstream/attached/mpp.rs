//! The Machine Payments Protocol (MPP): its credentials, challenges and receipts.
//!
//! A credential repeats the challenge that it answers. Only the seller can verify that copy, by its
//! `id`, so Lango uses it to find the token and believes nothing else in it.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::evm::{Asset, Authorization, Transfer, verified_in};
use super::{Receipt, check_stated, unmeterable};
use crate::model::reason::Reason;

pub(super) const PAYMENT_KEY: &str = "org.paymentauth/credential";
pub(super) const RECEIPT_KEY: &str = "org.paymentauth/receipt";
/// Where a challenge stands in the `_meta` of a result, if it is not sent as an error.
pub(super) const CHALLENGE_KEY: &str = "org.paymentauth/payment-required";
/// MCP uses the same code to ask for a URL elicitation, so the code alone shows nothing.
pub(super) const CHALLENGE_CODE: i32 = -32042;

pub(super) fn verify<'a>(credential: &Value, assets: &'a [Asset]) -> Result<Transfer<'a>, Reason> {
    let challenge = &credential["challenge"];
    if challenge["method"] != "evm" || challenge["intent"] != "charge" {
        return Err(unmeterable(
            "of MPP, only the method `evm` with the intent `charge` is understood, as a JSON object",
        ));
    }
    let request = &challenge["request"];
    let details = &request["methodDetails"];
    if !details["splits"][0].is_null() {
        return Err(unmeterable("it is split among several payees"));
    }
    let (signature, authorization) = authorization_in(&credential["payload"]).ok_or_else(|| {
        unmeterable("of MPP's `evm` credentials, only a whole `authorization` is understood")
    })?;
    let named = assets.iter().filter(|asset| {
        details["chainId"] == asset.chain_id && asset.address.is(&request["currency"])
    });
    let transfer = verified_in(named, |asset| authorization.verify(&signature, asset))?;
    check_stated(&transfer, &request["amount"], &request["recipient"])?;
    Ok(transfer)
}

/// The payload is an EIP-3009 authorization with two more members.
fn authorization_in(payload: &Value) -> Option<(String, Authorization)> {
    let mut members = payload.as_object()?.clone();
    if members.remove("type")? != "authorization" {
        return None;
    }
    let signature = members.remove("signature")?.as_str()?.to_owned();
    Some((
        signature,
        Authorization::deserialize(&Value::from(members)).ok()?,
    ))
}

pub(super) fn is_challenge(document: &Value) -> bool {
    document["challenges"][0]["method"].is_string()
}

/// Whether none of a challenge's alternatives can still be paid.
pub(super) fn has_expired(document: &Value, now: Timestamp) -> bool {
    let is_past = |one: &Value| Timestamp::deserialize(&one["expires"]).is_ok_and(|at| at <= now);
    let alternatives = document["challenges"].as_array();
    alternatives.is_some_and(|alternatives| alternatives.iter().all(is_past))
}

pub(super) fn receipt(receipt: &Value) -> Receipt<'_> {
    Receipt {
        is_success: receipt["status"] == "success",
        reference: receipt["reference"].as_str(),
    }
}
