//! Polls open escrows, so that budgets follow what their payees do outside the gateway.
//!
//! A round makes one request, because polls share an upstream's rate limit with payments. Its
//! answer counts for every escrow that it lists.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::backlog::Backlog;
use crate::ledger::{Call, Poll, Stored};
use crate::server::App;
use crate::upstream::connection::Circuit;
use crate::upstream::manifest::Answer;

const ESCROWS_PER_TRANSACTION: usize = 64;

pub(super) async fn start_poll(app: &Arc<App>, backlog: &Backlog) -> Stored<()> {
    let upstreams: BTreeSet<String> = (app.pipeline.registry.upstreams().iter())
        .filter(|(name, upstream)| {
            let manifest = upstream.settings.manifest.iter();
            let mut tools = manifest.flat_map(|manifest| manifest.tools.values());
            tools.any(|tool| tool.poll().is_some())
                && upstream.circuit() != Circuit::Open
                && !backlog.is_full(name)
        })
        .map(|(name, _)| name.clone())
        .collect();
    if upstreams.is_empty() {
        return Ok(());
    }
    let claimed =
        (app.ledger).transact(move |ledger, tx, now| ledger.claim_escrow_poll(tx, &upstreams, now));
    if let Some(call) = claimed.await? {
        let (upstream, id, polling) = (call.intent.upstream.clone(), call.id(), app.clone());
        backlog.push(&app.tasks, upstream, id, async move {
            if poll(&polling, &call).await.is_none() {
                tracing::warn!(call = %id, upstream = call.intent.upstream, "a poll did not show the escrow's balance");
            }
        });
    }
    Ok(())
}

/// `None` unless the answer showed this call's escrow.
async fn poll(app: &App, call: &Call) -> Option<()> {
    let (intent, escrow) = (&call.intent, call.escrow.as_ref()?);
    let settings = &app
        .pipeline
        .registry
        .upstreams()
        .get(&intent.upstream)?
        .for_agent(intent.agent())
        .settings;
    let spec = settings.manifest.as_ref()?.tools.get(&intent.tool)?;
    let query = spec.poll()?;
    let poll = Poll {
        upstream: intent.upstream.clone(),
        endpoint: settings.endpoint_digest.clone(),
        asked_at: app.ledger.clock.now(),
    };
    let arguments = query.query_arguments(&intent.arguments, &escrow.id);
    let (_, result) = app.pipeline.ask(intent, &query.tool, arguments).await?;
    let listed = spec.polled_escrows(&Answer::of_result(&result), intent.currency()?);
    for some in listed.chunks(ESCROWS_PER_TRANSACTION) {
        let (poll, some) = (poll.clone(), some.to_vec());
        let applied = app.ledger.transact(move |ledger, tx, now| {
            (some.iter()).try_for_each(|listed| ledger.escrow_polled(tx, &poll, listed, now))
        });
        applied.await.ok()?;
    }
    let mut own = listed.iter().filter(|listed| listed.id == escrow.id);
    let is_shown = own.any(|listed| Some(listed.amount) == intent.amount());
    (is_shown && intent.endpoint == poll.endpoint).then_some(())
}
