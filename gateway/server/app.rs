//! The parts of a running gateway under one configuration, as its HTTP handlers and background jobs
//! reach them. A reload builds another [`App`], and a request keeps the one that it started with.

use std::sync::{Arc, OnceLock};

use axum::extract::FromRef;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use super::config::{Config, Http402, Settings, StatementLayouts};
use super::jobs::notify::Channel;
use super::nodes::NodeIdentity;
use super::reload::ConfigStatus;
use crate::base::current::Current;
use crate::base::tasks::Tasks;
use crate::identity::IdentityContext;
use crate::ledger::{Ledger, Stored};
use crate::pipeline::{Pipeline, PipelineContext, StateSeal};
use crate::policy::{LivePolicy, Shadow};
use crate::store::LedgerHandle;
use crate::upstream::callback::Routes;
use crate::upstream::catalog::{Listings, Registry, RegistryChange};

pub struct App {
    pub ledger: Arc<LedgerHandle>,
    pub identity: Arc<IdentityContext>,
    pub pipeline: Arc<PipelineContext>,
    pub calls: Pipeline,
    pub callbacks: Routes,
    pub channels: Vec<Arc<Channel>>,
    pub statement_layouts: StatementLayouts,
    pub http_402: Http402,
    pub tls: Option<TlsAcceptor>,
    pub config: ConfigStatus,
    pub node: Arc<NodeIdentity>,
    /// See `api::upload`.
    pub uploads: Arc<Semaphore>,
    pub tasks: Tasks,
}

impl FromRef<Current<App>> for Arc<App> {
    fn from_ref(current: &Current<App>) -> Self {
        current.get()
    }
}

/// What is made once, at start, and is part of every [`App`].
pub(super) struct Persistent {
    pub identity: Arc<IdentityContext>,
    pub listings: Arc<Listings>,
    pub state_seal: StateSeal,
    pub node: Arc<NodeIdentity>,
    pub uploads: Arc<Semaphore>,
    pub tasks: Tasks,
}

impl App {
    /// Changes nothing, in the store or in `previous`, and starts nothing.
    pub(super) async fn build(
        persistent: &Persistent,
        previous: Option<&Self>,
        config: &Config,
        settings: Settings,
        rules: Arc<Ledger>,
        tls: Option<TlsAcceptor>,
    ) -> Stored<(Arc<Self>, RegistryChange)> {
        let Settings {
            fingerprint,
            profile,
            payee_forms,
            bundle,
            policy,
            shadow,
            upstreams,
            callbacks,
            statement_layouts,
            channels,
            x402_assets,
            // These are in `rules`.
            teams: _,
            budgets: _,
            // These are in the identity context.
            providers: _,
            proxy: _,
        } = settings;
        let ledger = Arc::new(LedgerHandle {
            rules,
            ..LedgerHandle::clone(&persistent.identity.ledger)
        });
        let (registry, change) = Registry::prepare(&persistent.listings, upstreams).await?;
        let previous_shadow = previous.and_then(|app| app.pipeline.policy.shadow());
        let shadow = shadow.map(|source| Shadow::new(source, previous_shadow));
        let pipeline = Arc::new(PipelineContext {
            ledger: ledger.clone(),
            identity: persistent.identity.clone(),
            registry,
            policy: LivePolicy::new(bundle, policy, shadow, ledger.clock.now()),
            profile,
            payee_forms,
            x402_assets,
            state_seal: persistent.state_seal.clone(),
            hold_expiry: config.file.hold_expiry,
            batch_pace: config.file.batch_rows_per_second,
            tasks: persistent.tasks.clone(),
            successor: OnceLock::new(),
        });
        let calls = match previous {
            Some(previous) => previous.calls.with_context(pipeline.clone()),
            None => Pipeline::new(pipeline.clone(), config.file.agent_limits),
        };
        let app = Self {
            config: ConfigStatus::new(fingerprint, &ledger),
            ledger,
            identity: persistent.identity.clone(),
            pipeline,
            calls,
            callbacks,
            channels,
            statement_layouts,
            http_402: config.file.http_402.clone(),
            tls,
            node: persistent.node.clone(),
            uploads: persistent.uploads.clone(),
            tasks: persistent.tasks.clone(),
        };
        Ok((Arc::new(app), change))
    }
}
