//! Answers a side effect that its upstream has challenged for payment, in the form that a wallet
//! acts on.

use rmcp::ErrorData;
use rmcp::model::{CallToolResult, ContentBlock};

use super::reply;
use crate::identity::IdentityContext;
use crate::ledger::{Call, Substate};
use crate::model::state::State;
use crate::upstream::attached::challenge;

const EXPIRED: &str = "FAILED. The upstream asked for a payment, and its offer has expired. Nothing \
                       was paid under this key. To get a new offer, use a new idempotency_key.";

/// `None` if the call has no challenge to pass on.
pub(super) fn answer(
    call: &Call,
    replayed: bool,
    gateway: &IdentityContext,
) -> Option<Result<CallToolResult, ErrorData>> {
    // An approved call that was sent without its payment, for a fresh challenge, is queued again.
    let is_challenged = call.is(Substate::PaymentRequired) || call.state == State::Queued;
    let kept = call.result.as_deref().filter(|_| is_challenged)?;
    let now = gateway.ledger.clock.now();
    let decision = reply::call_decision(call, replayed, gateway);
    if replayed && call.state == State::Failed && challenge::has_expired(kept, now) {
        let expired = CallToolResult::error(vec![ContentBlock::text(EXPIRED)]);
        return Some(Ok(reply::with_decision(expired, decision)));
    }
    let Some(mut error) = challenge::as_error(kept) else {
        return Some(Ok(reply::with_decision(kept.clone(), decision)));
    };
    if let Some(data) = &mut error.data {
        data[reply::DECISION_KEY] = decision;
    }
    Some(Err(error))
}
