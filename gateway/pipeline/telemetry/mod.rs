//! Metrics and traces of the pipeline. Neither holds an argument, a payee or a token.

mod ledger_metrics;
mod metrics;
pub mod traces;

use uuid::Uuid;

pub use metrics::{Gauges, Metrics};

use crate::model::audit::Subject;
use crate::model::effect::Effect;
use crate::model::reason::Reason;
use crate::model::state::State;

/// How one pass through the call stack ended.
pub struct CallSummary<'a> {
    pub id: Uuid,
    /// `None` if the call was refused before its tool was resolved. An unresolved name is the
    /// caller's text, and must not become a label.
    pub tool: Option<ToolUsed<'a>>,
    pub state: State,
    pub replayed: bool,
    pub reasons: &'a [Reason],
}

#[derive(Clone, Copy)]
pub struct ToolUsed<'a> {
    pub upstream: &'a str,
    pub name: &'a str,
    pub effect: Effect,
}

impl<'a> ToolUsed<'a> {
    pub fn by(call: &'a Subject) -> Option<Self> {
        Some(Self {
            upstream: call.upstream.as_deref()?,
            name: call.tool.as_deref()?,
            effect: call.effect?,
        })
    }
}
