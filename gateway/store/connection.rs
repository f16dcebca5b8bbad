//! What a database must implement for the shared SQL to run on it.

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::ledger::{StoreError, Stored};

#[derive(Clone, Copy, Debug)]
pub enum Param<'a> {
    Null,
    Integer(i64),
    Text(&'a str),
    /// Also an id, which PostgreSQL keeps as a UUID.
    Bytes(&'a [u8]),
}

/// Makes a list of [`Param`]s of whatever converts to one.
macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$($crate::store::connection::Param::from($value)),*] };
}
pub(super) use params;

macro_rules! converts {
    ($($from:ty => $convert:expr),* $(,)?) => {$(
        impl<'a> From<$from> for Param<'a> {
            fn from(value: $from) -> Self {
                $convert(value)
            }
        }
    )*};
}

converts! {
    i64 => Param::Integer,
    u32 => |count: u32| Param::Integer(count.into()),
    bool => |flag: bool| Param::Integer(flag.into()),
    Timestamp => |at: Timestamp| Param::Integer(at.as_millisecond()),
    &'a str => Param::Text,
    &'a String => |text: &'a String| Param::Text(text),
    &'a Vec<u8> => |bytes: &'a Vec<u8>| Param::Bytes(bytes),
    &'a Uuid => |id: &'a Uuid| Param::Bytes(id.as_bytes()),
}

impl<'a, T: Into<Param<'a>>> From<Option<T>> for Param<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

pub trait Row {
    fn value(&self, column: usize) -> Stored<Param<'_>>;

    fn integer(&self, column: usize) -> Stored<i64> {
        match self.value(column)? {
            Param::Integer(number) => Ok(number),
            _ => Err(corrupt("is not a number")),
        }
    }

    fn optional_text(&self, column: usize) -> Stored<Option<&str>> {
        match self.value(column)? {
            Param::Text(text) => Ok(Some(text)),
            Param::Null => Ok(None),
            _ => Err(corrupt("is not text")),
        }
    }

    fn text(&self, column: usize) -> Stored<&str> {
        self.optional_text(column)?
            .ok_or_else(|| corrupt("is missing"))
    }

    fn optional_bytes(&self, column: usize) -> Stored<Option<&[u8]>> {
        match self.value(column)? {
            Param::Bytes(bytes) => Ok(Some(bytes)),
            Param::Text(text) => Ok(Some(text.as_bytes())),
            Param::Null => Ok(None),
            Param::Integer(_) => Err(corrupt("is not bytes")),
        }
    }

    fn bytes(&self, column: usize) -> Stored<&[u8]> {
        self.optional_bytes(column)?
            .ok_or_else(|| corrupt("is missing"))
    }
}

pub(super) fn corrupt(fault: &str) -> StoreError {
    StoreError::Corrupt(format!("a stored value {fault}"))
}

#[derive(Clone, Copy, Debug)]
pub enum ColumnType {
    Integer,
    Text,
    Bytes,
    Id,
}

/// A statement that is written for one row, and run for many. SQLite runs it once for each.
/// PostgreSQL rewrites it to take an array for each parameter, so that it runs once for all.
pub struct SetStatement {
    /// A `SELECT`, an `INSERT` with `VALUES`, or an `UPDATE`.
    pub sql: &'static str,
    pub types: &'static [ColumnType],
}

pub type Query<'a> = (&'static SetStatement, Vec<Param<'a>>);

/// Statements are in the SQL that SQLite and PostgreSQL share, with parameters written `?1`, `?2`.
pub trait Connection {
    fn run(&mut self, sql: &str, params: &[Param<'_>]) -> Stored<()>;
    fn query(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
        each: &mut dyn FnMut(&dyn Row) -> Stored<()>,
    ) -> Stored<()>;

    /// `rows` holds the parameters of one row after another. No two may write the same row.
    fn run_for_each(&mut self, statement: &'static SetStatement, rows: &[Param<'_>]) -> Stored<()> {
        rows.chunks(statement.types.len())
            .try_for_each(|row| self.run(statement.sql, row))
    }

    /// Runs the queries in one round trip. Each row comes with the index of its query.
    fn query_all(
        &mut self,
        queries: &[Query<'_>],
        each: &mut dyn FnMut(usize, &dyn Row),
    ) -> Stored<()> {
        for (index, (statement, params)) in queries.iter().enumerate() {
            self.query(statement.sql, params, &mut |row| {
                each(index, row);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn rows<T>(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
        read: impl Fn(&dyn Row) -> Stored<T>,
    ) -> Stored<Vec<T>>
    where
        Self: Sized,
    {
        let mut rows = Vec::new();
        self.query(sql, params, &mut |row| {
            rows.push(read(row));
            Ok(())
        })?;
        // A row that cannot be read is no failure of the connection, so it is reported apart.
        rows.into_iter().collect()
    }

    /// Zero when there is no row.
    fn integer(&mut self, sql: &str, params: &[Param<'_>]) -> Stored<i64>
    where
        Self: Sized,
    {
        let mut rows = self.rows(sql, params, |row| row.integer(0))?;
        Ok(rows.pop().unwrap_or(0))
    }

    fn texts(&mut self, sql: &str, params: &[Param<'_>]) -> Stored<Vec<String>>
    where
        Self: Sized,
    {
        self.rows(sql, params, |row| row.text(0).map(str::to_owned))
    }

    /// Rows whose first column is JSON text.
    fn bodies<T: DeserializeOwned>(&mut self, sql: &str, params: &[Param<'_>]) -> Stored<Vec<T>>
    where
        Self: Sized,
    {
        self.rows(sql, params, |row| Ok(serde_json::from_str(row.text(0)?)?))
    }
}

#[derive(Clone, Copy)]
pub enum Control {
    Begin,
    Commit,
    Rollback,
    Savepoint,
    ReleaseSavepoint,
    RollbackToSavepoint,
}

/// A connection that can hold transactions, with savepoints so that one job can fail alone.
pub trait Database: Connection {
    fn control(&mut self, step: Control) -> Stored<()>;

    /// Whether it is a server. Other nodes may then be using it too, and each query costs a round
    /// trip.
    fn is_shared(&self) -> bool;

    /// In a transaction: whether it is certain that no other connection has written since this one
    /// last asked.
    fn is_unchanged(&mut self) -> Stored<bool> {
        Ok(false)
    }

    /// The time by the database's own clock, if it has one.
    fn server_time(&mut self) -> Stored<Option<Timestamp>> {
        Ok(None)
    }
}
