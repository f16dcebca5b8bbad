//! Exact money: an integer of minor units with its currency.

mod currency;
mod written;

use std::fmt;
use std::str::FromStr;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

pub use currency::Currency;

use crate::base::text::quoted;

/// Fifteen digits survive an upstream that reads amounts as doubles, and thousands of such
/// amounts still add up within 64 bits.
pub const MAX_AMOUNT_MINOR: i64 = 999_999_999_999_999;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum MoneyError {
    #[error("{0} is not a known currency; use an ISO 4217 code such as KES, or USDC")]
    UnknownCurrency(String),
    #[error("{0} is not a plain decimal number such as 1500.50")]
    NotANumber(String),
    #[error("{0} is not an amount with a currency; write it like \"1,500.50 KES\"")]
    NotMoney(String),
    #[error(
        "{0} is ambiguous: commas separate thousands and a point starts the decimals, as in 1,500.50"
    )]
    Ambiguous(String),
    #[error("the amount must be above zero")]
    NotPositive,
    #[error("the amount is too large or too long; the limit is 15 digits of minor units")]
    OutOfRange,
    #[error("{currency} amounts have at most {decimals} decimal places")]
    TooPrecise { currency: Currency, decimals: u32 },
    #[error("costs are in USD, not {0}")]
    CostCurrency(Currency),
}

/// How a tool counts its amount argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// Shillings, naira, dollars.
    Major,
    /// Cents, kobo, millionths of a USDC.
    Minor,
}

/// Written and stored as people read it: `1,500.50 KES`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Money {
    pub amount_minor: i64,
    pub currency: Currency,
}

impl Money {
    /// Reads a tool's amount argument: the text of a JSON number, or a string holding one.
    pub fn from_argument(text: &str, unit: Unit, currency: Currency) -> Result<Self, MoneyError> {
        let decimals = if unit == Unit::Major {
            currency.decimals()
        } else {
            0
        };
        let number = parse_number(text)?;
        if number <= Decimal::ZERO {
            return Err(MoneyError::NotPositive);
        }
        Ok(Self {
            amount_minor: scale(number, decimals, currency)?,
            currency,
        })
    }

    /// The shortest plain decimal for this amount, which is what upstreams are sent.
    pub fn to_argument(self, unit: Unit) -> String {
        match unit {
            Unit::Minor => self.amount_minor.to_string(),
            Unit::Major => Decimal::new(self.amount_minor, self.currency.decimals())
                .normalize()
                .to_string(),
        }
    }
}

impl FromStr for Money {
    type Err = MoneyError;

    fn from_str(text: &str) -> Result<Self, MoneyError> {
        let (number, currency) = written::split(text)?;
        written::read(number, currency)
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        written::write(*self, f)
    }
}

impl TryFrom<String> for Money {
    type Error = MoneyError;

    fn try_from(text: String) -> Result<Self, MoneyError> {
        text.parse()
    }
}

impl From<Money> for String {
    fn from(money: Money) -> Self {
        money.to_string()
    }
}

/// What running a tool costs, in millionths of a US dollar. Written like `0.002 USD`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cost {
    pub micro_usd: i64,
}

impl Cost {
    pub fn is_free(self) -> bool {
        self.micro_usd == 0
    }

    /// Reads a bare number of dollars, as profiles write it.
    pub fn from_usd(text: &str) -> Result<Self, MoneyError> {
        written::read(text, Currency::MICRO_USD).map(|money| Self {
            micro_usd: money.amount_minor,
        })
    }

    /// The same amount as money with six decimal places, for arithmetic and display.
    pub fn as_money(self) -> Money {
        Money {
            amount_minor: self.micro_usd,
            currency: Currency::MICRO_USD,
        }
    }
}

impl TryFrom<String> for Cost {
    type Error = MoneyError;

    fn try_from(text: String) -> Result<Self, MoneyError> {
        match written::split(&text)? {
            (number, currency) if currency.code() == "USD" => Self::from_usd(number),
            (_, currency) => Err(MoneyError::CostCurrency(currency)),
        }
    }
}

impl From<Cost> for String {
    fn from(cost: Cost) -> Self {
        cost.as_money().to_string()
    }
}

fn parse_number(text: &str) -> Result<Decimal, MoneyError> {
    // `Decimal` also takes `1_000`, `+1` and `.5`; upstreams disagree on those, so they stay out.
    let digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.strip_prefix('-').unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
    if !(digits(whole)
        && digits(fraction)
        && digits(exponent.strip_prefix(['+', '-']).unwrap_or(exponent)))
    {
        return Err(MoneyError::NotANumber(quoted(text)));
    }
    // The exact parser refuses digits that it cannot hold; the scientific one would round them.
    let exact = Decimal::from_str_exact(mantissa).map_err(|_| MoneyError::OutOfRange)?;
    if mantissa.len() == text.len() {
        return Ok(exact);
    }
    Decimal::from_scientific(text).map_err(|_| MoneyError::OutOfRange)
}

fn scale(number: Decimal, decimals: u32, currency: Currency) -> Result<i64, MoneyError> {
    let number = number.normalize();
    let spare = decimals
        .checked_sub(number.scale())
        .ok_or(MoneyError::TooPrecise { currency, decimals })?;
    number
        .mantissa()
        .checked_mul(10_i128.pow(spare))
        .and_then(|minor| i64::try_from(minor).ok())
        .filter(|minor| *minor <= MAX_AMOUNT_MINOR)
        .ok_or(MoneyError::OutOfRange)
}

#[cfg(test)]
mod tests;
