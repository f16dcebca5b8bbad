//! `lango_preview`: a dry run of a tool call.

use rmcp::model::JsonObject;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::exchange::Exchange;
use crate::ledger::Refusal;
use crate::model::reason::Code;
use crate::model::state::{Decision, State};
use crate::pipeline::{CallRequest, PAY_TOOL, Preview, Relay};
use crate::upstream::catalog::{KEY_ARGUMENT, Method};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PreviewRequest {
    tool: String,
    #[serde(default)]
    arguments: JsonObject,
}

impl Exchange<'_> {
    /// Returns a one-sentence summary, and the decision as structured data.
    pub async fn preview(&self, input: JsonObject) -> Result<(String, Value), Refusal> {
        let PreviewRequest {
            tool,
            mut arguments,
        } = serde_json::from_value(input.into()).map_err(|_| {
            Code::InvalidArguments.because("Give `tool`, and its `arguments` as an object.")
        })?;
        if tool == crate::pipeline::batch::BATCH_TOOL {
            let message =
                "A batch has no preview. It is always held, and lango_cancel withdraws it.";
            return Err(Code::InvalidArguments.because(message).into());
        }
        let found = self.app().pipeline.registry.tool(&tool).await;
        if tool == PAY_TOOL || found.is_ok_and(|tool| tool.spec.effect.is_side_effect()) {
            arguments
                .entry(KEY_ARGUMENT)
                .or_insert_with(|| Uuid::new_v4().to_string().into());
        }
        let request = CallRequest::new(
            self.caller.clone(),
            Method::CallTool,
            tool,
            arguments,
            self.run()?,
            Relay::default(),
        );

        let (outlook, mut data) = match Box::pin(self.app.calls.preview(request)).await {
            Preview::Read => (
                "be forwarded".to_owned(),
                json!({ "decision": Decision::Allow, "reasons": [] }),
            ),
            Preview::Refused(refusal) => {
                let data = json!({ "decision": Decision::Block, "reasons": refusal.reasons, "budget": refusal.exhausted });
                ("be blocked".to_owned(), data)
            }
            Preview::Call { call, replayed } => {
                let outlook = match call.state {
                    state if replayed => format!("repeat call {}, which is {state}", call.id()),
                    State::Held => "be held for approval".to_owned(),
                    State::Queued => "be deferred, and sent later".to_owned(),
                    _ => "be sent".to_owned(),
                };
                let mut data = json!({
                    "decision": call.state.decision(),
                    "reasons": call.reasons,
                    "replayed": replayed,
                    "approvals_needed": call.hold.as_ref().map(|hold| hold.approvals_needed),
                    "tool": call.intent.name,
                    "rail": call.intent.rail,
                    "payment": call.intent.payment,
                });
                if let Some(until) = call.deferred_until(self.app().ledger.clock.now()) {
                    data["deferred_until"] = json!(until);
                }
                if !call.intent.items.is_empty() {
                    data["items"] = json!(call.intent.items);
                }
                (outlook, data)
            }
        };
        data["advisory"] = true.into();
        data["budgets"] = self.budget_report().await?["budgets"].take();
        let summary = format!(
            "ADVISORY. Made now, this call would {outlook}. Nothing was sent or reserved, and the real call is decided afresh."
        );
        Ok((summary, data))
    }
}
