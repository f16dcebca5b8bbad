//! Finds the payments in a call's arguments, and rewrites their arguments in canonical form.
//!
//! It takes two steps, because an amount or a payee may be in an earlier result, which only the
//! ledger knows. [`ToolSpec::read_payments`] reads what the arguments state, and
//! [`ToolSpec::complete_payments`] adds the rest.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::earlier::{Stated, id_in};
use super::{PayeeSpec, Route, ToolSpec};
use crate::ledger::{Remembered, ResultId};
use crate::model::argument_path::ArgumentPath;
use crate::model::effect::Effect;
use crate::model::money::{Currency, MAX_AMOUNT_MINOR, Money, Unit};
use crate::model::payee::{Country, Payee};
use crate::model::payment::{Direction, Payment};
use crate::model::reason::{Code, Reason};

/// A list is admitted in one transaction, for which every other payment waits.
pub const MAX_ITEMS: usize = 1000;

type Arguments = Map<String, Value>;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "AmountKeys")]
pub struct AmountSpec {
    pub argument: ArgumentPath,
    pub unit: Unit,
    /// The kind of earlier result that `argument` names, and that holds the amount.
    pub(super) from: Option<String>,
    pub(super) sent_as: Option<SentAs>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum SentAs {
    Number,
    String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AmountKeys {
    argument: ArgumentPath,
    unit: Option<Unit>,
    from: Option<String>,
    r#type: Option<SentAs>,
}

impl TryFrom<AmountKeys> for AmountSpec {
    type Error = &'static str;

    fn try_from(keys: AmountKeys) -> Result<Self, Self::Error> {
        let unit = match (keys.unit, &keys.from, keys.r#type) {
            (Some(unit), None, _) => unit,
            (None, Some(_), None) => Unit::Minor,
            (None, None, _) => return Err("missing field `unit`"),
            _ => return Err("an amount `from` an earlier result has no `unit` or `type`"),
        };
        Ok(Self {
            argument: keys.argument,
            unit,
            from: keys.from,
            sent_as: keys.r#type,
        })
    }
}

/// One payment, as far as a call's arguments state it.
#[derive(Clone, Debug, PartialEq)]
pub struct StatedPayment {
    amount: Stated<Money>,
    payee: Stated<Payee>,
    fee_minor: i64,
}

impl StatedPayment {
    /// The earlier results that it needs.
    pub fn earlier(&self) -> impl Iterator<Item = &ResultId> {
        self.amount.id().into_iter().chain(self.payee.id())
    }
}

/// The money of a call, as [`crate::ledger::Intent`] holds it.
#[derive(Default)]
pub struct Payments {
    pub payment: Option<Payment>,
    pub items: Vec<Payment>,
}

impl ToolSpec {
    pub fn money_arguments(&self) -> impl Iterator<Item = &ArgumentPath> {
        let amount = self.amount.iter().map(|amount| &amount.argument);
        let fees = self.fees.iter();
        amount
            .chain(&self.currency_argument)
            .chain(self.payee.iter().flat_map(PayeeSpec::arguments))
            .chain(fees.flat_map(|fee| fee.argument.iter().chain(&fee.currency_argument)))
    }

    /// The kinds of account that it pays, such as `shortcode`.
    pub fn account_kinds(&self) -> impl Iterator<Item = String> {
        self.entries().flat_map(|entry| {
            let remembered = entry.remember.iter().filter_map(|spec| spec.account_kind());
            remembered.chain(entry.payee.as_ref().and_then(PayeeSpec::account_kind))
        })
    }

    /// Those listed as personal, and those that name the payee.
    pub fn personal_arguments(&self) -> Vec<String> {
        let payee = self.payee.iter().flat_map(PayeeSpec::arguments);
        (payee.chain(&self.personal).map(ArgumentPath::to_string)).collect()
    }

    /// Whether a call is a list of payments.
    pub fn pays_a_list(&self) -> bool {
        self.list.is_some()
    }

    pub(super) fn check_money(&self) -> Result<(), String> {
        let currencies =
            usize::from(self.currency.is_some()) + usize::from(self.currency_argument.is_some());
        let says_anything = currencies > 0 || self.payee.is_some() || !self.fees.is_empty();
        let says_anything = says_anything || self.amount.is_some();
        let is_from_earlier = (self.amount.as_ref()).is_some_and(|amount| amount.from.is_some());
        let is_hidden = |path: &ArgumentPath| {
            let mut hidden = self.secret.iter().chain(&self.deny);
            hidden.any(|other| path == other || path.is_within(other))
        };
        let cause = match self.effect {
            Effect::Read | Effect::Write if says_anything => {
                "only `pay` and `collect` tools have a payment"
            }
            Effect::Read if self.implicit_amount => "a read cannot have an implicit amount",
            Effect::Read | Effect::Write => return Ok(()),
            _ if self.implicit_amount && !says_anything => return Ok(()),
            _ if self.amount.is_none() => "it needs `amount`, or `implicit_amount = true` alone",
            _ if is_from_earlier && currencies > 0 => {
                "an amount `from` an earlier result brings its own currency"
            }
            _ if is_from_earlier && self.fees.iter().any(|fee| fee.argument.is_some()) => {
                "a fee can be an `argument` only where the amount is one"
            }
            _ if !is_from_earlier && currencies != 1 => {
                "it needs either `currency` or `currency_argument`"
            }
            _ if self.payee.is_none() => "it needs `payee`",
            _ if self.money_arguments().any(is_hidden) => {
                "its amount, currency and payee can be neither secret nor denied"
            }
            _ => {
                let mut fees = self.fees.iter();
                return Ok(fees.try_for_each(|fee| fee.check(self.currency))?);
            }
        };
        Err(cause.to_owned())
    }

    /// Finds the list whose items are its payments, if there is one.
    pub(super) fn complete_list(&mut self) -> Result<(), String> {
        let mut lists: Vec<_> = self
            .money_arguments()
            .filter_map(ArgumentPath::list)
            .collect();
        lists.dedup();
        let list = lists.pop();
        let mut fees = self.fees.iter().filter_map(|fee| fee.argument.as_ref());
        if !lists.is_empty() || list.as_ref().is_some_and(|list| list.list().is_some()) {
            return Err("its amount, currency, payee and fees can be in one list only".to_owned());
        }
        if fees.any(|fee| fee.list() != list) {
            return Err("in a list, a fee's `argument` must be within each item".to_owned());
        }
        let payee = self.payee.iter().flat_map(PayeeSpec::arguments);
        let mut per_item = payee.chain(self.amount.iter().map(|amount| &amount.argument));
        if list.is_some() && !per_item.any(|path| path.list().is_some()) {
            return Err("a list of payments needs its amount or its payee in each item".to_owned());
        }
        self.list = list;
        Ok(())
    }

    /// Extracts the payments and the matching route, and rewrites `arguments` in canonical form.
    pub fn read_payments(
        &self,
        arguments: &mut Arguments,
        home: Option<Country>,
    ) -> Result<(Vec<StatedPayment>, Option<&Route>), Reason> {
        let (Some(amount), Some(payee)) = (&self.amount, &self.payee) else {
            return Ok((Vec::new(), self.route_of(arguments)?));
        };
        let count = self.count_items(arguments)?;
        // A route may go by the currency, so that is made canonical first.
        if let Some(path) = (self.currency_argument.as_ref()).filter(|path| path.is_top_level()) {
            read_currency(path, arguments, 0)?;
        }
        let route = self.route_of(arguments)?;
        let mut read = |index| {
            let mut fee_minor = 0_i64;
            let amount = match &amount.from {
                Some(kind) => Stated::Earlier(id_in(arguments, index, &amount.argument, kind)?),
                None => {
                    let (path, unit) = (&amount.argument, amount.unit);
                    let currency = self.currency_of(arguments, index)?;
                    for fee in &self.fees {
                        let stated = fee.stated(arguments, index, (unit, currency))?;
                        fee_minor = fee_minor.saturating_add(stated);
                    }
                    Stated::Given(read_money(path, arguments, index, unit, currency)?)
                }
            };
            let only = route.and_then(|route| route.country);
            Ok(StatedPayment {
                amount,
                payee: payee.read(arguments, index, only, home)?,
                fee_minor,
            })
        };
        let payments = (0..count).map(|index| read(index).map_err(self.about_item(index)));
        Ok((payments.collect::<Result<_, _>>()?, route))
    }

    fn count_items(&self, arguments: &Arguments) -> Result<usize, Reason> {
        let Some(list) = &self.list else {
            return Ok(1);
        };
        let count = list.get(arguments).and_then(Value::as_array).map(Vec::len);
        (count.filter(|count| (1..=MAX_ITEMS).contains(count))).ok_or_else(|| {
            Code::InvalidArguments.because(format!(
                "`{list}` must be a list of 1 to {MAX_ITEMS} payments."
            ))
        })
    }

    fn currency_of(&self, arguments: &mut Arguments, index: usize) -> Result<Currency, Reason> {
        match (self.currency, &self.currency_argument) {
            (Some(currency), _) => Ok(currency),
            (None, Some(path)) => read_currency(path, arguments, index),
            (None, None) => Err(Code::InvalidCurrency.because("This tool has no currency.")),
        }
    }

    fn about_item(&self, index: usize) -> impl Fn(Reason) -> Reason {
        move |mut reason| {
            if self.pays_a_list() {
                reason.message = format!("Item {}: {}", index + 1, reason.message);
            }
            reason
        }
    }

    /// Adds what the `earlier` results hold, the fees, and for a list the total.
    pub fn complete_payments(
        &self,
        stated: &[StatedPayment],
        earlier: &BTreeMap<ResultId, Remembered>,
    ) -> Result<Payments, Reason> {
        let mut items = Vec::with_capacity(stated.len());
        for (index, item) in stated.iter().enumerate() {
            items.push((self.complete_payment(item, earlier)).map_err(self.about_item(index))?);
        }
        let Some(first) = items.first().filter(|_| self.pays_a_list()) else {
            return Ok(Payments {
                payment: items.pop(),
                items,
            });
        };
        let currency = first.amount.currency;
        if items.iter().any(|item| item.amount.currency != currency) {
            return Err(Code::InvalidCurrency
                .because("The payments of one list must all be in one currency."));
        }
        let total = Payment {
            amount: sum(items.iter().map(|item| item.amount.amount_minor), currency)?,
            fee_minor: items.iter().map(|item| item.fee_minor).sum(),
            payee: Payee::account(&format!("list:{}-payments", items.len()))
                .map_err(|error| Code::InvalidPayee.because(error.to_string()))?,
            direction: first.direction,
        };
        Ok(Payments {
            payment: Some(total),
            items,
        })
    }

    fn complete_payment(
        &self,
        stated: &StatedPayment,
        earlier: &BTreeMap<ResultId, Remembered>,
    ) -> Result<Payment, Reason> {
        let amount = stated.amount.resolve(earlier, |result| result.amount)?;
        let quoted = stated.amount.id().and_then(|id| earlier.get(id));
        let mut parts = vec![
            amount.amount_minor,
            stated.fee_minor,
            quoted.map_or(0, |result| result.fee_minor),
        ];
        for fee in &self.fees {
            parts.push(fee.on(amount)?);
        }
        let with_fees = sum(parts.into_iter(), amount.currency)?;
        Ok(Payment {
            amount: with_fees,
            fee_minor: with_fees.amount_minor - amount.amount_minor,
            payee: (stated.payee).resolve(earlier, |result| result.payee.clone())?,
            direction: if self.effect == Effect::Pay {
                Direction::Out
            } else {
                Direction::In
            },
        })
    }
}

fn sum(parts_minor: impl Iterator<Item = i64>, currency: Currency) -> Result<Money, Reason> {
    let amount_minor = parts_minor.fold(0, i64::saturating_add);
    if amount_minor > MAX_AMOUNT_MINOR {
        return Err(Code::InvalidAmount
            .because("The total is too large; the limit is 15 digits of minor units."));
    }
    Ok(Money {
        amount_minor,
        currency,
    })
}

pub(super) fn read_currency(
    path: &ArgumentPath,
    arguments: &mut Arguments,
    index: usize,
) -> Result<Currency, Reason> {
    let invalid =
        |cause: String| Code::InvalidCurrency.because(format!("`{path}` is not valid: {cause}."));
    let Some(Value::String(code)) = path.in_item_mut(arguments, index) else {
        return Err(invalid("give a currency code".into()));
    };
    let currency = (code.parse::<Currency>()).map_err(|error| invalid(error.to_string()))?;
    currency.code().clone_into(code);
    Ok(currency)
}

pub(super) fn read_money(
    path: &ArgumentPath,
    arguments: &mut Arguments,
    index: usize,
    unit: Unit,
    currency: Currency,
) -> Result<Money, Reason> {
    let invalid = |cause: &str| {
        Code::InvalidAmount.because(format!("`{path}` is not a valid amount: {cause}."))
    };
    let value = (path.in_item_mut(arguments, index)).ok_or_else(|| invalid("it is missing"))?;
    let text = number_text(value).ok_or_else(|| invalid("it must be a number"))?;
    let money =
        Money::from_argument(text, unit, currency).map_err(|error| invalid(&error.to_string()))?;
    // The JSON type stays, so the tool's schema still decides whether a string will do.
    let canonical = money.to_argument(unit);
    *value = match value {
        Value::Number(_) => {
            Value::Number((canonical.parse()).map_err(|_| invalid("it must be a number"))?)
        }
        _ => Value::String(canonical),
    };
    Ok(money)
}

fn number_text(value: &Value) -> Option<&str> {
    value.as_str().or(value.as_number().map(|n| n.as_str()))
}

pub(super) fn is_zero(value: &Value) -> bool {
    number_text(value).is_some_and(|text| {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
        whole == "0" && fraction.bytes().all(|digit| digit == b'0')
    })
}

impl AmountSpec {
    pub fn is_zero(&self, arguments: &Arguments) -> bool {
        (self.argument.get(arguments)).is_some_and(|amount| amount == "0" || amount == 0)
    }

    /// For an amount in no list and from no earlier result.
    pub fn read(&self, arguments: &mut Arguments, currency: Currency) -> Result<Money, Reason> {
        read_money(&self.argument, arguments, 0, self.unit, currency)
    }
}
