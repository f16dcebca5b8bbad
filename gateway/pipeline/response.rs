//! What an upstream said, with every secret taken out.

use std::borrow::Cow;

use rmcp::ErrorData;
use rmcp::model::{CallToolResult, ContentBlock, ServerResult};

use super::describe::Described;
use crate::base::redact::Redactor;
use crate::model::reason::{Code, Reason};
use crate::upstream::catalog::Method;
use crate::upstream::connection::{Delivery, Lost, NotSent};
use crate::upstream::{attached, manifest};

pub enum UpstreamResponse {
    /// Of the kind that was asked for, or for a read, a request for more input.
    Result(Box<ServerResult>),
    /// The upstream's own JSON-RPC error.
    Error(ErrorData),
    /// Why there is no answer.
    Nothing(Reason),
}

impl UpstreamResponse {
    pub(super) fn from(call: &Described, delivery: Delivery) -> Self {
        let failed = |cause: &str| Self::Nothing(failure(call, cause));
        let result = match delivery {
            Delivery::Answered(result) => *result,
            Delivery::NotSent(cause) => return Self::Nothing(unavailable(call, &cause)),
            Delivery::Lost(cause) => return failed(&cause.to_string()),
            Delivery::Overdue(_) => return failed(&Lost::TimedOut.to_string()),
            Delivery::Rejected(error) => {
                let redactor = redactor(call, Some(&manifest::Answer::of_error(&error)));
                return redactor
                    .within(error)
                    .map_or_else(|| failed("its error held a secret"), Self::Error);
            }
        };
        let redactor = redactor(
            call,
            tool_result(&result)
                .filter(|_| !call.tool.spec.secret_fields.is_empty())
                .map(manifest::Answer::of_result)
                .as_ref(),
        );
        let withheld = || {
            CallToolResult::error(vec![ContentBlock::text(
                "The result held a secret and is withheld.",
            )])
        };
        let checked = match (call.tool.method, result) {
            (Method::CallTool, ServerResult::CallToolResult(result)) => Some(
                ServerResult::CallToolResult(redacted(&redactor, result).unwrap_or_else(withheld)),
            ),
            (Method::ReadResource, ServerResult::ReadResourceResult(result)) => redactor
                .within(result)
                .map(ServerResult::ReadResourceResult),
            (Method::GetPrompt, ServerResult::GetPromptResult(result)) => {
                redactor.within(result).map(ServerResult::GetPromptResult)
            }
            (Method::Complete, ServerResult::CompleteResult(result)) => {
                redactor.within(result).map(ServerResult::CompleteResult)
            }
            (_, ServerResult::InputRequiredResult(_)) if call.relay.capabilities.is_none() => {
                return failed(
                    "it asked for more input, which is relayed only for reads by clients of 2026-07-28",
                );
            }
            (_, ServerResult::InputRequiredResult(result)) => redactor
                .within(result)
                .map(ServerResult::InputRequiredResult),
            _ => None,
        };
        checked.map_or_else(
            || failed("its answer is not the kind of result asked for"),
            |result| Self::Result(Box::new(result)),
        )
    }

    /// Why the call failed, in Lango's own words.
    pub(super) fn reason(&self, call: &Described) -> Option<Reason> {
        match self {
            Self::Result(_) => None,
            Self::Nothing(reason) => Some(reason.clone()),
            Self::Error(error) => {
                let message: String = error.message.chars().take(500).collect();
                Some(failure(
                    call,
                    &format!("error {}, {message:?}", error.code.0),
                ))
            }
        }
    }

    pub(super) fn is_success(&self) -> bool {
        matches!(self, Self::Result(result) if tool_result(result).is_none_or(|result| result.is_error != Some(true)))
    }
}

/// Texts and structured content can be large, so they are redacted in place. What is left is small,
/// and is redacted as JSON, which covers every field.
fn redacted(redactor: &Redactor, mut result: CallToolResult) -> Option<CallToolResult> {
    fn texts(result: &mut CallToolResult) -> impl Iterator<Item = &mut String> {
        result.content.iter_mut().filter_map(|block| match block {
            ContentBlock::Text(block) => Some(&mut block.text),
            _ => None,
        })
    }
    let mut structured = result.structured_content.take();
    let taken: Vec<String> = texts(&mut result).map(std::mem::take).collect();
    let mut result = redactor.within(result)?;
    for (place, text) in texts(&mut result).zip(taken) {
        *place = text;
        redactor.scrub_text(place);
    }
    if let Some(structured) = &mut structured {
        redactor.scrub(structured);
    }
    result.structured_content = structured;
    Some(result)
}

pub(super) fn tool_result(result: &ServerResult) -> Option<&CallToolResult> {
    if let ServerResult::CallToolResult(result) = result {
        Some(result)
    } else {
        None
    }
}

pub(super) fn unavailable(call: &Described, cause: &NotSent) -> Reason {
    Code::UpstreamUnavailable.because(format!(
        "Upstream {} could not be reached: {cause}.",
        call.intent.upstream
    ))
}

fn failure(call: &Described, cause: &str) -> Reason {
    Code::UpstreamError.because(format!(
        "Upstream {} failed: {cause}.",
        call.intent.upstream
    ))
}

/// Knows what the tool's redactor does, and this call's secret arguments and payment signatures.
pub(super) fn redactor<'a>(
    call: &'a Described,
    answer: Option<&manifest::Answer<'_>>,
) -> Cow<'a, Redactor> {
    let mut redactor = call.tool.redactor(answer);
    call.secrets
        .0
        .values()
        .chain(attached::signatures(&call.relay.meta))
        .for_each(|secret| redactor.to_mut().add_value(secret));
    redactor
}
