//! Starts the gateway from its configuration, and stops it without dropping a call.

use std::sync::Arc;

use anyhow::Context as _;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use url::Url;

use super::app::Persistent;
use super::config::{Config, Settings};
use super::jobs::Housekeeper;
use super::ledger_setup::LedgerSetup;
use super::nodes::{self, NodeIdentity};
use super::reload::{self, Reloader};
use super::{App, http, router};
use crate::base::clock::Clock;
use crate::base::current::Current;
use crate::base::tasks::Tasks;
use crate::identity::IdentityContext;
use crate::identity::access::{self, AgentCache};
use crate::identity::people::{Person, links};
use crate::identity::tokens::Verifier;
use crate::ledger::Stored;
use crate::model::audit::{Event, Kind};
use crate::model::caller::Identity;
use crate::model::freeze::Freeze;
use crate::model::scope;
use crate::pipeline::StateSeal;
use crate::store::clock_check::ClockCheck;
use crate::store::disk::Disk;
use crate::store::keys::RELAY_KEY;
use crate::store::retention::Schedule;
use crate::store::{LedgerHandle, Store, rollback_detection};
use crate::upstream::attached;
use crate::upstream::catalog::Listings;

pub struct Gateway {
    config: Config,
    app: Current<App>,
    listings: Arc<Listings>,
    reloader: Arc<Reloader>,
    housekeeper: Arc<Housekeeper>,
    housekeeping: JoinHandle<()>,
    serving: JoinHandle<()>,
}

impl Gateway {
    /// Returns once the gateway is listening. Its upstreams may still be starting.
    pub async fn start(
        mut config: Config,
        mut settings: Settings,
        clock: Clock,
    ) -> anyhow::Result<Self> {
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

        let mut setup = LedgerSetup::new(&config, &settings, store.is_shared());
        let revision = reload::revision(&settings.fingerprint.keyed(&store_key));
        setup.summary["config_revision"] = revision.into();
        let rules = setup.rules.clone();
        let test_assets = attached::test_assets(&settings.x402_assets);
        open_ledger(&store, setup, test_assets, &clock).await?;
        let state_seal = StateSeal::new(&store_location.shared_key(&key_source, RELAY_KEY)?);
        let node = NodeIdentity::new(config.file.listen, clock.now());
        let disk = Disk::new(data_dir.clone(), config.file.disk, !store.is_shared());
        let ledger = Arc::new(LedgerHandle {
            rules: rules.clone(),
            rules_in_force: Current::new(rules.clone()),
            store,
            store_location,
            store_key,
            data_dir,
            disk: Arc::new(disk),
            clock,
            clock_check,
            tally: Arc::default(),
        });
        let identity = Arc::new(IdentityContext {
            ledger: ledger.clone(),
            verifier: Verifier::new(&public_url, embedded, &config.issuers(&settings.proxy)),
            public_url,
            agent_cache: AgentCache::default(),
            providers: std::mem::take(&mut settings.providers),
            proof_rules: config.file.approval.clone(),
            proxy: settings.proxy.clone(),
        });
        access::start(&identity).await?;
        let (listings, tasks) = (Listings::new(&ledger), Tasks::default());
        let persistent = Persistent {
            identity,
            listings: listings.clone(),
            state_seal,
            node: Arc::new(node),
            uploads: Arc::new(Semaphore::new(1)),
            tasks: tasks.clone(),
        };
        let (app, upstreams) = App::build(&persistent, None, &config, settings, rules, tls).await?;
        upstreams.apply();
        tokio::spawn(app.pipeline.registry.clone().watch_start_up());
        let app = Current::new(app);

        let reloader = Arc::new(Reloader::new(app.clone(), persistent, &config));
        let housekeeper = Arc::new(Housekeeper::new(
            app.clone(),
            reloader.clone(),
            Schedule::new(config.file.keep_personal_data),
            config.file.notify_pending_after,
        )?);
        // Sign a checkpoint before serving, so that the audit log always has one. If this fails,
        // the housekeeper's first round retries and logs the error.
        let _ = housekeeper.checkpoint().await;
        let (keeper, serving_app) = (housekeeper.clone(), app.clone());
        Ok(Self {
            serving: tokio::spawn(http::serve(
                listener,
                move || serving_app.get().tls.clone(),
                router::stack(app.clone(), &config),
                tasks.stopping,
            )),
            housekeeping: tokio::spawn(async move { keeper.run_until_stopped().await }),
            housekeeper,
            reloader,
            listings,
            app,
            config,
        })
    }

    /// The configuration at start, with `listen` set to the address that was bound.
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
        let app = self.app.get();
        let public_url = app.identity.public_url.clone();
        app.ledger
            .transact(move |_, tx, now| links::admit_guest(tx, &person, &public_url, now))
            .await
    }

    /// Waits until every upstream has been tried once.
    pub async fn ready(&self) {
        self.app.get().pipeline.registry.ready().await;
    }

    /// Runs one housekeeping round now: expires holds, reconciles sent calls and resumes queued
    /// ones.
    pub async fn sweep(&self) -> Stored<()> {
        self.housekeeper.sweep().await
    }

    /// Reads the configuration again now. Returns once it is in force, or has been rejected.
    pub async fn reload(&self) {
        self.reloader.reload_now().await;
    }

    /// Shuts down gracefully: stops accepting calls, waits for those in flight to be recorded, then
    /// stops the upstreams.
    pub async fn stop(self) -> anyhow::Result<()> {
        tracing::info!("shutting down; waiting for calls in flight");
        let (tasks, ledger) = {
            let app = self.app.get();
            (app.tasks.clone(), app.ledger.clone())
        };
        tasks.stopping.cancel();
        self.serving.await?;
        self.housekeeping.await?;
        tasks.wait().await;
        super::jobs::shadow::finish(&self.app.get()).await;
        nodes::leave(&self.app.get()).await;
        let checkpointed = self.housekeeper.checkpoint().await;
        self.listings.stop().await;
        ledger.store.close().await;
        checkpointed.context("no final audit checkpoint was made")
    }
}

/// What only a start does: no call of this node can be in flight yet.
async fn open_ledger(
    store: &Store,
    setup: LedgerSetup,
    test_assets: Vec<String>,
    clock: &Clock,
) -> anyhow::Result<()> {
    let now = clock.now();
    let started = Event::new(Kind::Started, now).with(setup.summary.clone());
    let work = store.transact(move |tx| {
        (setup.rules).upgrade(tx, &setup.upstreams, &test_assets, now)?;
        if let Err(reason) = setup.open(tx, &started, now)? {
            return Ok(Err(reason));
        }
        setup.rules.recover(tx, now)?;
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
