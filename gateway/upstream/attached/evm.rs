//! The tokens that Lango knows, and the signed messages that move them: EIP-3009 and Permit2.

use serde::Deserialize;

use super::eip712::{Address, Bytes, Uint, Word, hash_struct, hash_text, padded};
use super::unmeterable;
use crate::model::money::Currency;
use crate::model::reason::Reason;

/// These three contracts have the same address on every chain.
const PERMIT2: &str = "0x000000000022D473030F116dDEE9F6B43aC78BA3";
const EXACT_PROXY: &str = "0x402085c248EeA27D92E8b30b2C58ed07f9E20001";
const UP_TO_PROXY: &str = "0x4020A4f3b7b90ccA423B9fabCc0CE57C6C240002";

const TOKEN_DOMAIN: &str =
    "EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)";
const PERMIT2_DOMAIN: &str = "EIP712Domain(string name,uint256 chainId,address verifyingContract)";
const TRANSFER: &str = "TransferWithAuthorization(address from,address to,uint256 value,\
                        uint256 validAfter,uint256 validBefore,bytes32 nonce)";
const PERMIT_TRANSFER: &str = "PermitWitnessTransferFrom(TokenPermissions permitted,\
                               address spender,uint256 nonce,uint256 deadline,Witness witness)";
const PERMISSIONS: &str = "TokenPermissions(address token,uint256 amount)";
const EXACT_WITNESS: &str = "Witness(address to,uint256 validAfter)";
const UP_TO_WITNESS: &str = "Witness(address to,address facilitator,uint256 validAfter)";
const ALLOWANCE: &str =
    "Permit(address owner,address spender,uint256 value,uint256 nonce,uint256 deadline)";

/// A token on one chain, with the domain that its transfers are signed in.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Asset {
    pub currency: Currency,
    pub(super) chain_id: u64,
    /// The chain's name in version 1 of x402.
    pub(super) network: Option<String>,
    pub(super) address: Address,
    name: String,
    version: String,
    /// A test network's token, which is worth nothing.
    #[serde(default)]
    pub(super) simulated: bool,
}

impl Asset {
    pub(super) fn id(&self) -> String {
        format!("{}/erc20:{}", self.chain(), self.address)
    }

    pub(super) fn chain(&self) -> String {
        format!("eip155:{}", self.chain_id)
    }

    fn domain(&self) -> Word {
        let (name, version) = (hash_text(&self.name), hash_text(&self.version));
        let chain = padded(&self.chain_id.to_be_bytes());
        hash_struct(TOKEN_DOMAIN, &[name, version, chain, self.address.word()])
    }
}

/// What a verified signature lets its holder take.
pub(super) struct Transfer<'a> {
    pub asset: &'a Asset,
    pub to: Address,
    pub value: Uint,
    /// Whether the holder may take less than `value`.
    pub is_maximum: bool,
    /// Names the authorization as the chain does, which accepts it once. So it is the same whichever
    /// protocol carries it.
    pub nonce: String,
    pub valid_before: u64,
}

/// Verifies a signature against each asset that a payment names. The token and the chain are part
/// of what was signed, so only the signature can tell which asset is meant.
pub(super) fn verified_in<'a>(
    named: impl Iterator<Item = &'a Asset>,
    verify: impl Fn(&'a Asset) -> Result<Transfer<'a>, Reason>,
) -> Result<Transfer<'a>, Reason> {
    let unknown = || unmeterable("its network and token are not among the gateway's `x402_assets`");
    let outcome = named.map(verify).reduce(Result::or);
    outcome.unwrap_or_else(|| Err(unknown()))
}

/// An EIP-3009 transfer, which the token itself carries out.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Authorization {
    from: Address,
    to: Address,
    value: Uint,
    valid_after: Uint,
    valid_before: Uint,
    nonce: Bytes<32>,
}

impl Authorization {
    pub fn verify<'a>(&self, signature: &str, asset: &'a Asset) -> Result<Transfer<'a>, Reason> {
        let members = [
            self.from.word(),
            self.to.word(),
            self.value.word(),
            self.valid_after.word(),
            self.valid_before.word(),
            self.nonce.word(),
        ];
        let message = hash_struct(TRANSFER, &members);
        self.from.check_signed(signature, asset.domain(), message)?;
        Ok(Transfer {
            asset,
            to: self.to,
            value: self.value,
            is_maximum: false,
            nonce: format!("{} {} {}", asset.id(), self.from, self.nonce),
            valid_before: self.valid_before.saturated(),
        })
    }
}

/// A transfer through Permit2, which lets `spender` send the tokens anywhere. The payee is known
/// only if the spender is one of x402's two proxy contracts, which pay the witness's `to`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Permit2Authorization {
    from: Address,
    permitted: Permissions,
    spender: Address,
    nonce: Uint,
    deadline: Uint,
    witness: Witness,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Permissions {
    token: Address,
    amount: Uint,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Witness {
    to: Address,
    /// Only in the `upto` scheme: who chooses the amount.
    facilitator: Option<Address>,
    valid_after: Uint,
}

impl Permit2Authorization {
    pub fn verify<'a>(&self, signature: &str, asset: &'a Asset) -> Result<Transfer<'a>, Reason> {
        let (to, valid_after) = (self.witness.to.word(), self.witness.valid_after.word());
        let (proxy, witness_type, witness) = match self.witness.facilitator {
            None => (EXACT_PROXY, EXACT_WITNESS, vec![to, valid_after]),
            Some(by) => (UP_TO_PROXY, UP_TO_WITNESS, vec![to, by.word(), valid_after]),
        };
        if self.spender != Address::known(proxy) {
            return Err(unmeterable(
                "its spender is not the scheme's own contract, and so could pay anyone",
            ));
        }
        let Permissions { token, amount } = self.permitted;
        if token != asset.address {
            return Err(unmeterable("it permits another token than it names"));
        }
        let domain = [
            hash_text("Permit2"),
            padded(&asset.chain_id.to_be_bytes()),
            Address::known(PERMIT2).word(),
        ];
        let members = [
            hash_struct(PERMISSIONS, &[token.word(), amount.word()]),
            self.spender.word(),
            self.nonce.word(),
            self.deadline.word(),
            hash_struct(witness_type, &witness),
        ];
        let encoded_type = [PERMIT_TRANSFER, PERMISSIONS, witness_type].concat();
        self.from.check_signed(
            signature,
            hash_struct(PERMIT2_DOMAIN, &domain),
            hash_struct(&encoded_type, &members),
        )?;
        // One payer's Permit2 nonces are shared by all tokens of a chain.
        let nonce = hex::encode(self.nonce.word());
        Ok(Transfer {
            asset,
            to: self.witness.to,
            value: amount,
            is_maximum: self.witness.facilitator.is_some(),
            nonce: format!("{}/permit2 {} 0x{nonce}", asset.chain(), self.from),
            valid_before: self.deadline.saturated(),
        })
    }
}

/// An EIP-2612 allowance. One for Permit2 moves nothing by itself. One for anyone else is money.
#[derive(Deserialize)]
pub(super) struct Allowance {
    from: Address,
    amount: Uint,
    nonce: Uint,
    deadline: Uint,
    signature: String,
}

impl Allowance {
    pub fn is_for_permit2(&self, asset: &Asset) -> bool {
        let members = [
            self.from.word(),
            Address::known(PERMIT2).word(),
            self.amount.word(),
            self.nonce.word(),
            self.deadline.word(),
        ];
        let message = hash_struct(ALLOWANCE, &members);
        let signed = self
            .from
            .check_signed(&self.signature, asset.domain(), message);
        signed.is_ok()
    }
}
