//! Why a call was refused, held or left unresolved: a stable code and a message for people.

use serde::{Deserialize, Serialize};
use strum::{EnumIter, IntoStaticStr};

/// The codes that the gateway itself gives. Policy rules bring their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    InvalidRequest,
    UnknownTool,
    ToolWithheld,
    InvalidArguments,
    InvalidAmount,
    InvalidCurrency,
    InvalidPayee,
    InvalidIdempotencyKey,
    InvalidPayment,
    UnmeterablePayment,
    PaymentReused,
    PaymentRequired,
    AwaitingSignature,
    NoRail,
    InsufficientScope,
    RateLimited,
    IdempotencyConflict,
    KeyAlreadyUsed,
    PolicyError,
    CurrencyNotInProfile,
    ImplicitAmount,
    NoBudget,
    BudgetExhausted,
    Frozen,
    LedgerUnavailable,
    ClockWrong,
    ApprovalRequired,
    NotMetered,
    CallChanged,
    EndpointChanged,
    KeyMayBeLost,
    AnswerAwaited,
    Denied,
    HoldExpired,
    Cancelled,
    UpstreamUnavailable,
    UpstreamError,
    OutcomeUnknown,
    Settled,
    StatusMismatch,
    ReportedUnpaid,
    NotFound,
    WrongState,
    SelfApproval,
    AlreadyVoted,
    ProofRequired,
    ProofInvalid,
    TooManyAttempts,
}

impl Code {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn because(self, message: impl Into<String>) -> Reason {
        Reason { code: self.as_str().to_owned(), message: message.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Reason {
    pub code: String,
    pub message: String,
}

impl Reason {
    pub fn is(&self, code: Code) -> bool {
        self.code == code.as_str()
    }
}

/// Quotes someone else's text inside a message: shortened, with control characters escaped.
pub fn quoted(text: &str) -> String {
    const MAX_CHARS: usize = 80;
    let short: String = text.chars().take(MAX_CHARS).collect();
    let ellipsis = if short.len() < text.len() { "…" } else { "" };
    format!("{short:?}{ellipsis}")
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    #[test]
    fn every_code_is_documented() {
        let manual = include_str!("../docs/calls.md");
        for code in super::Code::iter().map(super::Code::as_str) {
            assert!(manual.contains(&format!("| `{code}` |")), "{code}");
        }
    }
}
