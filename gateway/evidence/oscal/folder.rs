//! Saves a stopped run's evidence in its own folder under `data/runs`, with a file-system-safe
//! name.

use std::fs::{self, DirEntry, File};
use std::io;
use std::path::Path;

use parking_lot::Mutex;

use super::Pack;
use crate::base::digest::digest;
use crate::ledger::audit::stopped_runs::Stop;

/// Beyond this the oldest folder is removed. It can be rebuilt from the audit log.
const MAX_FOLDERS: usize = 500;
/// Names the agent and run that a folder belongs to.
const OWNER_FILE: &str = "run.txt";
/// The staging folder. Run ids never start with a dot.
const DRAFT: &str = ".draft";

/// Stops two runs from choosing the same name or sharing the staging folder.
static WRITE_LOCK: Mutex<()> = Mutex::new(());

/// Writes the folder atomically. An existing folder for the run is left unchanged.
pub(super) fn save(runs: &Path, stop: &Stop, pack: &Pack) -> io::Result<()> {
    let _guard = WRITE_LOCK.lock();
    fs::create_dir_all(runs)?;
    let entries: Vec<DirEntry> = fs::read_dir(runs)?.collect::<Result<_, _>>()?;
    let owner = format!("{}\n", stop.name());
    let mut free = None;
    for name in candidate_names(stop) {
        if fs::read_to_string(runs.join(&name).join(OWNER_FILE)).is_ok_and(|found| found == owner) {
            return Ok(());
        }
        // Compare case-insensitively, as some file systems do.
        let is_taken = entries
            .iter()
            .any(|entry| entry.file_name().eq_ignore_ascii_case(&name));
        free = free.or((!is_taken).then_some(name));
    }
    let name = free.ok_or_else(|| io::Error::other("something else has its folder's name"))?;

    let draft = runs.join(DRAFT);
    if draft.exists() {
        fs::remove_dir_all(&draft)?;
    }
    pack.write_to(&draft)?;
    fs::write(draft.join(OWNER_FILE), owner)?;
    pack.files
        .keys()
        .chain([&OWNER_FILE])
        .try_for_each(|file| File::open(draft.join(file))?.sync_all())?;
    remove_oldest(entries)?;
    fs::rename(draft, runs.join(name))?;
    File::open(runs)?.sync_all()
}

/// The run id, if it is a portable file name, and then a sanitised name with a digest. Run ids
/// never contain `~`, so the two forms cannot collide.
fn candidate_names(stop: &Stop) -> impl Iterator<Item = String> {
    let label = stop
        .run
        .as_ref()
        .map_or_else(|| stop.day.to_string(), |run| run.as_str().to_owned());
    let safe = label.replace(
        |c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c),
        "_",
    );
    let is_plain =
        stop.run.is_some() && safe == label && !label.starts_with('.') && !label.ends_with('.');
    let distinct = format!("{safe}~{}", &digest([stop.name()])[..16]);
    is_plain.then_some(label).into_iter().chain([distinct])
}

/// Removes only folders that have an `OWNER_FILE`.
fn remove_oldest(entries: Vec<DirEntry>) -> io::Result<()> {
    let folders = entries
        .into_iter()
        .filter(|entry| entry.file_name() != DRAFT)
        .map(|entry| entry.path());
    let written_at = |folder: &Path| {
        folder
            .join(OWNER_FILE)
            .metadata()
            .and_then(|metadata| metadata.modified())
            .ok()
    };
    let mut packs: Vec<_> = folders
        .filter_map(|folder| Some((written_at(&folder)?, folder)))
        .collect();
    packs.sort();
    packs
        .iter()
        .rev()
        .skip(MAX_FOLDERS - 1)
        .try_for_each(|(_, folder)| fs::remove_dir_all(folder))
}
