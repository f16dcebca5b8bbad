//! Answers a repeated key from the ledger, and gathers the facts for a new one.

use std::sync::Arc;

use super::describe::Described;
use super::scope::Authorized;
use super::{Answer, Context, Stop};
use crate::ledger::{Facts, Ledger, Lookup, Refusal, Tx};

/// A call that has not been answered before.
pub(super) struct Fresh {
    call: Arc<Described>,
    facts: Facts,
}

impl Fresh {
    pub fn call(&self) -> &Arc<Described> {
        &self.call
    }

    pub fn facts(&self) -> &Facts {
        &self.facts
    }
}

/// A call's plan, as far as it has got.
///
/// In a burst there is none yet. Each payment changes the totals that the next is judged on, so a
/// plan made ahead would only be thrown away: `admit` takes the same steps inside its transaction.
pub(super) struct Draft<Stage> {
    call: Arc<Described>,
    stage: Option<Stage>,
}

impl<Stage> Draft<Stage> {
    pub fn call(&self) -> &Arc<Described> {
        &self.call
    }

    pub fn stage(&self) -> Option<&Stage> {
        self.stage.as_ref()
    }

    pub fn then<Next>(self, step: impl FnOnce(Stage) -> Result<Next, Refusal>) -> Result<Draft<Next>, Stop> {
        let stage = self.stage.map(step).transpose().map_err(|refusal| self.call.refuse(refusal))?;
        Ok(Draft { call: self.call, stage })
    }

    /// The call from the start, with the facts as they now stand.
    pub fn given(&self, facts: &Facts) -> Fresh {
        Fresh { call: self.call.clone(), facts: facts.clone() }
    }
}

pub(super) async fn replay(context: Arc<Context>, authorized: Authorized) -> Result<Draft<Fresh>, Stop> {
    let call = authorized.call().clone();
    let drafted = |facts: Option<Facts>| {
        Ok(Draft { call: call.clone(), stage: facts.map(|facts| Fresh { call: call.clone(), facts }) })
    };
    if !call.intent.effect.is_side_effect() {
        return drafted(Some(Facts::default()));
    }
    if call.is_in_a_burst && call.intent.payment.is_some() {
        return drafted(None);
    }
    let intent = call.intent.clone();
    let look_up = move |ledger: &Ledger, tx: &mut dyn Tx, now| ledger.look_up(tx, &intent, now);
    match if call.is_preview { context.rehearse(look_up).await? } else { context.transact(look_up).await? } {
        Lookup::Open { facts, .. } => drafted(Some(*facts)),
        Lookup::Replay(call) => Err(Stop::Answered(Box::new(Answer::Call { call, replayed: true }))),
        Lookup::Conflict(refusal) => Err(call.refuse(refusal)),
    }
}
