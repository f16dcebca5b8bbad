//! Where a reply, a status report or a callback has the receipt, the fee, the registered name and
//! the cause of a failure.

use serde::Deserialize;

use super::status::Scale;
use super::{Answer, Pattern};
use crate::base::redact::Redactor;
use crate::model::payment::Figures;
use crate::model::provider_details::{Failure, ReportedDetails};
use crate::model::state::State;

/// A receipt is indexed, so a longer one is dropped. Any other text is cut to this length.
const MAX_CHARS: usize = 200;

#[derive(Clone, Debug, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected a field's path, or { field = \"PATH\", pattern = 'REGULAR EXPRESSION' }"
)]
enum Field {
    Whole(String),
    /// The first group of the pattern, or all that it matches if it has none.
    Part {
        field: String,
        pattern: Pattern,
    },
}

impl Field {
    fn read<'a>(&self, answer: &'a Answer<'_>) -> Option<&'a str> {
        let text = match self {
            Self::Whole(field) => answer.field_text(field)?,
            Self::Part { field, pattern } => {
                let groups = pattern.0.captures(answer.field_text(field)?)?;
                groups.get(usize::from(groups.len() > 1))?.as_str()
            }
        };
        Some(text.trim()).filter(|text| !text.is_empty())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct DetailsSpec {
    receipt: Option<Field>,
    fee: Option<Field>,
    fee_unit: Scale,
    fee_currency: Option<Field>,
    registered_name: Option<Field>,
    failure_code: Option<Field>,
    failure_message: Option<Field>,
}

impl DetailsSpec {
    /// The details in an answer that reports `state`. Providers fill the receipt of a failure with
    /// a placeholder, and the failure's fields of a success with words of success. Neither is kept.
    pub fn read(&self, answer: &Answer<'_>, state: State, redactor: &Redactor) -> ReportedDetails {
        let field = |field: &Option<Field>| field.as_ref()?.read(answer);
        let text = |spec: &Option<Field>| -> Option<String> {
            Some(
                redactor
                    .text(field(spec)?)
                    .chars()
                    .take(MAX_CHARS)
                    .collect(),
            )
        };
        let mut details = ReportedDetails {
            registered_name: text(&self.registered_name),
            ..ReportedDetails::default()
        };
        if state.keeps_money() || state == State::Reversed {
            details.receipt = field(&self.receipt)
                .filter(|receipt| receipt.len() <= MAX_CHARS && !receipt.contains(char::is_control))
                .map(|receipt| redactor.reference(receipt));
            details.fee = field(&self.fee)
                .map(|fee| Figures::stated(self.fee_unit.of(fee), field(&self.fee_currency)));
        }
        if !state.keeps_money() {
            let (code, message) = (text(&self.failure_code), text(&self.failure_message));
            details.failure =
                (code.is_some() || message.is_some()).then_some(Failure { code, message });
        }
        details
    }
}
