//! What operators watch: logs, metrics and traces. None of them holds an argument, a payee or a token.

mod logs;
mod metrics;
pub mod traces;

use uuid::Uuid;

pub use logs::start_logging;
pub use metrics::{Metrics, Standing};

use crate::audit::Subject;
use crate::effect::Effect;
use crate::reason::Reason;
use crate::state::State;

/// How one pass through the call stack ended.
pub struct Passage<'a> {
    pub id: Uuid,
    /// `None` if it was refused before its tool was known. Until then every name is the caller's own text.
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
        Some(Self { upstream: call.upstream.as_deref()?, name: call.tool.as_deref()?, effect: call.effect? })
    }
}
