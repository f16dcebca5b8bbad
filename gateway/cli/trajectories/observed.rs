//! The observed result of a step, and its comparison with the expectation.

use std::time::Duration;

use serde_json::{Value, json};

use super::trajectory::{Expect, TrajectoryStep};
use crate::model::state::State;
use crate::server::mcp::DECISION_KEY;

#[derive(Clone, Default)]
pub(super) struct Observed {
    pub status: u16,
    pub id: Value,
    pub state: Option<State>,
    /// The decision in the reply, rather than one derived from the state.
    decision: Value,
    codes: Vec<String>,
    first_message: Option<String>,
    replayed: bool,
    pub result: Value,
    pub executions: u32,
    pub reads: u32,
    pub took: Duration,
}

fn sorted(codes: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut codes = Vec::from_iter(codes);
    codes.sort_unstable();
    codes.dedup();
    codes
}

impl Observed {
    /// Reads a reply of `/mcp` or of the admin API.
    pub fn from_reply(status: u16, body: &Value) -> Self {
        let (error, decision_meta) = (&body["error"], &body["result"]["_meta"][DECISION_KEY]);
        let refusal = json!({ "id": error["data"]["id"], "state": State::Blocked });
        let about = match (body.get("jsonrpc"), error["data"].get("code")) {
            (None, _) => body,
            (Some(_), None) => decision_meta,
            (Some(_), Some(_)) => &refusal,
        };
        let reasons = about["reasons"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|reason| &reason["code"]);
        let codes = reasons
            .chain([error, &error["data"]["code"]])
            .filter_map(Value::as_str);
        let state: Option<State> = serde_json::from_value(about["state"].clone()).ok();
        Self {
            status,
            id: about["id"].clone(),
            state,
            first_message: about["reasons"][0]["message"].as_str().map(str::to_owned),
            decision: about
                .get("decision")
                .cloned()
                .unwrap_or_else(|| json!(state.map(State::decision))),
            codes: sorted(codes.map(str::to_owned)),
            replayed: about["replayed"] == true,
            result: body["result"]["structuredContent"].clone(),
            ..Self::default()
        }
    }

    pub fn mismatches(&self, step: &TrajectoryStep) -> Vec<String> {
        let Expect {
            status,
            decision,
            state,
            codes,
            replayed,
            executions,
            reads,
            result,
        } = &step.expect;
        // An admin step must return 200 unless it expects a status or codes.
        let status = status.or((step.call.is_none() && codes.is_none()).then_some(200));
        let mut pairs = vec![
            ("status".to_owned(), json!(status), json!(self.status)),
            (
                "decision".to_owned(),
                json!(decision),
                self.decision.clone(),
            ),
            ("state".to_owned(), json!(state), json!(self.state)),
            (
                "codes".to_owned(),
                json!(codes.clone().map(sorted)),
                json!(self.codes),
            ),
            ("replayed".to_owned(), json!(replayed), json!(self.replayed)),
            (
                "executions".to_owned(),
                json!(executions),
                json!(self.executions),
            ),
            ("reads".to_owned(), json!(reads), json!(self.reads)),
        ];
        pairs.retain(|(_, expected, _)| !expected.is_null());
        pairs.extend(result.iter().map(|(name, expected)| {
            (
                format!("result.{name}"),
                expected.clone(),
                self.result[name].clone(),
            )
        }));
        pairs.retain(|(_, expected, got)| expected != got);
        let mut mismatches: Vec<_> = pairs
            .iter()
            .map(|(what, expected, got)| format!("expected {what} {expected}, got {got}"))
            .collect();
        if let Some(first) = mismatches
            .first_mut()
            .filter(|_| codes.is_none() && !self.codes.is_empty())
        {
            *first += &format!(" (with {})", self.codes.join(", "));
            *first += &self
                .first_message
                .as_ref()
                .map(|message| format!(": {message}"))
                .unwrap_or_default();
        }
        mismatches
    }

    pub fn as_expectation(&self) -> Expect {
        Expect {
            status: Some(self.status).filter(|status| *status != 200),
            decision: self.state.map(State::decision),
            state: self.state,
            codes: Some(self.codes.clone()),
            replayed: self.replayed.then_some(true),
            executions: self.executions,
            ..Expect::default()
        }
    }
}
