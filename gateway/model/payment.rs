//! The money that one call moves.

use serde::{Deserialize, Serialize};

use super::money::{Money, Unit};
use super::payee::Payee;
use crate::base::text::quoted;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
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
}

impl Figures {
    pub fn of(money: Money) -> Self {
        let amount = Some((money.to_argument(Unit::Major), Unit::Major));
        Self {
            amount,
            currency: Some(money.currency.to_string()),
            is_unreadable: false,
        }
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
