//! Reads an OPA bundle: a gzipped tar of rules and data, such as `opa build` makes.
//!
//! It is unpacked in memory, so no name in it ever becomes a path on disk.

mod download;
mod signature;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use flate2::read::MultiGzDecoder;
use serde::Deserialize;

pub use download::BundleServer;
pub(super) use download::Download;
pub use signature::{PublicKey, Verification};

use super::folder::PolicyFile;
use crate::base::digest::digest;
use crate::base::source::{Source, SourceError};
use crate::base::text::quoted;

const MAX_PACKED_BYTES: usize = 32 << 20;
/// Enough for lists of several million payees.
const MAX_UNPACKED_BYTES: usize = 128 << 20;
const MAX_FILES: usize = 10_000;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const MANIFEST: &str = ".manifest";

/// Contents by name. A name has no leading `/` or `./`.
type Files = BTreeMap<String, Vec<u8>>;

/// A bundle that has passed its [`Verification`].
pub(super) struct Archive {
    pub files: Vec<PolicyFile>,
    /// What `opa build --revision` was given.
    pub revision: Option<String>,
    /// Of its bytes.
    pub digest: String,
}

impl Archive {
    pub fn read(
        path: &Path,
        verification: &Verification,
        trusted: Option<&str>,
    ) -> Result<Self, SourceError> {
        let mut packed = Vec::new();
        File::open(path)
            .and_then(|file| {
                file.take(MAX_PACKED_BYTES as u64 + 1)
                    .read_to_end(&mut packed)
            })
            .map_err(|error| SourceError::new(path.display(), error))?;
        Self::open(&path.display().to_string(), &packed, verification, trusted)
    }

    /// `name` is what errors call the bundle. One whose digest is `trusted` is not verified again,
    /// so its signature may have expired.
    pub fn open(
        name: &str,
        packed: &[u8],
        verification: &Verification,
        trusted: Option<&str>,
    ) -> Result<Self, SourceError> {
        let digest = digest([packed]);
        let refused = |cause| SourceError::new(name, cause);
        let mut files = unpack(packed).map_err(refused)?;
        match trusted == Some(&digest) {
            true => signature::take_as_verified(&mut files).map_err(refused)?,
            false => verification.check(&mut files).map_err(refused)?,
        }
        check_kind(&files).map_err(refused)?;

        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Manifest {
            revision: String,
        }
        let manifest: Manifest = match files.get(MANIFEST) {
            Some(text) => Source::decode(format!("{name}/{MANIFEST}"), text)?.json()?,
            None => Manifest::default(),
        };
        let files = files
            .into_iter()
            .filter(|(path, _)| !is_hidden(path))
            .map(|(path, content)| PolicyFile::in_archive(name, &path, content));
        Ok(Self {
            files: files.collect(),
            digest,
            revision: Some(manifest.revision).filter(|revision| !revision.is_empty()),
        })
    }
}

fn too_large() -> String {
    format!("a bundle may be {} MB at most", MAX_PACKED_BYTES >> 20)
}

fn unpack(packed: &[u8]) -> Result<Files, String> {
    if !packed.starts_with(&GZIP_MAGIC) {
        return Err("this is not an OPA bundle, which is a .tar.gz from `opa build`".to_owned());
    }
    if packed.len() > MAX_PACKED_BYTES {
        return Err(too_large());
    }
    let damaged = |error: std::io::Error| format!("the bundle is damaged or cut short: {error}");
    // Reading to the end checks gzip's checksum. A tar that is cut between two files is valid.
    let mut tar = Vec::new();
    MultiGzDecoder::new(packed)
        .take(MAX_UNPACKED_BYTES as u64 + 1)
        .read_to_end(&mut tar)
        .map_err(damaged)?;
    if tar.len() > MAX_UNPACKED_BYTES {
        return Err(format!(
            "a bundle may unpack to {} MB at most",
            MAX_UNPACKED_BYTES >> 20
        ));
    }

    let mut files = Files::new();
    for entry in tar::Archive::new(&tar[..]).entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        let kind = entry.header().entry_type();
        if kind.is_dir() || kind.is_pax_global_extensions() {
            continue;
        }
        let path = normalized(&String::from_utf8_lossy(&entry.path_bytes()))?;
        if !kind.is_file() {
            return Err(format!(
                "{} is a link or a special file; a bundle holds only plain files",
                quoted(&path)
            ));
        }
        if files.contains_key(&path) {
            return Err(format!("{} is in the bundle twice", quoted(&path)));
        }
        if files.len() == MAX_FILES {
            return Err(format!("a bundle may hold {MAX_FILES} files at most"));
        }
        let mut content = Vec::new();
        entry.read_to_end(&mut content).map_err(damaged)?;
        if content.len() as u64 != entry.size() {
            return Err(format!("{} is cut short", quoted(&path)));
        }
        files.insert(path, content);
    }
    Ok(files)
}

/// OPA writes `/a.rego`, tar writes `./a.rego`, and a signature says `a.rego`.
fn normalized(path: &str) -> Result<String, String> {
    let parts: Vec<&str> = path
        .split('/')
        .filter(|part| !matches!(*part, "" | "."))
        .collect();
    if parts.is_empty() || parts.contains(&"..") {
        return Err(format!(
            "the name {} leads out of the bundle; build it from inside the policy folder, with `opa build -b .`",
            quoted(path)
        ));
    }
    Ok(parts.join("/"))
}

/// Refuses the kinds of bundle whose rules are not in their Rego files.
fn check_kind(files: &Files) -> Result<(), String> {
    let is_compiled = |path: &String| path.ends_with(".wasm") || path == "plan.json";
    if files.keys().any(is_compiled) {
        return Err(
            "this bundle is compiled, and Lango runs Rego; build it without `--target`".into(),
        );
    }
    if files.contains_key("patch.json") {
        return Err("this is a delta bundle; Lango takes only whole ones".into());
    }
    Ok(())
}

/// Unlike in a policy folder, a hidden folder is read, and so is hidden Rego, as OPA does:
/// `opa build .ci/policies` puts every rule under `.ci`. macOS's tar adds the `._` files.
fn is_hidden(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.starts_with("._") || (name.starts_with('.') && !name.ends_with(".rego"))
}
