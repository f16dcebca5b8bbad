//! The money that one call moves.

use serde::{Deserialize, Serialize};

use crate::money::{Money, Unit};
use crate::payee::Payee;
use crate::reason::quoted;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Direction {
    Out,
    In,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payment {
    pub amount: Money,
    /// The other party: who is paid, or for money in, who is asked to pay.
    pub payee: Payee,
    pub direction: Direction,
}

/// The money that a provider says a call moved, as far as it says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Figures {
    pub amount: Option<(String, Unit)>,
    pub currency: Option<String>,
}

impl Figures {
    pub fn of(money: Money) -> Self {
        Self { amount: Some((money.to_argument(Unit::Major), Unit::Major)), currency: Some(money.currency.to_string()) }
    }

    pub fn agree_with(&self, money: Money) -> bool {
        self.currency.as_ref().is_none_or(|code| code.parse() == Ok(money.currency))
            && self
                .amount
                .as_ref()
                .is_none_or(|(text, unit)| Money::from_argument(text, *unit, money.currency) == Ok(money))
    }

    /// In words, taking the currency to be that of `asked` where none is stated.
    pub fn beside(&self, asked: Money) -> String {
        let code = self.currency.as_deref().unwrap_or(asked.currency.code());
        let Some((text, unit)) = &self.amount else { return format!("an amount in {}", quoted(code)) };
        let money = code.parse().and_then(|currency| Money::from_argument(text, *unit, currency));
        money.map_or_else(|_| quoted(&format!("{text} {code}")), |money| money.to_string())
    }
}
