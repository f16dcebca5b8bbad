//! Notices changes of a policy's source, and loads them: debounces a folder or a file, and polls a
//! bundle's server.

use std::any::Any;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use http::HeaderValue;
use jiff::Timestamp;
use tokio::task::{JoinError, spawn_blocking};

use super::archive::{BundleServer, Download};
use super::folder::FolderSnapshot;
use super::lint::ToolReads;
use super::source::{Contents, Loaded};
use super::{Bundle, LocalSource, Policy, PolicySource, Rejection, Signatures};
use crate::base::clock::after;
use crate::base::source::SourceError;
use crate::model::payee::PayeeForms;
use crate::model::team::Teams;

/// A reload waits until no file has changed for this long, so that a multi-file edit loads as a
/// whole.
pub const DEBOUNCE: Duration = Duration::from_secs(1);
/// A deployment may delete files well before it writes them anew.
pub const DEBOUNCE_AFTER_DELETION: Duration = Duration::from_secs(5);
/// The cause of a rejection may pass by itself, as when a signature is not valid yet.
pub const RETRY_REJECTED_AFTER: Duration = Duration::from_secs(30);

/// The state of a policy's source between polls.
#[derive(Clone)]
pub struct Watch {
    changes: Changes,
    contents: Contents,
    tool_reads: ToolReads,
    /// The digest of the OPA bundle in force.
    archive_digest: Option<String>,
    built_from: Option<PathBuf>,
    /// When to load an OPA bundle again that was rejected.
    retry_at: Option<Timestamp>,
    /// The catalog that the rules were last checked against. Only its identity matters here.
    catalog: Weak<dyn Any + Send + Sync>,
}

#[derive(Clone)]
enum Changes {
    Local(Debouncer),
    Server(Poller),
}

#[derive(Clone)]
struct Debouncer {
    source: LocalSource,
    /// The snapshot from the last poll, and when that snapshot was first seen.
    seen: Option<(FolderSnapshot, Timestamp)>,
    /// The files when they were last loaded or rejected.
    tried: Option<FolderSnapshot>,
    in_force: FolderSnapshot,
}

#[derive(Clone)]
struct Poller {
    server: Arc<BundleServer>,
    due_at: Timestamp,
    etag: Option<HeaderValue>,
    /// The digest of the bundle that was last loaded or rejected. A server need not send an ETag.
    tried: Option<String>,
    /// Nothing is loaded yet, so the first poll takes the kept bundle.
    starts_from_kept: bool,
    /// To be loaded next.
    offered: Option<Download>,
    /// In force, and not yet on disk.
    unkept: Option<Download>,
    has_failed_to_keep: bool,
    outage: Option<Rejection>,
}

impl Watch {
    /// For a source from which nothing has been loaded.
    pub(super) fn new(source: PolicySource) -> Self {
        let changes = match source {
            PolicySource::Local(source) => Changes::Local(Debouncer {
                source,
                seen: None,
                tried: None,
                in_force: FolderSnapshot::default(),
            }),
            PolicySource::Server(server) => Changes::Server(Poller {
                server,
                due_at: Timestamp::MIN,
                etag: None,
                tried: None,
                starts_from_kept: true,
                offered: None,
                unkept: None,
                has_failed_to_keep: false,
                outage: None,
            }),
        };
        Self {
            changes,
            contents: Contents::default(),
            tool_reads: ToolReads::default(),
            archive_digest: None,
            built_from: None,
            retry_at: None,
            catalog: Weak::<()>::new(),
        }
    }

    /// For the source that `bundle` was loaded from, if it has one.
    pub(super) fn of(bundle: Bundle, now: Timestamp) -> Option<Self> {
        let mut watch = Self::new(bundle.source()?);
        watch.remember(&bundle);
        match (&mut watch.changes, bundle.loaded?) {
            (Changes::Local(files), Loaded::Local(_, snapshot)) => {
                files.seen = Some((snapshot.clone(), now));
                files.tried = Some(snapshot.clone());
                files.in_force = snapshot;
            }
            (Changes::Server(poller), Loaded::Downloaded(_, download)) => {
                poller.due_at = after(now, poller.server.poll_every);
                poller.etag.clone_from(&download.etag);
                poller.tried = Some(download.digest.clone());
                poller.unkept = Some(download);
                poller.starts_from_kept = false;
            }
            // The first poll is due at once, and reports what is wrong with the server.
            (Changes::Server(poller), Loaded::Kept(_, digest)) => {
                poller.tried = Some(digest);
                poller.starts_from_kept = false;
            }
            _ => {}
        }
        Some(watch)
    }

    fn remember(&mut self, bundle: &Bundle) {
        self.contents = Contents::of(bundle);
        self.tool_reads = bundle.tool_reads.clone();
        self.archive_digest.clone_from(&bundle.archive_digest);
        self.built_from.clone_from(&bundle.built_from);
    }

    pub fn archive_digest(&self) -> Option<&str> {
        self.archive_digest.as_deref()
    }

    /// A folder or a file as it was when it was last loaded or rejected.
    pub(super) fn tried_files(&self) -> Option<FolderSnapshot> {
        match &self.changes {
            Changes::Local(files) => files.tried.clone(),
            Changes::Server(_) => None,
        }
    }

    pub(super) fn source(&self) -> PolicySource {
        match &self.changes {
            Changes::Local(files) => PolicySource::Local(files.source.clone()),
            Changes::Server(poller) => PolicySource::Server(poller.server.clone()),
        }
    }

    /// Looks at the source, and says whether it has a change to [`load`](Self::load).
    pub async fn poll(&mut self, now: Timestamp) -> Result<bool, JoinError> {
        if self.retry_at.take_if(|at| *at <= now).is_some() {
            self.try_again();
        }
        match &mut self.changes {
            Changes::Local(files) => files.poll(now).await,
            Changes::Server(poller) => poller.poll(now).await,
        }
    }

    pub fn outage(&self) -> Option<&Rejection> {
        match &self.changes {
            Changes::Local(_) => None,
            Changes::Server(poller) => poller.outage.as_ref(),
        }
    }

    /// Whether the catalog was replaced since the previous call.
    pub fn catalog_changed(&mut self, catalog: Arc<dyn Any + Send + Sync>) -> bool {
        !std::mem::replace(&mut self.catalog, Arc::downgrade(&catalog))
            .ptr_eq(&Arc::downgrade(&catalog))
    }

    /// Lints the active rules against `tools`. `None` if the rules would now be rejected.
    pub fn recheck(&self, tools: &Signatures) -> Option<Vec<String>> {
        self.tool_reads.check(tools).ok()
    }

    pub fn try_again(&mut self) {
        match &mut self.changes {
            Changes::Local(files) => files.tried = None,
            Changes::Server(poller) => {
                (poller.tried, poller.etag, poller.due_at) = (None, None, Timestamp::MIN);
            }
        }
    }

    /// Makes the next poll look at the source, and not wait for its files to settle.
    pub fn skip_waiting(&mut self) {
        match &mut self.changes {
            Changes::Local(files) => files.seen = None,
            Changes::Server(poller) => poller.due_at = Timestamp::MIN,
        }
    }

    /// Refuses a bundle that must not replace the one in force without a restart.
    pub fn check_successor(&self, bundle: &Bundle) -> Result<(), SourceError> {
        let source = bundle.source().unwrap_or_else(|| self.source());
        self.contents.refuse_loss(bundle, &source)
    }

    /// Loads the change and records the attempt. `None` if the files changed again during the load.
    /// Blocks the thread.
    pub fn load(
        &mut self,
        payees: &PayeeForms,
        teams: &Teams,
        tools: &Signatures,
        now: Timestamp,
    ) -> Option<Result<(Bundle, Policy), SourceError>> {
        let in_force = self.archive_digest();
        let bundle = match &self.changes {
            Changes::Local(files) => files.source.load(payees, in_force),
            Changes::Server(poller) => {
                poller
                    .server
                    .load(poller.offered.as_ref()?, payees, in_force)
            }
        };
        let loaded = bundle.and_then(|mut bundle| {
            self.check_successor(&bundle)?;
            if let Some(folder) = &self.built_from {
                bundle = bundle.built_from(folder)?;
            }
            bundle.compiled_for(teams, tools)
        });
        match &mut self.changes {
            Changes::Local(files) => {
                let snapshot = FolderSnapshot::of(files.source.path());
                if files
                    .seen
                    .as_ref()
                    .is_none_or(|(seen, _)| *seen != snapshot)
                {
                    return None;
                }
                if loaded.is_ok() {
                    files.in_force = snapshot.clone();
                }
                files.tried = Some(snapshot);
            }
            Changes::Server(poller) => {
                let download = poller.offered.take()?;
                poller.tried = Some(download.digest.clone());
                if loaded.is_ok() {
                    poller.unkept = Some(download);
                }
            }
        }
        if let Ok((bundle, _)) = &loaded {
            self.remember(bundle);
        }
        let is_bundle = self.source().verification().is_some();
        self.retry_at = (is_bundle && loaded.is_err()).then(|| after(now, RETRY_REJECTED_AFTER));
        Some(loaded)
    }

    /// Writes a downloaded bundle to disk, if it is in force and not there yet. After a failure the
    /// next call tries again.
    pub async fn keep(&mut self) -> Result<(), JoinError> {
        let Changes::Server(poller) = &mut self.changes else {
            return Ok(());
        };
        let Some(download) = poller.unkept.clone() else {
            return Ok(());
        };
        let server = poller.server.clone();
        let kept = spawn_blocking(move || server.keep(&download)).await?;
        match &kept {
            Ok(()) => poller.unkept = None,
            Err(_) if poller.has_failed_to_keep => {}
            Err(error) => tracing::error!(
                "cannot write {}, so a start while the bundle's server is down would not find this bundle: {error}",
                poller.server.kept_at.display()
            ),
        }
        poller.has_failed_to_keep = kept.is_err();
        Ok(())
    }
}

impl Debouncer {
    /// Whether there is a change that was not tried yet and has outlasted the debounce delay.
    async fn poll(&mut self, now: Timestamp) -> Result<bool, JoinError> {
        let path = self.source.path().clone();
        let snapshot = spawn_blocking(move || FolderSnapshot::of(&path)).await?;
        let since = match self.seen.take() {
            Some((seen, since)) if seen == snapshot => since,
            Some(_) => now,
            // The first load does not wait, just as the one at a start does not.
            None => Timestamp::UNIX_EPOCH,
        };
        let debounce = if snapshot.has_shrunk_since(&self.in_force) {
            DEBOUNCE_AFTER_DELETION
        } else {
            DEBOUNCE
        };
        let is_due = self.tried.as_ref() != Some(&snapshot) && now >= after(since, debounce);
        self.seen = Some((snapshot, since));
        Ok(is_due)
    }
}

impl Poller {
    async fn poll(&mut self, now: Timestamp) -> Result<bool, JoinError> {
        if std::mem::take(&mut self.starts_from_kept) {
            let server = self.server.clone();
            self.offered = spawn_blocking(move || server.kept()).await?;
        }
        if self.offered.is_some() || now < self.due_at {
            return Ok(self.offered.is_some());
        }
        self.due_at = after(now, self.server.poll_every);
        match self.server.download(self.etag.as_ref()).await {
            Ok(download) => {
                self.outage = None;
                if let Some(download) = &download {
                    self.etag.clone_from(&download.etag);
                }
                self.offered = download.filter(|new| self.tried.as_ref() != Some(&new.digest));
            }
            Err(error) => {
                let at = self.outage.as_ref().map_or(now, |outage| outage.at);
                self.outage = Some(Rejection { at, error });
            }
        }
        Ok(self.offered.is_some())
    }
}
