//! Sends the approved calls that are no longer deferred, frozen, withheld or waiting for their upstream, and
//! releases the next rows of approved batches.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::backlog::Backlog;
use crate::ledger::{Call, CallFilter, Intent, Stored};
use crate::model::freeze::Freeze;
use crate::model::state::State;
use crate::server::App;
use crate::upstream::connection::Circuit;

const PAGE: u32 = 256;

pub async fn round(app: &Arc<App>, backlog: &Backlog) -> Stored<()> {
    backlog.start_round();
    if app.ledger.clock_check.check().is_err() || app.ledger.disk.check().is_err() {
        return Ok(());
    }
    // An upstream whose circuit breaker is probing gets one call a round.
    let mut probed = Vec::new();
    let mut filter = CallFilter {
        state: Some(State::Queued),
        limit: Some(PAGE),
        ..CallFilter::default()
    };
    loop {
        let page_filter = filter.clone();
        let read = app
            .ledger
            .store
            .read(move |tx| Ok((tx.calls(&page_filter)?, tx.freezes()?)));
        let (page, freezes) = read.await?;
        let Some(last) = page.last() else {
            return Ok(());
        };
        filter.before = Some(last.id());
        let calls = with_rows(app, page).await?;
        for call in calls
            .into_iter()
            .filter(|call| can_be_sent(app, call, &freezes))
        {
            let upstream = call.intent.upstream.clone();
            if backlog.is_full(&upstream) || probed.contains(&upstream) {
                continue;
            }
            if circuit(app, &call.intent) == Circuit::Probing {
                probed.push(upstream.clone());
            }
            backlog.push(&app.tasks, upstream, call.id(), send(app.clone(), call));
        }
    }
}

/// Puts in the place of each batch the rows that it releases now, and leaves out deferred calls
/// and any row whose batch is held again.
async fn with_rows(app: &App, mut page: Vec<Call>) -> Stored<Vec<Call>> {
    page.retain(|call| call.deferred_until(app.ledger.clock.now()).is_none());
    let batch_of = |call: &Call| call.intent.row_of.as_ref().map(|row_of| row_of.batch);
    for id in BTreeSet::from_iter(page.iter().filter_map(batch_of)) {
        let batch = app.ledger.store.read(move |tx| tx.call(id)).await?;
        if batch.is_some_and(|batch| batch.state == State::Held) {
            page.retain(|call| batch_of(call) != Some(id));
        }
    }
    let mut calls = Vec::new();
    for call in page {
        if call.batch().is_none() {
            calls.push(call);
            continue;
        }
        let (id, pace) = (call.id(), app.pipeline.batch_pace);
        let released =
            (app.ledger).transact(move |ledger, tx, now| ledger.release_rows(tx, id, pace, now));
        // The store logs its errors, and one batch that cannot be read must not stop other calls.
        calls.extend(released.await.unwrap_or_default());
    }
    Ok(calls)
}

fn can_be_sent(app: &App, call: &Call, freezes: &[Freeze]) -> bool {
    let (intent, catalog) = (&call.intent, app.pipeline.registry.catalog());
    let mut withheld = catalog.withheld().iter();
    call.is_ready_to_send()
        && circuit(app, intent) != Circuit::Open
        && !withheld.any(|tool| tool.upstream == intent.upstream && tool.tool == intent.tool)
        && !freezes
            .iter()
            .any(|freeze| freeze.target.stops(intent.agent(), &intent.upstream))
}

/// A call whose upstream is no longer configured is resumed, so that the pipeline blocks it.
fn circuit(app: &App, intent: &Intent) -> Circuit {
    let configured = app.pipeline.registry.upstreams().get(&intent.upstream);
    configured.map_or(Circuit::Closed, |upstream| {
        upstream.for_agent(intent.agent()).circuit()
    })
}

async fn send(app: Arc<App>, call: Call) {
    // The upstream may have failed while this call waited for a permit.
    if circuit(&app, &call.intent) != Circuit::Open && !app.tasks.stopping.is_cancelled() {
        app.calls.resume(call).await;
    }
}
