//! Finds whether the operator's rules read the week's and the month's totals. Only then does the
//! ledger add those up, and the audit log store them with each payment's input.

use serde_json::value::RawValue;

use super::module::{Module, tokens, words_of};

const FIELDS: [&str; 4] = [
    "agent_week_minor",
    "agent_month_minor",
    "payee_week_minor",
    "payee_month_minor",
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum PeriodReads {
    None,
    /// A rule takes `input` or a `history` whole, or indexes one, so it could compute the name.
    Possible,
    Named,
}

impl PeriodReads {
    pub fn of(module: &Module) -> Self {
        if FIELDS.iter().any(|field| module.mentions(field)) {
            return Self::Named;
        }
        let Ok(tokens) = tokens(&module.source) else {
            return Self::Possible;
        };
        let words = words_of(&tokens);
        let is_taken_whole =
            |at: usize| matches!(words[at], "input" | "history") && words.get(at + 1) != Some(&".");
        match (0..words.len()).any(is_taken_whole) {
            true => Self::Possible,
            false => Self::None,
        }
    }
}

/// Whether a recorded input is of a payment, and was made without those totals.
pub(super) fn are_missing_from(input: &RawValue) -> bool {
    let input: serde_json::Value = serde_json::from_str(input.get()).unwrap_or_default();
    input.get("payment").is_some() && input["history"].get(FIELDS[0]).is_none()
}

impl super::Policy {
    /// Takes the totals out of an input that was made up, if a gateway would not have put them in.
    pub fn without_unread_totals(&self, mut input: serde_json::Value) -> serde_json::Value {
        fn remove(parent: &mut serde_json::Value) {
            if let Some(history) = parent["history"].as_object_mut() {
                history.retain(|name, _| !FIELDS.contains(&name.as_str()));
            }
        }
        if !self.reads_period_totals() {
            remove(&mut input);
            let items = input
                .pointer_mut("/list/items")
                .and_then(|items| items.as_array_mut());
            items.into_iter().flatten().for_each(remove);
        }
        input
    }
}
