//! A payment that comes with a call, signed by the agent's own wallet.

use serde::{Deserialize, Serialize};

/// The ledger's record of an attached payment. The signature is never stored, because anyone who
/// has it can spend it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AttachedPayment {
    /// As in CAIP-19: `eip155:8453/erc20:0x…`.
    pub asset: String,
    /// The asset, payer and nonce together, which identify a single-use authorization.
    pub nonce: String,
    /// Unix seconds.
    pub valid_before: u64,
    /// The payment was attached to a read, which has no idempotency key.
    pub is_keyless: bool,
    /// The amount is the most that the seller may take, as in x402's `upto`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_maximum: bool,
}
