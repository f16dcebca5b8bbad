//! Checks that the caller's token allows this tool.

use std::sync::Arc;

use super::describe::Described;
use super::{PipelineContext, Stop};
use crate::ledger::Refusal;
use crate::model::caller::Caller;
use crate::model::reason::{Code, Reason};
use crate::model::scope;

pub(super) struct Authorized(Arc<Described>);

impl Authorized {
    pub fn call(&self) -> &Arc<Described> {
        &self.0
    }
}

pub(super) async fn authorize(
    context: Arc<PipelineContext>,
    call: Arc<Described>,
) -> Result<Authorized, Stop> {
    let caller = &call.intent.caller;
    // A hold outlives its token, but not the gateway's trust in whoever issued it.
    if !context
        .identity
        .verifier
        .trusts(caller.uploader().unwrap_or(&caller.id))
    {
        return Err(call
            .refuse(Code::InsufficientScope.because("The agent's issuer is no longer trusted.")));
    }
    let to_pay = || missing_scope(caller, scope::EXECUTE).filter(|_| call.intent.x402.is_some());
    match missing_scope(caller, call.tool.spec.scope()).or_else(to_pay) {
        Some(refusal) => Err(call.refuse(refusal)),
        None => Ok(Authorized(call)),
    }
}

/// The refusal for a caller who lacks `needed`.
pub fn missing_scope(caller: &Caller, needed: &str) -> Option<Refusal> {
    (!caller.has(needed)).then(|| Refusal {
        missing_scope: Some(needed.to_owned()),
        ..Code::InsufficientScope
            .because(
                caller.with_why_no_scope(format!("This needs a token with the scope {needed}.")),
            )
            .into()
    })
}

pub(super) fn access_revoked() -> Reason {
    Code::InsufficientScope.because("The agent's access was revoked.")
}
