//! Notices changes of the configuration's files, and debounces them. Every method blocks the thread.
//!
//! Files are polled by their metadata, through any symlink. That works on every file system, and
//! sees Kubernetes swap a volume's `..data` link.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use crate::base::clock::after;
use crate::policy::{DEBOUNCE, DEBOUNCE_AFTER_DELETION, FolderSnapshot, RETRY_REJECTED_AFTER};
use crate::server::config::Config;

#[derive(Clone, Default, PartialEq, Eq)]
struct Snapshot {
    files: FolderSnapshot,
    /// A reload reads the policy too, so that must not be half written either.
    policy: FolderSnapshot,
}

/// The configuration's files as they were when they were last loaded or rejected.
#[derive(Clone, Default)]
pub(super) struct TriedFiles {
    paths: Vec<PathBuf>,
    snapshot: FolderSnapshot,
}

impl TriedFiles {
    pub fn have_changed(&self) -> bool {
        FolderSnapshot::of_files(&self.paths) != self.snapshot
    }
}

#[derive(Clone)]
pub(super) struct Watch {
    pub path: PathBuf,
    /// `path`, and the files that it referred to when it was last seen.
    files: Vec<PathBuf>,
    policy_folder: Option<PathBuf>,
    /// The latest snapshot, and when it was first seen.
    seen: (Snapshot, Timestamp),
    /// The snapshot that was last loaded or rejected, and when. `None` at first, since a file may
    /// have changed while the gateway started.
    tried: Option<(Snapshot, Timestamp)>,
    in_force: Snapshot,
}

impl Watch {
    pub fn new(path: &Path, now: Timestamp) -> Self {
        let mut watch = Self {
            path: path.to_owned(),
            files: vec![path.to_owned()],
            policy_folder: None,
            seen: (Snapshot::default(), now),
            tried: None,
            in_force: Snapshot::default(),
        };
        watch.observe(now);
        watch.in_force = watch.seen.0.clone();
        watch
    }

    /// Whether there is a change that was not tried yet and has outlasted the debounce delay.
    pub fn is_due(&mut self, is_rejected: bool, now: Timestamp) -> bool {
        // The policy folder has a watch of its own, and matters here only if it may mend a rejection.
        if let Some((tried, _)) = &self.tried
            && !is_rejected
            && tried.files == FolderSnapshot::of_files(&self.files)
        {
            return false;
        }
        self.observe(now);
        let (seen, since) = &self.seen;
        // A file that is cut short may still load, without its last budgets.
        let has_shrunk = seen.files.has_shrunk_since(&self.in_force.files)
            || seen.policy.has_shrunk_since(&self.in_force.policy);
        let debounce = match has_shrunk {
            true => DEBOUNCE_AFTER_DELETION,
            false => DEBOUNCE,
        };
        // The cause of a rejection may lie in the store, such as an upstream that is not yet retired.
        let is_untried = (self.tried.as_ref())
            .is_none_or(|(tried, at)| tried != seen || now >= after(*at, RETRY_REJECTED_AFTER));
        is_untried && now >= after(*since, debounce)
    }

    pub fn observe(&mut self, now: Timestamp) {
        if self.is_as_seen() {
            return;
        }
        // A file that does not parse refers to nothing new.
        if let Ok(config) = Config::read(&self.path)
            && let Ok(mut files) = config.referred_files()
        {
            files.insert(self.path.clone());
            self.files = files.into_iter().collect();
            self.policy_folder = config.policy_folder();
        }
        self.seen = (self.snapshot(), now);
    }

    /// Whether nothing has changed since the files were last observed.
    pub fn is_as_seen(&self) -> bool {
        self.snapshot() == self.seen.0
    }

    pub fn note_attempt(&mut self, is_in_force: bool, now: Timestamp) {
        self.tried = Some((self.seen.0.clone(), now));
        if is_in_force {
            self.in_force = self.seen.0.clone();
        }
    }

    pub fn has_seen_an_untried_edit(&self) -> bool {
        let tried = (self.tried.as_ref()).map_or(&self.in_force, |(tried, _)| tried);
        tried.files != self.seen.0.files
    }

    /// For after an attempt, or a start.
    pub fn tried_files(&self) -> TriedFiles {
        TriedFiles {
            paths: self.files.clone(),
            snapshot: self.seen.0.files.clone(),
        }
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot {
            files: FolderSnapshot::of_files(&self.files),
            policy: (self.policy_folder.as_deref())
                .map(FolderSnapshot::of)
                .unwrap_or_default(),
        }
    }
}
