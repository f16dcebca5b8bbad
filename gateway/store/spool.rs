//! Keeps counts of refusals in the data folder while the store is down, so that they outlast a
//! restart.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Store;
use crate::model::audit::{Event, Kind};

const SPOOL_FILE: &str = "unrecorded.jsonl";

/// For `turned_away` events, which have only a time and a detail.
pub fn keep(data_dir: &Path, counts: &[Event]) -> io::Result<()> {
    // The line break comes first, so that a line cut short by a crash does not spoil the next.
    let lines: String = counts
        .iter()
        .map(|event| format!("\n{}", json!([event.at(), event.detail()])))
        .collect();
    let mut file = OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(data_dir.join(SPOOL_FILE))?;
    file.write_all(lines.as_bytes())?;
    file.sync_all()
}

/// Moves what was kept into the log.
pub async fn record(data_dir: &Path, store: &Store) -> anyhow::Result<()> {
    let path = data_dir.join(SPOOL_FILE);
    if !path.exists() {
        return Ok(());
    }
    let text = fs::read_to_string(&path)?;
    let counts = text
        .lines()
        .filter_map(|line| serde_json::from_str::<(Timestamp, Value)>(line).ok());
    let events: Vec<Event> = counts
        .map(|(at, detail)| Event::new(Kind::TurnedAway, at).with(detail))
        .collect();
    store
        .transact(move |tx| events.iter().try_for_each(|event| tx.audit(event)))
        .await?;
    Ok(fs::remove_file(path)?)
}
