//! Follows sent calls to their end: matches callbacks, asks status tools, and relays.

use std::sync::Arc;

use futures_util::FutureExt;
use rmcp::model::{CallToolRequestParams, ClientRequest, Request, ServerResult};

use crate::ledger::{Call, Callback, EscrowUpdate, ProviderReport, Source, Stored};
use crate::server::App;
use crate::upstream::connection::{Circuit, Delivery, Outgoing};
use crate::upstream::manifest::Answer;

/// Per round. However many calls are pending, following them takes only this much from new ones.
const CHECKS_PER_ROUND: u32 = 32;
const RELAYS_PER_ROUND: u32 = 64;
const MATCH_BATCH: u32 = 128;
const MAX_EVIDENCE_CHARS: usize = 1000;

/// Starts what is due, and waits for no upstream or receiver.
pub async fn round(context: &Arc<App>) -> Stored<()> {
    while context
        .ledger
        .transact(|ledger, tx, now| ledger.match_callbacks(tx, now, MATCH_BATCH))
        .await?
        == MATCH_BATCH as usize
    {}
    // Until each upstream has been tried, all of them look down.
    let checks = if context.pipeline.registry.ready().now_or_never().is_some() {
        CHECKS_PER_ROUND
    } else {
        0
    };
    let upstreams = context.pipeline.registry.upstreams().iter();
    let is_up = upstreams
        .map(|(name, upstream)| (name.clone(), upstream.circuit() != Circuit::Open))
        .collect();
    let routes: Vec<String> = context.callbacks.keys().cloned().collect();
    let due = context.ledger.transact(move |ledger, tx, now| {
        Ok((
            ledger.claim_checks(tx, &is_up, now, checks)?,
            ledger.claim_relays(tx, &routes, now, RELAYS_PER_ROUND)?,
        ))
    });
    let (calls, callbacks) = due.await?;
    for call in calls {
        context.tasks.in_background(check(context.clone(), call));
    }
    for callback in callbacks {
        context
            .tasks
            .in_background(relay(context.clone(), callback));
    }
    Ok(())
}

async fn check(context: Arc<App>, call: Call) {
    if let Some((report, update)) = ask(&context, &call).await {
        // The store logs its own faults, and the call's next turn is already set.
        let _ = context
            .ledger
            .transact(move |ledger, tx, now| ledger.checked(tx, &call, &report, update, now))
            .await;
    }
}

/// `None` for anything short of an ending.
async fn ask(context: &App, call: &Call) -> Option<(ProviderReport, EscrowUpdate)> {
    let (intent, catalog) = (&call.intent, context.pipeline.registry.catalog());
    let upstream = context
        .pipeline
        .registry
        .upstreams()
        .get(&intent.upstream)?;
    let spec = upstream
        .settings
        .manifest
        .as_ref()?
        .tools
        .get(&intent.tool)?;
    let status = spec.status.as_ref()?;
    // A status tool that is withheld, or has changed since it was pinned, is not in the catalog.
    let tool = catalog.of_upstream(&intent.upstream, &status.tool).ok()?;
    let question = status.question(&intent.arguments, call.exact_reference()?)?;
    let arguments = tool
        .check(question, intent.agent(), context.pipeline.profile.country)
        .ok()?
        .arguments;

    let request =
        Request::new(CallToolRequestParams::new(status.tool.clone()).with_arguments(arguments));
    let request = ClientRequest::CallToolRequest(request);
    let outgoing = Outgoing {
        request,
        definition: tool.definition.clone(),
        capabilities: None,
        progress: None,
    };
    let Delivery::Answered(result) =
        Box::pin(upstream.ask(outgoing, context.pipeline.profile.read_deadline)).await
    else {
        return None;
    };
    let ServerResult::CallToolResult(result) = *result else {
        return None;
    };
    let answer = Answer::of_result(&result);
    let state = Some(status.classify(&answer)).filter(|state| state.is_reported_end())?;
    // Another endpoint or account never had this payment, so its "failed" proves nothing.
    if !state.keeps_money() && intent.endpoint != upstream.settings.endpoint_digest {
        return None;
    }
    // Whatever is quoted to people comes from this copy.
    let redacted = tool.redactor(Some(&answer)).within(result.clone())?;
    let quotable = Answer::of_result(&redacted);
    let report = ProviderReport {
        source: Source::Status,
        state,
        figures: status.figures.read(&quotable, state),
        is_proof: true,
        evidence: format!("{}: {}", status.tool, quotable.excerpt(MAX_EVIDENCE_CHARS)),
    };
    Some((report, spec.escrow_update(&answer, intent.currency())))
}

async fn relay(context: Arc<App>, callback: Callback) {
    let Some(route) = context.callbacks.get(&callback.route) else {
        return;
    };
    match route.pass_on(&callback).await {
        // Should this not be stored, the receiver gets the callback again under the same id.
        Ok(()) => drop(
            context
                .ledger
                .transact(move |ledger, tx, _| ledger.relayed(tx, &callback))
                .await,
        ),
        Err(cause) => tracing::warn!(
            "callback {} on route {} was not relayed: {cause}",
            callback.id,
            route.name
        ),
    }
}
