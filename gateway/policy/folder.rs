//! Lists and classifies the files of the policy folder, and detects changes from their metadata.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::Bundle;
use super::data::list_named;
use crate::base::sheet::{Sheet, read_file};
use crate::base::source::{Source, SourceError};

/// The endings of copies that editors and tools leave, and of files that were set aside on purpose.
const COPY_ENDINGS: [&str; 7] = ["~", "#", ".bak", ".orig", ".swp", ".tmp", ".disabled"];

/// A file of a policy folder or of an OPA bundle.
pub(super) struct PolicyFile {
    /// For a bundle's file this is only a name: the bundle's own, followed by the file's within it.
    pub path: PathBuf,
    /// The folders between the root and the file.
    pub within: Vec<String>,
    /// `None` for a file on disk, which is read only if it is not ignored.
    content: Option<Vec<u8>>,
}

impl PolicyFile {
    pub fn in_folder(root: &Path, path: PathBuf) -> Self {
        let within = path
            .parent()
            .and_then(|parent| parent.strip_prefix(root).ok());
        let within = within.into_iter().flatten();
        Self {
            within: within
                .map(|part| part.to_string_lossy().into_owned())
                .collect(),
            path,
            content: None,
        }
    }

    pub fn in_archive(archive: &str, path: &str, content: Vec<u8>) -> Self {
        let mut within: Vec<String> = path.split('/').map(str::to_owned).collect();
        within.pop();
        Self {
            path: format!("{archive}/{path}").into(),
            within,
            content: Some(content),
        }
    }

    pub fn source(&self) -> Result<Source, SourceError> {
        match &self.content {
            Some(content) => Source::decode(self.path.display().to_string(), content),
            None => Source::read(&self.path),
        }
    }

    pub fn sheet(&self) -> Result<Sheet, SourceError> {
        let content = self.content.clone();
        let content = content.map_or_else(|| read_file(&self.path), Ok)?;
        Sheet::decode(self.path.display().to_string(), content)
    }
}

pub(super) enum FileKind {
    Rules,
    Json,
    Yaml,
    /// A payee list or a table, with its name in lower case.
    Sheet(String),
    /// Documentation, a schema, or a copy of another file.
    Ignored,
}

impl FileKind {
    /// Rejects a file of an unknown kind, because its author may believe that it is enforced.
    pub fn of(path: &Path) -> Result<Self, SourceError> {
        let name = lower_case_name(path);
        let refused = |cause: &str| Err(SourceError::new(path.display(), cause));
        if name.starts_with("~$") || COPY_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
            return Ok(Self::Ignored);
        }
        match name.rsplit_once('.').unwrap_or((&name, "")) {
            (_, "rego") => Ok(Self::Rules),
            (stem, "json") if stem.ends_with(".schema") => Ok(Self::Ignored),
            (_, "json") => Ok(Self::Json),
            (_, "yaml" | "yml") => Ok(Self::Yaml),
            (stem, "csv" | "tsv" | "xlsx" | "xls") => Ok(Self::Sheet(stem.to_owned())),
            ("readme" | "license", _) => Ok(Self::Ignored),
            (stem, "md") if !stem.contains("payee") && !stem.contains("block") => Ok(Self::Ignored),
            (stem, "txt")
                if [".rego", ".json", ".yaml", ".csv"]
                    .iter()
                    .any(|ending| stem.ends_with(ending)) =>
            {
                refused("remove `.txt` from the name, or this file is not loaded")
            }
            _ => refused(
                "policy data is read from .json and .yaml, rules from .rego, and payee lists and tables from .csv, .tsv or .xlsx; \
                 save this file as one of those, such as blocked_payees.csv, or move it out of the folder",
            ),
        }
    }
}

fn lower_case_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase()
}

/// Rejects rules and lists placed beside the configuration file, in `base`, where they would be
/// ignored.
pub fn refuse_misplaced(base: &Path, policy_folder: Option<&Path>) -> Result<(), SourceError> {
    let usual = base.join("policies");
    if policy_folder.is_none() && usual.is_dir() && visible_files(&usual).next().is_some() {
        let cause = "this folder is not read; add `policies = \"policies\"` at the top of the configuration, or remove it";
        return Err(SourceError::new(usual.display(), cause));
    }
    for entry in WalkDir::new(base)
        .min_depth(1)
        .max_depth(1)
        .sort_by_file_name()
        .into_iter()
        .flatten()
    {
        let name = lower_case_name(entry.path());
        let is_policy = name.ends_with(".rego")
            || matches!(&*name, "payees.json" | "payees.yaml")
            || list_named(&name).is_some();
        // The folder may hold a link to the file, or a copy of it.
        let is_in_folder =
            policy_folder.is_some_and(|folder| folder.join(entry.file_name()).exists());
        if is_policy && !is_in_folder && !name.starts_with('.') && entry.path().is_file() {
            let cause = "rules and lists are read only from the folder that `policies` names; move this file there";
            return Err(SourceError::new(entry.path().display(), cause));
        }
    }
    Ok(())
}

/// `opa build -b` silently leaves out every data file but `data.json` and `data.yaml`. So if the
/// folder `sources`, from which a bundle was presumably built, has a payee list that the bundle
/// lacks, the bundle is rejected.
pub(super) fn refuse_lists_left_out(sources: &Path, bundle: &Bundle) -> Result<(), SourceError> {
    let in_bundle = bundle.payee_list_sizes();
    for path in visible_files(sources).flatten() {
        let name = lower_case_name(&path);
        let is_left_out = match list_named(&name) {
            Some(list) => !in_bundle.contains_key(list),
            None => name.starts_with("payees.") && in_bundle.is_empty(),
        };
        if is_left_out && !matches!(FileKind::of(&path), Ok(FileKind::Ignored | FileKind::Rules)) {
            let cause = "this list is not in the bundle, since `opa build -b` takes data only from data.json and \
                         data.yaml; move its payees there, or remove this file";
            return Err(SourceError::new(path.display(), cause));
        }
    }
    Ok(())
}

/// Lists files in name order. Hidden entries are skipped: editors and Kubernetes keep copies there.
pub(super) fn visible_files(root: &Path) -> impl Iterator<Item = Result<PathBuf, SourceError>> {
    let is_hidden = |path: &Path| {
        path.file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    let walk = WalkDir::new(root)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter();
    walk.filter_entry(move |entry| entry.depth() == 0 || !is_hidden(entry.path()))
        .filter_map(move |entry| match entry {
            Ok(entry) => (!entry.file_type().is_dir()).then(|| Ok(entry.into_path())),
            // An editor's lock file is a hidden dangling symlink.
            Err(error) if error.depth() > 0 && error.path().is_some_and(is_hidden) => None,
            Err(error) => Some(Err(SourceError::new(root.display(), error))),
        })
}

/// The inode, length, mtime and ctime of each file. Any write, rename or symlink change alters the
/// snapshot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FolderSnapshot {
    files: BTreeMap<PathBuf, (u64, u64, [i64; 4])>,
    unreadable: usize,
}

impl FolderSnapshot {
    pub fn of(folder: &Path) -> Self {
        Self::of_paths(visible_files(folder).map(Result::ok))
    }

    /// For files that need not share a folder.
    pub fn of_files(files: &[PathBuf]) -> Self {
        Self::of_paths(files.iter().cloned().map(Some))
    }

    /// `None` stands for an entry that could not be listed.
    fn of_paths(paths: impl Iterator<Item = Option<PathBuf>>) -> Self {
        let mut snapshot = Self::default();
        for path in paths {
            match path.and_then(|path| Some((path.metadata().ok()?, path))) {
                Some((file, path)) => {
                    let times = [
                        file.mtime(),
                        file.mtime_nsec(),
                        file.ctime(),
                        file.ctime_nsec(),
                    ];
                    snapshot.files.insert(path, (file.ino(), file.len(), times));
                }
                None => snapshot.unreadable += 1,
            }
        }
        snapshot
    }

    /// Whether a file was deleted or truncated since `earlier`. A half-written sheet or module may
    /// still load.
    pub fn has_shrunk_since(&self, earlier: &Self) -> bool {
        earlier.files.iter().any(|(path, (_, length, _))| {
            self.files.get(path).is_none_or(|(_, now, _)| now < length)
        })
    }
}
