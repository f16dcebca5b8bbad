//! Presents held, queued and in-flight calls as MCP tasks. A task is a view of the ledger's call,
//! with no state of its own.

use rmcp::ErrorData;
use rmcp::model::{
    CreateTaskResult, DetailedTask, GetTaskResult, MetaObject, Task, TaskPayload, TaskStatus,
    object,
};
use serde_json::json;

use super::exchange::Exchange;
use super::own_tools::CallSelector;
use super::{DECISION_KEY, reply};
use crate::identity::IdentityContext;
use crate::ledger::{Call, Refusal};
use crate::model::reason::Code;
use crate::model::scope;
use crate::model::state::State;
use crate::pipeline::missing_scope;

const POLL_INTERVAL_MS: u64 = 2000;

pub(super) fn is_working(call: &Call) -> bool {
    call.state.is_waiting() || call.state == State::Dispatched
}

pub(super) fn created(call: &Call, replayed: bool, gateway: &IdentityContext) -> CreateTaskResult {
    let meta = object(json!({ DECISION_KEY: reply::call_decision(call, replayed, gateway) }));
    CreateTaskResult::new(task(call, gateway)).with_meta(MetaObject(meta))
}

fn task(call: &Call, gateway: &IdentityContext) -> Task {
    let task = Task::new(
        call.id().to_string(),
        TaskStatus::Working,
        call.created_at.to_string(),
        call.updated_at.to_string(),
    );
    task.with_status_message(reply::call_text(call, gateway))
        .with_poll_interval_ms(POLL_INTERVAL_MS)
}

impl Exchange<'_> {
    pub async fn get_task(self, id: &str) -> Result<GetTaskResult, ErrorData> {
        let call = self.serve_own("tasks/get", self.task_call(id)).await?;
        let gateway = &self.app().identity;
        let payload = match call.state {
            _ if is_working(&call) => TaskPayload::Working,
            State::Cancelled => TaskPayload::Cancelled,
            // A denial or an unknown outcome is a tool's error, which completes a task.
            _ => {
                let mut result = reply::call(&call, true, gateway);
                result.result_type = Some(rmcp::model::ResultType::COMPLETE);
                TaskPayload::Completed {
                    result: object(json!(result)),
                }
            }
        };
        Ok(GetTaskResult::new(DetailedTask::new(
            task(&call, gateway),
            payload,
        )))
    }

    /// Cancellation is best effort: a task that has been sent goes on, and `tasks/get` says so.
    pub async fn cancel_task(self, id: &str) -> Result<(), ErrorData> {
        let work = async {
            match self.cancel(&self.task_call(id).await?).await {
                Err(refusal) if !refusal.has(Code::WrongState) => Err(refusal),
                _ => Ok(()),
            }
        };
        self.serve_own("tasks/cancel", work).await
    }

    async fn task_call(&self, id: &str) -> Result<Call, Refusal> {
        if let Some(refusal) = missing_scope(self.caller, scope::EXECUTE) {
            return Err(refusal);
        }
        self.own_call(CallSelector {
            id: id.parse().ok(),
            idempotency_key: None,
        })
        .await
    }
}
