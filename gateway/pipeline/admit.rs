//! Runs the draft's checks and commits the result: takes the key, reserves the money and writes the
//! evidence.

use std::sync::Arc;

use jiff::Timestamp;

use super::budget::Covered;
use super::describe::Described;
use super::replay::Draft;
use super::scope::access_revoked;
use super::{Answer, PipelineContext, Stop, look_up};
use crate::identity::access;
use crate::ledger::{Admission, Call, Facts, Ledger, Refusal, Stored, Tx};
use crate::model::audit::Evidence;
use crate::model::reason::Reason;
use crate::policy::ShadowedCall;
use crate::store::{AuditSlot, CommittedAdmission, SendPermit};

/// A call that may be sent, once.
pub(super) struct Admitted {
    call: Arc<Described>,
    reservation: Reservation,
    /// `None` for a read.
    permit: Option<SendPermit>,
}

impl Admitted {
    pub fn into_parts(self) -> (Arc<Described>, Reservation, Option<SendPermit>) {
        (self.call, self.reservation, self.permit)
    }
}

/// What admission set aside, which the outcome is recorded against.
pub(super) enum Reservation {
    Read {
        slot: AuditSlot,
        evidence: Evidence,
        charged_at: Option<Timestamp>,
    },
    SideEffect(Box<Call>),
}

pub(super) async fn admit(
    context: Arc<PipelineContext>,
    draft: Draft<Covered>,
) -> Result<Admitted, Stop> {
    let call = draft.call().clone();
    if !call.intent.effect.is_side_effect() {
        let checked = check_read(draft);
        shadow_read(&context, &call, &checked);
        let reservation = admit_read(&context, &call, checked?).await?;
        return Ok(Admitted {
            call,
            reservation,
            permit: None,
        });
    }
    look_up::refresh_names(&context, std::slice::from_ref(&call), look_up::DEADLINE).await?;
    let (identity, intent) = (context.identity.clone(), call.intent.clone());
    let reads = move |ledger: &Ledger, tx: &mut dyn Tx, now| {
        access::is_granted_in(&identity, tx, &intent.caller, now)?;
        ledger.read_for_admission(tx, &intent, now)
    };
    let work = admission(context.clone(), draft, Purpose::Live);
    match context.ledger.admit(&context.tasks, reads, work).await? {
        CommittedAdmission::Send(permit, record) => Ok(Admitted {
            call,
            reservation: Reservation::SideEffect(record),
            permit: Some(permit),
        }),
        CommittedAdmission::Answer { call, replayed } => {
            Err(Stop::HeldOrRepeated(Box::new(Answer::Call {
                call,
                replayed,
            })))
        }
        CommittedAdmission::Refuse(refusal) => Err(call.refuse(refusal)),
    }
}

#[derive(PartialEq)]
pub(super) enum Purpose {
    Live,
    /// The shadow policy does not see it.
    Preview,
}

/// The transaction that admits a side effect. A preview runs the same one and rolls it back.
pub(super) fn admission(
    context: Arc<PipelineContext>,
    draft: Draft<Covered>,
    purpose: Purpose,
) -> impl FnOnce(&Ledger, &mut dyn Tx, Timestamp) -> Stored<Admission> {
    move |ledger, tx, now| {
        let call = draft.call().clone();
        if let Err(reason) = context.check_in_force() {
            return Ok(Admission::Refused(reason.into()));
        }
        if !access::is_granted_in(&context.identity, tx, &call.intent.caller, now)? {
            return Ok(Admission::Refused(access_revoked().into()));
        }
        // An approval does not pass from a revoked token to the agent's next one.
        while let Some(hold) = ledger.hold_sent_by(tx, &call.intent, now)?
            && !access::is_granted_in(&context.identity, tx, &hold.intent.caller, now)?
        {
            ledger.block(tx, hold.id(), access_revoked().into(), now)?;
        }
        let secrets = context.ledger.store_key.encrypt_arguments(&call.secrets);
        let shadow = context.policy.shadow().filter(|_| purpose == Purpose::Live);
        let mut evidence = None;
        let admission = ledger.admit(tx, &call.intent, &secrets, now, |facts| {
            context.ledger.clock_check.check().map_err(Reason::from)?;
            let covered = draft.run(facts.clone());
            let plan = covered.and_then(|covered| {
                covered
                    .into_cleared()
                    .into_plan()
                    .ok_or_else(Refusal::default)
            });
            if shadow.is_some() {
                evidence = match &plan {
                    Ok(plan) => Some(plan.evidence.clone()),
                    Err(refusal) => refusal.evidence.as_deref().cloned(),
                };
            }
            plan
        })?;
        if let Some((shadow, evidence)) = shadow.zip(evidence) {
            // An approved x402 hold is sent by a new request, so the stored call has the right id.
            let (intent, is_held) = match &admission {
                Admission::Dispatched(stored) => (&stored.intent, stored.hold.is_some()),
                Admission::Held(stored) => (&stored.intent, true),
                _ => (&call.intent, false),
            };
            shadow.submit(ShadowedCall::new(
                intent,
                evidence,
                is_held || call.is_recheck,
            ));
        }
        Ok(admission)
    }
}

fn shadow_read(context: &PipelineContext, call: &Described, checked: &Result<Evidence, Stop>) {
    let Some(shadow) = context.policy.shadow() else {
        return;
    };
    let evidence = match checked {
        Ok(evidence) => Some(evidence),
        Err(Stop::Refused(refused)) => refused.0.evidence.as_deref(),
        Err(Stop::HeldOrRepeated(_)) => None,
    };
    if let Some(evidence) = evidence {
        shadow.submit(ShadowedCall::new(&call.intent, evidence.clone(), false));
    }
}

/// A read has no key and no history, so its checks need no transaction.
pub(super) fn check_read(draft: Draft<Covered>) -> Result<Evidence, Stop> {
    let call = draft.call().clone();
    let covered = draft
        .run(Facts::default())
        .map_err(|refusal| call.refuse(refusal))?;
    Ok(covered.into_cleared().into_judged().into_evidence())
}

async fn admit_read(
    context: &Arc<PipelineContext>,
    call: &Described,
    evidence: Evidence,
) -> Result<Reservation, Stop> {
    let slot = context.ledger.store.audit_slot().await?;
    context.check_in_force()?;
    let (is_presumed, mut charged_at) = (call.tool.is_presumed_read(), None);
    if is_presumed || !call.intent.cost.is_free() {
        let (shared, intent) = (context.clone(), call.intent.clone());
        let admitted = (context.ledger).transact_for_agent(move |ledger, tx, now| {
            if let Err(reason) = shared.check_in_force() {
                return Ok(Err(reason.into()));
            }
            Ok(ledger
                .admit_read(tx, &intent, is_presumed, now)?
                .map(|()| now))
        });
        charged_at = Some(
            admitted
                .await?
                .map_err(|refusal| call.refuse(refusal.on(&evidence)))?,
        );
    }
    Ok(Reservation::Read {
        slot,
        evidence,
        charged_at,
    })
}
