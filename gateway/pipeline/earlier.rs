//! Remembers what a result shows of quotes, orders and recipients, and describes a later call by
//! them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::PipelineContext;
use super::describe::Described;
use super::response::tool_result;
use crate::ledger::{Intent, Purpose, ResultId, Sighting, Stored, earlier_results};
use crate::model::reason::Reason;
use crate::model::state::State;
use crate::upstream::connection::Delivery;
use crate::upstream::manifest::{Answer, Payments, StatedPayment};

type Sightings = BTreeMap<ResultId, Sighting>;

/// Completes the intent of a call that names earlier results. The inner error says why it cannot.
pub(super) async fn resolve(
    context: &PipelineContext,
    call: &Described,
) -> Stored<Result<Intent, Reason>> {
    let (spec, stated) = (call.tool.spec.clone(), call.stated.clone());
    let mut intent = (*call.intent).clone();
    let resolving = context.ledger.transact_for_agent(move |ledger, tx, now| {
        let named = [&spec.changes, &spec.completes].map(|argument| {
            let id = argument
                .as_ref()
                .map(|named| named.id_in(&intent.arguments));
            id.transpose()
        });
        let (changed, completed) = match named {
            [Ok(changed), Ok(completed)] => (changed, completed),
            [Err(reason), _] | [_, Err(reason)] => return Ok(Err(reason)),
        };
        let paying = if spec.pays_by_changeable_result {
            Purpose::Locks
        } else {
            Purpose::Reads
        };
        let paid_by = stated.iter().flat_map(StatedPayment::earlier);
        let purposes: BTreeMap<&ResultId, Purpose> = (paid_by.map(|id| (id, paying)))
            .chain(completed.iter().map(|id| (id, Purpose::Reads)))
            .chain(changed.iter().map(|id| (id, Purpose::Changes)))
            .collect();
        let mut found = BTreeMap::new();
        for (id, purpose) in purposes {
            let Some((result, used)) = earlier_results::recall(tx, &intent, id, purpose, now)?
            else {
                return Ok(Err(id.unknown()));
            };
            intent.earlier_results.push(used);
            found.insert(id.clone(), result);
        }
        if let Some(id) = &completed {
            let Some(first) = found.get(id).and_then(|result| result.call) else {
                return Ok(Err(id.unknown()));
            };
            match ledger.first_step(tx, first, now)? {
                Ok(first) => intent.completes = Some(first),
                Err(reason) => return Ok(Err(reason)),
            }
        }
        let payments = spec.complete_payments(&stated, &found);
        Ok(payments.map(|Payments { payment, items }| Intent {
            payment,
            items,
            ..intent
        }))
    });
    resolving.await
}

/// What an answer shows of the things that its tool remembers.
pub(super) fn sightings(
    context: &PipelineContext,
    call: &Described,
    delivery: &Delivery,
) -> Sightings {
    let spec = &call.tool.spec;
    let answer = match delivery {
        Delivery::Answered(result) if !spec.remember.is_empty() => tool_result(result),
        _ => None,
    };
    let is_accepted =
        |answer: &Answer<'_>| matches!(spec.classify(answer), State::Succeeded | State::Pending);
    let Some(answer) = answer.map(Answer::of_result).filter(is_accepted) else {
        return Sightings::new();
    };
    let now = context.ledger.clock.now();
    spec.sightings(
        &answer,
        call.intent.id,
        context.profile_of(call.intent.agent()).country,
        now,
    )
}

/// Stores them before the agent sees the answer, so that any node can take its next call.
pub(super) async fn remember(context: &PipelineContext, call: &Described, sightings: Sightings) {
    if sightings.is_empty() {
        return;
    }
    let intent = Arc::clone(&call.intent);
    let storing = context.ledger.transact(move |_, tx, now| {
        sightings.into_iter().try_for_each(|(id, sighting)| {
            earlier_results::remember(tx, &intent, &id, sighting, now)
        })
    });
    // The store logs its faults. A call that names one of these is then refused as unknown.
    let _ = Box::pin(storing).await;
}
