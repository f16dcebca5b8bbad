//! `lango serve` and `lango check`.

use crate::upstream::catalog::signatures::check_manifests;
use anyhow::Context;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

pub use super::logging::start_logging;

use super::Options;
use super::output::{fields, show};
use super::policy::{Which, refuse_if_rejected};
use crate::base::clock::Clock;
use crate::model::budget::{Budget, Measure};
use crate::model::caller::Identity;
use crate::model::payee::Payee;
use crate::model::team::{AgentPattern, Team};
use crate::pipeline::telemetry::traces;
use crate::server::Gateway;
use crate::server::config::{Config, Settings};

pub async fn serve(options: &Options) -> anyhow::Result<()> {
    start_logging(LevelFilter::INFO)?;
    let stop_signal = stop_signal()?;
    let mut hangup = signal(SignalKind::hangup())?;
    let config = options.config()?;
    let settings = resolve(&config)?;
    let _tracing = traces::start(&settings.proxy);
    settings
        .warnings(&config)
        .iter()
        .for_each(|warning| tracing::warn!("{warning}"));
    let gateway = Gateway::start(config, settings, Clock::default()).await?;
    tracing::info!("listening on {}", gateway.url());
    tracing::info!(
        "the console is at {}",
        gateway.config().public_url().join("/console")?
    );
    let reloading = async {
        while hangup.recv().await.is_some() {
            gateway.reload().await;
        }
    };
    // A reload can wait long for a bundle's server. It runs in a task, so a stop need not wait here.
    tokio::select! {
        () = stop_signal => {}
        () = reloading => {}
    }
    tracing::info!("stopping: finishing the calls in flight");
    gateway.stop().await
}

pub fn check(options: &Options) -> anyhow::Result<()> {
    let config = options.config()?;
    let settings = resolve(&config)?;
    crate::server::http::tls(&config)?;
    check_manifests(&config.store()?, &settings.upstreams, true)?;
    config.key_source()?;
    refuse_if_rejected(&settings.bundle)?;
    let shadow = (settings
        .shadow
        .as_ref()
        .map(|_| Which::SHADOW.load(&config)))
    .transpose()
    .context("the shadow policy does not load")?;
    let Settings {
        profile,
        bundle,
        policy,
        budgets,
        upstreams,
        callbacks,
        channels,
        ..
    } = &settings;
    let budget = |budget: &Budget| {
        let Measure {
            per,
            window,
            only_agent,
            only_upstream,
            only_payee,
            ..
        } = &budget.measure;
        let only = [
            budget.measure.only_team(),
            only_agent.as_ref().map(Identity::as_str),
            only_upstream.as_deref(),
            only_payee.as_ref().map(Payee::as_str),
        ];
        let only: String = only
            .into_iter()
            .flatten()
            .map(|name| format!(", only {name}"))
            .collect();
        format!(
            "{}: {} per {per}, {window}{only}",
            budget.name, budget.limit
        )
    };
    let upstreams = upstreams.iter().map(|upstream| match &upstream.manifest {
        Some(manifest) => format!(
            "{}: {} tools in its manifest",
            upstream.name,
            manifest.tools.len()
        ),
        None => format!(
            "{}: no manifest, so its side effects are held and not metered",
            upstream.name
        ),
    });
    let (budgets, upstreams): (Vec<_>, Vec<_>) =
        (budgets.iter().map(budget).collect(), upstreams.collect());
    let callbacks: Vec<_> = callbacks
        .values()
        .map(|route| format!("/callbacks/{}, for {}", route.name, route.upstream))
        .collect();
    let channels: Vec<_> = channels
        .iter()
        .map(|channel| channel.name.clone())
        .collect();
    let team = |team: &Team| {
        let agents = settings.teams.agents.0[&team.name].iter();
        format!(
            "{}: {}, approved by {}, profile {}",
            team.name,
            agents
                .map(AgentPattern::as_str)
                .collect::<Vec<_>>()
                .join(" "),
            team.approvers,
            team.profile.as_ref().unwrap_or(profile).name
        )
    };
    let teams: Vec<_> = settings.teams.iter().map(team).collect();
    let (packages, warnings) = (bundle.packages(), settings.warnings(&config));
    let mut report = json!({
        "public_url": config.public_url(),
        "store": config.store()?.to_string(),
        "profile": profile.name,
        "policy": { "revision": policy.revision(), "packages": packages, "replaced": bundle.replaced },
        "payee_lists": bundle.payee_list_sizes(),
        "upstreams": upstreams,
        "teams": teams,
        "budgets": budgets,
        "callbacks": callbacks,
        "notify": channels,
        "warnings": warnings,
    });
    let mut lines = vec![
        ("endpoint", config.public_url().to_string()),
        ("store", config.store()?.to_string()),
        ("profile", profile.name.clone()),
        (
            "policy",
            format!(
                "{} packages, revision {}",
                packages.len(),
                policy.revision()
            ),
        ),
    ];
    if let Some(source) = bundle
        .source()
        .filter(|source| source.verification().is_some())
    {
        report["policy"]["bundle"] = source.to_string().into();
        report["policy"]["manifest_revision"] = json!(bundle.manifest_revision);
        lines.push(("bundle", source.to_string()));
    }
    if let Some((_, shadow)) = &shadow {
        report["shadow_policy"] = json!({ "revision": shadow.revision() });
        lines.push(("shadow", format!("revision {}", shadow.revision())));
    }
    lines.extend(
        bundle
            .payee_list_sizes()
            .iter()
            .map(|(list, size)| ("list", format!("{list}: {size}"))),
    );
    for (label, items) in [
        ("upstream", upstreams),
        ("team", teams),
        ("budget", budgets),
        ("callback", callbacks),
        ("notify", channels),
        ("warning", warnings),
    ] {
        lines.extend(items.into_iter().map(|item| (label, item)));
    }
    show(options, &report, |_| {
        format!("{}\nThe configuration is valid.", fields(lines))
    })
}

pub fn resolve(config: &Config) -> anyhow::Result<Settings> {
    Ok(config.resolve(&|name| std::env::var(name).ok())?)
}

/// Installs the signal handlers immediately, so that a signal during start-up also shuts down
/// gracefully.
pub fn stop_signal() -> anyhow::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
