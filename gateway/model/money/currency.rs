//! Currencies and the size of their minor unit.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::MoneyError;
use crate::base::text::quoted;

/// Stablecoins have no ISO 4217 entry.
const STABLECOINS: [Currency; 3] = [
    Currency {
        code: "USDC",
        decimals: 6,
    },
    Currency {
        code: "USDT",
        decimals: 6,
    },
    Currency {
        code: "EURC",
        decimals: 6,
    },
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Currency {
    code: &'static str,
    decimals: u32,
}

impl Currency {
    /// Dollars counted in millionths, for tool costs that are far below a cent.
    pub(super) const MICRO_USD: Self = Self {
        code: "USD",
        decimals: 6,
    };

    pub fn code(self) -> &'static str {
        self.code
    }

    pub fn decimals(self) -> u32 {
        self.decimals
    }
}

impl FromStr for Currency {
    type Err = MoneyError;

    fn from_str(text: &str) -> Result<Self, MoneyError> {
        let code = text.trim().to_ascii_uppercase();
        let iso = || {
            let currency = iso_currency::Currency::from_code(&code)?;
            Some(Self {
                code: currency.code(),
                decimals: currency.exponent()?.into(),
            })
        };
        iso()
            .or_else(|| STABLECOINS.into_iter().find(|coin| coin.code == code))
            .ok_or_else(|| MoneyError::UnknownCurrency(quoted(text)))
    }
}

impl fmt::Display for Currency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.code)
    }
}

impl Serialize for Currency {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.code)
    }
}

impl<'de> Deserialize<'de> for Currency {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}
