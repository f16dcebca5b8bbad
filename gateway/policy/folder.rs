//! The files of the operator's policy folder, and a cheap way to tell that they changed.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::source::SourceError;

/// Files in name order. Hidden ones are editors' and Kubernetes' own copies.
pub(super) fn visible_files(root: &Path) -> impl Iterator<Item = Result<PathBuf, SourceError>> {
    let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let walk = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
    walk.filter_entry(move |entry| entry.depth() == 0 || !is_hidden(entry.path())).filter_map(
        move |entry| match entry {
            Ok(entry) => (!entry.file_type().is_dir()).then(|| Ok(entry.into_path())),
            // An editor's lock is a hidden link to nowhere.
            Err(error) if error.depth() > 0 && error.path().is_some_and(is_hidden) => None,
            Err(error) => Some(Err(SourceError::new(root.display(), error))),
        },
    )
}

/// What the file system says of each file. It differs after any write, rename or change of a link.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    files: BTreeMap<PathBuf, (u64, u64, [i64; 4])>,
    unreadable: usize,
}

impl Stamp {
    pub fn of(folder: &Path) -> Self {
        let mut stamp = Self::default();
        for path in visible_files(folder) {
            match path.ok().and_then(|path| Some((path.metadata().ok()?, path))) {
                Some((it, path)) => {
                    let times = [it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()];
                    stamp.files.insert(path, (it.ino(), it.len(), times));
                }
                None => stamp.unreadable += 1,
            }
        }
        stamp
    }

    /// Whether a file is gone, or a sheet is shorter. Half a sheet still loads, unlike half of any other file.
    pub(super) fn lacks_part_of(&self, earlier: &Self) -> bool {
        earlier.files.iter().any(|(path, (_, length, _))| {
            let is_sheet = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv"));
            self.files.get(path).is_none_or(|(_, now, _)| is_sheet && now < length)
        })
    }
}
