//! Reloads the configuration while the gateway serves: all of an edit, or none of it.
//!
//! `watch` says when to try. This file loads the edit as a start would, and reports a rejection.
//! `switch` puts a good edit in force, and explains why that is atomic.

mod status;
mod switch;
mod watch;

use std::sync::Arc;

use anyhow::Context;
use serde_json::json;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio_rustls::TlsAcceptor;

pub use status::{ConfigStatus, FileState, Rejection, revision};
use watch::Watch;

use super::app::Persistent;
use super::config::{Config, Fingerprint, Settings};
use super::jobs::policy_reload;
use super::{App, http};
use crate::base::current::Current;
use crate::base::source::SourceError;
use crate::model::audit::{Event, Kind};

pub struct Reloader {
    app: Current<App>,
    persistent: Persistent,
    /// Locked while a reload or a check runs. `None` if the configuration is not from a file.
    watch: Arc<Mutex<Option<Watch>>>,
}

/// An edit that has passed every check but those against the store.
struct Edit {
    config: Config,
    settings: Settings,
    tls: Option<TlsAcceptor>,
    /// The names of the settings that it changes.
    changed: Vec<String>,
}

impl Reloader {
    pub(super) fn new(app: Current<App>, persistent: Persistent, config: &Config) -> Self {
        let now = persistent.identity.ledger.clock.now();
        let watch = config.read_from().map(|path| Watch::new(path, now));
        if let Some(watch) = &watch {
            *app.get().config.tried_files.lock() = watch.tried_files();
        }
        Self {
            app,
            persistent,
            watch: Arc::new(Mutex::new(watch)),
        }
    }

    /// Checks the configuration's files in the background, and then the policy folder. The
    /// policy waits while an edit of the configuration does, so an edit of both is loaded as one.
    pub fn round(self: &Arc<Self>) {
        let Ok(mut watch) = self.watch.clone().try_lock_owned() else {
            return;
        };
        let reloader = self.clone();
        // Shutdown waits for it, since a reload must not be cancelled halfway.
        self.persistent.tasks.spawn(async move {
            if let Some(watch) = &mut *watch
                && let Err(error) = reloader.reload_if_due(watch).await
            {
                tracing::warn!("the configuration is not reloaded yet: {error}");
            }
            if !watch.as_ref().is_some_and(Watch::has_seen_an_untried_edit) {
                policy_reload::round(&reloader.app.get());
            }
        });
    }

    /// Reloads the configuration and the policy, without waiting for the files to settle.
    pub async fn reload_now(self: &Arc<Self>) {
        let reloader = self.clone();
        let reloading = self.persistent.tasks.spawn(async move {
            let Some(watch) = &mut *reloader.watch.lock().await else {
                return Ok(());
            };
            let now = reloader.app.get().ledger.clock.now();
            off_runtime(watch, move |watch| watch.observe(now)).await?;
            reloader.reload(watch).await?;
            let app = reloader.app.get();
            let reloading = policy_reload::reload_now(&app);
            (app.tasks.stopping.run_until_cancelled(reloading).await)
                .context("the gateway is stopping")??;
            let checking = app.clone();
            let is_changing = spawn_blocking(move || checking.pipeline.policy.has_untried_edit());
            anyhow::ensure!(
                !is_changing.await?,
                "the policy's files changed while they were read"
            );
            // Whoever asked hears an answer, even if it is the same as before.
            let policy = app.pipeline.policy.status();
            match (app.config.rejection(), policy.rejection.or(policy.outage)) {
                (None, None) => tracing::info!("the configuration on disk is in force"),
                (Some(rejection), _) => tracing::error!(
                    "the configuration on disk is not in force: {:?}",
                    rejection.to_string()
                ),
                (None, Some(fault)) => tracing::error!(
                    "the latest policy is not in force: {:?}",
                    fault.error.to_string()
                ),
            }
            anyhow::Ok(())
        });
        if let Err(error) = reloading.await.map_err(anyhow::Error::from).flatten() {
            tracing::warn!("the configuration is not reloaded yet: {error}");
        }
    }

    async fn reload_if_due(&self, watch: &mut Watch) -> anyhow::Result<()> {
        let ledger = &self.persistent.identity.ledger;
        let is_rejected = self.app.get().config.rejection().is_some();
        let now = ledger.clock.now();
        let is_due = off_runtime(watch, move |watch| watch.is_due(is_rejected, now)).await?;
        // A reload that cannot be audited cannot take effect.
        if is_due && !ledger.store.is_down() {
            self.reload(watch).await?;
        }
        Ok(())
    }

    /// After an error, the edit counts as untried, so the next round tries it again.
    async fn reload(&self, watch: &mut Watch) -> anyhow::Result<()> {
        let app = self.app.get();
        let policy_watch = app.pipeline.policy.pause().await;
        let in_force = app.config.fingerprint.clone();
        let bundle =
            (policy_watch.as_ref()).and_then(|watch| watch.archive_digest().map(str::to_owned));
        let loading = move |watch: &mut Watch| (load(watch, &in_force, bundle), watch.is_as_seen());
        let (loaded, is_as_seen) = off_runtime(watch, loading).await?;
        anyhow::ensure!(is_as_seen, "its files changed while they were read");
        let checked = loaded.and_then(|edit| {
            if let (Some(edit), Some(policy_watch)) = (&edit, &policy_watch) {
                policy_watch.check_successor(&edit.settings.bundle)?;
            }
            Ok(edit)
        });
        let outcome = match checked {
            Ok(Some(edit)) => self.switch(&app, edit).await?,
            Ok(None) => {
                note_undone_edit(&app);
                Ok(())
            }
            Err(rejection) => Err(rejection),
        };
        watch.note_attempt(outcome.is_ok(), app.ledger.clock.now());
        if let Err(rejection) = outcome {
            reject(&app, rejection);
        }
        *self.app.get().config.tried_files.lock() = watch.tried_files();
        // Dropping a long payee list takes milliseconds.
        spawn_blocking(move || drop(app));
        Ok(())
    }
}

async fn off_runtime<T: Send + 'static>(
    watch: &mut Watch,
    work: impl FnOnce(&mut Watch) -> T + Send + 'static,
) -> anyhow::Result<T> {
    let mut moved = watch.clone();
    let result;
    (result, *watch) = spawn_blocking(move || (work(&mut moved), moved)).await?;
    Ok(result)
}

/// `None` if every setting is as in force. Blocks the thread.
fn load(
    watch: &Watch,
    in_force: &Fingerprint,
    bundle_in_force: Option<String>,
) -> Result<Option<Edit>, Rejection> {
    let environment = |name: &str| std::env::var(name).ok();
    let mut config = Config::read(&watch.path)?;
    let changed = config.fingerprint(&environment)?.changes_from(in_force);
    if changed.is_empty() {
        return Ok(None);
    }
    config.bundle_in_force =
        bundle_in_force.filter(|_| !changed.iter().any(|name| name == "policies"));
    // Before the question of a restart, so that nobody is told to restart on a file that cannot start.
    let settings = config.resolve(&environment)?;
    let tls = http::tls(&config).map_err(|error| SourceError::new(watch.path.display(), error))?;
    let mut fixed = changed.clone();
    fixed.retain(|setting| Fingerprint::needs_restart(setting));
    if !fixed.is_empty() {
        return Err(Rejection::NeedsRestart(fixed));
    }
    Ok(Some(Edit {
        config,
        settings,
        tls,
        changed,
    }))
}

/// Logs and audits each rejection once.
fn reject(app: &App, rejection: Rejection) {
    let mut known = app.config.rejection.lock();
    if known.as_ref() == Some(&rejection) {
        return;
    }
    let revision = &app.config.revision;
    tracing::error!(
        "the edited configuration is rejected, so revision {revision} stays in force: {:?}",
        rejection.to_string()
    );
    let event = Event::new(Kind::ConfigRejected, app.ledger.clock.now());
    app.ledger.store.audit_later(match &rejection {
        // The error may quote a payee or a person, so it goes in the record's erasable part.
        Rejection::Invalid(error) => event
            .with(json!({ "config_revision": revision, "file": error.file, "line": error.line }))
            .with_personal(json!({ "cause": error.message })),
        Rejection::NeedsRestart(settings) => {
            event.with(json!({ "config_revision": revision, "needs_restart": settings }))
        }
    });
    *known = Some(rejection);
}

/// Ends a rejection, if there is one, since the files are again as in force.
fn note_undone_edit(app: &App) {
    let mut known = app.config.rejection.lock();
    if known.take().is_some() {
        let revision = &app.config.revision;
        tracing::info!("the configuration on disk is revision {revision} again");
        let detail =
            json!({ "config_revision": revision, "previous_revision": revision, "changed": [] });
        let event = Event::new(Kind::ConfigReloaded, app.ledger.clock.now());
        app.ledger.store.audit_later(event.with(detail));
    }
}
