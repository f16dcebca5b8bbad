//! Keeps the disk from filling: bounds what reads add to the log, warns early, and saves the last
//! space for people.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::PathBuf;

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate, statvfs};
use serde::Deserialize;

use super::AuditSlot;
use super::tally::Tally;
use crate::model::audit::Event;
use crate::model::caller::Identity;
use crate::model::reason::{Code, Reason};

const MB: u64 = 1 << 20;
/// By default, or a sixty-fourth of a disk so small that this would be much of it.
const KEEP_FREE_BYTES: u64 = 64 * MB;
/// The warning comes while this many times as much is still free.
const WARNING_FACTOR: u64 = 16;
/// An empty file that is deleted when another program has filled the disk, to make space for a
/// freeze.
const RESERVE_FILE: &str = "reserve";
const RESERVE_BYTES: u64 = 4 * MB;

/// `[disk]` in the configuration.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct DiskLimits {
    keep_free_mb: Option<u32>,
    /// For each agent, on each node.
    reads_mb_per_day: u32,
}

impl Default for DiskLimits {
    fn default() -> Self {
        Self {
            keep_free_mb: None,
            reads_mb_per_day: 256,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Space {
    #[default]
    Ample,
    Filling,
    Full,
}

#[derive(Default)]
struct ReadsToday {
    /// In days since 1970.
    day: i64,
    bytes: HashMap<Option<Identity>, u64>,
}

pub struct Disk {
    data_dir: PathBuf,
    limits: DiskLimits,
    /// On PostgreSQL the ledger is on another disk, so this one stops no call.
    holds_ledger: bool,
    /// With the bytes that are free.
    measured: Mutex<(Space, u64)>,
    reads: Mutex<ReadsToday>,
}

impl Disk {
    pub fn new(data_dir: PathBuf, limits: DiskLimits, holds_ledger: bool) -> Self {
        let disk = Self {
            data_dir,
            limits,
            holds_ledger,
            measured: Mutex::default(),
            reads: Mutex::default(),
        };
        disk.measure();
        disk
    }

    pub fn space(&self) -> Space {
        self.measured.lock().0
    }

    pub fn free_bytes(&self) -> u64 {
        self.measured.lock().1
    }

    /// Looks at the disk again, and makes or gives up the reserve.
    pub fn measure(&self) {
        let Ok(disk) = statvfs(&self.data_dir) else {
            return;
        };
        let [total, free] =
            [disk.f_blocks, disk.f_bavail].map(|blocks| blocks.saturating_mul(disk.f_frsize));
        let keep_free = self
            .limits
            .keep_free_mb
            .map_or(KEEP_FREE_BYTES.min(total / 64), |mb| u64::from(mb) * MB);
        let space = match free {
            // Agents must not get the reserve when it is given up.
            free if free < keep_free.max(2 * RESERVE_BYTES) => Space::Full,
            free if free < keep_free * WARNING_FACTOR => Space::Filling,
            _ => Space::Ample,
        };
        *self.measured.lock() = (space, free);

        // Both are tried again at the next look, and a file system that cannot reserve space goes
        // without.
        let reserve = self.data_dir.join(RESERVE_FILE);
        if space == Space::Full && free < RESERVE_BYTES / 4 {
            let _ = fs::remove_file(reserve);
        } else if self.holds_ledger && free > keep_free + 3 * RESERVE_BYTES && !reserve.exists() {
            let _ = File::create(reserve)
                .map(|file| fallocate(file, FallocateFlags::empty(), 0, RESERVE_BYTES));
        }
    }

    /// What an operator should be told.
    pub fn warning(&self) -> Option<String> {
        let (space, free) = *self.measured.lock();
        let consequence = match space {
            Space::Ample => return None,
            Space::Full if self.holds_ledger => "Agents' calls are refused",
            Space::Full | Space::Filling => "It is filling up",
        };
        let (folder, free_mb) = (self.data_dir.display(), free / MB);
        Some(format!(
            "The disk of {folder} has {free_mb} MB free. {consequence}: make space, or lower `keep_free_mb` under [disk]."
        ))
    }

    /// Agents may not use the last of the space. It is for outcomes that are on their way, and for
    /// people.
    pub fn check(&self) -> Result<(), Reason> {
        if self.holds_ledger && self.space() == Space::Full {
            let message = "The gateway's disk is nearly full. Repeat the identical call once an operator has made space.";
            return Err(Code::LedgerUnavailable.because(message));
        }
        Ok(())
    }

    /// Records a read, or only counts it once its agent's reads have filled their part of today's
    /// log.
    pub fn record_read(&self, slot: AuditSlot, event: Event, tally: &Tally) {
        let event = event.abridged();
        let (mut reads, day) = (self.reads.lock(), event.at().as_second() / 86_400);
        if reads.day != day {
            *reads = ReadsToday {
                day,
                bytes: HashMap::new(),
            };
        }
        let used = reads.bytes.entry(event.caller().cloned()).or_default();
        if *used >= u64::from(self.limits.reads_mb_per_day) * MB {
            return tally.count_unrecorded("READ", event.caller());
        }
        *used += event.approximate_bytes() as u64;
        drop(reads);
        slot.fill(event);
    }
}
