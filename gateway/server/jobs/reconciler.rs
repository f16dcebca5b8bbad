//! Reconciles sent calls: matches callbacks to them, polls status tools and open escrows, and relays
//! callbacks.

use std::sync::Arc;

use futures_util::FutureExt;

use super::backlog::Backlog;
use super::escrows;
use crate::ledger::{Call, Callback, EscrowUpdate, ProviderReport, Source, Stored, Tx};
use crate::server::App;
use crate::store::Lane;
use crate::upstream::connection::Circuit;
use crate::upstream::manifest::Answer;

const CHECK_BATCH: u32 = 64;
const MAX_CHECK_BATCHES: u32 = 128;
const RELAYS_PER_ROUND: u32 = 64;
const MATCH_BATCH: u32 = 128;
const MAX_EVIDENCE_CHARS: usize = 1000;

/// Matches new callbacks, then starts the status checks and relays that are due in the background.
pub async fn round(app: &Arc<App>, backlog: &Backlog) -> Stored<()> {
    while app
        .ledger
        .transact(|ledger, tx, now| ledger.match_callbacks(tx, now, MATCH_BATCH))
        .await?
        == MATCH_BATCH as usize
    {}
    // During startup, upstreams that have not yet connected would appear to be down.
    if app.pipeline.registry.ready().now_or_never().is_some() {
        backlog.start_round();
        start_checks(app, backlog).await?;
        escrows::start_poll(app, backlog).await?;
    }
    let routes: Vec<String> = app.callbacks.keys().cloned().collect();
    let due = app
        .ledger
        .transact(move |ledger, tx, now| ledger.claim_relays(tx, &routes, now, RELAYS_PER_ROUND));
    for callback in due.await? {
        app.tasks.in_background(relay(app.clone(), callback));
    }
    Ok(())
}

/// Claims the checks that are due, oldest first. Those of an upstream that is down are postponed.
/// Once an upstream's backlog is full, the rest wait until it has room.
pub async fn start_checks(app: &Arc<App>, backlog: &Backlog) -> Stored<()> {
    let upstreams = app.pipeline.registry.upstreams();
    for _ in 0..MAX_CHECK_BATCHES {
        let is_available = (upstreams.iter())
            .map(|(name, upstream)| {
                (
                    name.clone(),
                    upstream.circuit() != Circuit::Open && !backlog.is_full(name),
                )
            })
            .collect();
        let claimed = app.ledger.transact(move |ledger, tx, now| {
            let oldest_due = |tx: &mut dyn Tx| {
                Stored::Ok(tx.calls_to_check(now, 1)?.pop().map(|call| call.id()))
            };
            let before = oldest_due(tx)?;
            let calls = ledger.claim_checks(tx, &is_available, now, CHECK_BATCH)?;
            // If the oldest is still due, it is being left to another node.
            Ok((
                calls,
                oldest_due(tx)?.is_some_and(|after| Some(after) != before),
            ))
        });
        let (calls, has_more) = claimed.await?;
        for call in calls {
            backlog.push(
                &app.tasks,
                call.intent.upstream.clone(),
                call.id(),
                check(app.clone(), call),
            );
        }
        if !has_more || upstreams.keys().any(|name| backlog.is_full(name)) {
            break;
        }
    }
    Ok(())
}

async fn check(app: Arc<App>, call: Call) {
    if let Some((report, update)) = poll_status(&app, &call).await {
        // The store logs its errors, and the call's next check is already scheduled.
        let id = call.id();
        let _ = app
            .ledger
            .transact_prefetching(
                Lane::Others,
                move |ledger, tx, _| ledger.read_for_change(tx, id),
                move |ledger, tx, now| ledger.checked(tx, &call, &report, update, now),
            )
            .await;
    }
}

/// Calls the upstream's status tool. `None` unless the tool reports a final state.
async fn poll_status(app: &App, call: &Call) -> Option<(ProviderReport, EscrowUpdate)> {
    let intent = &call.intent;
    let upstream = app
        .pipeline
        .registry
        .upstreams()
        .get(&intent.upstream)?
        .for_agent(intent.agent());
    let spec = upstream
        .settings
        .manifest
        .as_ref()?
        .entry(&intent.tool, intent.case.as_deref())?;
    let status = spec.status.as_ref()?;
    let arguments = status.query_arguments(&intent.arguments, call.exact_reference()?)?;
    let (tool, result) = app.pipeline.ask(intent, &status.tool, arguments).await?;
    let answer = Answer::of_result(&result);
    let state = Some(status.classify(&answer)).filter(|state| state.is_reported_end())?;
    // If the endpoint or account has changed, the new one never saw this payment, so neither its
    // "failed" nor its balance of an escrow may release the money.
    let has_new_endpoint = intent.endpoint != upstream.settings.endpoint_digest;
    if !state.keeps_money() && has_new_endpoint {
        tracing::warn!(call = %call.id(), upstream = intent.upstream, "ignored a failure status from a changed endpoint");
        return None;
    }
    // Take the figures and evidence, which people will see, from a redacted copy.
    let redactor = tool.redactor(Some(&answer));
    let redacted = redactor.within(result.clone())?;
    let redacted_answer = Answer::of_result(&redacted);
    let report = ProviderReport {
        source: Source::Status,
        state,
        figures: status.figures.read(&redacted_answer, state),
        details: status.details.read(&answer, state, &redactor),
        is_proof: true,
        evidence: format!(
            "{}: {}",
            status.tool,
            redacted_answer.excerpt(MAX_EVIDENCE_CHARS)
        ),
    };
    let mut update = spec.escrow_update(&answer, intent.currency());
    update.held_and_captured.take_if(|_| has_new_endpoint);
    Some((report, update))
}

async fn relay(app: Arc<App>, callback: Callback) {
    let Some(route) = app.callbacks.get(&callback.route) else {
        return;
    };
    match route.forward(&callback).await {
        // If this write fails, the callback is relayed again under the same id.
        Ok(()) => drop(
            app.ledger
                .transact(move |ledger, tx, _| ledger.relayed(tx, &callback))
                .await,
        ),
        Err(cause) => tracing::warn!(
            callback = %callback.id, route = route.name, %cause, "callback relay failed"
        ),
    }
}
