//! Asks the Rego policy, and stops what it blocks.

use std::sync::Arc;

use super::replay::{Draft, NewCall};
use super::{PipelineContext, Stop};
use crate::ledger::{Facts, Intent, Refusal};
use crate::model::audit::Evidence;
use crate::model::reason::Code;
use crate::policy::{Input, Verdict};

/// A call that no rule blocks.
pub(super) struct Judged {
    new_call: NewCall,
    verdict: Verdict,
    evidence: Evidence,
}

impl Judged {
    fn new(context: &PipelineContext, new_call: NewCall) -> Result<Self, Refusal> {
        let call = new_call.call();
        if let Some(reason) = &call.unresolved {
            return Err(reason.clone().into());
        }
        // Read here, in the admission, so that no call is sent under rules that have been replaced.
        let policy = context.policy.current();
        if call.intent.payment.is_some()
            && policy.reads_period_totals()
            && !call.intent.needs_period_totals
        {
            let message = "The policy changed while this call was being checked. Repeat the call.";
            return Err(Code::LedgerUnavailable.because(message).into());
        }
        let responses = call.relay.input_responses.as_ref();
        let (profile, now) = (
            context.profile_of(call.intent.agent()),
            context.ledger.clock.now(),
        );
        let input = Input::new(
            &call.intent,
            &call.for_policy,
            responses,
            new_call.facts(),
            profile,
            now,
        );
        let no_facts = Facts::default();
        let unpaid = call.intent.x402.is_some().then(|| Intent {
            payment: None,
            ..(*call.intent).clone()
        });
        let unpaid = unpaid
            .as_ref()
            .map(|intent| Input::new(intent, &call.tool.for_policy, None, &no_facts, profile, now));
        let (verdict, evidence) = policy.decide(&input, unpaid.as_ref());
        if verdict.blocks.is_empty() {
            return Ok(Self {
                new_call,
                verdict,
                evidence,
            });
        }
        let reasons = [verdict.blocks, verdict.escalations].concat();
        Err(Refusal {
            reasons,
            ..Refusal::default()
        }
        .on(&evidence))
    }

    pub fn new_call(&self) -> &NewCall {
        &self.new_call
    }

    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    pub fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    pub fn into_evidence(self) -> Evidence {
        self.evidence
    }
}

pub(super) async fn judge(
    context: Arc<PipelineContext>,
    draft: Draft<NewCall>,
) -> Result<Draft<Judged>, Stop> {
    Ok(draft.then(move |new_call| Judged::new(&context, new_call)))
}
