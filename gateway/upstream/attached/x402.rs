//! The x402 protocol: its payments, challenges and receipts.

use serde::Deserialize;
use serde_json::Value;

use super::evm::{Allowance, Asset, Authorization, Permit2Authorization, Transfer, verified_in};
use super::{Receipt, check_stated, invalid, unmeterable};
use crate::model::reason::Reason;

pub(super) const PAYMENT_KEY: &str = "x402/payment";
pub(super) const RECEIPT_KEY: &str = "x402/payment-response";
/// The JSON-RPC error code of a challenge that is not sent as a result.
pub(super) const CHALLENGE_CODE: i32 = 402;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Payload {
    signature: String,
    authorization: Option<Authorization>,
    permit2_authorization: Option<Permit2Authorization>,
}

pub(super) fn verify<'a>(payment: &Value, assets: &'a [Asset]) -> Result<Transfer<'a>, Reason> {
    let (is_first_version, offer) = match payment["x402Version"].as_u64() {
        Some(1) => (true, payment),
        Some(2) => (false, &payment["accepted"]),
        _ => {
            return Err(unmeterable(
                "only versions 1 and 2 of x402 are understood, as JSON objects",
            ));
        }
    };
    let is_up_to = offer["scheme"] == "upto";
    let unknown_form = || {
        unmeterable(
            "of x402, only `exact` with EIP-3009 or Permit2 and `upto` with Permit2 are \
             understood, on EVM chains and with a whole authorization",
        )
    };
    let uses_permit2 = match offer["extra"]["assetTransferMethod"].as_str() {
        _ if !is_up_to && offer["scheme"] != "exact" => return Err(unknown_form()),
        None | Some("eip3009") => is_up_to,
        Some("permit2") => true,
        Some(_) => return Err(unknown_form()),
    };
    let payload = Payload::deserialize(&payment["payload"]).map_err(|_| unknown_form())?;
    let named = assets.iter().filter(|asset| {
        if is_first_version {
            asset.network.is_some() && offer["network"].as_str() == asset.network.as_deref()
        } else {
            offer["network"] == asset.chain() && asset.address.is(&offer["asset"])
        }
    });
    let signature = &payload.signature;
    let transfer = match (&payload.authorization, &payload.permit2_authorization) {
        (Some(signed), None) if !uses_permit2 => {
            verified_in(named, |asset| signed.verify(signature, asset))
        }
        (None, Some(signed)) if uses_permit2 => {
            verified_in(named, |asset| signed.verify(signature, asset))
        }
        _ => Err(unknown_form()),
    }?;
    if transfer.is_maximum != is_up_to {
        return Err(invalid("it is signed for another scheme than it names"));
    }
    if !is_first_version {
        check_stated(&transfer, &offer["amount"], &offer["payTo"])?;
    }
    check_extensions(payment, transfer.asset)?;
    Ok(transfer)
}

/// A wallet that has yet to approve Permit2 sends that approval beside its payment, in one of two
/// extensions. Either could as well give the tokens to someone else.
fn check_extensions(payment: &Value, asset: &Asset) -> Result<(), Reason> {
    let transaction = &payment["extensions"]["erc20ApprovalGasSponsoring"]["info"];
    if !transaction["signedTransaction"].is_null() {
        return Err(unmeterable(
            "it carries a signed transaction; approve Permit2 from the wallet first",
        ));
    }
    let allowance = allowance(payment);
    let is_harmless = allowance["signature"].is_null()
        || Allowance::deserialize(allowance).is_ok_and(|signed| signed.is_for_permit2(asset));
    if !is_harmless {
        return Err(unmeterable(
            "it carries an allowance that is not signed for Permit2 and this token",
        ));
    }
    Ok(())
}

pub(super) fn allowance(payment: &Value) -> &Value {
    &payment["extensions"]["eip2612GasSponsoring"]["info"]
}

pub(super) fn is_challenge(document: &Value) -> bool {
    !document["x402Version"].is_null() && !document["accepts"][0].is_null()
}

pub(super) fn receipt(receipt: &Value) -> Receipt<'_> {
    Receipt {
        is_success: receipt["success"] == true,
        reference: receipt["transaction"].as_str(),
    }
}
