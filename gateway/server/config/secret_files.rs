//! `${file:PATH}`: secrets that are kept in files, as Kubernetes, Docker and systemd provide them.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::Config;
use crate::base::source::Source;

/// Ample for a certificate chain, and under Linux's limit for one variable of a stdio upstream.
const MAX_BYTES: u64 = 64 * 1024;
const OTHERS_READ: u32 = 0o004;
const OTHERS_WRITE: u32 = 0o002;

impl Config {
    /// Every file that a `${file:…}` has named since this configuration was parsed, even if it could
    /// not be read. Links are not resolved, because Kubernetes rotates a secret by replacing one.
    pub fn secret_files(&self) -> Vec<PathBuf> {
        self.secret_files.lock().iter().cloned().collect()
    }

    /// Docker mounts every secret with mode 0444, so such a file is read, with a warning.
    pub fn secret_warnings(&self) -> Vec<String> {
        let is_readable = |path: &PathBuf| {
            let file = path.metadata();
            file.is_ok_and(|file| file.permissions().mode() & OTHERS_READ != 0)
        };
        let readable = self.secret_files().into_iter().filter(is_readable);
        readable
            .map(|path| format!("{}: {}", path.display(), open_to_all("read")))
            .chain(self.previous_secret_warnings())
            .collect()
    }

    /// `setting` is the key whose value names the file.
    pub(super) fn read_secret_file(&self, setting: &str, written: &str) -> Result<String, String> {
        if written.is_empty() {
            return Err("`${file:}` needs a path, as in ${file:/run/secrets/passkey}".to_owned());
        }
        let path = self.path(written);
        self.secret_files.lock().insert(path.clone());
        read(&path, setting == "store_key")
            .map_err(|cause| format!("the secret file {}: {cause}", path.display()))
    }
}

fn read(path: &Path, must_be_private: bool) -> Result<String, String> {
    let file = path.metadata().map_err(|error| error.to_string())?;
    let mode = file.permissions().mode();
    // Opening a pipe could block for ever, and a device may have no end.
    if !file.is_file() {
        return Err("it is not a regular file".to_owned());
    }
    if file.len() > MAX_BYTES {
        return Err(format!("it is over {} KiB", MAX_BYTES / 1024));
    }
    if mode & OTHERS_WRITE != 0 {
        return Err(open_to_all("change"));
    }
    if must_be_private && mode & OTHERS_READ != 0 {
        return Err(open_to_all("read"));
    }
    let text = Source::read(path).map_err(|error| error.message)?.text;
    // A file that is being rewritten is empty for a moment.
    if text.trim().is_empty() {
        return Err("it is empty".to_owned());
    }
    if text.contains('\0') {
        return Err("this is not UTF-8 text; save it as UTF-8".to_owned());
    }
    Ok(text.trim_end_matches('\n').to_owned())
}

fn open_to_all(verb: &str) -> String {
    format!("every user can {verb} it; run `chmod o=` on it, or mount it with mode 0440")
}
