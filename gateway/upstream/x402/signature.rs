//! Checks who signed an EIP-3009 transfer, and for which token: EIP-712 hashing and key recovery.

use std::fmt;

use k256::ecdsa::{RecoveryId, Signature, VerifyingKey};
use serde::Deserialize;
use serde_json::Value;
use sha3::{Digest, Keccak256};

use super::Asset;

const DOMAIN_TYPE: &str =
    "EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)";
const TRANSFER_TYPE: &str = "TransferWithAuthorization(address from,address to,uint256 value,uint256 validAfter,\
                             uint256 validBefore,bytes32 nonce)";

/// Written as `0x` and hex digits in either case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Bytes<const N: usize>([u8; N]);

pub type Address = Bytes<20>;

impl<const N: usize> TryFrom<String> for Bytes<N> {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let bytes = text
            .strip_prefix("0x")
            .and_then(|digits| hex::decode(digits).ok()?.try_into().ok());
        bytes
            .map(Self)
            .ok_or_else(|| format!("expected 0x and {} hex digits", 2 * N))
    }
}

impl<const N: usize> fmt::Display for Bytes<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0x{}", hex::encode(self.0))
    }
}

impl Address {
    pub(super) fn is(self, text: &Value) -> bool {
        Self::deserialize(text).is_ok_and(|other| other == self)
    }
}

/// Written as a string of decimal digits.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Uint(u128);

impl TryFrom<String> for Uint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
            .ok()
            .filter(|_| !text.starts_with('+'))
            .map(Self)
            .ok_or("expected decimal digits")
    }
}

impl fmt::Display for Uint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Uint {
    pub fn saturated(self) -> u64 {
        self.0.try_into().unwrap_or(u64::MAX)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Authorization {
    pub from: Address,
    pub to: Address,
    pub value: Uint,
    valid_after: Uint,
    pub valid_before: Uint,
    pub nonce: Bytes<32>,
}

impl Authorization {
    /// Whether the payer's key signed this transfer of `asset`. A contract wallet's signature needs
    /// the chain to verify, so it is rejected.
    pub fn is_signed(&self, signature: &str, asset: &Asset) -> bool {
        let signer = || {
            let Bytes::<65>(bytes) = signature.to_owned().try_into().ok()?;
            let recovery = RecoveryId::from_byte(bytes[64].checked_sub(27).unwrap_or(bytes[64]))?;
            let signature = Signature::from_slice(&bytes[..64]).ok()?;
            let key =
                VerifyingKey::recover_from_prehash(&self.hash_for(asset), &signature, recovery)
                    .ok()?;
            Some(Keccak256::digest(&key.to_sec1_point(false).as_bytes()[1..]))
        };
        signer().is_some_and(|key_hash| key_hash[12..] == self.from.0)
    }

    fn hash_for(&self, asset: &Asset) -> [u8; 32] {
        let (name, version) = (
            Keccak256::digest(&asset.name),
            Keccak256::digest(&asset.version),
        );
        let domain = hash_struct(
            DOMAIN_TYPE,
            &[
                &name,
                &version,
                &asset.chain_id.to_be_bytes(),
                &asset.address.0,
            ],
        );
        let [value, after, before] =
            [self.value, self.valid_after, self.valid_before].map(|number| number.0.to_be_bytes());
        let transfer = hash_struct(
            TRANSFER_TYPE,
            &[
                &self.from.0,
                &self.to.0,
                &value,
                &after,
                &before,
                &self.nonce.0,
            ],
        );
        Keccak256::digest([&[0x19, 0x01][..], &domain, &transfer].concat()).into()
    }
}

fn hash_struct(type_name: &str, members: &[&[u8]]) -> [u8; 32] {
    let mut hash = Keccak256::new_with_prefix(Keccak256::digest(type_name));
    for member in members {
        hash.update(&[0; 32][member.len()..]);
        hash.update(member);
    }
    hash.finalize().into()
}
