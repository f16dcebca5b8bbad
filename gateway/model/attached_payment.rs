//! A payment that comes with a call, signed by the agent's own wallet.

use serde::{Deserialize, Serialize};

/// What the ledger keeps of an attached payment. The signature is money, and is never kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AttachedPayment {
    /// As in CAIP-19: `eip155:8453/erc20:0x…`.
    pub asset: String,
    /// With the asset and the payer, which together can spend it only once.
    pub nonce: String,
    /// Unix seconds.
    pub valid_before: u64,
    /// It came with a read, which has no idempotency key.
    pub is_keyless: bool,
}
