//! Mandates, budgets, freezes and pins.

use axum::extract::{Path, State};
use axum::{Extension, Json};
use uuid::Uuid;

use super::calls::{Id, id_in};
use super::views::{Acceptance, FreezeTarget, MandateView, NewMandate};
use super::{ApiError, Body, Person, Reply, invalid};
use crate::auth::Identity;
use crate::call::Calls;
use crate::catalog::{Difference, UpstreamReport};
use crate::clock::after;
use crate::config::parse_duration;
use crate::freeze::{Freeze, Target};
use crate::ledger::Balance;
use crate::mandate::Terms;
use crate::reason::{Code, quoted};
use crate::source::did_you_mean;

const MAX_MANDATES_SHOWN: u32 = 10_000;

pub(super) async fn mandates(State(calls): State<Calls>, Extension(person): Person) -> Reply<Vec<MandateView>> {
    let context = calls.context();
    let mandates = context.store.transact(|tx| tx.mandates(MAX_MANDATES_SHOWN)).await?;
    Ok(Json(mandates.into_iter().map(|mandate| MandateView::new(mandate, &person, context.clock.now())).collect()))
}

pub(super) async fn create_mandate(
    State(calls): State<Calls>,
    Extension(person): Person,
    Body(new): Body<NewMandate>,
) -> Reply<MandateView> {
    let context = calls.context();
    if new.agent.subject().is_empty() || !context.verifier.trusts(&new.agent) {
        return Err(invalid(
            "no trusted issuer has such an agent; one from an outside issuer is written ISSUER#SUBJECT",
        ));
    }
    for name in &new.tools {
        if context.registry.tool(name).await.is_err_and(|reason| reason.is(Code::UnknownTool)) {
            let catalog = context.registry.catalog();
            let same_tool = catalog.tools().find(|tool| tool.own_name() == name).map_or(&**name, |tool| tool.name());
            let suggestion = did_you_mean(same_tool, catalog.tools().map(|tool| tool.name()));
            return Err(Code::UnknownTool.because(format!("There is no tool {}{suggestion}", quoted(name))).into());
        }
    }
    let payees = new.payees.iter().map(|payee| context.payee_forms.parse(payee));
    let now = context.clock.now();
    let terms = Terms {
        id: Uuid::now_v7(),
        payees: payees.collect::<Result<_, _>>().map_err(invalid)?,
        expires_at: after(now, parse_duration(&new.expires).map_err(invalid)?),
        agent: new.agent,
        total: new.total,
        per_call: new.per_call,
        ask_above: new.ask_above,
        tools: new.tools,
        created_by: person.id.clone(),
        created_at: now,
    };
    let mandate = context.transact(|ledger, tx, _| ledger.create_mandate(tx, terms)).await??;
    Ok(Json(MandateView::new(mandate, &person, now)))
}

pub(super) async fn revoke_mandate(
    State(calls): State<Calls>,
    Extension(person): Person,
    id: Id,
) -> Reply<MandateView> {
    let (context, id, by) = (calls.context(), id_in(id)?, person.id.clone());
    let mandate = context.transact(move |ledger, tx, now| ledger.revoke_mandate(tx, id, &by, now)).await??;
    Ok(Json(MandateView::new(mandate, &person, context.clock.now())))
}

pub(super) async fn budgets(State(calls): State<Calls>) -> Reply<Vec<Balance>> {
    let balances = calls.context().transact(|ledger, tx, now| {
        ledger.sweep(tx, now)?;
        ledger.balances(tx, now)
    });
    Ok(Json(balances.await?))
}

pub(super) async fn freezes(State(calls): State<Calls>) -> Reply<Vec<Freeze>> {
    Ok(Json(calls.context().store.transact(|tx| tx.freezes()).await?))
}

pub(super) async fn freeze(
    State(calls): State<Calls>,
    Extension(person): Person,
    Body(which): Body<FreezeTarget>,
) -> Reply<Vec<Freeze>> {
    let (context, target) = (calls.context(), target(which)?);
    let upstreams = context.registry.upstreams();
    if let Target::Upstream(name) = &target
        && !upstreams.contains_key(name)
    {
        let suggestion = did_you_mean(name, upstreams.keys().map(String::as_str));
        return Err(Code::NotFound
            .because(format!("Nothing was frozen: there is no upstream {}{suggestion}", quoted(name)))
            .into());
    }
    Ok(Json(context.transact(move |ledger, tx, now| ledger.freeze(tx, target, &person.id, now)).await?))
}

pub(super) async fn unfreeze(
    State(calls): State<Calls>,
    Extension(person): Person,
    Body(which): Body<FreezeTarget>,
) -> Reply<Vec<Freeze>> {
    let target = target(which)?;
    Ok(Json(calls.context().transact(move |ledger, tx, now| ledger.unfreeze(tx, &target, &person.id, now)).await??))
}

fn target(which: FreezeTarget) -> Result<Target, ApiError> {
    match (which.agent, which.upstream) {
        (None, None) => Ok(Target::All),
        (Some(agent), None) if !agent.trim().is_empty() => Ok(Target::Agent(Identity::new(agent.trim()))),
        (None, Some(upstream)) => Ok(Target::Upstream(upstream)),
        _ => Err(invalid("name one agent, one upstream, or neither")),
    }
}

pub(super) async fn upstreams(State(calls): State<Calls>) -> Json<Vec<UpstreamReport>> {
    Json(calls.context().registry.report().await)
}

pub(super) async fn accept(
    State(calls): State<Calls>,
    Extension(person): Person,
    Path(name): Path<String>,
    Body(Acceptance { digest }): Body<Acceptance>,
) -> Reply<Vec<Difference>> {
    Ok(Json(calls.context().registry.accept(&name, &digest, &person.id).await??))
}
