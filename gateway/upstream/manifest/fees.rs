//! Fees: money that moves on top of a payment's amount.

use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::payment::{is_zero, read_currency, read_money};
use crate::model::argument_path::ArgumentPath;
use crate::model::money::{Currency, Money, Unit};
use crate::model::reason::{Code, Reason};

/// One of `argument`, `fixed` and `percent`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FeeSpec {
    /// In the unit of the amount. A call may leave it out.
    pub(super) argument: Option<ArgumentPath>,
    pub(super) currency_argument: Option<ArgumentPath>,
    fixed: Option<Money>,
    percent: Option<Percent>,
    /// It applies only to a larger amount than this.
    above: Option<Money>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Percent(Decimal);

impl TryFrom<String> for Percent {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let percent = Decimal::from_str_exact(&text).ok().filter(|percent| {
            Decimal::ZERO < *percent && *percent <= Decimal::ONE_HUNDRED && percent.scale() <= 6
        });
        percent.map(Self).ok_or("write a percentage like \"2.9\"")
    }
}

impl FeeSpec {
    pub(super) fn check(&self, currency: Option<Currency>) -> Result<(), &'static str> {
        let kinds = [
            self.argument.is_some(),
            self.fixed.is_some(),
            self.percent.is_some(),
        ];
        if kinds.iter().filter(|is_given| **is_given).count() != 1 {
            Err("each fee needs one of `argument`, `fixed` and `percent`")
        } else if self.argument.is_some() && self.above.is_some() {
            Err("`above` is for a `fixed` or `percent` fee")
        } else if self.argument.is_none() && self.currency_argument.is_some() {
            Err("a fee's `currency_argument` needs its `argument`")
        } else if currency.is_some_and(|currency| self.foreign_to(currency).is_some()) {
            Err("a fee must be in the currency of its payment")
        } else {
            Ok(())
        }
    }

    fn foreign_to(&self, currency: Currency) -> Option<Currency> {
        let figures = self.fixed.iter().chain(&self.above);
        figures
            .map(|money| money.currency)
            .find(|own| *own != currency)
    }

    /// The fee that an item's arguments state, in minor units.
    pub(super) fn stated(
        &self,
        arguments: &mut Map<String, Value>,
        index: usize,
        (unit, currency): (Unit, Currency),
    ) -> Result<i64, Reason> {
        let is_charged = |path: &&ArgumentPath| {
            (path.in_item(arguments, index)).is_some_and(|fee| !fee.is_null() && !is_zero(fee))
        };
        let Some(path) = self.argument.as_ref().filter(is_charged) else {
            return Ok(0);
        };
        if let Some(own) = &self.currency_argument
            && read_currency(own, arguments, index)? != currency
        {
            return Err(Code::InvalidCurrency
                .because(format!("`{own}` must be {currency}, as the amount is.")));
        }
        Ok(read_money(path, arguments, index, unit, currency)?.amount_minor)
    }

    /// The fee that follows from an amount, in minor units. A percentage is rounded up.
    pub(super) fn on(&self, amount: Money) -> Result<i64, Reason> {
        if let Some(own) = self.foreign_to(amount.currency) {
            return Err(Code::InvalidCurrency
                .because(format!("The fees of this tool are known only in {own}.")));
        }
        if (self.above).is_some_and(|above| amount.amount_minor <= above.amount_minor) {
            return Ok(0);
        }
        let share = self.percent.map(|Percent(percent)| {
            let exact = Decimal::from(amount.amount_minor) * percent / Decimal::ONE_HUNDRED;
            exact.ceil().to_i64().unwrap_or(i64::MAX)
        });
        Ok(share
            .or(self.fixed.map(|fee| fee.amount_minor))
            .unwrap_or(0))
    }
}
