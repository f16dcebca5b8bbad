//! Downloads an OPA bundle, and keeps the last good one on disk.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io, thread};

use bytes::Bytes;
use http::header::{ETAG, IF_NONE_MATCH};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use url::Url;

use super::{Archive, MAX_PACKED_BYTES, Verification, too_large};
use crate::base::digest::digest;
use crate::base::files;
use crate::base::outbound::root_cause;
use crate::base::source::SourceError;
use crate::model::payee::PayeeForms;
use crate::policy::Bundle;

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct BundleServer {
    /// May hold a secret, so never log it.
    pub url: Url,
    /// The URL without its secrets.
    pub name: String,
    pub headers: HeaderMap,
    /// It must keep no idle connection, since it is used from more than one runtime.
    pub client: reqwest::Client,
    pub poll_every: Duration,
    pub verification: Verification,
    /// The file for the last good bundle. Its name is particular to the URL, and it is alone in its
    /// folder.
    pub kept_at: PathBuf,
}

/// A bundle's bytes, not yet verified.
#[derive(Clone)]
pub(in crate::policy) struct Download {
    packed: Bytes,
    pub digest: String,
    pub etag: Option<HeaderValue>,
}

impl Download {
    fn new(packed: Bytes, etag: Option<HeaderValue>) -> Self {
        Self {
            digest: digest([&packed]),
            packed,
            etag,
        }
    }
}

impl BundleServer {
    /// `None` if the server's bundle still has this `etag`.
    pub(in crate::policy) async fn download(
        &self,
        etag: Option<&HeaderValue>,
    ) -> Result<Option<Download>, SourceError> {
        let mut request = self.client.get(self.url.clone());
        request = request.headers(self.headers.clone()).timeout(TIMEOUT);
        if let Some(etag) = etag {
            request = request.header(IF_NONE_MATCH, etag);
        }
        let response = (request.send().await)
            .map_err(|error| self.failure(root_cause(&error.without_url())))?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::NOT_MODIFIED if etag.is_some() => return Ok(None),
            status if status.is_redirection() => {
                return Err(self.failure(format!(
                    "the server answered {status}, and redirects are not followed"
                )));
            }
            status => return Err(self.failure(format!("the server answered {status}"))),
        }
        let (parts, body) = http::Response::from(response).into_parts();
        match Limited::new(body, MAX_PACKED_BYTES).collect().await {
            Ok(body) => Ok(Some(Download::new(
                body.to_bytes(),
                parts.headers.get(ETAG).cloned(),
            ))),
            Err(error) if error.is::<LengthLimitError>() => Err(self.failure(too_large())),
            Err(error) => Err(self.failure(root_cause(&*error))),
        }
    }

    /// Blocks the thread, which may be one of a runtime's.
    pub(in crate::policy) fn download_blocking(&self) -> Result<Download, SourceError> {
        let download = || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .map_err(|error| self.failure(error))?;
            let downloaded = runtime.block_on(self.download(None));
            // A look-up of the host's name cannot be interrupted, and must not outlast the timeout.
            runtime.shutdown_background();
            downloaded?.ok_or_else(|| self.failure("the server sent no bundle"))
        };
        thread::scope(|scope| scope.spawn(download).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn failure(&self, cause: impl std::fmt::Display) -> SourceError {
        SourceError::new(&self.name, format!("the download failed: {cause}"))
    }

    pub(in crate::policy) fn load(
        &self,
        download: &Download,
        payees: &PayeeForms,
        trusted: Option<&str>,
    ) -> Result<Bundle, SourceError> {
        let archive = Archive::open(&self.name, &download.packed, &self.verification, trusted)?;
        Bundle::of_archive(&self.name, archive, payees)
    }

    /// The last good bundle. It is trusted no more than a download is: the keys may have changed.
    pub(in crate::policy) fn kept(&self) -> Option<Download> {
        let packed = fs::read(&self.kept_at).ok()?;
        Some(Download::new(packed.into(), None))
    }

    /// Also deletes what was kept for an earlier URL, since it may list payees.
    pub(in crate::policy) fn keep(&self, download: &Download) -> io::Result<()> {
        let folder = self.kept_at.parent().unwrap_or(&self.kept_at);
        files::make_private_dir(folder)?;
        files::replace(&self.kept_at, &download.packed)?;
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if path != self.kept_at && path.extension() == self.kept_at.extension() {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}
