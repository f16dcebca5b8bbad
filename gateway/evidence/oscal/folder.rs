//! Gives a stopped run's evidence a folder of its own under `data/runs`, whatever the run is called.

use std::fs::{self, DirEntry, File};
use std::io;
use std::path::Path;

use parking_lot::Mutex;

use super::Pack;
use crate::base::digest::digest;
use crate::ledger::audit::stopped_runs::Stop;

/// Past this the oldest is removed. The log keeps all that it was made from.
const MAX_FOLDERS: usize = 500;
/// Says whose run a folder is for.
const OWNER_FILE: &str = "run.txt";
/// No run id starts with a dot.
const DRAFT: &str = ".draft";

/// Two runs must not both find one name free.
static CHOOSING: Mutex<()> = Mutex::new(());

/// The folder appears whole or not at all. One that the run already has is left as it is.
pub(super) fn keep(runs: &Path, stop: &Stop, pack: &Pack) -> io::Result<()> {
    let _alone = CHOOSING.lock();
    fs::create_dir_all(runs)?;
    let entries: Vec<DirEntry> = fs::read_dir(runs)?.collect::<Result<_, _>>()?;
    let owner = format!("{}\n", stop.name());
    let mut free = None;
    for name in names(stop) {
        if fs::read_to_string(runs.join(&name).join(OWNER_FILE)).is_ok_and(|found| found == owner) {
            return Ok(());
        }
        // Some file systems, and any copy onto one, take `Job` and `job` for one name.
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
    make_room(entries)?;
    fs::rename(draft, runs.join(name))?;
    File::open(runs)?.sync_all()
}

/// The run id itself if it is safe as a name anywhere, and then one with a digest. No run id holds `~`.
fn names(stop: &Stop) -> impl Iterator<Item = String> {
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

/// Only folders that were written here are ever removed.
fn make_room(entries: Vec<DirEntry>) -> io::Result<()> {
    let folders = entries
        .into_iter()
        .filter(|entry| entry.file_name() != DRAFT)
        .map(|entry| entry.path());
    let written_at = |folder: &Path| {
        folder
            .join(OWNER_FILE)
            .metadata()
            .and_then(|it| it.modified())
            .ok()
    };
    let mut ours: Vec<_> = folders
        .filter_map(|folder| Some((written_at(&folder)?, folder)))
        .collect();
    ours.sort();
    ours.iter()
        .rev()
        .skip(MAX_FOLDERS - 1)
        .try_for_each(|(_, folder)| fs::remove_dir_all(folder))
}
