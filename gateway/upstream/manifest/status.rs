//! Status tools: how to query a call's outcome, and how to read the amount in a report.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Answer, DetailsSpec, OutcomeRule, outcome};
use crate::model::argument_path::ArgumentPath;
use crate::model::money::{Money, Unit};
use crate::model::payment::Figures;
use crate::model::state::State;

/// The read that tells how a pending or unknown call ended.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StatusSpec {
    pub tool: String,
    pub(super) case: Option<String>,
    /// The arguments that select that case.
    #[serde(skip)]
    pub(super) selecting_arguments: Map<String, Value>,
    /// The argument that takes the call's reference.
    pub(super) argument: ArgumentPath,
    /// The tool is trusted only for calls with these arguments, and is also sent them.
    #[serde(default)]
    pub(super) when: Map<String, Value>,
    /// Fields of a call's answer which show that its reference may be another call's.
    #[serde(default)]
    unless: Map<String, Value>,
    #[serde(default)]
    pub figures: FiguresSpec,
    #[serde(default)]
    pub details: DetailsSpec,
    pub(super) outcomes: Vec<String>,
    #[serde(skip)]
    pub(super) rules: Vec<OutcomeRule>,
}

impl StatusSpec {
    /// The arguments of the status query, or `None` if `when` excludes the call.
    pub fn query_arguments(
        &self,
        call_arguments: &Map<String, Value>,
        reference: &str,
    ) -> Option<Map<String, Value>> {
        let applies = self
            .when
            .iter()
            .all(|(name, value)| call_arguments.get(name) == Some(value));
        applies.then(|| {
            let mut arguments = self.when.clone();
            arguments.extend(self.selecting_arguments.clone());
            self.argument.insert(&mut arguments, &reference.into());
            arguments
        })
    }

    pub fn is_reference_unreliable(&self, answer: &Answer<'_>) -> bool {
        self.unless
            .iter()
            .any(|(path, value)| answer.field(path) == Some(value))
    }

    pub fn classify(&self, answer: &Answer<'_>) -> State {
        outcome::classify(&self.rules, answer)
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Scale {
    #[default]
    Major,
    Minor,
    /// Major units times 100, even where the currency has no minor unit.
    Hundredths,
}

impl Scale {
    pub(super) fn of(self, amount: &str) -> (String, Unit) {
        match self {
            Self::Major => (amount.to_owned(), Unit::Major),
            Self::Minor => (amount.to_owned(), Unit::Minor),
            Self::Hundredths => (format!("{amount}e-2"), Unit::Major),
        }
    }
}

/// The fields that hold an amount and a currency.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct FiguresSpec {
    amount: Option<String>,
    unit: Scale,
    currency: Option<String>,
    /// For money in: what the payer was asked for, where the amount may include their fee.
    price: Option<String>,
}

impl FiguresSpec {
    pub fn names_an_amount(&self) -> bool {
        self.amount.is_some()
    }

    /// The money in an answer that reports `state`. Providers leave the figures out of a failure,
    /// in which nothing moved. Any other report must hold each field that is named here.
    pub fn read(&self, answer: &Answer<'_>, state: State) -> Figures {
        let is_unreadable = self.amount.iter().chain(&self.currency).any(|path| {
            answer.field_text(path).is_none()
                && (state != State::Failed || answer.field(path).is_some())
        });
        let text = |path: &Option<String>| answer.field_text(path.as_ref()?);
        let (amount, currency) = (text(&self.amount), text(&self.currency).map(str::to_owned));
        if let Some(money) = amount.and_then(|written| written.parse::<Money>().ok()) {
            let has_two_currencies =
                currency.is_some_and(|code| code.parse() != Ok(money.currency));
            return Figures {
                is_unreadable: has_two_currencies,
                ..Figures::of(money)
            };
        }
        let price = text(&self.price).filter(|price| Some(*price) != amount);
        Figures {
            amount: amount.map(|amount| self.unit.of(amount)),
            price: price.map(|price| self.unit.of(price)),
            currency,
            is_unreadable,
        }
    }
}
