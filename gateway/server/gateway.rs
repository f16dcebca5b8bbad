//! Starts the gateway from its configuration, and stops it without dropping a call.

use std::sync::Arc;

use anyhow::Context as _;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use url::Url;

use super::config::{Config, Settings};
use super::jobs::Housekeeper;
use super::{App, http, router};
use crate::base::clock::Clock;
use crate::base::tasks::Tasks;
use crate::identity::IdentityContext;
use crate::identity::access::{self, AgentCache};
use crate::identity::people::{Person, links};
use crate::identity::tokens::Verifier;
use crate::ledger::{KnownUpstream, Ledger, Stored};
use crate::model::audit::{Event, Kind};
use crate::model::caller::Identity;
use crate::model::freeze::Freeze;
use crate::model::team::AgentPattern;
use crate::model::{agent_name, scope};
use crate::pipeline::{Pipeline, PipelineContext, StateSeal};
use crate::policy::LivePolicy;
use crate::store::clock_check::ClockCheck;
use crate::store::disk::Disk;
use crate::store::keys::RELAY_KEY;
use crate::store::retention::Schedule;
use crate::store::tally::Tally;
use crate::store::{LedgerHandle, Store, rollback_detection};
use crate::upstream::catalog::Registry;
use crate::upstream::connection::UpstreamSettings;

pub struct Gateway {
    config: Config,
    app: Arc<App>,
    housekeeper: Arc<Housekeeper>,
    housekeeping: JoinHandle<()>,
    serving: JoinHandle<()>,
}

impl Gateway {
    /// Returns once the gateway is listening. Its upstreams may still be starting.
    pub async fn start(
        mut config: Config,
        settings: Settings,
        clock: Clock,
    ) -> anyhow::Result<Self> {
        let Settings {
            profile,
            payee_forms,
            policy,
            teams,
            budgets,
            upstreams,
            callbacks,
            statement_layouts,
            channels,
            x402_assets,
            providers,
            proxy,
            bundle,
        } = settings;
        let data_dir = config.data_dir();
        let tls = http::tls(&config)?;
        let store_location = config.store()?;
        // Check for a copied data folder first, because opening the store would migrate the copy.
        rollback_detection::check_folder(&data_dir)?;
        let store = store_location.open()?;
        let clock_check = Arc::new(ClockCheck::new(clock.clone()));
        rollback_detection::check(&store, &data_dir, clock.now()).await?;
        clock_check.refresh_from(&store).await?;
        let key_source = config.key_source()?;
        let store_key = Arc::new(key_source.open_for(&store).await?);
        let listen = config.file.listen;
        let listener = TcpListener::bind(listen)
            .await
            .with_context(|| format!("cannot listen on {listen}"))?;
        config.file.listen = listener.local_addr()?;
        if !listen.ip().is_loopback() && tls.is_none() {
            tracing::warn!(
                "listening on {listen} without TLS: tokens travel in clear unless a TLS proxy stands in front"
            );
        }
        let public_url = config.public_url();
        let embedded = config
            .has_embedded_issuer()
            .then(|| config.embedded_issuer())
            .transpose()?;

        let ledger = Arc::new(
            Ledger::new(budgets, profile.time_zone.clone())
                .with_teams(teams)
                .shared(store.is_shared())
                .holding_after_restore(config.file.hold_after_restore)
                .with_channels(
                    channels
                        .iter()
                        .map(|channel| channel.name.clone())
                        .collect(),
                ),
        );
        let mut started = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "profile": profile.name,
            "policy_revision": policy.revision(),
            "budgets": ledger.budgets().map(|budget| (&budget.name, budget.limit)).collect::<Vec<_>>(),
        });
        if !ledger.teams().groups.is_empty() {
            started["teams"] = ledger.teams().summary();
        }
        let started = Event::new(Kind::Started, clock.now()).with(started);
        open_ledger(
            &store,
            ledger.clone(),
            upstreams.iter().map(known_upstream).collect(),
            crate::upstream::attached::test_assets(&x402_assets),
            started,
            &clock,
        )
        .await?;
        let state_seal = StateSeal::new(&store_location.shared_key(&key_source, RELAY_KEY)?);
        let registry = Registry::start(
            upstreams,
            store.clone(),
            &store_key,
            ledger.clone(),
            clock.clone(),
        )
        .await?;
        let policy = LivePolicy::new(bundle, policy, clock.now());
        let tasks = Tasks::default();
        let ledger = Arc::new(LedgerHandle {
            disk: Disk::new(data_dir.clone(), config.file.disk, !store.is_shared()),
            rules: ledger,
            store,
            store_location,
            store_key,
            data_dir,
            clock,
            clock_check,
            tally: Tally::default(),
        });
        let identity = Arc::new(IdentityContext {
            ledger: ledger.clone(),
            verifier: Verifier::new(&public_url, embedded, &config.issuers(&proxy)),
            public_url,
            agent_cache: AgentCache::default(),
            providers,
            proof_rules: config.file.approval.clone(),
            proxy,
        });
        access::start(&identity).await?;
        let pipeline = Arc::new(PipelineContext {
            ledger: ledger.clone(),
            identity: identity.clone(),
            registry,
            policy,
            profile,
            payee_forms,
            x402_assets,
            state_seal,
            hold_expiry: config.file.hold_expiry,
            batch_pace: config.file.batch_rows_per_second,
            tasks: tasks.clone(),
        });
        let calls = Pipeline::new(pipeline.clone(), config.file.agent_limits);
        let app = Arc::new(App {
            ledger,
            identity,
            pipeline,
            calls,
            callbacks,
            statement_layouts,
            uploads: Arc::new(tokio::sync::Semaphore::new(1)),
            tasks,
        });

        let retention = Schedule::new(config.file.keep_personal_data);
        let housekeeper = Arc::new(Housekeeper::new(
            app.clone(),
            retention,
            channels,
            config.file.notify_pending_after,
        )?);
        // Sign a checkpoint before serving, so that the audit log always has one. If this fails,
        // the housekeeper's first round retries and logs the error.
        let _ = housekeeper.checkpoint().await;
        let keeper = housekeeper.clone();
        Ok(Self {
            serving: tokio::spawn(http::serve(
                listener,
                tls,
                router::stack(app.clone(), &config),
                app.tasks.stopping.clone(),
            )),
            housekeeping: tokio::spawn(async move { keeper.run_until_stopped().await }),
            housekeeper,
            app,
            config,
        })
    }

    /// The configuration, with `listen` set to the address that was bound.
    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn url(&self) -> Url {
        self.config.local_url()
    }

    /// A one-time link that signs its holder in to the console as `name`, with every scope and no
    /// password.
    pub(crate) async fn guest_link(&self, name: &str) -> Stored<Url> {
        let scopes = scope::PEOPLE
            .into_iter()
            .chain(scope::AGENT)
            .map(str::to_owned)
            .collect();
        let person = Person::new(Identity::new(name), scopes);
        let public_url = self.app.identity.public_url.clone();
        self.app
            .ledger
            .transact(move |_, tx, now| links::admit_guest(tx, &person, &public_url, now))
            .await
    }

    /// Waits until every upstream has been tried once.
    pub async fn ready(&self) {
        self.app.pipeline.registry.ready().await;
    }

    /// Runs one housekeeping round now: expires holds, reconciles sent calls and resumes queued
    /// ones.
    pub async fn sweep(&self) -> Stored<()> {
        self.housekeeper.sweep().await
    }

    /// Shuts down gracefully: stops accepting calls, waits for those in flight to be recorded, then
    /// stops the upstreams.
    pub async fn stop(self) -> anyhow::Result<()> {
        tracing::info!("shutting down; waiting for calls in flight");
        self.app.tasks.stopping.cancel();
        self.serving.await?;
        self.housekeeping.await?;
        self.app.tasks.wait().await;
        let checkpointed = self.housekeeper.checkpoint().await;
        self.app.pipeline.registry.stop().await;
        self.app.ledger.store.close().await;
        checkpointed.context("no final audit checkpoint was made")
    }
}

fn known_upstream(settings: &UpstreamSettings) -> KnownUpstream {
    KnownUpstream {
        name: settings.name.clone(),
        prefix: settings.prefix.clone(),
        is_simulated: settings.is_simulated(),
        endpoint: settings.endpoint_digest.clone(),
        is_retired: false,
        renamed_from: settings.renamed_from.clone(),
    }
}

async fn open_ledger(
    store: &Store,
    ledger: Arc<Ledger>,
    upstreams: Vec<KnownUpstream>,
    test_assets: Vec<String>,
    started: Event,
    clock: &Clock,
) -> anyhow::Result<()> {
    let now = clock.now();
    let work = store.transact(move |tx| {
        ledger.upgrade(tx, &upstreams, &test_assets, now)?;
        if let Err(reason) = ledger.open_upstreams(tx, &upstreams, now)? {
            return Ok(Err(reason));
        }
        tx.audit(&started)?;
        ledger.open_meters(tx, now)?;
        ledger.recover(tx, now)?;
        let seen = tx.agents()?;
        for budget in ledger.budgets() {
            let unseen = budget
                .measure
                .only_agent
                .iter()
                .filter_map(|agent| agent_name::warn_if_unseen(agent, &seen));
            for warning in unseen {
                tracing::warn!("budget {}: {warning}", budget.name);
            }
        }
        for (team, patterns) in &ledger.teams().agents.0 {
            let names = patterns.iter().filter_map(AgentPattern::exact_name);
            for warning in names.filter_map(|agent| agent_name::warn_if_unseen(agent, &seen)) {
                tracing::warn!("team {team}: {warning}");
            }
        }
        tx.freezes().map(Ok)
    });
    let freezes = match work.await? {
        Ok(freezes) => freezes,
        Err(reason) => {
            store.close().await;
            anyhow::bail!(reason.message);
        }
    };
    for Freeze { target, by, at } in freezes {
        tracing::warn!("{target} was frozen by {by} at {at}, and stays so until `lango unfreeze`");
    }
    Ok(())
}
