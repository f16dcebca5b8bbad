//! Starts the checks that depend on the ledger: a repeated key is answered, and a new one gets its
//! facts.
//!
//! Policy, approval and budget judge a side effect by facts that any other payment can change: the
//! day's totals, likely duplicates, what is left of a mandate. A verdict reached ahead of the
//! commit could be out of date by then. So these layers do not run their checks. Each adds its
//! check to a [`Draft`], and `admit` runs them all, in the layers' order, inside the transaction
//! that reserves the money. That transaction looks the key up first, and runs no check for a
//! repeat.

use std::sync::Arc;

use super::describe::Described;
use super::scope::Authorized;
use super::{PipelineContext, Stop};
use crate::ledger::{Facts, Refusal};

/// A call that has not been answered before.
pub(super) struct NewCall {
    call: Arc<Described>,
    facts: Facts,
}

impl NewCall {
    pub fn call(&self) -> &Arc<Described> {
        &self.call
    }

    pub fn facts(&self) -> &Facts {
        &self.facts
    }
}

/// A call, and the checks that take it from the ledger's facts to `Stage`.
pub(super) struct Draft<Stage> {
    call: Arc<Described>,
    checks: Box<dyn FnOnce(Facts) -> Result<Stage, Refusal> + Send>,
}

impl<Stage: 'static> Draft<Stage> {
    pub fn call(&self) -> &Arc<Described> {
        &self.call
    }

    /// Adds a check, which runs only if those before it pass.
    pub fn then<Next>(
        self,
        check: impl FnOnce(Stage) -> Result<Next, Refusal> + Send + 'static,
    ) -> Draft<Next> {
        let earlier = self.checks;
        Draft {
            call: self.call,
            checks: Box::new(move |facts| check(earlier(facts)?)),
        }
    }

    pub fn run(self, facts: Facts) -> Result<Stage, Refusal> {
        (self.checks)(facts)
    }
}

pub(super) async fn replay(
    _: Arc<PipelineContext>,
    authorized: Authorized,
) -> Result<Draft<NewCall>, Stop> {
    let call = authorized.call().clone();
    Ok(Draft {
        call: call.clone(),
        checks: Box::new(|facts| Ok(NewCall { call, facts })),
    })
}
