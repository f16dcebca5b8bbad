//! Where the operator's rules and data come from, and how they are first loaded.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::Bundle;
use super::archive::{Archive, BundleServer, Download, Verification};
use super::data::{ALLOWED, BLOCKED};
use super::folder::FolderSnapshot;
use crate::base::source::SourceError;
use crate::model::payee::PayeeForms;

#[derive(Clone)]
pub enum PolicySource {
    Local(LocalSource),
    Server(Arc<BundleServer>),
}

#[derive(Clone)]
pub enum LocalSource {
    Folder(PathBuf),
    /// An OPA bundle.
    File(PathBuf, Verification),
}

/// A source, and the state of it that a bundle was loaded from.
#[derive(Clone)]
pub(super) enum Loaded {
    /// With the files' metadata from just before they were read.
    Local(LocalSource, FolderSnapshot),
    Downloaded(Arc<BundleServer>, Download),
    /// With the digest of the copy.
    Kept(Arc<BundleServer>, String),
}

/// Why the last good bundle was loaded, and not the server's.
#[derive(Clone, Debug)]
pub enum Fallback {
    Unreachable(SourceError),
    Rejected(SourceError),
}

impl Fallback {
    pub fn cause(&self) -> &SourceError {
        let (Self::Unreachable(cause) | Self::Rejected(cause)) = self;
        cause
    }
}

impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "using the last good bundle: {}", self.cause())
    }
}

impl PolicySource {
    /// Loads the policy, and hands it to `accept` for the checks that remain. If a server has no
    /// bundle that passes, the last good one is tried. Blocks the thread.
    ///
    /// `in_force` is the digest of the OPA bundle that a running gateway has from this source. That
    /// one does not expire, and no older one may stand in for it.
    pub fn load<T>(
        &self,
        payees: &PayeeForms,
        in_force: Option<&str>,
        accept: impl Fn(Bundle) -> Result<T, SourceError>,
    ) -> Result<T, SourceError> {
        let server = match self {
            Self::Local(local) => return accept(local.load(payees, in_force)?),
            Self::Server(server) => server,
        };
        let kept =
            (server.kept()).filter(|kept| in_force.is_none_or(|digest| digest == kept.digest));
        let accept_download = |download: Download| {
            let mut bundle = server.load(&download, payees, in_force)?;
            // A restart may be nobody's decision, so it must not let in what a reload refused.
            // The earlier bundle can only cause a refusal here, so its signature need not be valid still.
            let earlier = kept.as_ref().filter(|kept| kept.digest != download.digest);
            if let Some(Ok(earlier)) =
                earlier.map(|kept| server.load(kept, payees, Some(&kept.digest)))
            {
                Contents::of(&earlier).refuse_loss(&bundle, self)?;
            }
            bundle.loaded = Some(Loaded::Downloaded(server.clone(), download));
            accept(bundle)
        };
        let fallback = match server.download_blocking().map(accept_download) {
            Ok(Ok(accepted)) => return Ok(accepted),
            Ok(Err(error)) => Fallback::Rejected(error),
            Err(error) => Fallback::Unreachable(error),
        };
        let mut error = fallback.cause().clone();
        let Some(kept) = kept else {
            return Err(error);
        };
        let accepted = server.load(&kept, payees, in_force).and_then(|mut bundle| {
            bundle.loaded = Some(Loaded::Kept(server.clone(), kept.digest));
            bundle.fallback = Some(fallback);
            accept(bundle)
        });
        accepted.map_err(|also| {
            if also != error {
                error.message += &format!("; the last good bundle no longer loads: {also}");
            }
            error
        })
    }

    fn name(&self) -> String {
        match self {
            Self::Local(local) => local.path().display().to_string(),
            Self::Server(server) => server.name.clone(),
        }
    }

    /// `None` for a folder.
    pub fn verification(&self) -> Option<&Verification> {
        match self {
            Self::Local(LocalSource::Folder(_)) => None,
            Self::Local(LocalSource::File(_, verification)) => Some(verification),
            Self::Server(server) => Some(&server.verification),
        }
    }
}

impl fmt::Display for PolicySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())?;
        f.write_str(match self.verification() {
            Some(Verification::Signed { .. }) => ", signature checked",
            Some(Verification::Unsigned | Verification::Skipped) => ", no signature checked",
            None => "",
        })
    }
}

impl LocalSource {
    pub fn path(&self) -> &PathBuf {
        let (Self::Folder(path) | Self::File(path, _)) = self;
        path
    }

    pub(super) fn load(
        &self,
        payees: &PayeeForms,
        in_force: Option<&str>,
    ) -> Result<Bundle, SourceError> {
        let snapshot = FolderSnapshot::of(self.path());
        let mut bundle = match self {
            // A folder that a file has replaced would be read as a folder of that one file.
            Self::Folder(path) if !path.is_dir() => {
                return Err(SourceError::new(path.display(), "there is no such folder"));
            }
            Self::Folder(path) => Bundle::load(Some(path), payees)?,
            Self::File(path, verification) => {
                let archive = Archive::read(path, verification, in_force)?;
                Bundle::of_archive(&path.display().to_string(), archive, payees)?
            }
        };
        bundle.loaded = Some(Loaded::Local(self.clone(), snapshot));
        Ok(bundle)
    }
}

impl Loaded {
    pub fn source(&self) -> PolicySource {
        match self {
            Self::Local(local, _) => PolicySource::Local(local.clone()),
            Self::Downloaded(server, _) | Self::Kept(server, _) => {
                PolicySource::Server(server.clone())
            }
        }
    }
}

/// What a policy holds, as far as its successor is checked against that.
#[derive(Clone, Default)]
pub(super) struct Contents {
    has_custom: bool,
    payee_lists: BTreeMap<&'static str, usize>,
}

impl Contents {
    pub fn of(bundle: &Bundle) -> Self {
        Self {
            has_custom: bundle.has_custom(),
            payee_lists: bundle.payee_list_sizes(),
        }
    }

    /// Refuses a loss of rules or lists that more likely comes from a failed deployment than from a
    /// deliberate edit.
    pub fn refuse_loss(&self, next: &Bundle, source: &PolicySource) -> Result<(), SourceError> {
        let restart = match source {
            PolicySource::Local(_) => "restart".to_owned(),
            PolicySource::Server(server) => {
                format!("delete {} and restart", server.kept_at.display())
            }
        };
        let lists = next.payee_list_sizes();
        let cause = if self.has_custom && !next.has_custom() {
            format!(
                "all of your rules and lists are gone; to run on the shipped rules alone, {restart}"
            )
        } else if self.payee_lists.contains_key(ALLOWED) && !lists.contains_key(ALLOWED) {
            format!(
                "allowed_payees is gone, so anyone could be paid; put it back, or {restart} to run without it"
            )
        } else if self.payee_lists.get(BLOCKED).is_some_and(|size| *size > 0)
            && !lists.contains_key(BLOCKED)
        {
            "blocked_payees is gone; put it back, or write an empty list to block nobody".to_owned()
        } else {
            return Ok(());
        };
        Err(SourceError::new(source.name(), cause))
    }
}
