//! Finds the amount, currency and payee in a call's arguments, and rewrites them in canonical form.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Route, ToolSpec};
use crate::model::effect::Effect;
use crate::model::money::{Currency, Money, Unit};
use crate::model::payee::{Country, Payee};
use crate::model::payment::{Direction, Payment};
use crate::model::reason::{Code, Reason};

type Arguments = Map<String, Value>;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AmountSpec {
    pub argument: String,
    pub unit: Unit,
}

/// Either `phone` or `account`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PayeeSpec {
    /// The argument that holds a phone number.
    phone: Option<String>,
    /// The only country whose phones the tool reaches.
    country: Option<Country>,
    /// A template such as `shortcode:{paybill}/{account}`.
    account: Option<String>,
}

impl PayeeSpec {
    fn arguments(&self) -> impl Iterator<Item = &str> {
        let in_template = self
            .account
            .iter()
            .flat_map(|template| template.split(['{', '}']).skip(1).step_by(2));
        self.phone.as_deref().into_iter().chain(in_template)
    }

    /// The arguments that would name `payee`, if it is of this kind.
    pub fn write(&self, payee: &Payee) -> Option<Arguments> {
        if let Some(name) = &self.phone {
            return payee
                .as_str()
                .starts_with('+')
                .then(|| Arguments::from_iter([(name.clone(), payee.as_str().into())]));
        }
        let literals: Vec<String> = self
            .account
            .as_ref()?
            .split(['{', '}'])
            .step_by(2)
            .map(regex::escape)
            .collect();
        let parts = regex::Regex::new(&format!("(?i)^{}$", literals.join("(.+?)")))
            .ok()?
            .captures(payee.as_str())?;
        let values = parts
            .iter()
            .skip(1)
            .flatten()
            .map(|part| part.as_str().into());
        Some(self.arguments().map(str::to_owned).zip(values).collect())
    }

    fn read(
        &self,
        arguments: &mut Arguments,
        only: Option<Country>,
        home: Option<Country>,
    ) -> Result<Payee, Reason> {
        let invalid =
            |cause: String| Code::InvalidPayee.because(format!("The payee is not valid: {cause}."));
        let text = |name: &str| {
            let text = arguments
                .get(name)
                .and_then(Value::as_str)
                .map(str::trim)
                .filter(|text| !text.is_empty());
            text.map(str::to_owned)
                .ok_or_else(|| invalid(format!("`{name}` must be given as text")))
        };
        if let Some(name) = &self.phone {
            let payee = match only.or(self.country) {
                Some(country) => Payee::phone_in(&text(name)?, country),
                None => Payee::phone(&text(name)?, home),
            };
            let payee = payee.map_err(|error| invalid(error.to_string()))?;
            arguments.insert(name.clone(), payee.as_str().into());
            return Ok(payee);
        }
        let mut account = String::new();
        let mut trimmed = Vec::new();
        for (index, part) in self
            .account
            .iter()
            .flat_map(|template| template.split(['{', '}']))
            .enumerate()
        {
            if index % 2 == 0 {
                account.push_str(part);
                continue;
            }
            let value = text(part)?;
            // Otherwise `400200/A` with `B`, and `400200` with `A/B`, would be one payee.
            if value.contains('/') && !account.contains('/') {
                return Err(invalid(format!("`{part}` cannot contain a slash")));
            }
            account.push_str(&value);
            trimmed.push((part.to_owned(), value.into()));
        }
        arguments.extend(trimmed);
        Payee::account(&account).map_err(|error| invalid(error.to_string()))
    }
}

impl ToolSpec {
    pub fn money_arguments(&self) -> impl Iterator<Item = &str> {
        let amount = self.amount.iter().map(|amount| amount.argument.as_str());
        amount
            .chain(self.currency_argument.as_deref())
            .chain(self.payee.iter().flat_map(PayeeSpec::arguments))
    }

    /// The kind of account that it pays, such as `shortcode`.
    pub fn account_kind(&self) -> Option<String> {
        Some(
            self.payee
                .as_ref()?
                .account
                .as_ref()?
                .split_once(':')?
                .0
                .to_ascii_lowercase(),
        )
    }

    /// Those listed as personal, and those that name the payee.
    pub fn personal_arguments(&self) -> Vec<String> {
        let payee = self
            .payee
            .iter()
            .flat_map(PayeeSpec::arguments)
            .map(str::to_owned);
        payee.chain(self.personal.iter().cloned()).collect()
    }

    pub(super) fn check_money(&self) -> Result<(), String> {
        let currencies =
            usize::from(self.currency.is_some()) + usize::from(self.currency_argument.is_some());
        let says_anything = self.amount.is_some() || currencies > 0 || self.payee.is_some();
        let cause = match (self.effect, &self.payee) {
            (Effect::Read | Effect::Write, _) if says_anything => {
                "only `pay` and `collect` tools have a payment"
            }
            (Effect::Read, _) if self.implicit_amount => "a read cannot have an implicit amount",
            (Effect::Read | Effect::Write, _) => return Ok(()),
            _ if self.implicit_amount && !says_anything => return Ok(()),
            _ if self.amount.is_none() => "it needs `amount`, or `implicit_amount = true` alone",
            _ if currencies != 1 => "it needs either `currency` or `currency_argument`",
            (_, None) => "it needs `payee`",
            (_, Some(payee)) if payee.phone.is_some() == payee.account.is_some() => {
                "its payee needs either `phone` or `account`"
            }
            (
                _,
                Some(PayeeSpec {
                    account: Some(template),
                    ..
                }),
            ) if template
                .split_once(':')
                .is_none_or(|(kind, _)| kind.contains('{'))
                || template.matches('{').count() != template.matches('}').count() =>
            {
                "its payee's `account` must look like \"kind:{argument}\""
            }
            _ if self.money_arguments().any(|name| {
                self.secret
                    .iter()
                    .chain(&self.deny)
                    .any(|other| other == name)
            }) =>
            {
                "its amount, currency and payee can be neither secret nor denied"
            }
            _ => return Ok(()),
        };
        Err(cause.to_owned())
    }

    /// Extracts the payment and the matching route, and rewrites `arguments` in canonical form.
    pub fn read_payment(
        &self,
        arguments: &mut Arguments,
        home: Option<Country>,
    ) -> Result<(Option<Payment>, Option<&Route>), Reason> {
        let (Some(amount), Some(payee)) = (&self.amount, &self.payee) else {
            return Ok((None, self.route_of(arguments)?));
        };
        let currency = self.read_currency(arguments)?;
        let route = self.route_of(arguments)?;
        let payment = Payment {
            amount: amount.read(arguments, currency)?,
            payee: payee.read(arguments, route.and_then(|route| route.country), home)?,
            direction: if self.effect == Effect::Pay {
                Direction::Out
            } else {
                Direction::In
            },
        };
        Ok((Some(payment), route))
    }

    fn read_currency(&self, arguments: &mut Arguments) -> Result<Currency, Reason> {
        if let Some(currency) = self.currency {
            return Ok(currency);
        }
        let name = self.currency_argument.as_deref().unwrap_or_default();
        let invalid = |cause: String| {
            Code::InvalidCurrency.because(format!("`{name}` is not valid: {cause}."))
        };
        let code = arguments
            .get(name)
            .and_then(Value::as_str)
            .ok_or_else(|| invalid("give a currency code".into()))?;
        let currency = code
            .parse::<Currency>()
            .map_err(|error| invalid(error.to_string()))?;
        arguments.insert(name.to_owned(), currency.code().into());
        Ok(currency)
    }
}

impl AmountSpec {
    pub fn is_zero(&self, arguments: &Arguments) -> bool {
        arguments
            .get(&self.argument)
            .is_some_and(|amount| amount == "0" || amount == 0)
    }

    pub fn read(&self, arguments: &mut Arguments, currency: Currency) -> Result<Money, Reason> {
        let name = &self.argument;
        let invalid = |cause: &str| {
            Code::InvalidAmount.because(format!("`{name}` is not a valid amount: {cause}."))
        };
        let value = arguments
            .get_mut(name)
            .ok_or_else(|| invalid("it is missing"))?;
        let text = match &*value {
            Value::Number(number) => number.as_str(),
            Value::String(text) => text,
            _ => return Err(invalid("it must be a number")),
        };
        let money = Money::from_argument(text, self.unit, currency)
            .map_err(|error| invalid(&error.to_string()))?;
        // The JSON type stays, so the tool's schema still decides whether a string will do.
        let canonical = money.to_argument(self.unit);
        *value = match value {
            Value::Number(_) => Value::Number(
                canonical
                    .parse()
                    .map_err(|_| invalid("it must be a number"))?,
            ),
            _ => Value::String(canonical),
        };
        Ok(money)
    }
}
