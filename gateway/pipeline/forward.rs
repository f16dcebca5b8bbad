//! Sends an admitted call to its upstream.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rmcp::model::{
    CallToolRequestParams, ClientRequest, JsonObject, MetaObject, Request, RequestMetaObject,
};
use serde_json::from_value;

use super::admit::{Admitted, Reservation};
use super::describe::Described;
use super::response::redactor;
use super::telemetry::traces;
use super::{PipelineContext, Stop};
use crate::ledger::freeze_on;
use crate::upstream::catalog::{Method, Tool};
use crate::upstream::connection::{Delivery, NotSent, Outgoing, ProgressSink};

pub(super) struct Forwarded {
    pub call: Arc<Described>,
    pub reservation: Reservation,
    pub delivery: Delivery,
    pub took: Duration,
    _sent: (),
}

pub(super) async fn forward(
    context: Arc<PipelineContext>,
    admitted: Admitted,
) -> Result<Forwarded, Stop> {
    let (call, reservation, permit) = admitted.into_parts();
    let outgoing = request(&call).map(|request| Outgoing {
        request,
        definition: call.tool.definition.clone(),
        capabilities: call.relay.capabilities.clone(),
        progress: (call.relay.progress.clone()).map(|sender| ProgressSink {
            sender,
            redactor: redactor(&call, None).into_owned(),
        }),
    });
    let (upstream, started) = (
        call.tool.upstream.for_agent(call.intent.agent()),
        Instant::now(),
    );
    let delivery = match (outgoing, permit) {
        (Err(error), _) => Delivery::NotSent(NotSent::Unserializable(error.classify())),
        (Ok(outgoing), Some(permit)) => {
            Box::pin(upstream.execute(outgoing, permit, frozen(&context, &call))).await
        }
        (Ok(outgoing), None) => {
            Box::pin(upstream.read(
                outgoing,
                context.profile_of(call.intent.agent()).read_deadline,
                !call.tool.is_presumed_read(),
            ))
            .await
        }
    };
    Ok(Forwarded {
        call,
        reservation,
        delivery,
        took: started.elapsed(),
        _sent: (),
    })
}

/// A freeze that came while the call waited for a connection still stops it.
async fn frozen(context: &PipelineContext, call: &Described) -> Option<NotSent> {
    let intent = call.intent.clone();
    match context
        .ledger
        .store
        .transact(move |tx| freeze_on(tx, &intent))
        .await
    {
        Ok(freeze) => Some(NotSent::Frozen(freeze?.target)),
        Err(_) => Some(NotSent::LedgerUnreadable),
    }
}

/// Built from what was checked, and never from what the caller sent.
fn request(call: &Described) -> Result<ClientRequest, serde_json::Error> {
    let (arguments, relay) = (
        Tool::arguments_to_send(&call.intent, &call.secrets),
        &call.relay,
    );
    let mut meta = relay.meta.clone();
    traces::carry_on(&mut meta);
    let params = |mut params: JsonObject| {
        params.extend(
            relay
                .request_state
                .clone()
                .map(|state| ("requestState".to_owned(), state.into())),
        );
        params.extend(
            relay
                .input_responses
                .as_ref()
                .map(|responses| ("inputResponses".to_owned(), serde_json::json!(responses))),
        );
        params.extend([("_meta".to_owned(), meta.clone().into())]);
        params.into()
    };
    Ok(match call.tool.method {
        Method::ReadResource => {
            ClientRequest::ReadResourceRequest(Request::new(from_value(params(arguments))?))
        }
        Method::GetPrompt => {
            ClientRequest::GetPromptRequest(Request::new(from_value(params(arguments))?))
        }
        Method::Complete => {
            ClientRequest::CompleteRequest(Request::new(from_value(params(arguments))?))
        }
        Method::CallTool => {
            let mut params =
                CallToolRequestParams::new(call.intent.tool.clone()).with_arguments(arguments);
            params.meta = (!meta.is_empty()).then_some(RequestMetaObject(MetaObject(meta)));
            (params.request_state, params.input_responses) =
                (relay.request_state.clone(), relay.input_responses.clone());
            ClientRequest::CallToolRequest(Request::new(params))
        }
    })
}
