//! A layout: the data file that says what the columns of one provider's statement mean.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use jiff::tz::TimeZone;
use regex::Regex;
use serde::{Deserialize, Deserializer};

use crate::base::duration;
use crate::base::source::{Source, SourceError};
use crate::model::money::Currency;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    #[serde(skip)]
    pub name: String,
    #[serde(default, deserialize_with = "currency")]
    pub(super) currency: Option<Currency>,
    #[serde(default, deserialize_with = "time_zone")]
    pub(super) time_zone: Option<TimeZone>,
    #[serde(default)]
    pub(super) time_formats: Vec<String>,
    /// How long after a call was sent the provider may date it.
    #[serde(default = "default_within", deserialize_with = "duration::deserialize")]
    pub(super) within: Duration,
    /// Its first group is the phone or the account number in a party.
    pub(super) party_pattern: Option<Pattern>,
    pub(super) columns: BTreeMap<Column, String>,
    #[serde(default)]
    pub(super) title: BTreeMap<Label, String>,
    #[serde(default)]
    pub(super) statuses: BTreeMap<Status, Vec<String>>,
    #[serde(default)]
    pub(super) rows: Vec<RowRule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Column {
    Receipt,
    Reference,
    Time,
    Initiated,
    Status,
    PaidIn,
    PaidOut,
    /// Negative for money out.
    Amount,
    Requested,
    Fee,
    Currency,
    Balance,
    Party,
    Details,
    Linked,
}

impl Column {
    pub(super) fn is_optional(self) -> bool {
        matches!(
            self,
            Self::Initiated | Self::Requested | Self::Party | Self::Linked
        )
    }
}

/// A label above the headings, whose value is in the next cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Label {
    From,
    To,
    OpeningBalance,
    ClosingBalance,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Succeeded,
    Failed,
    /// Paid, and then returned whole.
    Reversed,
    /// Not paid so far.
    Open,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RowRule {
    pub kind: RowKind,
    /// By heading.
    pub matches: BTreeMap<String, Pattern>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum RowKind {
    Fee,
    Reversal,
    /// Money that is meant to move without Lango, such as a top-up.
    Expected,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Pattern(pub Regex);

impl TryFrom<String> for Pattern {
    type Error = regex::Error;

    fn try_from(text: String) -> Result<Self, regex::Error> {
        Regex::new(&text).map(Self)
    }
}

fn default_within() -> Duration {
    Duration::from_secs(10 * 60)
}

fn currency<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Currency>, D::Error> {
    let code = String::deserialize(deserializer)?;
    code.parse().map(Some).map_err(serde::de::Error::custom)
}

fn time_zone<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<TimeZone>, D::Error> {
    let zone = TimeZone::get(&String::deserialize(deserializer)?);
    zone.map(Some)
        .map_err(|_| serde::de::Error::custom("name a time zone such as Africa/Nairobi"))
}

/// Headings, labels and statuses are compared by their letters and digits alone, in any case.
pub(super) fn normalized(text: &str) -> String {
    let kept = text.chars().filter(|c| c.is_alphanumeric());
    kept.flat_map(char::to_lowercase).collect()
}

impl Layout {
    pub fn load(source: &Source) -> Result<Self, SourceError> {
        let layout: Self = source.toml()?;
        layout.check().map_err(|cause| source.error(cause))?;
        let name = Path::new(&source.name).file_stem().unwrap_or_default();
        Ok(Self {
            name: name.to_string_lossy().into_owned(),
            ..layout
        })
    }

    pub(super) fn has(&self, column: Column) -> bool {
        self.columns.contains_key(&column)
    }

    /// Whether the provider's statement would list a payment like this.
    pub(super) fn lists(&self, incoming: bool, currency: Currency) -> bool {
        let column = if incoming {
            Column::PaidIn
        } else {
            Column::PaidOut
        };
        (self.has(column) || self.has(Column::Amount))
            && self.currency.is_none_or(|own| own == currency)
    }

    fn check(&self) -> Result<(), &'static str> {
        let has_balance_label = [Label::OpeningBalance, Label::ClosingBalance]
            .iter()
            .any(|label| self.title.contains_key(label));
        let faults = [
            (
                self.has(Column::Receipt) == self.has(Column::Reference),
                "`columns` needs either `receipt` or `reference`",
            ),
            (!self.has(Column::Time), "`columns` needs `time`"),
            (
                self.has(Column::Amount) == (self.has(Column::PaidIn) || self.has(Column::PaidOut)),
                "`columns` needs either `amount`, or `paid_in`, `paid_out` or both",
            ),
            (
                self.has(Column::Currency) == self.currency.is_some(),
                "give `currency` either at the top or in `columns`",
            ),
            (
                self.has(Column::Balance) && self.currency.is_none(),
                "a running balance is in one currency, so give `currency` at the top",
            ),
            (
                has_balance_label && !self.has(Column::Balance),
                "the title's balances are checked against the column `balance`, so name it",
            ),
            (
                self.has(Column::Status) == self.statuses.is_empty(),
                "the column `status` and the table `statuses` go together",
            ),
            (
                self.party_pattern
                    .as_ref()
                    .is_some_and(|pattern| pattern.0.captures_len() < 2),
                "`party_pattern` needs a group, in parentheses, around the number",
            ),
            (
                self.rows.iter().any(|rule| rule.matches.is_empty()),
                "a rule of `rows` with nothing in `matches` would take every row",
            ),
        ];
        faults
            .into_iter()
            .find(|(holds, _)| *holds)
            .map_or(Ok(()), |(_, cause)| Err(cause))
    }
}
