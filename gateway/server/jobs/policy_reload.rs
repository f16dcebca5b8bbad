//! Takes edits of the policy folder into use while serving, or says loudly why not.

use std::sync::Arc;

use serde_json::json;
use tokio::task::spawn_blocking;

use crate::base::source::SourceError;
use crate::ledger::Stored;
use crate::model::audit::{Event, Kind};
use crate::policy::{Origin, Policy, Rejection, Signatures, Stamp, Status, Watch};
use crate::server::App;
use crate::upstream::catalog::signatures::known_tools;
use crate::upstream::connection::Listing;

/// Starts a look at the folder, and waits for nothing: a long list can take seconds to read.
pub fn round(context: &Arc<App>) {
    if let Some(mut watch) = context.pipeline.policy.watch() {
        let looking = context.clone();
        context.tasks.in_background(async move {
            // The store logs its own faults. What could not be audited was not done, and is tried anew.
            if let Ok(after) = look(&looking, watch.clone()).await {
                *watch = after;
            }
        });
    }
}

async fn look(context: &Arc<App>, mut watch: Watch) -> anyhow::Result<Watch> {
    if watch.has_missed(context.pipeline.registry.catalog()) {
        let status = context.pipeline.policy.status();
        // A rule that loaded before its tool was known may prove wrong, and a rejected one right.
        match watch
            .recheck(&signatures(context).await?)
            .filter(|_| status.rejection.is_none())
        {
            Some(warnings) => {
                log_new(&warnings, &status);
                context
                    .pipeline
                    .policy
                    .amend(|status| status.warnings = warnings);
            }
            None => watch.try_again(),
        }
    }
    let folder = watch.folder.clone();
    if !watch.is_due(
        spawn_blocking(move || Stamp::of(&folder)).await?,
        context.ledger.clock.now(),
    ) {
        return Ok(watch);
    }

    let (tools, loading) = (signatures(context).await?, context.clone());
    let (loaded, watch) = spawn_blocking(move || {
        let loaded = watch.load(&loading.pipeline.payee_forms, &tools);
        let described = |(bundle, policy)| {
            (
                Status::of(&bundle, &policy, loading.ledger.clock.now()),
                policy,
            )
        };
        (loaded.map(|loaded| loaded.map(described)), watch)
    })
    .await?;
    match loaded {
        Some(Ok((status, policy))) => adopt(context, policy, status).await?,
        Some(Err(error)) => reject(context, error).await?,
        None => {}
    }
    Ok(watch)
}

/// The tools as pinned and as now listed, so that a rule can be ready before a change is accepted.
async fn signatures(context: &App) -> Stored<Signatures> {
    let mut signatures = Signatures::default();
    for report in context.pipeline.registry.report().await {
        let Some(upstream) = context.pipeline.registry.upstreams().get(&report.name) else {
            continue;
        };
        let pins = context
            .ledger
            .store
            .transact(move |tx| tx.pins(&report.name))
            .await?;
        let pinned: Listing = pins
            .map(|text| serde_json::from_str(&text))
            .transpose()?
            .unwrap_or_default();
        let live = report
            .differences
            .into_iter()
            .filter_map(|it| serde_json::from_value(it.live).ok());
        signatures.add(&known_tools(
            &upstream.settings,
            &pinned.into_values().chain(live).collect::<Vec<_>>(),
        ));
    }
    Ok(signatures)
}

async fn adopt(context: &App, policy: Policy, mut status: Status) -> Stored<()> {
    let before = context.pipeline.policy.status();
    if status.revision == before.revision && before.rejection.is_none() {
        status.loaded_at = before.loaded_at;
    } else {
        let is_gone = |(name, origin): &(&String, &Origin)| match status.packages.get(*name) {
            Some(now) => **origin == Origin::Shipped && *now == Origin::Replaced,
            None => true,
        };
        let packages = before
            .packages
            .iter()
            .filter(is_gone)
            .map(|(name, _)| name.as_str());
        let lists = before
            .payee_lists
            .keys()
            .filter(|list| !status.payee_lists.contains_key(*list))
            .copied();
        let removed: Vec<&str> = packages.chain(lists).collect();
        let event = Event::new(Kind::PolicyReloaded, context.ledger.clock.now()).with(json!({
            "policy_revision": status.revision,
            "previous_revision": before.revision,
            "packages": status.packages,
            "payee_lists": status.payee_lists,
            "removed": removed,
        }));
        // First, so that no decision cites a revision which the log has not introduced.
        context
            .ledger
            .store
            .transact(move |tx| tx.audit(&event))
            .await?;
        tracing::info!("policy revision {} is in force", status.revision);
        removed
            .iter()
            .for_each(|name| tracing::warn!("the policy no longer has {name}"));
        for (list, size) in &status.payee_lists {
            if let Some(was) = before.payee_lists.get(list).filter(|was| *was > size) {
                tracing::warn!("{list} went from {was} payees to {size}");
            }
        }
    }
    log_new(&status.warnings, &before);
    let replaced = context.pipeline.policy.replace(policy, status);
    // Freeing a long list takes milliseconds.
    spawn_blocking(move || drop(replaced));
    Ok(())
}

async fn reject(context: &App, error: SourceError) -> Stored<()> {
    let (status, at) = (context.pipeline.policy.status(), context.ledger.clock.now());
    if status
        .rejection
        .is_some_and(|rejection| rejection.error == error)
    {
        return Ok(());
    }
    tracing::error!(
        "the policy folder does not load, so revision {} stays in force: {:?}",
        status.revision,
        error.to_string()
    );
    // The cause may quote a payee.
    let event = Event::new(Kind::PolicyRejected, at)
        .with(json!({ "policy_revision": status.revision, "file": error.file, "line": error.line }))
        .with_personal(json!({ "cause": error.message }));
    context
        .ledger
        .store
        .transact(move |tx| tx.audit(&event))
        .await?;
    context
        .pipeline
        .policy
        .amend(|status| status.rejection = Some(Rejection { at, error }));
    Ok(())
}

fn log_new(warnings: &[String], before: &Status) {
    warnings
        .iter()
        .filter(|it| !before.warnings.contains(it))
        .for_each(|warning| tracing::warn!("{warning:?}"));
}
