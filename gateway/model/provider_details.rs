//! What a provider says of a payment besides how it ended: its receipt, its fee, the payee's
//! registered name, and why it failed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::money::{Currency, Money};
use super::payment::Figures;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ProviderDetails<Fee = Money> {
    /// The number under which the payment is on the provider's statement.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt: Option<String>,
    /// What the provider charged. No budget counts it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fee: Option<Fee>,
    /// The name in which the provider has the other party's account.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registered_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

/// The details in one reply or callback. A fee that names no currency is in that of its call.
pub type ReportedDetails = ProviderDetails<Figures>;

/// Why a payment failed, in the provider's own code and words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub code: Option<String>,
    pub message: Option<String>,
}

impl<Fee> Default for ProviderDetails<Fee> {
    fn default() -> Self {
        Self {
            receipt: None,
            fee: None,
            registered_name: None,
            failure: None,
        }
    }
}

impl<Fee> ProviderDetails<Fee> {
    pub fn is_empty(&self) -> bool {
        self.receipt.is_none()
            && self.fee.is_none()
            && self.registered_name.is_none()
            && self.failure.is_none()
    }

    /// Removes what can name a person. A receipt and a fee stay, as references and amounts do.
    pub fn erase_personal_data(&mut self) {
        self.registered_name = None;
        if let Some(failure) = &mut self.failure {
            failure.message = None;
        }
        self.failure.take_if(|failure| failure.code.is_none());
    }
}

impl ProviderDetails {
    /// Fills in what is still missing. What the provider said first stands, so that a reversal's
    /// own receipt never replaces the payment's.
    pub fn add(&mut self, reported: &ReportedDetails, currency: Option<Currency>) {
        let fee = reported.fee.as_ref().and_then(|fee| fee.money(currency));
        self.fee = self.fee.or(fee);
        fill(&mut self.receipt, &reported.receipt);
        fill(&mut self.registered_name, &reported.registered_name);
        fill(&mut self.failure, &reported.failure);
    }
}

fn fill<T: Clone>(kept: &mut Option<T>, reported: &Option<T>) {
    if kept.is_none() {
        kept.clone_from(reported);
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.message, &self.code) {
            (Some(message), Some(code)) => write!(f, "{message} (code {code})"),
            (Some(message), None) => f.write_str(message),
            (None, code) => write!(f, "Code {}", code.as_deref().unwrap_or_default()),
        }
    }
}
