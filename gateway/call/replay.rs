//! Answers a repeated key from the ledger, and gathers the facts for a new one.

use std::sync::Arc;

use super::describe::Described;
use super::scope::Authorized;
use super::{Answer, Context, Stop};
use crate::ledger::{Facts, Ledger, Lookup, Tx};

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

    /// The same call, for judging again when the ledger has moved on.
    pub fn given(&self, facts: &Facts) -> Self {
        Self { call: self.call.clone(), facts: facts.clone() }
    }
}

pub(super) async fn replay(context: Arc<Context>, authorized: Authorized) -> Result<Fresh, Stop> {
    let call = authorized.call().clone();
    if !call.intent.effect.is_side_effect() {
        return Ok(Fresh { call, facts: Facts::default() });
    }
    let intent = call.intent.clone();
    let look_up = move |ledger: &Ledger, tx: &mut dyn Tx, now| ledger.look_up(tx, &intent, now);
    match if call.is_preview { context.rehearse(look_up).await? } else { context.transact(look_up).await? } {
        Lookup::Open { facts, .. } => Ok(Fresh { call, facts: *facts }),
        Lookup::Replay(call) => Err(Stop::Answered(Box::new(Answer::Call { call, replayed: true }))),
        Lookup::Conflict(refusal) => Err(call.refuse(refusal)),
    }
}
