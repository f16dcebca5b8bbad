//! Decides on whose authority a side effect may go: a mandate, a waiver, or one or two people.

use std::sync::Arc;
use std::time::Duration;

use super::policy::Judged;
use super::replay::Draft;
use super::{Context, Stop};
use crate::ledger::{Clearance, Plan, Refusal};
use crate::reason::Code;
use crate::upstream::CONNECTION_WAIT;

/// Time for the outcome to be written once the upstream's own time is up.
const LEASE_MARGIN: Duration = Duration::from_secs(30);

pub(super) struct Cleared {
    judged: Judged,
    /// `None` for a read, which needs nobody's approval.
    plan: Option<Plan>,
}

impl Cleared {
    pub fn new(context: &Context, judged: Judged) -> Result<Self, Refusal> {
        if judged.fresh().call().intent.effect.is_side_effect() {
            return Ok(Self { plan: Some(plan(context, &judged)), judged });
        }
        let mut reasons = judged.verdict().escalations.clone();
        if reasons.is_empty() {
            return Ok(Self { judged, plan: None });
        }
        reasons.push(Code::ApprovalRequired.because("A rule asks for a person, but a read cannot be held."));
        Err(Refusal { reasons, ..Refusal::default() }.on(judged.evidence()))
    }

    pub fn judged(&self) -> &Judged {
        &self.judged
    }

    pub fn plan(&self) -> Option<&Plan> {
        self.plan.as_ref()
    }
}

pub(super) async fn clear(context: Arc<Context>, draft: Draft<Judged>) -> Result<Draft<Cleared>, Stop> {
    draft.then(|judged| Cleared::new(&context, judged))
}

fn plan(context: &Context, judged: &Judged) -> Plan {
    let (call, facts, verdict) = (judged.fresh().call(), judged.fresh().facts(), judged.verdict());
    // Kept here as well as in Rego, so that replacing a shipped package cannot lower it.
    let takes_two = call.intent.payment.as_ref().is_some_and(|payment| {
        let limits = context.profile.limits.get(&payment.amount.currency);
        limits.is_none_or(|limits| payment.amount.amount_minor >= limits.hitl_amount_threshold.amount_minor)
    });
    let escalated = takes_two || call.tool.spec.always_ask || !verdict.escalations.is_empty();
    let (clearance, reasons) = match &facts.mandate {
        Some(mandate) if !escalated => (Clearance::Mandate(mandate.id), Vec::new()),
        None if !escalated && !verdict.waivers.is_empty() => (Clearance::Waived, verdict.waivers.clone()),
        _ => {
            let approvals_needed = if takes_two { 2 } else { verdict.approvals.max(1) };
            let mut reasons = verdict.escalations.clone();
            if reasons.is_empty() {
                let why = match (takes_two, call.tool.spec.always_ask) {
                    (true, _) => "This amount takes two people.",
                    (false, true) => "This tool always takes a person.",
                    (false, false) => "No mandate covers this call.",
                };
                reasons.push(Code::ApprovalRequired.because(why));
            }
            if !call.tool.has_manifest && call.tool.spec.effect.is_side_effect() {
                let why = "This tool has no manifest. Any money that it moves counts against no limit or budget.";
                reasons.push(Code::NotMetered.because(why));
            }
            (Clearance::People { approvals_needed, hold_for: context.hold_expiry }, reasons)
        }
    };
    let lease = CONNECTION_WAIT + call.tool.upstream.settings.timeout + LEASE_MARGIN;
    Plan { clearance, reasons, evidence: judged.evidence().clone(), lease }
}
