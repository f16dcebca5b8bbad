//! Decides on whose authority a side effect may go: a mandate, a waiver, or a quorum of people.

use std::sync::Arc;
use std::time::Duration;

use super::policy::Judged;
use super::replay::Draft;
use super::{PipelineContext, Stop};
use crate::ledger::{Clearance, Coverage, DeferralPlan, Intent, Plan, Refusal};
use crate::model::audit::Evidence;
use crate::model::money::Money;
use crate::model::quorum::Quorum;
use crate::model::reason::{Code, Reason};
use crate::upstream::connection::CONNECTION_WAIT;

/// Time for the outcome to be written once the upstream's own time is up.
const LEASE_MARGIN: Duration = Duration::from_secs(30);

pub(super) struct Cleared {
    judged: Judged,
    /// `None` for a read, which needs nobody's approval.
    plan: Option<Plan>,
}

impl Cleared {
    fn new(context: &PipelineContext, judged: Judged) -> Result<Self, Refusal> {
        if judged.new_call().call().intent.effect.is_side_effect() {
            return Ok(Self {
                plan: Some(plan(context, &judged)),
                judged,
            });
        }
        let verdict = judged.verdict();
        if verdict.escalations.is_empty() && verdict.deferrals.is_empty() {
            return Ok(Self { judged, plan: None });
        }
        let mut reasons = [&verdict.escalations[..], &verdict.deferrals].concat();
        reasons.push(
            match verdict
                .deferred_until
                .filter(|_| verdict.escalations.is_empty())
            {
                Some(until) => Code::ReadDeferred.because(format!(
                    "A rule defers this call, but a read cannot wait. Ask again at {until}."
                )),
                None => Code::ApprovalRequired
                    .because("A rule asks for a person, but a read cannot be held."),
            },
        );
        Err(Refusal {
            reasons,
            ..Refusal::default()
        }
        .on(judged.evidence()))
    }

    pub fn judged(&self) -> &Judged {
        &self.judged
    }

    pub fn into_judged(self) -> Judged {
        self.judged
    }

    pub fn into_plan(self) -> Option<Plan> {
        self.plan
    }
}

pub(super) async fn clear(
    context: Arc<PipelineContext>,
    draft: Draft<Judged>,
) -> Result<Draft<Cleared>, Stop> {
    Ok(draft.then(move |judged| Cleared::new(&context, judged)))
}

/// Kept here as well as in Rego, so that replacing a shipped package cannot lower it.
fn takes_two(context: &PipelineContext, intent: &Intent, amount: Money) -> bool {
    let limits = &context.profile_of(intent.agent()).limits;
    (limits.get(&amount.currency))
        .is_none_or(|limits| amount.amount_minor >= limits.hitl_amount_threshold.amount_minor)
}

/// People approve every batch: those whom any of its `rows` asks for, and two if its total takes
/// two. `notes` is what the rules said of the rows.
pub(super) fn plan_for_batch(
    context: &PipelineContext,
    batch: &Intent,
    rows: Vec<Plan>,
    notes: Vec<Reason>,
) -> Plan {
    let takes_two = (batch.amount()).is_none_or(|total| takes_two(context, batch, total));
    let mut quorum = Quorum::of(if takes_two { 2 } else { 1 });
    let mut reasons = vec![Code::ApprovalRequired.because(match takes_two {
        true => "The batch's total takes two people.",
        false => "A batch always takes a person.",
    })];
    for row in rows {
        if let Clearance::People { quorum: more, .. } = &row.clearance {
            quorum.include(more);
        }
        for warning in row.reasons {
            if (warning.is(Code::KeyMayBeLost) || warning.is(Code::NotMetered))
                && !reasons.contains(&warning)
            {
                reasons.push(warning);
            }
        }
    }
    reasons.extend(notes);
    Plan {
        clearance: Clearance::People {
            quorum,
            hold_for: context.hold_expiry,
        },
        reasons,
        evidence: Evidence::default(),
        lease: Duration::ZERO,
        deferral: None,
    }
}

fn plan(context: &PipelineContext, judged: &Judged) -> Plan {
    let (call, facts, verdict) = (
        judged.new_call().call(),
        judged.new_call().facts(),
        judged.verdict(),
    );
    let amount = call.intent.payment.as_ref().map(|payment| payment.amount);
    let takes_two = amount.is_some_and(|amount| takes_two(context, &call.intent, amount));
    let mut warnings = Vec::new();
    if call.intent.is_unmetered && !call.tool.spec.implicit_amount {
        let cause = if call.tool.has_manifest {
            "Its manifest does not say that this tool moves no money"
        } else {
            "This tool has no manifest"
        };
        warnings.push(Code::NotMetered.because(format!(
            "{cause}. Any money that it moves counts against no limit or budget."
        )));
    }
    if facts.key_may_be_lost && call.intent.may_move_money() {
        warnings.push(Code::KeyMayBeLost.because(
            "The ledger lately went back to an earlier copy, and has lost the calls made after it. \
             One of those may have paid this already. Check with the provider first.",
        ));
    }
    if facts.was_cleared_for_another_endpoint {
        warnings.push(
            Code::EndpointChanged.because(
                "The upstream's endpoint or settings changed while this call was deferred.",
            ),
        );
    }
    if (call.intent.escrow.as_ref()).is_some_and(|link| link.has_new_endpoint) {
        warnings.push(Code::EndpointChanged.because(
            "The upstream's endpoint or settings changed after this escrow was opened, so its id may now \
             name another. Check with the provider.",
        ));
    }
    let needs_a_person = takes_two
        || call.tool.spec.always_ask
        || call.intent.is_unmetered
        || !warnings.is_empty()
        || !verdict.escalations.is_empty();
    let (clearance, reasons) = match facts.mandate() {
        Some(mandate) if !needs_a_person => (Clearance::Mandate(mandate.id), Vec::new()),
        None if !needs_a_person && !verdict.waivers.is_empty() => {
            (Clearance::Waived, verdict.waivers.clone())
        }
        _ => {
            let mut quorum = verdict.quorum.clone();
            quorum.demand(if takes_two { 2 } else { 1 }, None);
            let mut reasons = verdict.escalations.clone();
            if reasons.is_empty() {
                reasons.push(Code::ApprovalRequired.because(match &facts.coverage {
                    _ if takes_two => "This amount takes two people.".to_owned(),
                    _ if call.tool.spec.always_ask => "This tool always takes a person.".to_owned(),
                    _ if !warnings.is_empty() => {
                        "No mandate or waiver can cover this call.".to_owned()
                    }
                    Coverage::Missed { miss, .. } => miss.to_string(),
                    Coverage::Covered(_) | Coverage::None => {
                        "No mandate covers this call.".to_owned()
                    }
                }));
            }
            reasons.extend(warnings);
            (
                Clearance::People {
                    quorum,
                    hold_for: context.hold_expiry,
                },
                reasons,
            )
        }
    };
    let lease = CONNECTION_WAIT + call.tool.upstream.settings.timeout + LEASE_MARGIN;
    Plan {
        clearance,
        reasons,
        evidence: judged.evidence().clone(),
        lease,
        deferral: verdict.deferred_until.map(|until| DeferralPlan {
            until,
            reasons: verdict.deferrals.clone(),
            expires_after: context.hold_expiry,
        }),
    }
}
