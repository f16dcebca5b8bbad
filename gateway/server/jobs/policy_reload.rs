//! Reloads the policy and the shadow policy when their sources change. An edit that does not load is
//! logged and audited, and the previous revision stays.

use std::sync::Arc;

use anyhow::Context;
use jiff::Timestamp;
use serde_json::json;
use tokio::task::spawn_blocking;

use crate::base::source::SourceError;
use crate::ledger::Stored;
use crate::model::audit::{Event, Kind};
use crate::policy::{Origin, Policy, Rejection, Role, Signatures, Status, Tracker, Watch};
use crate::server::App;
use crate::upstream::catalog::signatures::known_tools;
use crate::upstream::connection::Listing;

/// Checks each source in the background, because a long payee list can take seconds to load, and a
/// server longer to answer.
pub fn round(app: &Arc<App>) {
    for role in [Role::InForce, Role::Shadow] {
        let Some(mut watch) = app.pipeline.policy.tracker(role).and_then(Tracker::watch) else {
            continue;
        };
        let task_app = app.clone();
        app.tasks.in_background(async move {
            // The store logs its errors, and the next round retries.
            let _ = check(&task_app, role, &mut watch).await;
        });
    }
}

/// Loads each source now, without waiting for its files to settle or for its next poll.
pub async fn reload_now(app: &Arc<App>) -> anyhow::Result<()> {
    for role in [Role::InForce, Role::Shadow] {
        if let Some(tracker) = app.pipeline.policy.tracker(role)
            && let Some(mut watch) = tracker.wait_for_watch().await
        {
            watch.skip_waiting();
            if tracker.status().rejection.is_some() {
                watch.try_again();
            }
            check(app, role, &mut watch).await?;
        }
    }
    Ok(())
}

/// After a failure `watch` is as it was. A reload that could not be audited has not taken effect.
async fn check(app: &Arc<App>, role: Role, watch: &mut Watch) -> anyhow::Result<()> {
    let tracker = (app.pipeline.policy.tracker(role)).context("no such policy")?;
    *watch = reload_if_changed(app, role, tracker, watch.clone()).await?;
    tracker.note_check(watch);
    Ok(())
}

async fn reload_if_changed(
    app: &Arc<App>,
    role: Role,
    tracker: &Tracker,
    mut watch: Watch,
) -> anyhow::Result<Watch> {
    watch.keep().await?;
    if watch.catalog_changed(app.pipeline.registry.catalog()) {
        let status = tracker.status();
        // The catalog has changed, so check the rules against it again: a loaded rule may now be
        // invalid, and a rejected one valid.
        match watch
            .recheck(&signatures(app).await?)
            .filter(|_| status.rejection.is_none())
        {
            Some(warnings) => {
                log_new(role, &warnings, &status);
                tracker.amend(|status| status.warnings = warnings);
            }
            None => watch.try_again(),
        }
    }
    let has_change = watch.poll(app.ledger.clock.now()).await?;
    note_outage(role, tracker, watch.outage());
    if !has_change {
        return Ok(watch);
    }

    let (tools, loading) = (signatures(app).await?, app.clone());
    let (loaded, mut watch) = spawn_blocking(move || {
        let loaded = watch.load(
            &loading.pipeline.payee_forms,
            loading.ledger.rules.teams(),
            &tools,
            loading.ledger.clock.now(),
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
        Some(Ok((status, policy))) => adopt(app, role, tracker.status(), policy, status).await?,
        Some(Err(error)) => reject(app, role, tracker, error).await?,
        None => {}
    }
    watch.keep().await?;
    Ok(watch)
}

fn note_outage(role: Role, tracker: &Tracker, outage: Option<&Rejection>) {
    let mut was_out = false;
    tracker.amend(|status| {
        was_out = std::mem::replace(&mut status.outage, outage.cloned()).is_some();
    });
    match (was_out, outage) {
        (false, Some(outage)) => tracing::error!("the {role} cannot be updated: {}", outage.error),
        (true, None) => tracing::info!("the server of the {role} answers again"),
        _ => {}
    }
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

async fn adopt(
    app: &App,
    role: Role,
    before: Status,
    policy: Policy,
    mut status: Status,
) -> Stored<()> {
    let is_same = (&status.revision, &status.manifest_revision)
        == (&before.revision, &before.manifest_revision);
    if is_same && before.rejection.is_none() {
        status.loaded_at = before.loaded_at;
    } else {
        let event = reload_event(role, &before, &status, app.ledger.clock.now());
        // Audit the reload before applying it, so that no decision cites a revision that the log
        // has not yet recorded.
        app.ledger
            .store
            .transact(move |tx| tx.audit(&event))
            .await?;
        log_reload(role, &before, &status);
    }
    log_new(role, &status.warnings, &before);
    let replaced = app.pipeline.policy.replace(role, policy, status);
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

/// A shadow's records never have a `policy_revision`, which says what is in force.
pub fn reload_event(role: Role, before: &Status, status: &Status, now: Timestamp) -> Event {
    let (kind, revision_key) = match role {
        Role::InForce => (Kind::PolicyReloaded, "policy_revision"),
        Role::Shadow => (Kind::ShadowLoaded, "shadow_revision"),
    };
    let mut detail = json!({
        revision_key: status.revision,
        "previous_revision": before.revision,
        "packages": status.packages,
        "payee_lists": status.payee_lists,
        "removed": removed(before, status),
    });
    if let Some(revision) = &status.manifest_revision {
        detail["manifest_revision"] = revision.as_str().into();
    }
    Event::new(kind, now).with(detail)
}

pub fn log_reload(role: Role, before: &Status, status: &Status) {
    match role {
        Role::InForce => tracing::info!("policy revision {} is in force", status.revision),
        Role::Shadow => tracing::info!("shadow policy revision {} is loaded", status.revision),
    }
    for name in removed(before, status) {
        tracing::warn!("the {role} no longer has {name}");
    }
    for (list, size) in &status.payee_lists {
        if let Some(was) = before.payee_lists.get(list).filter(|was| *was > size) {
            tracing::warn!("{list} went from {was} payees to {size} in the {role}");
        }
    }
}

async fn reject(app: &App, role: Role, tracker: &Tracker, error: SourceError) -> Stored<()> {
    let (status, at) = (tracker.status(), app.ledger.clock.now());
    if status
        .rejection
        .is_some_and(|rejection| rejection.error == error)
    {
        return Ok(());
    }
    let (revision, cause) = (&status.revision, error.to_string());
    let (kind, revision_key) = match role {
        Role::InForce => {
            tracing::error!(
                "the policy does not load, so revision {revision} stays in force: {cause:?}"
            );
            (Kind::PolicyRejected, "policy_revision")
        }
        Role::Shadow => {
            tracing::error!("the shadow policy does not load: {cause:?}");
            (Kind::ShadowRejected, "shadow_revision")
        }
    };
    // The error may quote a payee, so it goes in the record's erasable part.
    let event = Event::new(kind, at)
        .with(json!({ revision_key: revision, "file": error.file, "line": error.line }))
        .with_personal(json!({ "cause": error.message }));
    app.ledger
        .store
        .transact(move |tx| tx.audit(&event))
        .await?;
    tracker.amend(|status| status.rejection = Some(Rejection { at, error }));
    Ok(())
}

fn log_new(role: Role, warnings: &[String], before: &Status) {
    warnings
        .iter()
        .filter(|warning| !before.warnings.contains(warning))
        .for_each(|warning| tracing::warn!("{role}: {warning:?}"));
}
