//! Typed data as Ethereum signs it (EIP-712): its values, its hashes, and who signed one.

use std::fmt;

use k256::U256;
use k256::ecdsa::{RecoveryId, Signature, VerifyingKey};
use serde::Deserialize;
use serde_json::Value;
use sha3::{Digest, Keccak256};

use super::{invalid, unmeterable};
use crate::model::reason::Reason;

/// One member of a struct, as it is hashed.
pub(super) type Word = [u8; 32];

const MAX_UINT_DIGITS: usize = 78;
/// Two for `0x`, and two for each of the 65 bytes.
const KEY_SIGNATURE_CHARS: usize = 132;

/// Written as `0x` and hex digits in either case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Bytes<const N: usize>([u8; N]);

pub(super) type Address = Bytes<20>;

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

impl<const N: usize> Bytes<N> {
    pub fn word(self) -> Word {
        padded(&self.0)
    }
}

impl Address {
    /// The address of a well-known contract.
    pub fn known(text: &str) -> Self {
        Self::try_from(text.to_owned()).expect("a constant address is well formed")
    }

    pub fn is(self, text: &Value) -> bool {
        Self::deserialize(text).is_ok_and(|other| other == self)
    }

    /// Checks that this account's own key signed `message` within `domain`.
    pub fn check_signed(self, signature: &str, domain: Word, message: Word) -> Result<(), Reason> {
        if signature.len() > KEY_SIGNATURE_CHARS {
            return Err(unmeterable(
                "it is signed by a contract wallet, which only the chain can verify",
            ));
        }
        let hash = Keccak256::digest([&[0x19, 0x01][..], &domain, &message].concat());
        let key_hash = || {
            let Bytes::<65>(bytes) = signature.to_owned().try_into().ok()?;
            let recovery = RecoveryId::from_byte(bytes[64].checked_sub(27).unwrap_or(bytes[64]))?;
            let signature = Signature::from_slice(&bytes[..64]).ok()?;
            let key = VerifyingKey::recover_from_prehash(&hash, &signature, recovery).ok()?;
            Some(Keccak256::digest(&key.to_sec1_point(false).as_bytes()[1..]))
        };
        if key_hash().is_some_and(|key_hash| key_hash[12..] == self.0) {
            return Ok(());
        }
        Err(invalid(
            "its signature is not the payer's own, over these terms and this asset",
        ))
    }
}

/// A `uint256`, written as a string of decimal digits.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Uint(Word);

impl TryFrom<String> for Uint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_plain =
            text.len() <= MAX_UINT_DIGITS && text.bytes().all(|byte| byte.is_ascii_digit());
        let number = is_plain.then(|| U256::from_str_radix_vartime(&text, 10).ok());
        let number = number.flatten().ok_or("expected decimal digits")?;
        Ok(Self(padded(&number.to_be_bytes())))
    }
}

impl Uint {
    pub fn word(self) -> Word {
        self.0
    }

    pub fn saturated(self) -> u64 {
        let mut bytes = self.0.iter();
        let number = bytes.try_fold(0_u64, |number, byte| {
            Some(number.checked_mul(256)? + u64::from(*byte))
        });
        number.unwrap_or(u64::MAX)
    }
}

pub(super) fn padded(bytes: &[u8]) -> Word {
    let mut word = Word::default();
    word[32 - bytes.len()..].copy_from_slice(bytes);
    word
}

pub(super) fn hash_text(text: &str) -> Word {
    Keccak256::digest(text).into()
}

/// `encoded_type` is the struct's own signature, and then those of the structs within it, by name.
pub(super) fn hash_struct(encoded_type: &str, members: &[Word]) -> Word {
    let hash = Keccak256::new_with_prefix(hash_text(encoded_type));
    hash.chain_update(members.as_flattened()).finalize().into()
}
