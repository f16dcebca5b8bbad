//! Asks the upstream's look-up tool for the registered names of a call's payees, just before the
//! call is admitted. The answers go into the ledger, where admission reads them as facts.
//!
//! A look-up that fails stops nothing: the call is judged by the last known name, whose age policy
//! and approvers see.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::PipelineContext;
use super::describe::Described;
use crate::ledger::payees::imports::PER_STEP;
use crate::ledger::payees::names;
use crate::ledger::{Intent, Stored};
use crate::model::payment::Payment;
use crate::upstream::manifest::{Answer, Manifest};

const AT_ONCE: usize = 8;
/// For all the payees of one call.
pub(super) const DEADLINE: Duration = Duration::from_secs(5);
/// A row that is not reached in this time is looked up before it is sent.
pub(super) const BATCH_DEADLINE: Duration = Duration::from_secs(30);

/// All of `calls` go to one upstream.
pub(super) async fn refresh_names(
    context: &PipelineContext,
    calls: &[Arc<Described>],
    deadline: Duration,
) -> Stored<()> {
    let upstream = calls.first().map(|call| &call.tool.upstream);
    let can_look_up = |manifest: &&Manifest| {
        manifest.has_look_ups() && upstream.is_some_and(|upstream| upstream.problem().is_none())
    };
    let manifest = upstream.and_then(|upstream| upstream.settings.manifest.as_deref());
    match manifest.filter(can_look_up) {
        Some(manifest) => Box::pin(refresh(context, manifest, calls, deadline)).await,
        None => Ok(()),
    }
}

async fn refresh(
    context: &PipelineContext,
    manifest: &Manifest,
    calls: &[Arc<Described>],
    deadline: Duration,
) -> Stored<()> {
    let (ledger, mut asking) = (&context.ledger, Vec::new());
    for step in calls.chunks(PER_STEP) {
        let intents = Vec::from_iter(step.iter().map(|call| call.intent.clone()));
        let due = ledger.read_prefetching(move |_, tx, now| {
            let due = |intent: &Arc<Intent>| names::to_look_up(tx, intent, now);
            intents.iter().map(due).collect::<Stored<Vec<_>>>()
        });
        for (call, payments) in step.iter().zip(due.await?) {
            for payment in payments {
                asking.push(name_of(context, manifest, call.intent.clone(), payment));
            }
        }
    }
    let answers = stream::iter(asking)
        .buffer_unordered(AT_ONCE)
        .take_until(tokio::time::sleep(deadline))
        .collect::<Vec<_>>();
    let found = Vec::from_iter(answers.await.into_iter().flatten());
    for step in found.chunks(PER_STEP) {
        let step = step.to_vec();
        let noted = ledger.transact_for_agent(move |_, tx, now| {
            (step.iter()).try_for_each(|(intent, payment, name)| {
                names::note_look_up(tx, intent, payment, name, now)
            })
        });
        noted.await?;
    }
    Ok(())
}

async fn name_of(
    context: &PipelineContext,
    manifest: &Manifest,
    intent: Arc<Intent>,
    payment: Payment,
) -> Option<(Arc<Intent>, Payment, String)> {
    let (tool_name, arguments) = manifest.look_up(&payment.payee)?;
    let answered = context.ask(&intent, tool_name, arguments).await;
    let name = answered.and_then(|(tool, result)| {
        let answer = Answer::of_result(&result);
        let name = tool.spec.name_in(&answer)?;
        Some(tool.redactor(Some(&answer)).text(&name))
    });
    if name.is_none() {
        tracing::warn!(call = %intent.id, upstream = intent.upstream, tool = tool_name, "a look-up gave no name");
    }
    Some((intent, payment, name?))
}
