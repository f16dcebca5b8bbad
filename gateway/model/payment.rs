//! The money that one call moves.

use serde::{Deserialize, Serialize};

use super::money::{Currency, Money, Unit};
use super::payee::Payee;
use crate::base::text::quoted;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
    strum::IntoStaticStr,
    clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Direction {
    Out,
    In,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payment {
    /// All that moves, fees included.
    pub amount: Money,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub fee_minor: i64,
    /// The other party: who is paid, or for money in, who is asked to pay.
    pub payee: Payee,
    pub direction: Direction,
}

fn is_zero(amount_minor: &i64) -> bool {
    *amount_minor == 0
}

impl Payment {
    /// The amount that the payment was asked for.
    pub fn without_fees(&self) -> Money {
        Money {
            amount_minor: self.amount.amount_minor - self.fee_minor,
            ..self.amount
        }
    }

    pub fn fee(&self) -> Option<Money> {
        (self.fee_minor != 0).then_some(Money {
            amount_minor: self.fee_minor,
            ..self.amount
        })
    }
}

/// The amount and currency in a provider's report. Either may be missing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Figures {
    pub amount: Option<(String, Unit)>,
    pub currency: Option<String>,
    /// The report should state an amount or a currency, and none could be read in it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unreadable: bool,
    /// What a payer was asked for, where the report says so and the amount is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub price: Option<(String, Unit)>,
}

impl Figures {
    pub fn of(money: Money) -> Self {
        let amount = (money.to_argument(Unit::Major), Unit::Major);
        Self::stated(amount, Some(money.currency.code()))
    }

    pub fn stated(amount: (String, Unit), currency: Option<&str>) -> Self {
        Self {
            amount: Some(amount),
            currency: currency.map(str::to_owned),
            ..Self::default()
        }
    }

    /// The amount, if it can be read and is above zero. `currency` stands in for a missing one.
    pub fn money(&self, currency: Option<Currency>) -> Option<Money> {
        let (text, unit) = self.amount.as_ref().filter(|_| !self.is_unreadable)?;
        let currency = (self.currency.as_ref()).map_or(currency, |code| code.parse().ok())?;
        Money::from_argument(text, *unit, currency).ok()
    }

    /// Whether a payer who was asked for `asked` paid that, and the provider's fee on top.
    pub fn is_price_and_fee(&self, asked: Money, fee: Option<Money>) -> bool {
        // A provider rounds up when it adds its fee to a price.
        const ROUNDING_MINOR: i64 = 5;
        let is_the_price = (self.price.iter())
            .any(|(text, unit)| Money::from_argument(text, *unit, asked.currency) == Ok(asked));
        let most_minor = fee.map_or(i64::MAX, |fee| fee.amount_minor + ROUNDING_MINOR);
        is_the_price
            && self.money(Some(asked.currency)).is_some_and(|paid| {
                paid.currency == asked.currency
                    && (0..=most_minor).contains(&(paid.amount_minor - asked.amount_minor))
            })
    }

    pub fn agree_with(&self, money: Money) -> bool {
        !self.is_unreadable
            && self
                .currency
                .as_ref()
                .is_none_or(|code| code.parse() == Ok(money.currency))
            && self.amount.as_ref().is_none_or(|(text, unit)| {
                Money::from_argument(text, *unit, money.currency) == Ok(money)
            })
    }

    /// Describes the reported money for a message. A missing currency defaults to that of `asked`.
    pub fn beside(&self, asked: Money) -> String {
        if self.is_unreadable {
            return "money whose amount or currency cannot be read".to_owned();
        }
        let code = self.currency.as_deref().unwrap_or(asked.currency.code());
        let Some((text, unit)) = &self.amount else {
            return format!("an amount in {}", quoted(code));
        };
        let money = code
            .parse()
            .and_then(|currency| Money::from_argument(text, *unit, currency));
        money.map_or_else(
            |_| quoted(&format!("{text} {code}")),
            |money| money.to_string(),
        )
    }
}
