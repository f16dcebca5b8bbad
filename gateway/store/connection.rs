//! What a database must implement for the shared SQL to run on it.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::ledger::audit::Head;
use crate::ledger::{StoreError, Stored};

#[derive(Clone, Copy, Debug)]
pub enum Param<'a> {
    Null,
    Integer(i64),
    Text(&'a str),
    Id(Uuid),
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
    Timestamp => |at: Timestamp| Param::Integer(at.as_millisecond()),
    &'a str => Param::Text,
    &'a String => |text: &'a String| Param::Text(text),
    Uuid => Param::Id,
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
            _ => Err(StoreError::Corrupt(
                "a stored value is not a number".to_owned(),
            )),
        }
    }

    fn optional_text(&self, column: usize) -> Stored<Option<&str>> {
        match self.value(column)? {
            Param::Text(text) => Ok(Some(text)),
            Param::Null => Ok(None),
            _ => Err(StoreError::Corrupt("a stored value is not text".to_owned())),
        }
    }

    /// For a database that can hold text which is not UTF-8.
    fn lossy_text(&self, column: usize) -> Stored<Option<Cow<'_, str>>> {
        Ok(self.optional_text(column)?.map(Cow::from))
    }

    fn text(&self, column: usize) -> Stored<&str> {
        self.optional_text(column)?
            .ok_or_else(|| StoreError::Corrupt("a stored value is missing".to_owned()))
    }
}

/// Statements are in the SQL that SQLite and PostgreSQL share, with parameters written `?1`, `?2`.
pub trait Connection {
    fn run(&mut self, sql: &str, params: &[Param<'_>]) -> Stored<()>;
    fn query(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
        each: &mut dyn FnMut(&dyn Row) -> Stored<()>,
    ) -> Stored<()>;

    /// Where the end of the audit log is remembered between statements, if anywhere.
    fn known_head(&mut self) -> Option<&mut Option<Head>> {
        None
    }

    /// Called before a document that decides who has access is written or deleted.
    fn note_access_change(&mut self) {}

    /// The time by the database's own clock, if it has one.
    fn server_time(&mut self) -> Stored<Option<Timestamp>> {
        Ok(None)
    }

    fn rows<T>(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
        read: impl Fn(&dyn Row) -> Stored<T>,
    ) -> Stored<Vec<T>> {
        let mut rows = Vec::new();
        self.query(sql, params, &mut |row| {
            read(row).map(|value| rows.push(value))
        })?;
        Ok(rows)
    }

    /// Zero when there is no row.
    fn integer(&mut self, sql: &str, params: &[Param<'_>]) -> Stored<i64> {
        Ok(self
            .rows(sql, params, |row| row.integer(0))?
            .pop()
            .unwrap_or(0))
    }

    fn texts(&mut self, sql: &str, params: &[Param<'_>]) -> Stored<Vec<String>> {
        self.rows(sql, params, |row| row.text(0).map(str::to_owned))
    }

    fn bodies<T: DeserializeOwned>(&mut self, sql: &str, params: &[Param<'_>]) -> Stored<Vec<T>> {
        self.rows(sql, params, |row| Ok(serde_json::from_str(row.text(0)?)?))
    }

    fn body<T: DeserializeOwned>(&mut self, sql: &str, params: &[Param<'_>]) -> Stored<Option<T>> {
        Ok(self.bodies(sql, params)?.pop())
    }
}
