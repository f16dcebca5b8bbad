//! Copies every table from one database to another, a row at a time, and checks what arrived.

use aws_lc_rs::digest::{Context, SHA256};

use super::connection::{Connection, Param, Row, params};
use super::sqlite::Sqlite;
use crate::ledger::{StoreError, Stored};

struct Table {
    name: String,
    columns: Vec<String>,
}

/// Equal for the same rows in any order.
#[derive(Default, PartialEq)]
struct Fingerprint {
    rows: u64,
    sum: u128,
}

/// The list comes from the schema itself, so a new table or column cannot be left behind.
fn tables() -> Stored<Vec<Table>> {
    let mut schema = Sqlite::in_memory()?;
    let names = schema.texts("SELECT name FROM sqlite_schema WHERE type = 'table'", &[])?;
    let describe = |name: String| {
        Ok(Table {
            columns: schema.texts("SELECT name FROM pragma_table_info(?1)", params![&name])?,
            name,
        })
    };
    names.into_iter().map(describe).collect()
}

pub(super) fn is_empty(database: &mut impl Connection) -> Stored<bool> {
    for Table { name, .. } in tables()? {
        if database.integer(&format!("SELECT 1 FROM {name} LIMIT 1"), &[])? == 1 {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Returns how many rows it copied.
pub(super) fn copy(source: &mut impl Connection, target: &mut impl Connection) -> Stored<u64> {
    let mut rows = 0;
    for table in tables()? {
        let places: Vec<String> = (1..=table.columns.len())
            .map(|place| format!("?{place}"))
            .collect();
        let insert = format!(
            "INSERT INTO {} ({}) VALUES ({})",
            table.name,
            table.columns.join(", "),
            places.join(", ")
        );
        let sent = table.scan(source, |values| target.run(&insert, values))?;
        if table.scan(target, |_| Ok(()))? != sent {
            return Err(StoreError::Corrupt(format!(
                "the copy of table {} differs from its source",
                table.name
            )));
        }
        rows += sent.rows;
    }
    Ok(rows)
}

impl Table {
    fn scan(
        &self,
        database: &mut impl Connection,
        mut each: impl FnMut(&[Param<'_>]) -> Stored<()>,
    ) -> Stored<Fingerprint> {
        let mut fingerprint = Fingerprint::default();
        let select = format!("SELECT {} FROM {}", self.columns.join(", "), self.name);
        database.query(&select, &[], &mut |row: &dyn Row| {
            let values = (0..self.columns.len())
                .map(|column| row.value(column))
                .collect::<Stored<Vec<_>>>()?;
            fingerprint.add(&values);
            each(&values)
        })?;
        Ok(fingerprint)
    }
}

impl Fingerprint {
    fn add(&mut self, values: &[Param<'_>]) {
        let mut digest = Context::new(&SHA256);
        for value in values {
            let (kind, bytes): (u8, &[u8]) = match value {
                Param::Null => (0, &[]),
                Param::Integer(number) => (1, &number.to_be_bytes()),
                Param::Text(text) => (2, text.as_bytes()),
                Param::Bytes(bytes) => (3, bytes),
            };
            [&[kind], bytes.len().to_be_bytes().as_slice(), bytes]
                .into_iter()
                .for_each(|part| digest.update(part));
        }
        let first_bytes = digest
            .finish()
            .as_ref()
            .first_chunk()
            .copied()
            .unwrap_or_default();
        (self.rows, self.sum) = (
            self.rows + 1,
            self.sum.wrapping_add(u128::from_be_bytes(first_bytes)),
        );
    }
}
