//! Asks the Rego policy, and stops what it blocks.

use std::sync::Arc;

use super::replay::Fresh;
use super::{Context, Stop};
use crate::audit::Evidence;
use crate::ledger::{Facts, Intent, Refusal};
use crate::policy::{Input, Verdict};

/// A call that no rule blocks.
pub(super) struct Judged {
    fresh: Fresh,
    verdict: Verdict,
    evidence: Evidence,
}

impl Judged {
    pub fn new(context: &Context, fresh: Fresh) -> Result<Self, Refusal> {
        let call = fresh.call();
        let responses = call.relay.input_responses.as_ref();
        let input =
            Input::new(&call.intent, &call.for_policy, responses, fresh.facts(), &context.profile, context.clock.now());
        let (mut verdict, mut evidence) = context.policy.decide(&input);
        if call.intent.x402.is_some() {
            // Anyone can attach a worthless payment. It must not hide the call from rules about its tool.
            let unpaid = Intent { payment: None, ..(*call.intent).clone() };
            let facts = Facts::default();
            let input = Input::new(&unpaid, &call.tool.for_policy, None, &facts, &context.profile, context.clock.now());
            let (unpaid, its_evidence) = context.policy.decide(&input);
            if verdict.blocks.is_empty() && !unpaid.blocks.is_empty() {
                evidence = its_evidence;
            }
            if call.intent.is_paid_write() && unpaid.waivers.is_empty() {
                verdict.waivers.clear();
            }
            verdict.add_objections_of(unpaid);
        }
        if verdict.blocks.is_empty() {
            return Ok(Self { fresh, verdict, evidence });
        }
        let reasons = [verdict.blocks, verdict.escalations].concat();
        Err(Refusal { reasons, evidence: Some(evidence), ..Refusal::default() })
    }

    pub fn fresh(&self) -> &Fresh {
        &self.fresh
    }

    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    pub fn evidence(&self) -> &Evidence {
        &self.evidence
    }
}

pub(super) async fn judge(context: Arc<Context>, fresh: Fresh) -> Result<Judged, Stop> {
    let call = fresh.call().clone();
    Judged::new(&context, fresh).map_err(|refusal| call.refuse(refusal))
}
