//! Refuses money going out that no limit and no budget would bound.

use std::sync::Arc;

use super::approval::Cleared;
use super::replay::Draft;
use super::{PipelineContext, Stop};
use crate::ledger::{Intent, Refusal};
use crate::model::effect::Effect;
use crate::model::reason::{Code, Reason};

/// A call whose money, if any, is metered. Whether enough is left is for `admit` to say.
pub(super) struct Covered(Cleared);

impl Covered {
    fn new(context: &PipelineContext, cleared: Cleared) -> Result<Self, Refusal> {
        let judged = cleared.judged();
        match gap(context, &judged.new_call().call().intent) {
            Some(reason) => Err(Refusal::from(reason).on(judged.evidence())),
            None => Ok(Self(cleared)),
        }
    }

    pub fn into_cleared(self) -> Cleared {
        self.0
    }
}

pub(super) async fn cover(
    context: Arc<PipelineContext>,
    draft: Draft<Cleared>,
) -> Result<Draft<Covered>, Stop> {
    Ok(draft.then(move |cleared| Covered::new(&context, cleared)))
}

fn gap(context: &PipelineContext, intent: &Intent) -> Option<Reason> {
    if intent.effect != Effect::Pay {
        return None;
    }
    let Some(payment) = &intent.payment else {
        return Some(
            Code::ImplicitAmount.because("This call pays an amount that it does not state."),
        );
    };
    // Checked after the key's look-up, so that a repeat with an expired signature still gets its
    // call's state.
    if intent.x402.as_ref().is_some_and(|terms| {
        i128::from(terms.valid_before) <= context.ledger.clock.now().as_second().into()
    }) {
        return Some(
            Code::InvalidPayment.because("The attached payment has expired. Sign it afresh."),
        );
    }
    let currency = payment.amount.currency;
    if !context
        .profile_of(intent.agent())
        .limits
        .contains_key(&currency)
    {
        return Some(
            Code::CurrencyNotInProfile
                .because(format!("The profile has no limits for {currency}.")),
        );
    }
    let bounding = context
        .ledger
        .rules
        .budgets()
        .filter(|budget| budget.bounds_payments());
    // Each budget bounds simulated money too, in balances of its own.
    let mut entries = intent.entries(context.ledger.clock.now());
    entries
        .iter_mut()
        .for_each(|entry| entry.is_simulated = false);
    let mut covering = bounding.flat_map(|budget| {
        entries
            .iter()
            .filter(|entry| budget.bucket(entry).is_some())
    });
    covering.next().is_none().then(|| {
        Code::NoBudget.because(format!(
            "No agent, upstream or overall budget covers {currency} here. An operator must add one."
        ))
    })
}
