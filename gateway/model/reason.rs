//! Why a call was refused, held or left unresolved: a stable code and a message for people.

use serde::{Deserialize, Serialize};
use strum::{EnumIter, EnumString, IntoStaticStr};

/// The codes that the gateway itself gives. Policy rules bring their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, EnumString, IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    InvalidRequest,
    UnknownTool,
    ToolWithheld,
    InvalidArguments,
    InvalidAmount,
    InvalidCurrency,
    InvalidPayee,
    UnknownReference,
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
    DeferredTooLong,
    ReadDeferred,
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
    NotAnApprover,
    ProofRequired,
    ProofInvalid,
    TooManyAttempts,
}

impl Code {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn because(self, message: impl Into<String>) -> Reason {
        Reason {
            code: ReasonCode::Gateway(self),
            message: message.into(),
        }
    }
}

/// A rule may name its finding anything, `FROZEN` included. Keeping the two kinds apart means that
/// the gateway never takes a rule's finding for one of its own.
///
/// Both are stored as bare text, so a stored reason is only for display. What the ledger acts on
/// later is a field of the call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum ReasonCode {
    Gateway(Code),
    Rule(String),
}

impl ReasonCode {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Gateway(code) => code.as_str(),
            Self::Rule(code) => code,
        }
    }
}

impl From<String> for ReasonCode {
    fn from(text: String) -> Self {
        text.parse().map_or(Self::Rule(text), Self::Gateway)
    }
}

impl From<ReasonCode> for String {
    fn from(code: ReasonCode) -> Self {
        code.as_str().to_owned()
    }
}

impl std::fmt::Display for ReasonCode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.as_str())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Reason {
    #[schemars(with = "String")]
    pub code: ReasonCode,
    pub message: String,
}

impl Reason {
    pub fn gateway_code(&self) -> Option<Code> {
        if let ReasonCode::Gateway(code) = self.code {
            Some(code)
        } else {
            None
        }
    }

    pub fn is(&self, code: Code) -> bool {
        self.gateway_code() == Some(code)
    }
}

pub fn ledger_unavailable() -> Reason {
    Code::LedgerUnavailable
        .because("The gateway cannot write its ledger. Repeat the identical call in a moment.")
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    #[test]
    fn every_code_is_documented() {
        let manual = include_str!("../../docs/concepts/calls.md");
        for code in super::Code::iter().map(super::Code::as_str) {
            assert!(manual.contains(&format!("| `{code}` |")), "{code}");
        }
    }
}
