//! The policies, profiles, manifests, callback formats, statement layouts and trajectories that are
//! built into the binary.

use std::path::Path;

use include_dir::{Dir, File, include_dir};

use super::source::{Source, SourceError, did_you_mean};

pub static POLICIES: EmbeddedFolder = EmbeddedFolder {
    folder: "policies",
    files: include_dir!("$CARGO_MANIFEST_DIR/policies"),
};
pub static PROFILES: EmbeddedFolder = EmbeddedFolder {
    folder: "profiles",
    files: include_dir!("$CARGO_MANIFEST_DIR/profiles"),
};
pub static MANIFESTS: EmbeddedFolder = EmbeddedFolder {
    folder: "upstreams",
    files: include_dir!("$CARGO_MANIFEST_DIR/upstreams"),
};

pub static CALLBACKS: EmbeddedFolder = EmbeddedFolder {
    folder: "upstreams/callbacks",
    files: include_dir!("$CARGO_MANIFEST_DIR/upstreams/callbacks"),
};
pub static STATEMENT_LAYOUTS: EmbeddedFolder = EmbeddedFolder {
    folder: "upstreams/statements",
    files: include_dir!("$CARGO_MANIFEST_DIR/upstreams/statements"),
};
pub static TRAJECTORIES: EmbeddedFolder = EmbeddedFolder {
    folder: "tests/golden",
    files: include_dir!("$CARGO_MANIFEST_DIR/tests/golden"),
};
pub const INPUT_SCHEMA: &str = include_str!("../../policies/input.schema.json");
pub const X402_ASSETS: &str = include_str!("../../upstreams/x402/assets.toml");

pub struct EmbeddedFolder {
    folder: &'static str,
    files: Dir<'static>,
}

impl EmbeddedFolder {
    /// The files of the folder itself, each by its name without the extension.
    pub fn all(&self) -> impl Iterator<Item = (&str, Source)> {
        self.named(self.files.files().collect())
    }

    /// The files of the folder and of all below it.
    pub fn tree(&self) -> impl Iterator<Item = (&str, Source)> {
        let mut folders = vec![&self.files];
        let mut files = Vec::new();
        while let Some(folder) = folders.pop() {
            folders.extend(folder.dirs());
            files.extend(folder.files());
        }
        self.named(files)
    }

    fn named<'a>(
        &'a self,
        mut files: Vec<&'a File<'a>>,
    ) -> impl Iterator<Item = (&'a str, Source)> {
        files.sort_by_key(|file| file.path());
        files.into_iter().filter_map(|file| {
            let name = format!("(shipped) {}/{}", self.folder, file.path().display());
            Some((
                file.path().file_stem()?.to_str()?,
                Source::new(name, file.contents_utf8()?),
            ))
        })
    }

    /// Loads a shipped file by name, or a file by its path from `base`. A reference with a dot or a
    /// slash is a path.
    pub fn name_or_path(&self, reference: &str, base: &Path) -> Result<Source, SourceError> {
        if reference.contains(['.', '/', '\\']) {
            return Source::read(&crate::base::source::path_from(base, reference));
        }
        self.all()
            .find(|(name, _)| name.eq_ignore_ascii_case(reference))
            .map(|(_, source)| source)
            .ok_or_else(|| {
                let names: Vec<&str> = self.all().map(|(name, _)| name).collect();
                let suggestion = did_you_mean(reference, names.iter().copied());
                SourceError::new(
                    reference,
                    format!(
                        "not a path, nor one of the shipped {}{suggestion}",
                        names.join(", ")
                    ),
                )
            })
    }
}
