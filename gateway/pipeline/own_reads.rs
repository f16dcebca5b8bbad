//! The reads that Lango makes for itself: status checks, polls of escrows, and look-ups of names.

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResult, ClientRequest, JsonObject, Request, ServerResult,
};

use super::PipelineContext;
use crate::ledger::Intent;
use crate::upstream::catalog::Tool;
use crate::upstream::connection::{Delivery, Outgoing};

impl PipelineContext {
    /// Calls a read tool of the upstream that `about` went to, for the agent that made it. `None` unless
    /// the tool returns a result.
    pub async fn ask(
        &self,
        about: &Intent,
        tool: &str,
        mut arguments: JsonObject,
    ) -> Option<(Arc<Tool>, CallToolResult)> {
        let (catalog, profile) = (self.registry.catalog(), self.profile_of(about.agent()));
        // A tool that is withheld, or has changed since it was pinned, is not in the catalog.
        let served = catalog.of_upstream(&about.upstream, tool).ok()?.clone();
        let served = served.select(&mut arguments).ok()?;
        if served.spec.effect.is_side_effect() {
            return None;
        }
        let checked = served
            .check(arguments, about.agent(), profile.country)
            .ok()?;
        let params = CallToolRequestParams::new(tool.to_owned())
            .with_arguments(served.encoded(checked.arguments));
        let outgoing = Outgoing {
            request: ClientRequest::CallToolRequest(Request::new(params)),
            definition: served.definition.clone(),
            capabilities: None,
            progress: None,
        };
        let reading = served
            .upstream
            .for_agent(about.agent())
            .read_internal(outgoing, profile.read_deadline);
        let Delivery::Answered(result) = Box::pin(reading).await else {
            return None;
        };
        let ServerResult::CallToolResult(result) = *result else {
            return None;
        };
        Some((served.clone(), result))
    }
}
