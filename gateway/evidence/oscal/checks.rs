//! Checks one record against the objectives that it is relevant to. The rules are deliberately
//! independent of the ledger's code, so that a ledger bug shows up here.

use serde_json::value::RawValue;

use super::authority::{Check, Input, check};
use super::catalog::Objective;
use super::history::{CallOutcome, Coverage, History};
use crate::ledger::audit::Body;
use crate::ledger::is_for_lost_history;
use crate::model::audit::{Kind, Subject};
use crate::model::caller::Identity;
use crate::model::reason::Code;
use crate::model::state::State;

/// A refusal code, the objective that it supports, the objective that it counts against, and the
/// citation text.
const REFUSALS: [(&str, Objective, Option<Objective>, &str); 7] = [
    (
        "BUDGET_EXHAUSTED",
        Objective::Budget,
        Some(Objective::WithinBudget),
        "Refused for want of budget.",
    ),
    (
        "PAYMENT_LIMIT",
        Objective::Limit,
        Some(Objective::WithinLimit),
        "Refused as above the limit for one payment.",
    ),
    (
        "AML_LIMIT",
        Objective::Aml,
        Some(Objective::WithinAml),
        "Refused at the daily limit.",
    ),
    (
        "VELOCITY_LIMIT",
        Objective::Aml,
        Some(Objective::WithinAml),
        "Refused at the limit on payments a minute.",
    ),
    (
        "INSUFFICIENT_SCOPE",
        Objective::Access,
        None,
        "Refused for want of a scope.",
    ),
    (
        "IDEMPOTENCY_CONFLICT",
        Objective::Once,
        None,
        "Refused for reusing a key.",
    ),
    ("FROZEN", Objective::Freeze, None, "Refused under a freeze."),
];

impl History {
    /// A check is `None` if it needs the record's personal part, which is missing.
    pub fn checks(
        &self,
        body: &Body,
        personal: Option<&RawValue>,
    ) -> Vec<(Objective, Option<Check>)> {
        let by_another = |agent: Option<&str>, shows| {
            let is_another = body
                .actor
                .as_ref()
                .is_some_and(|actor| Some(actor.as_str()) != agent);
            (
                Objective::Duties,
                check(is_another, shows, "The agent acted for itself."),
            )
        };
        let agent = body
            .call
            .as_ref()
            .and_then(|call| call.agent.as_ref())
            .map(Identity::as_str);
        let mut checks = match (body.event, &body.call) {
            (Kind::Dispatched, Some(call)) => return self.dispatch_checks(body, call, personal),
            (Kind::Read, Some(call)) if call.upstream.is_some() => vec![policy_check(body)],
            (Kind::Held, Some(call)) => self.cut_off_check(call).into_iter().collect(),
            (Kind::Voted, _) => vec![by_another(agent, "Approved by someone else.")],
            (Kind::MandateCreated, _) => {
                vec![by_another(
                    body.detail["mandate"]["agent"].as_str(),
                    "Granted by someone else.",
                )]
            }
            (Kind::Settled, _) if body.detail["source"] == "person" => {
                vec![by_another(agent, "Settled by someone else.")]
            }
            (Kind::Frozen, _) if body.actor.as_ref().is_some_and(is_for_lost_history) => {
                vec![(
                    Objective::Audit,
                    Err("The store went back to an earlier copy, so records may be missing here."),
                )]
            }
            (Kind::Replayed, _) => vec![(
                Objective::Once,
                Ok("A repeat was answered from the ledger."),
            )],
            (Kind::AdminRefused, _) if body.has(Code::SelfApproval.as_str()) => {
                vec![(
                    Objective::Duties,
                    Ok("An agent was stopped from acting for itself."),
                )]
            }
            (Kind::Refused | Kind::Closed | Kind::TurnedAway, _) => refusal_checks(body),
            _ => Vec::new(),
        };
        let was_unknown = body
            .call
            .as_ref()
            .is_some_and(|call| self.unknown.contains_key(&call.id));
        if was_unknown
            && body
                .state
                .is_some_and(|state| state.is_reported_end() || state == State::Pending)
        {
            checks.push((Objective::KnownOutcome, Ok("Its outcome became known.")));
        }
        checks
            .into_iter()
            .map(|(objective, check)| (objective, Some(check)))
            .collect()
    }

    fn dispatch_checks(
        &self,
        body: &Body,
        call: &Subject,
        personal: Option<&RawValue>,
    ) -> Vec<(Objective, Option<Check>)> {
        let input = personal.and_then(Input::within);
        let input = input.as_ref();
        let is_whole_log = self.coverage == Coverage::WholeLog;
        let outcome = self.outcomes.get(&call.id);
        let min_approvals = input.map_or(1, |input| input.people_needed(call));
        let mut checks = vec![
            (
                Objective::Once,
                check(
                    outcome != Some(&CallOutcome::Sent),
                    "Dispatched once.",
                    "Dispatched a second time.",
                ),
            ),
            match outcome {
                Some(CallOutcome::Refused) => {
                    (Objective::Policy, Err("Sent although it was refused."))
                }
                Some(CallOutcome::OverBudget) => {
                    (Objective::Budget, Err("Sent although a budget refused it."))
                }
                _ => policy_check(body),
            },
            match outcome {
                Some(CallOutcome::Closed) => (
                    Objective::Approval,
                    Err("Sent although its hold was closed."),
                ),
                _ => (
                    Objective::Approval,
                    self.authorities
                        .approval(body, call, min_approvals, is_whole_log),
                ),
            },
            (Objective::WithinBudget, Ok("Within its budgets.")),
        ];
        checks.extend(self.cut_off_check(call));
        checks.extend(
            self.authorities
                .mandate(body, call)
                .filter(|_| is_whole_log)
                .map(|result| (Objective::Mandate, result)),
        );
        if let (Some(agent), Some(upstream)) = (&call.agent, &call.upstream)
            && self
                .freezes
                .iter()
                .any(|target| target.stops(agent, upstream))
        {
            checks.push((Objective::Freeze, Err("Dispatched under a freeze.")));
        }
        let mut checks: Vec<_> = checks
            .into_iter()
            .map(|(objective, check)| (objective, Some(check)))
            .collect();
        checks.push((Objective::Access, input.map(|input| input.access(call))));
        if call.amount.is_some() {
            let (limit, aml) = input
                .map(|input| (input.limit(call), input.aml(call)))
                .unzip();
            checks.extend([(Objective::Limit, limit), (Objective::WithinLimit, limit)]);
            checks.extend([(Objective::Aml, aml), (Objective::WithinAml, aml)]);
        }
        checks
    }

    /// A call held before its run was cut off may still be sent, so only new calls count.
    fn cut_off_check(&self, call: &Subject) -> Option<(Objective, Check)> {
        let is_new = self.coverage == Coverage::WholeLog && !self.outcomes.contains_key(&call.id);
        let began_late = is_new && self.runs_cut_off.contains(&call.run_name()?);
        began_late.then_some((
            Objective::Budget,
            Err("Admitted after its run was cut off."),
        ))
    }
}

fn policy_check(body: &Body) -> (Objective, Check) {
    (
        Objective::Policy,
        check(
            body.policy_revision.is_some(),
            "Judged, then forwarded.",
            "Forwarded without a verdict.",
        ),
    )
}

/// Checks for one refusal, or for an aggregated `turned_away` record.
pub(super) fn refusal_checks(body: &Body) -> Vec<(Objective, Check)> {
    let mut checks = Vec::from_iter(
        body.policy_revision
            .as_ref()
            .map(|_| (Objective::Policy, Ok("Judged, and not sent."))),
    );
    let was_for = |code: &str| {
        body.has(code) || (body.event == Kind::TurnedAway && body.detail["cause"] == code)
    };
    for (_, enforced, breached, shows) in REFUSALS.into_iter().filter(|(code, ..)| was_for(code)) {
        // Count the record once, even if two of its codes map to one objective.
        if checks.iter().all(|(objective, _)| *objective != enforced) {
            checks.push((enforced, Ok(shows)));
            checks.extend(breached.map(|objective| (objective, Err(shows))));
        }
    }
    checks
}
