//! Mandates, budgets, freezes and pins.

use uuid::Uuid;

use super::operation::id_in;
use super::views::{Acceptance, BalanceView, FreezeTarget, MandateView, NewMandate, Nothing};
use super::{Desk, Reply, invalid};
use crate::auth::Identity;
use crate::catalog::{Difference, UpstreamReport};
use crate::clock::after;
use crate::config::parse_duration;
use crate::freeze::{Freeze, Target};
use crate::mandate::{Mandate, Terms};
use crate::oauth::clients::Client;
use crate::people::prove;
use crate::reason::{Code, quoted};
use crate::source::did_you_mean;

const MAX_MANDATES_SHOWN: u32 = 10_000;

pub(super) async fn mandates(desk: &Desk, _: &str, _: Nothing) -> Reply<Vec<MandateView>> {
    let mandates = desk.context().store.transact(|tx| tx.mandates(MAX_MANDATES_SHOWN)).await?;
    Ok(mandates.into_iter().map(|mandate| MandateView::new(mandate, desk)).collect())
}

pub(super) async fn create_mandate(desk: &Desk, _: &str, new: NewMandate) -> Reply<MandateView> {
    let context = desk.context();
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
            return Err(Code::UnknownTool.because(format!("There is no tool {}{suggestion}", quoted(name))));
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
        created_by: desk.person.id.clone(),
        created_at: now,
    };
    let proof = prove(context, &desk.person, new.proof).await?.proof;
    let created = context.transact(move |ledger, tx, now| {
        let client =
            terms.agent.issuer().is_none().then(|| tx.get::<Client>(terms.agent.as_str(), now)).transpose()?.flatten();
        if client.and_then(|client| client.owner).is_some_and(|owner| owner.names(&terms.created_by)) {
            return Ok(Err(Code::SelfApproval.because("This agent acts on your behalf. Ask someone else.")));
        }
        let is_repeated =
            |it: &Mandate| new.newest_seen.is_some_and(|seen| seen < it.terms.id) && it.terms.are_like(&terms);
        if let Some(earlier) = tx.mandates_of(&terms.agent, now)?.into_iter().find(is_repeated) {
            return Ok(Ok(earlier));
        }
        ledger.create_mandate(tx, terms, proof)
    });
    Ok(MandateView::new(created.await??, desk))
}

pub(super) async fn revoke_mandate(desk: &Desk, target: &str, _: Nothing) -> Reply<MandateView> {
    let (id, by) = (id_in(target)?, desk.person.id.clone());
    let revoked = desk.context().transact(move |ledger, tx, now| ledger.revoke_mandate(tx, id, &by, now));
    Ok(MandateView::new(revoked.await??, desk))
}

pub(super) async fn budgets(desk: &Desk, _: &str, _: Nothing) -> Reply<Vec<BalanceView>> {
    let balances = desk.context().transact(|ledger, tx, now| {
        ledger.sweep(tx, now)?;
        ledger.balances(tx, now)
    });
    Ok(balances.await?.into_iter().map(BalanceView::new).collect())
}

pub(super) async fn freezes(desk: &Desk, _: &str, _: Nothing) -> Reply<Vec<Freeze>> {
    Ok(desk.context().store.transact(|tx| tx.freezes()).await?)
}

pub(super) async fn freeze(desk: &Desk, _: &str, which: FreezeTarget) -> Reply<Vec<Freeze>> {
    let (context, target, by) = (desk.context(), target(which)?, desk.person.id.clone());
    let upstreams = context.registry.upstreams();
    if let Target::Upstream(name) = &target
        && !upstreams.contains_key(name)
    {
        let suggestion = did_you_mean(name, upstreams.keys().map(String::as_str));
        return Err(
            Code::NotFound.because(format!("Nothing was frozen: there is no upstream {}{suggestion}", quoted(name)))
        );
    }
    Ok(context.transact(move |ledger, tx, now| ledger.freeze(tx, target, &by, now)).await?)
}

pub(super) async fn unfreeze(desk: &Desk, _: &str, which: FreezeTarget) -> Reply<Vec<Freeze>> {
    let (target, by) = (target(which)?, desk.person.id.clone());
    desk.context().transact(move |ledger, tx, now| ledger.unfreeze(tx, &target, &by, now)).await?
}

fn target(which: FreezeTarget) -> Reply<Target> {
    match (which.agent, which.upstream) {
        (None, None) => Ok(Target::All),
        (Some(agent), None) if !agent.trim().is_empty() => Ok(Target::Agent(Identity::new(agent.trim()))),
        (None, Some(upstream)) => Ok(Target::Upstream(upstream)),
        _ => Err(invalid("name one agent, one upstream, or neither")),
    }
}

pub(super) async fn upstreams(desk: &Desk, _: &str, _: Nothing) -> Reply<Vec<UpstreamReport>> {
    let mut reports = desk.context().registry.report().await;
    // An upstream's own words may name a customer.
    for problem in reports.iter_mut().filter_map(|report| report.problem.as_mut()) {
        *problem =
            if desk.acts_on_payments() { desk.context().profile.mask.text(problem) } else { "It failed.".into() };
    }
    Ok(reports)
}

pub(super) async fn accept(desk: &Desk, name: &str, Acceptance { digest }: Acceptance) -> Reply<Vec<Difference>> {
    desk.context().registry.accept(name, &digest, &desk.person.id).await?
}
