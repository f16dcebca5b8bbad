//! Reloads the policy folder when it changes. An edit that does not load is logged and audited, and
//! the previous revision stays in force.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;
use tokio::task::spawn_blocking;

use crate::base::source::SourceError;
use crate::ledger::Stored;
use crate::model::audit::{Event, Kind};
use crate::policy::{FolderSnapshot, Origin, Policy, Rejection, Signatures, Status, Watch};
use crate::server::App;
use crate::upstream::catalog::signatures::known_tools;
use crate::upstream::connection::Listing;

/// Checks the folder in the background, because a long payee list can take seconds to load.
pub fn round(app: &Arc<App>) {
    if let Some(mut watch) = app.pipeline.policy.watch() {
        let task_app = app.clone();
        app.tasks.in_background(async move {
            // After a failure, keep the old watch state, so that the next round retries. A reload
            // that could not be audited has not taken effect. The store logs its errors.
            if let Ok(after) = reload_if_changed(&task_app, watch.clone()).await {
                *watch = after;
            }
        });
    }
}

async fn reload_if_changed(app: &Arc<App>, mut watch: Watch) -> anyhow::Result<Watch> {
    if watch.catalog_changed(app.pipeline.registry.catalog()) {
        let status = app.pipeline.policy.status();
        // The catalog has changed, so check the rules against it again: a loaded rule may now be
        // invalid, and a rejected one valid.
        match watch
            .recheck(&signatures(app).await?)
            .filter(|_| status.rejection.is_none())
        {
            Some(warnings) => {
                log_new(&warnings, &status);
                app.pipeline
                    .policy
                    .amend(|status| status.warnings = warnings);
            }
            None => watch.try_again(),
        }
    }
    let folder = watch.folder.clone();
    if !watch.is_due(
        spawn_blocking(move || FolderSnapshot::of(&folder)).await?,
        app.ledger.clock.now(),
    ) {
        return Ok(watch);
    }

    let (tools, loading) = (signatures(app).await?, app.clone());
    let (loaded, watch) = spawn_blocking(move || {
        let loaded = watch.load(
            &loading.pipeline.payee_forms,
            loading.ledger.rules.teams(),
            &tools,
        );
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
        Some(Ok((status, policy))) => adopt(app, policy, status).await?,
        Some(Err(error)) => reject(app, error).await?,
        None => {}
    }
    Ok(watch)
}

/// The signatures of both the pinned and the live tools, so that a rule can be written for a tool
/// change before the change is accepted.
async fn signatures(app: &App) -> Stored<Signatures> {
    let mut signatures = Signatures::default();
    for report in app.pipeline.registry.report().await {
        let Some(upstream) = app.pipeline.registry.upstreams().get(&report.name) else {
            continue;
        };
        let pins = app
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
            .filter_map(|difference| serde_json::from_value(difference.live).ok());
        signatures.add(&known_tools(
            &upstream.settings,
            &pinned.into_values().chain(live).collect::<Vec<_>>(),
        ));
    }
    Ok(signatures)
}

async fn adopt(app: &App, policy: Policy, mut status: Status) -> Stored<()> {
    let before = app.pipeline.policy.status();
    if status.revision == before.revision && before.rejection.is_none() {
        status.loaded_at = before.loaded_at;
    } else {
        let event = reload_event(&before, &status, app.ledger.clock.now());
        // Audit the reload before applying it, so that no decision cites a revision that the log
        // has not yet recorded.
        app.ledger
            .store
            .transact(move |tx| tx.audit(&event))
            .await?;
        log_reload(&before, &status);
    }
    log_new(&status.warnings, &before);
    let replaced = app.pipeline.policy.replace(policy, status);
    // Dropping a long payee list takes milliseconds, so do it off the async runtime.
    spawn_blocking(move || drop(replaced));
    Ok(())
}

/// The packages and lists that `status` no longer has.
fn removed<'a>(before: &'a Status, status: &Status) -> Vec<&'a str> {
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
    packages.chain(lists).collect()
}

pub fn reload_event(before: &Status, status: &Status, now: Timestamp) -> Event {
    Event::new(Kind::PolicyReloaded, now).with(json!({
        "policy_revision": status.revision,
        "previous_revision": before.revision,
        "packages": status.packages,
        "payee_lists": status.payee_lists,
        "removed": removed(before, status),
    }))
}

pub fn log_reload(before: &Status, status: &Status) {
    tracing::info!("policy revision {} is in force", status.revision);
    for name in removed(before, status) {
        tracing::warn!("the policy no longer has {name}");
    }
    for (list, size) in &status.payee_lists {
        if let Some(was) = before.payee_lists.get(list).filter(|was| *was > size) {
            tracing::warn!("{list} went from {was} payees to {size}");
        }
    }
}

async fn reject(app: &App, error: SourceError) -> Stored<()> {
    let (status, at) = (app.pipeline.policy.status(), app.ledger.clock.now());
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
    // The error may quote a payee, so it goes in the record's erasable part.
    let event = Event::new(Kind::PolicyRejected, at)
        .with(json!({ "policy_revision": status.revision, "file": error.file, "line": error.line }))
        .with_personal(json!({ "cause": error.message }));
    app.ledger
        .store
        .transact(move |tx| tx.audit(&event))
        .await?;
    app.pipeline
        .policy
        .amend(|status| status.rejection = Some(Rejection { at, error }));
    Ok(())
}

fn log_new(warnings: &[String], before: &Status) {
    warnings
        .iter()
        .filter(|warning| !before.warnings.contains(warning))
        .for_each(|warning| tracing::warn!("{warning:?}"));
}
