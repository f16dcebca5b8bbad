//! What the reconciliation of a provider's statement found: a summary, and the items of each section.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::model::caller::Identity;
use crate::model::money::{MAX_AMOUNT_MINOR, Money};
use crate::model::state::State;

/// Every row of a statement is in exactly one section. `gaps` and `missing` hold what has no row.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Section {
    Outside,
    Gaps,
    Differing,
    Proposed,
    Ambiguous,
    Missing,
    Matched,
    Fees,
    Expected,
    NotCompleted,
}

impl Section {
    /// These show that money may have moved without Lango's authority.
    pub const DISCREPANCIES: [Self; 3] = [Self::Outside, Self::Gaps, Self::Differing];

    pub fn needs_a_person(self) -> bool {
        self < Self::Matched
    }

    /// The sums of these sections add up to the statement's own.
    fn has_rows(self) -> bool {
        !matches!(self, Self::Gaps | Self::Missing)
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Outside => "Never through Lango",
            Self::Gaps => "Gaps in the balance",
            Self::Differing => "Differs from Lango",
            Self::Proposed => "Proposed settlements",
            Self::Ambiguous => "Ambiguous",
            Self::Missing => "Not on the statement",
            Self::Matched => "Matched",
            Self::Fees => "Fees",
            Self::Expected => "Expected outside Lango",
            Self::NotCompleted => "Not completed",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum MatchedBy {
    #[strum(to_string = "receipt or reference")]
    Id,
    #[strum(to_string = "amount, time and payee")]
    Amount,
    #[strum(to_string = "the payment that it reverses")]
    Link,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Item {
    /// The row of the file. For a gap, the row that follows it in time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row: Option<usize>,
    /// The provider's receipt or reference.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub amount: Money,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub incoming: bool,
    /// What the provider charged for it. That is also an item of `fees`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fee: Option<Money>,
    /// The row's own words for the other party and the purpose. They are kept only where no call
    /// says the same, and shown only to administrators.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub party: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<Uuid>,
    /// The call's state at the import.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matched_by: Option<MatchedBy>,
    /// The state that confirming gives the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settle_as: Option<State>,
    /// Confirming gives the call this row's receipt or fee, which it lacks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adds_details: bool,
    /// For an ambiguous row: some of the calls that it fits.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub candidates: Vec<Uuid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Item {
    pub fn new(at: Timestamp, amount: Money, incoming: bool) -> Self {
        Self {
            row: None,
            id: None,
            at,
            amount,
            incoming,
            fee: None,
            party: None,
            details: None,
            call: None,
            state: None,
            matched_by: None,
            settle_as: None,
            adds_details: false,
            candidates: Vec::new(),
            note: None,
        }
    }

    pub fn remove_personal_data(&mut self) {
        (self.party, self.details) = (None, None);
    }
}

/// A number of items, and the money that they moved, with one sum for each currency.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Total {
    pub count: usize,
    pub paid_in: Vec<Money>,
    pub paid_out: Vec<Money>,
}

impl Total {
    pub fn add(&mut self, amount: Money, incoming: bool) {
        let sums = if incoming {
            &mut self.paid_in
        } else {
            &mut self.paid_out
        };
        match sums.iter_mut().find(|sum| sum.currency == amount.currency) {
            // A file whose own rows add up to more than this is refused.
            Some(sum) => {
                sum.amount_minor = (sum.amount_minor + amount.amount_minor).min(MAX_AMOUNT_MINOR)
            }
            None => sums.push(amount),
        }
    }
}

/// Such as `1,500 KES + 20 USD`, or a dash for no money.
pub fn sum_text(sums: &[Money]) -> String {
    if sums.is_empty() {
        return "–".to_owned();
    }
    Vec::from_iter(sums.iter().map(Money::to_string)).join(" + ")
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Statement {
    /// The same file, for the same upstreams, has the same id.
    pub id: Uuid,
    /// Changes when another import of the file finds something else.
    pub revision: String,
    pub name: String,
    pub sha256: String,
    pub upstreams: Vec<String>,
    pub layout: String,
    /// Whether the ids of its rows are receipts, and not references.
    pub has_receipts: bool,
    pub time_zone: String,
    #[schemars(with = "String")]
    pub from: Timestamp,
    /// The first instant after its period.
    #[schemars(with = "String")]
    pub to: Timestamp,
    /// Its rows, and all the money that they moved.
    pub total: Total,
    /// The opening and the closing balance, if the layout has a running balance.
    pub balances: Option<[String; 2]>,
    /// Only those that have items.
    pub sections: BTreeMap<Section, Total>,
    /// How many of its proposals give money back to the budgets.
    pub unpaid_proposals: usize,
    /// How many matched calls lack a receipt or a fee that the statement has.
    pub details_to_add: usize,
    pub imported_by: Identity,
    #[schemars(with = "String")]
    pub imported_at: Timestamp,
    pub confirmation: Option<Confirmation>,
    /// How many of its pages of items have lost their personal data.
    pub erased_pages: usize,
}

/// The latest time that a person confirmed a statement.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Confirmation {
    pub by: Identity,
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// How many proposals were refused. Someone else may be able to confirm them.
    pub refused: usize,
}

impl Statement {
    pub fn count(&self, section: Section) -> usize {
        self.sections.get(&section).map_or(0, |total| total.count)
    }

    /// The sections that have rows, then their sum under `None`, then the other sections.
    pub fn totals(&self) -> Vec<(Option<Section>, &Total)> {
        let sections = |has_rows: bool| {
            let chosen = self
                .sections
                .iter()
                .filter(move |(section, _)| section.has_rows() == has_rows);
            chosen.map(|(section, total)| (Some(*section), total))
        };
        sections(true)
            .chain([(None, &self.total)])
            .chain(sections(false))
            .collect()
    }

    /// A time as the statement would write it.
    pub fn local(&self, at: Timestamp) -> String {
        let zone = TimeZone::get(&self.time_zone).unwrap_or(TimeZone::UTC);
        at.to_zoned_datetime(zone)
            .strftime("%Y-%m-%d %H:%M:%S")
            .to_string()
    }

    pub fn period_text(&self) -> String {
        let (first, last) = (
            self.local(self.from),
            self.local(self.to - SignedDuration::from_secs(1)),
        );
        format!(
            "{} to {}",
            first.trim_end_matches(" 00:00:00"),
            last.trim_end_matches(" 23:59:59")
        )
    }

    pub fn confirmation_text(&self) -> String {
        format!(
            "Calls to settle as proposed: {}, of which {} as failed or reversed, which frees their money. \
             Other calls to give their receipt or fee: {}.",
            self.count(Section::Proposed),
            self.unpaid_proposals,
            self.details_to_add
        )
    }

    pub fn awaits_confirmation(&self) -> bool {
        match &self.confirmation {
            Some(confirmation) => confirmation.refused > 0,
            None => self.count(Section::Proposed) + self.details_to_add > 0,
        }
    }
}
