//! Sends an admitted call to its upstream.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rmcp::model::{CallToolRequestParams, ClientRequest, JsonObject, MetaObject, Request, RequestMetaObject};
use serde_json::from_value;

use super::admit::{Admitted, Ticket};
use super::describe::Described;
use super::heard::redactor;
use super::{Context, Stop};
use crate::catalog::{Method, Tool};
use crate::ledger::freeze_on;
use crate::telemetry::traces;
use crate::upstream::{Delivery, Outgoing, ProgressSink};

pub(super) struct Forwarded {
    pub call: Arc<Described>,
    pub ticket: Ticket,
    pub delivery: Delivery,
    pub took: Duration,
    _sent: (),
}

pub(super) async fn forward(context: Arc<Context>, admitted: Admitted) -> Result<Forwarded, Stop> {
    let (call, ticket) = admitted.into_parts();
    let outgoing = request(&call).map(|request| Outgoing {
        request,
        definition: call.tool.definition.clone(),
        capabilities: call.relay.capabilities.clone(),
        progress: (call.relay.progress.clone())
            .map(|sender| ProgressSink { sender, redactor: redactor(&call, None).into_owned() }),
    });
    let (upstream, started) = (&call.tool.upstream, Instant::now());
    let delivery = match (outgoing, &ticket) {
        (Err(_), _) => Delivery::NotSent("the request cannot be put into words".to_owned()),
        (Ok(outgoing), Ticket::Read { .. }) => {
            Box::pin(upstream.read(outgoing, context.profile.read_deadline, !call.tool.is_presumed_read())).await
        }
        (Ok(outgoing), Ticket::SideEffect(admitted)) => {
            // The upstream's whole timeout must still fit within the lease.
            let send_by = admitted.lease_ends_at.and_then(|end| end.checked_sub(upstream.settings.timeout).ok());
            Box::pin(upstream.execute(outgoing, send_by.unwrap_or_default(), frozen(&context, &call))).await
        }
    };
    Ok(Forwarded { call, ticket, delivery, took: started.elapsed(), _sent: () })
}

/// A freeze that came while the call waited for a connection still stops it.
async fn frozen(context: &Context, call: &Described) -> Option<String> {
    let intent = call.intent.clone();
    match context.store.transact(move |tx| freeze_on(tx, &intent)).await {
        Ok(freeze) => Some(format!("{} was frozen before it connected", freeze?.target)),
        Err(_) => Some("the ledger could not be read".to_owned()),
    }
}

/// Built from what was checked, and never from what the caller sent.
fn request(call: &Described) -> Result<ClientRequest, serde_json::Error> {
    let (arguments, relay) = (Tool::arguments_to_send(&call.intent, &call.secrets), &call.relay);
    let mut meta = relay.meta.clone();
    traces::carry_on(&mut meta);
    let params = |mut params: JsonObject| {
        params.extend(relay.request_state.clone().map(|state| ("requestState".to_owned(), state.into())));
        params.extend(relay.input_responses.as_ref().map(|it| ("inputResponses".to_owned(), serde_json::json!(it))));
        params.extend([("_meta".to_owned(), meta.clone().into())]);
        params.into()
    };
    Ok(match call.tool.method {
        Method::ReadResource => ClientRequest::ReadResourceRequest(Request::new(from_value(params(arguments))?)),
        Method::GetPrompt => ClientRequest::GetPromptRequest(Request::new(from_value(params(arguments))?)),
        Method::Complete => ClientRequest::CompleteRequest(Request::new(from_value(params(arguments))?)),
        Method::CallTool => {
            let mut params = CallToolRequestParams::new(call.intent.tool.clone()).with_arguments(arguments);
            params.meta = (!meta.is_empty()).then_some(RequestMetaObject(MetaObject(meta)));
            (params.request_state, params.input_responses) =
                (relay.request_state.clone(), relay.input_responses.clone());
            ClientRequest::CallToolRequest(Request::new(params))
        }
    })
}
