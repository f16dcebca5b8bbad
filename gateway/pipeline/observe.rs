//! Times, counts and traces each pass through the stack.

use std::time::Instant;

use tower::ServiceExt;
use uuid::Uuid;

use super::telemetry::traces::CallSpan;
use super::telemetry::{Passage, ToolUsed};
use super::{Answer, Calls, Delivered, Heard, Request, Stack, Stop};
use crate::ledger::Intent;
use crate::model::state::State;

impl Calls {
    pub(super) async fn cross(&self, id: Uuid, span: CallSpan, request: Request) -> Result<Delivered, Stop> {
        let started = Instant::now();
        let ended = span.around(Stack::clone(&self.stack).oneshot(request)).await;
        let passage = match &ended {
            Ok(Delivered { answer, intent, .. }) => Passage { tool: Some(tool_of(intent)), ..passage(answer) },
            Err(Stop::Answered(answer)) => passage(answer),
            Err(Stop::Refused(refused)) => {
                let (refusal, call) = &**refused;
                let tool = call.as_ref().and_then(ToolUsed::by);
                Passage { id, tool, state: State::Blocked, replayed: false, reasons: &refusal.reasons }
            }
        };
        self.metrics.count(&passage, started.elapsed(), ended.as_ref().ok().map(|it| it.upstream_took));
        span.end(&passage);
        ended
    }
}

fn passage(answer: &Answer) -> Passage<'_> {
    let plain = |id: &Uuid, state, reasons| Passage { id: *id, tool: None, state, replayed: false, reasons };
    match answer {
        Answer::Call { call, replayed } => {
            let tool = Some(tool_of(&call.intent));
            Passage { tool, replayed: *replayed, ..plain(&call.id(), call.state, &call.reasons) }
        }
        Answer::Read { id, heard: Heard::Nothing(reason) } => plain(id, State::Failed, std::slice::from_ref(reason)),
        Answer::Read { id, heard } => plain(id, if heard.is_success() { State::Succeeded } else { State::Failed }, &[]),
        Answer::Refused { id, refusal } => plain(id, State::Blocked, &refusal.reasons),
    }
}

fn tool_of(intent: &Intent) -> ToolUsed<'_> {
    ToolUsed { upstream: &intent.upstream, name: &intent.tool, effect: intent.effect }
}
