//! What an agent is told of `lango_pay_batch`, and of a batch.

use rmcp::model::{JsonObject, Tool};
use serde_json::{Value, json};

use super::exchange::Exchange;
use crate::ledger::batches::{Batch, MAX_ROWS, Progress, RowFilter, RowStatus};
use crate::ledger::{Call, Refusal};
use crate::model::state::State;
use crate::pipeline::batch::BATCH_TOOL;
use crate::upstream::catalog::KEY_ARGUMENT;

/// How many of the rows that were not paid `lango_status` lists.
const MAX_UNPAID_LISTED: usize = 200;

/// An item is what `lango_pay` takes, but for its key.
pub(super) fn definition(pay: &Tool) -> Tool {
    let mut item = Value::from(JsonObject::clone(&pay.input_schema));
    let key = (item["properties"].as_object_mut()).and_then(|known| known.remove(KEY_ARGUMENT));
    item["required"] = json!(["amount", "currency", "payee"]);
    item["properties"]["name"] =
        json!({ "type": "string", "description": "The payee's name, for approvers." });
    item["properties"]["reference"] = json!({ "type": "string", "description": "Your own label for this payment. It is not sent." });
    let schema = rmcp::model::object(json!({
        "type": "object",
        "properties": {
            "items": { "type": "array", "minItems": 1, "maxItems": MAX_ROWS, "items": item },
            KEY_ARGUMENT: key,
        },
        "required": ["items", KEY_ARGUMENT],
        "additionalProperties": false,
    }));
    let description = "Asks people to approve many payments in one currency, such as a payroll, with one decision. \
        If any item is at fault, nothing is held and every fault is listed by its row; the first item is row 1. \
        Follow the batch with lango_status.";
    let mut tool = Tool::new(BATCH_TOOL, description, schema);
    tool.annotations.clone_from(&pay.annotations);
    tool
}

/// The headline for a batch, where that of a single call would mislead.
pub(super) fn headline(call: &Call, batch: &Batch) -> Option<String> {
    let follow = format!(
        "Call lango_status with id {} for the rows that were not paid. Do not send the batch again under a new key.",
        call.id()
    );
    let state = call.state.to_string().to_uppercase();
    Some(match call.state {
        State::Queued => {
            format!("APPROVED. Its rows are being sent, so money may have moved. {follow}")
        }
        State::Completed => {
            format!(
                "COMPLETED. No row is left to send, and each has an outcome of its own. {follow}"
            )
        }
        State::Held | State::Denied | State::Cancelled | State::Expired if batch.released == 0 => {
            return None;
        }
        _ => format!("{state}. Some of its rows may have been paid. Tell the user. {follow}"),
    })
}

impl Exchange<'_> {
    /// For `lango_status`. `None` for a call that is no batch.
    pub async fn batch_report(&self, call: &Call) -> Result<Option<Value>, Refusal> {
        let Some(total) = call.batch().map(|batch| batch.total) else {
            return Ok(None);
        };
        let id = call.id();
        let progress = self.app().ledger.store.read(move |tx| match tx.call(id)? {
            Some(call) => Progress::of(tx, &call, RowFilter::Problems, 0, MAX_UNPAID_LISTED),
            None => Ok(None),
        });
        let listed = |status: &RowStatus| {
            json!({
                "row": status.row.number,
                "id": status.call,
                "state": status.label(),
                "reference": status.row.reference,
                "reasons": status.reasons,
            })
        };
        Ok(progress.await?.map(|progress| {
            // An agent that took an unknown row for an unpaid one would pay it again.
            let (unknown, unpaid): (Vec<_>, Vec<_>) =
                (progress.rows.iter()).partition(|row| row.state == Some(State::Unknown));
            json!({
                "total": total,
                "rows": progress.counts,
                "not_paid": Vec::from_iter(unpaid.into_iter().map(listed)),
                "unknown": Vec::from_iter(unknown.into_iter().map(listed)),
                "truncated": progress.next.is_some(),
            })
        }))
    }
}
