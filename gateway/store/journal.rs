//! Tells whether SQLite's write-ahead log continues the database file that lies beside it.
//!
//! SQLite does not check this. If a backup is copied over a store that crashed, SQLite applies the
//! old log's pages to the backup. The mixture can end in the newest audit record and still lack
//! payments.
//!
//! So every commit adds one to a stamp in the database's header, its `application_id`. The log
//! holds a copy of the header for each commit, and the file holds that of the last commit moved
//! into it. They belong together if the log has the file's stamp or the next. Both files are read
//! as SQLite's documentation of its format describes them, since opening them with SQLite would
//! already mix them.

use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rusqlite::Connection;

use super::sqlite::STORE_FILE;
use crate::base::secret;

const STAMP_PRAGMA: &str = "application_id";
/// In the first page of the database.
const STAMP_OFFSET: usize = 68;
const MAX_PAGE_BYTES: usize = 65_536;

/// For a transaction that has written something, before it commits.
pub(super) fn advance_stamp(connection: &Connection) -> rusqlite::Result<()> {
    let stamp: i32 = connection.pragma_query_value(None, STAMP_PRAGMA, |row| row.get(0))?;
    connection.pragma_update(None, STAMP_PRAGMA, stamp.wrapping_add(1))
}

/// Starts counting from a random stamp, so that two copies of one store never count alike.
pub(super) fn restart_stamps(connection: &Connection) -> rusqlite::Result<()> {
    // This ties the log to the file, in case the checkpoint does not happen.
    advance_stamp(connection)?;
    connection.pragma_update(None, STAMP_PRAGMA, i32::from_be_bytes(secret::random()))?;
    connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))
}

pub(super) fn log_path(data_dir: &Path) -> PathBuf {
    data_dir.join(format!("{STORE_FILE}-wal"))
}

/// This process must not have the store open: closing the file here would drop SQLite's locks on
/// it.
pub(super) fn is_foreign(data_dir: &Path) -> io::Result<bool> {
    let logged = committed_stamps(&log_path(data_dir))?;
    if logged.is_empty() {
        return Ok(false);
    }
    let mut header = [0; STAMP_OFFSET + 4];
    if !fill(&mut File::open(data_dir.join(STORE_FILE))?, &mut header)? {
        return Ok(true);
    }
    let filed = number_at(&header, STAMP_OFFSET);
    Ok(!logged.contains(&filed) && !logged.contains(&filed.wrapping_add(1)))
}

/// Renames the log, which is the only record of the last payments before the crash. Returns its new
/// path.
pub(super) fn set_aside(data_dir: &Path, now: Timestamp) -> io::Result<PathBuf> {
    let kept = data_dir.join(format!("replaced-{}.wal", now.as_second()));
    fs::rename(log_path(data_dir), &kept)?;
    File::open(data_dir)?.sync_all().map(|()| kept)
}

fn committed_stamps(log: &Path) -> io::Result<Vec<u32>> {
    let (mut stamps, mut header) = (Vec::new(), [0; 32]);
    if !log.try_exists()? {
        return Ok(stamps);
    }
    let mut log = BufReader::new(File::open(log)?);
    let page_bytes = if fill(&mut log, &mut header)? {
        number_at(&header, 8) as usize
    } else {
        0
    };
    if !(512..=MAX_PAGE_BYTES).contains(&page_bytes) {
        return Ok(stamps);
    }
    let (mut frame, mut uncommitted) = (vec![0; 24 + page_bytes], None);
    // A frame with other salts than the header's is left over from an earlier use of the file.
    while fill(&mut log, &mut frame)? && frame[8..16] == header[16..24] {
        let (page_number, ends_a_commit) = (number_at(&frame, 0), number_at(&frame, 4) != 0);
        if page_number == 1 {
            uncommitted = Some(number_at(&frame, 24 + STAMP_OFFSET));
        }
        if ends_a_commit {
            stamps.extend(uncommitted.take());
        }
    }
    Ok(stamps)
}

/// Returns false if the file ends first.
fn fill(file: &mut impl Read, buffer: &mut [u8]) -> io::Result<bool> {
    match file.read_exact(buffer) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(false),
        read => read.map(|()| true),
    }
}

fn number_at(bytes: &[u8], offset: usize) -> u32 {
    u32::from_be_bytes(bytes[offset..].first_chunk().copied().unwrap_or_default())
}
