//! The requests that go through the pipeline: tool calls, resource reads, prompts and completions.

use rmcp::ErrorData;
use rmcp::model::{
    CacheScope, CallToolRequestParams, CallToolResponse, CompleteRequestParams, CompleteResult,
    ErrorCode, GetPromptRequestParams, GetPromptResponse, ReadResourceRequestParams,
    ReadResourceResponse, ServerResult, object,
};
use serde_json::{Value, json};

use super::exchange::Exchange;
use super::{challenge, own_resources, own_tools, reply, tasks};
use crate::model::reason::Code;
use crate::pipeline::{Answer, Relay, UpstreamResponse};
use crate::upstream::catalog::Method;

impl Exchange<'_> {
    pub async fn call_tool(
        self,
        request: CallToolRequestParams,
    ) -> Result<CallToolResponse, ErrorData> {
        let CallToolRequestParams {
            name,
            arguments,
            input_responses,
            request_state,
            ..
        } = request;
        let arguments = arguments.unwrap_or_default();
        let answer = match own_tools::named(&name) {
            Some(tool) => {
                let subject = self.subject(&name);
                let id = subject.id;
                let work = Box::pin(self.call_own(id, tool, arguments));
                match Box::pin(self.app().calls.serve_own(&self.caller.id, subject, work)).await {
                    Ok(result) => return Ok(result.into()),
                    Err(refusal) => Answer::Refused { id, refusal },
                }
            }
            None => {
                let relay = Relay {
                    input_responses,
                    request_state,
                    ..Relay::default()
                };
                self.call_pipeline(Method::CallTool, name.into_owned(), arguments, relay)
                    .await
            }
        };
        let result = match answer {
            Answer::Read {
                id,
                response: UpstreamResponse::Result(result),
            } => match *result {
                ServerResult::CallToolResult(result) => reply::read(id, Ok(result)),
                ServerResult::InputRequiredResult(more) => {
                    return Ok(CallToolResponse::InputRequired(more));
                }
                _ => return Err(unexpected()),
            },
            Answer::Read {
                response: UpstreamResponse::Error(error),
                ..
            } => return Err(relayed(error)),
            Answer::Read {
                id,
                response: UpstreamResponse::Nothing(reason),
            } => reply::read(id, Err(reason)),
            Answer::Refused { id, refusal } => match self.error_with_status(id, &refusal) {
                Some(error) => return Err(error),
                // A malformed request is a protocol error, not a tool error.
                None if refusal.has(Code::InvalidRequest) => {
                    return Err(self.error(id, &refusal));
                }
                None => reply::refused(id, &refusal),
            },
            Answer::Call { call, replayed } => {
                if let Some(answer) = challenge::answer(&call, replayed, &self.app().identity) {
                    return answer.map(Into::into);
                }
                // A paid call is never a task: the client must sign the payment again, so polling
                // alone would never finish.
                let can_be_task = tasks::is_working(&call) && call.intent.x402.is_none();
                if can_be_task
                    && self
                        .capabilities()
                        .is_some_and(|client| client.supports_tasks())
                {
                    return Ok(CallToolResponse::Task(tasks::created(
                        &call,
                        replayed,
                        &self.app().identity,
                    )));
                }
                reply::call(&call, replayed, &self.app().identity)
            }
        };
        Ok(result.into())
    }

    pub async fn read_resource(
        self,
        request: ReadResourceRequestParams,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let ReadResourceRequestParams {
            uri,
            input_responses,
            request_state,
            ..
        } = request;
        let read = match own_resources::named(&uri) {
            Some(resource) => {
                let read = self
                    .serve_own(Method::ReadResource.into(), self.read_own(resource, &uri))
                    .await;
                read.map(ServerResult::ReadResourceResult)
            }
            None => {
                let relay = Relay {
                    input_responses,
                    request_state,
                    ..Relay::default()
                };
                self.read(Method::ReadResource, json!({ "uri": uri }), relay)
                    .await
            }
        };
        match read {
            Ok(ServerResult::ReadResourceResult(mut result)) => {
                // The upstream cannot know that other callers of the gateway may not read this.
                result.cache_scope = Some(CacheScope::Private);
                Ok(ReadResourceResponse::Complete(result))
            }
            Ok(ServerResult::InputRequiredResult(more)) => {
                Ok(ReadResourceResponse::InputRequired(more))
            }
            Ok(_) => Err(unexpected()),
            Err(error)
                if error
                    .data
                    .as_ref()
                    .is_some_and(|data| data["code"] == Code::NotFound.as_str()) =>
            {
                Err(ErrorData::resource_not_found(
                    error.message,
                    Some(json!({ "uri": uri, "code": Code::NotFound.as_str() })),
                ))
            }
            Err(error) => Err(error),
        }
    }

    pub async fn get_prompt(
        self,
        request: GetPromptRequestParams,
    ) -> Result<GetPromptResponse, ErrorData> {
        let GetPromptRequestParams {
            name,
            arguments,
            input_responses,
            request_state,
            ..
        } = request;
        let params = json!({ "name": name, "arguments": arguments.unwrap_or_default() });
        match self
            .read(
                Method::GetPrompt,
                params,
                Relay {
                    input_responses,
                    request_state,
                    ..Relay::default()
                },
            )
            .await?
        {
            ServerResult::GetPromptResult(result) => Ok(GetPromptResponse::Complete(result)),
            ServerResult::InputRequiredResult(more) => Ok(GetPromptResponse::InputRequired(more)),
            _ => Err(unexpected()),
        }
    }

    pub async fn complete(
        self,
        mut request: CompleteRequestParams,
    ) -> Result<CompleteResult, ErrorData> {
        request.meta = None;
        match self
            .read(Method::Complete, json!(request), Relay::default())
            .await?
        {
            ServerResult::CompleteResult(result) => Ok(result),
            _ => Err(unexpected()),
        }
    }

    async fn read(
        &self,
        method: Method,
        params: Value,
        relay: Relay,
    ) -> Result<ServerResult, ErrorData> {
        match self
            .call_pipeline(
                method,
                <&str>::from(method).to_owned(),
                object(params),
                relay,
            )
            .await
        {
            Answer::Read {
                response: UpstreamResponse::Result(result),
                ..
            } => Ok(*result),
            Answer::Read {
                response: UpstreamResponse::Error(error),
                ..
            } => Err(relayed(error)),
            Answer::Read {
                id,
                response: UpstreamResponse::Nothing(reason),
            } => Err(ErrorData::internal_error(
                reason.message,
                Some(json!({ "id": id, "code": reason.code })),
            )),
            Answer::Refused { id, refusal } => Err(self.error(id, &refusal)),
            Answer::Call { .. } => Err(unexpected()),
        }
    }
}

/// Replaces error codes that describe the gateway's connection to the upstream, because a client
/// would take them to describe its connection to the gateway.
fn relayed(mut error: ErrorData) -> ErrorData {
    if [
        ErrorCode::METHOD_NOT_FOUND,
        ErrorCode::HEADER_MISMATCH,
        ErrorCode::UNSUPPORTED_PROTOCOL_VERSION,
    ]
    .contains(&error.code)
    {
        error.code = ErrorCode::INTERNAL_ERROR;
    }
    error
}

fn unexpected() -> ErrorData {
    ErrorData::internal_error(
        "The upstream's answer is not the kind of result asked for.",
        None,
    )
}
