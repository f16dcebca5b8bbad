//! Meters an x402 payment from what its payer signed. Lango holds no key and signs nothing.

mod signature;

use rmcp::model::CallToolResult;
use serde::Deserialize;
use serde_json::{Value, json};

pub use signature::Address;
use signature::Authorization;

use super::manifest::Answer;
use crate::model::attached_payment::AttachedPayment;
use crate::model::money::{Currency, Money, Unit};
use crate::model::payee::Payee;
use crate::model::payment::{Direction, Payment};
use crate::model::reason::{Code, Reason};
use crate::model::state::State;

pub const PAYMENT_KEY: &str = "x402/payment";
const RESPONSE_KEY: &str = "x402/payment-response";
pub const RAIL: &str = "stablecoin";

/// A token on one chain, with the domain that its transfers are signed in.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Asset {
    pub currency: Currency,
    chain_id: u64,
    /// The chain's name in version 1 of the protocol.
    network: Option<String>,
    address: Address,
    name: String,
    version: String,
    /// A test network's token, which is worth nothing.
    #[serde(default)]
    simulated: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Payload {
    signature: String,
    authorization: Authorization,
}

fn invalid(cause: &str) -> Reason {
    Code::InvalidPayment.because(format!("The x402 payment is not valid: {cause}."))
}

pub fn unmeterable(cause: &str) -> Reason {
    Code::UnmeterablePayment.because(format!("The x402 payment cannot be metered: {cause}."))
}

/// Verifies `attached`, and returns the payment that its signature authorises.
pub fn meter(
    attached: &Value,
    assets: &[Asset],
    is_keyless: bool,
) -> Result<(Payment, AttachedPayment), Reason> {
    let version = attached["x402Version"]
        .as_u64()
        .filter(|version| (1..=2).contains(version));
    let version = version
        .ok_or_else(|| unmeterable("only versions 1 and 2 are understood, as JSON objects"))?;
    let offer = if version == 1 {
        attached
    } else {
        &attached["accepted"]
    };
    let method = &offer["extra"]["assetTransferMethod"];
    let is_eip3009 = offer["scheme"] == "exact" && (method.is_null() || method == "eip3009");
    let payload = Payload::deserialize(&attached["payload"])
        .ok()
        .filter(|_| is_eip3009);
    let Payload {
        signature,
        authorization,
    } = payload.ok_or_else(|| {
        unmeterable("only the EVM `exact` scheme with a whole EIP-3009 authorization is understood")
    })?;

    let is_named = |asset: &&Asset| match version {
        1 => asset
            .network
            .as_ref()
            .is_some_and(|name| offer["network"] == *name),
        _ => offer["network"] == asset.chain() && asset.address.is(&offer["asset"]),
    };
    let mut named = assets.iter().filter(is_named).peekable();
    named.peek().ok_or_else(|| {
        unmeterable("its network and asset are not among the gateway's x402 assets")
    })?;
    // The token and the chain appear only in the signing domain, so only the signature can identify
    // them.
    let asset = named.find(|asset| authorization.is_signed(&signature, asset));
    let asset = asset.ok_or_else(|| {
        invalid("its signature is not the payer's own, over these terms and this asset")
    })?;

    let amount = Money::from_argument(
        &authorization.value.to_string(),
        Unit::Minor,
        asset.currency,
    );
    let amount = amount.map_err(|error| invalid(&error.to_string()))?;
    let payee = Payee::account(&format!("address:{}", authorization.to))
        .map_err(|error| invalid(&error.to_string()))?;
    if version == 2
        && !(offer["amount"] == json!(amount.to_argument(Unit::Minor))
            && authorization.to.is(&offer["payTo"]))
    {
        return Err(invalid(&format!(
            "it is signed for {amount} to {payee}, which its `accepted` terms do not state"
        )));
    }
    let asset = asset.id();
    let terms = AttachedPayment {
        nonce: format!("{asset} {} {}", authorization.from, authorization.nonce),
        valid_before: authorization.valid_before.saturated(),
        is_keyless,
        asset,
    };
    Ok((
        Payment {
            amount,
            payee,
            direction: Direction::Out,
        },
        terms,
    ))
}

/// The names, as in [`AttachedPayment::asset`], of those assets that are worth nothing.
pub fn test_assets(assets: &[Asset]) -> Vec<String> {
    assets
        .iter()
        .filter(|asset| asset.simulated)
        .map(Asset::id)
        .collect()
}

impl Asset {
    fn id(&self) -> String {
        format!("{}/erc20:{}", self.chain(), self.address)
    }

    fn chain(&self) -> String {
        format!("eip155:{}", self.chain_id)
    }
}

/// Whether an upstream asks for payment in place of doing the work.
pub fn is_challenge(result: &CallToolResult) -> bool {
    let answer = Answer::of_result(result);
    result.is_error == Some(true)
        && answer.field("x402Version").is_some()
        && answer.field("accepts.0").is_some()
}

/// How a paid call ended, and its transaction. It never fails: whoever has the signature can spend
/// it.
pub fn outcome(result: Option<&CallToolResult>) -> (State, Option<String>) {
    let response = result.and_then(|result| result.meta.as_ref()?.get(RESPONSE_KEY));
    let state = match (response, result) {
        (Some(response), _) if response["success"] == true => State::Succeeded,
        (None, Some(result)) if result.is_error != Some(true) => State::Pending,
        _ => State::Unknown,
    };
    let transaction = response
        .and_then(|response| response["transaction"].as_str())
        .filter(|hash| !hash.is_empty());
    (state, transaction.map(str::to_owned))
}
