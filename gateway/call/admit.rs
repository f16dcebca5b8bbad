//! Commits the plan: takes the key, reserves the money and writes the evidence, or refuses.

use std::sync::Arc;

use jiff::Timestamp;

use super::approval::Cleared;
use super::budget::Covered;
use super::describe::Described;
use super::policy::Judged;
use super::record::commit_admission;
use super::replay::Draft;
use super::{Answer, Context, Stop};
use crate::audit::Evidence;
use crate::ledger::{Admission, Call, Facts, Ledger, Plan, Refusal, Stored, Tx};
use crate::reason::Reason;
use crate::store::AuditSlot;

/// A call that may be sent, once.
pub(super) struct Admitted {
    call: Arc<Described>,
    ticket: Ticket,
}

/// What is needed to record the outcome.
pub(super) enum Ticket {
    Read { slot: AuditSlot, evidence: Evidence, charged_at: Option<Timestamp> },
    SideEffect(Box<Call>),
}

impl Admitted {
    pub fn into_parts(self) -> (Arc<Described>, Ticket) {
        (self.call, self.ticket)
    }
}

pub(super) async fn admit(context: Arc<Context>, draft: Draft<Covered>) -> Result<Admitted, Stop> {
    let call = draft.call().clone();
    if let Some(read) = draft.stage().map(Covered::cleared).filter(|cleared| cleared.plan().is_none()) {
        let ticket = admit_read(&context, &call, read.judged().evidence()).await?;
        return Ok(Admitted { call, ticket });
    }

    let admission = commit_admission(&context, admission(context.clone(), draft));
    let answered = |call, replayed| Stop::Answered(Box::new(Answer::Call { call: Box::new(call), replayed }));
    match admission.await? {
        Admission::Dispatched(record) => Ok(Admitted { call, ticket: Ticket::SideEffect(Box::new(record)) }),
        Admission::Held(record) => Err(answered(record, false)),
        Admission::Replay(record) => Err(answered(record, true)),
        Admission::Refused(refusal) => Err(call.refuse(refusal)),
    }
}

pub(super) fn admission(
    context: Arc<Context>,
    draft: Draft<Covered>,
) -> impl FnOnce(&Ledger, &mut dyn Tx, Timestamp) -> Stored<Admission> {
    move |ledger, tx, now| {
        let call = draft.call();
        let secrets = context.store_key.encrypt_arguments(&call.secrets);
        ledger.admit(tx, &call.intent, &secrets, now, |facts| plan_for(&context, &draft, facts))
    }
}

/// The plan for the facts as they now stand. Unless the draft rests on those, the same steps run
/// inside the transaction: unlike a retry, that cannot lose the race a second time.
fn plan_for(context: &Context, draft: &Draft<Covered>, facts: &Facts) -> Result<Plan, Refusal> {
    context.clock_check.check().map_err(Reason::from)?;
    let plan_of = |covered: &Covered| covered.cleared().plan().cloned().ok_or_else(Refusal::default);
    match draft.stage().filter(|covered| covered.cleared().judged().fresh().facts() == facts) {
        Some(covered) => plan_of(covered),
        None => plan_of(&Covered::new(context, Cleared::new(context, Judged::new(context, draft.given(facts))?)?)?),
    }
}

async fn admit_read(context: &Context, call: &Described, evidence: &Evidence) -> Result<Ticket, Stop> {
    let slot = context.store.audit_slot().await?;
    let (is_presumed, mut charged_at) = (call.tool.is_presumed_read(), None);
    if is_presumed || !call.intent.cost.is_free() {
        let intent = call.intent.clone();
        let admitted = context
            .transact(move |ledger, tx, now| Ok(ledger.admit_read(tx, &intent, is_presumed, now)?.map(|()| now)));
        charged_at = Some(admitted.await?.map_err(|refusal| call.refuse(refusal.on(evidence)))?);
    }
    Ok(Ticket::Read { slot, evidence: evidence.clone(), charged_at })
}
