//! The gateway's own folders and files, which only their owner can read.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use serde::Serialize;

pub fn make_private_dir(path: &Path) -> io::Result<()> {
    if path.try_exists()? {
        return Ok(());
    }
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    // So that a `git add` beside the configuration cannot publish the keys and the ledger.
    fs::write(path.join(".gitignore"), "*\n")
}

/// A reader sees the old content or the new, whole.
pub fn replace_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    writeln!(file, "{}", serde_json::to_string(value)?)?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}
