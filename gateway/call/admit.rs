//! Commits the plan: takes the key, reserves the money and writes the evidence, or refuses.

use std::sync::Arc;

use jiff::Timestamp;

use super::approval::Cleared;
use super::budget::Covered;
use super::describe::Described;
use super::policy::Judged;
use super::record::commit_admission;
use super::{Answer, Context, Stop};
use crate::audit::Evidence;
use crate::ledger::{Admission, Call, Facts, Ledger, Plan, Refusal, Stored, Tx};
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

pub(super) async fn admit(context: Arc<Context>, covered: Covered) -> Result<Admitted, Stop> {
    let judged = covered.cleared().judged();
    let call = judged.fresh().call().clone();
    let Some(plan) = covered.cleared().plan().cloned() else {
        let ticket = admit_read(&context, &call, judged.evidence()).await?;
        return Ok(Admitted { call, ticket });
    };

    let admission = commit_admission(&context, admission(context.clone(), covered, plan));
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
    covered: Covered,
    plan: Plan,
) -> impl FnOnce(&Ledger, &mut dyn Tx, Timestamp) -> Stored<Admission> {
    move |ledger, tx, now| {
        let call = covered.cleared().judged().fresh().call();
        ledger.admit(tx, &call.intent, &call.secrets, now, |facts| revised(&context, &covered, plan, facts))
    }
}

/// The plan for the facts as they now stand. If another call changed them, the same steps run
/// again inside the transaction: unlike a retry, that cannot lose the race a second time.
fn revised(context: &Context, covered: &Covered, plan: Plan, facts: &Facts) -> Result<Plan, Refusal> {
    let fresh = covered.cleared().judged().fresh();
    if fresh.facts() == facts {
        return Ok(plan);
    }
    let cleared = Cleared::new(context, Judged::new(context, fresh.given(facts))?)?;
    cleared.plan().cloned().ok_or_else(Refusal::default)
}

async fn admit_read(context: &Context, call: &Described, evidence: &Evidence) -> Result<Ticket, Stop> {
    let slot = context.store.audit_slot().await?;
    let mut charged_at = None;
    if !call.intent.cost.is_free() {
        let intent = call.intent.clone();
        let charged = context.transact(move |ledger, tx, now| Ok(ledger.admit_read(tx, &intent, now)?.map(|()| now)));
        charged_at = Some(charged.await?.map_err(|exhausted| call.refuse(Refusal::from(exhausted).on(evidence)))?);
    }
    Ok(Ticket::Read { slot, evidence: evidence.clone(), charged_at })
}
