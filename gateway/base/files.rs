//! Creates the gateway's data folders and files, readable only by their owner.

use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use secrecy::SecretSlice;
use serde::Serialize;

use super::key_permissions;

pub fn make_private_dir(path: &Path) -> io::Result<()> {
    if path.try_exists()? {
        return Ok(());
    }
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)?;
    // So that a `git add` beside the configuration cannot publish the keys and the ledger.
    fs::write(path.join(".gitignore"), "*\n")
}

/// Replaces a file atomically: a reader sees either the old content or the new.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}

/// Like [`replace`], for JSON.
pub fn replace_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    replace_json_with(path, |_| value)
}

/// Like [`replace_json`], for content that depends on the new file's metadata.
pub fn replace_json_with<T: Serialize>(
    path: &Path,
    content: impl FnOnce(&Metadata) -> T,
) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    let value = content(&file.as_file().metadata()?);
    writeln!(file, "{}", serde_json::to_string(&value)?)?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}

pub fn read_secret(path: &Path) -> io::Result<SecretSlice<u8>> {
    key_permissions::check(path)?;
    fs::read(path).map(SecretSlice::from)
}

/// Creates a secret file atomically. If several processes race, the first file is kept.
pub fn write_secret_unless_present(folder: &Path, name: &str, secret: &[u8]) -> io::Result<()> {
    make_private_dir(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(secret)?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(folder.join(name)) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        // Sync the directory entry, so that data encrypted with the key cannot survive a crash that
        // loses the key.
        _ => fs::File::open(folder)?.sync_all(),
    }
}
