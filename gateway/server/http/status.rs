//! The one mapping from a refusal's code to its HTTP status and its JSON-RPC error code.

use http::StatusCode;
use rmcp::model::ErrorCode;

use crate::model::reason::{Code, Reason};

/// Outside JSON-RPC's reserved range, and not 402, which x402 clients answer by paying.
pub const BUDGET_EXHAUSTED: ErrorCode = ErrorCode(-31402);
pub const INSUFFICIENT_SCOPE: ErrorCode = ErrorCode(-31403);
const BLOCKED: ErrorCode = ErrorCode(-31400);

/// The status is for the admin API and the console. The error code is for MCP requests whose
/// refusal cannot be a tool result.
pub fn of(reason: Option<&Reason>) -> (StatusCode, ErrorCode) {
    // A code chosen by a policy rule never affects the status: the call is reported as blocked.
    let Some(code) = reason.and_then(Reason::gateway_code) else {
        return (StatusCode::BAD_REQUEST, BLOCKED);
    };
    match code {
        Code::InvalidRequest => (StatusCode::BAD_REQUEST, ErrorCode::INVALID_PARAMS),
        Code::NotFound => (StatusCode::NOT_FOUND, ErrorCode::INVALID_PARAMS),
        Code::BudgetExhausted => (StatusCode::PAYMENT_REQUIRED, BUDGET_EXHAUSTED),
        Code::InsufficientScope => (StatusCode::FORBIDDEN, INSUFFICIENT_SCOPE),
        Code::SelfApproval | Code::NotAnApprover | Code::ProofRequired | Code::ProofInvalid => {
            (StatusCode::FORBIDDEN, BLOCKED)
        }
        Code::WrongState | Code::AlreadyVoted | Code::CallChanged | Code::AnswerAwaited => {
            (StatusCode::CONFLICT, BLOCKED)
        }
        Code::TooManyAttempts | Code::RateLimited => (StatusCode::TOO_MANY_REQUESTS, BLOCKED),
        Code::LedgerUnavailable | Code::ClockWrong => (StatusCode::SERVICE_UNAVAILABLE, BLOCKED),
        Code::UnknownTool
        | Code::ToolWithheld
        | Code::InvalidArguments
        | Code::InvalidAmount
        | Code::InvalidCurrency
        | Code::InvalidPayee
        | Code::UnknownReference
        | Code::InvalidIdempotencyKey
        | Code::InvalidPayment
        | Code::UnmeterablePayment
        | Code::PaymentReused
        | Code::PaymentRequired
        | Code::AwaitingSignature
        | Code::NoRail
        | Code::IdempotencyConflict
        | Code::KeyAlreadyUsed
        | Code::PolicyError
        | Code::CurrencyNotInProfile
        | Code::ImplicitAmount
        | Code::NoBudget
        | Code::Frozen
        | Code::ApprovalRequired
        | Code::NotMetered
        | Code::EndpointChanged
        | Code::KeyMayBeLost
        | Code::Denied
        | Code::HoldExpired
        | Code::DeferredTooLong
        | Code::ReadDeferred
        | Code::Cancelled
        | Code::UpstreamUnavailable
        | Code::UpstreamError
        | Code::OutcomeUnknown
        | Code::Settled
        | Code::StatusMismatch
        | Code::ReportedUnpaid => (StatusCode::BAD_REQUEST, BLOCKED),
    }
}
