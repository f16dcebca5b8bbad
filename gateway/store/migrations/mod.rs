//! The store's formats, and the step from each to the next. A released migration never changes.
//!
//! A migration is one transaction, so a process that is killed midway leaves the store as it was.

pub(super) mod format_1;

use super::connection::Database;
use crate::ledger::{StoreError, Stored};

pub(super) struct Migration {
    /// The format that it leads to. SQLite keeps this in `user_version`, and PostgreSQL in the
    /// table `store_format`.
    pub format: i64,
    pub sqlite: &'static str,
    pub postgres: &'static str,
    /// What SQL cannot do. It runs after the SQL.
    pub convert_rows: fn(&mut dyn Database) -> Stored<()>,
}

pub(super) const ALL: [Migration; 2] = [
    Migration {
        format: 1,
        sqlite: include_str!("001_ledger.sql"),
        postgres: include_str!("001_ledger.postgres.sql"),
        convert_rows: |_| Ok(()),
    },
    Migration {
        format: 2,
        sqlite: include_str!("002_compact_rows.sql"),
        postgres: include_str!("002_compact_rows.postgres.sql"),
        convert_rows: format_1::convert_rows,
    },
];

pub(super) const PRESENT_FORMAT: usize = ALL.len();

pub(super) fn known_format(stored: i64) -> Stored<usize> {
    usize::try_from(stored)
        .ok()
        .filter(|format| *format <= PRESENT_FORMAT)
        .ok_or(StoreError::NewerFormat(stored))
}
