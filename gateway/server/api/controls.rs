//! Mandates, budgets, freezes and pins.

use jiff::Timestamp;
use uuid::Uuid;

use super::mandate_coverage::Coverage;
use super::operation::id_in;
use super::views::{
    Acceptance, BalanceView, FreezeTarget, FreezeView, MandateView, NewMandate, Nothing,
};
use super::{AdminContext, Reply, invalid};
use crate::base::clock::after;
use crate::base::duration;
use crate::base::source::did_you_mean;
use crate::base::text::quoted;
use crate::identity::oauth::clients::Client;
use crate::identity::people::prove;
use crate::ledger::{Stored, Tx};
use crate::model::agent_name;
use crate::model::caller::Identity;
use crate::model::freeze::{Freeze, Target};
use crate::model::mandate::{Mandate, Recurrence, Terms};
use crate::model::reason::Code;
use crate::upstream::catalog::{Difference, UpstreamReport};

const MAX_MANDATES_SHOWN: u32 = 10_000;
/// A mandate is stored whole at each of its payments.
const MAX_PAYEES_IN_FILE: usize = 2000;

pub(super) async fn mandates(admin: &AdminContext, _: &str, _: Nothing) -> Reply<Vec<MandateView>> {
    let found = admin
        .app()
        .ledger
        .read(|_, tx, now| Ok((tx.mandates(MAX_MANDATES_SHOWN)?, known_agents(tx, now)?)));
    let (mandates, seen) = found.await?;
    Ok(mandates
        .into_iter()
        .filter(|mandate| admin.permissions.may_see_agent(&mandate.terms.agent))
        .map(|mandate| MandateView::new(mandate, &seen, admin))
        .collect())
}

/// The agents that have made a call, or have been added as clients.
fn known_agents(tx: &mut dyn Tx, now: Timestamp) -> Stored<Vec<Identity>> {
    let clients = tx.all::<Client>(now)?.into_iter().map(|client| client.id);
    Ok(tx.agents()?.into_iter().chain(clients).collect())
}

async fn mandate_view(admin: &AdminContext, mandate: Mandate) -> Reply<MandateView> {
    Ok(MandateView::new(
        mandate,
        &admin
            .app()
            .ledger
            .read(|_, tx, now| known_agents(tx, now))
            .await?,
        admin,
    ))
}

async fn freeze_views(admin: &AdminContext, freezes: Vec<Freeze>) -> Reply<Vec<FreezeView>> {
    let names_an_agent = freezes
        .iter()
        .any(|freeze| matches!(freeze.target, Target::Agent(_)));
    let seen = if names_an_agent {
        admin
            .app()
            .ledger
            .read(|_, tx, now| known_agents(tx, now))
            .await?
    } else {
        Vec::new()
    };
    Ok(freezes
        .into_iter()
        .map(|freeze| FreezeView::new(freeze, &seen, admin))
        .collect())
}

pub(super) async fn create_mandate(
    admin: &AdminContext,
    _: &str,
    new: NewMandate,
) -> Reply<MandateView> {
    let app = admin.app();
    let agent = agent_name::parse(new.agent.as_str()).map_err(invalid)?;
    if !app.identity.verifier.trusts(&agent) {
        return Err(invalid(
            "no trusted issuer has such an agent; one from an outside issuer is written ISSUER#SUBJECT",
        ));
    }
    for name in &new.tools {
        if app
            .pipeline
            .registry
            .tool(name)
            .await
            .is_err_and(|reason| reason.is(Code::UnknownTool))
        {
            let catalog = app.pipeline.registry.catalog();
            let same_tool = catalog
                .tools()
                .find(|tool| tool.unprefixed_name() == name)
                .map_or(&**name, |tool| tool.name());
            let suggestion = did_you_mean(same_tool, catalog.tools().map(|tool| tool.name()));
            return Err(
                Code::UnknownTool.because(format!("There is no tool {}{suggestion}", quoted(name)))
            );
        }
    }
    let forms = app.pipeline.payee_forms_of(&agent).into_owned();
    let typed = new.payees.iter().map(|payee| forms.parse(payee));
    let mut payees: Vec<_> = typed.collect::<Result<_, _>>().map_err(invalid)?;
    if let Some(file) = new.payee_file {
        payees.extend(file.read(forms, MAX_PAYEES_IN_FILE).await?);
    }
    let zone = &app.pipeline.profile_of(&agent).time_zone;
    let recurrence = new.every.map(|every| Recurrence {
        every,
        time_zone: zone.iana_name().unwrap_or("UTC").to_owned(),
    });
    let now = app.ledger.clock.now();
    let terms = Terms {
        id: Uuid::now_v7(),
        payees,
        recurrence,
        expires_at: after(now, duration::parse(&new.expires).map_err(invalid)?),
        agent,
        total: new.total,
        per_call: new.per_call,
        ask_above: new.ask_above,
        tools: new.tools,
        created_by: admin.person.id.clone(),
        created_at: now,
    };
    let coverage = Coverage::of(&terms, app);
    if let Some(fault) = coverage.fault {
        return Err(Code::InvalidRequest.because(fault));
    }
    if terms.recurrence.is_some() && !coverage.has_total {
        return Err(invalid(
            "its tools pay nothing out, so it has no total to recur",
        ));
    }
    let proof = prove(&app.identity, &admin.person, new.proof).await?.proof;
    let created = app.ledger.transact(move |ledger, tx, now| {
        let client = terms
            .agent
            .issuer()
            .is_none()
            .then(|| tx.get::<Client>(&terms.agent.as_str().to_ascii_lowercase(), now))
            .transpose()?
            .flatten();
        let owners: Vec<_> = client
            .into_iter()
            .flat_map(|client| client.owner.into_iter().chain(client.added_by))
            .collect();
        let is_repeated = |mandate: &Mandate| {
            new.newest_seen.is_some_and(|seen| seen < mandate.terms.id)
                && mandate.terms.is_same_grant(&terms)
        };
        if let Some(earlier) = tx
            .mandates_of(&terms.agent, now)?
            .into_iter()
            .find(is_repeated)
        {
            return Ok(Ok(earlier));
        }
        ledger.create_mandate(tx, terms, &owners, proof)
    });
    mandate_view(admin, created.await??).await
}

pub(super) async fn revoke_mandate(
    admin: &AdminContext,
    target: &str,
    _: Nothing,
) -> Reply<MandateView> {
    let (id, by) = (id_in(target)?, admin.person.id.clone());
    let revoked = admin
        .app()
        .ledger
        .transact(move |ledger, tx, now| ledger.revoke_mandate(tx, id, &by, now));
    mandate_view(admin, revoked.await??).await
}

pub(super) async fn budgets(admin: &AdminContext, _: &str, _: Nothing) -> Reply<Vec<BalanceView>> {
    let viewer = admin.permissions.clone();
    let balances = admin.app().ledger.transact(move |ledger, tx, now| {
        ledger.sweep(tx, now)?;
        ledger.balances(tx, &viewer, now)
    });
    Ok(balances.await?.into_iter().map(BalanceView::new).collect())
}

pub(super) async fn freezes(admin: &AdminContext, _: &str, _: Nothing) -> Reply<Vec<FreezeView>> {
    freeze_views(
        admin,
        admin.app().ledger.store.read(|tx| tx.freezes()).await?,
    )
    .await
}

pub(super) async fn freeze(
    admin: &AdminContext,
    _: &str,
    which: FreezeTarget,
) -> Reply<Vec<FreezeView>> {
    let app = admin.app();
    let target = target(which)?;
    let by = admin.person.id.clone();
    let upstreams = app.pipeline.registry.upstreams();
    if let Target::Upstream(name) = &target
        && !upstreams.contains_key(name)
    {
        let suggestion = did_you_mean(name, upstreams.keys().map(String::as_str));
        return Err(Code::NotFound.because(format!(
            "Nothing was frozen: there is no upstream {}{suggestion}",
            quoted(name)
        )));
    }
    // An agent that has been seen can be frozen even if its name is not valid in configuration.
    if let Target::Agent(agent) = &target
        && let Err(error) = agent_name::parse(agent.as_str())
        && !app
            .ledger
            .read(|_, tx, now| known_agents(tx, now))
            .await?
            .iter()
            .any(|seen| agent.names(seen))
    {
        return Err(Code::InvalidRequest.because(format!("Nothing was frozen: {error}.")));
    }
    freeze_views(
        admin,
        app.ledger
            .transact(move |ledger, tx, now| ledger.freeze(tx, target, &by, now))
            .await?,
    )
    .await
}

pub(super) async fn unfreeze(
    admin: &AdminContext,
    _: &str,
    which: FreezeTarget,
) -> Reply<Vec<FreezeView>> {
    let (target, by) = (target(which)?, admin.person.id.clone());
    let remaining = admin
        .app()
        .ledger
        .transact(move |ledger, tx, now| ledger.unfreeze(tx, &target, &by, now));
    freeze_views(admin, remaining.await??).await
}

fn target(which: FreezeTarget) -> Reply<Target> {
    match (which.agent, which.upstream) {
        (None, None) => Ok(Target::All),
        (Some(agent), None) if !agent.trim().is_empty() => {
            Ok(Target::Agent(Identity::new(agent.trim())))
        }
        (None, Some(upstream)) => Ok(Target::Upstream(upstream)),
        _ => Err(invalid("name one agent, one upstream, or neither")),
    }
}

pub(super) async fn upstreams(
    admin: &AdminContext,
    _: &str,
    _: Nothing,
) -> Reply<Vec<UpstreamReport>> {
    let mut reports = admin.app().pipeline.registry.report().await;
    // An upstream's error text may name a customer.
    for problem in reports
        .iter_mut()
        .filter_map(|report| report.problem.as_mut())
    {
        *problem = if admin.acts_on_payments() {
            admin.app().pipeline.profile.mask.text(problem)
        } else {
            "It failed.".into()
        };
    }
    Ok(reports)
}

pub(super) async fn accept(
    admin: &AdminContext,
    name: &str,
    Acceptance { digest }: Acceptance,
) -> Reply<Vec<Difference>> {
    admin
        .app()
        .pipeline
        .registry
        .accept(name, &digest, &admin.person.id)
        .await?
}
