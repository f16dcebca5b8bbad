//! Meters a payment that is attached to a call, by x402 or MPP, from what its payer signed. Lango
//! holds no key and signs nothing.

pub mod challenge;
mod eip712;
mod evm;
mod mpp;
mod x402;

use http::HeaderMap;
use rmcp::model::{CallToolResult, JsonObject};
use serde_json::Value;

pub use evm::Asset;
use evm::Transfer;

use crate::model::attached_payment::AttachedPayment;
use crate::model::money::{Money, Unit};
use crate::model::payee::Payee;
use crate::model::payment::{Direction, Payment};
use crate::model::reason::{Code, Reason};
use crate::model::state::State;

pub const RAIL: &str = "stablecoin";

const PAYMENT_KEYS: [&str; 2] = [x402::PAYMENT_KEY, mpp::PAYMENT_KEY];
/// Where the same protocols put a payment when they run over plain HTTP.
const PAYMENT_HEADERS: [&str; 3] = ["payment-signature", "x-payment", "payment-authorization"];

/// What a seller says of a payment that it was sent.
struct Receipt<'a> {
    is_success: bool,
    reference: Option<&'a str>,
}

fn invalid(cause: &str) -> Reason {
    Code::InvalidPayment.because(format!("The attached payment is not valid: {cause}."))
}

pub fn unmeterable(cause: &str) -> Reason {
    Code::UnmeterablePayment.because(format!("The attached payment cannot be metered: {cause}."))
}

/// The members of a request's `_meta` that are payments.
pub fn payments_in(meta: &JsonObject) -> impl Iterator<Item = (&String, &Value)> {
    PAYMENT_KEYS
        .iter()
        .filter_map(|key| meta.get_key_value(*key))
}

/// Refuses a payment that comes only as an HTTP header. No header is forwarded, so the seller would
/// challenge the call again, and the wallet would never learn why.
pub fn check_headers(headers: &HeaderMap, meta: &JsonObject) -> Result<(), Reason> {
    let has_header = PAYMENT_HEADERS
        .iter()
        .any(|name| headers.contains_key(*name));
    if has_header && payments_in(meta).next().is_none() {
        return Err(misplaced());
    }
    Ok(())
}

pub fn misplaced() -> Reason {
    unmeterable("it belongs in `params._meta` of the tool call")
}

/// The signatures in `meta`. Whoever learns one can spend it.
pub fn signatures(meta: &JsonObject) -> impl Iterator<Item = &Value> {
    payments_in(meta)
        .flat_map(|(_, payment)| [&payment["payload"], x402::allowance(payment)])
        .filter_map(|signed| signed.get("signature"))
}

/// Verifies the one payment in `meta`, and returns what its signature authorises.
pub fn meter(
    meta: &JsonObject,
    assets: &[Asset],
    is_keyless: bool,
) -> Result<(Payment, AttachedPayment), Reason> {
    let transfer = match PAYMENT_KEYS.map(|key| meta.get(key)) {
        [Some(payment), None] => x402::verify(payment, assets),
        [None, Some(credential)] => mpp::verify(credential, assets),
        _ => Err(unmeterable("a call carries one payment, by x402 or by MPP")),
    }?;
    let terms = AttachedPayment {
        asset: transfer.asset.id(),
        nonce: transfer.nonce.clone(),
        valid_before: transfer.valid_before,
        is_keyless,
        is_maximum: transfer.is_maximum,
    };
    Ok((payment_of(&transfer)?, terms))
}

fn payment_of(transfer: &Transfer<'_>) -> Result<Payment, Reason> {
    let minor = transfer.value.saturated().to_string();
    let payee = Payee::account(&format!("address:{}", transfer.to));
    let amount = Money::from_argument(&minor, Unit::Minor, transfer.asset.currency);
    Ok(Payment {
        fee_minor: 0,
        amount: amount.map_err(|error| invalid(&error.to_string()))?,
        payee: payee.map_err(|error| invalid(&error.to_string()))?,
        direction: Direction::Out,
    })
}

/// Checks the unsigned terms that come with a transfer, since the seller may act on those.
fn check_stated(transfer: &Transfer<'_>, amount: &Value, payee: &Value) -> Result<(), Reason> {
    let signed = payment_of(transfer)?;
    if *amount == signed.amount.to_argument(Unit::Minor) && transfer.to.is(payee) {
        return Ok(());
    }
    Err(invalid(&format!(
        "it is signed for {} to {}, which the terms that it accepts do not state",
        signed.amount, signed.payee
    )))
}

/// The names, as in [`AttachedPayment::asset`], of those assets that are worth nothing.
pub fn test_assets(assets: &[Asset]) -> Vec<String> {
    assets
        .iter()
        .filter(|asset| asset.simulated)
        .map(Asset::id)
        .collect()
}

/// How a paid call ended, and its transaction. It never fails: whoever has the signature can spend
/// it.
pub fn outcome(result: Option<&CallToolResult>) -> (State, Option<String>) {
    let receipt = result.and_then(|result| {
        let meta = result.meta.as_ref()?;
        let of_mpp = || meta.get(mpp::RECEIPT_KEY).map(mpp::receipt);
        meta.get(x402::RECEIPT_KEY)
            .map(x402::receipt)
            .or_else(of_mpp)
    });
    let was_served = result.is_some_and(|result| {
        result.is_error != Some(true) && challenge::in_meta(result).is_none()
    });
    let state = match &receipt {
        Some(receipt) if receipt.is_success => State::Succeeded,
        None if was_served => State::Pending,
        _ => State::Unknown,
    };
    let reference = receipt.and_then(|receipt| receipt.reference);
    let reference = reference.filter(|reference| !reference.is_empty());
    (state, reference.map(str::to_owned))
}
