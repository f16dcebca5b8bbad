//! A connection that outlives reloads of the configuration.
//!
//! Each configuration has an [`Upstream`] of its own, with its manifest, prefix and costs. While
//! the settings that reach the server stay the same, these all use one connection, with one process
//! and one circuit breaker. The connection closes when the last of them is dropped. A call holds
//! its upstream from its checks to its outcome, so that is after the last call has ended.

use std::collections::BTreeMap;
use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::agents::{self, AgentWatcher};
use super::{
    Authorization, CONNECTION_WAIT, Endpoint, HttpEndpoint, LATE_ANSWER_WAIT, Program, Upstream,
    UpstreamSettings, Watcher,
};
use crate::base::digest::digest;

#[derive(Clone)]
pub struct SharedConnection {
    /// The supervisor's own, which does not keep the connection open.
    supervised: Arc<Upstream>,
    /// From [`connection_digest`].
    digest: String,
    stop: CancellationToken,
    keeps_open: Arc<DropGuard>,
}

impl SharedConnection {
    /// Not connected until [`Self::start`]. `stop` closes it, whoever still uses it.
    pub fn new(
        settings: &UpstreamSettings,
        make: impl FnOnce(UpstreamSettings) -> Upstream,
        replaces: Option<&Self>,
        stop: &CancellationToken,
    ) -> Self {
        let (mut supervised, stop) = (make(settings.clone()), stop.child_token());
        if let Some(old) = replaces {
            // Clients' subscriptions to resources carry over.
            supervised.watched = old.supervised.watched.clone();
        }
        Self {
            supervised: Arc::new(supervised),
            digest: connection_digest(settings),
            keeps_open: Arc::new(stop.clone().drop_guard()),
            stop,
        }
    }

    /// Whether `settings` would make the same connection.
    pub fn suits(&self, settings: &UpstreamSettings) -> bool {
        self.digest == connection_digest(settings)
    }

    /// Whether this is the upstream that the connection's [`Watcher`] hears of.
    pub fn is_supervised_as(&self, upstream: &Arc<Upstream>) -> bool {
        Arc::ptr_eq(&self.supervised, upstream)
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.is_supervised_as(&other.supervised)
    }

    /// An upstream on this connection. The connection must suit `settings`.
    pub fn upstream(&self, settings: UpstreamSettings) -> Arc<Upstream> {
        self.share(&self.supervised, settings)
    }

    fn share(&self, supervised: &Upstream, mut settings: UpstreamSettings) -> Arc<Upstream> {
        // The digest covers the agents, so both lists have the same ones, in order.
        let agents = agents::take_settings(&mut settings)
            .into_iter()
            .zip(supervised.agents.values())
            .map(|((agent, own), connection)| (agent, self.share(connection, own)));
        Arc::new(Upstream {
            agents: agents.collect(),
            settings,
            _keeps_open: Some(self.keeps_open.clone()),
            ..supervised.clone()
        })
    }

    pub fn start(&self, watcher: &Arc<impl Watcher + 'static>, tasks: &TaskTracker) {
        let main = self.supervised.clone();
        tasks.spawn(main.supervise(watcher.clone(), self.stop.clone()));
        for own in self.supervised.agents.values().cloned() {
            let watcher = Arc::new(AgentWatcher(watcher.clone()));
            tasks.spawn(own.supervise(watcher, self.stop.clone()));
        }
    }

    /// For a connection that the configuration no longer has. It closes after its last call, and at
    /// the latest when no call can still be waiting for an answer.
    pub fn drain(self, tasks: &TaskTracker) {
        let settings = &self.supervised.settings;
        let longest_call = CONNECTION_WAIT + settings.timeout + LATE_ANSWER_WAIT;
        let (name, stop) = (settings.name.clone(), self.stop.clone());
        tasks.spawn(async move {
            let _ = tokio::time::timeout(longest_call, stop.cancelled()).await;
            stop.cancel();
            tracing::info!(
                upstream = name,
                "closing its connection from before a reload"
            );
        });
    }
}

/// A digest of every setting that a supervisor or its session reads, credentials included. Unlike
/// the endpoint's digest, it must stay in memory.
fn connection_digest(settings: &UpstreamSettings) -> String {
    let exposed = |secret: &SecretString| secret.expose_secret().to_owned();
    // `Debug` leaves secrets out, so each is added by itself.
    let mut parts = vec![
        format!("{:?}", (settings.timeout, settings.start_timeout)),
        format!("{:?}", settings.proxy.variables()),
        settings.redactor.digest(),
    ];
    match &settings.endpoint {
        Endpoint::Stdio(program @ Program { arguments, env, .. }) => {
            parts.push(format!("{program:?}"));
            parts.extend(arguments.iter().chain(env.values()).map(exposed));
        }
        Endpoint::Http(HttpEndpoint {
            url,
            is_local: _,
            headers,
            authorization,
        }) => {
            let headers: BTreeMap<_, _> = (headers.iter())
                .map(|(name, value)| (name.as_str(), value.as_bytes()))
                .collect();
            parts.extend([exposed(url), format!("{headers:?} {authorization:?}")]);
            parts.extend(match authorization {
                Authorization::Fixed => None,
                Authorization::ClientCredentials(oauth) => Some(exposed(&oauth.client_secret)),
                Authorization::Login(login) => login.client_secret.as_ref().map(exposed),
            });
        }
    }
    for (agent, own) in &settings.agents {
        parts.extend([agent.to_string(), connection_digest(own)]);
    }
    digest(parts)
}
