//! Times, counts and traces each pass through the stack.

use std::time::Instant;

use tower::ServiceExt;
use uuid::Uuid;

use super::telemetry::traces::CallSpan;
use super::telemetry::{CallSummary, ToolUsed};
use super::{Answer, Delivered, Entry, Pipeline, Stack, Stop, UpstreamResponse};
use crate::ledger::Intent;
use crate::model::state::State;

impl Pipeline {
    pub(super) async fn run_observed(
        &self,
        id: Uuid,
        span: CallSpan,
        entry: Entry,
    ) -> Result<Delivered, Stop> {
        let started = Instant::now();
        let running = self.until_in_force(
            move |pipeline| Stack::clone(&pipeline.stack).oneshot(entry.clone()),
            |ended| matches!(ended, Err(Stop::Refused(_))),
        );
        let ended = span.around(running).await;
        let summary = match &ended {
            Ok(Delivered { answer, intent, .. }) => CallSummary {
                tool: Some(tool_of(intent)),
                ..summary(answer)
            },
            Err(Stop::HeldOrRepeated(answer)) => summary(answer),
            Err(Stop::Refused(refused)) => {
                let (refusal, call) = &**refused;
                let tool = call.as_ref().and_then(ToolUsed::by);
                CallSummary {
                    id,
                    tool,
                    state: State::Blocked,
                    replayed: false,
                    reasons: &refusal.reasons,
                }
            }
        };
        self.metrics.count(
            &summary,
            started.elapsed(),
            ended.as_ref().ok().map(|delivered| delivered.upstream_took),
        );
        span.end(&summary);
        ended
    }
}

fn summary(answer: &Answer) -> CallSummary<'_> {
    let plain = |id: &Uuid, state, reasons| CallSummary {
        id: *id,
        tool: None,
        state,
        replayed: false,
        reasons,
    };
    match answer {
        Answer::Call { call, replayed } => {
            let tool = Some(tool_of(&call.intent));
            CallSummary {
                tool,
                replayed: *replayed,
                ..plain(&call.id(), call.state, &call.reasons)
            }
        }
        Answer::Read {
            id,
            response: UpstreamResponse::Nothing(reason),
        } => plain(id, State::Failed, std::slice::from_ref(reason)),
        Answer::Read { id, response } => plain(
            id,
            if response.is_success() {
                State::Succeeded
            } else {
                State::Failed
            },
            &[],
        ),
        Answer::Refused { id, refusal } => plain(id, State::Blocked, &refusal.reasons),
    }
}

fn tool_of(intent: &Intent) -> ToolUsed<'_> {
    ToolUsed {
        upstream: &intent.upstream,
        name: &intent.tool,
        effect: intent.effect,
    }
}
